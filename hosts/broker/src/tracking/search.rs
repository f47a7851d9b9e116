//! Looking through a node's queues for a message that has no record.

use postroad_core::{Address, Cursor, Delivery, Error, MessageId, Node, QueueKind};
use postroad_protocol::{CopyInfo, CopyState};

use super::copy;
use crate::RequestError;
use crate::authentication::Identity;
use crate::receive::{SEARCH_BYTES_MAX, search_cost};

/// How much of its queues a node reads for one message, which takes about a second.
const TOTAL_BYTES_MAX: usize = 1 << 30;
/// What finding the next queue counts for, beside its messages.
const QUEUE_COST_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct Search {
    /// The number of the queue that is being read, or that was read last.
    number: u32,
    reading: Option<(Address, Cursor)>,
    read_bytes: usize,
    found: Vec<CopyInfo>,
}

impl Search {
    /// Does one turn's work. At the end, says whether the search had no need to stop short.
    pub fn step(
        &mut self,
        node: &mut Node,
        asker: &Identity,
        id: MessageId,
    ) -> Result<bool, RequestError> {
        let end_bytes = self.read_bytes + SEARCH_BYTES_MAX;
        while self.read_bytes < end_bytes {
            let Some((address, cursor)) = &mut self.reading else {
                let Some(next) = node.next_queue(self.number) else { return Ok(true) };
                self.number = next;
                self.read_bytes += QUEUE_COST_BYTES;
                let address = node.retry(|node| address_to_read(node, asker, next))?;
                self.reading = address.map(|address| (address, Cursor::default()));
                continue;
            };
            let message = match node.retry_briefly(|node| node.browse(address, cursor)) {
                Ok(Some(Some(message))) => message,
                // The queue has been read to its end, or has been deleted meanwhile.
                Ok(Some(None)) | Err(Error::UnknownQueue) => {
                    self.reading = None;
                    continue;
                }
                Ok(None) => return Err(RequestError::Postponed),
                Err(error) => return Err(error.into()),
            };
            self.read_bytes += search_cost(&message);
            if message.id() == id {
                self.found.extend(describe(node, asker, &message)?);
                // Only a tracked message can have more copies.
                if !message.is_tracked() {
                    return Ok(true);
                }
            }
        }
        if self.read_bytes < TOTAL_BYTES_MAX { Err(RequestError::Postponed) } else { Ok(false) }
    }

    pub fn take_found(&mut self) -> Vec<CopyInfo> {
        std::mem::take(&mut self.found)
    }
}

/// The address of a queue, if it may have a message that `asker` may hear of.
fn address_to_read(
    node: &mut Node,
    asker: &Identity,
    number: u32,
) -> Result<Option<Address>, Error> {
    let queue = node.queue_status(number)?;
    let far = queue.node.map_or("", |name| name.as_str());
    let is_wanted = match queue.kind {
        QueueKind::DeadLetters => true,
        QueueKind::Local | QueueKind::Outgoing => asker.may_see(far, queue.name.as_str()),
        _ => false,
    };
    if !is_wanted || queue.messages == 0 {
        return Ok(None);
    }
    Ok(Some(match queue.node {
        Some(name) => Address::at(name.clone(), queue.name.clone()),
        None => Address::local(queue.name.clone()),
    }))
}

/// The state of a message that was just browsed, if `asker` may see its destination.
fn describe(
    node: &mut Node,
    asker: &Identity,
    message: &Delivery,
) -> Result<Option<CopyInfo>, Error> {
    let here = node.name().to_string();
    let properties = node.properties(message)?;
    let is_local = properties.node == here;
    if !asker.may_see(if is_local { "" } else { properties.node }, properties.queue) {
        return Ok(None);
    }
    let address = format!("{}/{}", properties.node, properties.queue);
    let mut copy = match message.reason() {
        Some(reason) => copy::failed(&here, reason),
        None if is_local => copy::plain(CopyState::Arrived, &here),
        None => copy::waiting_here(node, &message.receipt()),
    };
    copy.address = address;
    Ok(Some(copy))
}
