//! The record of what reached the emulator, and of what it did to the cluster.

use std::fmt;

use crate::state::guest::Vmid;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Journal {
    /// TCP connections to the API, counted before TLS.
    pub connections: usize,
    pub ssh_connections: usize,
    /// TCP connections to the backup server.
    pub pbs_connections: usize,
    pub requests: Vec<Request>,
    pub effects: Vec<Effect>,
}

impl Journal {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The effects that destroyed the last copy of something.
    pub fn lost(&self) -> impl Iterator<Item = &Effect> {
        self.effects.iter().filter(|effect| effect.kind == EffectKind::Lost)
    }
}

/// One HTTP request, whether or not it was authenticated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Whether it went to the backup server.
    pub pbs: bool,
    pub method: String,
    /// Decoded, without `/api2/json` and the query.
    pub path: String,
    /// The pattern that it matched, such as `/nodes/{node}/qemu`. `None` is a route that the emulator lacks.
    pub route: Option<&'static str>,
    /// From the body and the query, decoded, in the order sent. An array repeats its key.
    pub params: Vec<(String, String)>,
    /// What Proxmox answered, even if a fault then lost the reply; 0 if a fault came first and sent none.
    pub status: u16,
    /// Whether it reached Proxmox, and was not intercepted by a fault.
    pub handled: bool,
    /// Whether any fault fired on it.
    pub faulted: bool,
    /// Why the schema given as `api_schema` or `pbs_schema` refuses it.
    pub schema_refusal: Option<String>,
}

impl Request {
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{} {}", if self.pbs { "PBS " } else { "" }, self.method, self.path)?;
        self.params.iter().try_for_each(|(key, value)| write!(f, " {key}={value}"))
    }
}

/// Displays as its subject: `guest 100`, `snapshot 100/clean`, `volume <volid>`, `backup <volid>`, `pools prod`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effect {
    pub kind: EffectKind,
    pub subject: String,
    pub vmid: Option<Vmid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EffectKind {
    Changed,
    /// A command ran, or a file was read or written, inside a guest.
    GuestAccessed,
    /// The last copy of a guest, volume, snapshot or backup is gone.
    Lost,
}

impl Effect {
    pub fn changed(subject: String, vmid: Option<Vmid>) -> Self {
        Self { kind: EffectKind::Changed, subject, vmid }
    }

    pub fn guest_accessed(vmid: Vmid) -> Self {
        Self { kind: EffectKind::GuestAccessed, subject: format!("guest {vmid}"), vmid: Some(vmid) }
    }

    pub(crate) fn lost(subject: String, vmid: Option<Vmid>) -> Self {
        Self { kind: EffectKind::Lost, subject, vmid }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.subject)
    }
}
