//! What a failed call tells its caller.

use serde_json::{Map, Value, json};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure: what kind it is, what happened and what to do next, and any keys that the reply carries beside that.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    cause: Option<Cause>,
    details: Box<Map<String, Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    ConfirmationRequired,
    DestructiveEnvRequired,
    DestructiveConfirmationRequired,
    Input,
    UnknownTool,
    ToolDisabled,
    ReadOnly,
    Protected,
    ApprovalDeclined,
    ApprovalUnavailable,
    ApprovalStale,
    AuditFailed,
    Http(u16),
    Unreachable,
    /// A write may or may not have been carried out.
    OutcomeUnknown,
    SshConnect,
    /// SSH worked, but the command did not start in the guest.
    SshExec,
    /// A guest command ran out of time, by whichever way it went in.
    SshTimeout,
    GuestAgent,
    VmidNotFound,
    UpidInvalid,
    TaskFailed,
    /// The cluster's state rules the call out.
    Blocked,
    /// Proxmox, or something in front of it, answered with what cannot be used.
    BadReply,
    Busy,
    Cancelled,
    Internal,
    ApprovalPending,
    /// A call of a run failed after the run had begun to write.
    RunStopped,
}

/// A failure that some caller handles in its own way. It is set where the failure is first understood, so that no
/// code has to search a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// A guest has the VMID already.
    IdTaken,
    UnknownNode,
    NoQuorum,
    /// The guest's config has a `lock`.
    Locked,
    /// No API token may do it, not even root's.
    RootOnly,
    AgentNotConfigured,
    AgentNotRunning,
    /// The guest agent answered with an error.
    AgentFailed,
    CephAbsent,
    ZfsAbsent,
    /// There is no RRD file of the guest yet.
    NoSamples,
    /// The file changed after the request's `digest` was read.
    StaleDigest,
    /// The daemon that had the request closed the connection without a reply.
    ReplyDropped,
    /// Something in front of Proxmox asks for a login of its own.
    ProxyLogin,
    /// `PROXMOX_PROTECT` may cover the guest, but the token cannot tell.
    ProtectionUnknown,
    /// A plan, or one guest's part of it, was given up before its first write.
    NotBegun,
    /// A backup server has no such datastore, namespace, snapshot or job.
    Missing,
    /// A backup server's datastore is in a maintenance mode that forbids the request.
    Maintenance,
    /// A backup server cannot open the datastore, as when its disk is missing.
    StoreBroken,
}

impl Kind {
    /// The reply's `code` and `name`.
    fn labels(self) -> (&'static str, &'static str) {
        match self {
            Self::ConfirmationRequired => ("WRITE_CONFIRMATION_REQUIRED", "WriteGateError"),
            Self::DestructiveEnvRequired => ("DESTRUCTIVE_ENV_REQUIRED", "WriteGateError"),
            Self::DestructiveConfirmationRequired => ("DESTRUCTIVE_CONFIRMATION_REQUIRED", "WriteGateError"),
            Self::Input => ("TOOL_INPUT_INVALID", "ToolInputError"),
            Self::UnknownTool => ("UNKNOWN_TOOL", "UnknownToolError"),
            Self::ToolDisabled => ("TOOL_DISABLED", "OperatorControlError"),
            Self::ReadOnly => ("READ_ONLY_MODE", "OperatorControlError"),
            Self::Protected => ("GUEST_PROTECTED", "OperatorControlError"),
            Self::ApprovalDeclined => ("APPROVAL_DECLINED", "OperatorControlError"),
            Self::ApprovalUnavailable => ("APPROVAL_UNAVAILABLE", "OperatorControlError"),
            Self::ApprovalStale => ("APPROVAL_STALE", "OperatorControlError"),
            Self::ApprovalPending => ("APPROVAL_PENDING", "OperatorControlError"),
            Self::AuditFailed => ("AUDIT_LOG_FAILED", "OperatorControlError"),
            Self::Http(_) => ("PROXMOX_HTTP", "ProxmoxClientError"),
            Self::Unreachable => ("PROXMOX_UNREACHABLE", "ProxmoxUnreachableError"),
            Self::OutcomeUnknown => ("OUTCOME_UNKNOWN", "OutcomeUnknownError"),
            Self::SshConnect => ("SSH_CONNECT_FAILED", "SshExecError"),
            Self::SshExec => ("SSH_EXEC_FAILED", "SshExecError"),
            Self::SshTimeout => ("SSH_TIMEOUT_FAILED", "SshExecError"),
            Self::GuestAgent => ("TOOL_ERROR", "GuestAgentError"),
            Self::VmidNotFound => ("VMID_NOT_FOUND", "Error"),
            Self::UpidInvalid => ("TASK_UPID_INVALID", "Error"),
            Self::TaskFailed => ("TASK_FAILED", "Error"),
            Self::RunStopped => ("RUN_STOPPED", "Error"),
            Self::Busy => ("SERVER_BUSY", "Error"),
            Self::Cancelled => ("CANCELLED", "Error"),
            Self::Blocked | Self::BadReply | Self::Internal => ("TOOL_ERROR", "Error"),
        }
    }

    pub fn code(self) -> String {
        let (code, _) = self.labels();
        match self {
            Self::Http(status) => format!("{code}_{status}"),
            _ => code.to_owned(),
        }
    }
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), cause: None, details: Box::default() }
    }

    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self::new(Kind::Input, message)
    }

    pub fn blocked(message: impl Into<String>) -> Self {
        Self::new(Kind::Blocked, message)
    }

    pub(crate) fn caused_by(self, cause: impl Into<Option<Cause>>) -> Self {
        Self { cause: cause.into(), ..self }
    }

    pub(crate) fn is(&self, cause: Cause) -> bool {
        self.cause == Some(cause)
    }

    /// What was added under `key` by [`Self::with`].
    pub(crate) fn detail(&self, key: &str) -> Option<&Value> {
        self.details.get(key)
    }

    /// Adds a key to the error reply.
    pub fn with(mut self, key: &str, value: impl serde::Serialize) -> Self {
        self.details.insert(key.to_owned(), json!(value));
        self
    }

    /// Adds a sentence to the message.
    pub(crate) fn adding(mut self, sentence: impl AsRef<str>) -> Self {
        let stop = if self.message.ends_with(['.', '?', '!']) { "" } else { "." };
        self.message = format!("{}{stop} {}", self.message, sentence.as_ref());
        self
    }

    pub(crate) fn to_json(&self) -> Value {
        let mut body =
            json!({ "error": self.message, "code": self.kind.code(), "name": self.kind.labels().1 });
        if let Kind::Http(status) = self.kind {
            body["status"] = status.into();
        }
        for (key, value) in self.details.iter() {
            if body.get(key).is_none() {
                body[key] = value.clone();
            }
        }
        body
    }
}

/// Outside text for a message: quoted, escaped and short.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 120;
    match text.char_indices().nth(SHOWN) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
