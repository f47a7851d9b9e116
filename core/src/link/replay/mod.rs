//! Making a peer whole when it comes back as an older copy of itself.
//!
//! A lane's numbers are never given twice, and each session opens with the peer's positions. So a
//! position that is behind what the peer once acknowledged says exactly what it lacks. Those
//! messages are *owed*. They are transmitted again under their old numbers, ahead of the lane's
//! others, and the peer accepts each once by the usual rule.
//!
//! | Module | Job | Feature |
//! |---|---|---|
//! | [`standing`] | Notices from a hello that a peer's store has changed, and refuses a superseded one | |
//! | [`delivered`] | Remembers how far each lane has been acknowledged, and compares that with positions | |
//! | [`losses`] | Counts what cannot be sent again, at both ends | |
//! | [`spans`] | Remembers the times of delivered samples, so that lost history is a gap | `history` |
//! | [`incarnation`] | Knows this store's own restores, and holds the messages of a backup | `full` |
//! | [`delivery_log`] | Remembers where each delivered message lies | `files` |
//! | [`resend`] | Finds a lane's next owed message, and copies messages that an operator asks for | `files` |
//!
//! # Invariants
//!
//! - While a lane owes anything, it transmits nothing else.
//! - An owed message is settled only by the peer's position, or in the commit that counts its loss.
//! - Nothing is given up while an earlier message of its lane is unacknowledged, so a crash neither
//!   hides a loss nor counts it twice.

pub(crate) mod delivered;
mod delivery_log;
pub(crate) mod incarnation;
pub(crate) mod losses;
pub(crate) mod resend;
mod spans;
pub(crate) mod standing;

pub(super) use delivered::Told;
pub use delivery_log::ReplayLimits;
pub(crate) use delivery_log::{DeliveryLog, Entry};
pub(crate) use incarnation::Incarnation;
pub use resend::ReplayProgress;
pub(crate) use spans::{SampleTimes, Spans};
