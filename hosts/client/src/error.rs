//! What can go wrong for a client.

use postroad_protocol::{ErrorKind, Refusal};

/// Why a call failed. Its text names the cause and the next step.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.kind, refusal.message)
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn from_code(code: u8, message: &str) -> Self {
        Self::new(ErrorKind::from_code(code), message)
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn into_refusal(self) -> Refusal {
        Refusal::new(self.kind, self.message)
    }

    /// Marks a failure, of any kind, as met while finding out what became of a request.
    pub(crate) fn hiding_outcome(self) -> Self {
        match self.kind {
            ErrorKind::OutcomeUnknown => self,
            _ => Self::new(ErrorKind::OutcomeUnknown, format!("outcome unknown: {self}")),
        }
    }

    /// Marks a lost connection as met after a request had gone out.
    pub(crate) fn in_doubt(self) -> Self {
        match self.kind {
            ErrorKind::Unavailable => self.hiding_outcome(),
            _ => self,
        }
    }
}
