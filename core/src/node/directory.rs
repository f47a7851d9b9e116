//! Reading the directory, changing it, and bridging it to LDAP.

use super::Node;
use crate::directory::{
    Change, Directory, Filter, Kind, Object, Outcome, PartitionId, PartitionStatus, Property,
    Purpose, Refusal, Status, Ticket,
};
use crate::link::Below;
use crate::name::Host;
use crate::{Address, Error, Guid, NodeName, PeerId};

#[doc(hidden)]
impl<'a> Node<'a> {
    /// The directory, and the layers below it as they are now.
    fn directory(&mut self) -> Result<(&mut Directory<'a>, Below<'_, 'a>), Error> {
        self.anchor();
        let directory =
            Some(&mut self.directory).filter(|it| it.is_on()).ok_or(Error::NoDirectory)?;
        Ok((directory, Below { queues: &mut self.queues, links: &mut self.links }))
    }

    /// Describes its part in the directory, if it has one.
    pub fn directory_status(&self) -> Option<Status<'_>> {
        self.directory
            .is_on()
            .then(|| self.directory.status(&self.links, self.queues.has_published()))
    }

    /// Describes a controller's copy of each partition.
    pub fn partitions(&self) -> impl Iterator<Item = PartitionStatus<'_>> {
        self.directory.partitions()
    }

    /// Gives `each` the pairs of controllers that cannot reach each other, as far as it knows. A
    /// pair of other nodes may come twice, once each way round.
    pub fn cut_off_controllers(&self, each: &mut dyn FnMut(&NodeName, &NodeName)) {
        self.directory.cut_off_pairs(self.name(), &self.links, each);
    }

    /// The objects that it has, and the records of deletes, in no order. On a member these are only
    /// what it has been told, so [`look_up`](Self::look_up) first.
    pub fn objects(&self) -> impl Iterator<Item = Object<'_>> {
        self.directory.objects()
    }

    /// The one of them that has this id.
    pub fn object(&self, id: Guid) -> Option<Object<'_>> {
        self.directory.object(id)
    }

    /// Starts bringing what it has of these objects up to date, from its PSC or else a BSC. If the
    /// outcome is a refusal, it still has what it last learned.
    pub fn look_up(&mut self, filter: &Filter) -> Result<Ticket, Error> {
        let (directory, below) = self.directory()?;
        directory.look_up(filter, Purpose::Host, &below)
    }

    /// Starts passing a change to its owner. To delete a node, look it up first.
    pub fn request_change(&mut self, change: &Change) -> Result<Ticket, Error> {
        let (directory, below) = self.directory()?;
        directory.request(change, &below)
    }

    /// The outcome of a request that has ended. Each ends within seconds, and holds a row until it
    /// is taken. Like any success, it may be passed on only after the next commit.
    pub fn next_outcome(&mut self) -> Option<(Ticket, Outcome)> {
        self.directory.next_outcome()
    }

    /// Stages that this BSC is its site's PSC from now on, and the PEC if that one was. What the
    /// old one had not passed on is lost, but for the nodes and queues that register again.
    pub fn promote(&mut self) -> Result<Result<(), Refusal>, Error> {
        let (directory, mut below) = self.directory()?;
        directory.promote(&mut below)
    }

    /// Turns a `PUBLIC=` address into a node's and a queue's name, by what it knows now. Other
    /// calls take it only in that form. Any other address stays as it is.
    pub fn resolve(&self, address: &Address) -> Result<Address, Error> {
        let Host::Public(id) = address.host else { return Ok(address.clone()) };
        let own =
            self.queues.queue(id.queue_number()).ok().filter(|queue| queue.guid() == Some(id));
        let listed = || {
            let queue = self.object(id).filter(|it| it.kind() == Some(Kind::Queue))?;
            let node: NodeName = queue.get(Property::NODE).parse().ok()?;
            // It knows its own queues better than the directory does.
            Some((node, queue.get(Property::NAME).parse().ok()?)).filter(|it| it.0 != *self.name())
        };
        let found = own.map(|queue| (self.name().clone(), queue.name.clone())).or_else(listed);
        let (node, queue) = found.ok_or(Error::UnknownQueue)?;
        Ok(Address { host: Host::Named(node), queue, journal: address.journal })
    }

    /// Where the host should dial a peer that it has no address of its own for, if it should.
    pub fn address_to_dial(&self, peer: PeerId) -> Option<&str> {
        let peer = self.links.peer(peer).ok().filter(|peer| peer.lead.is_wanted)?;
        self.directory.address_of(peer.name.as_str())
    }

    /// Changes whenever that may have, for any peer.
    pub fn calls_changed(&self) -> u32 {
        self.directory.calls_changed
    }

    /// For a bridge: stages that LDAP has a partition's changes up to this number.
    pub fn mark_exported(&mut self, partition: PartitionId, number: u64) -> Result<(), Error> {
        let (directory, mut below) = self.directory()?;
        directory.mark_exported(partition, number, &mut below)
    }

    /// For a bridge: stages whether LDAP lacks an object for some other cause than a delete there.
    pub fn mark_unsent(
        &mut self,
        partition: PartitionId,
        id: Guid,
        is_unsent: bool,
    ) -> Result<(), Error> {
        let (directory, mut below) = self.directory()?;
        directory.mark_unsent(partition, id, is_unsent, &mut below)
    }

    /// For a bridge: stages forgetting the tokens of users who have been gone from LDAP for as long
    /// as records of deletes are kept.
    pub fn forget_lapsed_tokens(&mut self) -> Result<(), Error> {
        let (directory, mut below) = self.directory()?;
        directory.forget_lapsed_tokens(&mut below)
    }

    /// For a bridge: stages an edit that was made in LDAP, or with `None` a delete. It is
    /// [`Refusal::Stale`] unless LDAP has all other changes, and it does not count as one of those.
    pub fn import(
        &mut self,
        partition: PartitionId,
        id: Guid,
        change: Option<(Kind, &[(Property, &str)])>,
    ) -> Result<Result<(), Refusal>, Error> {
        let (directory, mut below) = self.directory()?;
        directory.import(partition, id, change, &mut below)
    }
}
