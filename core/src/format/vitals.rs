//! What a node tells the node above it of how it is.

use serde::{Deserialize, Serialize};

/// The few figures by which a hub knows how a node is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vitals {
    /// How many messages are in the dead-letter queue.
    pub dead_letters: u64,
    /// How many samples have been dropped that their destinations have not been told of.
    pub dropped_samples: u64,
    /// How many milliseconds ago a sample was last recorded, if one was in this mount.
    pub sample_age_ms: Option<u64>,
    /// The bytes of `p` files in use.
    pub store_bytes: u64,
    /// The most that the `p` files may come to.
    pub store_bytes_max: u64,
}
