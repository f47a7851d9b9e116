//! A node's memory, on the heap.
//!
//! The system gives pages of zeros only when they are first used. A buffer or a table that starts as
//! zeros therefore costs only the part that is in use. Any other table is resident from the start.

use bytemuck::zeroed_vec;
use postroad_core::access::Credential;
use postroad_core::directory::{Contact, ObjectSlot, OutgoingMessage, Partition, Request};
use postroad_core::history::{self, Batch, Destination, Row, Series};
use postroad_core::{FullMemory, Geometry, Memory, slot};

/// What an object's properties may take on average.
const PROPERTY_BYTES: usize = 256;

/// The sizes of a node's buffers and tables. Each is described under its name in [`Memory`],
/// [`FullMemory`], [`HistoryMemory`](history::HistoryMemory), [`BatchMemory::new`] or
/// [`DirectoryMemory`](postroad_core::directory::DirectoryMemory).
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "see Memory")]
pub struct Limits {
    pub write_buffer: usize,
    pub read_buffer: usize,
    pub lanes: usize,
    pub marks: usize,
    pub index: usize,
    pub queues: usize,
    pub leases: usize,
    pub producers: usize,
    pub peers: usize,
    pub links: usize,
    pub outbound: usize,
    pub inbound: usize,
    pub spans: usize,
    pub express: usize,
    pub attempts: usize,
    pub transactions: usize,
    pub enlisted: usize,
    pub unique: usize,
    pub registers: usize,
    pub samples: usize,
    pub text: usize,
    pub history_buffer: usize,
    pub destinations: usize,
    pub credentials: usize,
    pub objects: usize,
    pub partitions: usize,
    pub requests: usize,
    pub outbox: usize,
}

impl Default for Limits {
    /// Sized for a server.
    fn default() -> Self {
        Self {
            write_buffer: 96 * 1024,
            read_buffer: 64 * 1024,
            // The queues have 8,192, and the sessions and shared subscriptions of topics the rest.
            lanes: 8192 + 24_576,
            marks: 4096,
            // No message takes less than 40 bytes of a 4 MiB file.
            index: 2 * (4 << 20) / 40,
            queues: 4096,
            leases: 16_384,
            producers: 4096,
            peers: 2048,
            links: 2048,
            outbound: 4096,
            inbound: 16_384,
            spans: 8192,
            express: 64 << 20,
            attempts: 16_384,
            transactions: 256,
            enlisted: 16_384,
            unique: 150_000,
            registers: 131_072,
            samples: history::SAMPLES_MAX,
            text: history::BATCH_TEXT_BYTES_MAX,
            history_buffer: history::MESSAGE_BYTES_MAX,
            destinations: 64,
            credentials: 2560,
            objects: 65_536,
            partitions: 1025,
            requests: 64,
            outbox: 256,
        }
    }
}

impl Limits {
    /// Leaves no room for a directory.
    pub fn without_directory(self) -> Self {
        Self { objects: 0, partitions: 0, requests: 0, outbox: 0, ..self }
    }
}

/// A table whose rows cannot start as zeros, so that all of it is resident.
fn empty_rows<T: Default>(count: usize) -> Vec<T> {
    std::iter::repeat_with(T::default).take(count).collect()
}

/// Owns what a [`Batch`] borrows. The default has room for any message of history.
pub struct BatchMemory {
    rows: Vec<Row>,
    series: Vec<Series>,
    text: Vec<u8>,
}

impl BatchMemory {
    /// Room for this many `samples`, of as many points, and this many bytes of names and `text`.
    pub fn new(samples: usize, text: usize) -> Self {
        Self { rows: zeroed_vec(samples), series: empty_rows(samples), text: vec![0; text] }
    }

    /// An empty batch.
    pub fn lend(&mut self) -> Batch<'_> {
        Batch::new(&mut self.rows, &mut self.series, &mut self.text)
    }
}

impl Default for BatchMemory {
    fn default() -> Self {
        Self::new(history::SAMPLES_MAX, history::BATCH_TEXT_BYTES_MAX)
    }
}

/// Owns what a [`Memory`] borrows.
pub struct HeapMemory {
    log_buffer: Vec<u8>,
    write_buffer: Vec<u8>,
    read_buffer: Vec<u8>,
    files: Vec<slot::File>,
    lanes: Vec<slot::Lane>,
    marks: Vec<slot::Mark>,
    index: Vec<slot::IndexEntry>,
    queues: Vec<slot::Queue>,
    leases: Vec<slot::Lease>,
    producers: Vec<slot::Producer>,
    peers: Vec<slot::Peer>,
    links: Vec<slot::Link>,
    outbound: Vec<slot::Outbound>,
    inbound: Vec<slot::Inbound>,
    spans: Vec<slot::Span>,
    kept: Vec<slot::KeptFile>,
    side_buffers: [Vec<u8>; 2],
    express: Vec<u8>,
    attempts: Vec<slot::Attempt>,
    transactions: Vec<slot::OpenTransaction>,
    enlisted: Vec<slot::Enlistment>,
    unique: Vec<slot::Unique>,
    registers: Vec<slot::Register>,
    batch: BatchMemory,
    history_buffer: Vec<u8>,
    destinations: Vec<Destination>,
    credentials: Vec<Credential>,
    objects: Vec<ObjectSlot>,
    properties: Vec<u8>,
    partitions: Vec<Partition>,
    contacts: Vec<Contact>,
    requests: Vec<Request>,
    outbox: Vec<OutgoingMessage>,
}

impl HeapMemory {
    /// Enough for `limits` on a storage of this shape, which now has `files_found` message files.
    /// A store that is larger than its present limit still has to mount, in order to drain.
    pub fn new(limits: &Limits, geometry: &Geometry, files_found: usize) -> Self {
        let files = FullMemory::files(geometry, limits.express);
        Self {
            log_buffer: vec![0; geometry.log_buffer_bytes()],
            write_buffer: vec![0; limits.write_buffer],
            read_buffer: vec![0; limits.read_buffer],
            files: zeroed_vec(files + 2 * files_found),
            lanes: zeroed_vec(limits.lanes),
            marks: empty_rows(limits.marks),
            index: vec![[0; 4]; limits.index],
            queues: empty_rows(limits.queues),
            leases: zeroed_vec(limits.leases),
            producers: zeroed_vec(limits.producers),
            peers: empty_rows(limits.peers),
            links: empty_rows(limits.links),
            outbound: zeroed_vec(limits.outbound),
            inbound: zeroed_vec(limits.inbound),
            spans: zeroed_vec(limits.spans),
            kept: zeroed_vec(geometry.message_files as usize + files_found),
            side_buffers: [vec![0; limits.write_buffer], vec![0; limits.write_buffer]],
            express: vec![0; limits.express],
            attempts: zeroed_vec(limits.attempts),
            transactions: empty_rows(limits.transactions),
            enlisted: zeroed_vec(limits.enlisted),
            unique: vec![slot::Unique::default(); limits.unique],
            registers: zeroed_vec(limits.registers),
            batch: BatchMemory::new(limits.samples, limits.text),
            history_buffer: vec![0; limits.history_buffer],
            destinations: empty_rows(limits.destinations),
            credentials: zeroed_vec(limits.credentials),
            objects: empty_rows(limits.objects),
            properties: vec![0; limits.objects * PROPERTY_BYTES],
            partitions: empty_rows(limits.partitions),
            contacts: empty_rows(limits.peers.min(2 * limits.partitions)),
            requests: empty_rows(limits.requests),
            outbox: empty_rows(limits.outbox),
        }
    }

    /// Lends all the buffers and tables.
    pub fn lend(&mut self) -> Memory<'_> {
        let mut memory = Memory::default();
        memory.log_buffer = &mut self.log_buffer;
        memory.write_buffer = &mut self.write_buffer;
        memory.read_buffer = &mut self.read_buffer;
        memory.files = &mut self.files;
        memory.lanes = &mut self.lanes;
        memory.marks = &mut self.marks;
        memory.index = &mut self.index;
        memory.queues = &mut self.queues;
        memory.leases = &mut self.leases;
        memory.producers = &mut self.producers;
        memory.peers = &mut self.peers;
        memory.links = &mut self.links;
        memory.outbound = &mut self.outbound;
        memory.inbound = &mut self.inbound;
        memory.spans = &mut self.spans;
        let [journal_buffer, express_buffer] = &mut self.side_buffers;
        let full = &mut memory.full;
        full.journal_buffer = journal_buffer;
        full.express_buffer = express_buffer;
        full.express = &mut self.express;
        full.attempts = &mut self.attempts;
        full.transactions = &mut self.transactions;
        full.enlisted = &mut self.enlisted;
        full.unique = &mut self.unique;
        full.registers = &mut self.registers;
        full.kept = &mut self.kept;
        memory.history.batch = self.batch.lend();
        memory.history.buffer = &mut self.history_buffer;
        memory.history.destinations = &mut self.destinations;
        memory.credentials = &mut self.credentials;
        let directory = &mut memory.directory;
        directory.objects = &mut self.objects;
        directory.properties = &mut self.properties;
        directory.partitions = &mut self.partitions;
        directory.contacts = &mut self.contacts;
        directory.requests = &mut self.requests;
        directory.outbox = &mut self.outbox;
        memory
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tables made by `empty_rows` are a large part of an idle node's resident memory.
    #[test]
    fn the_tables_that_are_resident_from_the_start_stay_small() {
        let limits = Limits::default();
        let bytes = limits.marks * size_of::<slot::Mark>()
            + limits.queues * size_of::<slot::Queue>()
            + limits.peers * size_of::<slot::Peer>()
            + limits.links * size_of::<slot::Link>();
        assert!(bytes <= 6500 * 1024, "{} KiB", bytes / 1024);
    }
}
