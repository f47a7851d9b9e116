//! The end of a circuit that is on this node: the bytes that have come and are to go, and credit.

use bytes::{Buf, BytesMut};
use postroad_protocol::fleet::{Ending, WINDOW_BYTES};

/// How far a circuit has got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CircuitState {
    /// The target has not answered.
    Calling,
    /// Bytes can cross.
    Open,
    /// No more bytes will come.
    Closed(Ending),
}

/// The host's end of a circuit.
pub struct Terminal {
    pub(super) state: CircuitState,
    /// The target has accepted the call, whatever has happened since.
    pub(super) was_accepted: bool,
    pub(super) input: BytesMut,
    pub(super) output: BytesMut,
    /// How many more bytes the far end takes.
    pub(super) credit_bytes: usize,
    /// How many bytes have been read that the far end has not been given credit for.
    read_bytes: usize,
    /// The host has done with the circuit.
    pub(super) is_hung_up: bool,
}

impl Terminal {
    pub(super) fn new(state: CircuitState) -> Self {
        Self {
            was_accepted: state == CircuitState::Open,
            state,
            input: BytesMut::new(),
            output: BytesMut::new(),
            credit_bytes: WINDOW_BYTES,
            read_bytes: 0,
            is_hung_up: false,
        }
    }

    /// How far the circuit has got.
    pub fn state(&self) -> &CircuitState {
        &self.state
    }

    /// Whether the target has accepted the call, even if the circuit has closed since.
    pub fn was_accepted(&self) -> bool {
        self.was_accepted
    }

    /// What has come, and has not been [consumed](Self::consume).
    pub fn input(&self) -> &[u8] {
        &self.input
    }

    /// Notes that so many bytes of the input have been read.
    pub fn consume(&mut self, bytes: usize) {
        self.input.advance(bytes);
        self.read_bytes += bytes;
    }

    /// How many bytes may be written now.
    pub fn room(&self) -> usize {
        if self.state == CircuitState::Open { self.credit_bytes } else { 0 }
    }

    /// Sends bytes, for which there must be [room](Self::room).
    pub fn write(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.room(), "a circuit is written only as far as it has credit");
        self.credit_bytes -= bytes.len();
        self.output.extend_from_slice(bytes);
    }

    /// Ends the circuit, after what has been written. The terminal is then gone.
    pub fn hang_up(&mut self) {
        self.is_hung_up = true;
    }

    /// The credit to give, once that is worth a message.
    pub(super) fn take_credit(&mut self) -> Option<u32> {
        if self.read_bytes < WINDOW_BYTES / 4 {
            return None;
        }
        Some(std::mem::take(&mut self.read_bytes) as u32)
    }
}
