//! A partition: who controls its site, and how much of its owner's changes this node has.
//!
//! An owner numbers its changes, and draws a new *term* for the first in each mount. A term and a
//! number therefore never name two changes, even after a restore, and a copy whose position is not among the
//! owner's recent terms is known to have strayed.

use heapless::String;

use super::contacts::PeerRole;
use super::object::PartitionId;
use super::objects::List;
use crate::access::ADDRESS_BYTES_MAX;
use crate::format::directory::{Claim, Past, Position};
use crate::table::Keyed;
use crate::{Limit, NodeName, PeerId};

/// The longest name of a site, which may be that of its first PSC.
pub const SITE_BYTES_MAX: usize = 54;

pub(super) type SiteName = String<SITE_BYTES_MAX, u8>;
pub(super) type NodeAddress = String<ADDRESS_BYTES_MAX, u8>;

/// Whether a site can have this name, which is in upper case.
pub fn is_site_name(name: &str) -> bool {
    let is_legal =
        |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || b"_-.[]".contains(&byte);
    (1..=SITE_BYTES_MAX).contains(&name.len()) && name.bytes().all(is_legal)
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
    /// The peer that this node has the partition from.
    pub(super) source: Option<PeerId>,
    /// The source should be asked for more.
    pub(super) is_behind: bool,
    /// The last change that the source has spoken of.
    pub(super) latest: u64,
    /// Only the `Replicator` uses the windows.
    pub(super) windows: [Window; 2],
    /// Only `Hellos` starts a purge.
    pub(super) purge: Option<Purge>,
}

impl Keyed for Partition {
    type Key = PartitionId;
    const LIMIT: Limit = Limit::Sites;

    fn key(&self) -> PartitionId {
        self.id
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

    /// Whether the copy may be served. A copy that has never been given anything would make a
    /// follower throw its own away.
    pub(super) fn is_servable(&self) -> bool {
        self.position.is_whole() && (self.is_owned || self.position.term != 0)
    }

    /// Whether this node sends the partition to a peer that has this role.
    pub(super) fn goes_to(&self, role: PeerRole) -> bool {
        role == PeerRole::Bsc || role == PeerRole::Psc && self.is_owned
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

    /// Cuts the partition off from its past, so that every copy of it is reloaded.
    pub(super) fn forget_past(&mut self, purged: u64) {
        self.past = Past { purged, ..Past::default() };
        self.purge = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_has_strayed_if_it_is_beyond_the_end_of_its_term_or_its_term_is_forgotten() {
        let mut partition = Partition::default();
        partition.move_to(Position::at(1, 5));
        partition.move_to(Position::at(2, 9));
        assert!(partition.includes(&Position::at(1, 5)));
        assert!(!partition.includes(&Position::at(1, 6)) && !partition.includes(&Position::ASTRAY));
        (3..10).for_each(|term| partition.move_to(Position::at(term, 9)));
        assert!(!partition.includes(&Position::at(1, 5)));
    }
}
