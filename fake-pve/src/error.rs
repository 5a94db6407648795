//! The emulator's own failures, and the refusals that it answers with.

use std::collections::BTreeMap;
use std::fmt;

/// Why the emulator could not load a cluster or start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A mistake in a cluster file or an overlay; the text says where.
    #[error("{0}")]
    Cluster(String),
    #[error("cannot {action}: {cause}")]
    Setup { action: String, cause: String },
}

impl Error {
    /// For `map_err`; `action` follows "cannot".
    pub(crate) fn while_trying<E: fmt::Display>(action: impl Into<String>) -> impl FnOnce(E) -> Self {
        |cause| Self::Setup { action: action.into(), cause: cause.to_string() }
    }
}

pub type ApiResult<T = serde_json::Value> = Result<T, ApiError>;

/// An error as Proxmox reports it, to a request or at the end of a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiError {
    pub status: u16,
    pub message: String,
    /// What is wrong with each parameter.
    pub errors: BTreeMap<String, String>,
}

impl ApiError {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), errors: BTreeMap::new() }
    }

    /// 500, which Proxmox uses for nearly everything: not found, exists, locked, wrong state.
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(500, message)
    }

    /// 400, about one parameter.
    pub fn parameter(name: &str, problem: impl Into<String>) -> Self {
        Self::parameters([(name.to_owned(), problem.into())].into())
    }

    pub fn parameters(errors: BTreeMap<String, String>) -> Self {
        Self { errors, ..Self::new(400, "Parameter verification failed.") }
    }

    /// 403; `detail` goes in the parentheses.
    pub fn forbidden(detail: &str) -> Self {
        Self::new(403, format!("Permission check failed ({detail})"))
    }

    /// Puts context before the message.
    pub fn prefixed(mut self, context: &str) -> Self {
        self.message.insert_str(0, context);
        self
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.errors.iter().try_for_each(|(name, problem)| write!(f, " {name}: {problem}"))
    }
}

/// Returns a 500 with the formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::ApiError::failed(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;
