//! A delivered message's properties as names and text, alike in STOMP's headers and a bridge's.

use postroad_core::{Attributes, TransactionStamp};
use postroad_protocol::wire::Header;

use crate::json;

/// The properties of a message that was sent in a transaction: the transaction's id, whether the
/// message is its first and its last for the queue, and how many it had in all.
pub(crate) const OF_TRANSACTION: [&str; 4] = [
    "sent-in-transaction",
    "first-in-transaction",
    "last-in-transaction",
    "messages-in-transaction",
];

/// Visits the properties that a message has, but not its id or its sender's own headers.
pub(crate) fn describe(
    header: &Header,
    attributes: &Attributes,
    mut visit: impl FnMut(&'static str, &str),
) {
    let sent_ns = header.sent_ms.and_then(|ms| i64::try_from(ms).ok()?.checked_mul(1_000_000));
    let properties = [
        ("priority", &*header.priority.to_string()),
        ("sender", header.origin),
        ("sent", &sent_ns.map(json::sample_time).unwrap_or_default()),
        ("label", attributes.label),
        ("correlation-id", attributes.correlation_id),
        ("reply-to", attributes.reply_to),
        ("ttl", &header.time_to_live_ms.map(|ms| format!("{ms}ms")).unwrap_or_default()),
        ("express", if header.express { "true" } else { "" }),
        ("notice", &attributes.notice.map(|notice| notice.to_string()).unwrap_or_default()),
        ("reason", header.reason.unwrap_or_default()),
        ("explanation", attributes.explanation),
        ("original-destination", &header.reason.map(|_| header.destination()).unwrap_or_default()),
    ];
    for (name, value) in properties {
        if !value.is_empty() {
            visit(name, value);
        }
    }
    if let Some(TransactionStamp { id, is_first, is_last, messages, .. }) = attributes.transaction()
    {
        let values =
            [id.to_string(), is_first.to_string(), is_last.to_string(), messages.to_string()];
        for (name, value) in OF_TRANSACTION.into_iter().zip(values) {
            visit(name, &value);
        }
    }
}
