//! Faults as data: which requests go wrong, how, and how often.

use std::fmt;

use serde::Deserialize;

use crate::state::worker::Course;

/// Written as a table, such as `{ on = "POST /nodes/*/qemu", do = "drop-reply" }`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub on: Pattern,
    #[serde(rename = "do")]
    pub action: Action,
    /// How many requests it hits; 0 for all.
    #[serde(default = "once")]
    pub times: u32,
    /// How many matching requests pass first.
    #[serde(default)]
    pub after: u32,
    /// For `hang`, `status` and `reply`: Proxmox carries out the request all the same.
    /// For `state`: Proxmox carries out the request first, and the cluster changes just after it.
    #[serde(default)]
    pub handled: bool,
    /// For `status`; 500 unless given.
    pub status: Option<u16>,
    /// For `status`: the text of the status line.
    pub reason: Option<String>,
    /// For `status` and `reply`: the whole body.
    pub body: Option<String>,
    /// For `reply`, in place of `body`: the value of `data`.
    pub data: Option<serde_json::Value>,
    /// For `delay`; 1000 unless given.
    pub ms: Option<u32>,
    /// For `task-slow`: how many requests find the task running; 3 unless given.
    pub requests: Option<u32>,
    /// For `task-fail`: the exit status.
    pub exit: Option<String>,
    /// For the task faults: lines for the log.
    #[serde(default)]
    pub log: Vec<String>,
    /// For `state`: the overlay.
    pub state: Option<toml::Table>,
}

fn once() -> u32 {
    1
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// Closes the connection before the request is handled.
    Drop,
    /// Handles the request, then closes the connection.
    DropReply,
    /// Never answers.
    Hang,
    /// Handles the request, and answers late.
    Delay,
    /// Handles the request, and closes the connection halfway through the body.
    CutBody,
    /// Handles the request, and answers 200 with half of the JSON.
    BadJson,
    Status,
    /// Answers 200 with a chosen body.
    Reply,
    TaskSlow,
    TaskHang,
    TaskFail,
    TaskWarn,
    /// Merges an overlay into the cluster just before the request, or with `handled` just after it.
    State,
}

impl Fault {
    /// A fault that fires once; `on` is a method and a path.
    pub fn new(on: &str, action: Action) -> Result<Self, String> {
        Ok(Self {
            on: on.to_owned().try_into()?,
            action,
            times: 1,
            after: 0,
            handled: false,
            status: None,
            reason: None,
            body: None,
            data: None,
            ms: None,
            requests: None,
            exit: None,
            log: Vec::new(),
            state: None,
        })
    }

    /// Whether the request gets as far as Proxmox.
    pub(crate) fn lets_through(&self) -> bool {
        match self.action {
            Action::Drop => false,
            Action::Hang | Action::Status | Action::Reply => self.handled,
            _ => true,
        }
    }

    /// What it does to the task that the request starts.
    pub(crate) fn course(&self) -> Option<Course> {
        let mut course =
            Course { requests: self.requests.unwrap_or(0), log: self.log.clone(), ..Course::default() };
        match self.action {
            Action::TaskSlow => course.requests = self.requests.unwrap_or(3),
            Action::TaskHang => course.hang = true,
            Action::TaskFail => {
                course.fail = Some(self.exit.clone().unwrap_or_else(|| "command failed".into()))
            }
            Action::TaskWarn if course.log.iter().any(|line| line.starts_with("WARN: ")) => {}
            Action::TaskWarn => course.log.push("WARN: finished, but not cleanly".into()),
            _ => return None,
        }
        Some(course)
    }

    /// A request suffers at most one fault of each stage.
    fn stage(&self) -> Stage {
        match self.action {
            Action::State => Stage::State,
            Action::TaskSlow | Action::TaskHang | Action::TaskFail | Action::TaskWarn => Stage::Task,
            _ => Stage::Wire,
        }
    }
}

impl std::str::FromStr for Fault {
    type Err = toml::de::Error;

    fn from_str(table: &str) -> Result<Self, Self::Err> {
        Self::deserialize(toml::de::ValueDeserializer::parse(table.trim())?)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on {} {}", self.action, self.on.method, self.on.path)
    }
}

/// A method and a path. `*` stands for any HTTP method or one segment, and a final `**` for the rest.
/// `SSH /<node or vmid>/<event>` names an sshd's `connect`, `session` or `exec`.
/// `PBS` before the method names a request to the backup server.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern {
    method: String,
    path: String,
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (target, request) =
            text.trim().strip_prefix("PBS ").map_or(("", text.as_str()), |rest| ("PBS ", rest));
        match request.trim().split_once(' ') {
            Some((method @ ("GET" | "POST" | "PUT" | "DELETE" | "SSH" | "*"), path))
                if path.trim().starts_with('/') =>
            {
                Ok(Self { method: format!("{target}{method}"), path: path.trim().into() })
            }
            _ => Err(format!("`{text}` is not a method and a path, such as `POST /nodes/*/qemu`")),
        }
    }
}

impl Pattern {
    fn matches(&self, method: &str, path: &str) -> bool {
        let any = if method.starts_with("PBS ") { "PBS *" } else { "*" };
        if self.method != method && (self.method != any || method == "SSH") {
            return false;
        }
        let mut segments = path.split('/').filter(|segment| !segment.is_empty());
        for wanted in self.path.split('/').filter(|segment| !segment.is_empty()) {
            if wanted == "**" {
                return true;
            }
            if segments.next().is_none_or(|segment| wanted != "*" && wanted != segment) {
                return false;
            }
        }
        segments.next().is_none()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    State,
    Task,
    Wire,
}

/// The injected faults, with their counts.
#[derive(Default)]
pub(crate) struct Faults(Vec<Armed>);

struct Armed {
    fault: Fault,
    seen: u32,
    fired: u32,
}

impl Faults {
    pub(crate) fn add(&mut self, fault: Fault) {
        self.0.push(Armed { fault, seen: 0, fired: 0 });
    }

    /// Removes all, and gives those that never fired.
    pub(crate) fn clear(&mut self) -> Vec<Fault> {
        self.0.drain(..).filter(|armed| armed.fired == 0).map(|armed| armed.fault).collect()
    }

    /// Counts a request, and gives the first fault of this stage that is due on it.
    pub(crate) fn fire(&mut self, stage: Stage, method: &str, path: &str) -> Option<Fault> {
        let mut due = None;
        for Armed { fault, seen, fired } in &mut self.0 {
            if fault.stage() != stage || !fault.on.matches(method, path) {
                continue;
            }
            *seen = seen.saturating_add(1);
            if due.is_none() && *seen > fault.after && (fault.times == 0 || *fired < fault.times) {
                *fired = fired.saturating_add(1);
                due = Some(fault.clone());
            }
        }
        due
    }
}
