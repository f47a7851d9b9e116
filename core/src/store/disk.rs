//! The storage as the store uses it: headers, seeds, and the rule that a failure is final.

use heapless::Deque;

use super::pool::{BLOCKS_MAX, MEMORY_FILE};
use crate::checksum::{extend, mix, put_word, word};
use crate::full::{FULL, Full};
use crate::{Error, Geometry, Medium, SegmentId, Storage, StorageError};

const MAGIC: [u8; 4] = *b"PSTR";
/// The version that is written. Each only adds kinds of record, so one reader serves for all.
const FORMAT_VERSION: u8 = 2;
const HEADER_BYTES: usize = 40;
/// A header padded to the largest write unit.
pub(super) const HEADER_BYTES_MAX: usize = 64;

/// Enough for what one mount finds in a store with a few files missing.
const REPORTS_MAX: usize = if FULL { 64 } else { 16 };

/// Something that the store found wrong, and what it cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Damage {
    /// Usual after a power cut during a checkpoint.
    #[error("one checkpoint of the pair was unusable; the other served, and nothing was lost")]
    Checkpoint,
    /// Usual after a power cut during a commit, which then was never acknowledged.
    #[error(
        "the last commit in the log was incomplete and is possibly lost; \
         if a crash cut it short, it was never acknowledged"
    )]
    LogTail,
    /// Commits that were once durable cannot be read.
    #[error("part of the log is corrupt; what it recorded may be lost or delivered again")]
    Log,
    /// Neither `MQTrans` file was usable, or a send or a notice was lost before it had its place.
    #[error("a transaction that was being committed may be cut short, or a notice lost")]
    Transactions,
    /// Part of the `p`, `j` or `r` file with this number cannot be read.
    #[error("message file {0:07x} is damaged or missing")]
    MessageFile(u32),
    /// An `l` file that held removals cannot be read.
    #[error("the index of message file {0:07x} is damaged; messages may be delivered again")]
    Index(u32),
    /// An `l` file that held nothing of its own cannot be read. Usual after a power cut.
    #[error(
        "the index of message file {0:07x} was unusable; it is built again, and nothing was lost"
    )]
    #[cfg(feature = "files")]
    IndexCopy(u32),
    /// Messages were found for a queue that neither the log nor an `Lqs` file describes.
    #[error(
        "the name of a queue is lost, and its messages are in recovered-{0:08x}; \
         resending them from there takes each to where it was sent"
    )]
    Unnamed(u32),
    /// A queue was made again from what its messages say. Its properties are the defaults.
    #[error(
        "the record of queue number {0:x} is lost; its messages gave its name, \
         and any properties that it had must be set again"
    )]
    QueueRecord(u32),
    /// The tag of a slot of flash cannot be read, and the slot's contents said what it holds.
    #[error("the tag of a slot of the flash is damaged, and nothing was lost by that")]
    SlotTag,
    /// Messages that a queue held are gone.
    #[error("queue number {queue:x} lost messages to damage: {messages}")]
    #[non_exhaustive]
    Lost {
        /// The queue's number.
        queue: u32,
        /// How many.
        messages: u64,
    },
    /// An `Lqs` file could not be used, so its queue's properties are as they were.
    #[error("Storage/Lqs/{}, line {line}: {fault}", file.lqs_name())]
    #[cfg(feature = "files")]
    #[non_exhaustive]
    QueueFile {
        /// Which.
        file: SegmentId,
        /// Where the fault is, counted from one.
        line: u16,
        /// What is wrong.
        fault: TextFault,
    },
}

/// What is wrong with an `Lqs` file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum TextFault {
    #[error("the file is missing or blank; the node writes it again when it starts")]
    Missing,
    #[error(
        "the file is older than the last change to its queue; the node replaces it when it starts"
    )]
    Stale,
    #[error("the file is over 8 KiB, or cannot be read")]
    Unreadable,
    #[error("it is not text, or is UTF-16 without a byte order mark; save it as UTF-8")]
    Encoding,
    #[error("expected [Properties], KEY=VALUE, or a comment that starts with ';'")]
    Syntax,
    #[error(
        "unknown key; the keys are QueueName, Label, Type, Quota, QuotaMessages, Overflow, Journal, \
         JournalQuota, JournalQuotaMessages, JournalOverflow, MaxDeliveries, RetryDelay, \
         ExpireAtRestart and Revision"
    )]
    UnknownKey,
    #[error("the key is given twice")]
    Repeated,
    #[error("QueueName must stay as it was, and in a new file must be a name that no queue has")]
    Name,
    #[error("a label is at most 124 bytes, without control characters")]
    Label,
    #[error("a type is at most 40 bytes on one line")]
    Type,
    #[error("expected none, or a size such as 1000 (bytes), 64KiB or 1GiB")]
    Size,
    #[error("expected none, or a whole number above zero")]
    Count,
    #[error("expected a duration such as 0s, 500ms or 2m")]
    Duration,
    #[error("expected true or false")]
    Switch,
    #[error("expected refuse, drop-oldest or drop-newest")]
    Overflow,
}

/// What a segment's header says beyond the store's own constants.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Header {
    pub store_id: u64,
    /// A file's number, a log segment's sequence, or a checkpoint's generation.
    pub generation: u32,
    /// Differs between two segments that reuse a generation across a crash.
    pub salt: u32,
    /// An index's row count, where the previous log segment ended, or in an `MQTrans` file where
    /// its checkpoint's end goes.
    pub detail: u32,
}

pub(crate) struct Disk<'a> {
    storage: &'a mut dyn Storage,
    pub geometry: Geometry,
    pub store_id: u64,
    /// Memory may be ahead of storage after a failure, so all else is refused.
    failed: bool,
    reports: Deque<Damage, REPORTS_MAX>,
    /// Express files that are in RAM, each in a block of the size of a file.
    memory: Full<&'a mut [u8]>,
}

impl<'a> Disk<'a> {
    pub(super) fn new(storage: &'a mut dyn Storage, memory: Full<&'a mut [u8]>) -> Self {
        let geometry = storage.geometry();
        Self { storage, geometry, store_id: 0, failed: false, reports: Deque::new(), memory }
    }

    /// How many express files fit in RAM.
    pub(super) fn blocks(&self) -> u32 {
        (self.memory.len() / self.geometry.message_file_bytes as usize).min(BLOCKS_MAX as usize)
            as u32
    }

    /// The segment's bytes, if it is in RAM.
    #[inline(always)]
    fn block(&mut self, id: SegmentId) -> Option<&mut [u8]> {
        match id {
            SegmentId::Express(number) if FULL && number & MEMORY_FILE != 0 => {
                let bytes = self.geometry.message_file_bytes as usize;
                self.memory.chunks_exact_mut(bytes).nth((number % BLOCKS_MAX) as usize)
            }
            _ => None,
        }
    }

    pub fn healthy(&self) -> Result<(), Error> {
        if self.failed { Err(Error::Storage) } else { Ok(()) }
    }

    pub fn on_files(&self) -> bool {
        cfg!(feature = "files") && self.geometry.medium == Medium::Files
    }

    /// Records a failure that leaves memory and storage out of step.
    pub(super) fn fail(&mut self) -> Error {
        self.failed = true;
        Error::Storage
    }

    /// The storage itself, for copies and caches, whose failures cost nothing.
    pub fn unguarded(&mut self) -> &mut dyn Storage {
        self.storage
    }

    /// Returns false if there is no room.
    pub(super) fn try_create(&mut self, id: SegmentId) -> Result<bool, Error> {
        self.healthy()?;
        if self.block(id).is_some() {
            return Ok(true);
        }
        match self.storage.create(id) {
            Ok(()) => Ok(true),
            Err(StorageError::NoSpace) => Ok(false),
            Err(_) => Err(self.fail()),
        }
    }

    /// Makes a segment and writes its header.
    pub(super) fn create(&mut self, id: SegmentId, header: Header) -> Result<(), Error> {
        if !self.try_create(id)? {
            return Err(self.fail());
        }
        self.write_header(id, header)
    }

    pub(super) fn write(&mut self, id: SegmentId, offset: u32, bytes: &[u8]) -> Result<(), Error> {
        self.healthy()?;
        if let Some(block) = self.block(id) {
            block[offset as usize..][..bytes.len()].copy_from_slice(bytes);
            return Ok(());
        }
        self.storage.write(id, offset, bytes).map_err(|_| self.fail())
    }

    /// Returns false if the bytes are lost for good.
    pub(super) fn read(&mut self, id: SegmentId, at: u32, into: &mut [u8]) -> Result<bool, Error> {
        if let Some(block) = self.block(id) {
            into.copy_from_slice(&block[at as usize..][..into.len()]);
            return Ok(true);
        }
        match self.storage.read(id, at, into) {
            Ok(()) => Ok(true),
            Err(StorageError::Missing | StorageError::Unreadable) => Ok(false),
            Err(_) => Err(self.fail()),
        }
    }

    pub(super) fn sync(&mut self, id: SegmentId) -> Result<(), Error> {
        self.healthy()?;
        self.storage.sync(id).map_err(|_| self.fail())
    }

    pub(super) fn start_sync(&mut self, id: SegmentId) -> Result<(), Error> {
        self.storage.start_sync(id).map_err(|_| self.fail())
    }

    pub(super) fn poll_sync(&mut self, wait: bool) -> Result<bool, Error> {
        self.storage.poll_sync(wait).map_err(|_| self.fail())
    }

    pub(super) fn discard(&mut self, id: SegmentId) -> Result<(), Error> {
        if self.block(id).is_some() {
            return Ok(());
        }
        self.storage.discard(id).map_err(|_| self.fail())
    }

    pub(super) fn erase(&mut self, id: SegmentId) -> Result<(), Error> {
        self.storage.erase(id).map_err(|_| self.fail())
    }

    /// [`extend`] for messages and index rows, which is most of what is ever checked.
    pub fn crc(&self, previous: u32, bytes: &[u8]) -> u32 {
        self.storage.crc32c(previous, bytes)
    }

    /// Where a segment's contents start.
    pub(super) fn header_bytes(&self) -> u32 {
        self.geometry.align(HEADER_BYTES as u32)
    }

    /// The checksum seed of the contents of one generation of one segment.
    pub(super) fn seed(&self, id: SegmentId, generation: u32, salt: u32) -> u32 {
        let store = self.store_id as u32 ^ u32::from(kind(id));
        mix(mix(store, generation), salt ^ (self.store_id >> 32) as u32)
    }

    pub(super) fn encode_header(&self, id: SegmentId, header: Header) -> [u8; HEADER_BYTES_MAX] {
        let geometry = &self.geometry;
        let mut bytes = [0; HEADER_BYTES_MAX];
        bytes[..4].copy_from_slice(&MAGIC);
        let unit = geometry.write_bytes as u8 | if self.on_files() { 0 } else { 0x80 };
        bytes[4..8].copy_from_slice(&[FORMAT_VERSION, kind(id), unit, geometry.log_segments]);
        put_word(&mut bytes, 8, geometry.message_file_bytes);
        put_word(&mut bytes, 12, geometry.log_segment_bytes);
        bytes[16..24].copy_from_slice(&header.store_id.to_le_bytes());
        put_word(&mut bytes, 24, header.generation);
        put_word(&mut bytes, 28, header.salt);
        put_word(&mut bytes, 32, header.detail);
        let check = extend(0, &bytes[..36]);
        put_word(&mut bytes, 36, check);
        bytes
    }

    pub(super) fn write_header(&mut self, id: SegmentId, header: Header) -> Result<(), Error> {
        let bytes = self.encode_header(id, header);
        self.write(id, 0, &bytes[..self.header_bytes() as usize])
    }

    /// Writes a segment's header back unchanged, in its own version, so a torn write does no harm.
    pub(super) fn rewrite_header(&mut self, id: SegmentId) -> Result<(), Error> {
        let mut bytes = [0; HEADER_BYTES_MAX];
        let bytes = &mut bytes[..self.header_bytes() as usize];
        if !self.read(id, 0, bytes)? || !bytes.first_chunk().is_some_and(is_sound) {
            return Err(self.fail());
        }
        self.write(id, 0, bytes)
    }

    /// `None` if it is damaged or missing; an error if it is sound and not for this build.
    pub(super) fn read_header(&mut self, id: SegmentId) -> Result<Option<Header>, Error> {
        let mut bytes = [0; HEADER_BYTES];
        if !self.read(id, 0, &mut bytes)? || !is_sound(&bytes) {
            return Ok(None);
        }
        if bytes[4] > FORMAT_VERSION {
            return Err(Error::NewerVersion);
        }
        let header = Header {
            store_id: u64::from(word(&bytes, 16)) | u64::from(word(&bytes, 20)) << 32,
            generation: word(&bytes, 24),
            salt: word(&bytes, 28),
            detail: word(&bytes, 32),
        };
        if bytes[6..16] != self.encode_header(id, header)[6..16] {
            return Err(Error::OtherGeometry);
        }
        Ok((bytes[5] == kind(id)).then_some(header))
    }

    /// The format version of a segment whose header is sound.
    pub(super) fn version_of(&mut self, id: SegmentId) -> Result<u8, Error> {
        let mut start = [0; MAGIC.len() + 1];
        self.read(id, 0, &mut start)?;
        Ok(start[MAGIC.len()])
    }

    /// Queues a report for the host. When reports pile up unread, the first ones are kept.
    pub fn report(&mut self, damage: Damage) {
        if self.reports.back() != Some(&damage) {
            let _ = self.reports.push_back(damage);
        }
    }

    /// Like [`Disk::report`], but losses in one queue add up.
    pub(super) fn report_lost(&mut self, number: u32, more: u64) {
        match self.reports.back_mut() {
            Some(Damage::Lost { queue, messages }) if *queue == number => *messages += more,
            _ => self.report(Damage::Lost { queue: number, messages: more }),
        }
    }

    pub fn next_report(&mut self) -> Option<Damage> {
        self.reports.pop_front()
    }
}

/// Every version keeps the magic, its own number and this checksum where they are.
#[inline(always)]
fn is_sound(header: &[u8; HEADER_BYTES]) -> bool {
    header[..4] == MAGIC && word(header, 36) == extend(0, &header[..36])
}

/// Whether the segment that starts with these bytes was written by a newer version.
pub fn is_newer_segment(start: &[u8]) -> bool {
    start.first_chunk().is_some_and(|header| is_sound(header) && header[4] > FORMAT_VERSION)
}

/// What a segment on flash says of itself, for a storage that has lost its own record of it.
#[derive(Clone, Copy)]
pub struct SegmentHeader {
    /// Which segment it is.
    pub id: SegmentId,
    /// Of two segments with one id, the later does not have the lower generation.
    pub generation: u32,
    /// A random number that all segments made by one mount share.
    pub salt: u32,
}

impl SegmentHeader {
    /// The size of a header.
    pub const BYTES: usize = HEADER_BYTES;

    /// Reads the start of a segment, if that is a sound header.
    pub fn decode(bytes: &[u8; HEADER_BYTES]) -> Option<Self> {
        let generation = is_sound(bytes).then(|| word(bytes, 24))?;
        let candidates = [
            SegmentId::Checkpoint((generation % 2) as u8),
            SegmentId::Log(generation.checked_rem(bytes[7].into())? as u8),
            SegmentId::Messages(generation),
        ];
        let id = candidates.into_iter().find(|id| kind(*id) == bytes[5])?;
        Some(Self { id, generation, salt: word(bytes, 28) })
    }
}

fn kind(id: SegmentId) -> u8 {
    match id {
        SegmentId::Checkpoint(_) => b'c',
        SegmentId::Log(_) => b'q',
        SegmentId::Messages(_) => b'p',
        SegmentId::Index { .. } => b'l',
        SegmentId::Transactions(_) if FULL => b't',
        SegmentId::Journal(_) if FULL => b'j',
        SegmentId::Express(_) if FULL => b'r',
        _ => 0,
    }
}
