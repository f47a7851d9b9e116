//! Moving a message to another queue, or sending it again to its own.

use core::str::FromStr;

use super::applying::QueueSet;
use super::envelope::{Extras, request};
use super::quota::Mode;
use super::sorting::Router;
use super::{Delivery, Envelope, Queues, Quota, Reason, Target, is_ordinary_lane};
use crate::store::{
    ENVELOPE_BYTES_MAX, EXPRESS_LANE, Fate, JOURNAL_LANE, LANES_PER_QUEUE, is_express,
};
use crate::{Argument, Error};

/// Which dead letters and copies to deliver after all, of those that are otherwise left where
/// they are. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Revive {
    /// Revive the messages whose time has run out. They no longer expire.
    pub expired: bool,
    /// Revive the messages that a subscriber [may have read](Reason::PossiblyUnread).
    pub possibly_unread: bool,
}

/// What became of a message that was to be moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MoveOutcome {
    /// The move is staged.
    Moved,
    /// The message is gone, or a consumer or a peer has it.
    NotFree,
    /// The message stays, for want of [`Revive::expired`].
    Expired,
    /// The message stays, for want of [`Revive::possibly_unread`].
    PossiblyUnread,
}

impl Reason {
    /// The reasons that this build knows.
    pub fn all() -> impl Iterator<Item = Self> {
        (1..).map(Self::from_code).take_while(|it| *it != Self::Refused).chain([Self::Refused])
    }

    /// The name by which dead letters are chosen, which [`FromStr`] reads.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::UnknownQueue => "unknown-queue",
            Self::TooLarge => "too-large",
            Self::Expired => "expired",
            Self::RoutingLoop => "routing-loop",
            Self::NoRoute => "no-route",
            Self::Unreached => "unreached",
            Self::TooManyDeliveries => "too-many-deliveries",
            Self::PeerRemoved => "peer-removed",
            Self::InDoubt => "in-doubt",
            Self::Quota => "quota",
            Self::Purged => "purged",
            Self::Damage => "damage",
            Self::Forbidden => "forbidden",
            Self::Rejected => "rejected",
            Self::PossiblyUnread => "possibly-unread",
            Self::Refused => "refused",
        }
    }
}

impl FromStr for Reason {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::all().find(|reason| reason.keyword() == text).ok_or(Error::Invalid(Argument::Reason))
    }
}

impl Queues<'_> {
    /// Whether a leap of the clock, since taken back, could be all that expired the message.
    fn may_have_expired_early(&mut self, envelope: &Envelope) -> bool {
        let queue = self.look_up(envelope.target()).and_then(|number| self.queue(number));
        let expires_at_restart = queue.is_ok_and(|queue| queue.expire_at_restart);
        !expires_at_restart && self.tables.timeline.has_leapt_since(envelope.arrived)
    }

    /// Moves a message to `to`, or to where it was last sent. It is copied, because its envelope
    /// changes.
    pub fn transfer(
        &mut self,
        seen: &Delivery,
        to: Option<Target>,
        revive: Revive,
        router: &mut dyn Router,
    ) -> Result<MoveOutcome, Error> {
        let Some((place, glance)) = self.find_free(seen)? else { return Ok(MoveOutcome::NotFree) };
        let (from, reason) = (place.label().lane, seen.reason());
        let mut old = [0; ENVELOPE_BYTES_MAX];
        let mut old = Envelope::decode(self.copy_envelope(&place, &mut old)?)?;
        old.keep_if_leapt(&self.tables.timeline);
        let Target { node, queue } = to.unwrap_or(old.target());
        let is_expired = old.deadline(&self.tables.timeline).is_due(self.now)
            || reason.is_some_and(Reason::is_expiry) && !self.may_have_expired_early(&old);
        // To name another queue for a message is to ask for it.
        if node == old.node && queue.eq_ignore_ascii_case(old.target().queue) {
            if is_expired && !revive.expired {
                return Ok(MoveOutcome::Expired);
            } else if reason == Some(Reason::PossiblyUnread) && !revive.possibly_unread {
                return Ok(MoveOutcome::PossiblyUnread);
            }
        }

        let mut extras = old.extras.unwrap_or_default();
        let mut lifetime = old.deadline(&self.tables.timeline).remaining(self.now);
        if is_expired {
            // One that was only late in reaching its queue may have time left to be received.
            let reprieve = core::mem::take(&mut extras.reprieve);
            let whole_life = old.lifetime.and_then(|it| it.checked_add(reprieve));
            let end = self.tables.timeline.deadline(old.arrived, whole_life);
            lifetime = end.remaining(self.now).filter(|left| reprieve != 0 && *left > 0);
        }
        if from & JOURNAL_LANE != 0 {
            extras.requests &= !request::JOURNAL;
        }
        let was_delivered = self.delivery(&place, &glance, None, true).may_be_repeat()
            || reason.is_some_and(Reason::may_have_been_delivered)
            || from & JOURNAL_LANE != 0;
        if was_delivered {
            extras.requests |= request::REPEAT;
        }
        let extras = (extras != Extras::default()).then_some(extras);
        let mut envelope =
            Envelope { arrived: self.now, lifetime, extras, hops: 0, node, queue, ..old };
        envelope.grant_reprieve();

        let offset =
            u32::from(seen.priority().level()) | if is_express(from) { EXPRESS_LANE } else { 0 };
        let lane = router.lane_for(envelope.target(), offset, self)?;
        if lane / LANES_PER_QUEUE == from / LANES_PER_QUEUE {
            return Err(Error::WrongQueue);
        }
        self.await_turn(QueueSet::of(lane / LANES_PER_QUEUE))?;
        let (bytes, mut way) = (place.footprint.body_bytes as usize, router.way(lane, self));
        way.within_node = is_ordinary_lane(from);
        if way.peer == router.way(from, self).peer {
            way.quota = Quota::default();
        }
        let plan = self.admit(lane, bytes, &way, envelope.requests(), Mode::Move)?;
        self.reserve_for_several()?;
        self.store.reserve_removal(&place.footprint, 0)?;
        let mut new = [0; ENVELOPE_BYTES_MAX];
        let copy = self.store.copy(&envelope.heading(lane, &mut new)?, &place)?;
        self.remove(&place.footprint, Fate::Delivered)?;
        self.admitted(&copy, &plan).map(|()| MoveOutcome::Moved)
    }
}
