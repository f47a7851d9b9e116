//! What new settings mean for peers and links that are in use.

use super::{Links, PeerId, hub, routing};
use crate::feature::require;
use crate::queue::Queues;
use crate::store::Store;
use crate::{Config, Error};

/// Gives the parts their limits, which have been checked.
pub(crate) fn set_limits(
    links: &mut Links,
    store: &mut Store,
    config: &Config,
) -> Result<(), Error> {
    let control = require(&mut links.optional.control)?;
    control.quota = config.peer_quota;
    control.bandwidth = config.peer_bandwidth;
    require(&mut links.optional.health)?.settings = config.health;
    require(&mut links.optional.hub)?.relays = config.relay;
    links.backoff.wait_ms_max = config.retry_ms_max;
    if let Some(log) = &mut links.optional.delivery_log {
        log.configure(config.replay, store);
    }
    // A link may be waiting for a cap that is now higher.
    wake_all(links);
    Ok(())
}

/// Notes that the host no longer knows how to reach a peer directly.
pub(crate) fn withdraw_peer(links: &mut Links, peer: PeerId) {
    if let Some(peer) = links.peers.find_mut(peer) {
        peer.is_configured = false;
    }
}

/// Moves each lane to its next hop, and forgets the peers that only the old settings named.
pub(crate) fn follow_routes(
    links: &mut Links,
    queues: &Queues,
    store: &mut Store,
) -> Result<(), Error> {
    routing::reroute(links, queues, store);
    // A lane that comes back to a peer may still be in its custody, so no new custody wakes the link.
    wake_all(links);
    while hub::forget_peer(links, store, |peer| !peer.has_been_met() && !peer.policy.is_removed)? {}
    Ok(())
}

fn wake_all(links: &mut Links) {
    for id in links.table.ids() {
        links.table.wake(Some(id));
    }
}
