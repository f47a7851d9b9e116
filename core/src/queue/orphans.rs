//! Lanes whose queue is in no table, because damage took the record that made the queue.
//!
//! Each message's envelope names its queue, so the queue is made again under that name, and an
//! outgoing one is forwarded as before. No mount fails for such a lane.

use super::Catalogue;
use crate::feature::has_topics;
use crate::format::envelope::Envelope;
use crate::format::message::ENVELOPE_BYTES_MAX;
use crate::format::queue::Definition;
use crate::ids::{LaneId, QueueId};
use crate::name::{TOPICS, Target, queue_number};
use crate::store::{Location, Store};
use crate::{Damage, Error, Limit, NodeName, QueueName};

/// Gives every lane a queue. The mount's checkpoints make that durable.
pub(super) fn adopt_all(
    catalogue: &mut Catalogue,
    store: &mut Store,
    is_downtime_known: bool,
) -> Result<(), Error> {
    let mut from = Some(LaneId::default());
    while let Some(lane) =
        from.and_then(|from| store.lanes().first_from(from)).map(|lane| lane.id())
    {
        from = lane.0.checked_add(1).map(LaneId);
        let queue = lane.queue().owner();
        if lane.is_staging() || lane.is_log() || catalogue.get(queue).is_ok() {
            continue;
        }
        // Lanes are in the order of their ids, so no other queue can need the next id.
        if has_topics() && queue.session().is_some() {
            define(catalogue, catalogue.next_id(), Target { node: "", queue: TOPICS })?;
            continue;
        }
        catalogue.use_up(queue);
        if queue == QueueId::DEAD_LETTERS {
            define(
                catalogue,
                queue,
                Target { node: "", queue: QueueName::dead_letters().as_str() },
            )?;
            continue;
        }
        match adopt(catalogue, store, queue, is_downtime_known) {
            // The messages stay, for a mount that has a row to spare.
            Err(Error::Limit(Limit::Queues)) => store.damage().add(Damage::Unnamed(queue.0)),
            result => result?,
        }
    }
    Ok(())
}

fn adopt(
    catalogue: &mut Catalogue,
    store: &mut Store,
    queue: QueueId,
    is_downtime_known: bool,
) -> Result<(), Error> {
    let mut whole = None;
    for lane in queue.lanes().chain([queue.journal().first_lane()]) {
        if whole.is_none() {
            whole = first_whole(store, lane)?;
        }
    }
    let Some(location) = whole else {
        queue.lanes().for_each(|lane| store.forget_lane(lane));
        store.forget_lane(queue.journal().first_lane());
        return Ok(());
    };
    let mut buffer = [0; ENVELOPE_BYTES_MAX];
    let envelope = Envelope::decode(store.copy_envelope(&location, &mut buffer)?);
    let target = envelope.ok().map(|envelope| envelope.target());
    let Some(target) = target.filter(|target| can_take_name(catalogue, *target)) else {
        let name = QueueName::numbered("recovered-", queue.0);
        define(catalogue, queue, Target { node: "", queue: name.as_str() })?;
        store.damage().add(Damage::Unnamed(queue.0));
        return Ok(());
    };
    define(catalogue, queue, target)?;
    store.damage().add(Damage::QueueRecord(queue.0));
    if target.is_local() && !is_downtime_known {
        // The queue may have had `expire_at_restart`, and a stale command is the greater harm.
        queue.lanes().for_each(|lane| store.deadlines().expire_all(lane));
    }
    Ok(())
}

/// The lane's first message that passes its checksum.
fn first_whole(store: &mut Store, lane: LaneId) -> Result<Option<Location>, Error> {
    let mut from = 0;
    while let Some(location) = store.find(lane, from)? {
        if store.check(&location)? {
            return Ok(Some(location));
        }
        from = location.key().number + 1;
    }
    Ok(None)
}

/// Two outgoing queues with one name both drain, but a consumer would find only one local queue.
fn can_take_name(catalogue: &mut Catalogue, target: Target) -> bool {
    let Some(name) = QueueName::unchecked(target.queue) else { return false };
    if !target.is_local() {
        return NodeName::is_canonical(target.node);
    }
    (name.is_ordinary() || target.is_history() || has_topics() && target.is_topics())
        && queue_number(target.queue).is_none()
        && catalogue.look_up(target).is_err()
}

fn define(catalogue: &mut Catalogue, id: QueueId, target: Target) -> Result<(), Error> {
    let Target { node, queue: name } = target;
    catalogue.define(&Definition { id, node, name, ..Definition::default() })?;
    catalogue.mark_lqs_stale(id);
    Ok(())
}
