//! The node's refusals, in words for a client.

use bytes::BytesMut;
use postroad_client::ErrorKind;
use postroad_client::wire::{self, Response};
use postroad_core::{Address, Error, Limit, Node, NodeName, Quota};
use postroad_std::Limits;

/// Why a request failed.
#[derive(Clone)]
pub(super) enum Fault {
    /// The client is told, and all carry on.
    Refused(ErrorKind, String),
    /// The node has no record that a send is its producer's next.
    Forgotten,
    /// The request is part of a long job or waits for one, and is to be made again in the next turn.
    Postponed,
    /// The node must be mounted again.
    Fatal(Error),
}

fn limits(quota: Quota) -> String {
    let limits = [
        quota.bytes.map(|it| format!("{it} bytes")),
        quota.messages.map(|it| format!("{it} messages")),
    ];
    limits.into_iter().flatten().collect::<Vec<_>>().join(" or ")
}

/// The quotas that apply to a send: the queue's, the peer's and the node's.
fn quotas(node: &mut Node, address: &Address) -> [Quota; 3] {
    let queue = node
        .queue_number(address)
        .and_then(|it| node.retry(|node| Ok(node.queue_status(it)?.options.quota)));
    let peer = node
        .peer_for(address)
        .and_then(|it| node.retry(|node| Ok(node.peer_status(it)?.quota)).ok());
    [queue.unwrap_or_default(), peer.unwrap_or_default(), node.quota()]
}

/// Says whether `STORE_SIZE` or the disk has filled the store. `cure` is for what the store holds.
fn store_full(node: &Node, cure: &str) -> Fault {
    /// A message file is kept for local queues, and the next may not fit.
    const SLACK_BYTES: u64 = 8 << 20;
    let (used, most) = node.space();
    let (error, used_mib) = (Error::StoreFull, used >> 20);
    let message = match used + SLACK_BYTES > most {
        true => format!("{error}: it is at STORE_SIZE; {cure}, or raise that"),
        false => format!(
            "{error}: the node's disk has no space, and messages take {used_mib} MiB of it; make \
             room on that disk, or {cure}"
        ),
    };
    Fault::Refused(ErrorKind::Full, message)
}

impl Fault {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Refused(ErrorKind::Invalid, message.into())
    }

    /// Explains an error that the node gave for the queue at `address`.
    pub fn about(node: &mut Node, address: &Address, error: Error) -> Self {
        let remote = address.node().is_some_and(|name| name != node.name());
        let mut at_quota = |which: usize, advice: &str| {
            (
                ErrorKind::Full,
                format!("{address}: {error} of {}; {advice}", limits(quotas(node, address)[which])),
            )
        };
        let (kind, message) = match error {
            Error::QueueFull => at_quota(0, "receive from it, or raise the quota"),
            Error::PeerFull => {
                at_quota(1, "wait for it to drain, or raise that with `postroad peer set`")
            }
            Error::NodeFull => {
                at_quota(2, "receive messages, or raise NODE_QUOTA or NODE_QUOTA_MESSAGES")
            }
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
            Error::IdReused => (
                ErrorKind::Exists,
                format!(
                    "{address}: that idempotency key has been used for another body or other properties"
                ),
            ),
            Error::TooLarge => {
                let quota = quotas(node, address).into_iter().filter_map(|quota| quota.bytes).min();
                let (limit, advice) =
                    match quota.filter(|quota| *quota < node.body_bytes_max().into()) {
                        Some(quota) => (quota, "raise that quota"),
                        None => (node.body_bytes_max().into(), "split it"),
                    };
                (
                    ErrorKind::TooLarge,
                    format!(
                        "{address}: the message, with its properties, is larger than the limit of {limit} bytes; {advice}"
                    ),
                )
            }
            Error::StoreFull => return store_full(node, "receive or purge messages"),
            Error::WrongQueue | Error::InTransaction => {
                (ErrorKind::Invalid, format!("{address}: {error}"))
            }
            _ => return error.into(),
        };
        Self::Refused(kind, message)
    }

    /// Explains an error that the node gave for a write of samples.
    pub fn recording(node: &Node, error: Error) -> Self {
        let cure = "wait for the backlog of history to drain, or see `postroad history purge`";
        match error {
            Error::StoreFull => store_full(node, cure),
            Error::DatabaseFull => Self::Refused(
                ErrorKind::Full,
                format!("{error}; make room on its disk, or shorten HISTORY_RETENTION"),
            ),
            Error::DatabaseDown => {
                Self::Refused(ErrorKind::Full, format!("{error}; `postroad status` says why"))
            }
            Error::NodeFull => {
                Self::Refused(ErrorKind::Full, format!("{error}, NODE_QUOTA; {cure}"))
            }
            Error::TooLarge => Self::Refused(
                ErrorKind::TooLarge,
                "a write of samples is larger than MESSAGE_SIZE_MAX or NODE_QUOTA".to_owned(),
            ),
            Error::Invalid(_) | Error::Malformed(_) => Self::invalid("the write is not samples"),
            _ => error.into(),
        }
    }

    /// Its text, unless it is fatal.
    pub fn words(self) -> Result<String, Error> {
        match self {
            Self::Fatal(error) => Err(error),
            Self::Postponed => Ok(Error::Busy.to_string()),
            Self::Forgotten => Ok(Error::OutOfSequence.to_string()),
            Self::Refused(_, message) => Ok(message),
        }
    }

    /// Answers the client with it, unless it is fatal.
    pub fn tell(self, output: &mut BytesMut) -> Result<(), Error> {
        match self {
            Self::Fatal(error) => return Err(error),
            Self::Postponed => return Self::from(Error::Busy).tell(output),
            Self::Forgotten => wire::put(output, &Response::Forgotten, &[]),
            Self::Refused(kind, message) => {
                wire::put(output, &Response::Refused { code: kind as u8, message: &message }, &[])
            }
        }
        Ok(())
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let limits = Limits::default();
        let at_limit = |limit: usize| (ErrorKind::Full, format!("{error}, which is {limit}"));
        let (kind, message) = match error {
            Error::Storage => return Self::Fatal(error),
            Error::OutOfSequence => return Self::Forgotten,
            Error::StoreFull => (
                ErrorKind::Full,
                format!(
                    "{error}: its disk has no space, or it is at STORE_SIZE; receive or purge messages, or make room"
                ),
            ),
            Error::Limit(Limit::Leases) => at_limit(limits.leases),
            Error::Limit(Limit::Enlisted) => at_limit(limits.enlisted),
            Error::Limit(Limit::Transactions) => at_limit(limits.transactions),
            Error::Limit(Limit::Queues) => at_limit(limits.queues),
            Error::Limit(Limit::Credentials) => at_limit(limits.credentials),
            Error::Limit(_) | Error::Busy => (ErrorKind::Full, error.to_string()),
            Error::Aborted => {
                (ErrorKind::Aborted, format!("{error}: a message that it received is gone"))
            }
            Error::Gone => (ErrorKind::NotFound, format!("{error}, or its lease has ended")),
            Error::Attributes => (ErrorKind::Invalid, wire::ATTRIBUTE_LIMITS.to_owned()),
            _ => (ErrorKind::Invalid, error.to_string()),
        };
        Self::Refused(kind, message)
    }
}

pub(super) fn parse_name(text: &str) -> Result<NodeName, Fault> {
    text.parse::<NodeName>().map_err(|error| Fault::invalid(error.to_string()))
}

/// Parses an address. A `PUBLIC=` one becomes the names of its node and its queue.
pub(super) fn resolve(node: &Node, text: &str) -> Result<Address, Fault> {
    let address: Address = text.parse().map_err(|error| {
        let shown: String = text.chars().take(200).collect();
        Fault::invalid(format!("'{}' is not a queue's address: {error}", shown.escape_debug()))
    })?;
    node.resolve(&address).map_err(|_| {
        let cause = match node.directory_status() {
            None => Error::NoDirectory.to_string(),
            Some(status) if status.has_psc => {
                "the directory has no such queue; see `postroad directory find`".to_owned()
            }
            Some(status) => format!(
                "this node has not heard of that queue, and cannot reach {} to ask",
                status.psc
            ),
        };
        Fault::Refused(ErrorKind::NotFound, format!("{address}: {cause}"))
    })
}
