//! Numbers that no store reaches.
//!
//! A record that passes its checksum is believed, and its numbers are added to and scanned up to
//! without further checks. So a mount refuses one whose numbers are out of all proportion, as it
//! does one that does not decode. These are limits of size only: after damage, sound records may
//! disagree with each other.

use super::account::{Account, Entry, Tally};
use super::ledger::{File, Lane};
use super::record::{Arrival, Label, Record, Removal, Run};
use crate::{Error, Geometry};

/// The number of a message, or of a change to the directory, has six bytes.
pub(crate) const NUMBER_MAX: u64 = 1 << 48;
/// For counts, of which a few hundred can still be added up.
const COUNT_MAX: u64 = 1 << 56;
/// For what numbers files, segments and rows, leaving room for those that come next.
pub(crate) const SERIAL_MAX: u32 = u32::MAX - (1 << 16);

/// Refuses a record unless it is plausible.
#[inline(always)]
pub(crate) fn require(is_plausible: impl FnOnce() -> bool) -> Result<(), Error> {
    if is_plausible() { Ok(()) } else { Err(Error::BadRecord) }
}

/// Whether these could be counts of anything.
pub(crate) fn are_counts(values: &[u64]) -> bool {
    values.iter().all(|value| *value <= COUNT_MAX)
}

impl Record<'_> {
    pub(super) fn is_plausible(&self, geometry: &Geometry) -> bool {
        let fit = |sizes: &[u32]| sizes.iter().all(|size| *size <= geometry.message_file_bytes);
        let is_run = |run: &Run| {
            run.first <= NUMBER_MAX && fit(&[run.count, run.body_bytes, run.overhead_bytes])
        };
        let is_arrival = |it: &Arrival| is_run(&it.run) && fit(&[it.file_length]);
        match self {
            Self::Appended(arrival) => is_arrival(arrival),
            Self::Adopted { arrival, stored, .. } => {
                is_arrival(arrival) && stored.number <= NUMBER_MAX
            }
            Self::Removed(Removal { run, .. }) => is_run(run),
            Self::Redo { offset, bytes, .. } => fit(&[offset.saturating_add(bytes.len() as u32)]),
            Self::Folded { generation, .. } => *generation <= SERIAL_MAX,
            Self::Time(time) => *time <= u64::MAX / 2,
            Self::File(File { length, index_generation, .. }) => {
                fit(&[*length]) && *index_generation <= SERIAL_MAX
            }
            Self::Lane(Lane { head, tail, messages, body_bytes, .. }) => {
                *tail > 0 && are_counts(&[*head, *tail, *messages, *body_bytes])
            }
            Self::Mark(mark) => {
                let is_alias = |stored: Label| stored.number <= NUMBER_MAX && fit(&[mark.count]);
                mark.first <= NUMBER_MAX
                    && mark.count <= u32::MAX / 2
                    && mark.stored.is_none_or(is_alias)
            }
            Self::Begin { log_sequence, log_offset, next_file, .. } => {
                *log_sequence.max(next_file) <= SERIAL_MAX
                    && *log_offset <= geometry.log_segment_bytes
            }
            Self::Cleared { .. } | Self::Retired { .. } | Self::Anchor(_) | Self::End => true,
        }
    }
}

impl Entry {
    pub(super) fn is_plausible(&self) -> bool {
        let (it, first): (Account, _) = match *self {
            Self::Tally { tally: Tally { account, doubt_first, .. }, .. } => (account, doubt_first),
            Self::Closed(account) => (account, 0),
            Self::Shed { .. } | Self::Settled { .. } => return true,
        };
        are_counts(&[first, it.accepted, it.delivered, it.queued, it.expired])
            && are_counts(&[it.dropped, it.purged, it.dead_lettered, it.in_doubt, it.lost])
    }
}
