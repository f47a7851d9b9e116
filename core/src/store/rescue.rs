//! What a mount does about message files when it cannot take the log's word for them.

use super::checkpoint;
use super::damage::Damage;
use super::files::Files;
use super::location::{Footprint, Location};
use super::segments::Segments;
use super::walk::Walk;
use crate::deadline::Deadline;
use crate::format::envelope::Envelope;
use crate::format::message::{HEADER_BYTES, MessageHeader};
use crate::format::store::{Arrival, Disposition, FileSummary, Removal, StoreRecord};
use crate::ids::{FileId, LaneId, Pool};
use crate::{Error, SegmentId};

/// How far the message files had been written at some commit.
pub(super) struct Frontier {
    /// The newest `p` and `j` files, and their lengths. No older file can have grown since.
    newest: [(FileId, u32); 2],
    next_serial: u32,
}

impl Frontier {
    pub fn of(files: &Files) -> Self {
        let newest = |pool| {
            let last = files.of_pool(pool).last();
            last.map_or((FileId::default(), 0), |file| (file.id(), file.summary.length))
        };
        Self {
            newest: [newest(Pool::Recoverable), newest(Pool::Journal)],
            next_serial: files.next_serial,
        }
    }

    /// The offset from which `file` may hold later messages, unless it can hold none.
    fn end_in(&self, file: FileId) -> Option<u32> {
        let (newest, length) = *self.newest.get(file.pool() as usize)?;
        if file == newest {
            return Some(length);
        }
        (file.serial() >= self.next_serial).then_some(0)
    }
}

/// Reports a gap in the log, and takes in the messages that lie beyond what its `intact` part
/// describes. Otherwise their numbers would be given again. Some of them may never have been
/// acknowledged to their senders, which is better than losing the others.
pub(super) fn after_log_damage(segments: &mut Segments, intact: &Frontier) -> Result<(), Error> {
    segments.disk.damage.add(Damage::Log);
    segments.disk.unguarded().set_aside(SegmentId::Log(0));
    segments.manifest.is_log_damaged = true;
    let salt = segments.manifest.files.salt;
    let mut previous = None;
    while let Some(id) = segments.disk.unguarded().next_segment(previous) {
        previous = Some(id);
        let Some(file) = FileId::of_segment(id) else { continue };
        let Some(from) = intact.end_in(file) else { continue };
        if has_header(segments, file, salt)? {
            match take_in_messages(segments, file, from) {
                // A file that does not fit in the tables is a stray, and is set aside as one.
                Err(Error::Limit(_)) => {}
                result => result?,
            }
        }
    }
    segments.manifest.flag_repeats(|_| true);
    for file in segments.manifest.files.iter_mut() {
        file.summary.needs_recount = true;
        file.summary.lanes = !0;
    }
    Ok(())
}

/// Whether a message file has a sound header, from the epoch that has `salt`.
fn has_header(segments: &mut Segments, file: FileId, salt: u32) -> Result<bool, Error> {
    let header = segments.disk.read_header(file.segment())?;
    Ok(header.is_some_and(|header| header.generation == file.0 && header.salt == salt))
}

fn take_in_messages(segments: &mut Segments, file: FileId, from: u32) -> Result<(), Error> {
    let geometry = segments.disk.geometry;
    let known_length = segments.manifest.files.open(file)?.summary.length;
    let seed = segments.file_seed(file);
    let mut offset = segments.disk.header_bytes();
    let mut bytes = [0; HEADER_BYTES];
    while offset + HEADER_BYTES as u32 <= geometry.message_file_bytes {
        let was_read = segments.disk.read(file.segment(), offset, &mut bytes)?;
        let found = if was_read { MessageHeader::decode(&bytes, seed, offset) } else { None };
        let Some((header, check)) = found else {
            if offset >= known_length {
                break;
            }
            offset += geometry.write_bytes;
            continue;
        };
        let location = Location::new(&header, check, file, offset, &geometry);
        let footprint = location.footprint;
        let is_new = offset >= from;
        offset = (offset + footprint.stored_bytes).min(geometry.message_file_bytes);
        let manifest = &mut segments.manifest;
        manifest.files.open(file)?.summary.length = offset.max(known_length);
        let tail = manifest.lanes.find(header.key.lane).map_or(0, |lane| lane.tail());
        if is_new && header.key.lane != LaneId::DRAFTS && header.key.number >= tail {
            // This deadline brings about a sweep, which finds the true one.
            let deadline = Deadline::at(0);
            let arrival = Arrival { run: footprint.run(), file_length: offset, deadline };
            manifest.apply(&StoreRecord::Appended(arrival))?;
        }
        // Only a build that keeps accounts has transactions.
        if manifest.accounts.is_some() && is_new && !header.key.lane.is_staging() {
            remove_original(segments, &location)?;
        }
    }
    segments.mark_unsynced(file)
}

/// If a message is the copy that a transaction's commit made, removes the send that it is a copy
/// of, as the lost record did. The send would otherwise be delivered twice.
fn remove_original(segments: &mut Segments, copy: &Location) -> Result<(), Error> {
    if !segments.check(copy)? {
        return Ok(());
    }
    let Some(key) = Envelope::staged_key(segments.cache.envelope(copy)) else { return Ok(()) };
    let manifest = &mut segments.manifest;
    // With no row for its lane, the send has not been taken in either.
    let Ok(lane) = manifest.lanes.open(key.lane) else { return Ok(()) };
    // A send whose file is gone still uses up its number, so that no later send is taken for it.
    if key.number >= lane.tail() || manifest.is_live(key) {
        // The send is as large as its copy, whose file stands in for its own. Both will be recounted.
        let run = Footprint { key, ..copy.footprint }.run();
        let disposition = Disposition::Delivered as u8;
        manifest.apply(&StoreRecord::Removed(Removal { run, at_head: true, disposition }))?;
    }
    Ok(())
}

/// Reports the files that are missing or emptied, at the mount and not when somebody reads them.
pub(super) fn check_files(segments: &mut Segments) -> Result<(), Error> {
    for at in 0..segments.manifest.files.len() {
        let FileSummary { id, salt, live_bytes, .. } = segments.manifest.files[at].summary;
        if !has_header(segments, id, salt)? && live_bytes > 0 {
            segments.report_damaged(id);
        }
        // The file that was open has no index, and finding that out gets one built.
        Walk::new(id).index_rows(segments)?;
    }
    Ok(())
}

/// Reports it if flash knew a message file, or a segment that recovery relied on, only by its
/// header. Any other such segment may be one that was being erased when the power failed.
pub(super) fn report_lost_tags(
    segments: &mut Segments,
    checkpoint_generation: u32,
    first_log_sequence: u32,
) -> Result<(), Error> {
    let Segments { disk, manifest, .. } = segments;
    let mut previous = None;
    while !disk.on_files()
        && let Some(id) = disk.unguarded().next_segment(previous)
    {
        previous = Some(id);
        if !disk.unguarded().has_lost_tag(id) {
            continue;
        }
        let is_needed = match id {
            SegmentId::Checkpoint(_) => id == checkpoint::segment(checkpoint_generation),
            SegmentId::Log(_) => disk.read_header(id)?.is_some_and(|header| {
                header.salt == manifest.files.salt && header.generation >= first_log_sequence
            }),
            _ => !manifest.files.is_stray(id),
        };
        if is_needed {
            disk.damage.add(Damage::SlotTag);
        }
    }
    Ok(())
}

/// Discards the files that the tables do not have. If the log was hurt, they may hold messages
/// that were accepted, so copies are kept.
pub(super) fn discard_strays(segments: &mut Segments, is_log_whole: bool) -> Result<(), Error> {
    let mut previous = None;
    while let Some(id) = segments.disk.unguarded().next_segment(previous) {
        previous = Some(id);
        if segments.manifest.files.is_stray(id) && !segments.manifest.is_kept(id) {
            if !is_log_whole && matches!(id, SegmentId::Messages(_) | SegmentId::Journal(_)) {
                segments.disk.unguarded().set_aside(id);
            }
            segments.disk.discard(id)?;
        }
    }
    Ok(())
}
