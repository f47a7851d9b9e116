//! Reading delivered messages back: those that a lane owes, and those that an operator asks for.

use super::delivery_log::Entry;
use super::losses::{self, Hole};
use crate::deadline::Deadline;
use crate::feature::require;
use crate::format::envelope::{Envelope, EnvelopePrefix};
use crate::format::frame::Progress;
use crate::format::message::ENVELOPE_BYTES_MAX;
use crate::ids::LaneClass;
use crate::link::{Context, LinkError, Links, Outbound, lifecycle};
use crate::queue::{Queues, moving};
use crate::store::{Location, Store};
use crate::{Error, NodeName};

/// How many entries and messages one search goes through before others have a turn.
const STEPS_MAX: usize = 1024;

fn has_expired(queues: &Queues, store: &Store, location: &Location) -> bool {
    let prefix = EnvelopePrefix::decode(store.envelope(location));
    // No peer would take a message whose envelope cannot be read.
    prefix.map_or(true, |prefix| prefix.deadline(&queues.timeline).is_due(queues.now))
}

/// Whether the peer has the start of this message, and not all of it.
fn is_within(sending: Progress, location: &Location) -> bool {
    sending.number == location.key().number && sending.offset < location.body_bytes()
}

/// What comes next of the messages that a lane owes.
enum Next {
    Message(Location),
    Hole(Hole),
    /// The search has had its turn.
    Unknown,
}

/// A search of the delivery log, for one lane's messages after some number.
struct Search {
    stream: Outbound,
    /// The number of the entry to look at next.
    entry: u64,
    /// What has been passed over. It ends before the message that is wanted.
    hole: Hole,
    /// The message is part-way across, so its time no longer matters.
    is_begun: bool,
}

impl Search {
    fn pass(&mut self, through: u64, at: u64) {
        let through = through.min(self.stream.delivered.through);
        self.hole.messages += through - self.hole.through;
        self.hole.through = through;
        self.hole.at = at;
    }

    fn run(&mut self, queues: &Queues, store: &mut Store) -> Result<Next, Error> {
        let Outbound { lane, delivered, .. } = self.stream;
        for _ in 0..STEPS_MAX {
            let wanted = self.hole.through + 1;
            if wanted > delivered.through {
                return Ok(Next::Hole(self.hole));
            }
            let Some(entry) = Entry::first_from(store, self.entry)? else {
                self.pass(delivered.through, queues.now);
                continue;
            };
            let is_ours = entry.run.lane == lane && entry.run.peer == delivered.peer;
            self.entry = entry.number();
            if !is_ours || entry.last < wanted {
                self.entry += 1;
            } else if entry.run.previous >= wanted {
                self.pass(entry.run.previous, entry.at);
            } else if entry.run.first > wanted {
                // The messages in between expired or were purged, so the peer never had them.
                self.hole.through = delivered.through.min(entry.run.first - 1);
            } else {
                match entry.load(store, wanted)? {
                    Some(location) if self.is_begun || !has_expired(queues, store, &location) => {
                        let is_next = self.hole.messages == 0;
                        return Ok(if is_next {
                            Next::Message(location)
                        } else {
                            Next::Hole(self.hole)
                        });
                    }
                    _ => self.pass(wanted, entry.at),
                }
            }
        }
        Ok(if self.hole.messages > 0 { Next::Hole(self.hole) } else { Next::Unknown })
    }
}

/// Loads the next message that the stream at `at` owes, or the one that it is `sending`, if that can
/// go now. What cannot be sent again is given up on the way.
pub(in crate::link) fn next_owed(
    context: &mut Context,
    at: usize,
    sending: Option<Progress>,
) -> Result<Option<Location>, Error> {
    let Context { links, queues, store, link, peer } = context;
    let stream = links.outbound[at];
    if stream.delivered.peer != *peer {
        losses::give_up_all(links, store, at, queues.now)?;
        return Ok(None);
    }
    let transmitted = stream.previous.max(stream.delivered.settled);
    let passed = sending.map_or(transmitted, |sending| sending.number - 1);
    if passed >= stream.delivered.through {
        return Ok(None);
    }
    let hole = Hole { through: passed, messages: 0, at: queues.now };
    let mut search = Search { stream, entry: stream.next_entry, hole, is_begun: sending.is_some() };
    let next = search.run(queues, store)?;
    let is_in_flight = transmitted > stream.delivered.settled;
    let found = match next {
        Next::Message(location) if sending.is_none_or(|sending| is_within(sending, &location)) => {
            Some(location)
        }
        Next::Unknown => {
            links.outbound.pause(at, Deadline::at(queues.now));
            None
        }
        // The peer has part of a message that is no longer kept. The next session starts afresh.
        _ if sending.is_some() => {
            links.outbound[at].may_resume = false;
            lifecycle::fail(links, *link, LinkError::Closed, queues.now);
            return Ok(None);
        }
        Next::Hole(hole) if !is_in_flight => {
            losses::give_up(links, store, at, &hole)?;
            None
        }
        Next::Hole(_) | Next::Message(_) => return Ok(None),
    };
    links.outbound[at].next_entry = search.entry;
    links.outbound[at].may_resume |= found.is_some();
    Ok(found)
}

/// How far [`Node::replay_to`](crate::Node::replay_to) has got. Start from the default.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ReplayProgress {
    /// How many messages have been queued again.
    pub queued: u64,
    /// How many were left out because their time had run out.
    pub expired: u64,
    /// How many were left out because they are no longer kept, as far as the node still knows of them.
    pub gone: u64,
    /// The number of the next entry, and of the next message in it.
    entry: u64,
    message: u64,
    /// The entry at which to stop, once the replay has begun.
    end: Option<u64>,
}

/// Stages copies of the messages that were delivered to a node since a time of day, whether that is
/// a peer or lies beyond one. The copies join their queues as any message does.
pub(crate) fn copy_delivered(
    links: &mut Links,
    queues: &mut Queues,
    store: &mut Store,
    (node, since_ms): (&NodeName, u64),
    progress: &mut ReplayProgress,
) -> Result<(), Error> {
    if require(&mut links.optional.delivery_log)?.reach(store)?.is_none() {
        return Ok(());
    }
    let tail = store.open_lane(crate::ids::LaneId::DELIVERIES)?.tail();
    let end = *progress.end.get_or_insert(tail);
    let peer = links.peers.named(node.as_str());
    let hop = links.peers.toward(node);
    while let Some(entry) = Entry::first_from(store, progress.entry)?
        && entry.number() < end
    {
        queues.budget.spend()?;
        if entry.number() > progress.entry {
            progress.message = 0;
        }
        progress.entry = entry.number();
        let number = progress.message.max(entry.run.first);
        let is_direct = Some(entry.run.peer) == peer;
        let is_recent = queues.timeline.wall_time(entry.at).is_none_or(|ms| ms >= since_ms);
        let is_reports = queues.catalogue.holds_reports(entry.run.lane);
        if number > entry.last
            || !is_recent
            || is_reports
            || !is_direct && Some(entry.run.peer) != hop
        {
            progress.entry += 1;
            progress.message = 0;
            continue;
        }
        match entry.load(store, number)? {
            None => progress.gone += u64::from(is_direct),
            Some(location) => {
                let mut buffer = [0; ENVELOPE_BYTES_MAX];
                let encoded = store.copy_envelope(&location, &mut buffer)?;
                let envelope = Envelope::decode(encoded)?;
                // A message counts from its first delivery, and not from that of an earlier copy.
                let is_copy = Envelope::is_replayed(encoded);
                if is_copy || !is_direct && envelope.node != node.as_str() {
                    // The message is not one of those that were asked for.
                } else if has_expired(queues, store, &location) {
                    progress.expired += 1;
                } else {
                    let class = LaneClass::recoverable(entry.run.lane.priority());
                    moving::queue_again(queues, store, links, &location, &envelope, class)?;
                    progress.queued += 1;
                }
            }
        }
        progress.message = number + 1;
    }
    Ok(())
}
