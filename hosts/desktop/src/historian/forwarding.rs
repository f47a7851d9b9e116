//! The commands that manage the forwarding of history, and its part of the status.

use std::ops::RangeInclusive;

use postroad_broker::{RequestError, parse_node_name};
use postroad_core::history::{Extent, ForwardStatus, QueueStorage};
use postroad_core::{Error, Node, NodeName, PeerState};
use postroad_protocol::{ErrorKind, ForwardInfo, ForwardState, ForwardStorage};

use super::no_database;
use crate::Config;

pub(super) fn statuses(node: &mut Node) -> Result<Vec<ForwardStatus>, Error> {
    node.retry(|node| {
        let names: Vec<_> = node.history_destinations().cloned().collect();
        names.iter().map(|name| node.history_status(name)).collect()
    })
}

/// How many samples have been dropped that a destination has not been told of.
fn dropped_samples(status: &ForwardStatus) -> u64 {
    status.gaps().map(|(_, gap)| gap.samples).sum()
}

pub(crate) fn describe(node: &mut Node) -> Result<Vec<ForwardInfo>, Error> {
    let mut destinations = Vec::new();
    for name in node.history_destinations().cloned().collect::<Vec<_>>() {
        match node.retry(|node| describe_destination(node, &name)) {
            // The destination was no longer configured, and has just been given the last of its due.
            Err(Error::UnknownNode) => {}
            info => destinations.push(info?),
        }
    }
    Ok(destinations)
}

fn describe_destination(node: &mut Node, name: &NodeName) -> Result<ForwardInfo, Error> {
    let status = node.history_status(name)?;
    let peer = status.peer.map(|peer| node.peer_status(peer)).transpose()?;
    let mut info = ForwardInfo::default();
    info.destination = name.to_string();
    info.interval_ms = status.settings.interval_ms;
    info.storage = match status.settings.storage {
        QueueStorage::Memory => ForwardStorage::Memory,
        _ => ForwardStorage::Durable,
    };
    info.pending = status.pending;
    info.messages = status.messages;
    info.bytes = status.bytes;
    info.oldest_ms = status.oldest_ms;
    info.dropped = dropped_samples(&status);
    info.blocked = status.blocked.map(|error| error.to_string());
    info.state = if status.blocked.is_some() {
        ForwardState::Blocked
    } else if info.dropped > 0 {
        ForwardState::Dropping
    } else if peer.is_some_and(|peer| peer.state == PeerState::Up && peer.trouble.is_none()) {
        ForwardState::Flowing
    } else {
        ForwardState::Waiting
    };
    Ok(info)
}

/// The bucket whose points have plain names. If there is none yet, it is now the `candidate`.
pub(crate) fn main_bucket(
    node: &mut Node,
    config: &Config,
    candidate: Option<&str>,
) -> Result<Option<String>, RequestError> {
    let configured = config.history.main_bucket.as_deref();
    if let Some(name) = configured.or(candidate) {
        node.retry(|node| node.choose_main_bucket(name, configured.is_some()))?;
    }
    Ok(node.main_bucket().map(str::to_owned))
}

/// Puts the pending samples into messages. Returns their number for the destination that had most.
pub(crate) fn flush(node: &mut Node) -> Result<u64, RequestError> {
    let statuses = statuses(node)?;
    node.retry(Node::flush_history)?;
    Ok(statuses.iter().map(|status| status.pending).max().unwrap_or(0))
}

/// Drops what waits for a destination, and returns how many samples that was.
pub(crate) fn purge(node: &mut Node, destination: &str) -> Result<u64, RequestError> {
    let name = parse_node_name(destination)?;
    let stopped = node.stopped_history_destinations().find(|stopped| stopped.to == name);
    if let Some(stopped) = stopped
        && node.history_destinations().all(|to| *to != name)
    {
        node.retry(|node| node.purge_history(&name))?;
        tracing::info!("{name} is forgotten as a destination of history");
        return Ok(stopped.unsent.samples + stopped.pending);
    }
    let dropped =
        |node: &mut Node| node.retry(|node| Ok(dropped_samples(&node.history_status(&name)?)));
    // Each step is counted, since housekeeping between the steps may report the gap so far.
    let mut purged = 0;
    let result = node.retry(|node| {
        let before = dropped(node)?;
        let result = node.purge_history(&name);
        purged += dropped(node)?.saturating_sub(before);
        result
    });
    match result {
        Ok(()) => Ok(purged),
        Err(Error::UnknownNode) => Err(RequestError::refused(
            ErrorKind::NotFound,
            format!("this node does not forward history to {name}; see `postroad status`"),
        )),
        Err(error) => Err(error.into()),
    }
}

/// Has a range of times sent again from this node's database.
pub(crate) fn resend(
    node: &mut Node,
    config: &Config,
    destination: &str,
    range: RangeInclusive<i64>,
) -> Result<(), RequestError> {
    config.database().ok_or_else(no_database)?;
    let name = parse_other_name(node, destination)?;
    let extent = extent(range)?;
    Ok(node.retry(|node| node.resend_history(&name, extent))?)
}

/// Asks another node to send a range of times again.
pub(crate) fn request(
    node: &mut Node,
    source: &str,
    range: RangeInclusive<i64>,
) -> Result<(), RequestError> {
    let name = parse_other_name(node, source)?;
    let extent = extent(range)?;
    Ok(node.retry(|node| node.request_history(&name, extent))?)
}

fn parse_other_name(node: &Node, name: &str) -> Result<NodeName, RequestError> {
    let name = parse_node_name(name)?;
    if name == *node.name() {
        return Err(RequestError::invalid(format!("{name} is this node; name the other one")));
    }
    Ok(name)
}

fn extent(range: RangeInclusive<i64>) -> Result<Extent, RequestError> {
    if range.is_empty() {
        return Err(RequestError::invalid("the range ends before it begins"));
    }
    Ok(Extent::between(*range.start(), *range.end()))
}
