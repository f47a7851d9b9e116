//! Changes, from an owner to the other PSCs, and from each PSC to its BSCs.
//!
//! There is no log of changes. A partition is listed in the order of each object's last change, so
//! what a copy lacks is a tail of that list. A push and the answer to a request are the same thing:
//! one page from a position on. A copy that a page does not fit, or does not finish, asks for more.
//!
//! # Invariants
//!
//! - A controller takes a partition from one source: a PSC from its owner, a BSC from its PSC.
//! - A copy is served only while it is whole, so all that a follower has had was once true.
//! - A source has at most one request for changes outstanding.

use super::Settings;
use super::contacts::{Contact, Contacts, PeerRole};
use super::object::{Kind, OBJECT_BYTES_MAX, Object, PartitionId, Property, merge};
use super::page::{Page, each, write_alone};
use super::partition::Partition;
use super::port::{Peers, Port};
use super::replica::Replica;
use crate::deadline::Deadline;
use crate::format::directory::{DirectoryMessage, DirectoryRecord, Offer, Position, Update, Want};
use crate::{Error, PeerId};

/// Indexes the window and the timer for this site's BSCs.
const NEAR: usize = 0;
/// Indexes the window and the timer for other sites.
pub(super) const FAR: usize = 1;

/// Gathers changes for a while, and then pushes them to followers.
#[derive(Default)]
pub(super) struct Replicator {
    push_at: [Deadline; 2],
}

impl Replicator {
    /// Starts the windows after a mount, so that only later changes are pushed.
    pub fn start(&mut self, replica: &mut Replica) {
        for partition in replica.partitions.iter_mut() {
            let end = if partition.position.is_whole() {
                partition.position
            } else {
                Position::default()
            };
            partition.windows.iter_mut().for_each(|window| window.end = end);
        }
    }

    pub fn deadline(&self) -> Deadline {
        self.push_at[NEAR].min(self.push_at[FAR])
    }

    /// Starts gathering, after a partition has changed.
    pub fn gather(&mut self, is_owned: bool, settings: &Settings, now: u64) {
        self.push_at[NEAR].tighten(Deadline::after(now, Some(settings.gather_ms[NEAR])));
        if is_owned {
            self.push_at[FAR].tighten(Deadline::after(now, Some(settings.gather_ms[FAR])));
        }
    }

    /// Ends a gathering that is due, and says whether any was.
    pub fn push_if_due(
        &mut self,
        replica: &mut Replica,
        contacts: &mut Contacts,
        port: &mut dyn Port,
    ) -> bool {
        let (which, role) = if self.push_at[NEAR].fire(port.now()) {
            (NEAR, PeerRole::Bsc)
        } else if self.push_at[FAR].fire(port.now()) {
            (FAR, PeerRole::Psc)
        } else {
            return false;
        };
        for partition in replica.partitions.iter_mut() {
            let position = partition.position;
            let is_pushed = partition.goes_to(role) && position.is_whole();
            let window = &mut partition.windows[which];
            window.start = None;
            if is_pushed && position != window.end {
                window.start = Some(window.end);
                window.end = position;
            }
        }
        for follower in contacts.iter_mut().filter(|contact| contact.role == role) {
            follower.push_from = port.peers().is_ready(follower.peer).then_some(0);
            port.wake(follower.peer);
        }
        true
    }
}

/// Writes the next push that is due to a follower, and returns its length or zero.
pub(super) fn write_push(follower: &mut Contact, replica: &Replica, out: &mut [u8]) -> usize {
    let Some(from) = follower.push_from.take() else { return 0 };
    let which = if follower.role == PeerRole::Bsc { NEAR } else { FAR };
    for partition in
        &replica.partitions[replica.partitions.partition_point(|row| u64::from(row.id) < from)..]
    {
        if let Some(start) = partition.windows[which].start {
            follower.push_from = Some(u64::from(partition.id) + 1);
            let want = Want { partition: partition.id, position: start, floor: start.cursor };
            return write_changes(&want, replica, out);
        }
    }
    0
}

/// The request to make of a source, if any partition that comes from it is behind.
pub(super) fn next_want(source: PeerId, replica: &Replica) -> Option<Want> {
    let behind =
        replica.partitions.iter().find(|row| row.is_behind && row.source == Some(source))?;
    let floor = behind.past.purged.max(behind.position.cursor);
    Some(Want { partition: behind.id, position: behind.position, floor })
}

/// Writes the answer to a request for changes, and returns its length.
pub(super) fn write_changes(want: &Want, replica: &Replica, out: &mut [u8]) -> usize {
    let Want { partition: id, position: since, floor } = *want;
    let Some(partition) = replica.partitions.find(id).filter(|row| row.is_servable()) else {
        return write_alone(&DirectoryMessage::NotNow { partition: id }, out);
    };
    let Position { term, head, .. } = partition.position;
    let offer = Offer { partition: id, since, term, head };
    if !partition.includes(&since) || partition.past.purged > floor {
        return write_alone(&DirectoryMessage::Reload(offer), out);
    }
    let mut page = Page::new(out);
    let mut buffer = [0; OBJECT_BYTES_MAX];
    let mut to = head;
    for at in replica.objects.after(&partition.list, since.cursor) {
        let object = replica.objects.get(at);
        let is_needless = object.is_deleted() && object.number <= floor;
        if !is_needless && !page.push(&Update::of(&object, since.base, &mut buffer)) {
            to = object.number - 1;
            break;
        }
    }
    page.finish(&DirectoryMessage::Changes { offer, to })
}

/// The PEC, if it has come back with a new store while its site has a BSC. To follow it would be to
/// throw away the copies from which the enterprise could be had back.
pub(super) fn wiped_pec(replica: &Replica, peers: &dyn Peers) -> Option<PeerId> {
    if !replica.is_controller() {
        return None;
    }
    let site = replica.enterprise_site()?;
    let pec = peers.ready_named(site.psc.as_str())?;
    let entry = replica.objects.find(site.id, Kind::Node.id_of(site.psc.as_str()))?;
    let store = entry.get(Property::STORE).parse().ok()?;
    if peers.name_of_store(store) == Some(&site.psc) {
        return None;
    }
    replica.objects_in(site.id).any(|node| node.get(Property::ROLE) == "bsc").then_some(pec)
}

/// Whether this node takes a partition's changes from a peer.
pub(super) fn is_source(
    peer: PeerId,
    id: PartitionId,
    replica: &Replica,
    peers: &dyn Peers,
) -> bool {
    replica.partitions.find(id).is_some_and(|partition| partition.source == Some(peer))
        && wiped_pec(replica, peers) != Some(peer)
}

/// Sets where a partition comes from, and has a new source asked for what this node lacks.
pub(super) fn set_source(
    partition: &mut Partition,
    source: Option<PeerId>,
    contacts: &mut Contacts,
    port: &mut dyn Port,
) {
    debug_assert!(!partition.is_owned || source.is_none(), "an owner has no source");
    if partition.source == source {
        return;
    }
    partition.source = source;
    partition.is_behind = source.is_some();
    partition.has_term = false;
    if let Some(contact) = source.and_then(|source| contacts.find_mut(source)) {
        contact.may_want = true;
        port.wake(contact.peer);
    }
}

/// What came of a source's message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Received {
    /// The source should be asked for more.
    pub is_behind: bool,
    /// A whole page was stored, so there is room again.
    pub has_stored: bool,
}

/// Begins a reload, if the source's order answers this copy's present position.
pub(super) fn take_reload(
    offer: &Offer,
    replica: &mut Replica,
    port: &mut dyn Port,
) -> Result<Received, Error> {
    let Offer { partition: id, since, term, head } = *offer;
    if replica.partitions.find(id).is_none_or(|partition| partition.position != since) {
        return Ok(Received { is_behind: true, has_stored: false });
    }
    replica.stage(&DirectoryRecord::Reloading { id, term, head }, port)?;
    Ok(Received { is_behind: head > 0, has_stored: false })
}

/// Stages a page of changes up to the number `to`, if the page fits this copy.
pub(super) fn take_changes(
    offer: &Offer,
    to: u64,
    updates: &[u8],
    replica: &mut Replica,
    port: &mut dyn Port,
) -> Result<Received, Error> {
    let Offer { partition: id, since, term, head } = *offer;
    let Some(partition) = replica.partitions.find_mut(id) else { return Ok(Received::default()) };
    partition.latest = head;
    let own = partition.position;
    // A push may overlap what was asked for, and a frame may be taken in several goes.
    let overlaps = own.term == term
        && own.head <= head
        && since.base <= own.base
        && since.cursor <= own.cursor;
    let mut has_stored = false;
    if since == own || overlaps {
        let start = Position { term, head, ..own };
        has_stored = stage_page(id, start, updates, to.max(own.cursor).min(head), replica, port)?;
    }
    let is_behind =
        replica.partitions.find(id).is_some_and(|row| row.position != Position::at(term, head));
    Ok(Received { is_behind, has_stored })
}

/// Stages a page, and says whether it applied to this copy. If it did not, the copy has strayed.
fn stage_page(
    id: PartitionId,
    start: Position,
    updates: &[u8],
    to: u64,
    replica: &mut Replica,
    port: &mut dyn Port,
) -> Result<bool, Error> {
    // The page's head goes first, since what follows may be from as late as that.
    move_to(id, start, replica, port)?;
    let mut cursor = start.cursor;
    for update in each::<Update>(updates) {
        let number = update.number();
        if number <= cursor || number > to {
            continue;
        }
        let old = if update.is_whole() { None } else { replica.objects.find(id, update.id()) };
        let stored = match merge(old.as_ref(), update.fields.iter(), number) {
            Ok(stored) if update.is_whole() || old.is_some() => stored,
            _ => {
                move_to(id, Position::ASTRAY, replica, port)?;
                return Ok(false);
            }
        };
        let kind = old.map_or(update.form, |old| old.kind);
        let created = old.map_or(number, |old| old.created);
        let stored = if update.is_delete() { &[] } else { &stored[..] };
        replica
            .put(&Object { id: update.id(), partition: id, kind, number, created, stored }, port)?;
        cursor = number;
    }
    let end = if to == start.head {
        Position::at(start.term, to)
    } else {
        Position { cursor: to, ..start }
    };
    move_to(id, end, replica, port)?;
    Ok(true)
}

fn move_to(
    id: PartitionId,
    position: Position,
    replica: &mut Replica,
    port: &mut dyn Port,
) -> Result<(), Error> {
    if replica.partitions.find(id).is_some_and(|partition| partition.position != position) {
        replica.stage(&DirectoryRecord::Moved { id, position }, port)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, Site, claim, contacts, replica};
    use super::super::{Role, sites};
    use super::*;
    use crate::format::decode;

    /// Brings a copy of the enterprise up to date in small pages, and counts the reloads.
    fn catch_up(copy: &mut Replica, owner: &Replica) -> usize {
        let port = &mut FakePort::new("B.HQ");
        let source = port.peer("A.HQ");
        sites::update_partitions(copy, port).unwrap();
        copy.partitions[0].source = Some(source);
        copy.partitions[0].is_behind = true;
        let mut reloads = 0;
        while let Some(want) = next_want(source, copy) {
            let mut out = [0; 170];
            let length = write_changes(&want, owner, &mut out);
            let mut bytes = &out[..length];
            let received = match decode(&mut bytes).unwrap() {
                DirectoryMessage::Changes { offer, to } => {
                    take_changes(&offer, to, bytes, copy, port)
                }
                DirectoryMessage::Reload(offer) => {
                    reloads += 1;
                    take_reload(&offer, copy, port)
                }
                _ => panic!("the owner's copy is whole"),
            };
            copy.partitions[0].is_behind = received.unwrap().is_behind;
        }
        reloads
    }

    #[test]
    fn a_delete_reaches_a_copy_as_a_change_or_once_purged_by_a_reload() {
        for is_purged in [false, true] {
            let mut site = Site::new();
            let [ann, bob, _] = ["ann", "bob", "cy"].map(|name| site.add_user(name));
            let mut copy = replica(Role::Bsc, 8);
            catch_up(&mut copy, &site.replica);
            site.writer(PartitionId::ENTERPRISE).delete(ann).unwrap();
            if is_purged {
                site.replica.purge(0, 4, &mut site.port).unwrap();
            }
            assert_eq!(catch_up(&mut copy, &site.replica), usize::from(is_purged));
            assert!(copy.object(ann).is_none() && copy.object(bob).is_some());
            assert_eq!(copy.partitions[0].position, site.replica.partitions[0].position);
        }
    }

    #[test]
    fn another_site_is_pushed_a_change_once_after_the_longer_wait() {
        let mut site = Site::new();
        site.add_user("ann");
        let Site { replica, port, .. } = &mut site;
        replica.consider(claim("SHOP", "A.SHOP", 1), port).unwrap();
        let mut contacts = contacts(replica, port);
        let shop = port.peer("A.SHOP");
        let mut replicator = Replicator::default();
        replicator.gather(true, &Settings::default(), 0);
        for (now, pushes) in [(2000, 0), (10_000, 1)] {
            port.now = now;
            assert!(replicator.push_if_due(replica, &mut contacts, port));
            let follower = contacts.find_mut(shop).unwrap();
            let lengths = core::iter::repeat_with(|| write_push(follower, replica, &mut [0; 1280]));
            assert_eq!(lengths.take_while(|length| *length > 0).count(), pushes);
        }
    }
}
