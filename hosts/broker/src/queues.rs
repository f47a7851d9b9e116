//! The commands that manage queues. The caller has [authorised](crate::Stage::authorise) them.

use postroad_core::{Address, Error, Node, QueueName};
use postroad_protocol::text::encode_cursor;
use postroad_protocol::{QueueInfo, QueueKind, QueueSettings};

use crate::destinations::parse_list;
use crate::error::{is_remote, parse_address, resolve_parsed};
pub use crate::moving::{discard, move_messages};
use crate::{RequestError, resolve};

/// Does one step of an operation on the queue at `address`, and explains any error.
fn on_queue<T>(
    node: &mut Node,
    address: &str,
    operation: impl Fn(&mut Node, &Address) -> Result<T, Error>,
) -> Result<T, RequestError> {
    let address = resolve(node, address)?;
    match node.retry_briefly(|node| operation(node, &address)) {
        Ok(Some(reply)) => Ok(reply),
        Ok(None) => Err(RequestError::Postponed),
        Err(error) => Err(RequestError::for_queue(node, &address, error)),
    }
}

/// Creates a queue.
pub fn create(node: &mut Node, queue: &str, settings: &QueueSettings) -> Result<(), RequestError> {
    let mut new = QueueInfo::default();
    new.apply(settings);
    on_queue(node, queue, |node, address| {
        if address.is_journal() || is_remote(node, address) {
            return Err(Error::WrongQueue);
        }
        node.create_queue(address.queue(), new.options())
    })
}

/// Changes a queue's settings.
pub fn configure(
    node: &mut Node,
    queue: &str,
    settings: &QueueSettings,
) -> Result<(), RequestError> {
    on_queue(node, queue, |node, address| {
        let mut queue = match node.queue_number(address) {
            // An outgoing queue or a journal can be given a quota before it exists.
            Err(Error::UnknownQueue) => QueueInfo::default(),
            number => QueueInfo::from_options(&node.queue_status(number?)?.options),
        };
        queue.apply(settings);
        node.configure_queue(address, queue.options())
    })
}

/// Describes a queue, with all or none of each transaction's sends.
pub fn show(node: &mut Node, queue: &str) -> Result<QueueInfo, RequestError> {
    on_queue(node, queue, |node, address| {
        let number = node.queue_number(address)?;
        node.await_transactions(number)?;
        describe(node, number)
    })
}

/// Removes a queue's messages, and returns how many there were.
pub fn purge(node: &mut Node, queue: &str) -> Result<u64, RequestError> {
    on_queue(node, queue, |node, address| node.purge_queue(address))
}

/// Removes a queue, and returns how many messages it had.
pub fn delete(node: &mut Node, queue: &str) -> Result<u64, RequestError> {
    on_queue(node, queue, |node, address| node.delete_queue(address))
}

/// Whether the address is on this node, or on one that it has a route to. For a list that is asked
/// of each address in it, since a pattern matches only nodes that are known.
pub fn knows_way_to(node: &mut Node, address: &str) -> Result<bool, RequestError> {
    let addresses = match parse_list(address)? {
        Some(list) => list.addresses().cloned().collect(),
        None => vec![parse_address(address)?],
    };
    for address in addresses {
        let resolved = resolve_parsed(node, &address)?;
        // A public queue that is found at all is on a node of the directory.
        if address.public_id().is_none() && !node.knows_way_to(&resolved) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Describes the queue that has this number.
pub fn describe(node: &mut Node, number: u32) -> Result<QueueInfo, Error> {
    let node_guid = node.guid();
    let mut queue = QueueInfo::from_status(&node.queue_status(number)?, node_guid);
    if matches!(queue.kind, QueueKind::Local | QueueKind::Outgoing) {
        queue.key_reach_ms = node.unique_reach_ms(Some(number));
    } else if queue.name == QueueName::dead_letters().as_str() {
        queue.end = Some(encode_cursor(&node.queue_end(number)));
    }
    Ok(queue)
}
