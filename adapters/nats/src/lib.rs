//! Postroad's way into and out of NATS JetStream.
//!
//! This crate serves Postroad's own, and any release may change it.
//!
//! A [`Publisher`] says of each message whether its stream has it, and a [`Puller`] gives a
//! consumer's messages in the order of their stream. Neither connects again by itself: what was in
//! flight on a lost connection must go first, so after an [`Error`] make a new one.

mod connection;
mod endpoint;
mod filters;
mod headers;
mod published;
mod publisher;
mod puller;

pub use endpoint::{Endpoint, Servers, is_subject};
pub use headers::Headers;
pub use published::Published;
pub use publisher::{Outgoing, Publisher, Verdict};
pub use puller::{Pulled, Puller};

/// Why NATS could not be used just now. Its text names the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}
