//! Why a node says no.

/// What kind of thing went wrong, which says what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Anything else.
    Other = 0,
    /// The node cannot be reached, or its storage is failing. Nothing was done.
    Unavailable = 1,
    /// The node was lost before it answered, so the request may or may not have been done.
    OutcomeUnknown = 2,
    /// An address or a value is wrong.
    Invalid = 3,
    /// The queue or the peer does not exist.
    NotFound = 4,
    /// The queue exists already.
    Exists = 5,
    /// The message is too large, and always will be.
    TooLarge = 6,
    /// A quota or a limit is reached. The request may work later.
    Full = 7,
    /// The transaction was aborted, and none of it was done.
    Aborted = 8,
    /// A token, a certificate or an invitation is not good, or a permission is missing.
    Forbidden = 9,
}

impl ErrorKind {
    /// The kind that a code on the wire stands for.
    pub fn from_code(code: u8) -> Self {
        match code {
            1 => Self::Unavailable,
            2 => Self::OutcomeUnknown,
            3 => Self::Invalid,
            4 => Self::NotFound,
            5 => Self::Exists,
            6 => Self::TooLarge,
            7 => Self::Full,
            8 => Self::Aborted,
            9 => Self::Forbidden,
            _ => Self::Other,
        }
    }
}

/// A node's reason for not doing what a client asked, or for closing its connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// What the client should do next.
    pub kind: ErrorKind,
    /// The cause and the next step, for people.
    pub message: String,
}

impl Refusal {
    /// Makes a refusal from its two fields.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}
