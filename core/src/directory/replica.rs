//! This node's copy of the directory: all that the directory keeps durably.
//!
//! A node is a PSC while its site's best claim names it, whatever it was started as. The PEC is the
//! PSC of the enterprise's site. Promoting a BSC is therefore making a better claim, and hearing of
//! such a claim is all that it takes to be fenced.
//!
//! # Invariants
//!
//! - Nothing is stored but objects, positions and claims, and those change by [`Replica::apply`]
//!   during a replay just as they did when the record was staged.
//! - Every object is in one partition.
//! - A member lists no objects under partitions. It has only a cache of what it has been told.

use super::object::{Kind, Object, PartitionId, Property};
use super::objects::{List, NO_ROOM, ObjectSlot, Objects};
use super::partition::Partition;
use super::port::{Checkpoint, Port};
use crate::format::directory::{Claim, DirectoryRecord, Identity, Position, Role};
use crate::table::Table;
use crate::{Encoding, Error, Guid, NodeName};

/// The most that a record takes, an object's properties aside.
const RECORD_BYTES: usize = 256;

/// What has changed in the replica that other parts have yet to act on.
#[derive(Default)]
pub(super) struct DirtyFlags {
    /// The sites or their controllers have changed, so roles and contacts must be worked out again.
    pub topology: bool,
    /// A node's or a site's entry has changed, so routes may have.
    pub routes: bool,
    /// This node's own site has been reloaded, so registrations may have been lost.
    pub own_site: bool,
    /// This node has changed a partition that it owns.
    pub owned_partition: bool,
}

/// The objects and partitions that this node holds, and its place among them.
pub(super) struct Replica<'a> {
    pub identity: Identity,
    /// The controller that the node was told to register with.
    pub controller: NodeName,
    pub objects: Objects<'a>,
    pub partitions: Table<'a, Partition>,
    /// A member's objects, numbered by when it last heard of each.
    cache: List,
    cache_clock: u64,
    // The rest is in memory alone.
    is_psc: bool,
    /// Changes whenever a user may have. The count wraps.
    user_changes: u32,
    pub dirty: DirtyFlags,
}

/// A reign that is later than `last`, and if there is a clock than any reign that is forgotten.
pub(super) fn reign_after(last: u32, port: &dyn Port) -> u32 {
    last.saturating_add(1).max(port.time_of_day_seconds() as u32)
}

// Reading.
impl<'a> Replica<'a> {
    pub fn new(
        objects: &'a mut [ObjectSlot],
        properties: &'a mut [u8],
        partitions: &'a mut [Partition],
    ) -> Self {
        Self {
            identity: Identity::default(),
            controller: NodeName::default(),
            objects: Objects::new(objects, properties),
            partitions: Table::new(partitions),
            cache: List::default(),
            cache_clock: 0,
            is_psc: false,
            user_changes: 0,
            dirty: DirtyFlags::default(),
        }
    }

    pub fn is_on(&self) -> bool {
        self.identity.role != Role::Off
    }

    pub fn is_controller(&self) -> bool {
        !matches!(self.identity.role, Role::Off | Role::Member)
    }

    pub fn is_psc(&self) -> bool {
        self.is_psc
    }

    pub fn is_pec(&self) -> bool {
        self.is_psc && self.identity.site == self.identity.enterprise
    }

    /// What the node is now, which may not be what it was started as.
    pub fn role(&self) -> Role {
        match self.identity.role {
            _ if self.is_pec() => Role::Pec,
            _ if self.is_psc => Role::Psc,
            Role::Pec | Role::Psc if self.identity.site.is_some() => Role::Bsc,
            role => role,
        }
    }

    pub fn user_changes(&self) -> u32 {
        self.user_changes
    }

    pub fn site(&self) -> Option<&Partition> {
        self.partitions.find(self.identity.site?)
    }

    pub fn enterprise_site(&self) -> Option<&Partition> {
        self.partitions.find(self.identity.enterprise?)
    }

    /// This node's PSC, or until it has a site the controller that it was given.
    pub fn psc_or_controller(&self) -> &NodeName {
        self.site().map_or(&self.controller, |site| &site.psc)
    }

    /// The node that numbers a partition's changes.
    pub fn owner_of(&self, partition: &Partition) -> Option<&NodeName> {
        let is_the_pecs = partition.is_in_ldap || partition.id == PartitionId::ENTERPRISE;
        let site =
            if is_the_pecs { self.enterprise_site() } else { self.partitions.find(partition.id) };
        site.map(|site| &site.psc).filter(|name| !name.as_str().is_empty())
    }

    /// The site that a node is the PSC of.
    pub fn site_led_by(&self, node: &str) -> Option<&Partition> {
        self.partitions.iter().find(|site| site.psc.as_str() == node)
    }

    /// The objects that have this id, with the records of deletes: one for each partition at most.
    pub fn with_id(&self, id: Guid) -> impl Iterator<Item = Object<'_>> {
        self.objects.with_id(id).map(|at| self.objects.get(at))
    }

    /// The object that has this id. Of a node that is in two sites, it is the entry made later.
    pub fn object(&self, id: Guid) -> Option<Object<'_>> {
        let live = self.with_id(id).filter(|object| !object.is_deleted());
        live.max_by_key(|object| (object.number_in(Property::JOINED), object.partition))
    }

    /// The enterprise's object for the site that has this name.
    pub fn site_object(&self, name: &str) -> Option<Object<'_>> {
        self.objects.find(PartitionId::ENTERPRISE, Kind::Site.id_of(name))
    }

    /// A controller's objects of one partition, or a member's cached ones.
    pub fn objects_in(&self, id: PartitionId) -> impl Iterator<Item = Object<'_>> {
        let list = match self.partitions.find(id) {
            Some(partition) if self.is_controller() => partition.list,
            _ => self.cache,
        };
        let mut next = self.objects.next_of(&list, None);
        let rows = core::iter::from_fn(move || {
            let at = next?;
            next = self.objects.next_of(&list, Some(at));
            Some(self.objects.get(at))
        });
        rows.filter(move |object| object.partition == id)
    }

    /// A member's objects, the one that it heard of longest ago first.
    pub fn cached(&self) -> impl Iterator<Item = Object<'_>> {
        self.objects.objects_of(&self.cache)
    }

    /// No cached object has a higher number than this.
    pub fn cache_clock(&self) -> u64 {
        self.cache_clock
    }

    pub fn address_of(&self, node: &str) -> Option<&str> {
        // A PSC's own word on where it is comes only over a link to it, so the PEC's goes first.
        let claimed = self.site_led_by(node).map(|site| site.address.as_str());
        let registered =
            self.object(Kind::Node.id_of(node)).map(|node| node.get(Property::ADDRESS));
        [claimed, registered].into_iter().flatten().find(|address| !address.is_empty())
    }

    /// A site's claim, with the best address that is known for its PSC.
    pub fn claim_to_pass_on<'d>(&'d self, site: &'d Partition) -> Claim<'d> {
        Claim { address: self.address_of(site.psc.as_str()).unwrap_or_default(), ..site.claim() }
    }

    /// A node that takes no part writes nothing, so a build without the directory can mount its store.
    pub fn save(&self, checkpoint: &mut dyn Checkpoint) -> Result<(), Error> {
        if !self.is_on() {
            return Ok(());
        }
        let controller = self.controller.as_str();
        checkpoint.put(&DirectoryRecord::Identified { identity: self.identity, controller })?;
        for object in self.cached() {
            checkpoint.put(&(&object).into())?;
        }
        for partition in self.partitions.iter() {
            let Partition { id, position, past, .. } = *partition;
            if id != PartitionId::ENTERPRISE {
                checkpoint.put(&DirectoryRecord::Claimed(partition.claim()))?;
            }
            for object in self.objects.objects_of(&partition.list) {
                checkpoint.put(&(&object).into())?;
            }
            checkpoint.put(&DirectoryRecord::Restored { id, position, past })?;
        }
        Ok(())
    }
}

// Applying records.
impl Replica<'_> {
    pub fn apply(&mut self, record: &DirectoryRecord) -> Result<(), Error> {
        if let DirectoryRecord::Put { partition: id, .. }
        | DirectoryRecord::Forgotten { partition: id, .. }
        | DirectoryRecord::Moved { id, .. } = *record
            && id == PartitionId::ENTERPRISE
        {
            self.user_changes = self.user_changes.wrapping_add(1);
        }
        match *record {
            DirectoryRecord::Identified { identity, controller } => {
                self.identity = identity;
                self.controller = controller.parse().unwrap_or_default();
                self.dirty.topology = true;
            }
            DirectoryRecord::Claimed(claim) => self.apply_claim(claim)?,
            DirectoryRecord::Dropped { id } => {
                let (partition, objects) = self.partition_mut(id)?;
                objects.remove_where(&mut partition.list, |_| true);
                self.partitions.remove(id);
            }
            DirectoryRecord::Put { partition, id, kind, number, created, stored } => {
                self.apply_put(&Object { id, partition, kind, number, created, stored })?;
            }
            DirectoryRecord::Forgotten { partition, id } => {
                if !self.is_controller()
                    && let Some(at) = self.objects.position(partition, id)
                {
                    self.objects.remove(&mut self.cache, at);
                }
                self.dirty.topology = true;
            }
            DirectoryRecord::Moved { id, position } => self.apply_move(id, position)?,
            DirectoryRecord::Reloading { id, term, head } => {
                let (partition, objects) = self.partition_mut(id)?;
                objects.renumber(&partition.list, || 0);
                partition.forget_past(head);
                // Even if the source has nothing, the copy is not whole until the old objects go.
                partition.position = Position { term, base: 0, cursor: 0, head: head.max(1) };
                if head == 0 {
                    self.apply(&DirectoryRecord::Moved { id, position: Position::at(term, 0) })?;
                }
            }
            DirectoryRecord::Refounded { id, term } => self.apply_refounding(id, term)?,
            DirectoryRecord::Purged { id, through } => {
                let (partition, objects) = self.partition_mut(id)?;
                let is_purged = |object: &Object| object.is_deleted() && object.number <= through;
                objects.remove_where(&mut partition.list, is_purged);
                partition.past.purged = through;
            }
            DirectoryRecord::Exported { id, through } => {
                let (partition, _) = self.partition_mut(id)?;
                partition.past.exported = through;
            }
            DirectoryRecord::Restored { id, position, past } => {
                let (partition, _) = self.partition_mut(id)?;
                partition.position = position;
                partition.past = past;
            }
        }
        Ok(())
    }

    fn apply_claim(&mut self, claim: Claim) -> Result<(), Error> {
        let too_long = Error::Malformed(Encoding::Directory);
        let site = claim.site.try_into().or(Err(too_long))?;
        let address = claim.address.try_into().or(Err(too_long))?;
        let (partition, _) = self.partition_mut(PartitionId::of_site(claim.site))?;
        partition.site = site;
        partition.psc = claim.psc.parse().unwrap_or_default();
        partition.reign = claim.reign;
        partition.address = address;
        self.dirty.topology = true;
        Ok(())
    }

    fn apply_put(&mut self, object: &Object) -> Result<(), Error> {
        let old = self.objects.find(object.partition, object.id);
        for version in old.iter().chain([object]) {
            let is_site = version.kind() == Some(Kind::Site);
            let is_own_controller =
                Some(version.partition) == self.identity.site && version.is_controller();
            self.dirty.topology |= is_site || is_own_controller;
            self.dirty.routes |= is_site || version.kind() == Some(Kind::Node);
        }
        if !self.is_controller() {
            self.cache_clock = self.cache_clock.max(object.number);
            return self.objects.put(&mut self.cache, object);
        }
        let (partition, objects) = self.partition_mut(object.partition)?;
        partition.position.cursor = partition.position.cursor.max(object.number);
        objects.put(&mut partition.list, object)
    }

    fn apply_move(&mut self, id: PartitionId, position: Position) -> Result<(), Error> {
        let (partition, objects) = self.partition_mut(id)?;
        let was_reloading = partition.position.base == 0 && !partition.position.is_whole();
        partition.move_to(position);
        if was_reloading && position.is_whole() {
            objects.remove_where(&mut partition.list, |object| object.number == 0);
            self.dirty.topology = true;
            self.dirty.own_site |= Some(id) == self.identity.site;
        }
        self.dirty.topology |= id == PartitionId::ENTERPRISE && position.is_whole();
        Ok(())
    }

    fn apply_refounding(&mut self, id: PartitionId, term: u32) -> Result<(), Error> {
        let (partition, objects) = self.partition_mut(id)?;
        objects.remove_where(&mut partition.list, |object| object.is_deleted());
        let was_exported = partition.past.exported.is_some();
        let mut last = partition.position.head.max(partition.position.cursor);
        objects.renumber(&partition.list, || {
            last += 1;
            last
        });
        partition.forget_past(last);
        partition.move_to(Position::at(term, last));
        partition.past.exported = was_exported.then_some(last);
        Ok(())
    }
}

// Changing.
impl<'a> Replica<'a> {
    /// A partition, which is added if it is new, and the table that its objects are in.
    fn partition_mut(
        &mut self,
        id: PartitionId,
    ) -> Result<(&mut Partition, &mut Objects<'a>), Error> {
        Ok((self.partitions.find_or_put(id, || Partition::new(id))?, &mut self.objects))
    }

    /// Applies a record and stages it, leaving room for two small ones.
    pub fn stage(&mut self, record: &DirectoryRecord, port: &mut dyn Port) -> Result<(), Error> {
        let bytes = if let DirectoryRecord::Put { stored, .. } = record { stored.len() } else { 0 };
        port.reserve(bytes + RECORD_BYTES)?;
        self.stage_reserved(record, port)
    }

    /// Applies a small record and stages it, in the room that [`Replica::stage`] has just left.
    pub fn stage_reserved(
        &mut self,
        record: &DirectoryRecord,
        port: &mut dyn Port,
    ) -> Result<(), Error> {
        self.apply(record)?;
        port.log(record);
        Ok(())
    }

    pub fn stage_identity(&mut self, identity: Identity, port: &mut dyn Port) -> Result<(), Error> {
        let controller = self.controller.clone();
        self.stage(&DirectoryRecord::Identified { identity, controller: controller.as_str() }, port)
    }

    /// Stages a claim, if it is better than the one that is known or gives another address.
    pub fn consider(&mut self, claim: Claim, port: &mut dyn Port) -> Result<(), Error> {
        let known = self.partitions.find(PartitionId::of_site(claim.site)).map(Partition::claim);
        let is_news = known.is_none_or(|known| {
            claim.rank() > known.rank()
                || claim.rank() == known.rank() && !claim.address.is_empty() && claim != known
        });
        if is_news && !claim.site.is_empty() {
            self.stage(&DirectoryRecord::Claimed(claim), port)?;
        }
        Ok(())
    }

    /// Stages an object. If there is no room, the records of deletes go first.
    pub fn put(&mut self, object: &Object, port: &mut dyn Port) -> Result<(), Error> {
        let is_new = self.objects.position(object.partition, object.id).is_none();
        if self.objects.has_room(is_new, object.stored.len()) {
            return self.stage(&object.into(), port);
        }
        let count = self.objects.count;
        for at in 0..self.partitions.len() {
            if self.partitions[at].list.deletes > 0 {
                self.purge(at, self.partitions[at].position.base, port)?;
            }
        }
        Err(if self.objects.count < count { Error::Busy } else { NO_ROOM })
    }

    /// Drops a partition's records of deletes up to a number, but for those that LDAP still needs.
    pub fn purge(&mut self, at: usize, mut through: u64, port: &mut dyn Port) -> Result<(), Error> {
        let partition = &self.partitions[at];
        if partition.is_owned && partition.is_in_ldap {
            through = through.min(partition.past.exported.unwrap_or(0));
        }
        if through > partition.past.purged {
            self.stage(&DirectoryRecord::Purged { id: partition.id, through }, port)?;
        }
        self.partitions[at].purge = None;
        Ok(())
    }

    /// Stages an object into the cache, in place of those learned longest ago if there is no room.
    pub fn remember(&mut self, object: Object, port: &mut dyn Port) -> Result<(), Error> {
        debug_assert!(!self.is_controller(), "only a member has a cache");
        let object = Object { number: self.cache_clock + 1, ..object };
        if let Some(at) = self.objects.position(object.partition, object.id)
            && self.objects.get(at).stored == object.stored
        {
            self.cache_clock = object.number;
            self.objects.touch(&mut self.cache, at, object.number);
            return Ok(());
        }
        while !self.objects.has_room(true, object.stored.len())
            && self.forget_one(|_| true, port)?
        {}
        self.put(&object, port)
    }

    /// Stages forgetting the oldest cached object that is chosen, and says whether there was one.
    pub fn forget_one(
        &mut self,
        is_chosen: impl Fn(&Object) -> bool,
        port: &mut dyn Port,
    ) -> Result<bool, Error> {
        let Some(Object { partition, id, .. }) = self.cached().find(is_chosen) else {
            return Ok(false);
        };
        self.stage(&DirectoryRecord::Forgotten { partition, id }, port)?;
        Ok(true)
    }

    /// Takes up a role during a mount. Only a controller that stays one keeps what it knew.
    pub fn start_as(&mut self, role: Role) {
        let stays_controller = self.is_controller() && !matches!(role, Role::Off | Role::Member);
        if role != self.identity.role && !stays_controller {
            self.objects.remove_where(&mut self.cache, |_| true);
            for partition in self.partitions.iter_mut() {
                self.objects.remove_where(&mut partition.list, |_| true);
            }
            self.partitions.retain(|_| false);
            self.identity = Identity { joined: self.identity.joined, ..Identity::default() };
        }
        self.identity.role = role;
        if role == Role::Off {
            self.controller = NodeName::default();
        }
    }

    /// Starts an enterprise during a mount, with this claim for the PEC's site.
    pub fn found_enterprise(&mut self, claim: Claim) -> Result<(), Error> {
        self.apply_claim(claim)?;
        self.identity.site = Some(PartitionId::of_site(claim.site));
        self.identity.enterprise = self.identity.site;
        Ok(())
    }

    /// Has every copy reloaded. A commit that was skipped may have left an object behind its position.
    pub fn distrust_positions(&mut self) {
        for partition in self.partitions.iter_mut() {
            partition.position = Position::ASTRAY;
        }
    }

    /// Works out whether the node that has this name is its site's PSC.
    pub fn update_role(&mut self, own_name: &NodeName) {
        self.is_psc = self.is_controller() && self.site().is_some_and(|site| site.psc == *own_name);
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, claim, pec, replica, user};
    use super::*;

    #[test]
    fn a_better_claim_fences_the_psc_and_a_worse_one_is_ignored() {
        let mut port = FakePort::new("A.HQ");
        let mut replica = pec(&mut port);
        assert_eq!(replica.role(), Role::Pec);
        replica.consider(claim("HQ", "B.HQ", 2), &mut port).unwrap();
        replica.consider(claim("HQ", "A.HQ", 1), &mut port).unwrap();
        replica.update_role(port.own_name());
        assert_eq!((replica.role(), replica.psc_or_controller().as_str()), (Role::Bsc, "B.HQ"));
    }

    #[test]
    fn a_full_cache_forgets_what_it_heard_of_longest_ago() {
        let mut port = FakePort::new("M.HQ");
        let mut replica = replica(Role::Member, 2);
        for name in ["ann", "bob", "ann", "cy"] {
            replica.remember(user(name, 0), &mut port).unwrap();
        }
        assert!(
            replica
                .cached()
                .map(|user| user.id)
                .eq(["ann", "cy"].map(|name| Kind::User.id_of(name)))
        );
    }

    #[test]
    fn a_full_controller_drops_its_records_of_deletes_to_make_room() {
        let mut port = FakePort::new("A.HQ");
        let mut replica = replica(Role::Bsc, 1);
        replica.put(&Object { kind: 0, ..user("ann", 1) }, &mut port).unwrap();
        replica.apply_move(PartitionId::ENTERPRISE, Position::at(1, 1)).unwrap();
        assert_eq!(replica.put(&user("bob", 2), &mut port), Err(Error::Busy));
        assert_eq!(replica.put(&user("bob", 2), &mut port), Ok(()));
        assert_eq!(replica.put(&user("cy", 3), &mut port), Err(NO_ROOM));
    }
}
