//! A message's properties as names and text, alike in a URL's query and in headers.

use std::time::Duration;

use postroad_client::{Message, Priority, SendOptions};
use postroad_core::units::parse_duration;

use crate::json;

/// Those that [`set`] knows.
pub(crate) const NAMES: [&str; 11] = [
    "priority",
    "label",
    "correlation-id",
    "reply-to",
    "ttl",
    "time-to-reach",
    "discard-expired",
    "express",
    "journal",
    "notify",
    "notify-on",
];

/// Sets a property, and says whether `name` is one.
pub(crate) fn set(options: &mut SendOptions, name: &str, value: &str) -> Result<bool, String> {
    let wrong =
        |cause: &str| format!("{name}: '{:.60}' is not {cause}", value.escape_debug().to_string());
    let switch = || value.to_ascii_lowercase().parse::<bool>().map_err(|_| wrong("true or false"));
    let duration = || parse_duration(value).map(Some).map_err(|_| wrong("a duration, such as 30s"));
    match name {
        "priority" => {
            let priority = value.parse().ok().and_then(Priority::new);
            options.priority = priority.ok_or_else(|| wrong("0 to 7"))?;
        }
        "label" => options.label = value.to_owned(),
        "correlation-id" => options.correlation_id = value.to_owned(),
        "reply-to" => options.reply_to = value.to_owned(),
        "ttl" => options.time_to_live = duration()?,
        "time-to-reach" => options.time_to_reach_queue = duration()?,
        "discard-expired" => options.discard_expired = switch()?,
        "express" => options.express = switch()?,
        "journal" => options.journal = switch()?,
        "notify" => {
            options.notify_to = value.to_owned();
            if options.notify == Default::default() {
                set(options, "notify-on", "arrival,receipt,failure")?;
            }
        }
        "notify-on" => {
            options.notify = Default::default();
            for event in value.split(',') {
                *match event.trim() {
                    "arrival" => &mut options.notify.arrival,
                    "receipt" => &mut options.notify.receipt,
                    "failure" => &mut options.notify.failure,
                    _ => return Err(wrong("some of arrival, receipt and failure")),
                } = true;
            }
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// Visits the properties that a message has, but not its id or its sender's own headers.
pub(crate) fn describe(message: &Message, mut visit: impl FnMut(&str, &str)) {
    let attributes = message.attributes();
    let ttl = |left: Duration| format!("{}ms", left.as_millis());
    let all = [
        ("priority", &*message.priority().level().to_string()),
        ("sender", message.sender()),
        ("sent", &json::time(message.sent()).unwrap_or_default()),
        ("label", attributes.label),
        ("correlation-id", attributes.correlation_id),
        ("reply-to", attributes.reply_to),
        ("ttl", &message.time_to_live().map(ttl).unwrap_or_default()),
        ("express", if message.is_express() { "true" } else { "" }),
        ("notice", &attributes.notice.map(|it| it.to_string()).unwrap_or_default()),
        ("reason", message.reason().unwrap_or_default()),
    ];
    all.into_iter().filter(|it| !it.1.is_empty()).for_each(|(name, value)| visit(name, value));
}
