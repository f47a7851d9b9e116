//! When to have the line up: call when something waits, drain, and sleep.

use postroad_core::{Error, Node};
use postroad_embedded::Line;

use crate::board;

// These times are short so that a test sees many calls. On a cellular link they would be minutes.

/// Wait this long between calls while messages wait.
const PAUSE_MS: u32 = 1000;
/// Call this often with nothing to send, to collect commands.
const CHECK_IN_MS: u32 = 60_000;
/// Stay this long in a session, so that the gateway can hand over what it has.
const LINGER_MS: u32 = 500;
/// Give up a call on which nobody answers.
const RING_MS: u32 = 30_000;
/// End a call that has not drained by now, as when the gateway is full.
const CALL_MS_MAX: u32 = 600_000;

/// The state of the modem, and since when.
#[derive(Clone, Copy)]
pub(crate) enum Modem {
    Asleep(u32),
    Calling(u32),
    Connected(u32),
}

impl Modem {
    pub fn step(&mut self, node: &mut Node, line: &mut Line) -> Result<(), Error> {
        let now = board::milliseconds() as u32;
        let has_lasted = |since: u32, duration_ms: u32| now.wrapping_sub(since) >= duration_ms;
        let is_answered = line.peer(node).is_some();
        let has_outgoing = line.has_outgoing(node);
        let sleep_ms = if has_outgoing { PAUSE_MS } else { CHECK_IN_MS };
        let call_ms = if has_outgoing { CALL_MS_MAX } else { LINGER_MS };
        *self = match *self {
            Self::Asleep(since) if has_lasted(since, sleep_ms) => Self::call(node, line)?,
            Self::Calling(_) if is_answered => Self::Connected(now),
            Self::Calling(since) if has_lasted(since, RING_MS) => Self::hang_up(node, line),
            Self::Connected(_) if !is_answered => Self::Calling(now),
            Self::Connected(since) if has_lasted(since, call_ms) => Self::hang_up(node, line),
            unchanged => unchanged,
        };
        Ok(())
    }

    pub fn call(node: &mut Node, line: &mut Line) -> Result<Self, Error> {
        board::power_modem(true);
        line.up(node).map(|()| Self::Calling(board::milliseconds() as u32))
    }

    fn hang_up(node: &mut Node, line: &mut Line) -> Self {
        line.down(node);
        board::power_modem(false);
        defmt::info!("hung up with {=u32} KiB of flash in use", (node.space().0 / 1024) as u32);
        Self::Asleep(board::milliseconds() as u32)
    }
}
