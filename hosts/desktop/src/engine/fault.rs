//! The node's refusals, in words for a client.

use bytes::BytesMut;
use postroad_client::ErrorKind;
use postroad_client::wire::{self, Response};
use postroad_core::{Address, Error, Node};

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
    pub fn about(node: &mut Node, address: &Address, error: Error) -> Self {
        let largest = u64::from(node.body_bytes_max());
        let remote = address.node().is_some_and(|name| name != node.name());
        let mut quota = || {
            let number = node.queue_number(address).ok()?;
            node.retry(|node| Ok(node.queue_status(number)?.options.quota_bytes)).ok()?
        };
        let (kind, message) = match error {
            Error::Storage => return Self::Fatal(error),
            Error::UnknownQueue if remote => (
                ErrorKind::NotFound,
                format!(
                    "'{address}' is on another node, and nothing waits here for it; use --node to ask that one"
                ),
            ),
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
            Error::TooLarge => {
                let limit = quota().map_or(largest, |quota| quota.min(largest));
                (
                    ErrorKind::TooLarge,
                    format!(
                        "{address}: the message is larger than the limit of {limit} bytes; split it"
                    ),
                )
            }
            Error::QueueFull => {
                let quota = quota().unwrap_or(0);
                (
                    ErrorKind::Full,
                    format!(
                        "{address}: {error} of {quota} bytes; receive from it, or raise the quota"
                    ),
                )
            }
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
            Error::Storage => Self::Fatal(error),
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
