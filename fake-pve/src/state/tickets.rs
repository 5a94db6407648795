//! Password logins: the tickets that they give, and the CSRF tokens that go with those.

use jiff::Timestamp;

use super::Cluster;
use super::access::ROOT;
use super::values::sha1_hex;

/// Of `root@pam`, unless the cluster file gives another.
const ROOT_PASSWORD: &str = "fake-pve";

/// In seconds of real time, because that is what a client renews its ticket by.
const LIFETIME: i64 = 2 * 3600;

/// Signs and checks tickets with a key that is new on every run.
pub(crate) struct Signer<'a>(pub &'a str);

impl Signer<'_> {
    pub(crate) fn ticket(&self, user: &str) -> String {
        let claim = format!("PVE:{user}:{:08X}", Timestamp::now().as_second());
        format!("{claim}::{}", self.sign(&claim))
    }

    /// The user of a ticket that is genuine and has not expired.
    pub(crate) fn user_of<'a>(&self, ticket: &'a str) -> Option<&'a str> {
        let (claim, signature) = ticket.rsplit_once("::")?;
        let (user, issued) = claim.strip_prefix("PVE:")?.rsplit_once(':')?;
        (signature == self.sign(claim) && is_recent(issued)).then_some(user)
    }

    pub(crate) fn csrf_token(&self, user: &str) -> String {
        let issued = format!("{:08X}", Timestamp::now().as_second());
        format!("{issued}:{}", self.sign(&format!("{issued}:{user}")))
    }

    pub(crate) fn accepts_csrf_token(&self, user: &str, token: &str) -> bool {
        token.split_once(':').is_some_and(|(issued, signature)| {
            signature == self.sign(&format!("{issued}:{user}")) && is_recent(issued)
        })
    }

    pub(crate) fn vnc_ticket(&self, user: &str, vmid: u32, port: u16) -> String {
        let issued = format!("PVEVNC:{:08X}", Timestamp::now().as_second());
        // Proxmox's signatures are Base64, so a client has to encode these characters.
        format!("{issued}::{}+/==", self.sign(&format!("{issued} {user} {vmid} {port}")))
    }

    pub(crate) fn vnc_password(&self, port: u16) -> String {
        self.sign(&format!("password {port}")).chars().take(8).collect()
    }

    fn sign(&self, claim: &str) -> String {
        sha1_hex(&format!("{} {claim}", self.0))
    }
}

fn is_recent(issued: &str) -> bool {
    i64::from_str_radix(issued, 16)
        .is_ok_and(|issued| Timestamp::now().as_second().saturating_sub(issued) < LIFETIME)
}

impl Cluster {
    /// Whether the user exists, is enabled and has not expired.
    pub(crate) fn is_active_user(&self, id: &str) -> bool {
        let user = self.users.get(id).filter(|user| !user.disabled);
        user.is_some_and(|user| user.expire.is_none_or(|expire| expire.0 == 0 || expire >= self.now))
    }

    pub(crate) fn accepts_password(&self, id: &str, password: &str) -> bool {
        let known = self.users.get(id).and_then(|user| user.password.as_deref());
        known.or((id == ROOT).then_some(ROOT_PASSWORD)) == Some(password)
    }
}
