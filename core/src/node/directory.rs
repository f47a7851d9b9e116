//! Reading the directory, changing it, and bridging it to LDAP.

use super::Node;
use crate::directory::{
    self, Change, Directory, Filter, Kind, Object, Outcome, PartitionId, PartitionStatus, Port,
    Property, Refusal, Status, Ticket,
};
use crate::name::Host;
use crate::{Address, Error, Guid, NodeName, PeerId, QueueName};

#[doc(hidden)]
impl<'a> Node<'a> {
    /// The directory, and the layers below it as they are now.
    fn directory(&mut self) -> Result<(&mut Directory<'a>, impl Port + use<'_, 'a>), Error> {
        self.anchor();
        if !self.directory.is_on() {
            return Err(Error::NoDirectory);
        }
        Ok((&mut self.directory, directory::port(&mut self.queues, &mut self.links)))
    }

    /// Describes this node's part in the directory, if it has one.
    pub fn directory_status(&self) -> Option<Status<'_>> {
        if !self.directory.is_on() {
            return None;
        }
        Some(self.directory.status(&self.links, directory::has_changed_queues(&self.queues)))
    }

    /// Describes a controller's copy of each partition.
    pub fn partitions(&self) -> impl Iterator<Item = PartitionStatus<'_>> {
        self.directory.partitions()
    }

    /// Gives `each` the pairs of controllers that cannot reach each other, as far as it knows. A
    /// pair of other nodes may come twice, once each way round.
    pub fn cut_off_controllers(&self, each: &mut dyn FnMut(&NodeName, &NodeName)) {
        self.directory.visit_cut_off(self.name(), &self.links, each);
    }

    /// The objects that this node has, and the records of deletes, in no order. On a member these are only
    /// what it has been told, so [`look_up`](Self::look_up) first.
    pub fn objects(&self) -> impl Iterator<Item = Object<'_>> {
        self.directory.objects()
    }

    /// The object that has this id.
    pub fn object(&self, id: Guid) -> Option<Object<'_>> {
        self.directory.object(id)
    }

    /// Starts bringing what this node has of these objects up to date, from its PSC or else a BSC. If the
    /// outcome is a refusal, it still has what it last learned.
    pub fn look_up(&mut self, filter: &Filter) -> Result<Ticket, Error> {
        let (directory, port) = self.directory()?;
        directory.look_up(filter, &port)
    }

    /// Starts passing a change to its owner. To delete a node, look it up first.
    pub fn request_change(&mut self, change: &Change) -> Result<Ticket, Error> {
        let (directory, port) = self.directory()?;
        directory.request(change, &port)
    }

    /// The outcome of a request that has ended. Each ends within seconds, and holds a row until it
    /// is taken. Like any success, it may be passed on only after the next commit.
    pub fn next_outcome(&mut self) -> Option<(Ticket, Outcome)> {
        self.directory.next_outcome()
    }

    /// Stages that this BSC is its site's PSC from now on, and the PEC if that one was. What the
    /// old one had not passed on is lost, but for the nodes and queues that register again.
    pub fn promote(&mut self) -> Result<Result<(), Refusal>, Error> {
        let (directory, mut port) = self.directory()?;
        directory.promote(&mut port)
    }

    /// Turns a `PUBLIC=` address into a node's and a queue's name, by what is known now. Other
    /// calls take it only in that form. Any other address stays as it is.
    pub fn resolve(&self, address: &Address) -> Result<Address, Error> {
        let Host::Public(id) = address.host else { return Ok(address.clone()) };
        let (node, queue) = match directory::own_queue_name(&self.queues, id) {
            Some(queue) => (self.name().clone(), queue.clone()),
            None => self.other_nodes_queue(id).ok_or(Error::UnknownQueue)?,
        };
        Ok(Address { host: Host::Named(node), queue, journal: address.journal })
    }

    /// The node and the name that the directory lists for a queue, unless the node is this one,
    /// which knows its own queues better than the directory does.
    fn other_nodes_queue(&self, id: Guid) -> Option<(NodeName, QueueName)> {
        let queue = self.object(id).filter(|object| object.kind() == Some(Kind::Queue))?;
        let node: NodeName = queue.get(Property::NODE).parse().ok()?;
        if node == *self.name() {
            return None;
        }
        Some((node, queue.get(Property::NAME).parse().ok()?))
    }

    /// Where the host should dial a peer that it has no address of its own for, if it should.
    pub fn address_to_dial(&self, peer: PeerId) -> Option<&str> {
        self.directory.address_to_dial(peer, &self.links)
    }

    /// Changes whenever [`address_to_dial`](Self::address_to_dial) may have, for any peer.
    pub fn calls_changed(&self) -> u32 {
        self.directory.route_changes()
    }

    /// For a bridge: stages that LDAP has a partition's changes up to this number.
    pub fn mark_exported(&mut self, partition: PartitionId, number: u64) -> Result<(), Error> {
        let (directory, mut port) = self.directory()?;
        directory.bridge(partition, &mut port)?.mark_exported(number)
    }

    /// For a bridge: stages whether LDAP lacks an object for some other cause than a delete there.
    pub fn mark_unsent(
        &mut self,
        partition: PartitionId,
        id: Guid,
        is_unsent: bool,
    ) -> Result<(), Error> {
        let (directory, mut port) = self.directory()?;
        directory.bridge(partition, &mut port)?.mark_unsent(id, is_unsent)
    }

    /// For a bridge: stages forgetting the tokens of users who have been gone from LDAP for as long
    /// as records of deletes are kept.
    pub fn forget_lapsed_tokens(&mut self) -> Result<(), Error> {
        let (directory, mut port) = self.directory()?;
        directory.bridge(PartitionId::ENTERPRISE, &mut port)?.forget_lapsed_tokens()
    }

    /// For a bridge: stages an edit that was made in LDAP, or with `None` a delete. The result is
    /// [`Refusal::Stale`] unless LDAP has all other changes, and it does not count as one of those.
    pub fn import(
        &mut self,
        partition: PartitionId,
        id: Guid,
        change: Option<(Kind, &[(Property, &str)])>,
    ) -> Result<Result<(), Refusal>, Error> {
        let (directory, mut port) = self.directory()?;
        directory.bridge(partition, &mut port)?.import(id, change)
    }
}
