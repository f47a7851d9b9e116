//! Filling the host's buffer with frames: answers first, then messages by priority.

use super::frame::{
    self, Data, FRAME_BYTES_MIN, FRAMING_BYTES, Frame, HELLO_SEED, Hello, PREFIX_BYTES,
    PROTOCOL_VERSION, Progress, Terms,
};
use super::session::Reply;
use super::{Below, LinkId, Links, PeerId, Rider, Trouble, inbound};
use crate::full::FULL;
use crate::queue::{Envelope, Outcome, Queues};
use crate::store::{ENVELOPE_BYTES_MAX, Label, PRIORITIES, Place};
use crate::{Encoding, Error, Reason};

/// How many frames a lane sends before the others of its priority have a turn.
const BURST_FRAMES: usize = 64;

const RIDER_BYTES_MAX: usize = 4096;

/// What became of an attempt to transmit from a lane.
enum Sent {
    Frame(usize),
    /// Messages were given up, and the lane may have more.
    PassedOver,
    /// The lane has nothing that can go now.
    Nothing,
    /// The buffer or the window is full.
    NoRoom,
}

impl<'a> Links<'a> {
    pub fn transmit(
        &mut self,
        id: LinkId,
        out: &mut [u8],
        queues: &mut Queues<'a>,
        rider: &mut impl Rider,
    ) -> Result<usize, Error> {
        #[cfg(feature = "keys")]
        if let link = self.link(id)
            && link.tunnel.is_on()
            && link.awake
            && link.failure.is_none()
        {
            return self.transmit_sealed(id, out, queues, rider);
        }
        self.transmit_frames(id, out, queues, rider)
    }

    #[cfg_attr(not(feature = "keys"), inline(always))]
    pub(super) fn transmit_frames(
        &mut self,
        id: LinkId,
        out: &mut [u8],
        queues: &mut Queues<'a>,
        rider: &mut impl Rider,
    ) -> Result<usize, Error> {
        let link = self.link(id);
        if !link.awake || link.failure.is_some() || link.options.is_none() {
            return Ok(0);
        }
        queues.store.disk.healthy()?;
        let mut used = 0;
        loop {
            if queues.store.has_staged()
                || self.unlogged.is_some()
                || out.len() - used < FRAME_BYTES_MIN
            {
                return Ok(used);
            }
            match self.transmit_control(id, &mut out[used..], queues) {
                0 => break,
                bytes => used += bytes,
            }
        }
        let Some(peer) = self.peer_on(id) else {
            self.link(id).awake = false;
            return Ok(used);
        };
        if cfg!(feature = "directory") {
            used += self.transmit_rider(id, peer, &mut out[used..], queues, rider);
        }
        self.session(id).buffer_fresh = used == 0;
        match self.transmit_messages(id, peer, out, &mut used, queues) {
            Ok(()) | Err(Error::Busy | Error::StoreFull) => Ok(used),
            Err(error) => Err(error),
        }
    }

    /// These frames are outside the window, so only a few go in each call, ahead of messages.
    fn transmit_rider<R: Rider>(
        &mut self,
        id: LinkId,
        peer: PeerId,
        out: &mut [u8],
        queues: &mut Queues<'a>,
        rider: &mut R,
    ) -> usize {
        let (frame_bytes, mut used) = (self.session(id).terms.frame_bytes as usize, 0);
        while let room = frame_bytes.min(out.len() - used).saturating_sub(FRAMING_BYTES + 1)
            && room >= R::FRAME_BYTES_MIN
            && used < RIDER_BYTES_MAX
        {
            let is_first = !core::mem::replace(&mut *self.session(id).has_ridden, true);
            let body = &mut out[used + PREFIX_BYTES + 1..][..room];
            let length @ 1.. = rider.give(peer, is_first, body, &mut Below { queues, links: self })
            else {
                break;
            };
            out[used + PREFIX_BYTES] = frame::RIDER;
            used += self.seal(id, &mut out[used..], length + 1, queues);
        }
        used
    }

    /// Whether the link owes its peer an answer.
    pub fn owes_answer(&self) -> bool {
        self.links[..self.links_used].iter().any(|link| {
            let session = &link.session;
            session.acks_due
                || session.consumed != session.reported
                || !session.replies.is_empty()
                || FULL && session.pong_due && session.exchange.told_backlog
        })
    }

    fn put(&mut self, id: LinkId, out: &mut [u8], frame: &Frame, queues: &Queues) -> usize {
        frame::begin(out, frame).map_or(0, |length| self.seal(id, out, length, queues))
    }

    fn seal(&mut self, id: LinkId, out: &mut [u8], length: usize, queues: &Queues) -> usize {
        let link = self.link(id);
        let seed = link.seed(true);
        link.session.frames_sent = link.session.frames_sent.wrapping_add(1);
        frame::finish(out, length, seed, &queues.store.disk)
    }

    /// Writes the most pressing frame that is not a message, if there is one.
    fn transmit_control(&mut self, id: LinkId, out: &mut [u8], queues: &mut Queues) -> usize {
        let anchor = self.vouched_anchor();
        #[cfg(feature = "keys")]
        let invitation = self.session(id).hello_due.then(|| self.invitation_for(id)).flatten();
        let link = self.link(id);
        let frame_bytes = link.frame_bytes();
        let (options, session) = (link.options.unwrap_or_default(), &mut link.session);
        if core::mem::take(&mut session.hello_due) {
            let terms = Terms {
                frame_bytes: frame_bytes as u32,
                window_bytes: options.window_bytes,
                body_bytes: queues.body_bytes_max,
                keep_alive_ms: options.keep_alive_ms,
            };
            let (name, lineage) = (queues.tables.name.as_str(), queues.store.lineage);
            let hello = Hello {
                version: PROTOCOL_VERSION,
                nonce: link.nonce,
                echo: session.theirs,
                name,
                lineage,
                terms,
                time_ms: anchor.map_or(0, |anchor| anchor + queues.now),
            };
            let length = frame::begin(out, &Frame::Hello(hello));
            #[cfg(feature = "keys")]
            let length = length.and_then(|length| {
                Some(
                    length + crate::encode::encode(&invitation, &mut out[PREFIX_BYTES + length..])?,
                )
            });
            let disk = &queues.store.disk;
            return length.map_or(0, |length| frame::finish(out, length, HELLO_SEED, disk));
        }
        if let Some(error) = session.goodbye {
            let bytes = self.put(id, out, &Frame::Goodbye { code: error as u8 }, queues);
            self.fail(id, error, queues.now);
            return bytes;
        }
        let Some(peer) = session.peer else { return 0 };
        let Some(frame) = self.next_answer(id, peer, queues) else { return 0 };
        let Some(length) = frame::begin(out, &frame) else { return 0 };
        let length = self.add_report(id, peer, &frame, out, length, queues);
        let length = if FULL { self.add_chain(peer, &frame, out, length, queues) } else { length };
        self.seal(id, out, length, queues)
    }

    fn next_answer(&mut self, id: LinkId, peer: PeerId, queues: &Queues) -> Option<Frame<'static>> {
        let anchor = self.vouched_anchor();
        let session = &mut self.links[usize::from(id.0)].session;
        if let Some(lane) = session.announce_from.take()
            && let Some(stream) = self.inbound[self.inbound.span(inbound::keys(peer, lane))].first()
        {
            session.announce_from = Some(stream.lane + 1);
            let (lane, epoch, number) = (stream.lane, stream.epoch, stream.number);
            return Some(Frame::Position { lane, epoch, number, reclaim: session.ready_sent });
        }
        if !core::mem::replace(&mut session.ready_sent, true) {
            let partial = self.peers.find(peer)?.partial.as_ref().map(|partial| partial.progress);
            session.continuing = partial.is_some();
            return Some(Frame::Ready { partial });
        }
        let consumed = session.consumed;
        if session.acks_due {
            let streams = self.inbound.span(inbound::keys(peer, 0));
            if let Some(stream) = self.inbound[streams]
                .iter_mut()
                .find(|stream| stream.ack_due && stream.epoch == session.epoch)
            {
                (stream.ack_due, session.reported) = (false, consumed);
                let commits = queues.store.lineage.epoch().commits;
                return Some(Frame::Ack {
                    lane: stream.lane,
                    number: stream.number,
                    consumed,
                    commits,
                });
            }
            session.acks_due = false;
        }
        Some(match session.replies.pop_front() {
            Some(Reply::Refuse(refusal)) => Frame::Refuse(refusal),
            Some(Reply::Close { lane }) => Frame::Close { lane },
            None if core::mem::replace(&mut session.reported, consumed) != consumed => {
                Frame::Credit { consumed }
            }
            None if core::mem::take(&mut session.pong_due) => Frame::Pong,
            None if core::mem::take(&mut session.ping_due) => Frame::Ping,
            None if core::mem::take(&mut session.time_due) => {
                Frame::Time { time_ms: anchor? + queues.now }
            }
            None => return None,
        })
    }

    fn transmit_messages(
        &mut self,
        id: LinkId,
        peer: PeerId,
        out: &mut [u8],
        used: &mut usize,
        queues: &mut Queues,
    ) -> Result<(), Error> {
        queues.await_short_transactions()?;
        // Each pass goes down the priorities, and round the lanes of each from where it left off.
        let mut passed = 0;
        let last_lane = self.session(id).last_lane;
        let rank = |lane: u32| {
            u64::from(PRIORITIES - lane % PRIORITIES) << 32
                | u64::from(lane.wrapping_sub(last_lane).wrapping_sub(1))
        };
        let mut again = None;
        loop {
            let ready = self
                .outbound
                .iter()
                .enumerate()
                .filter(|(_, outbound)| outbound.hop == peer && rank(outbound.lane) > passed);
            let next = ready
                .min_by_key(|(_, outbound)| rank(outbound.lane))
                .map(|(at, outbound)| (at, outbound.lane));
            // A priority with more to send has another round before any lower one has a turn.
            if let Some(priority) = again
                .take_if(|priority| next.is_none_or(|(_, lane)| lane % PRIORITIES != *priority))
            {
                passed = (u64::from(PRIORITIES - priority) << 32) - 1;
                continue;
            }
            let Some((at, lane)) = next else { break };
            passed = rank(lane);
            for frames in 1.. {
                match self.transmit_from(id, peer, at, &mut out[*used..], queues)? {
                    Sent::Frame(bytes) => {
                        (*used, self.session(id).last_lane) = (*used + bytes, lane)
                    }
                    Sent::PassedOver => {}
                    Sent::Nothing => break,
                    Sent::NoRoom => return Ok(()),
                }
                // Nothing in a sealed record is credited until all of it has come, so one that
                // filled the window would leave the line idle for a round trip.
                #[cfg(feature = "keys")]
                if FULL
                    && let link = self.link(id)
                    && link.tunnel.is_on()
                    && *used >= link.session.pace.window_bytes as usize / 8
                {
                    return Ok(());
                }
                if frames == BURST_FRAMES {
                    again = Some(lane % PRIORITIES);
                    break;
                }
            }
        }
        let sending = self.session(id).sending;
        if sending.is_some_and(|sending| {
            self.outbound.find(sending.lane).is_none_or(|outbound| outbound.hop != peer)
        }) {
            *used += self.abandon(id, &mut out[*used..], queues);
        }
        // A lane may have stood aside for a message that has just been finished.
        self.link(id).awake = *used > 0 || queues.store.has_staged();
        Ok(())
    }

    /// Gives up the message that is part-way out. If the lane lives on, the session ends instead,
    /// because the peer would take the message for settled.
    fn abandon(&mut self, id: LinkId, out: &mut [u8], queues: &Queues) -> usize {
        let Some(Progress { lane, number, .. }) = self.session(id).sending else { return 0 };
        if queues.store.has_staged() {
            return 0;
        }
        if queues.store.is_live(Label { lane, number }) {
            self.fail(id, super::LinkError::Closed, queues.now);
            return 0;
        }
        let bytes = self.put(id, out, &Frame::Abandon, queues);
        if bytes > 0 {
            self.session(id).sending = None;
        }
        bytes
    }

    fn transmit_from(
        &mut self,
        id: LinkId,
        peer: PeerId,
        at: usize,
        out: &mut [u8],
        queues: &mut Queues,
    ) -> Result<Sent, Error> {
        let paused = FULL && self.peers.find(peer).is_some_and(|peer| peer.policy().paused);
        let (outbound, session) = (self.outbound[at], self.session(id));
        let sending = session.sending.filter(|sending| sending.lane == outbound.lane);
        let (terms, in_flight) = (session.terms, session.sent.wrapping_sub(session.credited));
        let frame_bytes = (terms.frame_bytes.min(terms.window_bytes) as usize).max(FRAME_BYTES_MIN);
        let paced = if FULL { session.pace.window_bytes } else { u32::MAX };
        let credit = match in_flight {
            0 => frame_bytes,
            _ => terms.window_bytes.min(paced).saturating_sub(in_flight) as usize,
        };
        if out.len() < FRAME_BYTES_MIN || queues.store.has_staged() {
            return Ok(Sent::NoRoom);
        }
        if !outbound.has_custody(queues) || sending.is_none() && (paused || outbound.is_held_back())
        {
            return Ok(Sent::Nothing);
        }
        let place = match sending {
            Some(Progress { lane, number, .. }) => {
                match queues.store.find_exact(Label { lane, number })? {
                    Some(place) if self.session(id).checked || queues.store.load(&place)? => place,
                    _ => {
                        let bytes = self.abandon(id, out, queues);
                        return Ok(if bytes == 0 { Sent::NoRoom } else { Sent::Frame(bytes) });
                    }
                }
            }
            None => match queues.next_available(outbound.lane)? {
                Some((place, _)) => place,
                None => return Ok(Sent::Nothing),
            },
        };
        // This only saves bandwidth, since the peer would refuse it.
        if place.footprint.body_bytes > terms.body_bytes && !queues.holds_history(outbound.lane) {
            // With all that follow it, so that one commit does for them.
            let mut next = Some(place);
            while let Some(place) =
                next.filter(|place| place.footprint.body_bytes > terms.body_bytes)
            {
                queues.budget.spend()?;
                queues.depart(&place, Outcome::Dead(Reason::TooLarge))?;
                let trouble = Trouble::DeadLetter(Reason::TooLarge);
                self.note_trouble(peer, trouble, outbound.lane, queues.now);
                next = queues.next_available(outbound.lane)?.map(|(place, _)| place);
            }
            return Ok(Sent::PassedOver);
        }
        // What was expired on the way must be durable before the peer hears it passed over.
        if queues.store.has_staged() {
            return Ok(Sent::NoRoom);
        }

        let Some(allowed) = self.allowance(peer, queues.now) else { return Ok(Sent::NoRoom) };
        let offset = sending.map_or(0, |sending| sending.offset);
        let head = match sending {
            Some(_) => frame::begin(out, &Frame::More).ok_or(Error::Malformed(Encoding::Frame))?,
            None => self.begin_data(peer, &place, outbound.previous, out, queues)?,
        };
        let remaining = (place.footprint.body_bytes - offset) as usize;
        let mut wanted = (FRAMING_BYTES + head + remaining).min(frame_bytes);
        // Small fragments let others in, but only one message at a time can be in fragments.
        if FULL
            && (sending.is_some() || wanted > paced as usize && self.session(id).sending.is_none())
        {
            wanted = wanted.min(paced as usize / 4);
        }
        if FULL && (sending.is_some() || self.session(id).sending.is_none()) {
            wanted = wanted.min(allowed);
        }
        // Cutting a frame short is for a buffer that could never hold it, not one that is filling.
        let size =
            if wanted > out.len() && self.session(id).buffer_fresh { out.len() } else { wanted };
        if size > out.len() || size > credit {
            if FULL {
                self.session(id).pace.limiting |= size > credit;
            }
            return Ok(Sent::NoRoom);
        }
        let chunk = size - FRAMING_BYTES - head;
        if chunk < remaining && sending.is_none() && self.session(id).sending.is_some() {
            return Ok(Sent::Nothing);
        }
        queues.store.read_body(&place, offset, &mut out[PREFIX_BYTES + head..][..chunk])?;
        let Label { lane, number } = place.label();
        queues.handed_out(place.label())?;
        self.outbound[at].previous = number;
        let link = self.link(id);
        if in_flight == 0 && !link.pinged {
            link.quiet_since = queues.now;
        }
        let session = &mut link.session;
        if chunk < remaining || sending.is_some() {
            let progress = Progress { lane, number, offset: offset + chunk as u32 };
            (session.sending, session.checked) =
                (Some(progress).filter(|_| chunk < remaining), true);
        }
        (session.sent, session.buffer_fresh) = (session.sent.wrapping_add(size as u32), false);
        if FULL {
            session.pace.transmitted(session.sent, session.credited, queues.now);
            self.charge(peer, size, queues.now);
        }
        Ok(Sent::Frame(self.seal(id, out, head + chunk, queues)))
    }

    /// Writes the start of the first frame of a message that was just loaded.
    fn begin_data(
        &self,
        peer: PeerId,
        place: &Place,
        previous: u64,
        out: &mut [u8],
        queues: &Queues,
    ) -> Result<usize, Error> {
        let mut stored = Envelope::decode(queues.store.envelope(place))?;
        stored.keep_if_leapt(&queues.tables.timeline);
        let is_for_peer =
            self.peers.find(peer).is_some_and(|peer| peer.name.as_str() == stored.node);
        let envelope = Envelope {
            arrived: 0,
            lifetime: stored.deadline(&queues.tables.timeline).remaining(queues.now),
            node: if is_for_peer { "" } else { stored.node },
            ..stored
        };
        let (Label { lane, number }, mut buffer) = (place.label(), [0; ENVELOPE_BYTES_MAX]);
        let data = Data {
            lane,
            number,
            gap: if previous == 0 { 0 } else { number - previous },
            commits: queues.store.lineage.epoch().commits,
            body_bytes: place.footprint.body_bytes,
            envelope: envelope.encode(&mut buffer)?,
        };
        frame::begin(out, &Frame::Data(data)).ok_or(Error::Malformed(Encoding::Frame))
    }
}
