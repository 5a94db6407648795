//! API tokens.

use super::{USERS, UserId};
use crate::{
    ids::text_id,
    tools::common::{Comment, hidden_below, prelude::*},
};

text_id!(TokenName, about: "The name after '!'.",
    expected: "a token's name: a letter, then letters, digits, '.', '-' or '_', without the user",
    pattern: r"[A-Za-z][\w.-]+");

/// Lists a user's API tokens, without their secrets.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListTokens {
    userid: UserId,
}

impl Query for ListTokens {
    const NAME: &str = "proxmox_list_tokens";
    const TOOLSET: Toolset = Toolset::Access;
    const EXAMPLE: &str = r#"{"userid": "ops@pve"}"#;
    const LISTS: &[&str] = &["tokens"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        require_user(pve, &self.userid).await?;
        let tokens = pve.rows(api!["access", "users", self.userid, "token"], &["tokenid"]).await?;
        Ok(merged(json!({ "userid": self.userid }), listing("tokens", tokens)))
    }
}

/// Proxmox gives the same refusal for a user that does not exist as for a token that lacks `User.Modify`.
async fn require_user(pve: &Reader, id: &UserId) -> Result<()> {
    let (users, hidden) = tokio::try_join!(
        pve.rows(api!["access", "users"], &[]),
        hidden_below(pve, USERS.below, USERS.privileges)
    )?;
    if hidden.is_some() || users.iter().any(|user| user["userid"] == **id) {
        return Ok(());
    }
    Err(Error::blocked(format!("There is no user {id}; proxmox_list_users lists them.")))
}

/// Creates an API token. Its secret is in the reply, once.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CreateToken {
    userid: UserId,
    tokenid: TokenName,
    comment: Option<Comment>,
    /// false gives it all of its user's rights.
    #[serde(default = "yes")]
    privsep: bool,
    /// Unix time; 0 is never.
    expire: Option<u64>,
}

impl Change for CreateToken {
    const NAME: &str = "proxmox_create_token";
    const TOOLSET: Toolset = Toolset::Access;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"userid": "ops@pve", "tokenid": "grafana"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (user, name) = (self.userid, self.tokenid);
        require_user(pve, &user).await?;
        let endpoint = api!["access", "users", user, "token", name]
            .with("privsep", self.privsep)
            .with("expire", self.expire)
            .with("comment", self.comment);
        let rights = if self.privsep {
            "no rights until proxmox_set_acl grants some"
        } else {
            "all of its user's rights"
        };
        let step = Step::post(endpoint, format!("Create token {user}!{name}, with {rights}"));
        Ok(Plan::replying([step], move |outputs| {
            Ok(json!({
                "userid": user, "tokenid": name, "full_tokenid": format!("{user}!{name}"),
                "secret": outputs.first().map(|created| &created.data["value"]),
                "note": format!("Proxmox cannot show the secret again. The token has {rights}."),
            }))
        }))
    }
}

/// Revokes an API token for good, with its ACLs.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct DeleteToken {
    userid: UserId,
    tokenid: TokenName,
}

impl Change for DeleteToken {
    const NAME: &str = "proxmox_delete_token";
    const TOOLSET: Toolset = Toolset::Access;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"userid": "ops@pve", "tokenid": "ci"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (user, name) = (self.userid, self.tokenid);
        require_user(pve, &user).await?;
        let mut words = format!("Delete token {user}!{name}");
        if format!("{user}!{name}") == pve.token_id() {
            words.push_str(", which this server itself uses");
            pve.warn(
                "That is this server's own token. Without it every call fails, until the operator sets another.",
            );
        }
        let step = Step::delete(api!["access", "users", user, "token", name], words);
        Ok(Plan::new([step], json!({ "userid": user, "tokenid": name, "deleted": true })))
    }
}
