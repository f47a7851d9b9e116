//! A client's connection: what the host has buffered, what is in transit, and what has been read.

use std::collections::VecDeque;

use postroad_broker::Durable;

use super::model::{Fact, Model, Number};

/// What the sockets hold between the host and a client.
pub(super) const IN_TRANSIT_BYTES_MAX: u64 = 40_000;
/// A subscriber with this much unwritten is pushed no more.
const PUSH_BYTES_MAX: u64 = 30_000;
/// Each message counts as this much, so that small bodies fill pieces and groups as large ones do.
const MESSAGE_BYTES: u64 = 2500;
const REPLY_BYTES: u64 = 8;

/// What a client learns from a reply or a message.
#[derive(Clone, Copy)]
pub(super) enum Promise {
    Sent(Number),
    Removed(Number),
}

/// The positions count bytes from the start of the connection.
#[derive(Default)]
pub(super) struct Output {
    pub buffered: u64,
    pub written: u64,
    pub read: u64,
    /// The promises that have not left the host, each with the position at which it ends.
    promises: VecDeque<(u64, Promise)>,
}

impl Output {
    pub fn put_reply(&mut self, promise: Promise) {
        self.buffered += REPLY_BYTES;
        self.promises.push_back((self.buffered, promise));
    }

    /// Adds a message, which promises that it was sent, and returns the position at which it ends.
    pub fn put_message(&mut self, number: Number) -> u64 {
        self.buffered += MESSAGE_BYTES;
        self.promises.push_back((self.buffered, Promise::Sent(number)));
        self.buffered
    }

    pub fn takes_pushes(&self) -> bool {
        self.buffered - self.written < PUSH_BYTES_MAX
    }

    /// Writes as much as the sockets take. The model then holds the node to what that says.
    pub fn flush(&mut self, model: &mut Model, _: Durable) {
        self.written = self.buffered.min(self.read + IN_TRANSIT_BYTES_MAX);
        while let Some((_, promise)) = self.promises.pop_front_if(|(end, _)| *end <= self.written) {
            match promise {
                Promise::Sent(number) => model.messages[number].sent = Fact::Yes,
                Promise::Removed(number) => model.messages[number].removed = Fact::Yes,
            }
        }
    }
}
