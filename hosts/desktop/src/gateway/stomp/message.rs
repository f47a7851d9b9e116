//! The MESSAGE frame, and what a SEND must keep so that a JMS-like client gets back what it sent.

use bytes::{BufMut, BytesMut};
use postroad_broker::{DeliveryTag, Message};
use postroad_core::{Attributes, Error, MessageId};
use postroad_formats::stomp::{Frame, FrameWriter};
use postroad_protocol::text::encode_receipt;
use postroad_protocol::topics::Publication;
use postroad_protocol::wire::Header;

use super::headers::{QUEUE_PREFIX, TOPIC_PREFIX};
use super::subscriptions::{Source, Subscription};
use crate::properties;

/// JMS has ten priorities. These two count as 7, and stay among the message's own headers.
pub(super) const PRIORITIES_ABOVE_OURS: [&str; 2] = ["8", "9"];
/// Names that would mislead a client if a sender's header had them.
const RESERVED: [&str; 10] = [
    "reason",
    "notice",
    "sent",
    "destination",
    "message-id",
    "subscription",
    "ack",
    "content-length",
    "redelivered",
    "deliveries",
];
/// Headers that NMS parses as numbers. It ends its connection at one that is not.
const NUMBERS_IN_NMS: [&str; 4] = ["timestamp", "expires", "JMSXGroupSeq", "NMSXGroupSeq"];

/// Whether a header of a message says that its body is bytes.
fn declares_bytes(name: &str, value: &str) -> bool {
    match name {
        "transformation" => value == "jms-byte",
        "amq-msg-type" => value == "bytes",
        "content-type" => value.starts_with("application/octet-stream"),
        _ => false,
    }
}

/// Whether a body can go without `content-length`, which JMS-like clients take to mean bytes.
fn could_be_text(body: &[u8]) -> bool {
    !body.contains(&0) && str::from_utf8(body).is_ok()
}

/// Marks a SEND's encoded attributes if it says that its body is bytes and the body does not show it.
/// A message that the mark would take past `bytes_max` goes without.
pub(super) fn mark_bytes(
    frame: &Frame,
    encoded: Vec<u8>,
    bytes_max: usize,
) -> Result<Vec<u8>, Error> {
    let is_bytes =
        frame.header("content-length").is_some() && frame.header("amq-msg-type") != Some("text");
    if !(is_bytes && could_be_text(frame.body)) {
        return Ok(encoded);
    }
    let mut attributes = Attributes::decode(&encoded);
    attributes.is_bytes = true;
    // The mark takes no room, unless there were no attributes.
    let mut marked = vec![0; encoded.len().max(8)];
    let length = attributes.encode(&mut marked)?.len();
    marked.truncate(length);
    Ok(if frame.body.len() + length <= bytes_max { marked } else { encoded })
}

/// Writes a MESSAGE. Its `ack` header is the `tag`, if an answer is expected.
pub(super) fn put(
    subscription: &Subscription,
    message: &mut Message,
    tag: Option<DeliveryTag>,
    output: &mut BytesMut,
) -> Result<(), Error> {
    // The body decides some of the headers, so it cannot be read straight into the output.
    let delivery = message.delivery();
    let attribute_bytes = delivery.attribute_bytes() as usize;
    let mut stored = BytesMut::with_capacity(attribute_bytes + delivery.body_bytes() as usize);
    message.append_attributes(&mut stored)?;
    message.append_body(&mut stored)?;
    let (attributes, body) = stored.split_at(attribute_bytes);
    let attributes = Attributes::decode(attributes);
    let id = delivery.id();
    message
        .with_header(|header| Parts { id, tag, header, attributes, body }.put(subscription, output))
}

/// All that a MESSAGE says of its message.
struct Parts<'m> {
    id: MessageId,
    tag: Option<DeliveryTag>,
    header: &'m Header<'m>,
    attributes: Attributes<'m>,
    body: &'m [u8],
}

impl Parts<'_> {
    fn put(&self, subscription: &Subscription, output: &mut BytesMut) {
        let Self { id, tag, header, attributes, body } = self;
        let mut frame = FrameWriter::new(output.writer(), "MESSAGE");
        let publication = Publication::from_attributes(attributes);
        match (&subscription.source, &publication) {
            (Source::Queue(destination), None) => frame.header("destination", destination),
            (Source::Queue(destination), Some(publication)) => {
                frame.header("destination", destination).header("topic", publication.topic)
            }
            (Source::Topics { .. }, publication) => {
                let topic = publication.as_ref().map_or("", |publication| publication.topic);
                frame.header("destination", &format!("{TOPIC_PREFIX}{topic}"))
            }
        };
        frame.header("subscription", &subscription.name);
        if publication.as_ref().is_some_and(|publication| publication.retain) {
            frame.plain("retain", true);
        }
        frame.plain("message-id", id).plain("deliveries", header.deliveries);
        if let Some(tag) = tag {
            frame.plain("ack", encode_receipt(tag.receipt, tag.number));
        }
        // Clients of ActiveMQ look only at whether the header is there.
        if header.may_be_repeat {
            frame.plain("redelivered", true);
        }
        let mut property_names = Vec::new();
        properties::describe(header, attributes, |name, value| {
            property_names.push(name);
            match (name, value) {
                ("reply-to", _) if value.starts_with(TOPIC_PREFIX) => frame.header(name, value),
                ("reply-to" | "original-destination", _) => {
                    frame.header(name, &format!("{QUEUE_PREFIX}{value}"))
                }
                ("priority", "7") => {
                    frame.header(name, self.priority_above_ours().unwrap_or(value))
                }
                _ => frame.header(name, value),
            };
        });
        let mut is_bytes = attributes.is_bytes || !could_be_text(body);
        let own = attributes.headers.iter().filter(|_| publication.is_none());
        for (name, value) in own.chain(publication.iter().flat_map(Publication::shown_headers)) {
            is_bytes |= declares_bytes(name, value);
            let is_taken = RESERVED.contains(&name)
                || properties::OF_TRANSACTION.contains(&name)
                || property_names.contains(&name);
            let is_unreadable = subscription.is_nms
                && NUMBERS_IN_NMS.contains(&name)
                && value.parse::<i64>().is_err();
            if !(name.is_empty() || is_taken || is_unreadable) {
                frame.header(name, value);
            }
        }
        // These headers come last, so that a sender's own of the same name count.
        if subscription.is_nms {
            frame.plain("persistent", !header.express);
            if let Some(sent_ms) = header.sent_ms {
                frame.plain("timestamp", sent_ms);
            }
        }
        if is_bytes { frame.end_with(body) } else { frame.end_with_text(body) }
    }

    /// The priority that the sender gave, if it is one that only JMS has.
    fn priority_above_ours(&self) -> Option<&str> {
        let (_, sent) = self.attributes.headers.iter().find(|(name, _)| *name == "priority")?;
        if PRIORITIES_ABOVE_OURS.contains(&sent) { Some(sent) } else { None }
    }
}
