//! The MESSAGE frame, and what a SEND must keep so that a JMS-like client gets back what it sent.

use std::time::SystemTime;

use bytes::{BufMut, BytesMut};
use postroad_client::Message;
use postroad_core::{Attributes, Error};
use postroad_formats::stomp::{Frame, FrameWriter};

use super::PREFIX;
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

/// The subscription that a message is written for.
pub(super) struct Recipient {
    pub id: String,
    pub destination: String,
    /// The client is Apache.NMS.Stomp, or presents itself as that does.
    pub is_nms: bool,
}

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

/// Writes a MESSAGE. `ack` is what an ACK names it by, if one is expected.
pub(super) fn put(to: &Recipient, message: &Message, ack: Option<&str>, output: &mut BytesMut) {
    let (mut frame, own) = (FrameWriter::new(output.writer(), "MESSAGE"), message.attributes());
    frame.header("destination", &to.destination).header("subscription", &to.id);
    frame.plain("message-id", message.id()).plain("deliveries", message.deliveries());
    if let Some(ack) = ack {
        frame.plain("ack", ack);
    }
    // Clients of ActiveMQ look only at whether the header is there.
    if message.may_be_repeat() {
        frame.plain("redelivered", true);
    }
    let own_header = |name: &str| own.headers.iter().find(|it| it.0 == name).map(|it| it.1);
    let mut given = Vec::new();
    properties::describe(message, |name, value| {
        given.push(name.to_owned());
        match (name, value) {
            ("reply-to", _) => frame.header(name, &format!("{PREFIX}{value}")),
            ("priority", "7") => {
                let sent = own_header(name).filter(|it| PRIORITIES_ABOVE_OURS.contains(it));
                frame.header(name, sent.unwrap_or(value))
            }
            _ => frame.header(name, value),
        };
    });
    let mut is_bytes = own.is_bytes || !could_be_text(message.body());
    for (name, value) in own.headers.iter() {
        is_bytes |= declares_bytes(name, value);
        let is_taken = RESERVED.contains(&name) || given.iter().any(|it| it == name);
        let is_unreadable =
            to.is_nms && NUMBERS_IN_NMS.contains(&name) && value.parse::<i64>().is_err();
        if !(name.is_empty() || is_taken || is_unreadable) {
            frame.header(name, value);
        }
    }
    // These come last, so that a sender's own header of the same name counts.
    if to.is_nms {
        frame.plain("persistent", !message.is_express());
        if let Some(Ok(sent)) = message.sent().map(|it| it.duration_since(SystemTime::UNIX_EPOCH)) {
            frame.plain("timestamp", sent.as_millis());
        }
    }
    if is_bytes { frame.end_with(message.body()) } else { frame.end_with_text(message.body()) }
}
