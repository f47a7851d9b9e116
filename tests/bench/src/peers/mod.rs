//! The systems that Postroad is raced against. Each is driven over its raw protocol, so that a
//! client library is not what is measured.

pub mod local;
pub mod mosquitto;
pub mod mqtt;
pub mod nats;
pub mod rabbitmq;
pub mod redis;

use anyhow::Result;

/// A queue of [`body`](crate::body)s. `count` is a multiple of `in_flight`.
pub trait Queue {
    /// Adds messages, with up to `in_flight` unacknowledged.
    fn send(&mut self, count: usize, in_flight: usize) -> Result<()>;

    /// Takes and acknowledges them, likewise.
    fn drain(&mut self, count: usize, in_flight: usize) -> Result<()>;
}
