//! Finding room for a new message.
//!
//! A pool's last file is the reserve, into which others are compacted. The file before that is not
//! for outgoing messages, or two nodes that are full of them could wait for each other for ever.

use super::compactor::Compactor;
use super::kept;
use super::segments::Segments;
use crate::Error;
use crate::ids::Pool;

/// The room that a new message needs.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub pool: Pool,
    pub stored_bytes: u32,
    /// The message is for another node.
    pub is_outgoing: bool,
}

#[derive(Default)]
pub(super) struct Allocator {
    /// How many `p` files the disk let outgoing messages fill, when it was last measured.
    outgoing_files_max: Option<usize>,
}

impl Allocator {
    /// How many files the pool may have once the message is written.
    pub fn files_allowed(&self, segments: &Segments, need: &Need) -> usize {
        let files_max = segments.files_max(need.pool);
        let is_kept_out = need.is_outgoing && (need.pool != Pool::Express || files_max > 2);
        let allowed = files_max.saturating_sub(1 + usize::from(is_kept_out));
        match self.outgoing_files_max {
            Some(most) if need.is_outgoing && need.pool == Pool::Recoverable => allowed.min(most),
            _ => allowed,
        }
    }

    /// Keeps the last two files on a disk that fills before the store does. Outgoing messages may
    /// always have two files, so that a disk which something else has filled still passes them on.
    fn measure_disk(&mut self, segments: &mut Segments) {
        let files = segments.file_count(Pool::Recoverable) + kept::count(segments);
        let free = segments.disk.unguarded().message_files_free();
        self.outgoing_files_max =
            free.map(|free| files.saturating_add(free as usize).saturating_sub(2).max(2));
    }

    /// Sees that recoverable messages fit in the open file, or else in files that are free.
    pub fn make_room_for_many(
        &mut self,
        segments: &mut Segments,
        compactor: &mut Compactor,
        messages: usize,
        stored_bytes: u64,
        is_outgoing: bool,
    ) -> Result<(), Error> {
        let pool = Pool::Recoverable;
        let disk = &mut segments.disk;
        let file_bytes = u64::from(disk.geometry.message_file_bytes - disk.header_bytes());
        let need = Need { pool, stored_bytes: stored_bytes.min(file_bytes) as u32, is_outgoing };
        if stored_bytes <= file_bytes {
            return self.make_room(segments, compactor, &need);
        }
        // Any two files in a row hold more than one could.
        let files = messages.min(2 * stored_bytes.div_ceil(file_bytes) as usize);
        let free_on_disk = disk.unguarded().message_files_free();
        let fits_disk =
            free_on_disk.is_none_or(|free| files <= free as usize + kept::count(segments));
        if fits_disk && segments.file_count(pool) + files <= self.files_allowed(segments, &need) {
            return Ok(());
        }
        Err(compactor.ask_for_fewer_files(segments, pool)?)
    }

    /// Sees that the pool's open file has room. It is [`Error::Busy`] if the compactor can make some.
    #[inline]
    pub fn make_room(
        &mut self,
        segments: &mut Segments,
        compactor: &mut Compactor,
        need: &Need,
    ) -> Result<(), Error> {
        let Need { pool, stored_bytes, is_outgoing } = *need;
        let files = segments.file_count(pool);
        let has_room = segments.has_room(pool, stored_bytes);
        let mut files_allowed = self.files_allowed(segments, need);
        if is_outgoing && segments.disk.on_files() && (files > files_allowed || !has_room) {
            self.measure_disk(segments);
            files_allowed = self.files_allowed(segments, need);
        }
        if files > files_allowed {
            return Err(compactor.ask_for_fewer_files(segments, pool)?);
        }
        if has_room {
            return Ok(());
        }
        // Sealing for a message that is refused anyway would take the room that compaction has just
        // made for a smaller one, and each retry would cost another compaction.
        if files == files_allowed && !Compactor::could_free(segments, pool, stored_bytes) {
            return Err(Error::StoreFull);
        }
        segments.seal(pool)?;
        if files == files_allowed || !segments.open_file(pool)? {
            return Err(compactor.ask_for_room(segments, pool, stored_bytes));
        }
        Ok(())
    }
}
