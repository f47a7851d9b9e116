//! A partition: who controls its site, and how much of its owner's changes this node has.
//!
//! An owner numbers its changes, and draws a new *term* for the first in each mount. So a term and a
//! number never name two changes, even after a restore, and a copy whose position is not among the
//! owner's recent terms is known to have strayed.

use heapless::String;
use serde::{Deserialize, Serialize};

use super::object::PartitionId;
use super::objects::List;
use crate::access::ADDRESS_BYTES_MAX;
use crate::table::Keyed;
use crate::{Limit, NodeName, PeerId};

/// A copy that is more terms behind than this is reloaded.
const TERMS_KEPT: usize = 8;
/// The longest name of a site, which may be that of its first PSC.
pub const SITE_BYTES_MAX: usize = 54;

pub(super) type SiteName = String<SITE_BYTES_MAX, u8>;
pub(super) type NodeAddress = String<ADDRESS_BYTES_MAX, u8>;

/// How far a copy has got. Changes come in the order of each object's last, so until it has come up
/// to a head it may lack any change after `base`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub term: u32,
    pub base: u64,
    /// It has every object whose last change is no later than this.
    pub cursor: u64,
    /// The last change that its source had, when it last heard.
    pub head: u64,
}

impl Position {
    /// It is in no owner's terms, so a copy that has it is reloaded.
    pub const ASTRAY: Self = Self { term: 0, base: 0, cursor: 0, head: 1 };

    pub fn at(term: u32, number: u64) -> Self {
        Self { term, base: number, cursor: number, head: number }
    }

    pub fn is_whole(&self) -> bool {
        self.base == self.head
    }
}

/// That a node is a site's PSC. Of two claims, the one with the later reign holds.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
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
    terms: [(u32, u64); TERMS_KEPT],
    /// No record is kept of deletes up to this.
    pub purged: u64,
    /// LDAP has all changes up to this, if the partition has been moved and written there.
    pub exported: Option<u64>,
}

/// Records of deletes that go once every follower has answered a hello of this round or later.
#[derive(Clone, Copy)]
pub(super) struct Purge {
    pub through: u64,
    pub round: u32,
    pub since: u64,
}

/// Changes that are gathered for those that are near, or for those that are far.
#[derive(Clone, Copy, Default)]
pub(super) struct Window {
    /// Where the last push started, while it may still be going out.
    pub start: Option<Position>,
    pub end: Position,
}

/// Room for one site, or for the enterprise.
#[derive(Default)]
pub struct Partition {
    pub(super) id: PartitionId,
    pub(super) site: SiteName,
    pub(super) psc: NodeName,
    pub(super) reign: u32,
    pub(super) address: NodeAddress,
    pub(super) list: List,
    pub(super) position: Position,
    pub(super) past: Past,
    // The rest is in memory alone.
    pub(super) is_owned: bool,
    pub(super) is_in_ldap: bool,
    /// This mount has drawn the present term.
    pub(super) has_term: bool,
    /// Whom this node has it from.
    pub(super) source: Option<PeerId>,
    /// Its source should be asked for more.
    pub(super) is_behind: bool,
    /// The last change that its source has spoken of.
    pub(super) latest: u64,
    pub(super) windows: [Window; 2],
    pub(super) purge: Option<Purge>,
}

impl Keyed for Partition {
    const LIMIT: Limit = Limit::Sites;

    fn key(&self) -> u64 {
        self.id.into()
    }
}

impl Partition {
    pub(super) fn new(id: PartitionId) -> Self {
        Self { id, ..Self::default() }
    }

    pub(super) fn claim(&self) -> Claim<'_> {
        Claim {
            site: &self.site,
            psc: self.psc.as_str(),
            reign: self.reign,
            address: &self.address,
        }
    }

    /// Whether a copy at that position has had only changes that this has had.
    pub(super) fn includes(&self, position: &Position) -> bool {
        let has = |(term, last): &(u32, u64)| *term == position.term && position.head <= *last;
        self.past.terms.iter().any(has) && position.term != 0 || *position == self.position
    }

    pub(super) fn move_to(&mut self, position: Position) {
        self.position = position;
        let terms = &mut self.past.terms;
        if position.is_whole() {
            if terms[0].0 != position.term {
                terms.rotate_right(1);
            }
            terms[0] = (position.term, position.head);
        }
    }

    /// Cuts it off from its past, so that every copy of it is reloaded.
    pub(super) fn forget_past(&mut self, purged: u64) {
        (self.past, self.purge) = (Past { purged, ..Past::default() }, None);
    }
}
