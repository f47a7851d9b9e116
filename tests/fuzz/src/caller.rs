//! The other end of a node's link. The caller says what the input tells it to, in frames that are
//! sealed, counted and encrypted as they should be, and checks the frames that come back.

use noise_protocol::patterns::noise_xx;
use noise_protocol::{CipherState, DH, HandshakeState};
use noise_rust_crypto::{ChaCha20Poly1305, Sha256};
#[cfg(feature = "keys")]
use postroad_core::access::PublicKey;
use postroad_core::{LinkId, LinkOptions, NodeName};
use postroad_sim::Machine;
use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

use crate::image::{STEPS_MAX, settle};
use crate::seal::{self, mix};

/// The kinds of step. Each but `HOLD` gives the node a turn.
pub mod step {
    /// The rest is a frame's payload.
    pub const FRAME: u8 = 0;
    /// The rest is a frame's payload, which arrives together with the next step.
    pub const HOLD: u8 = 1;
    /// The rest goes on the line as it is.
    pub const NOISE: u8 = 2;
    /// Two to the power of the next byte is a time in milliseconds.
    pub const WAIT: u8 = 3;
    pub const REDIAL: u8 = 4;
    pub const CUT_POWER: u8 = 5;
    /// The node's own user does something, which the next byte chooses.
    pub const USE: u8 = 6;
    pub const KINDS: u8 = 7;
}

const KEY: [u8; 32] = [7; 32];
const RECORD_START: u8 = 0xB8;

/// The caller's key.
#[cfg(feature = "keys")]
pub fn key() -> PublicKey {
    PublicKey(Curve::pubkey(&KEY))
}

enum Curve {}

impl DH for Curve {
    type Key = [u8; 32];
    type Pubkey = [u8; 32];
    type Output = [u8; 32];

    fn name() -> &'static str {
        "25519"
    }

    fn genkey() -> [u8; 32] {
        [9; 32]
    }

    fn pubkey(key: &[u8; 32]) -> [u8; 32] {
        x25519(*key, X25519_BASEPOINT_BYTES)
    }

    fn dh(key: &[u8; 32], public: &[u8; 32]) -> Result<[u8; 32], ()> {
        Ok(x25519(*key, *public))
    }
}

/// A hello's kind, version, nonce and echo.
type Greeting = (u8, u8, u32, u32);

fn greeting(payload: &[u8]) -> Option<(Greeting, &[u8])> {
    postcard::take_from_bytes(payload)
        .ok()
        .filter(|((kind, version, ..), _): &(Greeting, _)| *kind == 0 && *version != 0)
}

/// One direction of a session.
#[derive(Default)]
struct Direction {
    sender_nonce: u32,
    receiver_nonce: u32,
    frames: u32,
}

impl Direction {
    fn new(sender_nonce: u32, receiver_nonce: u32) -> Self {
        Self { sender_nonce, receiver_nonce, frames: 0 }
    }

    /// The seed of the next frame's checksum. A hello has the seed zero, and is not counted.
    fn seed_for(&mut self, payload: &[u8]) -> u32 {
        if payload.first() == Some(&0) {
            return 0;
        }
        self.frames += 1;
        mix(mix(self.sender_nonce, self.receiver_nonce), self.frames - 1)
    }
}

/// How a node is connected.
#[derive(Clone, Default)]
pub struct Line {
    pub options: LinkOptions,
    /// The peer that the node has dialled, or `None` if the node answered.
    pub dialled: Option<NodeName>,
    pub is_encrypted: bool,
}

#[derive(Default)]
struct Connection {
    input: Vec<u8>,
    outward: Direction,
    inward: Direction,
    ciphers: Option<(CipherState<ChaCha20Poly1305>, CipherState<ChaCha20Poly1305>)>,
}

pub struct Caller {
    pub machine: Machine,
    line: Line,
    link: LinkId,
    connection: Connection,
    /// What the target's user does on the node.
    user: fn(&mut Machine, u8),
    buffer: Vec<u8>,
}

fn open(machine: &mut Machine, line: &Line) -> LinkId {
    let mut options = line.options;
    // With no room for the peer, the node can only answer.
    options.expect =
        line.dialled.as_ref().and_then(|name| machine.commit(|node| node.add_peer(name)).ok());
    machine.with(|node| node.open_link(options)).expect("there is room for a link")
}

impl Caller {
    /// Starts a machine, and connects to it.
    pub fn new(mut machine: Machine, line: Line, user: fn(&mut Machine, u8)) -> Self {
        machine.start().expect("the store mounts");
        let link = open(&mut machine, &line);
        let buffer = vec![0; 4096];
        let mut caller =
            Self { machine, line, link, connection: Connection::default(), user, buffer };
        caller.begin();
        caller
    }

    fn begin(&mut self) {
        self.connection = Connection::default();
        if self.line.is_encrypted {
            let mut state = HandshakeState::<Curve, ChaCha20Poly1305, Sha256>::new(
                noise_xx(),
                true,
                b"postroad 1",
                Some(KEY),
                None,
                None,
                None,
            );
            for step in [0, 2] {
                let mut payload = vec![0; 3 + state.get_next_message_overhead()];
                payload[2] = step;
                state.write_message(&[], &mut payload[3..]).expect("it is the caller's turn");
                self.say(&payload);
                for (_, answer) in seal::frames(&self.turn()) {
                    state.read_message(&answer[3..], &mut []).expect("the node speaks Noise");
                }
            }
            self.connection.ciphers = Some(state.get_ciphers());
        }
    }

    /// Takes a step, and returns the frames that the node transmitted.
    pub fn take(&mut self, kind: u8, bytes: &[u8]) -> Vec<u8> {
        let choice = bytes.first().copied().unwrap_or(0);
        match kind % step::KINDS {
            step::FRAME => self.say(bytes),
            step::HOLD => {
                self.say(bytes);
                return Vec::new();
            }
            step::NOISE => self.connection.input.extend(bytes),
            step::WAIT => self.machine.wait(1 << (choice % 32)),
            step::USE => (self.user)(&mut self.machine, choice),
            kind => {
                match kind {
                    step::REDIAL => self.machine.with(|node| node.close_link(self.link)),
                    _ => self.machine.reboot(),
                }
                self.link = open(&mut self.machine, &self.line);
                self.begin();
            }
        }
        self.turn()
    }

    fn say(&mut self, payload: &[u8]) {
        let Connection { input, outward, ciphers, .. } = &mut self.connection;
        let mut payload = payload.to_vec();
        // A hello that echoes anything echoes the right nonce.
        if let Some(((kind, version, nonce, echo), rest)) = greeting(&payload) {
            if nonce != outward.sender_nonce {
                *outward = Direction::new(nonce, outward.receiver_nonce);
            }
            let mut buffer = [0; 12];
            let echo = if echo == 0 { 0 } else { outward.receiver_nonce };
            let start = postcard::to_slice(&(kind, version, nonce, echo), &mut buffer);
            payload = [start.expect("it fits"), rest].concat();
        }
        let frame = seal::frame(&payload, outward.seed_for(&payload));
        let Some((cipher, _)) = ciphers else { return input.extend(frame) };
        let mut sealed = vec![0; frame.len() + 16];
        input.extend(seal::prefix(RECORD_START, sealed.len()));
        input.push(cipher.get_next_n() as u8);
        cipher.encrypt(&frame, &mut sealed);
        input.extend(sealed);
    }

    /// Goes round a host's loop until the node has nothing more to do, and returns its frames.
    pub fn turn(&mut self) -> Vec<u8> {
        let mut frames = Vec::new();
        for _ in 0..STEPS_MAX / 10 {
            let input = &mut self.connection.input;
            let buffer = &mut self.buffer;
            let round = self.machine.with(|node| {
                let used = node.link_receive(self.link, input)?;
                settle(node)?;
                node.link_transmit(self.link, buffer).map(|length| (used, length))
            });
            let (used, length) = round.expect("nothing that a peer says stops a node");
            input.drain(..used);
            if (used, length) == (0, 0) {
                return frames;
            }
            frames.extend(self.hear(length));
        }
        panic!("the node does not stop transmitting");
    }

    fn hear(&mut self, length: usize) -> Vec<u8> {
        let Connection { outward, inward, ciphers, .. } = &mut self.connection;
        let mut bytes = &self.buffer[..length];
        let mut frames = Vec::new();
        while let (Some((_, cipher)), [start, low, high, _, _, rest @ ..]) = (&mut *ciphers, bytes)
        {
            assert_eq!(*start, RECORD_START, "an encrypted link has bytes in the clear");
            let (sealed, rest) = rest.split_at(u16::from_le_bytes([*low, *high]).into());
            let mut plain = vec![0; sealed.len() - 16];
            cipher.decrypt(sealed, &mut plain).expect("the node's record opens");
            frames.extend(plain);
            bytes = rest;
        }
        frames.extend(bytes);
        for (frame, payload) in seal::frames(&frames) {
            if let Some(((.., nonce, echo), _)) = greeting(payload) {
                *inward = Direction::new(nonce, echo);
                if nonce != outward.receiver_nonce {
                    *outward = Direction::new(outward.sender_nonce, nonce);
                }
            }
            assert_eq!(frame, seal::frame(payload, inward.seed_for(payload)), "a frame is unsound");
        }
        frames
    }

    /// Takes the steps of a script, with a real `peer` in the caller's place, and returns them with
    /// all that the peer said in between. The peer's own user acts when the node's does.
    pub fn record(mut self, mut peer: Self, script: &[[u8; 2]]) -> Vec<Vec<u8>> {
        let mut steps = Vec::new();
        for &[kind, choice] in script {
            steps.push(vec![kind, choice]);
            let mut heard = self.take(kind, &[choice]);
            let mut said =
                peer.take(if kind == step::CUT_POWER { step::REDIAL } else { kind }, &[choice]);
            while !heard.is_empty() || !said.is_empty() {
                peer.connection.input.append(&mut heard);
                for (_, payload) in seal::frames(&said) {
                    steps.push([&[step::FRAME], payload].concat());
                    heard.extend(self.take(step::FRAME, payload));
                }
                said = peer.turn();
            }
        }
        steps
    }
}
