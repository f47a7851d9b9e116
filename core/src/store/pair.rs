//! Choosing which of the two checkpoints to recover from.
//!
//! A checkpoint's `MQTrans` file is whole and synced before the checkpoint is ended, and its header
//! says where that end goes. So a crash cut a checkpoint short, which is no damage, if it has no
//! such companion, or if it is whole right up to that place and has nothing there.

use super::checkpoint::{self, FIRST_GENERATION};
use super::damage::Damage;
use super::disk::Disk;
use super::group::{Found, Group, LogPosition};
use crate::format::segment::Header;
use crate::{Error, SegmentId};

/// What a mount finds of the pair.
#[derive(Clone, Copy, Default)]
pub(super) struct CheckpointPair {
    /// The newest checkpoint that is whole.
    pub newest: Option<Header>,
    /// The `MQTrans` file that goes with that checkpoint.
    pub companion: Option<Header>,
    /// The other checkpoint cannot be used.
    pub is_alone: bool,
    /// The generation that a crash cut short.
    pub unfinished: Option<u32>,
}

impl CheckpointPair {
    /// Checks both checkpoints, and reports any damage.
    pub fn read(disk: &mut Disk, group: &mut Group) -> Result<Self, Error> {
        let mut found = Self::default();
        let mut pair = [
            read_whole(disk, group, SegmentId::Checkpoint(0))?,
            read_whole(disk, group, SegmentId::Checkpoint(1))?,
        ];
        let mut companions = [None; 2];
        if disk.on_files() && pair != [None; 2] {
            if let [Some(only), None] | [None, Some(only)] = pair
                && is_next_unfinished(disk, group, only)?
            {
                found.unfinished = Some(only.generation.wrapping_add(1));
            }
            companions = found.match_companions(disk, group, &mut pair)?;
        }
        let newest = match pair {
            [Some(first), Some(second)] if first.generation > second.generation => first,
            [Some(_), Some(second)] => second,
            [Some(only), None] | [None, Some(only)] => {
                if found.unfinished.is_none() {
                    disk.damage.add(Damage::Checkpoint);
                }
                found.is_alone = true;
                only
            }
            [None, None] => return Ok(found),
        };
        found.newest = Some(newest);
        found.companion = companions[newest.generation as usize % 2];
        Ok(found)
    }

    /// Strikes out the checkpoint whose `MQTrans` file does not go with it, unless that would leave
    /// none, and returns the headers of the `MQTrans` files that do.
    fn match_companions(
        &self,
        disk: &mut Disk,
        group: &mut Group,
        pair: &mut [Option<Header>; 2],
    ) -> Result<[Option<Header>; 2], Error> {
        let mut companions = [None; 2];
        for (which, header) in (0..).zip(*pair) {
            let Some(header) = header else {
                if self.unfinished.is_none() {
                    disk.unguarded().set_aside(SegmentId::Checkpoint(which));
                }
                continue;
            };
            let id = SegmentId::Transactions(which);
            let companion = read_whole(disk, group, id)?.filter(|found| found.accompanies(header));
            if companion.is_none() {
                disk.unguarded().set_aside(id);
            }
            companions[usize::from(which)] = companion;
        }
        if companions == [None; 2] {
            disk.damage.add(Damage::Transactions);
        } else {
            *pair = [0, 1].map(|at| companions[at].and(pair[at]));
        }
        Ok(companions)
    }
}

/// The first group of a checkpoint or an `MQTrans` file. The store is taken to be the header's.
pub(super) fn start_of(disk: &mut Disk, id: SegmentId, header: &Header) -> LogPosition {
    disk.store_id = header.store_id;
    LogPosition::start(disk, id, header)
}

/// The header of a checkpoint or an `MQTrans` file, if all of the file is there.
pub(super) fn read_whole(
    disk: &mut Disk,
    group: &mut Group,
    id: SegmentId,
) -> Result<Option<Header>, Error> {
    let Some(header) = disk.read_header(id)? else { return Ok(None) };
    if matches!(id, SegmentId::Checkpoint(_)) && id != checkpoint::segment(header.generation) {
        return Ok(None);
    }
    let mut position = start_of(disk, id, &header);
    while group.read(disk, &position)? == Found::Group {
        if group.is_end_of_checkpoint() {
            return Ok(Some(header));
        }
        position.offset += group.stored_bytes(disk);
    }
    Ok(None)
}

/// Whether the other checkpoint of the pair was being written when the node stopped, given that
/// only the one with this header is whole.
fn is_next_unfinished(disk: &mut Disk, group: &mut Group, whole: Header) -> Result<bool, Error> {
    let generation = whole.generation.wrapping_add(1);
    let id = checkpoint::segment(generation);
    let Some(header) = disk.read_header(id)? else {
        // A store's first mount writes another checkpoint before it ends.
        return Ok(whole.generation == FIRST_GENERATION);
    };
    if header.store_id != whole.store_id || header.generation != generation {
        return Ok(false);
    }
    let companion = read_whole(disk, group, checkpoint::companion(generation))?;
    let Some(companion) = companion.filter(|found| found.accompanies(header)) else {
        return Ok(true);
    };
    let mut position = start_of(disk, id, &header);
    loop {
        match group.read(disk, &position)? {
            Found::Group => position.offset += group.stored_bytes(disk),
            found => return Ok(found == Found::Nothing && position.offset == companion.detail),
        }
    }
}
