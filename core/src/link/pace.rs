//! Keeping no more in flight than the link needs, so that an urgent message finds little ahead of it.
//!
//! What has been transmitted cannot be overtaken, and on a slow link the buffers of sockets and
//! modems hold minutes' worth. So the sender times one frame in each round trip, and sizes its
//! window to what the link carries in two of its quickest round trips and a little more.

/// What may queue on a link whose round trip is next to nothing: longer than a slow sync.
const ALLOWANCE_MS: u32 = 200;
const WINDOW_BYTES_MIN: u32 = 4096;
const GROWTH_MAX: u32 = 4;

/// The frame that is being timed.
#[derive(Clone, Copy)]
struct Probe {
    at: u64,
    /// The count of bytes sent, just after the frame went.
    sent: u32,
    /// The count of bytes credited at that time.
    credited: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub window_bytes: u32,
    /// The window has held something back since it was last sized.
    pub is_limiting: bool,
    quickest_ms: u32,
    probe: Option<Probe>,
}

impl Default for Pace {
    fn default() -> Self {
        let window_bytes = 2 * WINDOW_BYTES_MIN;
        Self { window_bytes, is_limiting: false, quickest_ms: u32::MAX, probe: None }
    }
}

impl Pace {
    pub fn transmitted(&mut self, sent: u32, credited: u32, now: u64) {
        self.probe.get_or_insert(Probe { at: now, sent, credited });
    }

    pub fn credited(&mut self, credited: u32, now: u64, window_bytes_max: u32) {
        let has_passed = |probe: &mut Probe| credited.wrapping_sub(probe.sent).cast_signed() >= 0;
        let Some(probe) = self.probe.take_if(has_passed) else { return };
        let round_trip_ms = u32::try_from(now - probe.at).unwrap_or(u32::MAX).max(1);
        self.quickest_ms = self.quickest_ms.min(round_trip_ms);
        let target_ms = self.quickest_ms.saturating_mul(2).saturating_add(ALLOWANCE_MS);
        let carried_bytes = credited.wrapping_sub(probe.credited);
        let fitting_bytes = scale(carried_bytes, target_ms, round_trip_ms).min(window_bytes_max);
        let was_limiting = core::mem::take(&mut self.is_limiting);
        if round_trip_ms > target_ms {
            self.window_bytes = fitting_bytes.min(self.window_bytes).max(WINDOW_BYTES_MIN);
        } else if was_limiting {
            let grown_bytes = self.window_bytes.saturating_mul(GROWTH_MAX);
            self.window_bytes = fitting_bytes.max(self.window_bytes).min(grown_bytes);
        }
    }
}

/// `value * numerator / denominator`, in the 32 bits that a microcontroller can divide.
fn scale(value: u32, numerator: u32, denominator: u32) -> u32 {
    let whole = (value / denominator).saturating_mul(numerator);
    whole.saturating_add((value % denominator).saturating_mul(numerator) / denominator)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The window after a sender with plenty to send has used a link of this rate and delay.
    fn settled_window(bytes_per_ms: u32, delay_ms: u32) -> u32 {
        let mut pace = Pace::default();
        let mut now = 0;
        let mut credited = 0;
        for round in 0..40 {
            // The first round trip is of a small frame, and shows the delay by itself.
            let bytes = if round == 0 { 1 } else { pace.window_bytes };
            pace.transmitted(credited + bytes, credited, now);
            pace.is_limiting = true;
            now += u64::from(delay_ms + bytes / bytes_per_ms);
            credited += bytes;
            pace.credited(credited, now, 2 << 20);
        }
        pace.window_bytes
    }

    #[test]
    fn the_window_comes_to_what_the_link_carries_in_about_a_round_trip_and_the_allowance() {
        assert!((75_000..=90_000).contains(&settled_window(100, 600)));
        assert_eq!(settled_window(1, 50), WINDOW_BYTES_MIN);
        assert_eq!(settled_window(100_000, 1), 2 << 20);
    }
}
