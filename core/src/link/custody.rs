//! Keeping each outgoing lane's custody true: to whom, and how far, it may have transmitted.

use super::Links;
use crate::Error;
use crate::format::link::{Custody, LinkRecord};
use crate::maybe::Maybe;
use crate::queue::Queues;
use crate::store::Store;

/// The most that a record of custody takes, with the record that settles a lane's doubts.
const RECORDS_BYTES: usize = 96;

/// Gives every outgoing lane a stream, and puts in doubt all that its custody covers.
pub(super) fn after_recovery(
    links: &mut Links,
    queues: &Queues,
    store: &mut Store,
) -> Result<(), Error> {
    // Damage may have taken the record of a peer, whose next session is then under another id. No
    // position would ever settle a custody that named the old id.
    for stream in links.outbound.iter_mut() {
        if stream.custody.get().is_some_and(|custody| links.peers.find(custody.peer).is_none()) {
            stream.custody = Maybe::Absent;
        }
    }
    links.outbound.retain_queues(&|queue| queues.catalogue.is_outgoing(queue.first_lane()));
    for at in 0..store.lanes().len() {
        let lane = store.lanes()[at].id();
        if !queues.catalogue.is_outgoing(lane) {
            continue;
        }
        let Maybe::Present(custody) = &mut links.outbound.open(lane)?.custody else { continue };
        let limit = *custody.limit.get_or_insert(store.lanes()[at].tail());
        // An express lane is back at its checkpoint, and will use later numbers again.
        if !lane.is_express()
            && let Some(reader) = store.reader(lane)
        {
            reader.hand_out_below(limit);
        }
    }
    Ok(())
}

/// Opens custody for the lanes that have a session and something to send. Closes it for those whose
/// session is gone, so that what comes later is not in doubt after a restart.
pub(super) fn update(links: &mut Links, store: &mut Store) -> Result<(), Error> {
    if !links.outbound.is_custody_stale {
        return Ok(());
    }
    for at in 0..links.outbound.len() {
        let Some(custody) = change_due(links, store, at) else { continue };
        if store.reserve(RECORDS_BYTES).is_err() {
            return Ok(());
        }
        links.stage(store, &LinkRecord::Bound { lane: links.outbound[at].lane, custody })?;
        if custody.limit.is_none() {
            links.outbound[at].rewind(store)?;
            links.wake(custody.peer);
        }
    }
    links.outbound.is_custody_stale = false;
    Ok(())
}

/// The custody that the stream at this position should have, unless it has that already.
fn change_due(links: &Links, store: &Store, at: usize) -> Option<Custody> {
    let stream = &links.outbound[at];
    let lane = store.lane(stream.lane)?;
    let transmitted_below = lane.reader.handed_out_below();
    let has_mail = lane.floor() < lane.tail() || stream.delivered.owed() > 0;
    let can_start = has_mail && transmitted_below <= lane.floor() && !stream.inheritance.is_held;
    if can_start && links.is_ready(stream.hop) && !stream.has_custody(store) {
        return Some(stream.open_custody(store));
    }
    let old = stream.custody.get()?;
    let is_left_open = old.limit.is_none() && links.peers.link_of(old.peer).is_none();
    is_left_open.then_some(Custody { limit: Some(transmitted_below), ..old })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::node::*;
    use crate::testing::peer::{FakePeer, Profile};
    use crate::testing::{RamStorage, name};
    use crate::{Config, Node, Route};

    fn custody(node: &mut Node) -> Option<Custody> {
        run(node);
        node.layers().links.outbound[0].custody.get()
    }

    /// How many messages of the one outgoing lane a mount puts in doubt.
    fn in_doubt_after_restart(storage: &mut RamStorage) -> u64 {
        let mut node = mount_node(storage, Config::default());
        let layers = node.layers();
        let lane = layers.store.lane(layers.links.outbound[0].lane).unwrap();
        lane.reader.handed_out_below().saturating_sub(lane.floor())
    }

    #[test]
    fn custody_opens_with_a_session_and_closes_at_what_that_session_transmitted() {
        let mut node = new_node();
        send(&mut node, &remote(), &["a"]);
        assert_eq!(custody(&mut node), None);

        let mut peer = FakePeer::connect(&mut node, Profile::default());
        let id = node.link_peer(peer.link).unwrap();
        let open = Custody { peer: id, epoch: peer.node_epoch, limit: None };
        assert_eq!(custody(&mut node), Some(open));

        peer.hear(&mut node);
        send(&mut node, &remote(), &["b"]);
        peer.hang_up(&mut node);
        assert_eq!(custody(&mut node), Some(Custody { limit: Some(2), ..open }));
    }

    #[test]
    fn a_restart_doubts_all_under_an_open_custody_and_nothing_beyond_a_closed_one() {
        for (has_hung_up, in_doubt) in [(false, 2), (true, 1)] {
            let mut storage = RamStorage::default();
            let mut node = mount_node(&mut storage, Config::default());
            send(&mut node, &remote(), &["a"]);
            let mut peer = FakePeer::connect(&mut node, Profile::default());
            peer.hear(&mut node);
            if has_hung_up {
                peer.hang_up(&mut node);
            }
            send(&mut node, &remote(), &["b"]);
            assert_eq!(in_doubt_after_restart(&mut storage), in_doubt);
        }
    }

    #[test]
    fn a_lane_takes_a_new_route_only_once_the_old_peer_has_said_what_it_has() {
        let routes = [Route::new(Some(name(PEER)), name("FIELD.RELAY"))];
        let mut storage = RamStorage::default();
        let mut node = mount_node(&mut storage, Config::default());
        send(&mut node, &remote(), &["a"]);
        let mut old = FakePeer::connect(&mut node, Profile::default());
        old.hear(&mut node);

        let mut node = mount_node(&mut storage, Config { routes: &routes, ..Config::default() });
        let profile = Profile { name: "FIELD.RELAY", ..Profile::default() };
        let mut relay = FakePeer::connect(&mut node, profile);
        assert_eq!(relay.hear(&mut node), []);
        FakePeer::connect(&mut node, old.profile);
        relay.hear(&mut node);
        assert_eq!(relay.chunks, b"a");
    }
}
