//! Peers and a log in memory, to test each part of the directory with no node.

extern crate std;

use std::vec;
use std::vec::Vec;

use super::contacts::Contacts;
use super::outbox::Outbox;
use super::owner::{Owner, Writer};
use super::port::{PeerLookUps, PeerRoute, Peers, Port, PublicQueue};
use super::replica::Replica;
use super::requests::Requests;
use super::{Kind, Object, PartitionId, Property, Role, sites};
use crate::access::{Action, PublicKey};
use crate::format::decode;
use crate::format::directory::{Claim, DirectoryMessage, DirectoryRecord};
use crate::{Error, Guid, NodeName, PeerId, Trouble};

/// A peer that was admitted by a key, and has no permissions.
#[derive(Default)]
pub struct FakePeer {
    name: NodeName,
    pub is_ready: bool,
    pub has_mail: bool,
    pub route: PeerRoute,
    look_ups: PeerLookUps,
}

#[derive(Default)]
pub struct FakePort {
    pub now: u64,
    /// The node has public queues with the numbers from 1 to this.
    pub public_queues: u32,
    name: NodeName,
    peers: Vec<FakePeer>,
}

impl FakePort {
    pub fn new(name: &str) -> Self {
        Self { name: name.parse().unwrap(), ..Self::default() }
    }

    /// The peer that has this name. A new peer has a session.
    pub fn peer(&mut self, name: &str) -> PeerId {
        if self.named(name).is_none() {
            self.peers.push(FakePeer {
                name: name.parse().unwrap(),
                is_ready: true,
                ..FakePeer::default()
            });
        }
        self.named(name).unwrap()
    }

    pub fn state(&mut self, peer: PeerId) -> &mut FakePeer {
        &mut self.peers[peer.0 as usize]
    }

    fn get(&self, peer: PeerId) -> &FakePeer {
        &self.peers[peer.0 as usize]
    }
}

fn slots<T: Default>(count: usize) -> &'static mut [T] {
    core::iter::repeat_with(T::default).take(count).collect::<Vec<_>>().leak()
}

/// An empty replica with room for so many objects.
pub fn replica(role: Role, objects: usize) -> Replica<'static> {
    let mut replica = Replica::new(slots(objects), vec![0; 4096].leak(), slots(4));
    replica.start_as(role);
    replica
}

/// The replica of a member that has been told to use `A.HQ`, and has yet to join.
pub fn member(port: &mut FakePort) -> Replica<'static> {
    let mut replica = replica(Role::Member, 8);
    replica.controller = "A.HQ".parse().unwrap();
    port.peer("A.HQ");
    replica
}

/// The replica of a new PEC, whose site is `HQ`.
pub fn pec(port: &mut FakePort) -> Replica<'static> {
    let mut replica = replica(Role::Pec, 16);
    replica.found_enterprise(claim("HQ", port.name.as_str(), 0)).unwrap();
    sites::update_partitions(&mut replica, port).unwrap();
    replica.update_role(&port.name);
    replica.partitions.iter_mut().for_each(|partition| partition.is_owned = true);
    replica
}

pub fn contacts(replica: &Replica, port: &mut FakePort) -> Contacts<'static> {
    let mut contacts = Contacts::new(slots(4));
    contacts.update(replica, port).unwrap();
    contacts
}

pub fn requests() -> Requests<'static> {
    let mut requests = Requests::new(slots(6));
    requests.start(0, 1000);
    requests
}

pub fn outbox() -> Outbox<'static> {
    Outbox::new(slots(20))
}

/// Takes the next message that waits for a peer.
pub fn sent<'o>(outbox: &'o mut Outbox, peer: PeerId) -> Option<DirectoryMessage<'o>> {
    decode(&mut &outbox.take(peer)?.bytes[..])
}

pub fn claim<'b>(site: &'b str, psc: &'b str, reign: u32) -> Claim<'b> {
    Claim { site, psc, reign, address: "" }
}

pub fn named(name: &str) -> [(Property, &str); 1] {
    [(Property::NAME, name)]
}

/// A user that has no properties.
pub fn user(name: &str, number: u64) -> Object<'static> {
    let partition = PartitionId::ENTERPRISE;
    Object {
        id: Kind::User.id_of(name),
        partition,
        kind: Kind::User as u8,
        number,
        created: number,
        stored: &[],
    }
}

/// The parts that the PEC `A.HQ` writes with.
pub struct Site {
    pub replica: Replica<'static>,
    pub owner: Owner,
    pub port: FakePort,
}

impl Site {
    pub fn new() -> Self {
        let mut port = FakePort::new("A.HQ");
        Self { replica: pec(&mut port), owner: Owner::default(), port }
    }

    pub fn writer(&mut self, partition: PartitionId) -> Writer<'_, 'static> {
        Writer {
            partition,
            owner: &mut self.owner,
            replica: &mut self.replica,
            port: &mut self.port,
        }
    }

    pub fn add_user(&mut self, name: &str) -> Guid {
        let id = Kind::User.id_of(name);
        self.writer(PartitionId::ENTERPRISE).set(id, Kind::User, named(name)).unwrap();
        id
    }
}

#[rustfmt::skip]
impl Peers for FakePort {
    fn name(&self, peer: PeerId) -> Result<&NodeName, Error> { Ok(&self.get(peer).name) }
    fn is_ready(&self, peer: PeerId) -> bool { self.get(peer).is_ready }
    fn is_wanted(&self, peer: PeerId) -> bool { self.get(peer).route.is_wanted }
    fn name_of_store(&self, _: Guid) -> Option<&NodeName> { None }
    fn is_trusted(&self, _: PeerId) -> bool { false }
    fn is_admitted_by_directory(&self, _: PeerId) -> bool { false }
    fn is_other_account(&self, _: PeerId) -> bool { false }
    fn may(&self, _: PeerId, _: Action) -> bool { false }
    fn is_revoked(&self, _: &str) -> bool { false }
    fn is_paired(&self, _: &str) -> bool { false }

    fn named(&self, name: &str) -> Option<PeerId> {
        let at = self.peers.iter().position(|peer| peer.name.as_str() == name)?;
        Some(PeerId(at as u32))
    }

    fn next_after(&self, peer: Option<PeerId>) -> Option<PeerId> {
        let next = peer.map_or(0, |peer| peer.0 + 1);
        ((next as usize) < self.peers.len()).then_some(PeerId(next))
    }
}

#[rustfmt::skip]
impl Port for FakePort {
    fn now(&self) -> u64 { self.now }
    fn time_of_day_seconds(&self) -> u64 { 0 }
    fn own_name(&self) -> &NodeName { &self.name }
    fn own_key(&self) -> Option<PublicKey> { None }
    fn random(&self) -> u32 { 0 }
    fn store_id(&self) -> Guid { Guid([1, 2]) }
    fn epoch(&self) -> u64 { 77 }
    fn is_on_files(&self) -> bool { true }
    fn has_staged(&self) -> bool { false }
    fn reserve(&self, _: usize) -> Result<(), Error> { Ok(()) }
    fn log(&mut self, _: &DirectoryRecord) {}
    fn take_changed_queues(&mut self) -> Option<(u32, u32)> { None }
    fn peers(&self) -> &dyn Peers { self }
    fn peer_changes(&self) -> u32 { 0 }
    fn add_peer(&mut self, name: &NodeName) -> Result<PeerId, Error> { Ok(self.peer(name.as_str())) }
    fn wake(&mut self, _: PeerId) {}
    fn report(&mut self, _: PeerId, _: Trouble) {}
    fn want(&mut self, peer: PeerId) { self.state(peer).route.is_wanted = true }
    fn set_permanent(&mut self, _: PeerId, _: bool) {}
    fn has_unrouted_mail(&self, peer: PeerId) -> bool { self.get(peer).has_mail }
    fn apply_routes(&mut self) {}
    fn look_ups(&self, peer: PeerId) -> PeerLookUps { self.get(peer).look_ups }
    fn set_look_ups(&mut self, peer: PeerId, new: PeerLookUps) { self.state(peer).look_ups = new }
    fn review_sessions(&mut self, _: &dyn Fn(&str) -> Option<PublicKey>) {}

    fn set_route(&mut self, peer: PeerId, route: PeerRoute) -> bool {
        core::mem::replace(&mut self.state(peer).route, route).via != route.via
    }

    fn next_public_queue(&self, from: u64) -> Option<PublicQueue<'_>> {
        let number = (1..=self.public_queues).find(|number| u64::from(*number) >= from)?;
        let id = Guid([1, number.into()]);
        Some(PublicQueue { number, id, name: "orders", label: "", queue_type: "" })
    }
}
