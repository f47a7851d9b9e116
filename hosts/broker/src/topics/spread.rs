//! Giving a publication to the sessions that subscribe to it.
//!
//! As a rule all the copies are one *batch*, in the publication's own commit. If they are more than
//! that takes, the commit has a row with the publication instead, and the rest follow a batch at a
//! time. A register says how far they have got, so a mount goes on from there and repeats none.

use std::fmt::Write;

use postroad_core::{Error, Node, Prepared, Reservation, Row, SessionQueue};
use postroad_protocol::topics::{Publication, Qos};
use postroad_protocol::wire;

use super::rows::{self, Register, State};
use super::subscribers::Subscribers;
use super::{TURN_BYTES_MAX, Topics, unless_fatal};

/// The most identifiers of subscriptions that go with one copy.
const IDS_MAX: usize = 32;
/// What a copy's attributes may have beyond the publication's.
const COPY_EXTRA_BYTES: usize = 32;

/// What differs from one session's copy to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Terms {
    pub qos: Qos,
    pub retain: bool,
    pub subscription_ids: String,
}

impl Terms {
    /// Replaces what `out` holds with the attributes of a copy.
    pub fn encode(&self, publication: &Publication, out: &mut Vec<u8>) -> Result<(), Error> {
        let Self { qos, retain, ref subscription_ids } = *self;
        Publication { qos, retain, subscription_ids, seen_by: "", ..publication.clone() }
            .encode(out)
    }
}

/// The sessions and groups that are yet to be given a publication, the lowest number last.
#[derive(Default)]
pub(super) struct Recipients(Vec<(u32, Terms)>);

impl Recipients {
    /// A session with several subscriptions that match gets one copy, on the best terms of any.
    pub fn find(
        subscribers: &Subscribers,
        publication: &Publication,
        publisher: Option<u32>,
    ) -> Self {
        let mut matched = Vec::new();
        subscribers.visit(publication.topic, |more| matched.extend_from_slice(more));
        matched.retain(|(number, options)| !(options.skips_own && Some(*number) == publisher));
        matched.sort_by_key(|(number, _)| *number);
        let recipients = matched.chunk_by(|(one, _), (other, _)| one == other).rev().map(|own| {
            let mut terms = Terms { qos: Qos::AtMostOnce, ..Terms::default() };
            for (_, options) in own {
                terms.qos = terms.qos.max(options.qos.min(publication.qos));
                terms.retain |= options.shows_retain && publication.retain;
            }
            for id in own.iter().filter_map(|(_, options)| options.id).take(IDS_MAX) {
                let comma = if terms.subscription_ids.is_empty() { "" } else { "," };
                let _ = write!(terms.subscription_ids, "{comma}{id}");
            }
            (own[0].0, terms)
        });
        Self(recipients.collect())
    }
}

/// A publication that some sessions have yet to be given.
pub(super) struct Spread {
    recipients: Recipients,
    /// The publication, unless only clean sessions are left, which a restart ends anyway.
    row: Option<Row>,
    /// All of the publication but its texts and bytes, which follow.
    message: Prepared<'static>,
    origin: String,
    attributes: Vec<u8>,
    payload: Vec<u8>,
}

impl Spread {
    fn new(recipients: Recipients, row: Option<Row>, message: &Prepared) -> Self {
        let Prepared { id, sent_ms, time_to_live_ms, may_be_repeat, origin, attributes, body } =
            *message;
        Self {
            recipients,
            row,
            message: Prepared {
                id,
                sent_ms,
                time_to_live_ms,
                may_be_repeat,
                ..Prepared::default()
            },
            origin: origin.to_owned(),
            attributes: attributes.to_vec(),
            payload: body.to_vec(),
        }
    }
}

/// The next recipients, which one commit takes.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    count: usize,
    /// A persistent session is left for a later batch.
    leaves_persistent: bool,
}

/// Chooses the next batch, adds it to what is `wanted`, and makes room for it under the sessions' cap.
pub(super) fn prepare_batch(
    topics: &mut Topics,
    node: &mut Node,
    recipients: &Recipients,
    message: &Prepared,
    wanted: &mut Reservation,
) -> Result<Batch, Error> {
    let mut batch = Batch { count: 0, leaves_persistent: false };
    if recipients.0.is_empty() {
        return Ok(batch);
    }
    let bytes_max = TURN_BYTES_MAX.min(topics.backlog.batch_bytes_max(node));
    let count_max = (bytes_max / (message.bytes() + COPY_EXTRA_BYTES) as u64).max(1) as usize;
    // One more than the copies is for the row.
    let copies_max = node.copies_max() - 1;
    let mut is_full = false;
    for (number, terms) in recipients.0.iter().rev() {
        let is_persistent =
            topics.subscribers.queue(*number).is_some_and(|queue| !queue.is_express);
        is_full |= batch.count == count_max || is_persistent && wanted.copies >= copies_max;
        if is_full && is_persistent {
            batch.leaves_persistent = true;
            wanted.add(message.bytes() + COPY_EXTRA_BYTES);
            break;
        } else if !is_full {
            batch.count += 1;
            if is_persistent {
                wanted.add(message.bytes() + COPY_EXTRA_BYTES + terms.subscription_ids.len());
            }
        }
    }
    topics.backlog.make_room(node, &topics.subscribers, batch.count, message.bytes())?;
    Ok(batch)
}

/// Stages the first batch, in room that has been reserved, and `seal` in the same commit.
#[expect(
    clippy::too_many_arguments,
    reason = "this is the last step of `publish`, and takes all it has"
)]
pub(super) fn begin(
    topics: &mut Topics,
    node: &mut Node,
    mut recipients: Recipients,
    batch: Batch,
    publication: &Publication,
    message: &Prepared,
    publisher: Option<u32>,
    seal: impl FnOnce(&mut Node) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut row = None;
    if batch.leaves_persistent {
        row = Some(State::Spread { publisher, payload: message.body }.add(node, message)?);
    }
    stage_batch(topics, node, &mut recipients, batch, publication, message, |node, next| {
        if batch.leaves_persistent {
            Register::Spread.set(node, Some(next.into()))?;
        }
        seal(node)
    })?;
    if !recipients.0.is_empty() {
        topics.spread = Some(Spread::new(recipients, row, message));
    }
    Ok(())
}

/// Stages a batch. `seal` is given the number of the next recipient, and goes in the commit of the
/// persistent copies. The express ones follow, since making room for those may take a commit.
fn stage_batch(
    topics: &mut Topics,
    node: &mut Node,
    Recipients(recipients): &mut Recipients,
    batch: Batch,
    publication: &Publication,
    message: &Prepared,
    seal: impl FnOnce(&mut Node, u32) -> Result<(), Error>,
) -> Result<(), Error> {
    let left = recipients.len() - batch.count;
    let next = recipients[..left].last().map_or(u32::MAX, |(number, _)| *number);
    let mut attributes = Vec::new();
    let mut encoded = None;
    let mut stage = |topics: &mut Topics, node: &mut Node, is_express: bool| {
        for (number, terms) in recipients[left..].iter().rev() {
            let queue = topics.subscribers.queue(*number);
            let Some(queue) = queue.filter(|queue| queue.is_express == is_express) else {
                continue;
            };
            if encoded.replace(terms) != Some(terms) {
                terms.encode(publication, &mut attributes)?;
            }
            give(topics, node, queue, &Prepared { attributes: &attributes, ..*message })?;
        }
        Ok::<_, Error>(())
    };
    stage(topics, node, false)?;
    seal(node, next)?;
    stage(topics, node, true)?;
    recipients.truncate(left);
    Ok(())
}

/// Stages one session's copy, or counts it as dropped if the store has no room.
#[inline]
pub(super) fn give(
    topics: &mut Topics,
    node: &mut Node,
    queue: SessionQueue,
    copy: &Prepared,
) -> Result<(), Error> {
    match node.retry(|node| node.copy_to_session(queue, copy)) {
        Ok(()) => topics.pusher.wake(queue.number),
        Err(Error::Storage) => return Err(Error::Storage),
        Err(_) => {
            topics.backlog.note_drop(node, &topics.subscribers, queue.number);
            node.retry(|node| node.count_dropped_copy(queue))?;
        }
    }
    Ok(())
}

/// Stages the next batch of the publication that is being spread, if there is one.
pub(super) fn go_on(topics: &mut Topics, node: &mut Node) -> Result<(), Error> {
    let Some(mut spread) = topics.spread.take() else { return Ok(()) };
    let Spread { recipients, row, message, origin, attributes, payload } = &mut spread;
    let message = Prepared { origin, attributes, body: payload, ..*message };
    let publication = Publication::decode(attributes).unwrap_or_default();
    let mut wanted = Reservation::default();
    let batch = prepare_batch(topics, node, recipients, &message, &mut wanted)?;
    // No publisher is left to refuse, so in a full store each copy that does not fit is counted.
    unless_fatal(node.retry(|node| node.reserve_copies(&wanted)))?;
    stage_batch(topics, node, recipients, batch, &publication, &message, |node, next| {
        if row.is_some() {
            Register::Spread.set(node, Some(next.into()))?;
        }
        rows::tidy(node, row.take_if(|_| !batch.leaves_persistent))
    })?;
    topics.spread = Some(spread).filter(|spread| !spread.recipients.0.is_empty());
    Ok(())
}

/// Takes up at a mount the publication in `row`, which the queues below `reached` have had.
pub(super) fn resume(
    topics: &mut Topics,
    node: &mut Node,
    mut row: Row,
    reached: u32,
) -> Result<(), Error> {
    let mut buffer = Vec::new();
    let Some(contents) = rows::read(node, &mut row, &mut buffer)? else { return Ok(()) };
    if let Some((State::Spread { publisher, payload }, _)) = wire::decode(contents.message.body)
        && let Some(publication) = Publication::decode(contents.message.attributes)
    {
        let mut recipients = Recipients::find(&topics.subscribers, &publication, publisher);
        recipients.0.retain(|(number, _)| *number >= reached);
        let message = Prepared { body: payload, ..contents.message };
        topics.spread = Some(Spread::new(recipients, Some(row), &message));
    }
    Ok(())
}
