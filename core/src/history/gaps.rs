//! The gaps that a destination has not been told of, and the samples that a crash would add to them.
//!
//! Drops of one cause make one gap until the destination can be told, so a long outage costs no
//! room. A gap says where samples may be missing: a message that was dropped after it was
//! transmitted may have arrived, and late samples can stretch the range over others that did.
//!
//! # Invariants
//!
//! - A gap grows in the same commit as the removal that caused it.
//! - Every sample that is queued in memory is within [`Gaps::in_memory`].

use super::port::{Checkpoint, Port};
use super::{Cause, Extent};
use crate::Error;
use crate::format::history::HistoryRecord;

/// How many causes a destination keeps a gap for: those up to [`Cause::Other`].
pub(super) const CAUSES: usize = 5;
/// The extent that follows the gaps.
const IN_MEMORY: usize = CAUSES;

/// One destination's unreported gaps. Each change is staged, and needs room to have been reserved.
#[derive(Default)]
pub(super) struct Gaps {
    destination: u32,
    extents: [Extent; CAUSES + 1],
}

impl Gaps {
    pub fn new(destination: u32) -> Self {
        Self { destination, ..Self::default() }
    }

    pub fn by_cause(&self) -> [Extent; CAUSES] {
        core::array::from_fn(|cause| self.extents[cause])
    }

    /// All that has been queued in memory since the queue in memory was last empty.
    pub fn in_memory(&self) -> Extent {
        self.extents[IN_MEMORY]
    }

    /// The gaps, and then what is in memory.
    pub fn extents(&self) -> &[Extent] {
        &self.extents
    }

    /// How many samples are in the gaps.
    pub fn samples(&self) -> u64 {
        self.extents[..CAUSES].iter().map(|gap| gap.samples).sum()
    }

    /// The gap to report next.
    pub fn first(&self) -> Option<(Cause, Extent)> {
        let code = self.extents[..CAUSES].iter().position(|gap| gap.samples > 0)?;
        Some((Cause::from_code(code as u8), self.extents[code]))
    }

    pub fn add(&mut self, cause: Cause, more: &Extent, port: &mut impl Port) {
        debug_assert!((cause as usize) < CAUSES, "the cause has a gap of its own");
        self.grow(cause as usize, more, port);
    }

    pub fn clear(&mut self, cause: Cause, port: &mut impl Port) {
        self.empty(cause as usize, port);
    }

    pub fn add_in_memory(&mut self, more: &Extent, port: &mut impl Port) {
        self.grow(IN_MEMORY, more, port);
    }

    pub fn clear_in_memory(&mut self, port: &mut impl Port) {
        self.empty(IN_MEMORY, port);
    }

    fn grow(&mut self, which: usize, more: &Extent, port: &mut impl Port) {
        self.extents[which].cover(more);
        port.log(&self.record(which));
    }

    fn empty(&mut self, which: usize, port: &mut impl Port) {
        self.extents[which] = Extent::default();
        port.log(&self.record(which));
    }

    fn record(&self, which: usize) -> HistoryRecord<'static> {
        let [from, to, samples] = self.extents[which].to_numbers();
        HistoryRecord::Covered { id: self.destination, which: which as u8, from, to, samples }
    }

    pub fn restore(&mut self, which: u8, numbers: [u64; 3]) {
        if let Some(extent) = self.extents.get_mut(usize::from(which)) {
            *extent = Extent::from_numbers(numbers);
        }
    }

    pub fn save(&self, checkpoint: &mut impl Checkpoint) -> Result<(), Error> {
        for (which, extent) in self.extents.iter().enumerate() {
            if extent.samples > 0 {
                checkpoint.put(&self.record(which))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, head_at};
    use super::*;

    #[test]
    fn drops_of_one_cause_make_one_gap_which_the_log_gives_back() {
        let mut port = FakePort::default();
        let mut gaps = Gaps::new(1);
        gaps.add(Cause::Purged, &head_at(-4).extent, &mut port);
        gaps.add(Cause::Purged, &head_at(8).extent, &mut port);
        gaps.add_in_memory(&head_at(20).extent, &mut port);
        assert_eq!(gaps.first(), Some((Cause::Purged, Extent { from: -4, to: 8, samples: 2 })));

        let mut replayed = Gaps::new(1);
        for record in port.records() {
            if let HistoryRecord::Covered { which, from, to, samples, .. } = record {
                replayed.restore(which, [from, to, samples]);
            }
        }
        assert_eq!(replayed.extents(), gaps.extents());
        gaps.clear(Cause::Purged, &mut port);
        assert_eq!(gaps.first(), None);
    }
}
