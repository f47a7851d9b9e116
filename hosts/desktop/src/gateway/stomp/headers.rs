//! The headers that several of STOMP's commands have.

use postroad_broker::RequestError;
use postroad_formats::stomp::Frame;

/// What comes before an address in a destination.
pub(super) const QUEUE_PREFIX: &str = "/queue/";
/// What comes before a topic in a destination.
pub(super) const TOPIC_PREFIX: &str = "/topic/";
/// The longest name of a transaction or of a subscription.
pub(super) const NAME_BYTES_MAX: usize = 255;

pub(super) fn required<'f>(frame: &'f Frame, name: &str) -> Result<&'f str, RequestError> {
    let missing = || RequestError::invalid(format!("{} needs the header {name}", frame.command));
    frame.header(name).ok_or_else(missing)
}

/// What a frame's destination names.
#[derive(Clone, Copy)]
pub(super) enum Destination<'f> {
    /// The address of a queue.
    Queue(&'f str),
    /// A topic, or in a subscription a filter.
    Topic(&'f str),
}

pub(super) fn destination<'f>(frame: &'f Frame) -> Result<Destination<'f>, RequestError> {
    let advice = "a destination is /queue/ and an address, such as /queue/HQ.HUB/orders, or /topic/ and a topic";
    let text = required(frame, "destination")?;
    let queue = text.strip_prefix(QUEUE_PREFIX).map(Destination::Queue);
    queue
        .or(text.strip_prefix(TOPIC_PREFIX).map(Destination::Topic))
        .ok_or_else(|| RequestError::invalid(advice))
}
