//! Writing messages as a client is sent them.

use bytes::BytesMut;
use postroad_client::wire::{self, Header};
use postroad_core::{Delivery, Error, Node, Properties, Receipt};

/// Writes a message's frame up to its attributes, and returns how many bytes are to follow.
#[inline(always)]
fn begin_frame(delivery: &Delivery, properties: &Properties, output: &mut BytesMut) -> usize {
    let reason = delivery.reason().map(|reason| reason.to_string());
    let header = Header {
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
    };
    let tail_bytes = (delivery.attribute_bytes() + delivery.body_bytes()) as usize + Receipt::BYTES;
    wire::begin_message(output, &header, delivery.attribute_bytes(), tail_bytes);
    tail_bytes
}

pub(super) fn deliver(
    node: &mut Node,
    delivery: &Delivery,
    output: &mut BytesMut,
) -> Result<(), Error> {
    let (frame_start, attribute_bytes) = (output.len(), delivery.attribute_bytes());
    let tail_bytes = begin_frame(delivery, &node.properties(delivery)?, output);
    let tail_start = output.len();
    output.resize(tail_start + tail_bytes, 0);
    let (attributes, rest) = output[tail_start..].split_at_mut(attribute_bytes as usize);
    let (receipt, body) = rest.split_at_mut(Receipt::BYTES);
    receipt.copy_from_slice(&delivery.receipt().to_bytes());
    let mut read = node.read_body(delivery, 0, body).map(drop);
    if attribute_bytes > 0 {
        // That leaves them in the buffer as they are encoded, which is how they travel.
        read = read.and(node.attributes(delivery, attributes).map(drop));
    }
    read.inspect_err(|_| output.truncate(frame_start))
}

/// Likewise for one whose attributes and body are at hand, as they are `stored`.
pub(super) fn deliver_stored(
    delivery: &Delivery,
    properties: &Properties,
    stored: &[u8],
    output: &mut BytesMut,
) {
    let (attributes, body) = stored.split_at(delivery.attribute_bytes() as usize);
    begin_frame(delivery, properties, output);
    if !attributes.is_empty() {
        output.extend_from_slice(attributes);
    }
    output.extend_from_slice(&delivery.receipt().to_bytes());
    output.extend_from_slice(body);
}
