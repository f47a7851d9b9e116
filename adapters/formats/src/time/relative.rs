//! Times that a person gives a command, which may count back from now.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use postroad_core::units::parse_duration;

use super::parse_time;
use crate::error::ReadError;
use crate::options::Options;

/// Like [`parse_time`], and also reads a time before now, such as `-1h`.
pub fn parse_time_or_ago(text: &str, options: &Options) -> Result<i64, ReadError> {
    let Some(Ok(ago)) = text.trim().strip_prefix('-').map(parse_duration) else {
        return parse_time(text, options);
    };
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let nanoseconds = now.as_nanos() as i128 - ago.as_nanos() as i128;
    Ok(nanoseconds.try_into().unwrap_or(i64::MIN))
}

/// Reads a time for a filter of messages, in UTC unless it has a zone. No message is from before 1970.
pub fn parse_message_time(text: &str) -> Result<SystemTime, String> {
    match parse_time_or_ago(text, &Options::default()) {
        Ok(nanoseconds) => Ok(UNIX_EPOCH + Duration::from_nanos(nanoseconds.max(0) as u64)),
        Err(error) => Err(format!("{error}; write a time such as 2024-05-31T12:00:00Z, or -1h")),
    }
}
