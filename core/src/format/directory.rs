//! The directory's frozen layouts: its logged records, and the messages that nodes exchange.
//!
//! Each message is one frame, and may be lost. `Kind`, `PartitionId`, `Filter` and `Fields` appear
//! in these layouts, so their derived encodings are frozen too.

use serde::{Deserialize, Serialize};

use super::{LogRecord, NUMBER_MAX, section};
use crate::Guid;
use crate::directory::object::{DELETED, FieldBuffer, Fields, Filter, Kind, Object, PartitionId};

/// A copy that is more terms behind than this is reloaded.
const TERMS_KEPT: usize = 8;
/// Every message but a page fits in this, and a page of this size holds any object.
pub(crate) const MESSAGE_BYTES: usize = 1280;
/// The form of an [`Update`] that has only what changed.
const CHANGED: u8 = u8::MAX;

/// What the directory keeps in the log and the checkpoints.
///
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum DirectoryRecord<'b> {
    Identified {
        identity: Identity,
        controller: &'b str,
    },
    Claimed(#[serde(borrow)] Claim<'b>),
    /// The site is no more, nor are its objects.
    Dropped {
        id: PartitionId,
    },
    /// An object as it now is. The partition's cursor moves up to it.
    Put {
        partition: PartitionId,
        id: Guid,
        kind: u8,
        number: u64,
        created: u64,
        stored: &'b [u8],
    },
    /// An object has left a member's cache.
    Forgotten {
        partition: PartitionId,
        id: Guid,
    },
    /// When the position is whole, any objects that are left from before a reload go.
    Moved {
        id: PartitionId,
        position: Position,
    },
    /// A reload begins. The partition's objects stay in use meanwhile, under the number zero.
    Reloading {
        id: PartitionId,
        term: u32,
        head: u64,
    },
    /// The partition's objects are numbered afresh, as the first changes of a new past.
    Refounded {
        id: PartitionId,
        term: u32,
    },
    Purged {
        id: PartitionId,
        through: u64,
    },
    Exported {
        id: PartitionId,
        through: Option<u64>,
    },
    /// In a checkpoint, after the partition's objects.
    Restored {
        id: PartitionId,
        position: Position,
        past: Past,
    },
}

impl LogRecord for DirectoryRecord<'_> {
    const SECTION: u8 = section::DIRECTORY;
}

impl<'b> From<&Object<'b>> for DirectoryRecord<'b> {
    fn from(&Object { id, partition, kind, number, created, stored }: &Object<'b>) -> Self {
        Self::Put { partition, id, kind, number, created, stored }
    }
}

/// What a node is in the directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Role {
    /// The node takes no part, and forgets all that it knew.
    #[default]
    Off,
    /// The node registers with a controller, and asks the controller what it needs to know.
    Member,
    /// A Backup Site Controller, which has a read-only copy from its site's PSC.
    Bsc,
    /// A Primary Site Controller, which owns its site's nodes and queues.
    Psc,
    /// The Primary Enterprise Controller: the PSC that also owns the sites and the users.
    Pec,
}

impl Role {
    /// The role in one word.
    pub fn as_str(self) -> &'static str {
        ["off", "member", "bsc", "psc", "pec"][self as usize]
    }
}

/// A node's place in the enterprise.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// What the node was started as.
    pub role: Role,
    pub site: Option<PartitionId>,
    /// The PEC's site.
    pub enterprise: Option<PartitionId>,
    /// When the node came to its site.
    pub joined: u64,
}

/// How far a copy has got. Changes come in the order of each object's last, so until it has come up
/// to a head it may lack any change after `base`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub term: u32,
    pub base: u64,
    /// The copy has every object whose last change is no later than this.
    pub cursor: u64,
    /// The last change that the copy's source had, when the copy last heard.
    pub head: u64,
}

impl Position {
    /// This position is in no owner's terms, so a copy that has it is reloaded.
    pub const ASTRAY: Self = Self { term: 0, base: 0, cursor: 0, head: 1 };

    pub fn at(term: u32, number: u64) -> Self {
        Self { term, base: number, cursor: number, head: number }
    }

    pub fn is_whole(&self) -> bool {
        self.base == self.head
    }
}

/// A claim that a node is a site's PSC. Of two claims, the one with the later reign holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claim<'b> {
    pub site: &'b str,
    pub psc: &'b str,
    pub reign: u32,
    pub address: &'b str,
}

impl Claim<'_> {
    pub fn rank(&self) -> (u32, &str) {
        (self.reign, self.psc)
    }
}

/// What is known of a partition's past.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Past {
    /// The latest terms first, each with the last number that is known to be in it.
    pub terms: [(u32, u64); TERMS_KEPT],
    /// No record is kept of deletes up to this.
    pub purged: u64,
    /// LDAP has all changes up to this, if the partition has been moved and written there.
    pub exported: Option<u64>,
}

/// What controllers and members say to each other.
///
/// Variants are numbered by position. New ones go at the end, and a reader skips them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum DirectoryMessage<'b> {
    /// The sender is a site's PSC. [`PartitionHead`]s follow.
    Hello(#[serde(borrow)] Hello<'b>),
    /// The sender lacked nothing at the hello of this round.
    Seen {
        round: u32,
    },
    /// Who a site's PSC is, for a node that may think otherwise. The claim fences a deposed PSC.
    Claim(Claim<'b>),
    Want(Want),
    /// [`Update`]s follow, which take a copy from the offer's `since` to the number `to`.
    Changes {
        offer: Offer,
        to: u64,
    },
    /// A copy at the offer's `since` must be reloaded.
    Reload(Offer),
    /// The sender's own copy is not whole.
    NotNow {
        partition: PartitionId,
    },
    /// With `needs_site`, a PSC that has no site asks whether it is listed in one.
    Join {
        needs_site: bool,
    },
    Welcome(Welcome<'b>),
    /// The site has changed hands or been reloaded, so members should join again.
    Rejoin,
    Ask(Ask<'b>),
    Answer(Answer<'b>),
    Query(Query<'b>),
    /// Pairs of a partition and an [`Update`] follow.
    Found(Found<'b>),
    /// The sender expected a hello, and has had none.
    Hail,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Hello<'b> {
    pub site: PartitionId,
    pub reign: u32,
    /// Unless the round is zero, a follower that lacks nothing answers with `Seen`.
    pub round: u32,
    /// Some sites whose PSCs the sender cannot reach.
    #[serde(borrow)]
    pub cut_off: Ids<'b>,
}

/// A follower's request for the changes after its position.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Want {
    pub partition: PartitionId,
    pub position: Position,
    /// The sender has no need of deletes up to this number.
    pub floor: u64,
}

/// Where a source is, for a follower that is at `since`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub partition: PartitionId,
    pub since: Position,
    pub term: u32,
    pub head: u64,
}

impl Offer {
    pub fn is_plausible(&self) -> bool {
        self.head < NUMBER_MAX
    }
}

/// A controller's answer to a node that joins.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Welcome<'b> {
    #[serde(borrow)]
    pub site: Claim<'b>,
    /// `site` is where the joiner is listed as a controller, and not the sender's site.
    pub is_listed: bool,
    /// The PEC's site.
    pub enterprise: Claim<'b>,
    /// The digest of what the joiner has registered.
    pub registered: u64,
    /// The digest of the site's controllers.
    pub controllers: u64,
    /// Differs when the enterprise's objects do.
    pub users: u64,
}

/// An operation on its way to a partition's owner.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Ask<'b> {
    pub ticket: u32,
    /// The peers that the request came from, as each node numbers them.
    #[serde(borrow)]
    pub path: Ids<'b>,
    pub partition: PartitionId,
    pub operation: Operation<'b>,
}

/// The result of an [`Ask`], on its way back.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Answer<'b> {
    pub ticket: u32,
    pub path: Ids<'b>,
    /// Zero, or a [`Refusal`](super::Refusal).
    pub code: u8,
    /// The node that the result concerns.
    pub node: &'b str,
}

/// A request for one page of a look-up.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Query<'b> {
    pub ticket: u32,
    pub cursor: u32,
    #[serde(borrow)]
    pub filter: Filter<'b>,
}

/// Opens one page of a look-up's results.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Found<'b> {
    pub ticket: u32,
    pub cursor: u32,
    pub next: Option<u32>,
    /// The partitions whose objects the sender may lack.
    #[serde(borrow)]
    pub unsure: Ids<'b>,
}

/// What an owner can be asked to do.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Operation<'b> {
    Create {
        kind: Kind,
        fields: Fields<'b>,
    },
    Set {
        kind: Kind,
        fields: Fields<'b>,
    },
    Delete {
        kind: Kind,
        name: &'b str,
    },
    /// Names a PSC in its site's object. With `is_new` the name of the site is only a wish.
    Enrol {
        claim: Claim<'b>,
        is_new: bool,
        key: &'b str,
    },
    Register(#[serde(borrow)] Registration<'b>),
    MoveToLdap {
        partition: PartitionId,
    },
}

/// A node, and all its public queues whose numbers are in a range.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Registration<'b> {
    #[serde(borrow)]
    pub node: Fields<'b>,
    /// The digest that the node's entry must have now.
    pub expected: Option<u64>,
    /// The digest that the entry is left with.
    pub digest: u64,
    pub numbers: (u32, u32),
    /// Pairs of an id and [`Fields`].
    pub queues: &'b [u8],
}

/// In a hello, a partition with its term and its last number.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct PartitionHead {
    pub id: PartitionId,
    pub term: u32,
    pub head: u64,
}

/// A create, a change or a delete. A delete is always 24 bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Update<'b> {
    /// The kind of a whole object, [`DELETED`] or [`CHANGED`].
    pub form: u8,
    id: [u8; 16],
    number: [u8; 6],
    #[serde(borrow)]
    pub fields: Fields<'b>,
}

impl<'b> Update<'b> {
    /// What a copy that has all changes up to `base` lacks of an object.
    pub fn of(object: &Object, base: u64, buffer: &'b mut FieldBuffer) -> Self {
        let is_whole = object.is_deleted() || base == 0 || object.is_newer_than(base);
        let changed = object.changed_since(if is_whole { 0 } else { base });
        let fields = Fields::new(changed.filter(|(_, text)| !is_whole || !text.is_empty()), buffer);
        let [high, low] = object.id.0.map(u128::from);
        let [number @ .., _, _] = object.number.to_le_bytes();
        let form = if is_whole { object.kind } else { CHANGED };
        let id = (high << 64 | low).to_be_bytes();
        Self { form, id, number, fields: fields.unwrap_or_default() }
    }

    pub fn id(&self) -> Guid {
        let id = u128::from_be_bytes(self.id);
        Guid([(id >> 64) as u64, id as u64])
    }

    pub fn number(&self) -> u64 {
        self.number.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    pub fn is_whole(&self) -> bool {
        self.form != CHANGED
    }

    pub fn is_delete(&self) -> bool {
        self.form == DELETED
    }
}

/// Some numbers of four bytes each.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Ids<'b>(pub &'b [u8]);

impl<'b> Ids<'b> {
    /// Writes as many numbers as fit in the buffer.
    pub fn new(ids: impl IntoIterator<Item = u32>, buffer: &'b mut [u8]) -> Self {
        let slots = buffer.as_chunks_mut().0.iter_mut();
        let count = slots.zip(ids).map(|(slot, id)| *slot = id.to_le_bytes()).count();
        Self(&buffer[..4 * count])
    }

    pub fn iter(self) -> impl Iterator<Item = u32> {
        self.0.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes))
    }
}
