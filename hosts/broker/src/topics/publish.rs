//! Publishing: finding all that a publication goes to, and staging that in one commit.
//!
//! All that could refuse the publication is asked first, and room is reserved for the whole. Only then
//! is anything staged. So a publisher that is refused has left no trace, and may try again.

use postroad_core::{Attributes, Error, Node, Prepared, Reservation};
use postroad_protocol::ErrorKind;
use postroad_protocol::topics::{Publication, check_topic};

use super::Topics;
use super::recorder::Recording;
use super::rules::RuleCopies;
use super::spread::{self, Recipients};
use crate::RequestError;
use crate::error::is_remote;
use crate::fleet::Sites;

/// A request to publish.
#[derive(Clone, Debug, Default)]
pub struct Publish<'r> {
    /// The topic and the properties.
    pub publication: Publication<'r>,
    /// The payload.
    pub payload: &'r [u8],
    /// How long the publication may wait for a subscriber.
    pub time_to_live_ms: Option<u64>,
}

/// Who a publication is from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Publisher {
    /// A client, with the number of its session if it has one.
    Client(Option<u32>),
    /// The node has accepted the publication before, so there is nobody to refuse.
    Node,
}

/// Checks a publication, and replaces what `attributes` holds with its own.
pub(super) fn encode_checked(
    node: &Node,
    publication: &Publication,
    payload: &[u8],
    attributes: &mut Vec<u8>,
) -> Result<(), RequestError> {
    check_topic(publication.topic)?;
    publication.encode(attributes)?;
    let bytes_max = node.body_bytes_max() as usize;
    let cause = if attributes.len() > Attributes::BYTES_MAX {
        "a publication's topic and properties may come to 16 KiB".to_owned()
    } else if attributes.len() + payload.len() > bytes_max {
        format!(
            "the publication, with its topic and properties, is larger than the limit of {bytes_max} bytes"
        )
    } else {
        return Ok(());
    };
    Err(RequestError::refused(ErrorKind::TooLarge, cause))
}

/// What becomes of a publication, apart from the sessions' copies.
#[derive(Default)]
struct Plan {
    rules: RuleCopies,
    recording: Recording,
    /// The topic's retained publication is replaced, or cleared if this is `false`.
    retains: Option<bool>,
}

/// Stages a publication. `message` has all but its attributes. `seal` stages, in the same commit,
/// whatever keeps it from being published again.
pub(super) fn publish(
    topics: &mut Topics,
    node: &mut Node,
    sites: &Sites,
    publication: &Publication,
    message: &Prepared,
    publisher: Publisher,
    seal: impl FnOnce(&mut Node) -> Result<(), Error>,
) -> Result<(), RequestError> {
    if topics.spread.is_some() {
        return Err(RequestError::Postponed);
    }
    let result = try_publish(topics, node, sites, publication, message, publisher, seal);
    match &result {
        Ok(()) => topics.published += 1,
        Err(RequestError::Refused(refusal))
            if refusal.kind == ErrorKind::Full && publisher != Publisher::Node =>
        {
            topics.refused += 1;
        }
        Err(_) => {}
    }
    result
}

fn try_publish(
    topics: &mut Topics,
    node: &mut Node,
    sites: &Sites,
    publication: &Publication,
    message: &Prepared,
    publisher: Publisher,
    seal: impl FnOnce(&mut Node) -> Result<(), Error>,
) -> Result<(), RequestError> {
    let mut attributes = Vec::new();
    encode_checked(node, publication, message.body, &mut attributes)?;
    let message = &Prepared { attributes: &attributes, ..*message };
    let plan = plan(topics, node, sites, publication, message, publisher)?;
    let mut wanted = plan.reservation(node, message)?;

    let session = if let Publisher::Client(session) = publisher { session } else { None };
    let mut recipients = Recipients::default();
    if !publication.is_only_for_history {
        recipients = Recipients::find(&topics.subscribers, publication, session);
    }
    let batch = spread::prepare_batch(topics, node, &recipients, message, &mut wanted)?;
    plan.recording.stage_all_but_last(node)?;
    plan.reserve(node, message, &wanted)?;

    // The write of samples is the one step that can still be refused, so it goes first.
    topics.recorder.stage(node, plan.recording, publication, message, &mut topics.announcements)?;
    for (address, index) in &plan.rules.copies {
        node.copy_to_queue(
            address,
            &Prepared { attributes: &plan.rules.attributes[*index], ..*message },
        )?;
    }
    if let Some(is_kept) = plan.retains {
        topics.retained.stage(node, publication.topic, is_kept.then_some(message))?;
    }
    spread::begin(topics, node, recipients, batch, publication, message, session, seal)?;
    Ok(())
}

fn plan(
    topics: &mut Topics,
    node: &mut Node,
    sites: &Sites,
    publication: &Publication,
    message: &Prepared,
    publisher: Publisher,
) -> Result<Plan, RequestError> {
    let mut plan = Plan::default();
    if let Some(format) = topics.rules.format(publication.topic) {
        plan.recording = topics.recorder.read(node, format, publication, message)?;
    } else if publication.is_only_for_history {
        return Err(RequestError::invalid("it is to be recorded, and no rule records its topic"));
    }
    if publication.is_only_for_history {
        return Ok(plan);
    }
    plan.rules = topics.rules.copies(node, sites, publication, publisher)?;
    if publication.retain {
        plan.retains = Some(!message.body.is_empty());
    }
    if plan.retains == Some(true)
        && let Err(refusal) = topics.retained.check_room(node, publication.topic, message.bytes())
    {
        if publisher != Publisher::Node {
            return Err(refusal);
        }
        // The subscribers still get it, and no later one is given an older value in its place.
        plan.retains = Some(false);
    }
    Ok(plan)
}

impl Plan {
    fn reservation(&self, node: &Node, message: &Prepared) -> Result<Reservation, RequestError> {
        let mut wanted = Reservation::default();
        for (address, index) in &self.rules.copies {
            wanted.add(self.rules.attributes[*index].len() + message.body.len());
            wanted.is_outgoing |= is_remote(node, address);
        }
        if self.retains == Some(true) {
            wanted.add(message.bytes());
        }
        self.recording.add_to(&mut wanted, message);
        if wanted.copies >= node.copies_max() {
            return Err(RequestError::invalid(format!(
                "the rules for this topic make {} copies, and one commit takes fewer than {}",
                wanted.copies,
                node.copies_max()
            )));
        }
        Ok(wanted)
    }

    /// Asks each rule's queue, and reserves room for everything.
    fn reserve(
        &self,
        node: &mut Node,
        message: &Prepared,
        wanted: &Reservation,
    ) -> Result<(), RequestError> {
        let mut asked = None;
        let reserved = node.retry_briefly(|node| {
            for (address, index) in &self.rules.copies {
                asked = Some(address);
                node.check_copy(address, self.rules.attributes[*index].len() + message.body.len())?;
            }
            asked = None;
            node.reserve_copies(wanted)
        });
        match (reserved, asked) {
            (Ok(done), _) => done.ok_or(RequestError::Postponed),
            (Err(error), Some(address)) => Err(RequestError::for_queue(node, address, error)),
            (Err(error), None) => Err(error.into()),
        }
    }
}
