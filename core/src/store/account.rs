//! Counting what became of every message.
//!
//! The counts follow from the records that add and remove messages, so they cost the log nothing,
//! and are as exact after a power cut as the queues themselves.

use core::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::Store;
use super::group::section;
use super::ledger::{Lane, Ledger};
use super::pool::is_express;
use crate::Error;
use crate::full::FULL;

/// The most that one [`Entry`] of the log takes.
const ENTRY_BYTES: usize = 32;

/// How a message left its lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Delivered,
    Expired,
    Dropped,
    Purged,
    DeadLettered,
    InDoubt,
    Lost,
}

impl Fate {
    pub fn from_code(code: u8) -> Self {
        use Fate::*;
        let known = [Delivered, Expired, Dropped, Purged, DeadLettered, InDoubt];
        known.get(usize::from(code)).copied().unwrap_or(Lost)
    }
}

/// What became of the messages that a queue or a node accepted. `accepted` is the sum of the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Account {
    /// All that it ever took.
    pub accepted: u64,
    /// Acknowledged by a consumer or by the next node, or moved to another queue.
    pub delivered: u64,
    /// Still here.
    pub queued: u64,
    /// Out of time, whether or not they were kept as dead letters.
    pub expired: u64,
    /// Dropped for a quota, or express and taken by a restart.
    pub dropped: u64,
    /// Purged, or deleted with their queue.
    pub purged: u64,
    /// Made dead letters for any reason but time.
    pub dead_lettered: u64,
    /// Dropped after they may have been transmitted. The peer's answer makes each of them
    /// delivered or dropped.
    pub in_doubt: u64,
    /// Lost to damage.
    pub lost: u64,
}

impl Account {
    /// Whether every message has met its fate.
    pub(crate) fn is_settled(&self) -> bool {
        self.queued == 0 && self.in_doubt == 0
    }

    fn of(&mut self, fate: Fate) -> &mut u64 {
        match fate {
            Fate::Delivered => &mut self.delivered,
            Fate::Expired => &mut self.expired,
            Fate::Dropped => &mut self.dropped,
            Fate::Purged => &mut self.purged,
            Fate::DeadLettered => &mut self.dead_lettered,
            Fate::InDoubt => &mut self.in_doubt,
            Fate::Lost => &mut self.lost,
        }
    }
}

impl AddAssign for Account {
    fn add_assign(&mut self, other: Self) {
        self.accepted += other.accepted;
        self.delivered += other.delivered;
        self.queued += other.queued;
        self.expired += other.expired;
        self.dropped += other.dropped;
        self.purged += other.purged;
        self.dead_lettered += other.dead_lettered;
        self.in_doubt += other.in_doubt;
        self.lost += other.lost;
    }
}

/// What a lane remembers beyond what it holds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    /// Here `accepted` is only those that never got a number, and `queued` is zero.
    pub(super) account: Account,
    /// The number of the first message in doubt. The others follow it without a gap.
    pub(super) doubt_first: u64,
    /// Damage may have undone the acknowledgement of messages below this number.
    pub repeats_below: u64,
}

/// Variants are numbered by position. New ones go at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Entry {
    Tally {
        lane: u32,
        tally: Tally,
    },
    /// The sum for the queues that are no more.
    Closed(Account),
    /// There was no room for a message of the node's own making.
    Shed {
        lane: u32,
    },
    /// The first of the messages in doubt were delivered, and the next were not.
    Settled {
        lane: u32,
        delivered: u64,
        dropped: u64,
    },
}

impl Lane {
    pub(crate) fn account(&self) -> Account {
        let account = if FULL { self.tally.account } else { Account::default() };
        Account { accepted: account.accepted + self.tail - 1, queued: self.messages, ..account }
    }

    /// Takes `messages`, from the number `first` on, off the count of those that are here.
    #[inline(always)]
    pub(super) fn count_out(&mut self, first: u64, messages: u64, fate: Fate) {
        let messages = messages.min(self.messages);
        self.messages -= messages;
        if FULL {
            if fate == Fate::InDoubt && self.tally.account.in_doubt == 0 {
                self.tally.doubt_first = first;
            }
            *self.tally.account.of(fate) += messages;
        }
    }

    /// Counts in a message that damage has brought back, once the lane is found to hold too many.
    pub(super) fn count_repeat(&mut self) {
        self.messages = 1;
        if FULL {
            self.tally.account.accepted += 1;
        }
    }

    /// Whether this message could be counted as in doubt, beside those that are.
    pub(crate) fn can_doubt(&self, number: u64) -> bool {
        let Tally { account: Account { in_doubt, .. }, doubt_first, .. } = *self.tally;
        in_doubt == 0 || number == doubt_first + in_doubt
    }

    /// The lane as a restart would leave it.
    pub(super) fn durable(&self) -> Self {
        let mut lane = *self;
        if is_express(lane.id) {
            lane.count_out(0, lane.messages, Fate::Dropped);
            let in_doubt = core::mem::take(&mut lane.tally.account.in_doubt);
            lane.tally.account.dropped += in_doubt;
            (lane.head, lane.body_bytes) = (lane.tail, 0);
        }
        lane
    }
}

impl Ledger<'_> {
    pub fn enter(&mut self, entry: &Entry) -> Result<(), Error> {
        match *entry {
            Entry::Tally { lane, tally } => *self.lane(lane)?.tally = tally,
            Entry::Closed(account) => *self.closed = account,
            Entry::Shed { lane } => {
                let account = &mut self.lane(lane)?.tally.account;
                (account.accepted, account.dropped) = (account.accepted + 1, account.dropped + 1);
            }
            Entry::Settled { lane, delivered, dropped } => {
                let Tally { account, doubt_first, .. } = &mut *self.lane(lane)?.tally;
                for (messages, fate) in [(delivered, Fate::Delivered), (dropped, Fate::Dropped)] {
                    let messages = messages.min(account.in_doubt);
                    (account.in_doubt, *doubt_first) =
                        (account.in_doubt - messages, *doubt_first + messages);
                    *account.of(fate) += messages;
                }
            }
        }
        Ok(())
    }

    /// Flags all that the chosen lanes now hold as possibly delivered before.
    pub fn suspect_repeats(&mut self, chosen: impl Fn(u32) -> bool) {
        for lane in self.lanes.iter_mut().filter(|lane| FULL && chosen(lane.id)) {
            lane.tally.repeats_below = lane.tail;
        }
    }
}

impl Store<'_> {
    /// The sum of the accounts of the queues that have been deleted.
    pub fn closed_account(&self) -> Account {
        if FULL { *self.ledger.closed } else { Account::default() }
    }

    /// Counts a message for which `lane` had no room. Room in the log has been reserved.
    pub fn shed(&mut self, lane: u32) {
        // With no room even for the lane, there is nowhere to count it.
        let _ = self.stage_entry(lane, &Entry::Shed { lane });
    }

    /// The peer has the lane's messages up to `number`, and if that is its `last_word`, no others.
    pub fn settle_doubts(&mut self, id: u32, number: u64, last_word: bool) -> Result<(), Error> {
        let Some(lane) = self.lane(id).filter(|_| FULL) else { return Ok(()) };
        let Tally { account: Account { in_doubt, .. }, doubt_first, .. } = *lane.tally;
        let delivered = number.saturating_add(1).saturating_sub(doubt_first).min(in_doubt);
        let dropped = if last_word { in_doubt - delivered } else { 0 };
        if delivered + dropped == 0 {
            return Ok(());
        }
        self.reserve(ENTRY_BYTES)?;
        self.stage_entry(id, &Entry::Settled { lane: id, delivered, dropped })
    }

    fn stage_entry(&mut self, lane: u32, entry: &Entry) -> Result<(), Error> {
        self.ledger.enter(entry)?;
        if !is_express(lane) {
            self.log.close_run();
            self.log(section::ACCOUNT, entry);
        }
        Ok(())
    }
}
