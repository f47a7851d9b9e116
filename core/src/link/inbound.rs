//! The receiving end of streams.
//!
//! A message is next when `predecessor <= last accepted < number`, which lets the sender skip what
//! expired. A refusal breaks that chain, so all that is in flight behind it is ignored, and each
//! pass over a lane draws at most one refusal.

use core::ops::Range;

use serde::{Deserialize, Serialize};

use super::frame::{Data, Progress, Refusal};
use super::session::Reply;
use super::{LinkId, Links, PeerId, Record, Trouble};
use crate::deadline::Deadline;
use crate::full::{FULL, Full};
use crate::queue::{Envelope, Queues, Router, Way};
use crate::store::{LANES_PER_QUEUE, OPERATION_BYTES, PRIORITIES, section};
use crate::table::Keyed;
use crate::{Encoding, Error, Limit, NodeName, QueueName, Reason, Upload};

/// A message that has crossed this many links and is still not there is going round a loop.
const HOPS_MAX: u8 = 15;
/// How long part of a message is kept for a peer that has stopped sending it.
const PARTIAL_MS_MAX: u64 = 600_000;

/// Room for the position of one incoming stream. It is kept until the sender closes the stream,
/// which it is asked to do when the room runs out.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Inbound {
    pub(crate) peer: PeerId,
    pub(crate) lane: u32,
    pub(super) epoch: u64,
    pub(crate) number: u64,
    #[serde(skip)]
    pub(super) ack_due: bool,
}

impl Keyed for Inbound {
    const LIMIT: Limit = Limit::Inbound;

    fn key(&self) -> u64 {
        key(self.peer, self.lane)
    }
}

pub(super) fn key(peer: PeerId, lane: u32) -> u64 {
    u64::from(peer) << 32 | u64::from(lane)
}

/// The keys of a peer's streams from `lane` on.
pub(super) fn keys(peer: PeerId, lane: u32) -> Range<u64> {
    key(peer, lane)..key(peer, u32::MAX)
}

/// The one message of a peer that is part-way in. It outlives a session, but not the peer's epoch.
pub(super) struct Partial {
    pub progress: Progress,
    upload: Upload,
    uses_reserve: bool,
    touched: u64,
}

/// The code with which to refuse a message, or an error that is not about the message.
fn refusal_code(error: Error) -> Result<u8, Error> {
    match error {
        Error::UnknownQueue | Error::WrongQueue => Ok(Reason::UnknownQueue as u8),
        Error::TooLarge => Ok(Reason::TooLarge as u8),
        Error::QueueFull => Ok(Refusal::QUEUE_FULL),
        Error::PeerFull => Ok(Refusal::BACKLOG_FULL),
        Error::NodeFull => Ok(Refusal::NODE_FULL),
        Error::StoreFull | Error::Limit(_) | Error::Gone => Ok(Refusal::NODE_FULL),
        other => Err(other),
    }
}

impl Links<'_> {
    fn last_accepted(&mut self, id: LinkId, peer: PeerId, lane: u32) -> u64 {
        let epoch = self.session(id).epoch;
        self.inbound
            .find(key(peer, lane))
            .filter(|stream| stream.epoch == epoch)
            .map_or(0, |stream| stream.number)
    }

    pub(super) fn take_data(
        &mut self,
        id: LinkId,
        peer: PeerId,
        data: &Data,
        chunk: &[u8],
        queues: &mut Queues,
    ) -> Result<(), Error> {
        let (Data { lane, number, gap, .. }, whole) =
            (*data, chunk.len() == data.body_bytes as usize);
        let predecessor = if gap == 0 {
            0
        } else {
            number.checked_sub(gap).ok_or(Error::Malformed(Encoding::Frame))?
        };
        if chunk.len() > data.body_bytes as usize
            || lane == u32::MAX
            || !self.session(id).ready_sent
        {
            return Err(Error::Malformed(Encoding::Frame));
        }
        queues.store.reserve(OPERATION_BYTES)?;
        self.sight(peer, data.commits);
        if !whole {
            self.session(id).continuing = false;
            self.drop_partial(peer, queues);
        }
        let accepted = self.last_accepted(id, peer, lane);
        if let Some(stream) = self.inbound.find_mut(key(peer, lane)).filter(|_| number <= accepted)
        {
            stream.ack_due = true;
            self.session(id).acks_due = true;
        }
        let Some(Reply::Refuse(open)) =
            self.session(id).replies.back().copied().filter(|_| predecessor > accepted)
        else {
            if (predecessor..number).contains(&accepted)
                && let Some(code) = self.take_message(id, peer, data, Some(chunk), queues)?
            {
                self.refuse(id, Refusal { lane, accepted, through: number, code });
            }
            return Ok(());
        };
        // A refusal that has not gone out yet grows to cover those that share its fate.
        if (open.lane, open.through) == (lane, predecessor)
            && open.code < Refusal::FOR_NOW
            && self.take_message(id, peer, data, None, queues)? == Some(open.code)
        {
            self.session(id).replies.pop_back();
            self.refuse(id, Refusal { through: number, ..open });
        }
        Ok(())
    }

    fn refuse(&mut self, id: LinkId, refusal: Refusal) {
        if FULL {
            self.session(id).exchange.has_refused = true;
        }
        let _ = self.session(id).replies.push_back(Reply::Refuse(refusal));
    }

    /// Returns the code if it is refused. Without a `chunk`, only finds out whether it would be.
    fn take_message(
        &mut self,
        id: LinkId,
        peer: PeerId,
        data: &Data,
        chunk: Option<&[u8]>,
        queues: &mut Queues,
    ) -> Result<Option<u8>, Error> {
        let sent = Envelope::decode(data.envelope)?;
        let sender = self.peers.find(peer).ok_or(Error::Malformed(Encoding::Frame))?.name.clone();
        let is_name = |text: &str| text.is_empty() || NodeName::is_canonical(text);
        if !is_name(sent.origin)
            || !is_name(sent.node)
            || QueueName::unchecked(sent.queue).is_none()
        {
            return Err(Error::Malformed(Encoding::Frame));
        }
        #[cfg(feature = "keys")]
        if let Some(denial) = self.session(id).denial {
            self.note_trouble(peer, denial, 0, queues.now);
            if sent.target().is_history() {
                self.note_refused(peer, denial, queues.now);
            }
            return Ok(Some(Reason::Forbidden as u8));
        }
        let mut envelope = Envelope {
            arrived: queues.now,
            hops: sent.hops.saturating_add(1),
            origin: if sent.origin.is_empty() { sender.as_str() } else { sent.origin },
            node: if sent.node == queues.tables.name.as_str() { "" } else { sent.node },
            ..sent
        };
        envelope.grant_reprieve();
        let target = envelope.target();
        let relays = crate::HUB && self.relay;
        if !target.is_local() && (!relays || envelope.hops >= HOPS_MAX) {
            return Ok(Some(if relays { Reason::RoutingLoop } else { Reason::NoRoute } as u8));
        }
        let result = match chunk {
            Some(chunk) => self.store_message(id, peer, data, &envelope, chunk, queues),
            None if target.is_local() => queues.look_up(target).and_then(|queue| {
                queues.ordinary(queue)?;
                queues.check_size(queue, data.body_bytes as usize)
            }),
            None => Ok(()),
        };
        let code = result.err().map(refusal_code).transpose()?;
        if FULL && code.is_some_and(|code| code >= Refusal::FOR_NOW) {
            let hop = queues.look_up(target).ok().and_then(|queue| self.hop_of(queue));
            if hop == Some(peer) && self.is_refused_by(peer, queues) {
                // Each would hand it back to the other, and neither has room for it to use up its hops.
                return Ok(Some(Reason::RoutingLoop as u8));
            }
            self.note_refused(peer, Trouble::NoRoomHere, queues.now);
            self.peers.find_mut(peer).ok_or(Error::Malformed(Encoding::Frame))?.watch.refused_for =
                hop;
        }
        Ok(code)
    }

    /// Notes why a message that the peer will offer again has been refused.
    fn note_refused(&mut self, peer: PeerId, cause: Trouble, now: u64) {
        if FULL && let Some(peer) = self.peers.find_mut(peer) {
            peer.watch.refused = Some((cause, now));
        }
    }

    /// What the queues need to know of a peer's message for `lane`.
    #[inline(always)]
    fn way_in(&self, lane: u32, uses_reserve: bool, queues: &Queues) -> Full<Way> {
        Full::new(|| Way { uses_reserve, ..*self.way(lane, queues) })
    }

    fn store_message(
        &mut self,
        id: LinkId,
        peer: PeerId,
        data: &Data,
        envelope: &Envelope,
        chunk: &[u8],
        queues: &mut Queues,
    ) -> Result<(), Error> {
        let is_express = self.is_volatile(data.lane) && !envelope.target().is_history();
        let offset = data.lane % if is_express { LANES_PER_QUEUE } else { PRIORITIES };
        #[cfg(feature = "history")]
        if FULL
            && self.is_database_stalled
            && offset != super::HISTORY_NOTES_LANE
            && queues.onward.ends_here(envelope)
        {
            return Err(Error::NodeFull);
        }
        let lane = self.lane_for(envelope.target(), offset, queues)?;
        self.check_stream_room(peer, data.lane, queues)?;
        let uses_reserve = FULL && self.may_use_reserve(peer, lane, data.body_bytes, queues);
        let way = self.way_in(lane, uses_reserve, queues);
        if chunk.len() == data.body_bytes as usize {
            queues.enqueue(lane, envelope, [&[], chunk], None, &way)?;
            self.count_received(id, peer, queues.now);
            return self.accept(id, peer, data.lane, data.number, queues);
        }
        let mut upload = queues.begin_upload(lane, envelope, data.body_bytes, None, &way)?;
        queues.store.write_draft(&mut upload.draft, chunk)?;
        let progress =
            Progress { lane: data.lane, number: data.number, offset: chunk.len() as u32 };
        self.peers.find_mut(peer).ok_or(Error::Malformed(Encoding::Frame))?.partial =
            Some(Partial { progress, upload, uses_reserve, touched: queues.now });
        self.session(id).continuing = true;
        self.partials_until.tighten(Deadline::at(queues.now + PARTIAL_MS_MAX));
        Ok(())
    }

    /// When there is no room for a new stream, asks every peer to close those it can.
    fn check_stream_room(
        &mut self,
        peer: PeerId,
        lane: u32,
        queues: &mut Queues,
    ) -> Result<(), Error> {
        if !self.inbound.is_full() || self.inbound.find(key(peer, lane)).is_some() {
            return Ok(());
        }
        if FULL && self.forget_one(|peer| peer.policy().removed, queues)? {
            return Err(Error::Busy);
        }
        for link in self.links[..self.links_used].iter_mut().filter(|link| link.session.ready_sent)
        {
            (link.session.announce_from, link.awake) = (Some(0), true);
        }
        Err(Error::Limit(Limit::Inbound))
    }

    pub(super) fn take_more(
        &mut self,
        id: LinkId,
        peer: PeerId,
        chunk: &[u8],
        queues: &mut Queues,
    ) -> Result<(), Error> {
        if !self.session(id).continuing {
            return Ok(());
        }
        queues.store.reserve(OPERATION_BYTES)?;
        let slot = &mut self.peers.find_mut(peer).ok_or(Error::Malformed(Encoding::Frame))?.partial;
        let mut partial = slot.take().ok_or(Error::Malformed(Encoding::Frame))?;
        let Progress { lane, number, .. } = partial.progress;
        let last = chunk.len() == partial.upload.draft.remaining_bytes as usize;
        let way = self.way_in(partial.upload.lane, partial.uses_reserve, queues);
        let mut result = Ok(());
        if last {
            result = self
                .check_stream_room(peer, lane, queues)
                .and_then(|()| queues.reserve_finish(&partial.upload, &way));
        }
        result = result.and_then(|()| queues.store.write_draft(&mut partial.upload.draft, chunk));
        if result.is_ok() {
            (partial.progress.offset, partial.touched) =
                (partial.progress.offset + chunk.len() as u32, queues.now);
            self.progressed(peer, queues.now);
            if FULL && let Some(peer) = self.peers.find_mut(peer) {
                peer.watch.moved_at = queues.now;
            }
        }
        if result == Err(Error::Busy) || result.is_ok() && !last {
            self.peers.find_mut(peer).ok_or(Error::Malformed(Encoding::Frame))?.partial =
                Some(partial);
            return result;
        }
        result = result.and_then(|()| queues.finish_upload(&mut partial.upload, &way));
        queues.store.end_draft(&mut partial.upload.draft);
        self.session(id).continuing = false;
        let Err(error) = result else {
            self.nudge(partial.upload.lane);
            self.count_received(id, peer, queues.now);
            return self.accept(id, peer, lane, number, queues);
        };
        // Only for now, whatever the cause: offered again, it is judged by its first frame.
        let code = if error == Error::Busy { Refusal::NODE_FULL } else { refusal_code(error)? };
        let (code, accepted) = (code.max(Refusal::FOR_NOW), self.last_accepted(id, peer, lane));
        self.refuse(id, Refusal { lane, accepted, through: number, code });
        Ok(())
    }

    pub(super) fn take_abandon(
        &mut self,
        id: LinkId,
        peer: PeerId,
        queues: &mut Queues,
    ) -> Result<(), Error> {
        queues.store.reserve(OPERATION_BYTES)?;
        let continuing = core::mem::take(&mut self.session(id).continuing);
        let Some(Progress { lane, number, .. }) =
            self.drop_partial(peer, queues).filter(|_| continuing)
        else {
            return Ok(());
        };
        if self.check_stream_room(peer, lane, queues).is_ok() {
            return self.accept(id, peer, lane, number, queues);
        }
        self.refuse(id, Refusal { lane, accepted: 0, through: number, code: Refusal::NODE_FULL });
        Ok(())
    }

    pub(super) fn drop_partial(&mut self, peer: PeerId, queues: &mut Queues) -> Option<Progress> {
        let mut partial = self.peers.find_mut(peer)?.partial.take()?;
        queues.store.end_draft(&mut partial.upload.draft);
        Some(partial.progress)
    }

    /// A partial message keeps its file from being reclaimed, so it cannot wait for ever.
    pub(super) fn drop_stale_partials(&mut self, queues: &mut Queues) -> bool {
        if !self.partials_until.fire(queues.now) {
            return false;
        }
        for at in 0..self.peers.len() {
            let peer = &self.peers[at];
            match peer.partial.as_ref().map(|partial| partial.touched + PARTIAL_MS_MAX) {
                Some(until) if until <= queues.now => _ = self.drop_partial(peer.id, queues),
                Some(until) => self.partials_until.tighten(Deadline::at(until)),
                None => {}
            }
        }
        true
    }

    /// Moves a stream's position, in the same commit as the message.
    fn accept(
        &mut self,
        id: LinkId,
        peer: PeerId,
        lane: u32,
        number: u64,
        queues: &mut Queues,
    ) -> Result<(), Error> {
        let stream = Inbound { peer, lane, epoch: self.session(id).epoch, number, ack_due: true };
        if self.unlogged.is_some_and(|unlogged| unlogged.key() != stream.key()) {
            self.flush_position(queues);
        }
        self.inbound.put(stream)?;
        self.unlogged = Some(stream).filter(|_| !self.is_volatile(lane));
        self.session(id).acks_due = true;
        self.progressed(peer, queues.now);
        // A sender that did not resume a partial message has passed over it.
        let partial = self.peers.find(peer).and_then(|peer| peer.partial.as_ref());
        if partial.is_some_and(|partial| partial.progress.lane == lane) {
            self.drop_partial(peer, queues);
        }
        Ok(())
    }

    pub(super) fn flush_position(&mut self, queues: &mut Queues) {
        if let Some(stream) = self.unlogged.take() {
            queues.store.log(section::LINK, &Record::Accepted(stream));
        }
    }

    pub(super) fn take_close(
        &mut self,
        peer: PeerId,
        lane: u32,
        queues: &mut Queues,
    ) -> Result<(), Error> {
        queues.store.reserve(OPERATION_BYTES)?;
        self.flush_position(queues);
        self.stage(queues, &Record::Closed { peer, lane })
    }
}
