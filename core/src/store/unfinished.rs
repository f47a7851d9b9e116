//! Telling a checkpoint that a crash cut short, which is no damage, from one that has decayed.
//!
//! A checkpoint's `MQTrans` file is whole and synced before the checkpoint is ended, and its header
//! says where that end goes. So a checkpoint was never finished if it has no such companion, or if it
//! is whole right up to that place and has nothing there.

use super::disk::Header;
use super::group::{Found, Group};
use super::{Store, checkpoint};
use crate::Error;

/// A store's first mount writes this generation first, and another before it ends.
const FIRST_GENERATION: u32 = 2;

impl Store<'_> {
    /// Whether the other checkpoint of the pair was being written when the node stopped, given that
    /// only the one with this header is whole. For a store on files.
    pub(super) fn is_next_unfinished(
        &mut self,
        group: &mut Group,
        whole: Header,
    ) -> Result<bool, Error> {
        let generation = whole.generation.wrapping_add(1);
        let id = checkpoint::segment(generation);
        let Some(header) = self.disk.read_header(id)? else {
            return Ok(whole.generation == FIRST_GENERATION);
        };
        if (header.store_id, header.generation) != (whole.store_id, generation) {
            return Ok(false);
        }
        let companion = self.check_checkpoint(group, checkpoint::companion(generation))?;
        let Some(companion) = companion.filter(|it| it.accompanies(header)) else {
            return Ok(true);
        };
        let mut spot = self.checkpoint_start(id, header);
        loop {
            match group.read(&mut self.disk, spot)? {
                Found::Group => spot.offset += group.stored_bytes(&self.disk),
                found => return Ok(found == Found::Nothing && spot.offset == companion.detail),
            }
        }
    }
}

impl Header {
    /// Whether this is the header of the `MQTrans` file that goes with `checkpoint`.
    pub(super) fn accompanies(self, checkpoint: Header) -> bool {
        Header { detail: checkpoint.detail, ..self } == checkpoint
    }
}
