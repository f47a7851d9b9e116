//! Keeping no more in flight than the link needs, so that an urgent message finds little ahead of it.
//!
//! What has been transmitted cannot be overtaken, and on a slow link the buffers of sockets and
//! modems hold minutes' worth. So the sender times one frame in each round trip, and sizes its
//! window to what the link carries in two of its quickest round trips and a little more.

/// What may queue on a link whose round trip is next to nothing: longer than a slow sync.
const ALLOWANCE_MS: u64 = 200;
const WINDOW_BYTES_MIN: u32 = 4096;
const GROWTH_MAX: u32 = 4;

#[derive(Clone, Copy)]
struct Probe {
    at: u64,
    /// The counts of bytes sent and credited, just after the frame went.
    sent: u32,
    credited: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub window_bytes: u32,
    /// The window has held something back since it was last sized.
    pub limiting: bool,
    quickest_ms: u64,
    probe: Option<Probe>,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            window_bytes: 2 * WINDOW_BYTES_MIN,
            limiting: false,
            quickest_ms: u64::MAX,
            probe: None,
        }
    }
}

impl Pace {
    pub fn transmitted(&mut self, sent: u32, credited: u32, now: u64) {
        self.probe.get_or_insert(Probe { at: now, sent, credited });
    }

    pub fn credited(&mut self, credited: u32, now: u64, window_bytes_max: u32) {
        let passed = |probe: &mut Probe| credited.wrapping_sub(probe.sent).cast_signed() >= 0;
        let Some(probe) = self.probe.take_if(passed) else { return };
        let round_trip_ms = (now - probe.at).max(1);
        self.quickest_ms = self.quickest_ms.min(round_trip_ms);
        let target_ms = 2 * self.quickest_ms + ALLOWANCE_MS;
        let carried = u64::from(credited.wrapping_sub(probe.credited));
        let fitting = (carried * target_ms / round_trip_ms).min(window_bytes_max.into()) as u32;
        let (window, limiting) = (self.window_bytes, core::mem::take(&mut self.limiting));
        if round_trip_ms > target_ms {
            self.window_bytes = fitting.min(window).max(WINDOW_BYTES_MIN);
        } else if limiting {
            self.window_bytes = fitting.clamp(window, window.saturating_mul(GROWTH_MAX));
        }
    }
}
