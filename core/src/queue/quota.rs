//! Quotas: whether a message may join a queue, and what must leave so that it can.
//!
//! Three can apply at once: the queue's, its peer's and the node's. Whichever is reached, only the
//! queue that is being sent to loses messages, so one busy queue cannot empty another.

use core::fmt;
use core::ops::Add;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

use super::budget::MESSAGES_PER_STEP;
use super::departure::Outcome;
use super::envelope::{Glance, request};
use super::traces::Traces;
use super::{Envelope, Notice, Priority, Queues, Reason, is_ordinary_lane};
use crate::Error;
use crate::full::{FULL, Full};
use crate::store::{EXPRESS_LANE, Fate, LANES_PER_QUEUE, Label, Place};

/// What happens to a message for which a [`Quota`] has no room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Overflow {
    /// Its sender is refused. A peer keeps it, and offers it again.
    #[default]
    Refuse,
    /// The queue's oldest messages are dropped, lowest priority first and none above its own.
    DropOldest,
    /// It is accepted and dropped.
    DropNewest,
}

impl Overflow {
    const NAMES: [(Self, &str); 3] = [
        (Self::Refuse, "refuse"),
        (Self::DropOldest, "drop-oldest"),
        (Self::DropNewest, "drop-newest"),
    ];
}

impl fmt::Display for Overflow {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for Overflow {
    type Err = crate::TextFault;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = Self::NAMES.into_iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        known.map(|(overflow, _)| overflow).ok_or(crate::TextFault::Overflow)
    }
}

/// A limit on what is held. The default is none. Without the `full` feature there is only
/// `bytes`, and it refuses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quota {
    /// The most bytes of bodies and attributes.
    pub bytes: Option<u64>,
    /// The most messages.
    pub messages: Option<u64>,
    /// What happens beyond either.
    pub overflow: Overflow,
}

impl Quota {
    /// Whether it limits anything.
    pub fn is_set(&self) -> bool {
        self.bytes.is_some() || self.messages.is_some()
    }

    pub(super) fn allows(&self, usage: Usage) -> bool {
        self.bytes.is_none_or(|bytes| usage.bytes <= bytes)
            && self.messages.is_none_or(|messages| usage.messages <= messages)
    }
}

/// What counts against a [`Quota`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub messages: u64,
    pub bytes: u64,
}

impl Usage {
    pub fn one(bytes: u32) -> Self {
        Self { messages: 1, bytes: bytes.into() }
    }

    pub fn less(self, other: Self) -> Self {
        let messages = self.messages.saturating_sub(other.messages);
        Self { messages, bytes: self.bytes.saturating_sub(other.bytes) }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, bytes: self.bytes + other.bytes }
    }
}

/// What is known of a message's way: mostly, by the link layer, of the peer that it leads to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Way {
    pub peer: Option<u64>,
    pub quota: Quota,
    /// What waits for that peer in other queues, if it has a quota.
    pub others: Usage,
    /// The message that is part-way across.
    pub sending: Option<Label>,
    /// The message is being moved, and counts against the node's quota already.
    pub within_node: bool,
    /// The message may use the room that is kept for nodes that wait for each other.
    pub uses_reserve: bool,
}

/// Which of the quotas' policies to apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// The message will join the queue later, and nothing is dropped for it yet.
    Promise,
    Take,
    /// It was promised a place, and cannot be refused.
    Redeem,
    /// It has a place elsewhere, so it is refused where another would cause a drop.
    Move,
}

/// What is left to do once a message has been staged.
#[derive(Clone, Copy, Default)]
pub(super) struct Plan {
    drop: bool,
    traces: Traces,
}

impl Queues<'_> {
    /// What the queue holds.
    pub fn contents(&self, number: u32) -> Usage {
        let lanes = self.store.lanes_of(number).iter();
        lanes.fold(Usage::default(), |sum, it| {
            sum + Usage { messages: it.messages, bytes: it.body_bytes }
        })
    }

    /// What open transactions have sent to the queue.
    pub fn pledged(&self, number: u32) -> Usage {
        self.queue(number).map_or(Usage::default(), |queue| queue.full.pledged)
    }

    /// What the queue counts for against `quota`. The sends of open transactions are promised room
    /// under one that refuses. Nothing is dropped for them, since they may never come.
    pub fn usage(&self, number: u32, quota: &Quota) -> Usage {
        let refuses = quota.overflow == Overflow::Refuse;
        self.contents(number) + if refuses { self.pledged(number) } else { Usage::default() }
    }

    /// The same for all local and outgoing queues.
    fn node_usage(&self, quota: &Quota) -> Usage {
        let is_pledged =
            |lane: u32| quota.overflow == Overflow::Refuse && self.is_uncommitted(lane);
        let lanes =
            self.store.all_lanes().iter().filter(|it| is_ordinary_lane(it.id) || is_pledged(it.id));
        lanes.fold(Usage::default(), |sum, it| {
            sum + Usage { messages: it.messages, bytes: it.body_bytes }
        })
    }

    /// Whether the queue is within its share of the reserve with `bytes` more. One message always is.
    /// Beyond that, it has an eighth of a file and a sixteenth of the node's quota, while the node is
    /// less than a quarter over that quota.
    pub fn fits_share_of_reserve(&self, number: u32, bytes: u32) -> bool {
        let (held, new, quota) = (self.contents(number), Usage::one(bytes), self.full.node_quota);
        let sixteenths = |count: u64| {
            let scale = |limit: u64| limit.saturating_mul(count) / 16;
            Quota { bytes: quota.bytes.map(scale), messages: quota.messages.map(scale), ..quota }
        };
        held.messages == 0
            || held.bytes + new.bytes <= u64::from(self.store.disk.geometry.message_file_bytes / 8)
                && sixteenths(1).allows(held + new)
                && (!quota.is_set() || sixteenths(20).allows(self.node_usage(&quota) + new))
    }

    /// Refuses a body that no retry would get into the queue.
    pub fn check_size(&self, number: u32, bytes: usize) -> Result<(), Error> {
        let limit =
            self.queue(number)?.quota_bytes.unwrap_or(u64::MAX).min(self.body_bytes_max.into());
        if bytes as u64 > limit { Err(Error::TooLarge) } else { Ok(()) }
    }

    /// The only quota that a build without the `full` feature has.
    fn check_bytes(&self, number: u32, bytes: usize) -> Result<(), Error> {
        let (quota, lanes) =
            (self.queue(number)?.quota_bytes.unwrap_or(u64::MAX), self.store.lanes_of(number));
        match lanes.iter().fold(bytes as u64, |sum, lane| sum + lane.body_bytes) {
            _ if bytes > self.body_bytes_max as usize || bytes as u64 > quota => {
                Err(Error::TooLarge)
            }
            held if held > quota => Err(Error::QueueFull),
            _ => Ok(()),
        }
    }

    /// Does all that could fail or wait before a message of `bytes` joins `lane`.
    #[inline(always)]
    pub(super) fn admit(
        &mut self,
        lane: u32,
        bytes: usize,
        way: &Full<Way>,
        requests: u8,
        mode: Mode,
    ) -> Result<Full<Plan>, Error> {
        let number = lane / LANES_PER_QUEUE;
        if !FULL {
            return self.check_bytes(number, bytes).map(|()| Full::default());
        }
        if mode != Mode::Redeem {
            self.check_size(number, bytes)?;
            self.await_short_transactions()?;
        }
        let (queue, mut plan) = (self.queue(number)?, Full::<Plan>::default());
        let (own, local) = (queue.quota(), !queue.is_outgoing());
        let new = Usage::one(bytes as u32);
        if own.is_set() || way.quota.is_set() || self.full.node_quota.is_set() {
            // Only history's own policy drops it, since that leaves a gap.
            let mode = if mode == Mode::Take && queue.is_history() { Mode::Move } else { mode };
            plan.drop = !self.make_room(lane, new, own, way, mode)?;
        }
        if requests != 0 && mode != Mode::Promise {
            self.watch(number)?;
            let asked = |bit: u8| requests & bit != 0;
            let traces = match plan.drop {
                true => Traces::new(
                    asked(request::NOTIFY_FAILURE).then_some(Notice::Failed(Reason::Quota)),
                    None,
                ),
                false => Traces::new(
                    (local && asked(request::NOTIFY_ARRIVAL)).then_some(Notice::Arrived),
                    (local && asked(request::JOURNAL)).then_some(super::DEAD_LETTERS),
                ),
            };
            plan.traces = self.prepare_traces(traces, bytes as u32)?;
        }
        if plan.drop {
            self.reserve_for_several()?;
            self.store.reserve_marks(2)?;
        }
        Ok(plan)
    }

    /// Carries out the rest of the plan, for a message that has just been staged.
    #[inline(always)]
    pub(super) fn admitted(&mut self, place: &Place, plan: &Full<Plan>) -> Result<(), Error> {
        if !FULL {
            return Ok(());
        }
        // No commit will announce it.
        self.arrivals += u64::from(crate::store::is_express(place.label().lane));
        self.leave_traces(place, plan.traces)?;
        if plan.drop { self.store.remove(&place.footprint, Fate::Dropped) } else { Ok(()) }
    }

    /// Applies the three quotas, and says whether the new message is to be kept.
    fn make_room(
        &mut self,
        lane: u32,
        new: Usage,
        own: Quota,
        way: &Way,
        mode: Mode,
    ) -> Result<bool, Error> {
        let (number, mut node) = (lane / LANES_PER_QUEUE, self.full.node_quota);
        // Adding up every lane is left until a bound, which only ever grows, says it may matter.
        let mut node_others = Usage::default();
        match self.full.node_bound.map(|bound| bound + new) {
            _ if way.within_node => node = Quota::default(),
            bound if way.uses_reserve && node.overflow == Overflow::Refuse => {
                self.full.node_bound = bound;
                node = Quota { bytes: node.bytes.filter(|it| new.bytes > *it), ..Quota::default() };
            }
            Some(bound) if node.allows(bound) => {
                (self.full.node_bound, node) = (Some(bound), Quota::default())
            }
            _ if node.is_set() => {
                let usage = self.node_usage(&node);
                self.full.node_bound = Some(usage + new);
                node_others = usage.less(self.usage(number, &node));
            }
            _ => {}
        }
        let quotas = [
            (own, Usage::default(), Error::QueueFull),
            (way.quota, way.others, Error::PeerFull),
            (node, node_others, Error::NodeFull),
        ];
        for (quota, others, refusal) in quotas.into_iter().filter(|_| mode != Mode::Redeem) {
            if quota.bytes.is_some_and(|bytes| new.bytes > bytes) {
                return Err(Error::TooLarge);
            }
            if (quota.overflow == Overflow::Refuse || mode == Mode::Move)
                && !quota.allows(others + self.usage(number, &quota) + new)
            {
                return Err(if self.is_aborting() { Error::Busy } else { refusal });
            }
        }
        let dropping = quotas.into_iter().filter(|(quota, ..)| quota.overflow != Overflow::Refuse);
        for (quota, others, _) in dropping.filter(|_| mode != Mode::Promise) {
            let before = self.contents(number);
            while !quota.allows(others + self.contents(number) + new)
                && !self.has_dropped_enough(number, before, new)
            {
                let hopeless =
                    quota.overflow == Overflow::DropNewest || !quota.allows(others + new);
                if hopeless || !self.drop_oldest(number, Priority::of_lane(lane), way.sending)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Whether a queue that held `before` has dropped as much as it will for one `new` message. One
    /// whose quota has been lowered by millions comes down to it over many sends.
    pub(super) fn has_dropped_enough(&self, number: u32, before: Usage, new: Usage) -> bool {
        let dropped = before.less(self.contents(number));
        dropped.messages >= MESSAGES_PER_STEP.into() && dropped.bytes >= new.bytes
    }

    /// Drops one message of at most this priority, and says whether there was one.
    pub(super) fn drop_oldest(
        &mut self,
        number: u32,
        at_most: Priority,
        sending: Option<Label>,
    ) -> Result<bool, Error> {
        for lane in (0..=at_most.level().into()).map(|level: u32| number * LANES_PER_QUEUE + level)
        {
            let pair =
                [self.droppable(lane, sending)?, self.droppable(lane | EXPRESS_LANE, sending)?];
            if let Some((place, _)) = pair.into_iter().flatten().min_by_key(|(_, it)| it.order()) {
                let outcome = match self.is_out(place.label()) {
                    true => Outcome::Gone(Fate::InDoubt, Reason::InDoubt),
                    false => Outcome::Gone(Fate::Dropped, Reason::Quota),
                };
                return self.depart(&place, outcome).map(|()| true);
            }
        }
        Ok(false)
    }

    /// The lane's first message that no consumer has, and that a peer either cannot have or can
    /// later say whether it has.
    fn droppable(
        &mut self,
        id: u32,
        sending: Option<Label>,
    ) -> Result<Option<(Place, Glance)>, Error> {
        let outgoing = is_ordinary_lane(id) && self.queue_of(id)?.is_outgoing();
        let mut from = 0;
        while let Some(place) = self.store.find_staged(id, from)? {
            let (label, lane) = (place.label(), *self.store.open_lane(id)?);
            from = label.number + 1;
            if outgoing && label.number < lane.untouched && !lane.can_doubt(label.number) {
                from = lane.untouched;
            } else if !outgoing && self.is_out(label) {
                // All before the reader are out too, unless some await a retry.
                from = if self.full.retry_due.is_set() { from } else { from.max(lane.offered) };
            } else if sending != Some(label) && self.store.load(&place)? {
                return Ok(Some((place, Glance::decode(self.store.envelope(&place))?)));
            }
        }
        Ok(None)
    }
}

impl Envelope<'_> {
    /// What its sender asked for, less what only the sender's own node does.
    pub(super) fn requests(&self) -> u8 {
        let requests =
            self.extras.filter(|_| FULL).map_or(0, |extras| extras.requests) & !request::REPEAT;
        if self.origin.is_empty() { requests } else { requests & !request::JOURNAL }
    }
}
