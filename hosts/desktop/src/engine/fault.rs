//! The node's refusals, in words for a client.

use bytes::BytesMut;
use postroad_client::ErrorKind;
use postroad_client::wire::{self, Response};
use postroad_core::{Address, Error};

/// Why a request failed.
pub(super) enum Fault {
    /// The client is told, and all carry on.
    Refused(ErrorKind, String),
    /// The node must be mounted again.
    Fatal(Error),
}

impl Fault {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Refused(ErrorKind::Invalid, message.into())
    }

    /// Explains an error that the node gave for the queue at `address`.
    pub fn about(address: &Address, error: Error) -> Self {
        let (kind, message) = match error {
            Error::Storage(_) => return Self::Fatal(error),
            Error::UnknownQueue => (
                ErrorKind::NotFound,
                format!(
                    "there is no queue '{address}' on this node; see `postroad queue list`, or create it"
                ),
            ),
            Error::UnknownNode => {
                (ErrorKind::NotFound, format!("{address}: {error}; address it by name"))
            }
            Error::QueueExists => (ErrorKind::Exists, format!("queue '{address}' already exists")),
            Error::TooLarge { .. } => {
                (ErrorKind::TooLarge, format!("{address}: {error}; split it"))
            }
            Error::QueueFull { .. } => (
                ErrorKind::Full,
                format!("{address}: {error}; receive from it, or raise the quota"),
            ),
            Error::StoreFull => (
                ErrorKind::Full,
                format!(
                    "{error}: its disk has no space, or it is at STORE_SIZE; receive or purge messages, or make room"
                ),
            ),
            Error::Limit(_) | Error::Busy => (ErrorKind::Full, error.to_string()),
            _ => (ErrorKind::Invalid, format!("{address}: {error}")),
        };
        Self::Refused(kind, message)
    }

    /// Answers the client with it, unless it is fatal.
    pub fn tell(self, output: &mut BytesMut) -> Result<(), Error> {
        match self {
            Self::Fatal(error) => return Err(error),
            Self::Refused(kind, message) => {
                wire::put(output, &Response::Refused { code: kind as u8, message: &message }, &[])
            }
        }
        Ok(())
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Storage(_) => Self::Fatal(error),
            _ => Self::Refused(ErrorKind::Full, error.to_string()),
        }
    }
}

pub(super) fn parse_address(text: &str) -> Result<Address, Fault> {
    let shown: String = text.chars().take(200).collect();
    text.parse().map_err(|error| {
        Fault::invalid(format!("'{}' is not a queue's address: {error}", shown.escape_debug()))
    })
}
