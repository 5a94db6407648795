//! `/access`: who there is, and what they may do.

pub(super) mod acl;
pub(super) mod login;
pub(super) mod roles;
pub(super) mod second_factors;
pub(super) mod tokens;
pub(super) mod users;

use super::Call;
use super::param::{Param, formatted, int};
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::access::User;

const USERID: Param = formatted("userid", "pve-userid").max_len(64).required();
const EXPIRE: Param = int("expire").min(0);

/// Whether the caller holds one of `privileges` over all users, or over one of this user's groups.
fn reaches(state: &State, call: &Call, user: &User, privileges: &str) -> bool {
    let of_groups = user.groups.iter().map(|name| format!("/access/groups/{name}"));
    let mut paths = std::iter::once("/access/groups".to_owned()).chain(of_groups);
    paths.any(|path| state.require(&call.who, &path, privileges).is_ok())
}

/// The request's user, if the caller [`reaches`] it.
fn require_over_user<'a>(state: &'a State, call: &Call, privileges: &str) -> ApiResult<&'a User> {
    let id = call.given("userid");
    let user = state.users.get(id).ok_or_else(|| ApiError::failed(format!("no such user ('{id}')")))?;
    if reaches(state, call, user, privileges) {
        Ok(user)
    } else {
        Err(ApiError::new(403, "Permission check failed"))
    }
}

/// Takes out of the ACL each pair of a holder and a role that `goes` picks.
fn drop_acl_entries(state: &mut State, goes: impl Fn(&str, &str) -> bool) {
    state.acl.retain(|_, entries| {
        entries.retain(|holder, roles| {
            roles.retain(|role, _| !goes(holder, role));
            !roles.is_empty()
        });
        !entries.is_empty()
    });
}

fn realm(userid: &str) -> &str {
    userid.rsplit('@').next().unwrap_or_default()
}
