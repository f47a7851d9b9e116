//! Flagging, after a restart, the messages that may have been delivered before it.
//!
//! A delivery writes nothing, so the bound on what is out must be durable beforehand. A lane hands
//! out no message beyond its *reach*: as many messages as have left it, plus one batch, plus its
//! queue's extension. Acknowledgements move the reach on at no cost. Only a consumer that gets
//! further than that ahead of them makes the node commit an extension, which lasts until the next
//! mount.
//!
//! | The last stop | What a mount flags |
//! |---|---|
//! | [`Queues::prepare_stop`] ran | The messages that were out, each of which has a row of attempts |
//! | Any other | All that are within reach |

use super::policy::Record;
use super::{JOURNAL_QUEUE, Queues};
use crate::Error;
use crate::full::FULL;
use crate::store::{LANES_PER_QUEUE, Label, Lane, OPERATION_BYTES, STAGING_LANE, is_express};

/// How many unacknowledged messages a lane can hand out with no extension.
const BATCH: u64 = 2000;

/// The number of the first message that is out of reach.
fn reach(lane: &Lane, extension: u64) -> u64 {
    lane.tail.saturating_sub(lane.messages).saturating_add(BATCH).saturating_add(extension)
}

impl Queues<'_> {
    /// Checks that the message would be flagged if it were handed out and the power then failed.
    #[inline(always)]
    pub(super) fn await_reach(&mut self, label: Label) -> Result<(), Error> {
        if label.number < self.durable_reach(label.lane) { Ok(()) } else { self.move_reach(label) }
    }

    /// The number of the first message that a lane is not yet known to be free to hand out.
    #[inline(always)]
    pub(super) fn durable_reach(&self, lane: u32) -> u64 {
        if !FULL || is_express(lane) {
            return u64::MAX;
        }
        self.store.lane(lane).map_or(0, |lane| lane.reach.max(1 + BATCH))
    }

    #[cold]
    fn move_reach(&mut self, label: Label) -> Result<(), Error> {
        // The acknowledgements that the reach counts on must be on their way to storage.
        if self.store.has_staged() && !self.store.is_committing() {
            return Err(Error::Busy);
        }
        let queue = (label.lane / LANES_PER_QUEUE) & !JOURNAL_QUEUE;
        let extension = self.queue(queue)?.full.reach_extension;
        let lane = self.store.open_lane(label.lane)?;
        lane.reach = reach(lane, extension);
        let Some(beyond) = label.number.checked_sub(lane.reach) else { return Ok(()) };
        self.store.reserve(OPERATION_BYTES)?;
        let messages = extension + (beyond + 1).next_multiple_of(BATCH);
        self.tables.extend_reach(queue, messages);
        self.log_policy(&Record::ReachExtended { queue, messages });
        Err(Error::Busy)
    }

    /// Flags what may have been out at the last stop. The mount's checkpoints make that durable.
    pub(super) fn flag_repeats(&mut self) {
        let was_stopped = FULL && core::mem::take(&mut self.tables.full.is_stopped);
        for at in 0..self.store.lanes().len() {
            let id = self.store.lanes()[at].id;
            let queue = self.queue_of(id).ok().filter(|it| !it.is_outgoing());
            let Some(queue) = queue.filter(|_| id & STAGING_LANE == 0) else { continue };
            let extension = if FULL { queue.full.reach_extension } else { 0 };
            let lane = &mut self.store.lanes()[at];
            lane.reach = reach(lane, 0);
            if !FULL {
                lane.untouched = lane.tail;
            } else if !was_stopped {
                let flagged = reach(lane, extension).min(lane.tail);
                lane.tally.repeats_below = lane.tally.repeats_below.max(flagged);
            }
        }
        for queue in self.tables.queues.iter_mut().filter(|_| FULL) {
            queue.full.reach_extension = 0;
        }
    }

    /// Flags a message that has no row of attempts, and with it all before it in its lane.
    pub(super) fn flag_through(&mut self, label: Label) {
        if let Some(lane) = self.store.lanes().find_mut(label.lane) {
            lane.tally.repeats_below = lane.tally.repeats_below.max(label.number + 1);
        }
    }

    /// Notes exactly which messages are out, for the last checkpoints before a clean stop.
    pub fn prepare_stop(&mut self) {
        if !FULL {
            return;
        }
        for slot in 0..self.leases.slots_used() {
            if let Some(label) = self.leases.get(slot).map(|lease| lease.label())
                && self.store.is_live(label)
                && !self.tables.full.attempts.note_delivered(label)
            {
                self.flag_through(label);
            }
        }
        self.tables.full.is_stopped = true;
    }
}
