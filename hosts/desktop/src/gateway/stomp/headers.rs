//! The headers that several of STOMP's commands have.

use postroad_broker::RequestError;
use postroad_formats::stomp::Frame;

/// What comes before an address in a destination.
pub(super) const QUEUE_PREFIX: &str = "/queue/";
/// The longest name of a transaction or of a subscription.
pub(super) const NAME_BYTES_MAX: usize = 255;

pub(super) fn required<'f>(frame: &'f Frame, name: &str) -> Result<&'f str, RequestError> {
    let missing = || RequestError::invalid(format!("{} needs the header {name}", frame.command));
    frame.header(name).ok_or_else(missing)
}

/// The address of the queue that is the frame's destination.
pub(super) fn address<'f>(frame: &'f Frame) -> Result<&'f str, RequestError> {
    let advice = "a destination is /queue/ and an address, such as /queue/HQ.HUB/orders";
    let destination = required(frame, "destination")?;
    destination.strip_prefix(QUEUE_PREFIX).ok_or_else(|| RequestError::invalid(advice))
}
