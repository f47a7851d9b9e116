//! Staying awake for a client that answers at once.
//!
//! Waking a sleeping core can cost as much as a sync. So while each request comes soon after the last
//! reply, the node polls for the next instead of sleeping. One late request ends that.

use std::time::{Duration, Instant};

const POLL_TIME: Duration = Duration::from_micros(250);

pub(super) struct BusyPoll {
    /// With one core, polling would only keep the client from running.
    has_spare_core: bool,
    /// The last request came soon after the reply before it.
    is_client_quick: bool,
    replied_at: Instant,
}

impl BusyPoll {
    pub fn new() -> Self {
        let has_spare_core =
            std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        Self { has_spare_core, is_client_quick: false, replied_at: Instant::now() }
    }

    /// Notes a turn that has read something, and has now replied.
    pub fn note_turn(&mut self, began_at: Instant) {
        self.is_client_quick = began_at - self.replied_at < POLL_TIME;
        self.replied_at = Instant::now();
    }

    pub fn is_on(&self) -> bool {
        self.has_spare_core && self.is_client_quick && self.replied_at.elapsed() < POLL_TIME
    }
}
