//! The tools that an engine knows, and which of them the operator's controls leave callable.

use super::Tool;
use crate::{
    config::{Controls, Toolset},
    engine::plan::{
        hazard::Foresee,
        undo::{JoinedUndo, PrepareUndo},
    },
    error::{Error, Kind, Result, quoted},
};

#[derive(Clone, Copy)]
pub(crate) struct Catalogue {
    pub tools: &'static [Tool],
    pub prepare_undo: Option<PrepareUndo>,
    /// Begins the undo of a run.
    pub join_undos: Option<fn() -> Box<dyn JoinedUndo>>,
    pub foresee: Option<Foresee>,
}

impl Catalogue {
    pub(in crate::engine) fn tool(self, name: &str) -> Result<&'static Tool> {
        let tool = self.tools.iter().find(|tool| tool.name == name);
        tool.ok_or_else(|| Error::new(Kind::UnknownTool, format!("There is no tool {}.", quoted(name))))
    }

    /// Fails if the operator has left out a tool whose work another call would do.
    pub(in crate::engine) fn check_stand_in(self, controls: &Controls, name: &str) -> Result<()> {
        let Ok(tool) = self.tool(name) else { return Ok(()) };
        controls.check_chosen(tool).map_err(|error| error.adding("This call would do what that tool does."))
    }
}

impl Toolset {
    pub fn holds(self, tool: &Tool) -> bool {
        self == tool.toolset || (self == Self::Core && tool.in_core)
    }
}

impl Controls {
    /// The variable that leaves `tool` out, if one does.
    pub(crate) fn leaves_out(&self, tool: &Tool) -> Option<&'static str> {
        if self.disabled_tools.contains(&tool.name) {
            return Some("PROXMOX_DISABLE_TOOLS");
        }
        // It is the short list's way to every write. It widens nothing, since each of its calls is checked here too.
        if self.has_short_list && tool.name == "proxmox_run" {
            return None;
        }
        (!self.toolsets.iter().all(|chosen| chosen.iter().any(|toolset| toolset.holds(tool))))
            .then_some("PROXMOX_TOOLSETS")
    }

    pub(in crate::engine) fn check_chosen(&self, tool: &Tool) -> Result<()> {
        let Some(variable) = self.leaves_out(tool) else { return Ok(()) };
        let error =
            Error::new(Kind::ToolDisabled, format!("The operator has left out {} ({variable}).", tool.name));
        if self.disabled_tools.contains(&tool.name) {
            return Err(error);
        }
        Err(error.adding(format!("It is in the toolset `{}`.", tool.toolset.name())))
    }

    pub(in crate::engine) fn check_writable(&self, tool: &Tool) -> Result<()> {
        if self.read_only && tool.is_gated() {
            let message =
                format!("The operator has made this server read-only (PROXMOX_READ_ONLY): no {}.", tool.name);
            return Err(Error::new(Kind::ReadOnly, message));
        }
        Ok(())
    }
}
