//! Turning a list of addresses and patterns into the queues that it names now.

use std::collections::BTreeMap;

use postroad_core::access::matches_pattern;
use postroad_core::{Address, Node};
use postroad_protocol::{AddressElement, AddressList, DESTINATIONS_MAX, ErrorKind};

use crate::authentication::Identity;
use crate::error::{is_remote, resolve_parsed};
use crate::fleet::Sites;
use crate::known_nodes::known_nodes;
use crate::{Operation, RequestError, resolve};

/// The list that a client's address spells, unless the address is for one queue.
pub(crate) fn parse_list(address: &str) -> Result<Option<AddressList>, RequestError> {
    AddressList::parse(address).map_err(RequestError::invalid)
}

/// The queues that a client's address gives by name, and not by a pattern.
pub(crate) fn named_in(node: &Node, address: &str) -> Result<Vec<Address>, RequestError> {
    let Some(list) = parse_list(address)? else { return Ok(vec![resolve(node, address)?]) };
    list.addresses().map(|address| resolve_parsed(node, address)).collect()
}

/// The queues that a list names now, if the client may send to them all.
pub(crate) fn permitted(
    node: &mut Node,
    sites: &Sites,
    identity: &Identity,
    list: &AddressList,
    attributes: &[u8],
) -> Result<Vec<Address>, RequestError> {
    let found = expand(node, sites, list, false).and_then(|destinations| {
        identity
            .authorise(node, Operation::SendToMany { destinations: &destinations, attributes })?;
        Ok(destinations)
    });
    found.map_err(|refusal| identity.redact_refusal(list, refusal))
}

/// An address as `NODE/QUEUE`, which is how tracking spells it.
pub(crate) fn spell(node: &mut Node, address: &Address) -> Result<String, RequestError> {
    let own_name = node.name().clone();
    let (name, queue) = names_of(node, address)?;
    Ok(format!("{}/{queue}", if name.is_empty() { own_name.as_str() } else { &name }))
}

/// The names of an address's node, which is empty for this one, and of its queue.
fn names_of(node: &mut Node, address: &Address) -> Result<(String, String), RequestError> {
    let names = match address.node() {
        Some(name) if is_remote(node, address) => Ok((name.as_str(), address.queue().as_str())),
        _ => node.permission_names(address),
    };
    match names {
        Ok((node, queue)) => Ok((node.to_owned(), queue.to_owned())),
        Err(error) => Err(RequestError::for_queue(node, address, error)),
    }
}

/// Each queue that a list names, once, in the order of their names. A pattern that matches no node
/// is refused, unless it `may_match_none`.
pub(crate) fn expand(
    node: &mut Node,
    sites: &Sites,
    list: &AddressList,
    may_match_none: bool,
) -> Result<Vec<Address>, RequestError> {
    let mut destinations = Destinations::default();
    let mut known = None;
    for element in list.elements() {
        match element {
            AddressElement::Address(address) => {
                destinations.add(node, resolve_parsed(node, address)?)?;
            }
            AddressElement::Pattern { nodes: pattern, queue } => {
                let known = known.get_or_insert_with(|| known_nodes(node, sites)).iter();
                let mut matching = known
                    .filter(|name| matches_pattern(pattern.as_bytes(), name.as_str().as_bytes()))
                    .peekable();
                if matching.peek().is_none() && !may_match_none {
                    return Err(no_match(pattern));
                }
                for name in matching {
                    destinations.add(node, Address::at(name.clone(), queue.clone()))?;
                }
            }
        }
    }
    Ok(destinations.0.into_values().collect())
}

fn no_match(pattern: &str) -> RequestError {
    let cause = format!(
        "the pattern {pattern} matches no other node that this one knows, so nothing was sent; see \
         `postroad peer list`"
    );
    RequestError::refused(ErrorKind::NotFound, cause)
}

/// Addresses, by the names of their nodes and queues.
#[derive(Default)]
struct Destinations(BTreeMap<(String, String), Address>);

impl Destinations {
    fn add(&mut self, node: &mut Node, address: Address) -> Result<(), RequestError> {
        let (name, queue) = names_of(node, &address)?;
        self.0.entry((name, queue.to_ascii_lowercase())).or_insert(address);
        if self.0.len() > DESTINATIONS_MAX {
            return Err(RequestError::invalid(format!(
                "the address names over {DESTINATIONS_MAX} destinations, which is the most that a \
                 message may have, so nothing was sent; send to fewer at a time"
            )));
        }
        Ok(())
    }
}
