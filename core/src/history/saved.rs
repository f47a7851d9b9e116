//! A queue in memory, as the bytes of a file between one run and the next.
//!
//! The file is `PHFQ`, the version, a token, and for each message `length: u32`, the running time
//! at which it was queued (`u64`) and its body. A CRC-32C of all that ends it. The store keeps the
//! token until the file is loaded, so no other file is taken for it, and it is never loaded twice.

use super::message::Head;
use super::{Below, History, Record};
use crate::checksum::extend;
use crate::{Encoding, Error};

const MAGIC: &[u8; 5] = b"PHFQ\x01";

/// What [`Node::load_history`](crate::Node::load_history) made of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loaded {
    /// This many messages are queued again. Delete the file.
    Messages(u64),
    /// It has been loaded before, or is not the one that this store last saved.
    Stale,
    /// It fails its checksum. What it held becomes a gap.
    Damaged,
    /// A newer version wrote it. Stop, and keep the file: housekeeping would make it a gap.
    NewerVersion,
}

/// All that is before the checksum, if that holds. Every version ends with one.
fn checked(file: &[u8]) -> Option<&[u8]> {
    let (rest, crc) = file.split_last_chunk()?;
    (extend(0, rest).to_le_bytes() == *crc).then_some(rest)
}

/// Whether this is a saved queue that a newer version wrote.
pub fn is_newer_saved(file: &[u8]) -> bool {
    file.starts_with(&MAGIC[..4]) && !file.starts_with(MAGIC) && checked(file).is_some()
}

/// The messages of a file that has passed its checks.
#[derive(Clone, Copy)]
pub(crate) struct Unloaded<'f>(&'f [u8]);

impl Unloaded<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl History<'_> {
    /// Stages a new token, if the destination has anything in memory, and says whether it has.
    pub fn begin_saving(&mut self, at: usize, below: &mut Below) -> Result<bool, Error> {
        let row = &self.destinations[at];
        let mut lanes =
            below.backlog(&row.settings.to).into_iter().flat_map(|it| it.lanes().skip(2));
        if lanes.all(|lane| below.queues.store.lane(lane).is_none_or(|lane| lane.messages == 0)) {
            return Ok(false);
        }
        below.reserve()?;
        let epoch = below.queues.store.lineage.epoch();
        let token = epoch.id.wrapping_add(epoch.commits).max(1);
        self.stage(below, &Record::Saved { id: row.id, token }).map(|()| true)
    }

    pub fn write_saved(
        &mut self,
        at: usize,
        write: &mut dyn FnMut(&[u8]),
        below: &mut Below,
    ) -> Result<(), Error> {
        let (row, mut crc) = (&self.destinations[at], 0);
        let mut put = |bytes: &[u8]| {
            crc = extend(crc, bytes);
            write(bytes);
        };
        put(MAGIC);
        put(&row.token.to_le_bytes());
        let backlog = below.backlog(&row.settings.to);
        for lane in backlog.into_iter().flat_map(|it| it.lanes().skip(2)) {
            let mut from = 0;
            while let Some(place) = below.next(Some(lane), from)? {
                let length = place.footprint.body_bytes;
                put(&length.to_le_bytes());
                put(&below.glance(&place)?.arrived.to_le_bytes());
                let step = self.buffer.len().max(1);
                for offset in (0..length).step_by(step) {
                    let piece = self.buffer.get_mut(..step.min((length - offset) as usize));
                    let piece = piece.ok_or(Error::TooLarge)?;
                    below.queues.store.read_body(&place, offset, piece)?;
                    put(piece);
                }
                from = place.label().number + 1;
            }
        }
        write(&crc.to_le_bytes());
        Ok(())
    }

    /// Whether a destination has a saved queue that has not been loaded.
    pub fn awaits_saved(&self, at: usize) -> bool {
        self.destinations[at].is_unaccounted && self.destinations[at].token != 0
    }

    /// Checks a file, for a destination if there is one.
    pub fn open_saved<'f>(
        &self,
        at: Option<usize>,
        file: &'f [u8],
    ) -> Result<Unloaded<'f>, Loaded> {
        if is_newer_saved(file) {
            return Err(Loaded::NewerVersion);
        }
        let opened = checked(file).and_then(|rest| rest.strip_prefix(MAGIC)?.split_first_chunk());
        let (token, messages) = opened.ok_or(Loaded::Damaged)?;
        let is_its = |at: usize| {
            self.awaits_saved(at) && self.destinations[at].token.to_le_bytes() == *token
        };
        if at.is_some_and(is_its) { Ok(Unloaded(messages)) } else { Err(Loaded::Stale) }
    }

    /// Checks a file, and stages the spending of its token.
    pub fn begin_loading<'f>(
        &mut self,
        at: usize,
        file: &'f [u8],
        below: &mut Below,
    ) -> Result<Result<Unloaded<'f>, Loaded>, Error> {
        let opened = self.open_saved(Some(at), file);
        if opened.is_ok() {
            below.reserve()?;
            self.stage(below, &Record::Saved { id: self.destinations[at].id, token: 0 })?;
        }
        Ok(opened)
    }

    /// Stages a file's next message. After the last, nothing was lost.
    pub fn load_next(
        &mut self,
        at: usize,
        file: &mut Unloaded,
        below: &mut Below,
    ) -> Result<(), Error> {
        let (length, rest) =
            file.0.split_first_chunk().ok_or(Error::Malformed(Encoding::Samples))?;
        let (queued_at, rest) =
            rest.split_first_chunk().ok_or(Error::Malformed(Encoding::Samples))?;
        let (mut body, rest) = rest
            .split_at_checked(u32::from_le_bytes(*length) as usize)
            .ok_or(Error::Malformed(Encoding::Samples))?;
        let head = Head::take(&mut body)?;
        self.buffer.get_mut(..body.len()).ok_or(Error::TooLarge)?.copy_from_slice(body);
        self.queue(at, &head, 0..body.len(), false, Some(u64::from_le_bytes(*queued_at)), below)?;
        file.0 = rest;
        self.destinations[at].is_unaccounted = !rest.is_empty();
        Ok(())
    }
}
