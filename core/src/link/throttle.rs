//! Capping the bytes of messages that a peer is sent each second.
//!
//! A frame may go once all before it are paid for, so the cap is exceeded by at most one frame and
//! what was saved up. Answers and pings are not counted, and never wait.

use crate::deadline::Deadline;
use crate::format::frame::FRAME_BYTES_MIN;
use crate::{Argument, Error};

/// The lowest cap, in bytes a second. Below it a backlog would move too seldom to be seen to.
pub const BANDWIDTH_MIN: u32 = 128;
/// How much of its cap a peer can save up, and how much one frame may take.
const BURST_MS: u64 = 100;

pub(crate) fn check_bandwidth(bandwidth: Option<u32>) -> Result<Option<u32>, Error> {
    match bandwidth {
        Some(..BANDWIDTH_MIN) => Err(Error::Invalid(Argument::Bandwidth)),
        _ => Ok(bandwidth),
    }
}

/// The size to cut the next frame to, or the time at which the earlier frames will be paid for.
pub(super) fn allowance(paid_at_us: u64, rate: u32, now: u64) -> Result<usize, Deadline> {
    let paid_at = Deadline::at(paid_at_us / 1000);
    if !paid_at.is_due(now) {
        return Err(paid_at);
    }
    Ok(FRAME_BYTES_MIN.max((u64::from(rate) * BURST_MS / 1000) as usize))
}

/// Moves `paid_at_us` on by what a frame costs at this rate.
pub(super) fn charge(paid_at_us: &mut u64, rate: u32, frame_bytes: usize, now: u64) {
    let since_us = (*paid_at_us).max(now.saturating_sub(BURST_MS) * 1000);
    *paid_at_us = since_us + (frame_bytes as u64 * 1_000_000).div_ceil(rate.into());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sender_gets_its_rate_and_saves_up_no_more_than_a_burst() {
        let rate = 10_000;
        let mut paid_at_us = 0;
        let mut sent = 0;
        for now in 60_000..70_000 {
            while let Ok(frame_bytes) = allowance(paid_at_us, rate, now) {
                charge(&mut paid_at_us, rate, frame_bytes, now);
                sent += frame_bytes;
            }
        }
        assert!((100_000..=102_000).contains(&sent), "{sent}");
    }
}
