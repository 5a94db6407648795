//! Public items of release 1.0.0 that have since been renamed or replaced. Nothing in this crate uses them.

#![allow(deprecated)]

use std::time::Duration;

use url::Url;

use crate::{
    config::{ConfigError, Toolset, Trust},
    engine::{Inspector, Plan, ProtectedGuests, Reader, Step},
    error::Result,
    ids::Vmid,
    launch::{Environment, Options},
};

/// Re-exported by [`crate::engine`].
pub mod engine {
    use serde_json::Value;

    use crate::engine::char_count;

    #[deprecated(note = "renamed to `ProtectedGuests`")]
    pub type Shield<'a> = crate::engine::ProtectedGuests<'a>;

    #[deprecated(note = "use `Reader::fit`")]
    pub fn capped_to_fit(room: usize, render: impl Fn(usize) -> Value) -> Value {
        let mut cap = room;
        loop {
            let body = render(cap);
            if cap == 0 || char_count(&body) <= room {
                return body;
            }
            cap -= cap.div_ceil(3);
        }
    }

    #[deprecated(note = "use `Reader::fit`")]
    pub fn rows_within<'a>(rows: impl IntoIterator<Item = &'a Value>, room: usize) -> usize {
        crate::engine::budget::rows_within(rows, room)
    }
}

/// Re-exported by [`crate::launch`].
#[deprecated(note = "renamed to `Environment`")]
pub type Surroundings = Environment;

impl Options {
    #[deprecated(note = "renamed to `environment`")]
    pub async fn surroundings(&self) -> Result<Environment, ConfigError> {
        self.environment().await
    }
}

impl Toolset {
    #[deprecated(note = "it lacks the opt-in toolsets; use `EVERY`")]
    pub const ALL: [Self; 19] = *Self::EVERY.first_chunk().expect("the opt-in toolsets come last");
}

impl Plan {
    #[deprecated(note = "renamed to `likely_failure`")]
    pub fn foreseeing(self, obstacle: Option<String>) -> Self {
        self.likely_failure(obstacle)
    }
}

impl Step {
    #[deprecated(note = "renamed to `not_touching`")]
    pub fn sparing(self, vmid: Vmid) -> Self {
        self.not_touching(vmid)
    }

    #[deprecated(note = "renamed to `requires_tool`")]
    pub fn standing_for(self, tool: &'static str) -> Self {
        self.requires_tool(tool)
    }
}

impl Reader {
    #[deprecated(note = "renamed to `protected_guests`")]
    pub async fn shield(&self) -> Result<ProtectedGuests<'_>> {
        self.protected_guests().await
    }

    #[deprecated(note = "use `fit`")]
    pub fn budget(&self) -> usize {
        self.budget
    }
}

impl Inspector {
    #[deprecated(note = "renamed to `probe`")]
    pub async fn knock(url: Url, trust: Trust, timeout: Duration) -> Result<()> {
        Self::probe(url, trust, timeout).await
    }
}
