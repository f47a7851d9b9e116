//! Ranges of samples, and the causes of gaps.

/// A range of times, both ends included, and how many samples are concerned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub struct Extent {
    pub from: i64,
    pub to: i64,
    pub samples: u64,
}

impl Extent {
    /// A range whose samples have not been counted.
    pub const fn between(from: i64, to: i64) -> Self {
        Self { from, to, samples: 0 }
    }

    /// The extent as a logged record holds it.
    pub(super) fn to_numbers(self) -> [u64; 3] {
        [self.from.cast_unsigned(), self.to.cast_unsigned(), self.samples]
    }

    pub(super) fn from_numbers([from, to, samples]: [u64; 3]) -> Self {
        Self { from: from.cast_signed(), to: to.cast_signed(), samples }
    }

    /// Grows to include `other`. An extent with no samples covers nothing.
    // One copy of this code serves all its callers.
    #[inline(never)]
    pub(super) fn cover(&mut self, other: &Self) {
        if self.samples == 0 {
            *self = *other;
        } else if other.samples > 0 {
            self.from = self.from.min(other.from);
            self.to = self.to.max(other.to);
            self.samples = self.samples.saturating_add(other.samples);
        }
    }
}

/// Why samples were not forwarded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Cause {
    /// The samples stayed queued for longer than the expiration.
    Expired,
    /// The backlog was at its limit.
    Backlog,
    /// The queue was purged.
    Purged,
    /// A queue in memory did not outlive its node.
    Crash,
    /// A node on the way had no room to pass them on, or a newer node gave another cause.
    #[default]
    Other,
    /// The destination was out of the source's settings for a time.
    Stopped,
    /// The node's own database was full or unusable. The gap's destination is the node itself.
    Database,
    /// The destination, or a node on the way, was restored from a backup that lacked the samples.
    Restored,
}

impl Cause {
    pub(super) fn from_code(code: u8) -> Self {
        use Cause::{Backlog, Crash, Database, Expired, Other, Purged, Restored, Stopped};
        let known = [Expired, Backlog, Purged, Crash, Other, Stopped, Database, Restored];
        known.get(usize::from(code)).copied().unwrap_or_default()
    }

    /// The cause in one word.
    pub fn as_str(self) -> &'static str {
        ["expired", "backlog", "purged", "crash", "other", "stopped", "database", "restored"]
            [self as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extent_with_no_samples_covers_nothing() {
        let mut extent = Extent::between(-100, 100);
        extent.cover(&Extent { from: 5, to: 6, samples: 2 });
        extent.cover(&Extent::between(0, 1000));
        extent.cover(&Extent { from: 8, to: 9, samples: 1 });
        assert_eq!(extent, Extent { from: 5, to: 9, samples: 3 });
    }

    #[test]
    fn a_cause_from_a_newer_node_is_other() {
        assert_eq!(Cause::from_code(Cause::Database as u8), Cause::Database);
        assert_eq!(Cause::from_code(31), Cause::Other);
    }
}
