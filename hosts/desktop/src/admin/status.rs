//! Putting the node's status together from the reports of its parts.

use std::time::Instant;

use postroad_broker::{Stage, queues};
use postroad_core::{Error, Node};
use postroad_protocol::{NodeStatus, PeerInfo, Problem, ProblemKind};
use postroad_std::disk_space;

use super::{Admin, directory, health};
use crate::historian::forwarding;
use crate::reactor::Dialler;

/// The whole status, before it is redacted for a user.
pub(super) fn describe(
    admin: &mut Admin,
    stage: &mut Stage,
    dialler: &mut Dialler,
) -> Result<NodeStatus, Error> {
    let host = &admin.host;
    let mut status = NodeStatus::default();
    let (topics, warnings) = stage.describe_topics();
    status.topics = Some(topics);
    status
        .warnings
        .extend(warnings.iter().map(|warning| Problem::new(ProblemKind::Topics, "", warning)));
    let (fleet, node) = stage.fleet();
    let late_queues = describe_queues(node, host.config().health.queue_age_ms, &mut status)?;
    status.peers = describe_peers(node, dialler)?;
    status.forwarding = forwarding::describe(node)?;
    status.bridges = host.bridges.describe();
    status.directory = directory::describe(node, &admin.ldap);
    for problem in status.directory.iter().flat_map(|directory| &directory.problems) {
        status.warnings.push(Problem::new(ProblemKind::Directory, "", problem));
    }
    for warning in host.settings.warnings() {
        status.warnings.push(Problem::new(ProblemKind::Settings, "", warning));
    }
    // Reading the queues may have found damage.
    admin.events.log_all(node, dialler);
    status.damage = admin.events.damage.iter().cloned().collect();

    status.name = node.name().to_string();
    status.guid = node.guid().to_string();
    status.version = env!("CARGO_PKG_VERSION").to_owned();
    let (store_bytes, store_bytes_max) = node.space();
    status.store_bytes = store_bytes;
    status.store_bytes_max = store_bytes_max;
    let replay = node.retry(Node::replay_status)?;
    status.replay_bytes = replay.bytes;
    status.replay_reach_ms = replay.reach_ms;
    if replay.lacks_room {
        let message = "delivered messages are not being kept for replay, since the disk or the store is short of room";
        status.warnings.push(Problem::new(ProblemKind::Restore, "", message));
    }
    status.incarnation = node.incarnation();
    status.superseded = node.is_superseded();
    status.message_bytes_max = node.body_bytes_max().into();
    status.quota = node.quota();
    status.ledger = node.account();
    status.transactions = node.open_transactions() as u64;
    status.key_reach_ms = node.unique_reach_ms(None);
    status.main_bucket = node.main_bucket().map(str::to_owned);
    status.notices_dropped = node.notices_dropped();
    if let Some((free_bytes, disk_bytes)) = disk_space(&host.config().dir) {
        status.disk_bytes_free = Some(free_bytes);
        status.disk_bytes = Some(disk_bytes);
    }
    for gateway in &host.gateways {
        gateway.describe(&mut status);
    }
    admin.historian.describe(node, &mut status);
    status.sites = fleet.sites.describe(Instant::now());
    for site in &mut status.sites {
        // A site with no database of its own forgets a gap once it has told of it.
        site.gaps = site.gaps.max(admin.historian.open_gaps_from(&site.name));
    }
    super::sites::warn(&mut status, host.config().health.sample_age_ms);
    health::judge(node, &mut status, &late_queues);
    Ok(status)
}

/// Adds each queue and its journal. Returns the indexes of those with a message older than the limit.
fn describe_queues(
    node: &mut Node,
    age_max_ms: Option<u64>,
    status: &mut NodeStatus,
) -> Result<Vec<usize>, Error> {
    let mut late = Vec::new();
    let mut queue = 0;
    while let Some(next) = node.next_queue(queue) {
        queue = next;
        let journal = node.retry(|node| Ok(node.queue_status(queue)?.journal))?;
        for number in [queue].into_iter().chain(journal) {
            if let Some(age_max_ms) = age_max_ms
                && node.retry(|node| Ok(node.queue_status(number)?.is_late(age_max_ms)))?
            {
                late.push(status.queues.len());
            }
            status.queues.push(node.retry(|node| queues::describe(node, number))?);
        }
    }
    Ok(late)
}

fn describe_peers(node: &mut Node, dialler: &Dialler) -> Result<Vec<PeerInfo>, Error> {
    let mut peers = Vec::new();
    let mut last = None;
    while let Some(peer) = node.next_peer(last) {
        let mut info = node.retry(|node| Ok(PeerInfo::from_status(&node.peer_status(peer)?)))?;
        info.key = node.session_key(peer).map(|key| key.to_string());
        dialler.describe(node, peer, &mut info);
        peers.push(info);
        last = Some(peer);
    }
    Ok(peers)
}
