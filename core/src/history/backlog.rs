//! A destination's queue: where a message joins it, and what the destination's policy drops.
//!
//! # Invariants
//!
//! - No samples leave the queue unsent without being added to a gap in the same commit.
//! - A limit never drops a note, a refill, or a message that is on its way.

use super::gaps::Gaps;
use super::port::{Addition, Arrival, Message, OutgoingQueue, Port, Priority, Removal};
use super::volatile::Volatile;
use super::{Cause, ExpireType, Forward, MESSAGES_PER_STEP, QueueStorage, unless_blocked};
use crate::deadline::Deadline;
use crate::feature::full;
use crate::format::history::{HEAD_BYTES_MAX, Head, kind};
use crate::ids::LaneId;
use crate::{Error, NodeName};

/// The lanes that limits apply to.
const LIMITED: &[Priority] =
    &[Priority::BACKLOG, Priority::FRESH, Priority::BACKLOG_IN_MEMORY, Priority::FRESH_IN_MEMORY];
pub(super) const IN_MEMORY: &[Priority] = &[Priority::BACKLOG_IN_MEMORY, Priority::FRESH_IN_MEMORY];
/// When this many fresh messages wait, the link cannot even keep up, and the next is just backlog.
const FRESH_MAX: u64 = 8;
/// After an outage, the newest message goes first if this much is ahead of it.
const OVERTAKEN_BYTES_MIN: u64 = 16 * 1024;
/// How soon to look again at an expired message that is on its way.
const IN_FLIGHT_MS: u64 = 1000;

/// Where a message of samples comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// The inbox, which has nothing newer.
    Latest,
    /// The inbox, which has newer samples.
    Earlier,
    /// A saved file, which says when the message was first queued.
    Saved { queued_at: u64 },
}

/// Applies a destination's policy to its queue.
pub(super) struct Backlog {
    pub gaps: Gaps,
    pub volatile: Option<full::Part<Volatile>>,
    was_connected: bool,
    /// No queued message expires sooner than this.
    expiry: Deadline,
}

/// Every lane of a queue that holds samples.
pub(super) fn sample_lanes(queue: OutgoingQueue) -> impl Iterator<Item = LaneId> {
    LIMITED.iter().chain(&[Priority::REFILL]).map(move |priority| queue.lane(*priority))
}

/// How many messages some lanes of a queue hold.
pub(super) fn count(queue: OutgoingQueue, priorities: &[Priority], port: &impl Port) -> u64 {
    priorities.iter().map(|priority| port.lane_state(queue.lane(*priority)).messages).sum()
}

/// The oldest or newest message that a limit may drop. A message that is on its way will be
/// answered soon, and is left.
fn message_at(
    end: ExpireType,
    queue: OutgoingQueue,
    port: &mut impl Port,
) -> Result<Option<(Message, Arrival)>, Error> {
    let wants_newest = end == ExpireType::End;
    let mut best: Option<(Message, Arrival)> = None;
    for priority in LIMITED {
        let lane = queue.lane(*priority);
        let state = port.lane_state(lane);
        if state.end == 0 {
            continue;
        }
        let mut first = state.start;
        if queue.is_connected {
            first = first.max(state.first_untransmitted);
        }
        // There may be holes at the end, so the search looks ever further back, then goes forward.
        let mut from = if wants_newest { state.end } else { first };
        let mut step_back = 1;
        let mut found = None;
        loop {
            if let Some(message) = port.next_staged(lane, from)? {
                found = Some((message, port.arrival(&message)?));
                from = message.number() + 1;
                if !wants_newest {
                    break;
                }
            } else if found.is_none() && from > first {
                from = from.saturating_sub(step_back).max(first);
                step_back *= 2;
            } else {
                break;
            }
        }
        if let Some((_, arrival)) = found
            && best.is_none_or(|(_, other)| (arrival > other) == wants_newest)
        {
            best = found;
        }
    }
    Ok(best)
}

impl Backlog {
    pub fn new(destination: u32) -> Self {
        Self {
            gaps: Gaps::new(destination),
            volatile: full::Part::new(|| Volatile::new(destination)),
            was_connected: false,
            expiry: Deadline::NEVER,
        }
    }

    /// Notes, after a mount, whether anything was in memory.
    pub fn resume(&mut self) {
        if let Some(volatile) = &mut self.volatile {
            volatile.resume(&self.gaps);
        }
    }

    /// Has the next turn look for expired messages, since the settings may have changed.
    pub fn check_expiry_soon(&mut self) {
        self.expiry = Deadline::at(0);
    }

    pub fn deadline(&self) -> Deadline {
        self.expiry
    }

    /// Stages a message of samples, first dropping what the limit says must make way.
    pub fn push(
        &mut self,
        settings: &Forward,
        head: &Head,
        payload: &[u8],
        source: Source,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        let is_in_memory = self.volatile.is_some() && settings.storage == QueueStorage::Memory;
        let queued_at =
            if let Source::Saved { queued_at } = source { Some(queued_at) } else { None };
        // What is loaded from a file is known to be in memory already.
        let is_new_in_memory = is_in_memory && queued_at.is_none();
        if is_new_in_memory && let Some(volatile) = &mut self.volatile {
            volatile.void_saved(&mut self.gaps, port)?;
        }
        let lanes = if is_in_memory { IN_MEMORY } else { LIMITED };
        let mut priority = lanes[0];
        let fresh = lanes[1];
        if let Some(queue) = port.outgoing_queue(&settings.to) {
            while let Some(limit) = settings.backlog_max
                && count(queue, LIMITED, port) >= limit
                && let Some((message, _)) = message_at(settings.expire_type, queue, port)?
            {
                self.drop_message(&message, Cause::Backlog, port)?;
            }
            if source == Source::Latest
                && queue.is_connected
                && port.lane_state(queue.lane(priority)).has_unoffered
                && port.lane_state(queue.lane(fresh)).messages < FRESH_MAX
            {
                priority = fresh;
            }
        }
        port.add(&Addition {
            queued_at,
            ..Addition::to_node(&settings.to, priority, head, payload)
        })?;
        let queued_at = queued_at.unwrap_or(port.now());
        self.expiry.tighten(Deadline::after(queued_at, settings.expiration_ms));
        if is_new_in_memory {
            self.gaps.add_in_memory(&head.extent, port);
        }
        Ok(())
    }

    fn drop_message(
        &mut self,
        message: &Message,
        cause: Cause,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        port.reserve()?;
        let extent = port.extent_of(message)?;
        if !port.is_queued(message) {
            return Ok(());
        }
        let removal = match cause {
            Cause::Expired => Removal::Expired,
            Cause::Purged => Removal::Purged,
            _ => Removal::Dropped,
        };
        port.remove(message, removal)?;
        self.gaps.add(cause, &extent, port);
        Ok(())
    }

    /// Does what the passing of time, or of messages, calls for. Says whether there was anything.
    pub fn work(&mut self, settings: &Forward, port: &mut impl Port) -> Result<bool, Error> {
        let queue = port.outgoing_queue(&settings.to);
        if let Some(volatile) = &mut self.volatile {
            let has_messages = queue.is_some_and(|queue| count(queue, IN_MEMORY, port) > 0);
            if unless_blocked(volatile.account(has_messages, &mut self.gaps, port))? {
                return Ok(true);
            }
        }
        if unless_blocked(self.overtake(&settings.to, queue, port))? {
            return Ok(true);
        }
        if !self.expiry.fire(port.now()) {
            return Ok(false);
        }
        match (queue, settings.expiration_ms) {
            (Some(queue), Some(expiration_ms)) => self.expire(queue, expiration_ms, port),
            _ => Ok(false),
        }
    }

    /// Drops some expired messages, and sets the timer for the next.
    fn expire(
        &mut self,
        queue: OutgoingQueue,
        expiration_ms: u64,
        port: &mut impl Port,
    ) -> Result<bool, Error> {
        let now = port.now();
        // After an error, this is when to try again.
        self.expiry = Deadline::at(now + IN_FLIGHT_MS);
        for step in 0..MESSAGES_PER_STEP {
            let oldest = message_at(ExpireType::Beginning, queue, port)?;
            // Dropped samples are not dead letters, so a long leap of the clock drops none.
            let expiry = oldest.map_or(Deadline::NEVER, |(_, arrival)| {
                let believed = port.end_of_lifetime(arrival.time, expiration_ms);
                believed.max(Deadline::after(arrival.time, Some(expiration_ms)))
            });
            let message = match oldest {
                Some((message, _)) if expiry.is_due(now) => message,
                _ => {
                    self.expiry = expiry;
                    // If the link fails, the messages that are on their way are the oldest again.
                    if queue.is_connected && count(queue, LIMITED, port) > 0 {
                        self.expiry.tighten(Deadline::at(now + IN_FLIGHT_MS));
                    }
                    return Ok(step > 0);
                }
            };
            match self.drop_message(&message, Cause::Expired, port) {
                Err(Error::Busy) if step > 0 || port.has_staged() => break,
                result => result?,
            }
        }
        self.expiry = Deadline::at(now);
        Ok(true)
    }

    /// When the link comes back, moves the newest message ahead of a long backlog.
    fn overtake(
        &mut self,
        to: &NodeName,
        queue: Option<OutgoingQueue>,
        port: &mut impl Port,
    ) -> Result<bool, Error> {
        let Some(queue) = queue.filter(|queue| queue.is_connected) else {
            self.was_connected = false;
            return Ok(false);
        };
        if self.was_connected {
            return Ok(false);
        }
        let mut has_moved = false;
        if let Some((newest, _)) = message_at(ExpireType::End, queue, port)? {
            let is_in_memory = newest.lane() == queue.lane(Priority::BACKLOG_IN_MEMORY);
            let is_backlog = is_in_memory || newest.lane() == queue.lane(Priority::BACKLOG);
            let least_bytes = OVERTAKEN_BYTES_MIN + u64::from(newest.body_bytes());
            if is_backlog && port.lane_state(newest.lane()).body_bytes >= least_bytes {
                let fresh = if is_in_memory { Priority::FRESH_IN_MEMORY } else { Priority::FRESH };
                // If there is no room for the lane, there is no other try in this session.
                let lane = port.make_lane(to, fresh);
                let lane = lane.inspect_err(|error| self.was_connected = *error != Error::Busy)?;
                port.move_to(&newest, lane)?;
                has_moved = true;
            }
        }
        self.was_connected = true;
        Ok(has_moved)
    }

    /// Takes the notes of gaps out of a queue that is about to be deleted, to be made again.
    pub fn recall_gaps(&mut self, to: &NodeName, port: &mut impl Port) -> Result<(), Error> {
        let Some(queue) = port.outgoing_queue(to) else { return Ok(()) };
        let mut start = [0; HEAD_BYTES_MAX];
        let mut from = 0;
        while let Some(message) = port.next_staged(queue.lane(Priority::NOTES), from)? {
            if let (Some(head), _) = port.read(&message, &mut start)?
                && let Some(code) = head.kind.checked_sub(kind::GAP)
            {
                port.reserve()?;
                port.remove(&message, Removal::Recalled)?;
                self.gaps.add(Cause::from_code(code.min(Cause::Other as u8)), &head.extent, port);
            }
            from = message.number() + 1;
        }
        Ok(())
    }

    /// Drops all samples that are queued.
    pub fn purge(&mut self, to: &NodeName, port: &mut impl Port) -> Result<(), Error> {
        let Some(queue) = port.outgoing_queue(to) else { return Ok(()) };
        for lane in sample_lanes(queue) {
            while let Some(message) = port.next_staged(lane, 0)? {
                port.spend_budget()?;
                self.drop_message(&message, Cause::Purged, port)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, QUEUE, head_at, settings};
    use super::*;

    /// Queues three large messages at the times 0, 1 and 2, each with one sample of that time.
    fn filled(settings: &Forward) -> (Backlog, FakePort) {
        let mut backlog = Backlog::new(1);
        let mut port = FakePort::default();
        for time in 0..3 {
            port.now = time as u64;
            backlog.push(settings, &head_at(time), &[0; 9000], Source::Latest, &mut port).unwrap();
        }
        (backlog, port)
    }

    #[test]
    fn a_full_backlog_drops_the_end_that_the_policy_names() {
        for (expire_type, dropped) in [(ExpireType::Beginning, 0), (ExpireType::End, 1)] {
            let (backlog, port) =
                filled(&Forward { backlog_max: Some(2), expire_type, ..settings() });
            assert_eq!(backlog.gaps.first(), Some((Cause::Backlog, head_at(dropped).extent)));
            assert_eq!(count(QUEUE, LIMITED, &port), 2);
        }
    }

    #[test]
    fn expiry_leaves_a_gap_and_sets_the_timer_for_the_next_message() {
        let settings = Forward { expiration_ms: Some(100), ..settings() };
        let (mut backlog, mut port) = filled(&settings);
        port.now = 100;
        assert_eq!(backlog.work(&settings, &mut port), Ok(true));
        assert_eq!(backlog.gaps.first(), Some((Cause::Expired, head_at(0).extent)));
        assert_eq!(backlog.deadline(), Deadline::at(101));
    }

    #[test]
    fn the_newest_message_overtakes_once_when_the_link_comes_back() {
        let (mut backlog, mut port) = filled(&settings());
        port.is_connected = true;
        assert_eq!(backlog.work(&settings(), &mut port), Ok(true));
        assert_eq!(backlog.work(&settings(), &mut port), Ok(false));
        assert_eq!(port.heads(QUEUE.lane(Priority::FRESH))[0].extent.from, 2);
    }

    #[test]
    #[cfg(feature = "full")]
    fn what_was_in_memory_at_a_crash_becomes_a_gap() {
        let settings = Forward { storage: QueueStorage::Memory, ..settings() };
        let (mut backlog, _) = filled(&settings);
        backlog.resume();
        assert_eq!(backlog.work(&settings, &mut FakePort::default()), Ok(true));
        assert_eq!(backlog.gaps.first().map(|gap| (gap.0, gap.1.samples)), Some((Cause::Crash, 3)));
    }
}
