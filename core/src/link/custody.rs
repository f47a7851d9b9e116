//! Keeping each outgoing lane's custody true: to whom, and how far, it may have transmitted.

use super::Links;
use crate::Error;
use crate::format::link::{Custody, LinkRecord};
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
        stream.custody.take_if(|custody| links.peers.find(custody.peer).is_none());
    }
    links.outbound.retain_queues(&|queue| queues.catalogue.is_outgoing(queue.first_lane()));
    for at in 0..store.lanes().len() {
        let lane = store.lanes()[at].id();
        if !queues.catalogue.is_outgoing(lane) {
            continue;
        }
        let Some(custody) = &mut links.outbound.open(lane)?.custody else { continue };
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
    let can_start = lane.floor() < lane.tail() && transmitted_below <= lane.floor();
    if can_start && links.is_ready(stream.hop) && !stream.has_custody(store) {
        return Some(stream.open_custody(store));
    }
    let old = stream.custody?;
    let is_left_open = old.limit.is_none() && links.peers.link_of(old.peer).is_none();
    is_left_open.then_some(Custody { limit: Some(transmitted_below), ..old })
}
