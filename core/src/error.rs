//! What can go wrong, in terms of what the caller should do next.

/// Why an operation did not happen. After any but [`Error::Storage`] the node carries on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
// With tags of a whole word, each `?` is shorter on a 32-bit processor: 2 KiB in all.
#[repr(u32)]
pub enum Error {
    /// Call [`Node::work`](crate::Node::work) and try again, as
    /// [`Node::retry`](crate::Node::retry) does.
    #[error("the node has housekeeping to do first")]
    Busy,
    /// The outcome of everything since the last commit is unknown. Mount the node again.
    #[error("the storage failed")]
    Storage,
    /// Receive or purge messages, and send again.
    #[error("the store is full")]
    StoreFull,
    /// Receive or purge messages, and send again.
    #[error("the queue is at its quota")]
    QueueFull,
    /// Wait for the backlog to drain, or purge it, and send again.
    #[error("the backlog for the next node is at its quota")]
    PeerFull,
    /// Receive or purge messages, and send again.
    #[error("the node is at its quota")]
    NodeFull,
    /// The message exceeds [`Node::body_bytes_max`](crate::Node::body_bytes_max), or the whole of a
    /// quota. No retry will help.
    #[error("the message is too large")]
    TooLarge,
    /// The address names no queue of this node.
    #[error("there is no such queue")]
    UnknownQueue,
    /// The address gives a node by a GUID that this node has not met.
    #[error("no node with that GUID is known here")]
    UnknownNode,
    /// A queue already has that name.
    #[error("the queue already exists")]
    QueueExists,
    /// The operation is not for this queue: it is on another node, or is the node's own or a journal.
    #[error("that cannot be done to a queue of another node, a system queue or a journal")]
    WrongQueue,
    /// An earlier send of this producer was refused, or the producer has been forgotten.
    /// [`Node::last_sent`](crate::Node::last_sent) says where it stands.
    #[error("the send is not the producer's next")]
    OutOfSequence,
    /// The message was removed meanwhile, or the space of an unfinished one was reclaimed.
    #[error("the message is no longer there")]
    Gone,
    /// An argument or a setting breaks the rule that [`Argument`] gives. No retry will help.
    #[error("{0}")]
    Invalid(Argument),
    /// Bytes that were given to the node, or that it had stored, are not what they should be.
    #[error("{0} is malformed")]
    Malformed(Encoding),
    /// A field of the [`Attributes`](crate::Attributes) is too long or is not an address, or notices
    /// are asked for with nowhere to go.
    #[error("a label, correlation id, header, reply queue or queue for notices is not valid")]
    Attributes,
    /// The transaction was aborted, perhaps because a message that it received was purged. Begin another.
    #[error("the transaction was aborted")]
    Aborted,
    /// An open transaction has sent to the queue, or with the unique id. Try again once it commits or aborts.
    #[error("an open transaction has sent to it")]
    InTransaction,
    /// A unique send repeats an id with another body. No retry will help.
    #[error("that id was used for a different message")]
    IdReused,
    /// Turn on the Cargo feature that the call, the setting or the store needs.
    #[error("this build does not have that feature")]
    Unsupported,
    /// Give the node a role or a controller.
    #[error("this node takes no part in a directory")]
    NoDirectory,
    /// A table or buffer that the caller lent is too small.
    #[error("the node is at its limit of {0}")]
    Limit(Limit),
    /// The store was not mounted or changed. Use a newer build.
    #[error("the store was written by a newer version of Postroad")]
    NewerVersion,
    /// The store was not mounted or changed. Mount it on storage of the shape it was made on.
    #[error("the store was made with another geometry")]
    OtherGeometry,
    /// The store was not mounted. Peers know it under another name; leave the name out to use that.
    #[error("the store belongs to a node with another name")]
    OtherName,
    /// The store was not mounted or changed. It has messages, and nothing to say whose they are.
    #[error("both checkpoints are damaged")]
    NoCheckpoint,
    /// The store was not mounted. Bad memory or a bug wrote the record, or something else did.
    #[error("the store is damaged: a record passes its checksum, and holds what no node writes")]
    BadRecord,
    /// The node has no destination for samples. Make room for its database, and record again.
    #[error("the database of history is full")]
    DatabaseFull,
    /// The node has no destination for samples. Repair its database, and record again.
    #[error("the database of history is unusable, and no more samples can wait for it")]
    DatabaseDown,
    /// Use the restored node, or [`Node::reinstate`](crate::Node::reinstate) this one.
    #[error("a restored copy of this node has taken its place")]
    Superseded,
}

/// The argument or setting that is wrong. Each is displayed as the rule that it broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
#[repr(u32)]
pub enum Argument {
    #[error("the storage's geometry is outside the ranges that a store can use")]
    Geometry,
    #[error("that is not a file of messages or an index of this store")]
    Segment,
    #[error("a queue's label is at most 124 bytes, without control characters")]
    QueueLabel,
    #[error("a queue's type is at most 40 bytes, without control characters or outer spaces")]
    QueueType,
    #[error("a limit on messages or on deliveries is at least 1")]
    ZeroLimit,
    #[error("a name is too long, or is not a name")]
    Name,
    #[error("a message id is 16 hexadecimal digits, a hyphen and a number")]
    MessageId,
    #[error("that is not a reason for a dead letter")]
    Reason,
    #[error("a producer's sends are numbered from 1")]
    Sequence,
    #[error("a unique send needs an id, and cannot be express")]
    UniqueSend,
    #[error("an idempotency key is 1 to 255 bytes")]
    IdempotencyKey,
    #[error("an upload cannot be unique, or part of a transaction")]
    UploadOptions,
    #[error("an upload's chunks must add up to the size that it was begun with")]
    UploadLength,
    #[error("that link is not open")]
    Link,
    #[error("a cap on bandwidth is at least {} bytes a second", crate::BANDWIDTH_MIN)]
    Bandwidth,
    #[error("that is this node's own name")]
    OwnName,
    #[error("this node was mounted without a key")]
    NoKey,
    #[error("the invitation carries a key that this node has revoked")]
    RevokedKey,
    #[error("a user's name is 1 to 124 bytes, without control characters or outer spaces")]
    UserName,
    #[error("a name, an address or a list of permissions is too long to store")]
    Credential,
    #[error("a point's name or a sample's text is empty or too long")]
    Sample,
    #[error("a write needs at least one sample")]
    NoSamples,
    #[error("a bucket's name is 1 to 128 bytes")]
    Bucket,
    #[error("a destination for history needs a name, and a limit on its backlog is at least 1")]
    Destination,
    #[error("this role in the directory needs a controller")]
    NoController,
    #[error("the node's address or interval for the directory is out of range")]
    DirectorySettings,
    #[error("the object has a property that is repeated, missing or not valid for its kind")]
    Object,
    #[error("this node does not own that partition of the directory")]
    Partition,
}

/// What the bytes of an [`Error::Malformed`] should have been.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
#[repr(u32)]
pub enum Encoding {
    #[error("a frame from a peer")]
    Frame,
    #[error("a message's envelope")]
    Envelope,
    #[error("a write of samples")]
    Samples,
    #[error("a message of the directory")]
    Directory,
}

/// A part of [`Memory`](crate::Memory) that ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is named after its field of Memory")]
#[repr(u32)]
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
    #[error("failed deliveries")]
    Attempts,
    #[error("open transactions")]
    Transactions,
    #[error("messages received in open transactions")]
    Enlisted,
    #[error("samples, points or text in one batch")]
    Samples,
    #[error("destinations for history")]
    Destinations,
    #[error("objects in the directory")]
    Objects,
    #[error("sites and controllers")]
    Sites,
    #[error("requests to the directory")]
    Requests,
    #[error("paired peers and users")]
    Credentials,
    #[error("unique sends in open transactions")]
    Unique,
    #[error("exchanges at QoS 2")]
    Registers,
}

impl embedded_io::Error for Error {
    fn kind(&self) -> embedded_io::ErrorKind {
        match self {
            Self::Gone => embedded_io::ErrorKind::NotFound,
            _ => embedded_io::ErrorKind::Other,
        }
    }
}
