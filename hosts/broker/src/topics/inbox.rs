//! Publishing what waits in `system$;topics`: the publications of other nodes, those of clients'
//! transactions, and dead letters that are sent again.

use postroad_core::{Address, Cursor, Delivery, Error, GiveUp, Node, Prepared, QueueName};
use postroad_protocol::ErrorKind;
use postroad_protocol::topics::Publication;

use super::permissions::peer_may_publish;
use super::publish::{self, Publisher};
use super::push::read_contents;
use super::{RETRY_MS, TURN_BYTES_MAX, Topics};
use crate::RequestError;
use crate::fleet::Sites;
use crate::session::detached_consumer;

const PUBLICATIONS_PER_TURN: usize = 2048;

#[derive(Default)]
pub(super) struct Inbox {
    /// When the first publication is tried again, and why it was refused.
    held_up: Option<(u64, String)>,
}

impl Inbox {
    pub fn due_ms(&self, node: &Node) -> Option<u64> {
        (node.publications_waiting() > 0)
            .then(|| self.held_up.as_ref().map_or(0, |(retry_ms, _)| *retry_ms))
    }

    pub fn warning(&self, node: &Node) -> Option<String> {
        let waiting = node.publications_waiting();
        let (_, cause) = self.held_up.as_ref().filter(|_| waiting > 0)?;
        Some(format!("publications that wait to be published here: {waiting}; {cause}"))
    }
}

/// Publishes a turn's worth. Each leaves the inbox in the commit that publishes it.
pub(super) fn drain(
    topics: &mut Topics,
    node: &mut Node,
    sites: &Sites,
    now_ms: u64,
) -> Result<(), Error> {
    if topics.inbox.due_ms(node).is_none_or(|due_ms| due_ms > now_ms) {
        return Ok(());
    }
    topics.inbox.held_up = None;
    let inbox = Address::local(QueueName::topics());
    let mut stored = Vec::new();
    let mut turn_bytes = 0;
    for _ in 0..PUBLICATIONS_PER_TURN {
        let published = match node.retry_briefly(|node| node.browse(&inbox, &mut Cursor::default()))
        {
            Ok(Some(Some(first))) => publish_one(topics, node, sites, &first, &mut stored),
            Ok(_) => break,
            Err(error) => Err(error.into()),
        };
        match published {
            Ok(()) => turn_bytes += stored.len() as u64,
            Err(RequestError::Postponed) => break,
            Err(error) => {
                let cause = error.unless_fatal()?.into_refusal(|_| None).message;
                topics.inbox.held_up = Some((now_ms + RETRY_MS, cause));
                break;
            }
        }
        if turn_bytes > TURN_BYTES_MAX {
            break;
        }
    }
    Ok(())
}

/// Publishes a message, or makes a dead letter of one that never could be.
fn publish_one(
    topics: &mut Topics,
    node: &mut Node,
    sites: &Sites,
    delivery: &Delivery,
    stored: &mut Vec<u8>,
) -> Result<(), RequestError> {
    let (attributes, body) = read_contents(node, delivery, stored)?;
    let properties = node.properties(delivery)?;
    let origin = properties.origin.to_owned();
    let message = Prepared {
        id: delivery.id(),
        origin: &origin,
        sent_ms: properties.sent_ms,
        time_to_live_ms: properties.time_to_live_ms,
        may_be_repeat: delivery.may_be_repeat(),
        attributes: &[],
        body,
    };
    let published = match Publication::decode(attributes) {
        None => Err(RequestError::invalid("it was sent to be published, and has no topic")),
        Some(publication) if !peer_may_publish(node, &origin, publication.topic) => {
            Err(RequestError::invalid(format!(
                "{origin} lacks the permission publish:{}",
                publication.topic
            )))
        }
        Some(publication) => {
            let seal = |node: &mut Node| node.retry(|node| node.acknowledge(&delivery.receipt()));
            publish::publish(topics, node, sites, &publication, &message, Publisher::Node, seal)
        }
    };
    match published {
        Err(RequestError::Refused(refusal)) if refusal.kind != ErrorKind::Full => {
            reject(node, delivery, &refusal.message)
        }
        published => published,
    }
}

fn reject(node: &mut Node, delivery: &Delivery, cause: &str) -> Result<(), RequestError> {
    let consumer = detached_consumer(0);
    let Some(leased) = node.retry(|node| node.claim(delivery, consumer, None))? else {
        return Err(RequestError::invalid(
            "a consumer has the first of them, which cannot be published",
        ));
    };
    let rejected =
        node.retry(|node| node.give_up(consumer, &leased.receipt(), GiveUp::Reject, cause));
    node.return_unread(consumer, &leased.receipt());
    Ok(rejected?)
}
