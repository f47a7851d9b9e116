//! One link: its settings, its present session, its timers, and the reading of its frames.

use heapless::Deque;

use super::frame::{
    self, FRAME_BYTES_MAX, FRAME_BYTES_MIN, FRAMING_BYTES, Frame, Progress, Refusal, Split, Terms,
};
use super::pace::Pace;
use super::report::Exchange;
#[cfg(feature = "keys")]
use super::tunnel::Front;
use super::{Below, Links, PeerId, Rider, Trouble};
use crate::checksum::mix;
use crate::deadline::Deadline;
use crate::full::{FULL, Full};
use crate::queue::Queues;
use crate::{Argument, Encoding, Error, Event, Limit};

/// Names an open link. It may be reused once the link is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct LinkId(pub(super) u16);

/// What the host knows about a byte stream.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LinkOptions {
    /// The peer that was dialled. Any other that answers is refused.
    pub expect: Option<PeerId>,
    /// The line may drop, change or invent bytes, and nobody hangs it up. After an error the link
    /// starts a new session by itself, where otherwise it would fail.
    pub noisy: bool,
    /// How many bytes the host can offer at once, and so the largest frame that the peer may send.
    pub frame_bytes: usize,
    /// How many bytes of messages the peer may send ahead of our answers.
    pub window_bytes: u32,
    /// An idle link is pinged after this much silence. With `full`, a node that answered a call
    /// waits as long as the caller does, since the caller is likelier to pay for each byte.
    pub keep_alive_ms: u32,
    /// How long a ping or a hello may go unanswered. A link that is owed an answer is pinged after
    /// a quarter of this.
    pub timeout_ms: u32,
    /// Nobody but this node's owner can get at it, as with loopback. A peer on it then needs no key,
    /// unless this node has one for it. Without a key of its own, a node trusts every link.
    #[cfg(feature = "keys")]
    pub is_trusted: bool,
    /// The link is trusted, but the other end may be another account of this machine. Unless the
    /// peer is paired, the directory then ignores it, since it could otherwise make itself a user.
    #[cfg(feature = "directory")]
    pub is_other_account: bool,
}

impl Default for LinkOptions {
    fn default() -> Self {
        Self {
            expect: None,
            noisy: false,
            frame_bytes: FRAME_BYTES_MAX,
            window_bytes: 2 << 20,
            keep_alive_ms: 10_000,
            timeout_ms: 10_000,
            #[cfg(feature = "keys")]
            is_trusted: false,
            #[cfg(feature = "directory")]
            is_other_account: false,
        }
    }
}

/// Why a session ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum LinkError {
    #[error("the connection was closed")]
    Closed = 0,
    #[error("nothing was heard from the other side in time")]
    Silent = 1,
    #[error("bytes arrived that are not Postroad's link protocol")]
    Garbled = 2,
    #[error("the node that answered is not the one that was dialled; check its name")]
    WrongNode = 3,
    #[error("both ends have the same name")]
    SameName = 4,
    #[error("another connection between the two nodes took its place")]
    Duplicate = 5,
    #[error("two stores are running under one name; stop or rename one of them")]
    Clone = 6,
    #[error("one side is at its limit of peers")]
    TooManyPeers = 7,
    #[error("one side requires a key, and the other offered none; pair them")]
    #[cfg(feature = "keys")]
    NoKey = 8,
    #[error("one side does not know the other's key; pair them")]
    #[cfg(feature = "keys")]
    UnknownKey = 9,
    #[error("one side has the wrong key: not the one that the other knows it by")]
    #[cfg(feature = "keys")]
    WrongKey = 10,
    #[error("one side has revoked the other's key")]
    #[cfg(feature = "keys")]
    Revoked = 11,
    #[error("the invitation has been used, replaced or withdrawn; make another")]
    #[cfg(feature = "keys")]
    Invitation = 12,
    #[error("a frame failed authentication: it was altered, replayed or damaged")]
    #[cfg(feature = "keys")]
    Tampered = 13,
    #[error("the other side refused the session")]
    Refused = 255,
}

impl LinkError {
    fn from_code(code: u8) -> Self {
        let known = [
            Self::Garbled,
            Self::WrongNode,
            Self::SameName,
            Self::Duplicate,
            Self::Clone,
            Self::TooManyPeers,
            #[cfg(feature = "keys")]
            Self::NoKey,
            #[cfg(feature = "keys")]
            Self::UnknownKey,
            #[cfg(feature = "keys")]
            Self::WrongKey,
            #[cfg(feature = "keys")]
            Self::Revoked,
            #[cfg(feature = "keys")]
            Self::Invitation,
        ];
        known.into_iter().find(|error| *error as u8 == code).unwrap_or(Self::Refused)
    }
}

/// An answer that waits for the next commit.
#[derive(Clone, Copy)]
pub(super) enum Reply {
    Refuse(Refusal),
    Close { lane: u32 },
}

#[derive(Clone, Default)]
pub(super) struct Session {
    /// The other side's nonce, or zero.
    pub theirs: u32,
    pub hello_due: bool,
    /// The other side has echoed our nonce, so frames other than hellos count.
    pub confirmed: bool,
    pub peer: Option<PeerId>,
    /// The peer's epoch.
    pub epoch: u64,
    pub terms: Terms,
    pub frames_sent: u32,
    pub frames_received: u32,
    /// The lane from which positions are still to be given.
    pub announce_from: Option<u32>,
    pub ready_sent: bool,
    pub ready_received: bool,
    /// Bytes of messages sent, and how many of them the peer has consumed. They wrap.
    pub sent: u32,
    pub credited: u32,
    pub pace: Full<Pace>,
    /// Bytes of the peer's messages consumed, and how many of them it has been told of.
    pub consumed: u32,
    pub reported: u32,
    pub acks_due: bool,
    pub ping_due: bool,
    pub pong_due: bool,
    pub time_due: bool,
    pub replies: Deque<Reply, 4>,
    /// The one message that is part-way out.
    pub sending: Option<Progress>,
    /// It has passed its checksum in this session.
    pub checked: bool,
    /// The host's buffer has had no message frame yet in this call.
    pub buffer_fresh: bool,
    /// `More` frames belong to the peer's partial message, and not to one that was refused.
    pub continuing: bool,
    /// The lane that transmitted last, so that lanes of one priority take turns.
    pub last_lane: u32,
    pub goodbye: Option<LinkError>,
    /// The rider has been asked for a message.
    pub has_ridden: Full<bool>,
    pub exchange: Full<Exchange>,
    #[cfg(feature = "keys")]
    pub standing: super::Standing,
    /// Why the message whose first frame is being read may not be taken.
    #[cfg(feature = "keys")]
    pub denial: Option<Trouble>,
}

impl Session {
    #[inline(always)]
    pub fn credit(&mut self, consumed: u32, now: u64) {
        self.credited = consumed;
        if FULL {
            self.pace.credited(consumed, now, self.terms.window_bytes);
        }
    }
}

/// Room for one open link.
#[derive(Default)]
pub struct Link {
    #[cfg(feature = "keys")]
    pub(super) tunnel: super::tunnel::Tunnel,
    #[cfg(feature = "keys")]
    pub(super) rejection: Full<Option<super::Rejection>>,
    /// `None` while the slot is free.
    pub(super) options: Option<LinkOptions>,
    pub(super) nonce: u32,
    /// No hello that echoes the nonce was written before this running time.
    pub(super) nonce_at: u64,
    pub(super) session: Session,
    pub(super) failure: Option<LinkError>,
    /// There may be something to transmit.
    pub(super) awake: bool,
    /// When a byte last came, or we last began to expect one.
    pub(super) quiet_since: u64,
    pub(super) pinged: bool,
    /// Greetings in a row that came to nothing.
    pub(super) greetings: u8,
    /// How many bytes were offered and not consumed last time.
    held: u32,
    /// They are the start of a frame, not frames that had to wait.
    mid_frame: bool,
    /// That frame has been given up on.
    skip_held: bool,
    /// The peer of a session that noise ended, who is not reported down unless the next fails too.
    last_peer: Option<PeerId>,
}

impl Link {
    /// The largest frame that it takes.
    #[inline(always)]
    pub(super) fn frame_bytes(&self) -> usize {
        let offered = self.options.unwrap_or_default().frame_bytes;
        #[cfg(feature = "keys")]
        let offered = offered - usize::from(self.tunnel.is_on()) * super::RECORD_BYTES;
        offered
    }

    pub(super) fn was_dialled(&self) -> bool {
        self.options.is_some_and(|options| options.expect.is_some())
    }

    pub(super) fn seed(&self, outgoing: bool) -> u32 {
        let Session { theirs, frames_sent, frames_received, .. } = self.session;
        if outgoing {
            mix(mix(self.nonce, theirs), frames_sent)
        } else {
            mix(mix(theirs, self.nonce), frames_received)
        }
    }

    /// When silence next calls for a ping, a new greeting, or giving up.
    pub(super) fn deadline(&self) -> Deadline {
        let (Some(options), None, session) = (&self.options, self.failure, &self.session) else {
            return Deadline::NEVER;
        };
        let probe_ms = options.timeout_ms / 4;
        let wait_ms = if options.noisy && !session.confirmed {
            probe_ms
                .saturating_mul(1 << self.greetings.min(8))
                .min(options.keep_alive_ms.max(probe_ms))
        } else if self.pinged || !session.confirmed {
            options.timeout_ms
        } else if session.sent != session.credited || !session.ready_received || self.mid_frame {
            probe_ms
        } else if FULL && options.expect.is_none() {
            options.keep_alive_ms.max(session.terms.keep_alive_ms.saturating_add(probe_ms))
        } else {
            options.keep_alive_ms
        };
        Deadline::at(self.quiet_since + u64::from(wait_ms.max(1)))
    }
}

impl<'a> Links<'a> {
    pub(super) fn link(&mut self, id: LinkId) -> &mut Link {
        &mut self.links[usize::from(id.0)]
    }

    pub(super) fn session(&mut self, id: LinkId) -> &mut Session {
        &mut self.link(id).session
    }

    pub fn failure(&self, id: LinkId) -> Option<LinkError> {
        self.links[usize::from(id.0)].failure
    }

    pub fn peer_on(&self, id: LinkId) -> Option<PeerId> {
        let session = &self.links[usize::from(id.0)].session;
        session.peer.filter(|_| session.ready_received)
    }

    pub fn open(&mut self, options: LinkOptions, now: u64) -> Result<LinkId, Error> {
        if options.frame_bytes < FRAME_BYTES_MIN {
            return Err(Error::Limit(Limit::Buffers));
        }
        #[cfg(feature = "keys")]
        if self.access.own.is_some() && options.frame_bytes < FRAME_BYTES_MIN + super::RECORD_BYTES
        {
            return Err(Error::Limit(Limit::Buffers));
        }
        let free = self.links[..self.links_used].iter().position(|link| link.options.is_none());
        let at = free.unwrap_or(self.links_used);
        let id = u16::try_from(at)
            .ok()
            .filter(|_| at < self.links.len())
            .ok_or(Error::Limit(Limit::Links))?;
        self.links_used = self.links_used.max(at + 1);
        let options =
            LinkOptions { frame_bytes: options.frame_bytes.min(FRAME_BYTES_MAX), ..options };
        // One who answers a call says nothing until the caller has.
        let session =
            Session { hello_due: options.expect.is_some() || options.noisy, ..Session::default() };
        let nonce = self.random();
        self.links[at] = Link {
            options: Some(options),
            nonce,
            nonce_at: now,
            session,
            awake: true,
            quiet_since: now,
            ..Link::default()
        };
        #[cfg(feature = "keys")]
        self.restart_tunnel(LinkId(id));
        Ok(LinkId(id))
    }

    pub fn close(&mut self, id: LinkId, now: u64) {
        if self.link(id).failure.is_none() {
            self.end_session(id, Some(LinkError::Closed), now);
        }
        self.link(id).options = None;
        #[cfg(feature = "keys")]
        self.restart_tunnel(id);
    }

    /// Forgets the session. Its peer, if it had one, is reported down when there is an `error`.
    pub(super) fn end_session(&mut self, id: LinkId, error: Option<LinkError>, now: u64) {
        let link = self.link(id);
        let (attached, expected) =
            (link.session.peer, link.options.and_then(|options| options.expect));
        let concerned = attached.or(link.last_peer).or(expected);
        (link.session, link.pinged, link.awake) = (Session::default(), false, true);
        link.last_peer = concerned.filter(|_| error.is_none());
        self.custody_stale |= attached.is_some();
        attached.into_iter().for_each(|_| self.note_change());
        let Some(peer) = concerned.and_then(|peer| self.peers.find_mut(peer)) else { return };
        peer.link = peer.link.filter(|link| *link != id);
        if let Some(error) =
            error.filter(|error| *error != LinkError::Duplicate && peer.link.is_none())
        {
            let was_up = core::mem::take(&mut peer.up);
            let differs = peer.note(Trouble::Link(error), 0, now);
            let (is_news, peer) = (!FULL || peer.watch.is_news(error), peer.id);
            if differs && is_news || was_up {
                self.report(Event::PeerDown { peer, error });
            }
            if FULL {
                self.end_watch(peer);
            }
        }
    }

    /// Ends the session, and with it the link unless that is a noisy one.
    pub(super) fn fail(&mut self, id: LinkId, error: LinkError, now: u64) {
        let (nonce, noisy) =
            (self.random(), self.link(id).options.is_some_and(|options| options.noisy));
        let hiccup = noisy && error == LinkError::Garbled;
        self.end_session(id, Some(error).filter(|_| !hiccup), now);
        let link = self.link(id);
        if noisy {
            // After a refusal, the timer makes the next greeting.
            link.session.hello_due = matches!(error, LinkError::Garbled | LinkError::Silent);
            link.nonce = nonce;
            link.nonce_at = now;
            link.quiet_since = now;
        } else {
            link.failure = Some(error);
        }
    }

    pub(super) fn check_timers(&mut self, id: LinkId, queues: &Queues) -> bool {
        let (link, now) = (self.link(id), queues.now);
        if !link.deadline().is_due(now) {
            return false;
        }
        let stuck = link.mid_frame && link.options.is_some_and(|options| options.noisy);
        if stuck {
            // The rest of that frame is not coming.
            (link.mid_frame, link.skip_held) = (false, true);
            self.fail(id, LinkError::Garbled, now);
        } else if link.session.confirmed && !link.pinged {
            (link.session.ping_due, link.pinged, link.awake, link.quiet_since) =
                (true, true, true, now);
        } else {
            link.greetings = link.greetings.saturating_add(1);
            self.fail(id, LinkError::Silent, now);
            #[cfg(feature = "keys")]
            self.restart_tunnel(id);
        }
        true
    }

    /// Acts on whole frames at the front of `bytes`, and returns how many bytes that used.
    pub fn receive(
        &mut self,
        id: LinkId,
        bytes: &mut [u8],
        queues: &mut Queues<'a>,
        rider: &mut impl Rider,
    ) -> Result<usize, Error> {
        let link = self.link(id);
        let options = link.options.ok_or(Error::Invalid(Argument::Link))?;
        if bytes.len() > link.held as usize {
            (link.quiet_since, link.pinged) = (queues.now, false);
        }
        let mut used = usize::from(core::mem::take(&mut link.skip_held)).min(bytes.len());
        link.mid_frame = false;
        #[cfg(feature = "keys")]
        let mut counted = used;
        while used < bytes.len() {
            let link = self.link(id);
            if link.failure.is_some() || link.session.goodbye.is_some() {
                used = bytes.len();
                break;
            }
            #[cfg(not(feature = "keys"))]
            let (frames, is_all) = (&bytes[used..], false);
            #[cfg(feature = "keys")]
            let (frames, is_all) = {
                link.tunnel.consume(used - core::mem::replace(&mut counted, used));
                match self.unseal(id, &mut bytes[used..], queues) {
                    Front::Frames(length, is_all) => (&bytes[used..][..length], is_all),
                    Front::Short => (&bytes[used..used], false),
                    Front::Used(length) => {
                        used += length;
                        continue;
                    }
                }
            };
            let link = self.link(id);
            let seed = link.session.confirmed.then(|| link.seed(false));
            match frame::split(frames, options.frame_bytes, seed, &queues.store.disk) {
                Split::Short if !is_all => {
                    link.mid_frame = true;
                    break;
                }
                Split::Short | Split::Bad => {
                    if link.session.confirmed || !options.noisy {
                        self.fail(id, LinkError::Garbled, queues.now);
                    }
                    used += 1;
                }
                Split::Whole(payload) => {
                    let erases = !queues.store.disk.on_files();
                    match self.take_frame(id, payload, queues, rider) {
                        Err(Error::Busy) => break,
                        Err(Error::Malformed(_)) => self.fail(id, LinkError::Garbled, queues.now),
                        other => other?,
                    }
                    used += payload.len() + FRAMING_BYTES;
                    // On flash any frame may cost an erase, and a turn has room for one.
                    if erases {
                        break;
                    }
                }
            }
        }
        #[cfg(feature = "keys")]
        self.link(id).tunnel.consume(used - counted);
        self.link(id).held = (bytes.len() - used) as u32;
        Ok(used)
    }

    /// After [`Error::Busy`] the same frame comes again, so what is done before it must bear that.
    fn take_frame(
        &mut self,
        id: LinkId,
        payload: &[u8],
        queues: &mut Queues<'a>,
        rider: &mut impl Rider,
    ) -> Result<(), Error> {
        let link = self.link(id);
        link.awake = true;
        if link.session.replies.is_full() {
            return Err(Error::Busy);
        }
        let mut chunk = payload;
        let known = match crate::decode::decode(&mut chunk) {
            Some(Frame::Hello(hello)) => return self.take_hello(id, &hello, chunk, queues, rider),
            None if payload[0] < frame::KINDS => return Err(Error::Malformed(Encoding::Frame)),
            known => known,
        };
        let peer = link.session.peer.ok_or(Error::Malformed(Encoding::Frame))?;
        let mut consumed = 0;
        match known {
            Some(Frame::Goodbye { code }) => {
                self.fail(id, LinkError::from_code(code), queues.now);
                return Ok(());
            }
            Some(Frame::Position { lane, epoch, number, reclaim }) => {
                self.settle(peer, lane, epoch, number, queues)?;
                self.consider_closing(id, peer, lane, reclaim, queues);
            }
            Some(Frame::Ready { partial }) => {
                #[cfg(feature = "keys")]
                if FULL {
                    self.forget_invitation(peer, queues)?;
                }
                self.take_ready(id, peer, partial, chunk, queues)?
            }
            Some(Frame::Data(data)) => {
                #[cfg(feature = "keys")]
                {
                    let is_open = self.session(id).standing == super::Standing::Open;
                    self.session(id).denial = (!is_open)
                        .then(|| self.denial(peer, &data, chunk, queues, rider))
                        .flatten();
                }
                self.take_data(id, peer, &data, chunk, queues)?;
                consumed = payload.len() + FRAMING_BYTES;
            }
            Some(Frame::More) => {
                self.take_more(id, peer, chunk, queues)?;
                consumed = payload.len() + FRAMING_BYTES;
            }
            Some(Frame::Abandon) => self.take_abandon(id, peer, queues)?,
            Some(Frame::Ack { lane, number, consumed, commits }) => {
                self.settle(peer, lane, queues.store.lineage.epoch().id, number, queues)?;
                self.session(id).credit(consumed, queues.now);
                self.sight(peer, commits);
            }
            Some(Frame::Credit { consumed }) => self.take_credit(id, peer, consumed, queues.now),
            Some(Frame::Refuse(refusal)) => self.take_refusal(id, peer, refusal, chunk, queues)?,
            Some(Frame::Close { lane }) => self.take_close(peer, lane, queues)?,
            Some(Frame::Time { time_ms }) => self.take_time(time_ms, queues.now),
            Some(Frame::Ping) => self.session(id).pong_due = true,
            None if cfg!(feature = "directory") && payload[0] == frame::RIDER => {
                rider.take(peer, &payload[1..], &mut Below { queues, links: self })?
            }
            Some(Frame::Pong | Frame::Hello(_)) | None => {}
        }
        if FULL {
            self.note_frame(id, peer, known.as_ref(), chunk, queues.now);
        }
        let session = self.session(id);
        session.frames_received = session.frames_received.wrapping_add(1);
        session.consumed = session.consumed.wrapping_add(consumed as u32);
        Ok(())
    }
}
