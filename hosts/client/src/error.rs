//! What can go wrong for a client.

/// What kind of thing went wrong, which says what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Anything else.
    Other = 0,
    /// The node cannot be reached, or its storage is failing. Nothing was done.
    Unavailable = 1,
    /// The node was lost before it answered, so this may or may not have been done.
    OutcomeUnknown = 2,
    /// An address or a value is wrong.
    Invalid = 3,
    /// The queue or the peer does not exist.
    NotFound = 4,
    /// The queue exists already.
    Exists = 5,
    /// The message is too large, and always will be.
    TooLarge = 6,
    /// A quota or a limit is reached. It may work later.
    Full = 7,
    /// The transaction was aborted, and none of it was done.
    Aborted = 8,
    /// A token, a certificate or an invitation is not good, or a permission is missing.
    Forbidden = 9,
}

/// Why a call failed. Its text names the cause and the next step.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn from_code(code: u8, message: &str) -> Self {
        use ErrorKind::*;
        let known = [
            Unavailable,
            OutcomeUnknown,
            Invalid,
            NotFound,
            Exists,
            TooLarge,
            Full,
            Aborted,
            Forbidden,
        ];
        Self::new(known.into_iter().find(|kind| *kind as u8 == code).unwrap_or(Other), message)
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The same failure, met part-way through a move.
    pub(crate) fn after(self, moved: u64) -> Self {
        if moved == 0 { self } else { Self::new(self.kind, format!("{moved} moved, then: {self}")) }
    }

    /// Marks a failure, of any kind, as met while finding out what became of a request.
    pub(crate) fn hiding_outcome(self) -> Self {
        match self.kind {
            ErrorKind::OutcomeUnknown => self,
            _ => Self::new(ErrorKind::OutcomeUnknown, format!("outcome unknown: {self}")),
        }
    }

    /// The same failure, met after a request had gone out.
    pub(crate) fn in_doubt(self) -> Self {
        match self.kind {
            ErrorKind::Unavailable => self.hiding_outcome(),
            _ => self,
        }
    }
}
