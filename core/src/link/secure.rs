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

use super::{Front, LinkError, LinkOptions};
use crate::NodeName;
use crate::access::{Curve, OwnKey, PublicKey, random_bytes};
use crate::checksum::Crc32c;
use crate::format::frame::{self, HELLO_SEED, PREFIX_BYTES};

const START: u8 = 0xB8;
/// What comes before a record's frames.
pub(crate) const HEAD_BYTES: usize = PREFIX_BYTES + 1;
const TAG_BYTES: usize = 16;
/// What encryption adds to each run of frames. A link's buffers must be that much larger.
pub const RECORD_BYTES: usize = HEAD_BYTES + TAG_BYTES;
const PROLOGUE: &[u8] = b"postroad 1";
/// Starts the payload of a step of the handshake: a hello's kind and a version of zero. The number
/// of the step follows.
pub(crate) const HANDSHAKE: [u8; 2] = [0, 0];

type Handshake = HandshakeState<Curve, ChaCha20Poly1305, Sha256>;

/// A session that this side turned away.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rejection {
    /// Who the other side said it was. The name is empty if it had not said.
    pub name: NodeName,
    /// The key that the other side proved it holds, if any.
    pub key: Option<PublicKey>,
    /// Why the session was turned away.
    pub error: LinkError,
}

struct Direction {
    key: Sensitive<[u8; 32]>,
    nonce: u64,
}

#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "there is no heap")]
enum Stage {
    /// The node has yet to say whether this side begins a handshake.
    #[default]
    Undecided,
    /// Frames are in the clear, unless the other side begins a handshake.
    Off,
    /// This side is about to begin a handshake.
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
        their_key: PublicKey,
    },
}

/// What [`Tunnel::open_record`] finds at the front of the input.
pub(crate) enum Opening {
    Found(Front),
    /// A record failed authentication.
    Tampered,
    NoRecord,
}

/// What to do about the first message of the other side's handshake.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum FirstStep {
    /// The message starts a new tunnel, and so ends any session.
    Accept,
    /// The message has been heard before, or this side's own takes its place.
    Ignore,
    Refuse,
}

/// The encryption of one link.
#[derive(Default)]
pub(crate) struct Tunnel {
    stage: Stage,
    /// How many of the next bytes that the host offers are the rest of a record that was opened.
    unread: u32,
    pub rejection: Option<Rejection>,
}

impl Tunnel {
    /// Throws away the keys.
    pub fn reset(&mut self) {
        self.stage = Stage::Undecided;
    }

    pub fn is_undecided(&self) -> bool {
        matches!(self.stage, Stage::Undecided)
    }

    /// Says whether this side begins a handshake, or leaves that to the other side.
    pub fn decide(&mut self, begins: bool) {
        self.stage = if begins { Stage::Due } else { Stage::Off };
    }

    pub fn is_on(&self) -> bool {
        !matches!(self.stage, Stage::Undecided | Stage::Off)
    }

    /// The room that encryption takes in the link's buffers.
    pub fn overhead_bytes(&self) -> usize {
        if self.is_on() { RECORD_BYTES } else { 0 }
    }

    /// The key that the other side has proved it holds.
    pub fn their_key(&self) -> Option<PublicKey> {
        if let Stage::Open { their_key, .. } = self.stage { Some(their_key) } else { None }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open { .. })
    }

    /// Notes that bytes of the input have been used.
    pub fn consume(&mut self, bytes: usize) {
        self.unread = self.unread.saturating_sub(bytes as u32);
    }

    /// Opens the record at the front of `bytes`, or goes on with the one that was opened before.
    pub fn open_record(&mut self, bytes: &mut [u8], options: &LinkOptions) -> Opening {
        let unread = self.unread as usize;
        if unread > TAG_BYTES && self.is_open() {
            let length = (unread - TAG_BYTES).min(bytes.len());
            return Opening::Found(Front::Frames { length, is_complete: true });
        } else if unread > 0 {
            return Opening::Found(Front::Used(unread.min(bytes.len())));
        }
        let (Stage::Open { inward, .. }, [START, ..]) = (&mut self.stage, &*bytes) else {
            return Opening::NoRecord;
        };
        let [_, low, high, check, nonce_byte, ..] = *bytes else {
            return Opening::Found(Front::SHORT);
        };
        let length = usize::from(u16::from_le_bytes([low, high]));
        if check != frame::length_check(length)
            || length <= TAG_BYTES
            || length > options.frame_bytes - HEAD_BYTES
        {
            return Opening::NoRecord;
        }
        let Some(record) = bytes.get_mut(HEAD_BYTES..HEAD_BYTES + length) else {
            return Opening::Found(Front::SHORT);
        };
        let skipped = if options.noisy { nonce_byte.wrapping_sub(inward.nonce as u8) } else { 0 };
        let nonce = inward.nonce + u64::from(skipped);
        if nonce as u8 != nonce_byte
            || ChaCha20Poly1305::decrypt_in_place(&inward.key, nonce, &[], record, length).is_err()
        {
            return Opening::Tampered;
        }
        inward.nonce = nonce + 1;
        self.unread = (HEAD_BYTES + length) as u32;
        Opening::Found(Front::Used(HEAD_BYTES))
    }

    /// Encrypts the `frame_bytes` that follow the head of `record`, and returns the record's size.
    /// The size is zero if the tunnel is not open.
    pub fn seal_record(&mut self, record: &mut [u8], frame_bytes: usize) -> usize {
        let Stage::Open { outward, .. } = &mut self.stage else { return 0 };
        let (head, rest) = record.split_at_mut(HEAD_BYTES);
        let length =
            ChaCha20Poly1305::encrypt_in_place(&outward.key, outward.nonce, &[], rest, frame_bytes);
        let [low, high] = (length as u16).to_le_bytes();
        head.copy_from_slice(&[START, low, high, frame::length_check(length), outward.nonce as u8]);
        outward.nonce += 1;
        HEAD_BYTES + length
    }

    /// Judges the first message of the other side's handshake.
    pub fn judge_first_step(&mut self, theirs: &[u8; 32], is_noisy: bool) -> FirstStep {
        match &mut self.stage {
            Stage::Undecided | Stage::Off => FirstStep::Accept,
            _ if !is_noisy => FirstStep::Refuse,
            Stage::Shaking { first, .. } if first == theirs => FirstStep::Ignore,
            // When both sides begin at once the greater goes on, and repeats itself in case it was
            // not heard.
            Stage::Shaking { state, first, is_first_due }
                if state.get_is_initiator() && !state.is_write_turn() && *first > *theirs =>
            {
                *is_first_due = true;
                FirstStep::Ignore
            }
            _ => FirstStep::Accept,
        }
    }

    /// Starts a handshake: in answer to the other side's `first` message, or with `None` this side's.
    #[inline(never)]
    pub fn begin_handshake(&mut self, own: &OwnKey, first: Option<[u8; 32]>) {
        let is_initiator = first.is_none();
        let key = Some(own.key.0.clone());
        let ephemeral = Some(random_bytes(own.random));
        let state = Handshake::new(noise_xx(), is_initiator, PROLOGUE, key, ephemeral, None, None);
        self.stage =
            Stage::Shaking { state, first: first.unwrap_or_default(), is_first_due: is_initiator };
    }

    /// Reads a message of the handshake, and says whether it was the one that was due, and sound.
    #[inline(never)]
    pub fn read_step(&mut self, message: &[u8]) -> bool {
        let Stage::Shaking { state, .. } = &mut self.stage else { return false };
        // Each step has a length of its own.
        if state.is_write_turn() || message.len() != state.get_next_message_overhead() {
            return false;
        }
        // A failure spoils the state, and on a noisy line the right message may be next.
        let mut next = state.clone();
        let is_sound = next.read_message(message, &mut []).is_ok();
        if is_sound {
            *state = next;
            self.open_if_agreed();
        }
        is_sound
    }

    /// Writes the frame of this side's next message of the handshake, and returns its size or zero.
    #[inline(never)]
    pub fn write_step(&mut self, own: &OwnKey, out: &mut [u8], crc: &impl Crc32c) -> usize {
        if matches!(self.stage, Stage::Due) {
            self.begin_handshake(own, None);
        }
        let Stage::Shaking { state, first, is_first_due } = &mut self.stage else { return 0 };
        let (head, message) = out[PREFIX_BYTES..].split_at_mut(HANDSHAKE.len() + 1);
        let mut length = first.len();
        if state.is_write_turn() {
            length = state.get_next_message_overhead();
            if state.write_message(&[], &mut message[..length]).is_err() {
                self.stage = Stage::Due;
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
        self.open_if_agreed();
        frame::finish(out, HANDSHAKE.len() + 1 + length, HELLO_SEED, crc)
    }

    fn open_if_agreed(&mut self) {
        let Stage::Shaking { state, .. } = &self.stage else { return };
        if !state.completed() {
            return;
        }
        let Some(their_key) = state.get_rs() else { return };
        let (from_initiator, to_initiator) = state.get_ciphers();
        let ciphers = if state.get_is_initiator() {
            [from_initiator, to_initiator]
        } else {
            [to_initiator, from_initiator]
        };
        let [outward, inward] =
            ciphers.map(|cipher| Direction { key: cipher.extract().0, nonce: 0 });
        self.stage = Stage::Open { outward, inward, their_key: PublicKey(their_key) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::PrivateKey;
    use crate::testing::SoftwareCrc;

    /// Two tunnels that have finished their handshake.
    fn pair() -> [Tunnel; 2] {
        let keys =
            [1, 2].map(|byte| OwnKey { key: PrivateKey::from_bytes(&[byte; 32]), random: || 7 });
        let mut tunnels = [Tunnel::default(), Tunnel::default()];
        tunnels[0].decide(true);
        for from in [0, 1, 0] {
            let mut out = [0; 256];
            let size = tunnels[from].write_step(&keys[from], &mut out, &SoftwareCrc);
            let message = &out[PREFIX_BYTES + HANDSHAKE.len() + 1..size - 4];
            let reader = &mut tunnels[1 - from];
            if let Ok(first) = message.try_into() {
                assert_eq!(reader.judge_first_step(&first, false), FirstStep::Accept);
                reader.begin_handshake(&keys[1], Some(first));
            }
            assert!(reader.read_step(message));
        }
        assert_eq!(tunnels[1].their_key(), Some(keys[0].key.public()));
        assert_eq!(tunnels[0].their_key(), Some(keys[1].key.public()));
        tunnels
    }

    fn opens(tunnel: &mut Tunnel, mut record: [u8; 32], noisy: bool) -> bool {
        let opening =
            tunnel.open_record(&mut record, &LinkOptions { noisy, ..LinkOptions::default() });
        tunnel.consume(record.len());
        matches!(opening, Opening::Found(Front::Used(HEAD_BYTES))) && record[HEAD_BYTES] == 9
    }

    #[test]
    fn a_record_opens_once_and_only_a_noisy_line_may_lose_one() {
        let [mut near, mut far] = pair();
        let [first, _lost, third] = [(); 3].map(|()| {
            let mut record = [9; 32];
            assert_eq!(near.seal_record(&mut record, 32 - RECORD_BYTES), 32);
            record
        });
        assert!(opens(&mut far, first, false));
        assert!(!opens(&mut far, first, true));
        assert!(!opens(&mut far, third, false));
        assert!(opens(&mut far, third, true));
    }
}
