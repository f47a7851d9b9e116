//! How large a page of any database may be.

use postroad_core::history::Value;

/// The most that a page may cost. Each row that is looked at costs one.
pub(crate) const PAGE_COST: usize = 1 << 15;
/// This many bytes of text cost as much as a row.
pub(crate) const BYTES_PER_COST: usize = 64;
/// A page of points ends when it has this many, or has counted this many samples.
pub(crate) const POINTS_MAX: usize = 1024;
pub(crate) const COUNTED_MAX: u64 = 1 << 20;

/// What a row with this text, or this name, costs.
pub(crate) fn text_cost(text: &str) -> usize {
    1 + text.len() / BYTES_PER_COST
}

/// What a sample's row costs.
pub(crate) fn value_cost(value: Value) -> usize {
    if let Value::Text(text) = value { text_cost(text) } else { 1 }
}
