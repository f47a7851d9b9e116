//! The core of Postroad, a store-and-forward queue manager: one deterministic state machine that
//! makes every decision, with no `std`, no allocator and no `unsafe`.
//!
//! Start at [`Node`]. A host lends it [`Memory`], gives it a [`Storage`] and a [`Clock`], and
//! carries its bytes to other nodes. The server, the firmware and the simulator all run this code.
//!
//! # Features
//!
//! Each includes the next. None changes a format or a check, and nodes with and without them work
//! together, but a store that was used with `full` cannot be mounted without it.
//!
//! - `files`: needed to mount [`Medium::Files`]. A device with flash alone leaves it out.
//! - `full`: transactions, unique sends, express messages, journals, notices, browsing, limits on deliveries,
//!   quotas beyond a queue's bytes, accounts, and managing and watching peers. Without it those are
//!   [`Error::Unsupported`], and what a peer's message asks for is ignored.
//! - `hub`: for a node whose peers and queues are not known in advance. It relays, makes room in
//!   full tables by retiring idle peers, producers and outgoing queues, and finds queues by number.
//!   Without it a full table is an error.
//!
//! `history` goes with any of them or none. It records measurements and forwards them: see the
//! module of that name. A store that has had history cannot be mounted without it.
//!
//! `keys` goes with any too. It encrypts links and checks permissions: see `access`.
//!
//! `directory` includes `files` and `keys`, and is needed by a store that has used it. It serves
//! `postroad-desktop`, so its items are hidden, and like all hidden items may change in any release.
//!
//! With `defmt`, errors and events implement `defmt::Format`.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "keys")]
pub mod access;
mod checksum;
mod deadline;
mod decode;
#[cfg(feature = "directory")]
#[doc(hidden)]
pub mod directory;
mod encode;
mod error;
mod full;
#[cfg(feature = "history")]
pub mod history;
mod link;
mod name;
mod node;
mod platform;
mod queue;
mod store;
mod table;
mod time;
#[doc(hidden)]
pub mod units;

/// Whether the `hub` feature is on. What it guards is left out of a device's image.
const HUB: bool = cfg!(feature = "hub");
/// Likewise for `history`.
const HISTORY: bool = cfg!(feature = "history");
/// Whether to prefer small code to fast code, where both give the same result. The choice goes by a
/// feature and not by the target, so that the simulator can run what a device runs.
const SMALL_CODE: bool = !cfg!(feature = "files");

pub use error::{Argument, Encoding, Error, Limit};
pub use link::{
    BANDWIDTH_MIN, Backlog, Caution, Concern, FRAME_BYTES_MAX, FRAME_BYTES_MIN, LinkError, LinkId,
    LinkOptions, PeerHealth, PeerId, PeerState, PeerStatus, Route, Trouble,
};
#[cfg(feature = "keys")]
pub use link::{RECORD_BYTES, Rejection};
pub use name::{Address, Guid, NameError, NodeName, QueueName};
pub use node::{Body, Config, Event, FullMemory, Memory, Node};
pub use platform::{Clock, Entropy, Geometry, Medium, SegmentId, Storage, StorageError, WallTime};
pub use queue::{
    Attributes, Consumer, Cursor, Delivery, Headers, MessageId, MoveOutcome, Notice, Notify,
    Overflow, Priority, Properties, QueueKind, QueueOptions, QueueStatus, Quota, Reason, Receipt,
    Revive, SendOptions, Sequence, Transaction, Upload,
};
pub use store::{Account, Damage, Reset, TextFault};
pub use time::ClockChange;

// These serve Postroad's own hosts, and may change in any release.
#[doc(hidden)]
pub use {
    link::is_link_start,
    node::Audit,
    queue::{Unconfirmed, UnconfirmedPosition},
    store::{FileReport, Health, SegmentHeader, is_newer_segment},
};

/// The rows of the tables in [`Memory`]. Each is opaque, and starts as its default.
pub mod slot {
    pub use crate::link::{Inbound, Link, Outbound, Peer};
    pub use crate::queue::{Attempt, Enlistment, Lease, OpenTransaction, Producer, Queue, Unique};
    pub use crate::store::{File, IndexSlot as IndexEntry, Lane, Mark};
}
