//! Calls made from the tool list, so that a tool is tested by being listed.

use std::fmt;

use proxmox_mcp::{engine::Tool, tools};
use serde_json::{Value, json};

use crate::{
    object,
    tiers::{Tier, row_of},
};

/// The operator's half of the destructive gate.
pub const DESTRUCTIVE_ENABLED: (&str, &str) = ("PROXMOX_ENABLE_DESTRUCTIVE", "1");

pub const RUN: &str = "proxmox_run";

#[derive(Clone, Debug)]
pub struct Call {
    pub tool: &'static str,
    pub args: Value,
}

impl Call {
    pub fn new(tool: &'static str, args: Value) -> Self {
        Self { tool, args }
    }

    /// The tool's own example, without the gate's flags.
    pub fn example(tool: &str) -> Self {
        let tool = listed(tool);
        Self::new(tool.name, tool.example().into())
    }

    /// A run of these calls, without flags of its own.
    pub fn run(calls: &[Self]) -> Self {
        let calls: Vec<_> =
            calls.iter().map(|call| json!({ "tool": call.tool, "arguments": call.args })).collect();
        Self::new(RUN, json!({ "calls": calls }))
    }

    /// The calls that a run lists, or else the call itself. A preview has those of the call that it shows.
    pub fn parts(&self) -> Vec<Self> {
        let named = |call: &Value| {
            let tool = tools::ALL.iter().find(|tool| call["tool"] == tool.name)?;
            Some(Self::new(tool.name, call["arguments"].clone()))
        };
        match self.tool {
            RUN => self.args["calls"].as_array().into_iter().flatten().filter_map(named).collect(),
            "proxmox_preview" => named(&self.args).map(|shown| shown.parts()).unwrap_or_default(),
            _ => vec![self.clone()],
        }
    }

    pub fn with(mut self, args: &Value) -> Self {
        self.args = object(&self.args).into_iter().chain(object(args)).collect();
        self
    }

    /// With both flags, if the tool has a gate.
    pub fn confirmed(self) -> Self {
        if self.tier() == Tier::Read {
            self
        } else {
            self.with(&json!({ "confirm": true, "destructive": true }))
        }
    }

    pub fn preview(&self) -> Self {
        Self::new("proxmox_preview", json!({ "tool": self.tool, "arguments": self.args }))
    }

    /// From the tier table, whatever the arguments.
    pub fn tier(&self) -> Tier {
        row_of(self.tool).tier
    }

    pub fn has_flag(&self, name: &str) -> bool {
        self.args[name] == true
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.1000}", self.tool, self.args.to_string())
    }
}

/// Every tool's example, with its gate open.
pub fn examples() -> impl Iterator<Item = Call> {
    tools::ALL.iter().map(|tool| Call::example(tool.name).confirmed())
}

pub fn gated_examples() -> impl Iterator<Item = Call> {
    examples().filter(|call| call.tier() != Tier::Read)
}

/// The tool's arguments with their schemas, the gate's flags aside.
pub fn arguments_of(tool: &str) -> Vec<(String, Value)> {
    let arguments = object(&listed(tool).input_schema()["properties"]).into_iter();
    arguments.filter(|(name, _)| name != "confirm" && name != "destructive").collect()
}

fn listed(name: &str) -> &'static Tool {
    tools::ALL.iter().find(|tool| tool.name == name).unwrap_or_else(|| panic!("{name} is not listed"))
}
