//! The tools that an engine knows, and which of them the operator's controls leave callable.

use serde::Serialize;
use serde_json::Value;

use super::{Engine, Plan, Reader, Tier, Tool, Toolset, arguments::Arguments, gate};
use crate::{
    config::Controls,
    error::{Error, Kind, Result, quoted},
};

#[derive(Clone, Copy)]
pub(crate) struct Catalogue {
    pub tools: &'static [Tool],
    pub prepare_undo: Option<super::undo::PrepareUndo>,
}

/// A call as data, without the gate's flags: one item of a `fix` or an `undo`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct ToolCall {
    pub tool: &'static str,
    pub arguments: Value,
}

impl Catalogue {
    pub(super) fn tool(self, name: &str) -> Result<&'static Tool> {
        let tool = self.tools.iter().find(|tool| tool.name == name);
        tool.ok_or_else(|| Error::new(Kind::UnknownTool, format!("There is no tool {}.", quoted(name))))
    }
}

impl Toolset {
    pub fn holds(self, tool: &Tool) -> bool {
        self == tool.toolset || (self == Self::Core && tool.in_core)
    }
}

impl Controls {
    /// The variable that leaves `tool` out, if one does.
    pub fn leaves_out(&self, tool: &Tool) -> Option<&'static str> {
        if self.disabled_tools.contains(&tool.name) {
            return Some("PROXMOX_DISABLE_TOOLS");
        }
        (!self.toolsets.iter().all(|chosen| chosen.iter().any(|toolset| toolset.holds(tool))))
            .then_some("PROXMOX_TOOLSETS")
    }
}

impl Engine {
    /// The tools that the operator's controls leave callable.
    pub fn listed_tools(&self) -> impl Iterator<Item = &'static Tool> {
        self.catalogue.tools.iter().filter(|tool| self.lists(tool))
    }

    pub(super) fn lists(&self, tool: &Tool) -> bool {
        self.check_chosen(tool).and(self.check_writable(tool)).is_ok()
    }

    pub(super) fn check_chosen(&self, tool: &Tool) -> Result<()> {
        let controls = &self.policy.controls;
        let Some(variable) = controls.leaves_out(tool) else { return Ok(()) };
        let error =
            Error::new(Kind::ToolDisabled, format!("The operator has left out {} ({variable}).", tool.name));
        if controls.disabled_tools.contains(&tool.name) {
            return Err(error);
        }
        Err(error.adding(format!("It is in the toolset `{}`.", tool.toolset.name())))
    }

    pub(super) fn check_writable(&self, tool: &Tool) -> Result<()> {
        if self.policy.controls.read_only && tool.is_gated() {
            let message =
                format!("The operator has made this server read-only (PROXMOX_READ_ONLY): no {}.", tool.name);
            return Err(Error::new(Kind::ReadOnly, message));
        }
        Ok(())
    }

    /// A tool that is left out cannot be reached through another one's plan.
    pub(super) fn check_required_tools(&self, plan: &Plan) -> Result<()> {
        let names = plan.all_steps().into_iter().flat_map(|step| &step.required_tools);
        names.filter_map(|name| self.catalogue.tool(name).ok()).try_for_each(|tool| {
            self.check_chosen(tool).map_err(|error| error.adding("This call would do what that tool does."))
        })
    }
}

impl Reader {
    /// Fails if the operator has left this tool out, by either variable.
    pub(crate) fn check_chosen(&self, name: &str) -> Result<()> {
        self.engine.catalogue.tool(name).map_or(Ok(()), |tool| self.engine.check_chosen(tool))
    }

    /// Fails if `PROXMOX_DISABLE_TOOLS` names this tool, for a call that would do its work.
    pub(crate) fn check_not_disabled(&self, name: &str) -> Result<()> {
        if !self.engine.policy.controls.disabled_tools.contains(&name) {
            return Ok(());
        }
        self.check_chosen(name).map_err(|error| error.adding("This call would do what that tool does."))
    }

    /// The calls as this client has to make them: with `cluster`, if it has several.
    pub(crate) fn addressed(&self, mut calls: Vec<ToolCall>) -> Vec<ToolCall> {
        if let Some(name) = self.engine.name_among_several() {
            calls.iter_mut().for_each(|call| call.arguments[super::engines::CLUSTER] = name.into());
        }
        calls
    }

    /// The tier of a call that this server's controls would let through, or else the error that it would get.
    /// It sends nothing, so it knows nothing of protection or of the token's privileges.
    pub(crate) fn allows(&self, call: &ToolCall) -> Result<Tier> {
        let tool = self.engine.catalogue.tool(call.tool)?;
        self.engine.check_writable(tool)?;
        self.engine.check_chosen(tool)?;
        let arguments = Arguments::read(tool, call.arguments.as_object().cloned().unwrap_or_default());
        arguments.check()?;
        if arguments.need.tier == Tier::Destructive && !self.engine.policy.controls.destructive_enabled {
            return Err(gate::destructive_disabled(&format!("This call of {} is destructive", tool.name)));
        }
        Ok(arguments.need.tier)
    }
}
