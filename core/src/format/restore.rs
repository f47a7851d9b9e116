//! What lets a node put right a restore or a wipe, of a peer's store or of its own.

use serde::{Deserialize, Serialize};

use super::{LogRecord, NUMBER_MAX, are_counts, section};
use crate::PeerId;
use crate::ids::{FileId, LaneId};

/// Messages that a peer once acknowledged, that it lacks since a restore, and that could not be
/// sent again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Loss {
    /// How many messages are lost, at most.
    pub messages: u64,
    /// None was first delivered before this time, in milliseconds since 1970. Zero if not known.
    pub from_ms: u64,
    /// None was first delivered after this time. Zero if not known.
    pub to_ms: u64,
}

/// How far an outgoing lane has got with the peer that last acknowledged any of it. Each field but
/// `peer` is the number of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub(crate) struct Delivered {
    pub peer: PeerId,
    /// The last message that went to another store. A peer with no position is owed what follows.
    pub base: u64,
    /// The last message that was acknowledged.
    pub through: u64,
    /// The peer has the messages up to this one, or they are counted as lost.
    pub settled: u64,
    /// The position that the peer should give for the lane, or zero if it may give none.
    pub position: u64,
    /// The messages up to this one are transmitted as possible repeats.
    pub repeats: u64,
}

impl Delivered {
    pub fn is_plausible(&self) -> bool {
        self.base | self.through | self.settled | self.position | self.repeats < 2 * NUMBER_MAX
    }
}

/// What has become of a peer's store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum StoreChange {
    #[default]
    None,
    /// The store is an older copy of the one that was last met.
    Restored,
    /// The store is a new one.
    Wiped,
    /// The store is a copy of the one that a new store had replaced.
    Returned,
}

/// What a node remembers of the restores and wipes of one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Standing {
    /// The number of the peer's latest incarnation. An earlier one is refused.
    pub incarnation: u64,
    /// When that incarnation's backup was taken, or zero if the last restore was of another kind.
    pub backup_ms: u64,
    /// The first half of the GUID of the store that a new one replaced.
    pub former_store: u64,
    /// A change that the outgoing lanes have yet to be compared for.
    pub change: StoreChange,
    /// Until this running time, a message waits if the peer has no such queue.
    pub rebuilding_until: u64,
    /// All that the peer's store has lost for good, with the times of the part that is not cleared.
    pub lost: Loss,
    /// How many of the lost messages an operator has cleared.
    pub cleared: u64,
}

/// Which restore a store comes from. A store that was never restored is incarnation zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IncarnationStamp {
    /// Higher than that of the store that was backed up, and no lower than the time of the restore.
    pub number: u64,
    /// The time of day of the backup in milliseconds, or zero if that is not known.
    pub backup_ms: u64,
}

/// This store's own incarnation.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct OwnIncarnation {
    pub stamp: IncarnationStamp,
    /// The host's name for the restore that began the incarnation.
    pub restore_id: u64,
    /// The low bits of each epoch of the incarnation, or `None` before its first mount.
    pub tag: Option<u16>,
    /// The tag of the incarnation that was backed up.
    pub parent_tag: Option<u16>,
    /// The incarnation that was backed up had itself begun with a restore.
    pub is_parent_restored: bool,
    /// A peer has met a later incarnation.
    pub is_superseded: bool,
}

/// What an outgoing lane had when its store was restored.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub(crate) struct Inheritance {
    /// The numbers up to this one mean the same here as in the incarnation that was backed up.
    pub through: u64,
    /// Messages of the backup are still in the lane, and may have been delivered since.
    pub is_held: bool,
    /// The messages up to this one were held already when the backup was taken.
    pub held_before: u64,
}

/// What a node with the `full` feature remembers of the losses on a link, beyond a [`Standing`].
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Aftermath {
    /// What this node lacks of the peer's messages, until an operator clears it.
    pub missed: Loss,
    /// The peer could not say what this node lacks, so `missed` has only times.
    pub is_uncounted: bool,
    /// The total of lost messages that the peer last told.
    pub told: u64,
    /// The peer was last met as a node that counts what it delivers.
    pub is_counting: bool,
    /// The last of this node's incarnations to have met the peer.
    pub incarnation_met: u64,
    /// Messages that were delivered to the peer on lanes that no longer go to it.
    pub untracked: Loss,
    /// A unique send to the peer from before this running time may be lost, so it can be repeated.
    pub keys_void_before: u64,
}

/// The records of the `full` feature.
#[derive(Serialize, Deserialize)]
pub(crate) enum RestoreRecord {
    Incarnation(OwnIncarnation),
    Inherited { lane: LaneId, inheritance: Inheritance },
    Aftermath { peer: PeerId, aftermath: Aftermath },
}

impl LogRecord for RestoreRecord {
    const SECTION: u8 = section::RESTORE;

    fn is_plausible(&self) -> bool {
        !matches!(self, Self::Inherited { inheritance, .. } if !are_counts(&[inheritance.through]))
    }
}

/// The times of the samples in the delivered messages of a lane, from one number up to the next span's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct Span {
    pub(crate) lane: LaneId,
    pub(crate) first: u64,
    /// The times, in nanoseconds. They are signed numbers, stored as unsigned ones.
    pub(crate) from: u64,
    pub(crate) to: u64,
    pub(crate) samples: u64,
    /// The peer has lost some of the messages, and that is not yet a gap.
    pub(crate) is_lost: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum SpanRecord {
    Added(Span),
    /// Whether the spans with any of these numbers are lost, and not yet a gap.
    Marked {
        lane: LaneId,
        first: u64,
        last: u64,
        is_lost: bool,
    },
}

impl LogRecord for SpanRecord {
    const SECTION: u8 = section::SPAN;
}

/// Room for one message file that holds messages which were delivered to a peer.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct KeptFile {
    pub(crate) id: FileId,
    /// This field and the rest are zero until the file is retired.
    pub(crate) salt: u32,
    pub(crate) length: u32,
    /// No entry of the delivery log from this number on names the file.
    pub(crate) entries_end: u64,
}

impl LogRecord for KeptFile {
    const SECTION: u8 = section::KEPT;
}

/// The start of the body of an entry of the delivery log: messages with consecutive numbers, in one
/// file. The offset of each follows, as four bytes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct DeliveryRun {
    pub peer: PeerId,
    pub lane: LaneId,
    /// The lane's last message that was delivered before these.
    pub previous: u64,
    pub first: u64,
    pub file: FileId,
}
