//! The memory that a host lends to a node.

use crate::{Geometry, slot};

/// Buffers and tables, whose sizes are the node's limits. None grows with the backlog.
///
/// Start from the default, which is all empty, and fill in the fields. What the slices hold
/// beforehand does not matter. A store mounts in any memory that has room for what it holds.
#[derive(Default)]
#[non_exhaustive]
pub struct Memory<'a> {
    /// Holds the next commit: at least [`Geometry::log_buffer_bytes`](crate::Geometry::log_buffer_bytes).
    pub log_buffer: &'a mut [u8],
    /// Gathers messages into larger writes: at least 32 bytes.
    pub write_buffer: &'a mut [u8],
    /// At least 320 bytes. A message that fits is read once, and a larger one twice.
    pub read_buffer: &'a mut [u8],
    /// A row for each `p` file, so it caps the size of the store: at least 3. With journals or express
    /// messages it takes [`FullMemory::files`].
    pub files: &'a mut [slot::File],
    /// A row for each priority in use in each queue, express ones counting apart, and one each for dead
    /// letters, notices, a journal and a transaction.
    pub lanes: &'a mut [slot::Lane],
    /// At least 4. With more, acknowledging out of order and dead-lettering rewrite less.
    pub marks: &'a mut [slot::Mark],
    /// Twice as many as a file holds messages. Files that hold more are scanned, as all are on flash.
    pub index: &'a mut [slot::IndexEntry],
    /// A row for each local queue, each remote queue with messages waiting, and the dead-letter queue.
    pub queues: &'a mut [slot::Queue],
    /// A row for each message that is received and not yet acknowledged.
    pub leases: &'a mut [slot::Lease],
    /// A row for each producer that may repeat its sends.
    pub producers: &'a mut [slot::Producer],
    /// A row for each other node.
    pub peers: &'a mut [slot::Peer],
    /// A row for each open link.
    pub links: &'a mut [slot::Link],
    /// A row for each priority in use in each remote queue with messages waiting.
    pub outbound: &'a mut [slot::Outbound],
    /// A row for each queue and priority that each peer sends to.
    pub inbound: &'a mut [slot::Inbound],
    /// With the `history` feature, rows for the times of delivered samples. With at least 4 for each
    /// destination, what a restored peer has lost is a gap, and with more the gap is narrower. With
    /// none it is counted as lost messages.
    pub spans: &'a mut [slot::Span],
    /// What the `full` feature needs.
    pub full: FullMemory<'a>,
    /// What the `history` feature needs.
    #[cfg(feature = "history")]
    pub history: crate::history::HistoryMemory<'a>,
    /// A row for each peer that is paired, invited, revoked or given permissions, and each user.
    #[cfg(feature = "keys")]
    pub credentials: &'a mut [crate::access::Credential],
    /// What the `directory` feature needs.
    #[cfg(feature = "directory")]
    #[doc(hidden)]
    pub directory: crate::directory::DirectoryMemory<'a>,
}

/// The part of [`Memory`] that only the `full` feature uses. Any field may be left empty.
#[derive(Default)]
#[non_exhaustive]
pub struct FullMemory<'a> {
    /// Like the write buffer, for `j` files. Without it, and on flash, journals share the `p` files.
    pub journal_buffer: &'a mut [u8],
    /// Like the write buffer, for express messages. Without this buffer they are made recoverable.
    pub express_buffer: &'a mut [u8],
    /// The allowance for express messages, used in blocks of the size of a message file. Beyond it
    /// they go to `r` files. Flash has none, and needs two blocks, of which one is a reserve.
    pub express: &'a mut [u8],
    /// A row for each message whose failed deliveries are remembered.
    pub attempts: &'a mut [slot::Attempt],
    /// A row for each open transaction, of which there can be 256.
    pub transactions: &'a mut [slot::OpenTransaction],
    /// A row for each message that an open transaction has received.
    pub enlisted: &'a mut [slot::Enlistment],
    /// A row for each of the latest unique sends, whose ids are remembered, and for each in an open
    /// transaction. Of 32 or more, two thirds hold the very latest, and the rest are shared fairly
    /// among the queues for older ids. Those in use take up to 47 bytes of a checkpoint, and the
    /// rest are not touched.
    pub unique: &'a mut [slot::Unique],
    /// A row for each `p` file. Without them, nothing is kept for [replay](crate::Config::replay).
    pub kept: &'a mut [slot::KeptFile],
    /// With the `files` feature, a row for each exchange at QoS 2 that is under way with an MQTT client.
    pub registers: &'a mut [slot::Register],
}

impl FullMemory<'_> {
    /// How many rows [`Memory::files`] needs for all three kinds, with this much for `express`.
    pub fn files(geometry: &Geometry, express_bytes: usize) -> usize {
        let blocks = express_bytes / geometry.message_file_bytes as usize;
        geometry.message_files as usize + 2 * geometry.side_files() as usize + blocks
    }
}
