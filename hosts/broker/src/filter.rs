//! Deciding whether a message passes a client's filter.

use std::ops::RangeInclusive;
use std::time::{SystemTime, UNIX_EPOCH};

use postroad_core::{Delivery, Error, Node, NodeName, QueueName};
use postroad_protocol::{MessageFilter, milliseconds};

use crate::{RequestError, parse_node_name, resolve};

/// A [`MessageFilter`] whose names have been parsed.
pub(crate) struct Filter {
    given: MessageFilter,
    sender: Option<NodeName>,
    destination: Option<(NodeName, QueueName)>,
    /// When the message came to this node, in milliseconds since 1970.
    arrival_ms: Option<RangeInclusive<u64>>,
    is_empty: bool,
}

fn since_1970_ms(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, milliseconds)
}

fn destination(node: &mut Node, text: &str) -> Result<(NodeName, QueueName), RequestError> {
    let address = resolve(node, text)?;
    if address.is_journal() {
        return Err(RequestError::invalid(format!("no message is sent to the journal {address}")));
    }
    let own_name = node.name().clone();
    let (name, _) = node.permission_names(&address)?;
    let name = if name.is_empty() { own_name } else { parse_node_name(name)? };
    Ok((name, address.queue().clone()))
}

impl Filter {
    pub fn new(node: &mut Node, given: MessageFilter) -> Result<Self, RequestError> {
        let mut arrival_ms = None;
        if given.since.is_some() || given.until.is_some() {
            let first_ms = given.since.map_or(0, since_1970_ms);
            let last_ms = given.until.map_or(u64::MAX, since_1970_ms);
            if last_ms < first_ms {
                return Err(RequestError::invalid("the filter's `until` is before its `since`"));
            }
            arrival_ms = Some(first_ms..=last_ms);
        }
        if given.contains.as_deref() == Some("") {
            return Err(RequestError::invalid("the filter's `contains` is empty"));
        }
        Ok(Self {
            sender: given.sender.as_deref().map(parse_node_name).transpose()?,
            destination: given.to.as_deref().map(|to| destination(node, to)).transpose()?,
            arrival_ms,
            is_empty: given.is_empty(),
            given,
        })
    }

    /// Whether every message passes.
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// Whether a browsed message passes. The conditions that cost least are tried first.
    pub fn passes(&self, node: &mut Node, message: &Delivery) -> Result<bool, Error> {
        Ok(self.given.id.is_none_or(|id| id == message.id())
            && self.given.reason.is_none_or(|reason| message.reason() == Some(reason))
            && self.properties_pass(node, message)?
            && self.attributes_pass(node, message)?
            && self.body_passes(node, message)?)
    }

    fn properties_pass(&self, node: &mut Node, message: &Delivery) -> Result<bool, Error> {
        if self.sender.is_none() && self.destination.is_none() && self.arrival_ms.is_none() {
            return Ok(true);
        }
        let found = node.properties(message)?;
        let is_destination = |(node, queue): &(NodeName, QueueName)| {
            node.as_str() == found.node && queue.as_str().eq_ignore_ascii_case(found.queue)
        };
        let has_arrival =
            |range: &RangeInclusive<u64>| found.arrived_ms.is_some_and(|ms| range.contains(&ms));
        Ok(self.sender.as_ref().is_none_or(|sender| sender.as_str() == found.origin)
            && self.destination.as_ref().is_none_or(is_destination)
            && self.arrival_ms.as_ref().is_none_or(has_arrival))
    }

    fn attributes_pass(&self, node: &mut Node, message: &Delivery) -> Result<bool, Error> {
        let MessageFilter { correlation_id, label, headers, .. } = &self.given;
        if correlation_id.is_none() && label.is_none() && headers.is_empty() {
            return Ok(true);
        }
        let mut buffer = vec![0; message.attribute_bytes() as usize];
        let found = node.attributes(message, &mut buffer)?;
        let has_header = |(name, value): &(String, String)| {
            found.headers.iter().any(|header| header == (name.as_str(), value.as_str()))
        };
        Ok(correlation_id.as_ref().is_none_or(|wanted| wanted == found.correlation_id)
            && label.as_ref().is_none_or(|wanted| wanted == found.label)
            && headers.iter().all(has_header))
    }

    fn body_passes(&self, node: &mut Node, message: &Delivery) -> Result<bool, Error> {
        let Some(text) = &self.given.contains else { return Ok(true) };
        let mut body = vec![0; message.body_bytes() as usize];
        node.read_body(message, 0, &mut body)?;
        Ok(memchr::memmem::find(&body, text.as_bytes()).is_some())
    }
}
