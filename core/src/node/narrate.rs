//! The log's records in words.

use core::fmt::{self, Arguments, Display};

use crate::link::{self, Links, PeerRecord};
use crate::queue::{
    self, DEAD_LETTERS, JOURNAL_QUEUE, NOTICE_LANE, PolicyRecord, Tables, TransactionRecord,
    UniqueRecord,
};
use crate::store::{
    self, Arrival, Entry, Fate, LANES_PER_QUEUE, PRIORITIES, Removal, Run, STAGING_LANE, decode,
    section,
};
use crate::{Error, PeerId};

type Say<'s> = &'s mut dyn FnMut(Arguments);

/// The name of the queue that a lane belongs to.
pub(super) struct LaneName<'t, 'a>(pub &'t Tables<'a>, pub u32);

impl Display for LaneName<'_, '_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (lane, number) = (self.1, self.1 / LANES_PER_QUEUE);
        let suffix = if number & JOURNAL_QUEUE != 0 { ";journal" } else { "" };
        match self.0.queues.find(number & !JOURNAL_QUEUE) {
            _ if lane == NOTICE_LANE => write!(out, "(notices)"),
            _ if queue::is_unconfirmed_lane(lane) => write!(out, "(possibly unread)"),
            _ if lane & STAGING_LANE != 0 => {
                write!(out, "(transaction {})", (lane - STAGING_LANE) / LANES_PER_QUEUE)
            }
            _ if number == DEAD_LETTERS | JOURNAL_QUEUE => write!(out, "system$;journal"),
            Some(queue) if queue.is_outgoing() => write!(out, "{}/{}", queue.node, queue.name),
            Some(queue) => write!(out, "{}{suffix}", queue.name),
            None => write!(out, "(queue {:x}){suffix}", number & !JOURNAL_QUEUE),
        }
    }
}

/// Some messages, and their lane.
struct Messages<'t, 'a>(&'t Tables<'a>, Run);

impl Display for Messages<'_, '_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Run { lane, first, count, body_bytes, .. } = self.1;
        write!(out, "{}", LaneName(self.0, lane))?;
        if queue::is_ordinary_lane(lane) {
            write!(out, " priority {}", lane % PRIORITIES)?;
        }
        match count {
            1 => write!(out, ", message {first}, {body_bytes} bytes"),
            _ => {
                let last = self.1.end().saturating_sub(1);
                write!(out, ", messages {first} to {last}, {body_bytes} bytes")
            }
        }
    }
}

/// Takes one record off the front of `bytes`, and says what it did unless it is only bookkeeping.
pub(super) fn narrate(
    bytes: &mut &[u8],
    tables: &Tables,
    links: &Links,
    say: Say,
) -> Result<(), Error> {
    let queue = |number: u32| LaneName(tables, number * LANES_PER_QUEUE);
    let peer = |id: PeerId| links.peers.find(id).map_or("a former peer", |peer| peer.name.as_str());
    match decode(bytes)? {
        section::STORE => narrate_store(decode(bytes)?, tables, say),
        section::ACCOUNT => match decode(bytes)? {
            Entry::Shed { lane } => {
                say(format_args!("no room in {} for a message", LaneName(tables, lane)))
            }
            Entry::Settled { lane, delivered, dropped } => say(format_args!(
                "settle doubts in {}: {delivered} delivered, {dropped} dropped",
                LaneName(tables, lane)
            )),
            Entry::Tally { .. } | Entry::Closed(_) => {}
        },
        section::QUEUE => match decode(bytes)? {
            queue::Record::Defined(it) => {
                let slash = if it.node.is_empty() { "" } else { "/" };
                say(format_args!("define queue {:x} as {}{slash}{}", it.number, it.node, it.name));
            }
            queue::Record::Deleted { number } => say(format_args!("delete queue {number:x}")),
            _ => {}
        },
        section::POLICY => {
            if let PolicyRecord::Attempted(row) | PolicyRecord::Delivered { row, .. } =
                decode(bytes)?
                && row.failures > 0
            {
                let (name, number) = (queue(row.label.lane / LANES_PER_QUEUE), row.label.number);
                say(format_args!("fail delivery {} of {name}, message {number}", row.failures));
            }
        }
        section::TRANSACTION => match decode(bytes)? {
            TransactionRecord::Enlisted(row) => {
                let (name, number) = (LaneName(tables, row.label.lane), row.label.number);
                say(format_args!("enlist in transaction {}: {name}, message {number}", row.slot));
            }
            TransactionRecord::Committed { slot, .. } => {
                say(format_args!("commit transaction {slot}"))
            }
            TransactionRecord::Ended { slot } => say(format_args!("end transaction {slot}")),
            TransactionRecord::Followed { slot, .. } => {
                say(format_args!("send behind transaction {slot}"))
            }
            TransactionRecord::Open { .. } | TransactionRecord::Doubted { .. } => {}
        },
        section::UNIQUE => match decode(bytes)? {
            UniqueRecord::Sent(sent) => say(format_args!("remember the id {}", sent.id)),
            UniqueRecord::Claimed { sent, slot, .. } => {
                say(format_args!("claim the id {} for transaction {slot}", sent.id))
            }
            UniqueRecord::SentUndated { id, .. } => say(format_args!("remember the id {id}")),
            UniqueRecord::ClaimedUndated { id, slot, .. } => {
                say(format_args!("claim the id {id} for transaction {slot}"))
            }
            UniqueRecord::Lost { .. } => {}
        },
        section::LINK => match decode(bytes)? {
            link::Record::Met { name, seen, .. } => {
                say(format_args!("meet {name}, in its start {}", seen.mounts))
            }
            link::Record::Accepted(stream) => say(format_args!(
                "accept from {} its stream {:x} up to message {}",
                peer(stream.peer),
                stream.lane,
                stream.number
            )),
            link::Record::Forgotten { .. } => say(format_args!("forget a peer")),
            _ => {}
        },
        section::PEER => {
            let PeerRecord::Set { name, policy, .. } = decode(bytes)? else { return Ok(()) };
            let state = if policy.removed {
                "removed"
            } else if policy.paused {
                "paused"
            } else {
                "running"
            };
            say(format_args!("set peer {name}: {state}"));
        }
        #[cfg(feature = "history")]
        section::HISTORY => match decode(bytes)? {
            crate::history::HistoryRecord::Written { samples, .. } => {
                say(format_args!("record history, up to sample {samples}"))
            }
            crate::history::HistoryRecord::Removed { .. } => {
                say(format_args!("forget a destination"))
            }
            _ => {}
        },
        #[cfg(feature = "directory")]
        section::DIRECTORY => match decode(bytes)? {
            crate::directory::DirectoryRecord::Put { id, kind: 0, .. } => {
                say(format_args!("delete {id} from the directory"))
            }
            crate::directory::DirectoryRecord::Put { id, .. } => {
                say(format_args!("put {id} in the directory"))
            }
            crate::directory::DirectoryRecord::Claimed(it) => {
                say(format_args!("take {} for the PSC of {}", it.psc, it.site))
            }
            _ => {}
        },
        #[cfg(feature = "keys")]
        section::ACCESS => {
            let crate::access::Record { is_user, name, .. } = decode(bytes)?;
            say(format_args!("set the access of {} {name}", if is_user { "user" } else { "peer" }));
        }
        _ => return Err(Error::NewerVersion),
    }
    Ok(())
}

fn narrate_store(record: store::Record, tables: &Tables, say: Say) {
    match record {
        store::Record::Appended(Arrival { run, .. }) => {
            say(format_args!("send to {}", Messages(tables, run)))
        }
        store::Record::Adopted { arrival, .. } => {
            say(format_args!("place in {}", Messages(tables, arrival.run)))
        }
        store::Record::Removed(Removal { run, fate, .. }) => {
            let verb = match Fate::from_code(fate) {
                Fate::Delivered => "deliver",
                Fate::Expired => "expire",
                Fate::Dropped => "drop",
                Fate::Purged => "purge",
                Fate::DeadLettered => "dead-letter",
                Fate::InDoubt => "drop, in doubt,",
                Fate::Lost => "lose to damage",
            };
            say(format_args!("{verb} from {}", Messages(tables, run)));
        }
        store::Record::Cleared { lane, delete: false } => {
            say(format_args!("purge {} priority {}", LaneName(tables, lane), lane % PRIORITIES));
        }
        store::Record::File(_) => say(format_args!("compact a message file")),
        store::Record::Folded { file, .. } => {
            say(format_args!("index message file {:07x} anew", store::serial(file)))
        }
        store::Record::Retired { file } => {
            say(format_args!("discard message file {:07x}", store::serial(file)))
        }
        _ => {}
    }
}
