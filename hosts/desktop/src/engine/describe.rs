//! Describing the node, its queues and its peers to a client.

use postroad_client::{ForwardInfo, NodeStatus, PeerInfo, QueueInfo};
use postroad_core::history::QueueStorage;
use postroad_core::{
    Caution, Concern, Error, Guid, Node, NodeName, PeerId, PeerState, QueueKind, QueueName,
    QueueStatus,
};
use postroad_std::disk_space;

use super::{Engine, gate, health};
use crate::words::spell_cursor;

impl Engine<'_, '_> {
    pub(super) fn status(&mut self) -> Result<NodeStatus, Error> {
        let mut status = NodeStatus::default();
        let (guid, age_max_ms) = (self.node.guid(), self.config.gateways.queue_age_ms);
        let (mut queue, mut peer, mut late) = (0, None, Vec::new());
        while let Some(next) = self.node.next_queue(queue) {
            queue = next;
            let journal = self.node.retry(|node| Ok(node.queue_status(queue)?.journal))?;
            for number in [Some(queue), journal].into_iter().flatten() {
                let (mut info, is_late) = self.node.retry(|node| {
                    let it = node.queue_status(number)?;
                    Ok((queue_info(&it, guid), age_max_ms.is_some_and(|ms| it.is_late(ms))))
                })?;
                complete(&mut self.node, number, &mut info);
                late.extend(is_late.then_some(status.queues.len()));
                status.queues.push(info);
            }
        }
        while let Some(next) = self.node.next_peer(peer) {
            let mut info = self.node.retry(|node| describe_peer(node, next))?;
            self.dialler.describe(&self.node, next, &mut info);
            status.peers.push(info);
            peer = Some(next);
        }
        for name in self.node.history_destinations().cloned().collect::<Vec<_>>() {
            match self.node.retry(|node| describe_forwarding(node, &name)) {
                // It was no longer configured, and has just been given the last of what it was due.
                Err(Error::UnknownNode) => {}
                info => status.forwarding.push(info?),
            }
        }
        (status.database_error, status.database_rejected) = self.follower.troubles();
        #[cfg(feature = "nats")]
        status.bridges.extend(self.listening.bridges.iter().map(|gauge| gauge.read()));
        status.directory = self.describe_directory();
        let problems = status.directory.iter().flat_map(|directory| &directory.problems);
        let warning = |text: &String| postroad_client::Problem::new("directory", "", text.clone());
        status.warnings.extend(problems.map(warning));
        self.log_events();
        (status.name, status.guid) = (self.node.name().to_string(), guid.to_string());
        (status.store_bytes, status.store_bytes_max) = self.node.space();
        status.message_bytes_max = self.node.body_bytes_max().into();
        (status.quota, status.ledger) = (self.node.quota(), self.node.account());
        status.transactions = self.node.open_transactions() as u64;
        status.key_reach_ms = self.node.unique_reach_ms(None);
        status.main_bucket = self.node.main_bucket().map(str::to_owned);
        self.listening.reception.writes.describe(&mut status);
        status.notices_dropped = self.node.notices_dropped();
        status.damage = self.damage.iter().cloned().collect();
        (status.disk_bytes_free, status.disk_bytes) = disk_space(&self.config.dir).unzip();
        let database = self.config.database_file().and_then(|path| path.metadata().ok());
        status.database_bytes = database.map(|file| file.len());
        let stomp = self.listening.stomp.as_ref().and_then(|it| it.local_addr().ok());
        [status.http, status.stomp] =
            [self.listening.http, stomp].map(|it| it.map(|it| it.to_string()));
        status.version = env!("CARGO_PKG_VERSION").to_owned();
        self.describe_history(&mut status);
        status.database_bytes =
            status.database_bytes.map(|bytes| bytes + self.database_log_bytes());
        status.problems = health::problems(&self.node, &status, &late);
        status.warnings.extend(health::warnings(&status));
        status.healthy = status.problems.is_empty();
        status.verdict = health::verdict(&status).to_owned();
        status.allowed = gate::ABILITIES.map(|(name, _)| name.to_owned()).into();
        Ok(status)
    }
}

pub(super) fn describe_queue(node: &mut Node, number: u32) -> Result<QueueInfo, Error> {
    let guid = node.guid();
    let mut info = queue_info(&node.queue_status(number)?, guid);
    complete(node, number, &mut info);
    Ok(info)
}

/// Adds what a [`QueueStatus`] does not have.
fn complete(node: &mut Node, number: u32, info: &mut QueueInfo) {
    if matches!(&*info.kind, "local" | "outgoing") {
        info.key_reach_ms = node.unique_reach_ms(Some(number));
    } else if info.name == QueueName::dead_letters().as_str() {
        info.end = Some(spell_cursor(&node.queue_end(number)));
    }
}

/// `guid` is the node's.
fn queue_info(status: &QueueStatus, guid: Guid) -> QueueInfo {
    let mut info = QueueInfo::default();
    let (name, options) = (status.name, status.options);
    let (name, kind) = match (status.kind, status.node) {
        (_, Some(node)) => (format!("{node}/{name}"), "outgoing"),
        (QueueKind::Journal, _) if *name == QueueName::dead_letters() => {
            ("system$;journal".to_owned(), "journal")
        }
        (QueueKind::Journal, _) => (format!("{name};journal"), "journal"),
        (QueueKind::DeadLetters | QueueKind::History, _) => (name.to_string(), "system"),
        _ => (name.to_string(), "local"),
    };
    (info.name, info.kind, info.label) = (name, kind.to_owned(), options.label.to_owned());
    let has_number = matches!(status.kind, QueueKind::Local | QueueKind::DeadLetters);
    let private = has_number.then(|| format!("PRIVATE={guid}\\{:08x}", status.number));
    (info.guid, info.queue_type) =
        (status.guid.map(|it| it.to_string()), options.queue_type.to_owned());
    info.format_name = info.guid.as_ref().map(|guid| format!("PUBLIC={guid}")).or(private);
    (info.quota, info.expire_at_restart, info.journal) =
        (options.quota, options.expire_at_restart, options.journal);
    (info.deliveries_max, info.retry_delay_ms) = (options.deliveries_max, options.retry_delay_ms);
    (info.messages, info.bytes, info.oldest_ms) =
        (status.messages, status.body_bytes, status.oldest_ms);
    (info.leased, info.retrying, info.ledger) = (status.leased, status.retrying, status.account);
    info
}

fn describe_forwarding(node: &mut Node, name: &NodeName) -> Result<ForwardInfo, Error> {
    let (status, mut info) = (node.history_status(name)?, ForwardInfo::default());
    let in_memory = status.settings.storage == QueueStorage::Memory;
    (info.destination, info.interval_ms) = (name.to_string(), status.settings.interval_ms);
    info.storage = if in_memory { "memory" } else { "durable" }.to_owned();
    (info.pending, info.messages, info.bytes) = (status.pending, status.messages, status.bytes);
    info.oldest_ms = status.oldest_ms;
    info.dropped = status.gaps().map(|(_, gap)| gap.samples).sum();
    info.blocked = status.blocked.map(|error| error.to_string());
    let peer = status.peer.map(|peer| node.peer_status(peer)).transpose()?;
    let is_open = peer.is_some_and(|it| it.state == PeerState::Up && it.trouble.is_none());
    info.state = match status.blocked {
        Some(_) => "blocked",
        None if info.dropped > 0 => "dropping",
        None if is_open => "flowing",
        None => "waiting",
    }
    .to_owned();
    Ok(info)
}

pub(super) fn describe_peer(node: &mut Node, peer: PeerId) -> Result<PeerInfo, Error> {
    let mut info = PeerInfo::default();
    info.key = node.session_key(peer).map(|key| key.to_string());
    let status = node.peer_status(peer)?;
    let state = match status.state {
        PeerState::Up => "up",
        PeerState::Stalled => "stalled",
        PeerState::Paused => "paused",
        _ => "down",
    };
    (info.name, info.state) = (status.name.to_string(), state.to_owned());
    (info.backlog, info.backlog_bytes, info.quota) =
        (status.messages, status.body_bytes, status.quota);
    (info.oldest_ms, info.since_progress_ms) = (status.oldest_ms, status.since_progress_ms);
    (info.bandwidth, info.sent, info.received) = (status.bandwidth, status.sent, status.received);
    (info.silent_ms, info.silence_max_ms) = (status.silent_ms, status.silence_max_ms);
    if let Some(there) = status.reported {
        (info.reported_backlog, info.reported_bytes, info.reported_oldest_ms) =
            (Some(there.messages), there.bytes, there.oldest_ms);
    }
    let concern = |concern| match concern {
        Concern::Silent => "silent",
        Concern::Stalled => "stalled",
        _ => "late",
    };
    info.concern = status.concern.map(|it| concern(it).to_owned());
    let caution = |caution| match caution {
        Caution::Paused => "paused",
        Caution::Away => "away",
        Caution::PausedThere => "paused there",
        _ => "troubled",
    };
    (info.caution, info.connected) =
        (status.caution.map(|it| caution(it).to_owned()), status.is_connected);
    info.last_error = status.trouble.map(|trouble| trouble.to_string());
    info.last_error_ms = status.since_trouble_ms;
    info.reset = status.reset.map(|reset| reset.to_string());
    Ok(info)
}
