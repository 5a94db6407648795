//! The tier that the method table gives a request. Every request is held to it, whatever its tool claims.

use crate::{
    config::Tier,
    error::{Error, Result, quoted},
    pve::{
        Endpoint,
        methods::{self, Class, Request},
    },
};

/// The request's row, unless the table lacks it or puts it above `tier`.
pub(in crate::engine) fn check_tier(verb: &str, endpoint: &Endpoint, tier: Tier) -> Result<Request> {
    let refusal = |problem: &str| {
        Error::blocked(format!("{verb} {} {problem}, so it was not sent.", quoted(&endpoint.to_string())))
    };
    let request =
        methods::find(verb, endpoint).ok_or_else(|| refusal("is not a method that this server knows"))?;
    let needed = match request.class() {
        Class::Read => Tier::Read,
        Class::Write => Tier::Write,
        Class::Unmodelled | Class::Destructive => Tier::Destructive,
        Class::Never => return Err(refusal("is beyond what this server's gate can govern")),
    };
    if needed > tier {
        return Err(refusal(&format!("needs tier {}, but this call has tier {}", needed as u8, tier as u8)));
    }
    Ok(request)
}
