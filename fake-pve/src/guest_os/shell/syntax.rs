//! The part of the shell language that is simulated.

use std::sync::Arc;

pub(super) type List = Vec<Arc<Chain>>;
pub(super) type Word = Vec<Part>;

/// Pipelines joined by `&&` and `||`.
pub(super) struct Chain {
    pub pipelines: Vec<Pipeline>,
    pub background: bool,
}

pub(super) struct Pipeline {
    /// Whether the one before must have succeeded or failed for this one to run.
    pub after_success: Option<bool>,
    pub negated: bool,
    pub commands: Vec<Arc<Command>>,
}

pub(super) struct Command {
    pub form: Form,
    pub redirects: Vec<Redirect>,
}

pub(super) enum Form {
    Simple { assignments: Vec<(String, Word)>, words: Vec<Word> },
    Group(List),
    Subshell(List),
    If { branches: Vec<(List, List)>, otherwise: List },
    For { name: String, words: Option<Vec<Word>>, body: List },
    While { condition: List, body: List },
    Case { subject: Word, arms: Vec<(Vec<Word>, List)> },
    Function { name: String, body: Arc<Command> },
}

pub(super) struct Redirect {
    pub descriptor: u32,
    pub how: How,
    pub target: Word,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum How {
    Read,
    Write,
    Append,
    Duplicate,
}

pub(super) struct Part {
    pub quoted: bool,
    pub piece: Piece,
}

pub(super) enum Piece {
    Text(String),
    Parameter { name: String, edit: Option<(Edit, Word)> },
    Output(List),
}

#[derive(Clone, Copy)]
pub(super) enum Edit {
    Default,
    TrimStart { longest: bool },
    TrimEnd { longest: bool },
}
