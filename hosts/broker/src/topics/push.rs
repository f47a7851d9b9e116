//! Pushing messages to the MQTT clients that are connected, and taking their answers.
//!
//! A message at QoS 0 leaves its queue before it is written, and one at QoS 2 has its exchange noted
//! before. Both are committed first, so a crash repeats neither.

use std::collections::BTreeSet;
use std::ops::Bound;

use postroad_core::{Delivery, Error, Limit, Node, Prepared, Reservation, SessionQueue};
use postroad_protocol::topics::{Publication, Qos, split_shared};

use super::outflow::{Confirmation, Sent, Step};
use super::rows::Register;
use super::spread::{self, Terms};
use super::subscribers::{Presence, SubscriptionOptions, TopicSession};
use super::{Publish, TopicAction, Topics};
use crate::session::Sessions;
use crate::{Outputs, RequestError, Room, SessionId};

/// How many of its groups' messages a client may have unanswered, so that they go to whoever is free.
const SHARED_MAX: usize = 16;
/// The most messages of one queue that a turn pushes, so that other clients are not kept waiting.
const MESSAGES_PER_TURN: usize = 4096;

/// What an MQTT client is sent without asking.
#[derive(Debug)]
pub enum Push<'p> {
    /// PUBLISH.
    Publish {
        /// The publication, whose QoS says whether it has a packet's id.
        message: &'p Publish<'p>,
        /// The packet's id.
        packet_id: u16,
        /// The client may have been sent it before.
        is_duplicate: bool,
    },
    /// PUBREL.
    Release(u16),
}

/// The sessions and groups that may have something to push.
#[derive(Default)]
pub(super) struct Pusher {
    /// The numbers, in any order and perhaps more than once.
    woken: Vec<u32>,
    releases: Vec<(SessionId, u16)>,
    evicted: Vec<(SessionId, RequestError)>,
    /// The attributes and the body of the message that is being pushed.
    stored: Vec<u8>,
}

impl Pusher {
    #[inline]
    pub fn wake(&mut self, number: u32) {
        if self.woken.len() == self.woken.capacity() && self.woken.len() >= 4096 {
            self.woken.sort_unstable();
            self.woken.dedup();
            self.woken.reserve(self.woken.len());
        }
        self.woken.push(number);
    }

    pub fn wake_with_groups(&mut self, session: &TopicSession) {
        session.groups().chain([session.queue.number]).for_each(|number| self.wake(number));
    }

    pub fn release(&mut self, id: SessionId, packet_id: u16) {
        self.releases.push((id, packet_id));
    }

    pub fn evict(&mut self, id: SessionId, cause: RequestError) {
        self.evicted.push((id, cause));
    }

    /// Forgets what was for a connection that has gone.
    pub fn forget(&mut self, id: SessionId) {
        self.releases.retain(|(other, _)| *other != id);
        self.evicted.retain(|(other, _)| *other != id);
    }
}

/// Reads a message into `stored`, and returns its attributes and its body.
pub(super) fn read_contents<'s>(
    node: &mut Node,
    delivery: &Delivery,
    stored: &'s mut Vec<u8>,
) -> Result<(&'s [u8], &'s [u8]), Error> {
    let attribute_bytes = delivery.attribute_bytes() as usize;
    stored.resize(attribute_bytes + delivery.body_bytes() as usize, 0);
    let (attributes, body) = stored.split_at_mut(attribute_bytes);
    node.attributes(delivery, attributes)?;
    node.read_body(delivery, 0, body)?;
    Ok((attributes, body))
}

/// One turn's pushing.
struct Round<'r, 'n, O> {
    node: &'r mut Node<'n>,
    sessions: &'r Sessions,
    outputs: &'r mut O,
    stored: Vec<u8>,
    /// Something has been staged that must be durable before the outputs are written.
    needs_commit: bool,
    /// The session or the group of each message that its subscriber could not be given.
    withheld: Vec<u32>,
}

impl Topics {
    /// Pushes what each client that has been woken has room for.
    pub fn push(
        &mut self,
        node: &mut Node,
        sessions: &Sessions,
        outputs: &mut impl Outputs,
    ) -> Result<(), Error> {
        for (id, cause) in self.pusher.evicted.drain(..) {
            outputs.close(id, cause);
        }
        for (id, packet_id) in self.pusher.releases.drain(..) {
            if !outputs.is_gone(id) {
                outputs.push(id, &Push::Release(packet_id));
            }
        }
        if self.pusher.woken.is_empty() || node.is_superseded() {
            return Ok(());
        }
        let woken: BTreeSet<u32> = self.pusher.woken.drain(..).collect();
        let stored = std::mem::take(&mut self.pusher.stored);
        let mut round =
            Round { node, sessions, outputs, stored, needs_commit: false, withheld: Vec::new() };
        for number in woken {
            let served = match self.subscribers.get_mut(number) {
                Some(session) => round.serve_session(session),
                None => round.serve_group(self, number),
            };
            match served {
                Ok(true) => {}
                Err(Error::Storage) => return Err(Error::Storage),
                // Whatever ends a lack of room does so in a turn, and each turn tries again.
                Ok(false) | Err(_) => self.pusher.wake(number),
            }
        }
        for number in round.withheld {
            self.backlog.note_drop(round.node, &self.subscribers, number);
        }
        round.stored.clear();
        round.stored.shrink_to(64 * 1024);
        self.pusher.stored = round.stored;
        if round.needs_commit { node.commit() } else { Ok(()) }
    }
}

impl<O: Outputs> Round<'_, '_, O> {
    /// Whether a connection's output takes a message now.
    fn has_room(&mut self, id: SessionId) -> bool {
        let room = self.outputs.room_for_push(id);
        if room == Room::NotThisTurn {
            self.outputs.wake(id);
        }
        room == Room::Available && !self.outputs.is_gone(id)
    }

    /// Whether a client may subscribe to a filter or a topic. Its user may have lost that permission
    /// since the session subscribed.
    fn may_have(&self, id: SessionId, filter: &str) -> bool {
        let action = TopicAction::Subscribe(filter);
        self.sessions.get(id).is_some_and(|session| session.identity.require_topic(action).is_ok())
    }

    /// Puts a message in a client's output, unless the client takes none so large.
    fn put(
        &mut self,
        id: SessionId,
        message: &Publish,
        packet_id: u16,
        is_duplicate: bool,
    ) -> bool {
        self.outputs.push(id, &Push::Publish { message, packet_id, is_duplicate })
    }

    /// Drops a message that its subscriber cannot be given.
    fn withhold(&mut self, queue: SessionQueue, number: u64) -> Result<(), Error> {
        self.node.retry(|node| node.withhold_in_session(queue, number))?;
        self.withheld.push(queue.number);
        Ok(())
    }

    fn read<'s>(
        &mut self,
        delivery: &Delivery,
        stored: &'s mut Vec<u8>,
    ) -> Result<Publish<'s>, Error> {
        let time_to_live_ms = self.node.properties(delivery)?.time_to_live_ms;
        let (attributes, payload) = read_contents(self.node, delivery, stored)?;
        let publication = Publication::decode(attributes).ok_or(Error::Gone)?;
        Ok(Publish { publication, payload, time_to_live_ms })
    }

    /// Pushes a session's own messages, and says whether it can wait until it is woken again.
    fn serve_session(&mut self, session: &mut TopicSession) -> Result<bool, Error> {
        let Presence::Connected(id) = session.presence else { return Ok(true) };
        for _ in 0..MESSAGES_PER_TURN {
            if !session.outflow.has_room() {
                return Ok(true);
            } else if !self.has_room(id) {
                return Ok(false);
            }
            let mut cursor = session.outflow.cursor;
            match self
                .node
                .retry_briefly(|node| node.next_in_session(session.queue, &mut cursor))?
            {
                Some(Some(delivery)) => {
                    let mut stored = std::mem::take(&mut self.stored);
                    let pushed = self.push_own(id, session, &delivery, &mut stored);
                    self.stored = stored;
                    pushed?;
                    session.outflow.cursor = cursor;
                }
                Some(None) => {
                    // The message of any exchange that is still suspended has gone since the client came.
                    for packet_id in session.outflow.release_suspended() {
                        self.outputs.push(id, &Push::Release(packet_id));
                    }
                    return Ok(true);
                }
                None => break,
            }
        }
        self.outputs.wake(id);
        Ok(false)
    }

    fn push_own(
        &mut self,
        id: SessionId,
        session: &mut TopicSession,
        delivery: &Delivery,
        stored: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let message = self.read(delivery, stored)?;
        let qos = message.publication.qos;
        let number = delivery.receipt().number();
        let queue = session.queue;
        if !self.may_have(id, message.publication.topic) {
            return self.withhold(queue, number);
        }
        let is_persistent = session.is_persistent();
        let outflow = &mut session.outflow;
        let suspended = outflow.suspended_id(number);
        let packet_id = suspended.unwrap_or_else(|| outflow.free_id(number));
        let register = Register::Outgoing { session: queue.number, packet_id };
        let is_registered = qos == Qos::ExactlyOnce && is_persistent;
        if is_registered && suspended.is_none() {
            if !Register::has_room(self.node, outflow.exchange_count()) {
                return Err(Error::Limit(Limit::Registers));
            }
            register.set(self.node, Some(number))?;
        } else if qos == Qos::AtMostOnce {
            self.node.retry(|node| node.acknowledge_in_session(queue, number))?;
        }
        self.needs_commit |= is_persistent && qos != Qos::AtLeastOnce;

        let is_duplicate =
            suspended.is_some() || qos == Qos::AtLeastOnce && number < outflow.sent_below;
        outflow.sent_below = outflow.sent_below.max(number + 1);
        if !self.put(id, &message, packet_id, is_duplicate) {
            outflow.remove(packet_id);
            if is_registered {
                register.set(self.node, None)?;
            }
            return self.withhold(queue, number);
        }
        match qos {
            Qos::AtMostOnce => {}
            Qos::AtLeastOnce => outflow.insert(packet_id, Sent::Message(number)),
            Qos::ExactlyOnce => outflow.insert(packet_id, Sent::Exchange(number, Step::Published)),
        }
        Ok(())
    }

    /// Deals a group's messages to its members in turn, and says whether it can wait to be woken.
    fn serve_group(&mut self, topics: &mut Topics, number: u32) -> Result<bool, Error> {
        let Some(queue) = topics.subscribers.queue(number) else { return Ok(true) };
        let address = queue.address();
        let mut last = None;
        for _ in 0..MESSAGES_PER_TURN {
            let (id, member, options) = match self.next_member(topics, number) {
                Ok(next) => next,
                Err(is_anyone_connected) => return Ok(!is_anyone_connected),
            };
            last = Some(id);
            let leased =
                self.node.retry_briefly(|node| node.receive(&address, id.consumer(), None))?;
            let delivery = match leased {
                Some(Some(delivery)) => delivery,
                Some(None) => return Ok(true),
                None => break,
            };
            if let Some(group) = topics.subscribers.group_mut(number) {
                group.last_served = member;
            }
            let mut stored = std::mem::take(&mut self.stored);
            let pushed = self.push_shared(topics, id, member, options, &delivery, &mut stored);
            self.stored = stored;
            pushed.inspect_err(|_| self.node.return_unread(id.consumer(), &delivery.receipt()))?;
        }
        last.into_iter().for_each(|id| self.outputs.wake(id));
        Ok(false)
    }

    /// The member of a group whose turn it is. With none, the error says whether any is connected.
    fn next_member(
        &mut self,
        topics: &Topics,
        group: u32,
    ) -> Result<(SessionId, u32, SubscriptionOptions), bool> {
        let group = topics.subscribers.group(group).ok_or(false)?;
        let (_, filter) = split_shared(&group.text).map_err(|_| false)?;
        let later = group.members.range((Bound::Excluded(group.last_served), Bound::Unbounded));
        let mut is_anyone_connected = false;
        for (number, options) in later.chain(group.members.range(..=group.last_served)) {
            let Some(session) = topics.subscribers.get(*number) else { continue };
            let Presence::Connected(id) = session.presence else { continue };
            if !self.may_have(id, filter) {
                continue;
            }
            is_anyone_connected = true;
            let mut held = session.outflow.shared() as u64;
            let mut held_max = SHARED_MAX;
            // What is handed over cannot go to another member, so it must not wait for this one.
            if options.qos == Qos::ExactlyOnce {
                held += self.node.session_backlog(session.queue).account.queued;
                held_max = held_max.min(session.outflow.window.messages);
            }
            if held < held_max as u64 && session.outflow.has_room() && self.has_room(id) {
                return Ok((id, *number, *options));
            }
        }
        Err(is_anyone_connected)
    }

    fn push_shared(
        &mut self,
        topics: &mut Topics,
        id: SessionId,
        member: u32,
        options: SubscriptionOptions,
        delivery: &Delivery,
        stored: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let mut message = self.read(delivery, stored)?;
        let receipt = delivery.receipt();
        let mut terms = Terms {
            qos: message.publication.qos.min(options.qos),
            retain: message.publication.retain && options.shows_retain,
            subscription_ids: options.id.map(|id| id.to_string()).unwrap_or_default(),
        };
        let Some(queue) = topics.subscribers.queue(member) else { return Err(Error::Gone) };
        if terms.qos == Qos::ExactlyOnce {
            match self.hand_over(topics, queue, delivery, &message, &terms) {
                // The store is full, and only deliveries will make room.
                Err(Error::StoreFull) => terms.qos = Qos::AtLeastOnce,
                handed_over => {
                    handed_over?;
                    self.outputs.wake(id);
                    // A clean session would take with it a message that its client was never sent.
                    if queue.is_express {
                        self.needs_commit |= !delivery.is_express();
                        self.serve_session(topics.subscribers.get_mut(member).ok_or(Error::Gone)?)?;
                    }
                    return Ok(());
                }
            }
        }
        message.publication.qos = terms.qos;
        message.publication.retain = terms.retain;
        let message = Publish {
            publication: Publication {
                subscription_ids: &terms.subscription_ids,
                ..message.publication
            },
            ..message
        };
        let outflow = &mut topics.subscribers.get_mut(member).ok_or(Error::Gone)?.outflow;
        let packet_id = outflow.free_id(receipt.number());
        if !self.put(id, &message, packet_id, false) {
            self.node.return_unread(id.consumer(), &receipt);
            let group = receipt.session().and_then(|group| topics.subscribers.queue(group));
            return self.withhold(group.ok_or(Error::Gone)?, receipt.number());
        }
        if terms.qos == Qos::AtLeastOnce {
            outflow.insert(packet_id, Sent::Shared(receipt));
            return Ok(());
        }
        self.needs_commit |= !delivery.is_express();
        self.node.retry(|node| node.acknowledge(&receipt))
    }

    /// Moves a group's message to a member's own queue, since an exchange that has begun with one
    /// client must end with that one.
    fn hand_over(
        &mut self,
        topics: &mut Topics,
        queue: SessionQueue,
        delivery: &Delivery,
        message: &Publish,
        terms: &Terms,
    ) -> Result<(), Error> {
        let mut attributes = Vec::new();
        terms.encode(&message.publication, &mut attributes)?;
        let copy = Prepared {
            id: delivery.id(),
            time_to_live_ms: message.time_to_live_ms,
            attributes: &attributes,
            body: message.payload,
            ..Prepared::default()
        };
        let mut wanted = Reservation::default();
        wanted.add(copy.bytes());
        self.node.retry(|node| node.reserve_copies(&wanted))?;
        spread::give(topics, self.node, queue, &copy)?;
        self.node.retry(|node| node.acknowledge(&delivery.receipt()))
    }
}

/// Acts on a client's answer, and says whether that fits a message which it has been sent.
pub(super) fn confirm(
    session: &mut TopicSession,
    node: &mut Node,
    packet_id: u16,
    confirmation: Confirmation,
) -> Result<bool, Error> {
    let queue = session.queue;
    let remove =
        |node: &mut Node, number| node.retry(|node| node.acknowledge_in_session(queue, number));
    let register = Register::Outgoing { session: queue.number, packet_id };
    match (session.outflow.get(packet_id), confirmation) {
        (Some(Sent::Message(number)), Confirmation::Acknowledged) => remove(node, number)?,
        (Some(Sent::Shared(receipt)), Confirmation::Acknowledged) => {
            node.retry(|node| node.acknowledge(&receipt))?;
        }
        (Some(Sent::Exchange(number, _)), Confirmation::Received) => {
            remove(node, number)?;
            session.outflow.insert(packet_id, Sent::Exchange(number, Step::Released));
            return Ok(true);
        }
        (Some(Sent::Exchange(number, _)), Confirmation::Refused)
        | (Some(Sent::Exchange(number, Step::Released)), Confirmation::Completed) => {
            remove(node, number)?;
            if session.is_persistent() {
                register.set(node, None)?;
            }
        }
        _ => return Ok(false),
    }
    session.outflow.remove(packet_id);
    Ok(true)
}
