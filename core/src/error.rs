//! What can go wrong, in terms of what the caller should do next.

use crate::StorageError;

/// Why an operation did not happen. After any but [`Error::Storage`] the node carries on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error {
    /// Call [`Node::work`](crate::Node::work) and try again, as
    /// [`Node::retry`](crate::Node::retry) does.
    #[error("the node has housekeeping to do first")]
    Busy,
    /// The outcome of everything since the last commit is unknown. Mount the node again.
    #[error("storage failed: {0}")]
    Storage(StorageError),
    /// Receive or purge messages, and send again.
    #[error("the store is full")]
    StoreFull,
    /// Receive or purge messages, and send again.
    #[error("the queue is at its quota of {quota_bytes} bytes")]
    QueueFull {
        /// The queue's quota.
        quota_bytes: u64,
    },
    /// No retry will help.
    #[error("the message is larger than the limit of {limit_bytes} bytes")]
    TooLarge {
        /// The largest body that would be accepted.
        limit_bytes: u32,
    },
    /// The address names no queue of this node.
    #[error("there is no such queue")]
    UnknownQueue,
    /// The address gives a node by a GUID that this node has not met.
    #[error("no node with that GUID is known here")]
    UnknownNode,
    /// A queue already has that name.
    #[error("the queue already exists")]
    QueueExists,
    /// The operation is not for this queue: it is on another node, or is the node's own.
    #[error("that cannot be done to a queue of another node, or to a system queue")]
    WrongQueue,
    /// An earlier send of this producer was refused, or the producer has been forgotten.
    #[error("the producer's last accepted send is number {accepted}")]
    OutOfSequence {
        /// Zero if the node knows of none.
        accepted: u64,
    },
    /// The message was removed meanwhile, or the space of an unfinished one was reclaimed.
    #[error("the message is no longer there")]
    Gone,
    /// An argument is outside its documented range.
    #[error("an argument is out of range")]
    Invalid,
    /// A table or buffer that the caller lent is too small.
    #[error("the node is at its limit of {0}")]
    Limit(Limit),
    /// The store cannot be mounted, and was left as it was.
    #[error("{0}")]
    Mount(MountError),
}

/// A part of [`Memory`](crate::Memory) that ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is named after its field of Memory")]
pub enum Limit {
    #[error("buffer space")]
    Buffers,
    #[error("message files")]
    Files,
    #[error("priority lanes")]
    Lanes,
    #[error("removals out of order")]
    Marks,
    #[error("queues")]
    Queues,
    #[error("leased messages")]
    Leases,
    #[error("producers")]
    Producers,
    #[error("peers")]
    Peers,
    #[error("links")]
    Links,
    #[error("outgoing streams")]
    Outbound,
    #[error("incoming streams")]
    Inbound,
}

/// Why a store cannot be mounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum MountError {
    /// Use a newer build.
    #[error("the store was written by a newer version of Postroad")]
    NewerVersion,
    /// Mount it on storage of the shape it was made on.
    #[error("the store was made with another geometry")]
    OtherGeometry,
    /// Peers know this store under another name; leave the name out to use that.
    #[error("the store belongs to a node with another name")]
    OtherName,
    /// There are messages, and nothing to say whose they are.
    #[error("both checkpoints are damaged")]
    NoCheckpoint,
}

impl From<StorageError> for Error {
    fn from(error: StorageError) -> Self {
        Self::Storage(error)
    }
}

impl embedded_io::Error for Error {
    fn kind(&self) -> embedded_io::ErrorKind {
        match self {
            Self::Gone => embedded_io::ErrorKind::NotFound,
            _ => embedded_io::ErrorKind::Other,
        }
    }
}
