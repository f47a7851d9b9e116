//! Messages that own their contents, so that they can cross between threads.

use bytes::{Bytes, BytesMut};
use postroad_broker::Message;
use postroad_core::{Attributes, Cursor, Error, Receipt};
use postroad_protocol::SendOptions;
use postroad_protocol::wire::Header;

use crate::budget::Charge;

/// A message to send.
pub(crate) struct Outgoing {
    pub body: Bytes,
    pub options: SendOptions,
    /// The idempotency key, if the message has one.
    pub key: Option<String>,
}

/// A message that was received or browsed.
pub(crate) struct Incoming {
    pub receipt: Receipt,
    pub body: Bytes,
    pub is_tracked: bool,
    /// The attributes, as they are stored.
    attributes: Bytes,
    /// The header without its texts, which are the fields below.
    header: Header<'static>,
    origin: String,
    node: String,
    queue: String,
    reason: Option<String>,
}

impl Incoming {
    pub(super) fn read(message: &mut Message) -> Result<Self, Error> {
        let delivery = message.delivery();
        let bytes = delivery.attribute_bytes() + delivery.body_bytes();
        let mut contents = BytesMut::with_capacity(bytes as usize);
        message.append_attributes(&mut contents)?;
        let attributes = contents.split().freeze();
        message.append_body(&mut contents)?;
        message.with_header(|header| Self {
            receipt: delivery.receipt(),
            body: contents.freeze(),
            is_tracked: delivery.is_tracked(),
            attributes,
            header: Header { origin: "", node: "", queue: "", reason: None, ..*header },
            origin: header.origin.to_owned(),
            node: header.node.to_owned(),
            queue: header.queue.to_owned(),
            reason: header.reason.map(str::to_owned),
        })
    }

    pub fn header(&self) -> Header<'_> {
        let Self { origin, node, queue, reason, .. } = self;
        Header { origin, node, queue, reason: reason.as_deref(), ..self.header }
    }

    pub fn attributes(&self) -> Attributes<'_> {
        Attributes::decode(&self.attributes)
    }

    /// About what the message takes in memory.
    pub(super) fn bytes(&self) -> usize {
        let names = self.origin.len() + self.node.len() + self.queue.len();
        size_of::<Self>() + names + self.attributes.len() + self.body.len()
    }
}

/// The reply to a receive.
pub(crate) struct Batch {
    pub messages: Vec<Incoming>,
    /// Where a browse goes on from.
    pub cursor: Option<Cursor>,
    /// The messages' share of the session's budget.
    pub charge: Charge,
}
