//! A device's memory. The server's own, in `postroad-std`, would turn on every feature of the core.

#[cfg(feature = "history")]
use postroad_core::history::{self, Batch, Destination, Row, Series};
use postroad_core::{Geometry, Memory, slot};

/// The sizes of a node's buffers and tables.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "see Memory")]
pub struct Limits {
    pub write_buffer: usize,
    pub read_buffer: usize,
    pub lanes: usize,
    pub marks: usize,
    pub queues: usize,
    pub leases: usize,
    pub producers: usize,
    pub peers: usize,
    pub links: usize,
    pub outbound: usize,
    pub inbound: usize,
    pub spans: usize,
    pub samples: usize,
    pub text: usize,
    pub history_buffer: usize,
    pub destinations: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            write_buffer: 64,
            read_buffer: 320,
            lanes: 64,
            marks: 6,
            queues: 16,
            leases: 32,
            producers: 16,
            peers: 4,
            links: 4,
            outbound: 24,
            inbound: 32,
            spans: 6,
            samples: 256,
            text: 512,
            history_buffer: 2048,
            destinations: 4,
        }
    }
}

fn rows<T: Default>(count: usize) -> Vec<T> {
    std::iter::repeat_with(T::default).take(count).collect()
}

/// Owns what a [`Batch`] borrows. The default has room for any message of history.
#[cfg(feature = "history")]
pub struct BatchMemory(Vec<Row>, Vec<Series>, Vec<u8>);

#[cfg(feature = "history")]
impl BatchMemory {
    /// Room for this many `samples`, of as many points, and this many bytes of names and `text`.
    pub fn new(samples: usize, text: usize) -> Self {
        Self(rows(samples), rows(samples), vec![0; text])
    }

    /// An empty batch.
    pub fn lend(&mut self) -> Batch<'_> {
        Batch::new(&mut self.0, &mut self.1, &mut self.2)
    }
}

#[cfg(feature = "history")]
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
    queues: Vec<slot::Queue>,
    leases: Vec<slot::Lease>,
    producers: Vec<slot::Producer>,
    peers: Vec<slot::Peer>,
    links: Vec<slot::Link>,
    outbound: Vec<slot::Outbound>,
    inbound: Vec<slot::Inbound>,
    spans: Vec<slot::Span>,
    #[cfg(feature = "history")]
    batch: BatchMemory,
    #[cfg(feature = "history")]
    history_buffer: Vec<u8>,
    #[cfg(feature = "history")]
    destinations: Vec<Destination>,
}

impl HeapMemory {
    /// Enough for `limits` on a storage of this shape, and for `spare_files` more message files.
    pub fn new(limits: &Limits, geometry: &Geometry, spare_files: usize) -> Self {
        Self {
            log_buffer: vec![0; geometry.log_buffer_bytes()],
            write_buffer: vec![0; limits.write_buffer],
            read_buffer: vec![0; limits.read_buffer],
            files: rows(geometry.message_files as usize + spare_files),
            lanes: rows(limits.lanes),
            marks: rows(limits.marks),
            queues: rows(limits.queues),
            leases: rows(limits.leases),
            producers: rows(limits.producers),
            peers: rows(limits.peers),
            links: rows(limits.links),
            outbound: rows(limits.outbound),
            inbound: rows(limits.inbound),
            spans: rows(limits.spans),
            #[cfg(feature = "history")]
            batch: BatchMemory::new(limits.samples, limits.text),
            #[cfg(feature = "history")]
            history_buffer: vec![0; limits.history_buffer],
            #[cfg(feature = "history")]
            destinations: rows(limits.destinations),
        }
    }

    /// Lends it all.
    pub fn lend(&mut self) -> Memory<'_> {
        let mut memory = Memory::default();
        memory.log_buffer = &mut self.log_buffer;
        memory.write_buffer = &mut self.write_buffer;
        memory.read_buffer = &mut self.read_buffer;
        memory.files = &mut self.files;
        memory.lanes = &mut self.lanes;
        memory.marks = &mut self.marks;
        memory.queues = &mut self.queues;
        memory.leases = &mut self.leases;
        memory.producers = &mut self.producers;
        memory.peers = &mut self.peers;
        memory.links = &mut self.links;
        memory.outbound = &mut self.outbound;
        memory.inbound = &mut self.inbound;
        memory.spans = &mut self.spans;
        #[cfg(feature = "history")]
        {
            memory.history.batch = self.batch.lend();
            memory.history.buffer = &mut self.history_buffer;
            memory.history.destinations = &mut self.destinations;
        }
        memory
    }
}
