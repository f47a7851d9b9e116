//! The databases that a Postroad node keeps its history in.
//!
//! This crate serves Postroad's own, and any release may change it.
//!
//! Samples commit to the node's store, and a [`Database`] follows the store. A database may be given
//! any entry twice, or in any order, and ends the same, so it needs no commit in common with the
//! store. [`Sqlite`] is one database, and the feature `postgres` adds another. What is common to
//! all is written once, over the trait: [`open_gaps`], [`Refill`], [`RetentionClock`],
//! [`Deletion`], [`Aggregation`] and [`copy`].

mod aggregate;
mod chart;
mod copy;
mod database;
mod deletion;
mod exact_sum;
mod gaps;
mod packing;
mod page;
mod pattern;
#[cfg(feature = "postgres")]
mod postgres;
mod refill;
mod retention;
mod sqlite;
mod totals;

pub use aggregate::{Aggregation, Fold};
pub use chart::{Chart, Number, Slice, Spread};
pub use copy::{Copied, copy};
pub use database::{
    Compacted, Database, DatabaseError, Expired, Filter, Hole, Note, Order, Owned, Point, Range,
    Rejection, Stored, Summary, Usage, Visit, Written,
};
pub use deletion::Deletion;
pub use gaps::open_gaps;
pub use pattern::Pattern;
#[cfg(feature = "postgres")]
pub use postgres::{Postgres, PostgresUrl};
pub use refill::{Outcome, Refill, Run};
pub use retention::{ClockReading, RetentionClock};
pub use sqlite::{Snapshot, Sqlite};
pub use totals::Totals;
