//! Counting what a run did, so that a pass can be told from a run in which nothing happened.

use std::collections::BTreeMap;
use std::fmt;

/// Counts by name. The same seed gives the same.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    /// The count of that name, which is zero if nothing was added to it.
    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// Adds to one count.
    pub fn add(&mut self, name: &'static str, count: impl Into<u64>) {
        *self.0.entry(name).or_default() += count.into();
    }

    /// Adds all of another's.
    pub fn absorb(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, count)| self.add(name, *count));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(name, count)| writeln!(out, "{count:>12} {name}"))
    }
}
