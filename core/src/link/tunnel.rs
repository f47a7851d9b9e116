//! Encryption, beneath the frames: `Noise_XX_25519_ChaChaPoly_SHA256`.
//!
//! The three messages of the handshake travel as hellos of version zero. After them all frames go
//! inside *records*: a prefix as a frame has, the low byte of the nonce, some frames, and a tag.
//! Records are opened where they lie, so this takes no buffer.
//!
//! On a noisy line a record that fails is dropped, and the nonce's byte lets the next be read. The
//! frames then start a new session in the same tunnel, so noise costs no handshake. A nonce only
//! ever rises, so a record that is replayed fails as one that is altered does.

use noise_protocol::patterns::noise_xx;
use noise_protocol::{Cipher, HandshakeState, U8Array};
use noise_rust_crypto::sensitive::Sensitive;
use noise_rust_crypto::{ChaCha20Poly1305, Sha256};

use super::frame::{self, FRAME_BYTES_MIN, HELLO_SEED, PREFIX_BYTES};
use super::{LinkError, LinkId, Links, Rider};
use crate::Error;
use crate::access::{Curve, PublicKey, draw};
use crate::queue::Queues;

const START: u8 = 0xB8;
const HEAD_BYTES: usize = PREFIX_BYTES + 1;
const TAG_BYTES: usize = 16;
/// What encryption adds to each run of frames. A link's buffers must be that much larger.
pub const RECORD_BYTES: usize = HEAD_BYTES + TAG_BYTES;
const PROLOGUE: &[u8] = b"postroad 1";
/// A hello's kind and a version of zero. The number of the step follows.
const HANDSHAKE: [u8; 2] = [0, 0];

type Handshake = HandshakeState<Curve, ChaCha20Poly1305, Sha256>;

struct Direction {
    key: Sensitive<[u8; 32]>,
    nonce: u64,
}

#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "there is no heap")]
enum Stage {
    /// Frames are in the clear.
    #[default]
    Off,
    /// This side is about to begin.
    Due,
    Shaking {
        state: Handshake,
        /// The first message, whichever side's it was.
        first: [u8; 32],
        is_first_due: bool,
    },
    Open {
        outward: Direction,
        inward: Direction,
        theirs: PublicKey,
    },
}

#[derive(Default)]
pub(super) struct Tunnel {
    stage: Stage,
    /// How many of the next bytes that the host offers are the rest of a record that was opened.
    unread: u32,
}

/// What is at the front of a link's input.
pub(super) enum Front {
    /// That many bytes can be split into frames. With `true` they are from a record.
    Frames(usize, bool),
    /// That many have been dealt with.
    Used(usize),
    Short,
}

impl Tunnel {
    pub fn is_on(&self) -> bool {
        !matches!(self.stage, Stage::Off)
    }

    /// The key that the other side has proved it holds.
    pub fn their_key(&self) -> Option<PublicKey> {
        if let Stage::Open { theirs, .. } = self.stage { Some(theirs) } else { None }
    }

    pub fn consume(&mut self, bytes: usize) {
        self.unread = self.unread.saturating_sub(bytes as u32);
    }

    fn open_if_agreed(&mut self) {
        if let Stage::Shaking { state, .. } = &self.stage
            && let Some(theirs) = state.get_rs().filter(|_| state.completed())
        {
            let (one, other) = state.get_ciphers();
            let (outward, inward) =
                if state.get_is_initiator() { (one, other) } else { (other, one) };
            let [outward, inward] =
                [outward, inward].map(|it| Direction { key: it.extract().0, nonce: 0 });
            self.stage = Stage::Open { outward, inward, theirs: PublicKey(theirs) };
        }
    }
}

impl<'a> Links<'a> {
    /// Whether to begin with a handshake, rather than leave that to the other side.
    pub(super) fn wants_tunnel(&mut self, id: LinkId) -> bool {
        let options = self.link(id).options.unwrap_or_default();
        let expected = options.expect.and_then(|peer| self.peers.find(peer));
        self.access.own.is_some()
            && (options.expect.is_some() || options.noisy)
            && (!options.is_trusted
                || expected.is_some_and(|it| self.access.peer(it.name.as_str()).key.is_some()))
    }

    /// Throws away the link's keys.
    pub(super) fn restart_tunnel(&mut self, id: LinkId) {
        self.link(id).tunnel.stage = if self.wants_tunnel(id) { Stage::Due } else { Stage::Off };
    }

    #[inline(never)]
    fn begin_handshake(&mut self, id: LinkId, is_initiator: bool, first: [u8; 32]) {
        let Some((key, random)) = &self.access.own else { return };
        let (own, ephemeral) = (Some(key.0.clone()), Some(draw(*random)));
        let state = Handshake::new(noise_xx(), is_initiator, PROLOGUE, own, ephemeral, None, None);
        self.link(id).tunnel.stage = Stage::Shaking { state, first, is_first_due: is_initiator };
    }

    /// Opens the record at the front of `bytes`, or acts on the message of a handshake there.
    #[inline(never)]
    pub(super) fn unseal(&mut self, id: LinkId, bytes: &mut [u8], queues: &Queues) -> Front {
        let has_key = self.access.own.is_some();
        let link = self.link(id);
        let (options, unread) = (link.options.unwrap_or_default(), link.tunnel.unread as usize);
        let is_open = link.tunnel.their_key().is_some();
        if unread > 0 {
            return match unread.checked_sub(TAG_BYTES).filter(|_| is_open) {
                Some(frames @ 1..) => Front::Frames(frames.min(bytes.len()), true),
                _ => Front::Used(unread.min(bytes.len())),
            };
        }
        if let (Stage::Open { inward, .. }, [START, ..]) = (&mut link.tunnel.stage, &*bytes) {
            let [_, low, high, check, counted, ..] = *bytes else { return Front::Short };
            let length = usize::from(u16::from_le_bytes([low, high]));
            if check == frame::length_check(length)
                && (TAG_BYTES + 1..=options.frame_bytes - HEAD_BYTES).contains(&length)
            {
                let Some(record) = bytes.get_mut(HEAD_BYTES..HEAD_BYTES + length) else {
                    return Front::Short;
                };
                let skipped =
                    if options.noisy { counted.wrapping_sub(inward.nonce as u8) } else { 0 };
                let nonce = inward.nonce + u64::from(skipped);
                if nonce as u8 == counted
                    && ChaCha20Poly1305::decrypt_in_place(&inward.key, nonce, &[], record, length)
                        .is_ok()
                {
                    (inward.nonce, link.tunnel.unread) = (nonce + 1, (HEAD_BYTES + length) as u32);
                    return Front::Used(HEAD_BYTES);
                }
                self.note_refusal(id, None, LinkError::Tampered);
            }
        }
        let link = self.link(id);
        let may_begin =
            has_key && (options.noisy || link.session.theirs == 0 && options.expect.is_none());
        let (is_on, is_confirmed) = (link.tunnel.is_on(), link.session.confirmed);
        if !(is_on || may_begin && bytes.get(PREFIX_BYTES..PREFIX_BYTES + 2) == Some(&HANDSHAKE)) {
            return Front::Frames(bytes.len(), false);
        }
        let error = match frame::split(bytes, options.frame_bytes, None, &queues.store.disk) {
            frame::Split::Short => return Front::Short,
            frame::Split::Whole(payload) => {
                let used = Front::Used(payload.len() + frame::FRAMING_BYTES);
                match payload.strip_prefix(&HANDSHAKE) {
                    Some([step, message @ ..])
                        if self.take_step(id, *step, message, options.noisy, queues.now)
                            || options.noisy =>
                    {
                        return used;
                    }
                    // The other side has started again without a key, which it may.
                    None if options.noisy && !self.wants_tunnel(id) => {
                        self.end_session(id, None, queues.now);
                        self.restart_tunnel(id);
                        return Front::Used(0);
                    }
                    None if options.noisy => {
                        self.note_refusal(id, None, LinkError::NoKey);
                        return used;
                    }
                    _ => LinkError::Tampered,
                }
            }
            frame::Split::Bad if options.noisy || !is_open => LinkError::Garbled,
            frame::Split::Bad => LinkError::Tampered,
        };
        if is_confirmed || !options.noisy {
            self.fail(id, error, queues.now);
        }
        Front::Used(1)
    }

    /// Says whether the message was the one that was due, and sound.
    #[inline(never)]
    fn take_step(
        &mut self,
        id: LinkId,
        step: u8,
        message: &[u8],
        is_noisy: bool,
        now: u64,
    ) -> bool {
        let link = self.link(id);
        link.awake = true;
        if let (0, Ok(theirs)) = (step, <[u8; 32]>::try_from(message)) {
            match &mut link.tunnel.stage {
                Stage::Off => {}
                _ if !is_noisy => return false,
                Stage::Shaking { first, .. } if *first == theirs => return true,
                // When both begin at once the greater goes on, and repeats itself in case it was not heard.
                Stage::Shaking { state, first, is_first_due }
                    if state.get_is_initiator() && !state.is_write_turn() && *first > theirs =>
                {
                    *is_first_due = true;
                    return true;
                }
                _ => {}
            }
            self.end_session(id, None, now);
            self.begin_handshake(id, false, theirs);
            self.session(id).hello_due = is_noisy;
        }
        let tunnel = &mut self.link(id).tunnel;
        let Stage::Shaking { state, .. } = &mut tunnel.stage else { return false };
        // Each step has a length of its own.
        if state.is_write_turn() || message.len() != state.get_next_message_overhead() {
            return false;
        }
        // A failure spoils the state, and on a noisy line the right message may be next.
        let mut next = state.clone();
        let is_sound = next.read_message(message, &mut []).is_ok();
        if is_sound {
            *state = next;
            tunnel.open_if_agreed();
        }
        is_sound
    }

    /// Writes this side's next message of the handshake, if it has one.
    #[inline(never)]
    fn give_step(&mut self, id: LinkId, out: &mut [u8], queues: &Queues) -> usize {
        if matches!(self.link(id).tunnel.stage, Stage::Due) {
            self.begin_handshake(id, true, [0; 32]);
        }
        let tunnel = &mut self.link(id).tunnel;
        let Stage::Shaking { state, first, is_first_due } = &mut tunnel.stage else { return 0 };
        let (head, message) = out[PREFIX_BYTES..].split_at_mut(HANDSHAKE.len() + 1);
        let mut length = first.len();
        if state.is_write_turn() {
            length = state.get_next_message_overhead();
            if state.write_message(&[], &mut message[..length]).is_err() {
                tunnel.stage = Stage::Due;
                return 0;
            }
            if length == first.len() {
                first.copy_from_slice(&message[..length]);
            }
        } else if *is_first_due {
            message[..length].copy_from_slice(first);
        } else {
            return 0;
        }
        let step = if length == first.len() { 0 } else { 1 + u8::from(state.get_is_initiator()) };
        head.copy_from_slice(&[HANDSHAKE[0], HANDSHAKE[1], step]);
        *is_first_due = false;
        tunnel.open_if_agreed();
        frame::finish(out, HANDSHAKE.len() + 1 + length, HELLO_SEED, &queues.store.disk)
    }

    /// Fills `out` with the handshake, and then with records.
    pub(super) fn transmit_sealed(
        &mut self,
        id: LinkId,
        out: &mut [u8],
        queues: &mut Queues<'a>,
        rider: &mut impl Rider,
    ) -> Result<usize, Error> {
        if out.len() < FRAME_BYTES_MIN + RECORD_BYTES {
            return Err(Error::Limit(crate::Limit::Buffers));
        }
        let mut used = self.give_step(id, out, queues);
        while self.link(id).tunnel.their_key().is_some() {
            let most = (self.session(id).terms.frame_bytes as usize)
                .clamp(FRAME_BYTES_MIN, frame::FRAME_BYTES_MAX - RECORD_BYTES);
            let record = &mut out[used..];
            let room = record.len().saturating_sub(RECORD_BYTES).min(most);
            // A short record would cut frames short that the next call can send whole.
            if used > 0 && room < most {
                return Ok(used);
            }
            let frames =
                self.transmit_frames(id, &mut record[HEAD_BYTES..][..room], queues, rider)?;
            let (Stage::Open { outward, .. }, 1..) = (&mut self.link(id).tunnel.stage, frames)
            else {
                return Ok(used);
            };
            let length = ChaCha20Poly1305::encrypt_in_place(
                &outward.key,
                outward.nonce,
                &[],
                &mut record[HEAD_BYTES..],
                frames,
            );
            let head = [
                START,
                length as u8,
                (length >> 8) as u8,
                frame::length_check(length),
                outward.nonce as u8,
            ];
            record[..HEAD_BYTES].copy_from_slice(&head);
            (outward.nonce, used) = (outward.nonce + 1, used + HEAD_BYTES + length);
        }
        self.link(id).awake = false;
        Ok(used)
    }
}
