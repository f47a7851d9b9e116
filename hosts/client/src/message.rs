//! A message as a consumer sees it.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use postroad_core::Receipt;
use postroad_protocol::topics::Publication;

use crate::wire::{self, Header, Response};
use crate::{Attributes, MessageId, Priority, TransactionStamp};

/// A message that was received or browsed. It stays in its queue until it is acknowledged.
#[derive(Clone, Debug)]
pub struct Message {
    payload: Bytes,
    body_start: usize,
}

impl Message {
    /// The message that a frame's payload holds, or else the payload.
    #[inline]
    pub(crate) fn new(payload: Bytes) -> Result<Self, Bytes> {
        if let Some((Response::Message { attribute_bytes, .. }, tail)) = wire::decode(&payload)
            && let Some(body) = tail.get(attribute_bytes as usize + Receipt::BYTES..)
        {
            return Ok(Self { body_start: payload.len() - body.len(), payload });
        }
        Err(payload)
    }

    #[doc(hidden)]
    pub fn header(&self) -> Header<'_> {
        let Some((Response::Message { header, .. }, _)) = wire::decode(&self.payload) else {
            unreachable!("it decoded when it was received")
        };
        wire::decode(header).unwrap_or_default().0
    }

    pub(crate) fn receipt(&self) -> &[u8; Receipt::BYTES] {
        self.payload[..self.body_start].last_chunk().expect("a receipt precedes the body")
    }

    /// The message's body.
    pub fn body(&self) -> &[u8] {
        &self.payload[self.body_start..]
    }

    /// The message's id, which is the same each time it is delivered.
    pub fn id(&self) -> MessageId {
        Receipt::from_bytes(self.receipt()).id()
    }

    /// The message's priority.
    pub fn priority(&self) -> Priority {
        Priority::new(self.header().priority).unwrap_or_default()
    }

    /// The node that it was first given to.
    pub fn sender(&self) -> &str {
        self.header().origin
    }

    /// The address that it was sent to.
    pub fn destination(&self) -> String {
        self.header().destination()
    }

    /// When it was sent, by the sender's clock, if that has one.
    pub fn sent(&self) -> Option<SystemTime> {
        self.header().sent()
    }

    /// When it came to this node, by this node's clock.
    pub fn arrived(&self) -> Option<SystemTime> {
        self.header().arrived()
    }

    /// How long it had left when the node handed it out, if it can expire.
    pub fn time_to_live(&self) -> Option<Duration> {
        self.header().time_to_live_ms.map(Duration::from_millis)
    }

    /// The message's label, correlation id, reply queue and headers, and for a notice what that says.
    pub fn attributes(&self) -> Attributes<'_> {
        match wire::decode(&self.payload) {
            Some((Response::Message { attribute_bytes, .. }, tail)) => {
                Attributes::decode(&tail[..attribute_bytes as usize])
            }
            _ => unreachable!("it decoded when it was received"),
        }
    }

    /// The message's topic, if it is a publication.
    pub fn topic(&self) -> Option<&str> {
        Publication::from_attributes(&self.attributes()).map(|publication| publication.topic)
    }

    /// Whether the message is a retained publication, which a subscriber is given as it subscribes.
    pub fn is_retained(&self) -> bool {
        Publication::from_attributes(&self.attributes())
            .is_some_and(|publication| publication.retain)
    }

    /// The transaction that the message was sent in, if it was sent in one.
    pub fn transaction(&self) -> Option<TransactionStamp> {
        self.attributes().transaction()
    }

    /// How many times it has been delivered from this queue, this time included unless it was
    /// browsed. A delivery that a restart of the node cut short is not counted.
    pub fn deliveries(&self) -> u32 {
        self.header().deliveries
    }

    /// Whether it has been delivered before, or damage may have undone its acknowledgement.
    pub fn may_be_repeat(&self) -> bool {
        self.header().may_be_repeat
    }

    /// Whether it is an express message.
    pub fn is_express(&self) -> bool {
        self.header().express
    }

    /// Whether a browsed message was free: not leased, on its way to a peer, or awaiting a retry.
    pub fn is_available(&self) -> bool {
        self.header().available
    }

    /// Why it could not be delivered, if it is a dead letter.
    pub fn reason(&self) -> Option<&str> {
        self.header().reason
    }

    /// Why a consumer gave the message up, if it is a dead letter and the consumer said.
    pub fn explanation(&self) -> Option<&str> {
        Some(self.attributes().explanation).filter(|text| !text.is_empty())
    }
}
