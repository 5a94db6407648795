//! The everyday commands. Each is one tool under a shorter name, and takes all of that tool's arguments.

use clap::{Arg, ArgAction, ArgMatches, Command, builder::PossibleValuesParser};
use serde_json::{Map, Value};

use super::{flags, grammar::group, tool_named};
use crate::engine::Tool;

pub(super) struct Shortcut {
    words: &'static str,
    pub tool: &'static str,
    about: &'static str,
    /// The argument that is given by position.
    operand: Option<&'static str>,
    /// Whether a result makes the exit code 1.
    pub is_alarming: fn(&Value) -> bool,
}

const ALL: &[Shortcut] = &[
    Shortcut {
        is_alarming: |result| rows(result, "nodes").any(|node| node["status"] != "online"),
        ..new("status", "status", "The version and each node; exits 1 if one is offline")
    },
    Shortcut {
        is_alarming: |result| result["status"] == "critical",
        ..new("health", "health", "What is wrong, worst first; exits 1 on a critical finding")
    },
    new("backup-coverage", "backup_coverage", "Guests without a recent backup"),
    new("query", "query", "Any question, in SQL; without one, the tables").of("sql"),
    new("vms list", "list_vms", "VMs on all nodes"),
    new("containers list", "list_containers", "Containers on all nodes"),
    new("vm config", "get_vm_config", "A VM's config").of("vmid"),
    new("container config", "get_container_config", "A container's config").of("vmid"),
    new("resource get", "get_resource", "A guest's status now").of("vmid"),
    new("resource usage", "resource_usage", "A guest's load over time").of("vmid"),
    new("snapshots list", "list_snapshots", "A guest's snapshots").of("vmid"),
    new("guest-network", "guest_network", "A guest's addresses").of("vmid"),
    new("next-vmid", "next_vmid", "A free VMID"),
    new("pool-resources", "list_pool_resources", "A pool's members; by default those of mcp-smoke")
        .of("pool"),
    new("storage list", "list_storage", "Each storage's use"),
    new("storage content", "list_storage_content", "A storage's volumes").of("storage"),
    new("backups list", "list_backups", "Backup archives"),
    new("templates list", "list_templates", "Container templates and ISO images"),
    new("disks list", "list_disks", "A node's physical disks"),
    new("services list", "list_node_services", "A node's services"),
    new("updates list", "list_updates", "A node's pending package updates"),
    new("firewall rules", "list_firewall_rules", "Firewall rules"),
    new("firewall options", "get_firewall_options", "Firewall options"),
    new("recent-tasks", "recent_tasks", "The newest tasks"),
    new("task status", "get_task_status", "A task's status").of("upid"),
    new("task log", "get_task_log", "A task's log").of("upid"),
    new("audit-permissions", "audit_permissions", "The token's privileges, path by path"),
    new("api", "api_read", "Any read of the Proxmox API").of("path"),
];

/// The id of the argument that is given by position.
const OPERAND: &str = "operand";

/// What `templates list --kind` takes, and what the tool calls it.
const TEMPLATE_KINDS: [(&str, &str); 5] =
    [("ct", "vztmpl"), ("vm", "iso"), ("vztmpl", "vztmpl"), ("iso", "iso"), ("both", "both")];

const fn new(words: &'static str, tool: &'static str, about: &'static str) -> Shortcut {
    Shortcut { words, tool, about, operand: None, is_alarming: |_| false }
}

fn rows<'a>(result: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    result[key].as_array().into_iter().flatten()
}

pub(super) fn find(words: &str) -> Option<&'static Shortcut> {
    ALL.iter().find(|shortcut| shortcut.words == words)
}

/// The words of the command that stands for this tool, if one does.
pub(super) fn words_for(tool: &str) -> Option<&'static str> {
    ALL.iter().find(|shortcut| shortcut.tool == tool).map(|shortcut| shortcut.words)
}

pub(super) fn add_to(root: Command) -> Command {
    let first_word = |shortcut: &Shortcut| shortcut.words.split(' ').next().unwrap_or_default();
    root.subcommands(ALL.chunk_by(|a, b| first_word(a) == first_word(b)).flat_map(|family| {
        let commands: Vec<_> = family.iter().filter_map(Shortcut::command).collect();
        match family.first().and_then(|first| first.words.split_once(' ')) {
            Some((word, _)) => {
                let summary =
                    |command: &Command| format!("{command}: {}", command.get_about().unwrap_or_default());
                let about = commands.iter().map(summary).collect::<Vec<_>>().join(" | ");
                vec![group(word).about(about).subcommands(commands)]
            }
            None => commands,
        }
    }))
}

impl Shortcut {
    const fn of(self, operand: &'static str) -> Self {
        Self { operand: Some(operand), ..self }
    }

    fn command(&self) -> Option<Command> {
        let flags = flags::of(tool_named(self.tool).ok()?).into_iter().flat_map(|flag| self.adapt(flag));
        let csv = Arg::new("csv").long("csv").action(ArgAction::SetTrue).conflicts_with("json");
        let csv = (self.tool == "query").then(|| csv.help("Print the rows as CSV"));
        Some(Command::new(self.words.rsplit(' ').next()?).about(self.about).args(flags).args(csv))
    }

    fn adapt(&self, flag: Arg) -> Vec<Arg> {
        let name = flag.get_id().to_string();
        if self.operand == Some(&name) {
            let help = flag.get_help().cloned().unwrap_or_default();
            let operand = Arg::new(OPERAND).value_name(name.to_uppercase()).help(help);
            if flag.is_required_set() {
                return vec![operand.required(true)];
            }
            return vec![operand, flag.conflicts_with(OPERAND)];
        }
        let has_optional_value = flag.get_num_args().is_some_and(|count| count.min_values() == 0);
        vec![match name.as_str() {
            "kind" if self.tool == "list_templates" => {
                flag.value_parser(PossibleValuesParser::new(TEMPLATE_KINDS.map(|(typed, _)| typed)))
            }
            // Or `--wait 100` would take the operand for its value.
            _ => flag.require_equals(has_optional_value && self.operand.is_some()),
        }]
    }

    pub(super) fn arguments(&self, tool: &Tool, given: &ArgMatches) -> Map<String, Value> {
        let mut arguments = flags::arguments(tool, given);
        if let Some(name) = self.operand {
            arguments.extend(given.get_one::<String>(OPERAND).map(|text| (name.into(), text.clone().into())));
        }
        if let Some(Value::String(kind)) = arguments.get_mut("kind").filter(|_| self.tool == "list_templates")
            && let Some((_, meant)) =
                TEMPLATE_KINDS.iter().find(|(typed, _)| typed.eq_ignore_ascii_case(kind))
        {
            *kind = (*meant).to_owned();
        }
        arguments
    }
}
