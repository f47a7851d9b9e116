//! The sending end of streams: custody, and what the receiver's answers do to a lane.
//!
//! A lane's own `untouched` says how far it may have been transmitted. Messages below that are in
//! doubt: they do not expire or change route until the peer's position settles them.

use serde::{Deserialize, Serialize};

use super::frame::{Progress, Refusal};
use super::session::Reply;
use super::{HISTORY_LANE, LinkId, Links, PeerId, Record, Trouble};
use crate::deadline::Deadline;
use crate::full::{FULL, Full};
use crate::queue::{Outcome, Queues, Target};
use crate::store::{Fate, LANES_PER_QUEUE, Label, OPERATION_BYTES, is_express};
use crate::table::Keyed;
use crate::{Encoding, Error, Event, Limit, NodeName, QueueOptions, Reason};

/// To whom, and under which epoch of ours, a lane may have transmitted.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Custody {
    pub peer: PeerId,
    epoch: u64,
    /// Nothing from this number on was transmitted. `None` while a session may still do so.
    limit: Option<u64>,
}

/// Room for one priority of one outgoing queue. An empty one is retired when the room is needed.
#[derive(Clone, Copy, Default)]
pub struct Outbound {
    pub(super) lane: u32,
    pub(super) custody: Option<Custody>,
    /// The peer that the routes choose.
    pub(super) hop: PeerId,
    /// The number last transmitted since the lane was rewound, or zero.
    pub(super) previous: u64,
    /// Refusals in a row. While there are any, one message at a time tries the way.
    pub(super) refusals: u8,
    /// The cause and the time of the last of them.
    pub(super) refusal: Option<(Trouble, u64)>,
    pub(super) paused_until: Deadline,
    /// When it last got anything across, or its session began.
    pub(super) moved_at: u64,
}

impl Outbound {
    pub(super) fn new(lane: u32) -> Self {
        Self { lane, ..Self::default() }
    }

    pub(super) fn queue(&self) -> u32 {
        self.lane / LANES_PER_QUEUE
    }

    pub(super) fn involves(&self, peer: PeerId) -> bool {
        self.hop == peer || self.is_with(peer)
    }

    fn is_with(&self, peer: PeerId) -> bool {
        self.custody.is_some_and(|custody| custody.peer == peer)
    }

    /// The custody that it must have in order to transmit.
    fn open_custody(&self, queues: &Queues) -> Custody {
        Custody { peer: self.hop, epoch: queues.store.lineage.epoch().id, limit: None }
    }

    pub(super) fn has_custody(&self, queues: &Queues) -> bool {
        self.custody == Some(self.open_custody(queues))
    }

    pub(super) fn is_held_back(&self) -> bool {
        self.paused_until.is_set() || self.refusals > 0 && self.previous != 0
    }
}

impl Keyed for Outbound {
    const LIMIT: Limit = Limit::Outbound;

    fn key(&self) -> u64 {
        self.lane.into()
    }
}

impl Links<'_> {
    /// Completes the tables after recovery. The checkpoints that follow make that durable.
    pub fn settle_in(&mut self, queues: &mut Queues) -> Result<(), Error> {
        self.keeps_express = Full::new(|| queues.store.keeps_express());
        if FULL {
            self.resume_watching(queues.now);
        }
        // Damage may have taken the record of a peer, whose next session is then under another id.
        // No position would ever settle a custody that named the old one.
        self.inbound.retain(|stream| self.peers.find(stream.peer).is_some());
        for outbound in self.outbound.iter_mut() {
            outbound.custody.take_if(|custody| self.peers.find(custody.peer).is_none());
        }
        self.outbound.retain(|outbound| {
            queues.queue_of(outbound.lane).is_ok_and(|queue| queue.is_outgoing())
        });
        for at in 0..queues.store.lanes().len() {
            let (id, tail) = (queues.store.lanes()[at].id, queues.store.lanes()[at].tail);
            if queues.queue_of(id).is_ok_and(|queue| queue.is_outgoing())
                && let Some(custody) =
                    &mut self.outbound.find_or_put(id, || Outbound::new(id))?.custody
            {
                // An express lane is back at its checkpoint, and will use later numbers again.
                let limit = *custody.limit.get_or_insert(tail);
                queues.store.lanes()[at].untouched = if is_express(id) { 0 } else { limit };
            }
        }
        Ok(())
    }

    /// Chooses each lane's next hop. One that finds no room for its peer keeps waiting.
    pub fn reroute(&mut self, queues: &mut Queues) {
        for at in 0..self.outbound.len() {
            let Ok(node) = queues.queue_of(self.outbound[at].lane).map(|queue| queue.node.clone())
            else {
                continue;
            };
            if let Ok(hop) = self.hop_for(&node, queues) {
                self.outbound[at].hop = hop;
            }
        }
        self.custody_stale = true;
    }

    fn hop_for(&mut self, node: &NodeName, queues: &mut Queues) -> Result<PeerId, Error> {
        let name = self.next_hop(node).unwrap_or(node).clone();
        self.ensure_peer(&name, queues)
    }

    /// The lane that is `offset` from the first of the queue for `target`. For a remote one, what it
    /// needs is made on the way.
    pub fn lane_for(
        &mut self,
        target: Target,
        offset: u32,
        queues: &mut Queues,
    ) -> Result<u32, Error> {
        loop {
            match self.try_lane_for(target, offset, queues) {
                Err(Error::Limit(_)) if crate::HUB && self.retire_idle_queue(queues)? => {}
                result => return result,
            }
        }
    }

    fn try_lane_for(
        &mut self,
        target: Target,
        offset: u32,
        queues: &mut Queues,
    ) -> Result<u32, Error> {
        let found = queues.look_up(target).map(|queue| queue * LANES_PER_QUEUE + offset);
        if crate::HISTORY && target.is_local() && target.is_history() {
            let queue = queues.look_up(target);
            let first = queue.or_else(|_| queues.create(target, &QueueOptions::default()))?;
            queues.store.open_lane(first * LANES_PER_QUEUE)?;
            return Ok(queues.store.open_lane(first * LANES_PER_QUEUE + HISTORY_LANE)?.id);
        }
        if target.is_local() {
            // First, so that a message which can never be taken does not wait for a lane.
            queues.ordinary(found? / LANES_PER_QUEUE)?;
            return Ok(queues.store.open_lane(found?)?.id);
        }
        if let Some(outbound) = found.ok().and_then(|lane| self.outbound.find(lane)).copied() {
            self.custody_stale |= !outbound.has_custody(queues) && self.is_connected(outbound.hop);
            self.wake(outbound.hop);
            return Ok(outbound.lane);
        }
        // Checked first, so that a queue made here is never the idle one that is retired for it.
        if self.outbound.is_full() || queues.store.lanes().is_full() {
            return Err(Error::Limit(if self.outbound.is_full() {
                Limit::Outbound
            } else {
                Limit::Lanes
            }));
        }
        let hop = self.hop_for(
            &target.node.parse().map_err(|_| Error::Malformed(Encoding::Frame))?,
            queues,
        )?;
        let lane = found.or_else(|_| {
            Ok::<_, Error>(
                queues.create(target, &QueueOptions::default())? * LANES_PER_QUEUE + offset,
            )
        })?;
        queues.store.open_lane(lane)?;
        self.outbound.put(Outbound { hop, ..Outbound::new(lane) })?;
        self.note_change();
        self.custody_stale = true;
        Ok(lane)
    }

    /// Deletes one empty outgoing queue, and says whether there was one.
    pub fn retire_idle_queue(&mut self, queues: &mut Queues) -> Result<bool, Error> {
        let idle = queues.tables.queues.iter().find(|queue| {
            queue.is_outgoing() && !queue.is_wanted() && queues.account(queue.number).is_settled()
        });
        let Some(queue) = idle.map(|queue| queue.number) else { return Ok(false) };
        self.delete_queue(queue, queues).map(|()| true)
    }

    pub(super) fn delete_queue(&mut self, queue: u32, queues: &mut Queues) -> Result<(), Error> {
        queues.purge(queue, true)?;
        self.stage(queues, &Record::Unbound { queue })
    }

    pub fn wake(&mut self, peer: PeerId) {
        if let Some(link) = self.peers.find(peer).and_then(|peer| peer.link) {
            self.link(link).awake = true;
        }
    }

    /// Gets a lane going after a message was added to it some time after [`Links::lane_for`].
    pub fn nudge(&mut self, lane: u32) {
        if let Some(hop) = self.outbound.find(lane).map(|outbound| outbound.hop) {
            self.custody_stale = true;
            self.wake(hop);
        }
    }

    /// Whether any message waits to be sent, or to be acknowledged.
    pub fn has_backlog(&self, queues: &Queues) -> bool {
        self.outbound
            .iter()
            .any(|outbound| queues.store.lane(outbound.lane).is_some_and(|lane| lane.messages > 0))
    }

    /// Opens custody for lanes that have a session and something to send, and closes it for those
    /// whose session is gone, so that what comes later is not in doubt after a restart.
    pub(super) fn update_custody(&mut self, queues: &mut Queues) -> Result<(), Error> {
        if !self.custody_stale {
            return Ok(());
        }
        for at in 0..self.outbound.len() {
            let outbound = self.outbound[at];
            let Some(lane) = queues.store.lane(outbound.lane) else { continue };
            let link = self.peers.find(outbound.hop).and_then(|peer| peer.link);
            let ready = link.is_some_and(|link| self.peer_on(link).is_some());
            let in_doubt = lane.untouched > lane.floor;
            let custody = match outbound.custody {
                _ if ready
                    && lane.floor < lane.tail
                    && !in_doubt
                    && !outbound.has_custody(queues) =>
                {
                    outbound.open_custody(queues)
                }
                Some(old @ Custody { limit: None, .. }) if !self.is_connected(old.peer) => {
                    Custody { limit: Some(lane.untouched), ..old }
                }
                _ => continue,
            };
            if queues.store.reserve(96).is_err() {
                return Ok(());
            }
            self.stage(queues, &Record::Bound { lane: outbound.lane, custody })?;
            if custody.limit.is_none() {
                self.rewind(at, queues)?;
                self.wake(outbound.hop);
            }
        }
        self.custody_stale = false;
        Ok(())
    }

    /// Starts a lane again from its first message, now that none is in doubt.
    pub(super) fn rewind(&mut self, at: usize, queues: &mut Queues) -> Result<(), Error> {
        queues.store.settle_doubts(self.outbound[at].lane, 0, true)?;
        let lane = queues.store.open_lane(self.outbound[at].lane)?;
        (lane.offered, lane.untouched, self.outbound[at].previous) = (0, 0, 0);
        Ok(())
    }

    /// The position of the lane's entry, if it may have transmitted to `peer` under `epoch`.
    fn in_custody(&self, peer: PeerId, lane: u32, epoch: u64) -> Option<usize> {
        let custody = self.outbound.find(lane)?.custody?;
        ((custody.peer, custody.epoch) == (peer, epoch))
            .then(|| self.outbound.position(lane.into()))
    }

    /// Takes the transmitted messages up to `number` off a lane, and says whether there were any.
    fn dispose(
        lane: u32,
        number: u64,
        outcome: Outcome,
        queues: &mut Queues,
    ) -> Result<bool, Error> {
        let mut any = false;
        while let Some(entry) = queues.store.lane(lane)
            && let end = entry.untouched.min(number.saturating_add(1))
            && entry.floor < end
            && let Some(place) =
                queues.store.find(lane, 0)?.filter(|place| place.label().number < end)
        {
            queues.depart(&place, outcome)?;
            any = true;
        }
        Ok(any)
    }

    /// The peer has the lane's messages up to `number`, as they were numbered in `epoch`.
    pub(super) fn settle(
        &mut self,
        peer: PeerId,
        lane: u32,
        epoch: u64,
        number: u64,
        queues: &mut Queues,
    ) -> Result<(), Error> {
        let Some(at) = self.in_custody(peer, lane, epoch) else { return Ok(()) };
        queues.store.settle_doubts(lane, number, false)?;
        let held = Full::new(|| queues.store.lane(lane).map_or(0, |lane| lane.messages));
        let disposed = Self::dispose(lane, number, Outcome::Forwarded, queues);
        if FULL {
            self.count_sent(peer, lane, *held, queues);
        }
        let any = disposed?;
        let outbound = &mut self.outbound[at];
        if any || (1..=number).contains(&outbound.previous) {
            (outbound.refusals, outbound.moved_at) = (0, queues.now);
            self.custody_stale |= outbound.hop != peer;
            if let Some(peer) = self.peers.find_mut(peer) {
                peer.progress_at = Some(queues.now);
                peer.end_incident(lane);
            }
        }
        Ok(())
    }

    pub(super) fn take_credit(&mut self, id: LinkId, peer: PeerId, consumed: u32, now: u64) {
        let session = self.session(id);
        session.credit(consumed, now);
        if let Some(outbound) =
            session.sending.and_then(|sending| self.outbound.find_mut(sending.lane))
        {
            outbound.moved_at = now;
            self.progressed(peer, now);
        }
    }

    /// Lets the peer forget a stream on which nothing will ever be transmitted twice.
    pub(super) fn consider_closing(
        &mut self,
        id: LinkId,
        peer: PeerId,
        lane: u32,
        asked: bool,
        queues: &Queues,
    ) {
        let empty = queues.store.lane(lane).is_none_or(|lane| lane.messages == 0);
        let sending = self.session(id).sending.is_some_and(|sending| sending.lane == lane);
        match self.outbound.find_mut(lane).filter(|outbound| outbound.involves(peer)) {
            None => {}
            Some(outbound) if asked && empty && !sending => outbound.previous = 0,
            Some(_) => return,
        }
        let _ = self.session(id).replies.push_back(Reply::Close { lane });
    }

    /// The peer has given all its positions, so what they did not settle it does not have.
    pub(super) fn take_ready(
        &mut self,
        id: LinkId,
        peer: PeerId,
        partial: Option<Progress>,
        report: &[u8],
        queues: &mut Queues,
    ) -> Result<(), Error> {
        if self.session(id).ready_received {
            return Err(Error::Malformed(Encoding::Frame));
        }
        let restarted = FULL && self.peers.find(peer).is_some_and(|peer| *peer.restarted);
        for at in 0..self.outbound.len() {
            if self.outbound[at].is_with(peer) {
                let lane = self.outbound[at].lane;
                if restarted && is_express(lane) && !queues.holds_history(lane) {
                    Self::dispose(
                        lane,
                        u64::MAX,
                        Outcome::Gone(Fate::Dropped, Reason::InDoubt),
                        queues,
                    )?;
                }
                self.rewind(at, queues)?;
            }
            if self.outbound[at].hop == peer {
                let outbound = &mut self.outbound[at];
                (outbound.refusals, outbound.paused_until, outbound.moved_at) =
                    (0, Deadline::NEVER, queues.now);
            }
        }
        let epoch = queues.store.lineage.epoch().id;
        if let Some(partial @ Progress { lane, number, offset }) = partial
            && self.in_custody(peer, lane, epoch).is_some_and(|at| self.outbound[at].hop == peer)
            && let Some(first) = queues.store.find(lane, 0)?
            && first.label() == (Label { lane, number })
            && offset < first.footprint.body_bytes
        {
            self.session(id).sending = Some(partial);
        }
        (self.session(id).ready_received, self.link(id).greetings, self.custody_stale) =
            (true, 0, true);
        self.note_change();
        if let Some(entry) = self.peers.find_mut(peer) {
            (entry.failed_dials, entry.restarted) = (0, Full::default());
            entry.end_incident(0);
            if !core::mem::replace(&mut entry.up, true) {
                self.report(Event::PeerUp { peer });
                if FULL {
                    self.begin_catching_up(peer, report, queues);
                }
            }
        }
        Ok(())
    }

    pub(super) fn take_refusal(
        &mut self,
        id: LinkId,
        peer: PeerId,
        refusal: Refusal,
        tail: &[u8],
        queues: &mut Queues,
    ) -> Result<(), Error> {
        let (Refusal { lane, accepted, through, code }, epoch) =
            (refusal, queues.store.lineage.epoch().id);
        let Some(at) = self.in_custody(peer, lane, epoch) else { return Ok(()) };
        queues.store.reserve(OPERATION_BYTES)?;
        self.settle(peer, lane, epoch, accepted, queues)?;
        let reason = (code < Refusal::FOR_NOW).then(|| Reason::from_code(code));
        // History is never a dead letter. It waits until the cause is put right, or it is purged.
        let (held, reason) =
            if queues.holds_history(lane) { (reason, None) } else { (None, reason) };
        let disposed =
            match reason.map(|it| Self::dispose(lane, through, Outcome::Dead(it), queues)) {
                None | Some(Err(Error::StoreFull)) => false,
                Some(result) => result.map(|_| true)?,
            };
        self.rewind(at, queues)?;
        let session = self.session(id);
        session.sending = session.sending.filter(|sending| sending.lane != lane);
        let refusals = if disposed { 0 } else { self.outbound[at].refusals.saturating_add(1) };
        let paused_until =
            Deadline::after(queues.now, (!disposed).then(|| self.back_off(refusals - 1).into()));
        (self.outbound[at].refusals, self.outbound[at].paused_until) = (refusals, paused_until);
        self.resume_at.tighten(paused_until);
        self.custody_stale |= self.outbound[at].hop != peer;
        let cycle = if FULL { self.take_chain(peer, tail, refusals, queues) } else { None };
        let trouble = match (reason, held, cycle, code) {
            (Some(reason), ..) => Trouble::DeadLetter(reason),
            (_, Some(reason), ..) => Trouble::History(reason),
            (_, _, Some(nodes), _) => Trouble::Cycle(nodes),
            (.., Refusal::QUEUE_FULL) => Trouble::QueueFull,
            (.., Refusal::BACKLOG_FULL) => Trouble::BacklogFull,
            _ => Trouble::NodeFull,
        };
        self.outbound[at].refusal = Some((trouble, queues.now));
        if let Some(peer) = self.peers.find_mut(peer) {
            peer.has_refused |= !disposed;
        }
        self.note_trouble(peer, trouble, lane, queues.now);
        Ok(())
    }

    pub(super) fn resume_lanes(&mut self, now: u64) -> bool {
        if !self.resume_at.fire(now) {
            return false;
        }
        for at in 0..self.outbound.len() {
            let outbound = &mut self.outbound[at];
            let (resumed, hop) = (outbound.paused_until.fire(now), outbound.hop);
            self.resume_at.tighten(outbound.paused_until);
            if resumed {
                self.wake(hop);
            }
        }
        true
    }
}
