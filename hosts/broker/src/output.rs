//! How the broker hands its host what is not the direct result of a request.

use bytes::BytesMut;
use postroad_core::{Cursor, Delivery, Error, Node, Properties};
use postroad_protocol::wire::Header;

use crate::topics::Push;
use crate::{DeliveryTag, Durable, RequestError, SessionId, SubscriptionId};

/// The host's output buffers, one for each session. The host encodes what it is given in that
/// session's protocol, and writes it once it has a [`Durable`].
pub trait Outputs {
    /// Whether the client has closed its end, or the host is about to.
    fn is_gone(&self, session: SessionId) -> bool;

    /// Whether the host could hold a reply of this size.
    fn has_room_for_batch(&self, session: SessionId, bytes: usize) -> bool;

    /// Whether a message may be pushed to the client now.
    fn room_for_push(&self, session: SessionId) -> Room;

    /// How many bytes have ever been put in the session's output.
    fn position(&self, session: SessionId) -> u64;

    /// Adds a message. After an error the output must be as it was.
    fn put_message(
        &mut self,
        session: SessionId,
        recipient: Recipient,
        message: &mut Message,
    ) -> Result<(), Error>;

    /// Adds a packet for an MQTT client, and says whether the client takes one of its size.
    fn push(&mut self, session: SessionId, push: &Push) -> bool;

    /// Ends the reply to a receive. A browse ends with the cursor after its last message.
    fn end_receive(&mut self, session: SessionId, result: Result<Option<&Cursor>, RequestError>);

    /// Writes what the output holds, so that the client reads one piece of a batch while the next
    /// is made.
    fn flush(&mut self, session: SessionId, durable: Durable);

    /// Tells the client why it cannot go on, and has its session closed.
    fn close(&mut self, session: SessionId, error: RequestError);

    /// Asks for another turn at once, since work for this session has been put off.
    fn wake(&mut self, session: SessionId);
}

/// Whether an output takes pushed messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// The output takes a message.
    Available,
    /// The client has enough to read. The host starts a turn once some of that is written.
    Full,
    /// The host is short of memory for all clients, until the next turn.
    NotThisTurn,
}

/// What a message is delivered for.
#[derive(Clone, Copy, Debug)]
pub enum Recipient {
    /// The session's waiting receive.
    Receive,
    /// One of the session's subscriptions.
    Subscription {
        /// Which subscription.
        id: SubscriptionId,
        /// What the client's answer names the message by, if an answer is expected.
        tag: Option<DeliveryTag>,
    },
}

/// A message on its way to a client. Its parts are copied straight to where the host wants them.
pub struct Message<'m, 'n> {
    delivery: &'m Delivery,
    contents: Contents<'m, 'n>,
}

enum Contents<'m, 'n> {
    InStore(&'m mut Node<'n>),
    /// The message came from a sequential read. `stored` is its attributes and then its body.
    InMemory {
        properties: &'m Properties<'m>,
        stored: &'m [u8],
    },
}

impl<'m, 'n> Message<'m, 'n> {
    pub(crate) fn in_store(delivery: &'m Delivery, node: &'m mut Node<'n>) -> Self {
        Self { delivery, contents: Contents::InStore(node) }
    }

    pub(crate) fn in_memory(
        delivery: &'m Delivery,
        properties: &'m Properties<'m>,
        stored: &'m [u8],
    ) -> Self {
        Self { delivery, contents: Contents::InMemory { properties, stored } }
    }

    /// The message's id, receipt and sizes.
    pub fn delivery(&self) -> &'m Delivery {
        self.delivery
    }

    /// Shows `read` the message's header.
    #[inline]
    pub fn with_header<T>(&mut self, read: impl FnOnce(&Header) -> T) -> Result<T, Error> {
        let delivery = self.delivery;
        let properties = match &mut self.contents {
            Contents::InStore(node) => node.properties(delivery)?,
            Contents::InMemory { properties, .. } => **properties,
        };
        let reason = delivery.reason().map(|reason| reason.to_string());
        Ok(read(&Header {
            priority: delivery.priority().level(),
            origin: properties.origin,
            node: properties.node,
            queue: properties.queue,
            sent_ms: properties.sent_ms,
            reason: reason.as_deref(),
            arrived_ms: properties.arrived_ms,
            time_to_live_ms: properties.time_to_live_ms,
            deliveries: delivery.deliveries(),
            express: delivery.is_express(),
            may_be_repeat: delivery.may_be_repeat(),
            available: delivery.is_available(),
        }))
    }

    /// Appends the message's attributes, as they are encoded.
    #[inline]
    pub fn append_attributes(&mut self, out: &mut BytesMut) -> Result<(), Error> {
        let bytes = self.delivery.attribute_bytes() as usize;
        match &mut self.contents {
            _ if bytes == 0 => {}
            // Decoding the attributes leaves their encoding in the buffer.
            Contents::InStore(node) => _ = node.attributes(self.delivery, grow(out, bytes))?,
            Contents::InMemory { stored, .. } => out.extend_from_slice(&stored[..bytes]),
        }
        Ok(())
    }

    /// Appends the message's body.
    #[inline]
    pub fn append_body(&mut self, out: &mut BytesMut) -> Result<(), Error> {
        let delivery = self.delivery;
        match &mut self.contents {
            Contents::InStore(node) => {
                node.read_body(delivery, 0, grow(out, delivery.body_bytes() as usize))?;
            }
            Contents::InMemory { stored, .. } => {
                out.extend_from_slice(&stored[delivery.attribute_bytes() as usize..]);
            }
        }
        Ok(())
    }
}

/// Adds so many bytes to a buffer, and returns them to be filled.
fn grow(buffer: &mut BytesMut, bytes: usize) -> &mut [u8] {
    let start = buffer.len();
    buffer.resize(start + bytes, 0);
    &mut buffer[start..]
}
