//! Beginning, leaving, resuming and ending sessions.

use postroad_core::{Error, Node, Row, SessionQueue};
use postroad_protocol::ErrorKind;

use super::announcements::Announcement;
use super::outflow::{Sent, Step, Window};
use super::rows::{self, Register, State};
use super::subscribers::{Presence, SessionKey, TopicSession};
use super::{Publish, RETRY_MS, Topics, subscribing, unless_fatal};
use crate::{RequestError, SessionId};

/// The longest name of a session.
pub const SESSION_NAME_BYTES_MAX: usize = 1024;
/// The most sessions that one turn attends to, when many have lost their clients at once.
const SESSIONS_PER_TURN: usize = 256;

/// What is published for a client that goes without a word.
pub struct Will<'r> {
    /// The publication.
    pub message: Publish<'r>,
    /// How long the client has to come back, unless its session ends sooner.
    pub delay_s: u32,
}

/// An MQTT client's request for its session.
pub struct Connect<'r> {
    /// The client's identifier.
    pub name: &'r str,
    /// Any session of that name is to end first.
    pub starts_clean: bool,
    /// How long the session outlasts the connection, unless that is for ever.
    pub expiry_s: Option<u32>,
    /// How many messages the client takes at once.
    pub window: Window,
    /// The client's will.
    pub will: Option<Will<'r>>,
}

pub(super) fn key_of(user: &str, name: &str) -> Result<SessionKey, RequestError> {
    if !(1..=SESSION_NAME_BYTES_MAX).contains(&name.len()) {
        return Err(RequestError::invalid("the name of a session is 1 to 1,024 bytes"));
    }
    Ok(SessionKey { user: user.into(), name: name.into() })
}

/// Stages the row of a persistent session.
fn store(node: &mut Node, session: &mut TopicSession) -> Result<(), Error> {
    if !session.is_persistent() {
        return Ok(());
    }
    let is_connected = matches!(session.presence, Presence::Connected(_));
    let state = State::Session {
        number: session.queue.number,
        user: &session.key.user,
        name: &session.key.name,
        expiry_s: session.expiry_s,
        is_connected,
        sent_below: session.outflow.sent_below,
    };
    state.replace(node, &[], &mut session.row)?;
    session.is_stored_as_connected = is_connected;
    Ok(())
}

/// Begins a session, and returns its number.
pub(super) fn begin(
    topics: &mut Topics,
    node: &mut Node,
    key: SessionKey,
    presence: Presence,
    expiry_s: Option<u32>,
) -> Result<u32, RequestError> {
    let number = topics.subscribers.next_number()?;
    let queue = SessionQueue { number, is_express: expiry_s == Some(0) };
    let mut session = TopicSession::new(key, queue, presence);
    session.expiry_s = expiry_s;
    store(node, &mut session)?;
    topics.subscribers.insert(session);
    Ok(number)
}

/// Gives a client its session, and says whether that was there already.
pub(super) fn connect(
    topics: &mut Topics,
    node: &mut Node,
    id: SessionId,
    key: SessionKey,
    connect: &Connect,
) -> Result<bool, RequestError> {
    let admit = |will: &Will| topics.announcements.admit_will(node, &will.message);
    let will = connect.will.as_ref().map(admit).transpose()?;
    topics.announcements.cancel_held_up(node, &key)?;
    if let Some(number) = topics.subscribers.find(&key) {
        evict(topics, node, number, "another connection has taken over the session");
        evict_consumers(topics, node, number);
        let now_ms = node.running_ms();
        settle(topics, node, number, now_ms)?;
        if connect.starts_clean {
            end(topics, node, number)?;
        }
    }
    let found = topics.subscribers.find(&key);
    let number = match found {
        Some(number) => resume(topics, node, number, id, connect.expiry_s).map(|()| number)?,
        None => begin(topics, node, key, Presence::Connected(id), connect.expiry_s)?,
    };
    let session = topics.subscribers.get_mut(number).expect("the session has begun or resumed");
    session.outflow.window = connect.window;
    let mut row = session.will.take().and_then(|(cancelled, _)| cancelled.row);
    if let (Some(mut will), Some(Will { delay_s, .. })) = (will, &connect.will) {
        let Announcement { attributes, payload, time_to_live_ms, .. } = &will;
        let state = State::Will {
            session: number,
            delay_s: *delay_s,
            time_to_live_ms: *time_to_live_ms,
            payload,
        };
        // In a full store the will is kept in memory alone, since the client may be what drains that.
        match state.replace(node, attributes, &mut row) {
            Ok(()) => will.row = row.take(),
            Err(error) => unless_fatal(Err(error))?,
        }
        session.will = Some((will, *delay_s));
    }
    rows::tidy(node, row)?;
    Ok(found.is_some())
}

fn resume(
    topics: &mut Topics,
    node: &mut Node,
    number: u32,
    id: SessionId,
    expiry_s: Option<u32>,
) -> Result<(), Error> {
    topics.subscribers.set_presence(number, Presence::Connected(id));
    let session = topics.subscribers.get_mut(number).expect("the session has been found");
    session.expiry_s = expiry_s;
    // A full store must not keep out the subscriber that would drain it.
    unless_fatal(store(node, session))?;
    for (message, packet_id) in session.outflow.exchanges() {
        if !node.retry(|node| node.session_holds(session.queue, message))? {
            session.outflow.insert(packet_id, Sent::Exchange(message, Step::Released));
            topics.pusher.release(id, packet_id);
        }
    }
    topics.pusher.wake_with_groups(session);
    Ok(())
}

/// Takes a session from the connection that has it, and has that told why and closed.
pub(super) fn evict(topics: &mut Topics, node: &mut Node, number: u32, cause: &str) {
    if let Some(Presence::Connected(id) | Presence::Held(id)) =
        topics.subscribers.get(number).map(|session| session.presence)
    {
        node.release_all(id.consumer());
        leave(topics, node, id);
        topics.pusher.evict(id, RequestError::refused(ErrorKind::Exists, cause));
    }
}

/// Closes the connections that receive from a session as from a queue. What an MQTT client is pushed
/// has no lease, so they would be given it too.
fn evict_consumers(topics: &mut Topics, node: &mut Node, number: u32) {
    for (id, _) in topics.consumers.extract_if(.., |(_, other)| *other == number) {
        node.release_all(id.consumer());
        let cause = "an MQTT client has taken over the session";
        topics.pusher.evict(id, RequestError::refused(ErrorKind::Exists, cause));
    }
}

/// Notes that a connection has gone. The next turn does what that calls for.
pub(super) fn leave(topics: &mut Topics, node: &mut Node, id: SessionId) {
    topics.pusher.forget(id);
    loop {
        let Some(number) = topics.subscribers.of_connection(id).next() else { return };
        let since_ms = node.running_ms();
        topics.subscribers.set_presence(number, Presence::Away { since_ms: since_ms as i64 });
        topics.subscribers.set_timer(number, Some(since_ms));
        if let Some(session) = topics.subscribers.get_mut(number) {
            session.outflow.suspend();
            // What the client had of its groups' messages is free again.
            topics.pusher.wake_with_groups(session);
        }
    }
}

/// Attends to the sessions whose timers have run out.
pub(super) fn settle_due(topics: &mut Topics, node: &mut Node, now_ms: u64) -> Result<(), Error> {
    for _ in 0..SESSIONS_PER_TURN {
        let Some(number) = topics.subscribers.first_due(now_ms) else { break };
        if let Err(error) = settle(topics, node, number, now_ms) {
            unless_fatal(Err(error))?;
            topics.subscribers.set_timer(number, Some(now_ms + RETRY_MS));
        }
    }
    Ok(())
}

/// Does what is due for a session that is away: its will, its end, or its row.
fn settle(topics: &mut Topics, node: &mut Node, number: u32, now_ms: u64) -> Result<(), Error> {
    let Some(session) = topics.subscribers.get_mut(number) else { return Ok(()) };
    let Presence::Away { since_ms } = session.presence else { return Ok(()) };
    let after = |seconds: u32| (1000 * u64::from(seconds)).saturating_add_signed(since_ms);
    let ends_ms = session.expiry_s.map(after);
    if ends_ms.is_some_and(|ends_ms| ends_ms <= now_ms) {
        return end(topics, node, number);
    }
    if let Some((will, _)) = session.will.take_if(|(_, delay_s)| after(*delay_s) <= now_ms) {
        topics.announcements.add_will(will, session.key.clone());
    }
    if session.is_stored_as_connected {
        // Without the new row, a mount takes the client to have left only then.
        unless_fatal(store(node, session))?;
    }
    let will_ms = session.will.as_ref().map(|(_, delay_s)| after(*delay_s));
    topics.subscribers.set_timer(number, ends_ms.into_iter().chain(will_ms).min());
    Ok(())
}

/// Ends a session, with its subscriptions and its messages. Any will that it has is then due.
pub(super) fn end(topics: &mut Topics, node: &mut Node, number: u32) -> Result<(), Error> {
    let Some(session) = topics.subscribers.get_mut(number) else { return Ok(()) };
    // This row is what says that the session is there. A mount clears up what it does not explain.
    rows::remove(node, session.row)?;
    session.row = None;
    let filters: Vec<_> = session.subscriptions().keys().cloned().collect();
    for filter in filters {
        let row: Option<Row> = subscribing::take(topics, node, number, &filter)?;
        rows::tidy(node, row)?;
    }
    let Some(session) = topics.subscribers.remove(number) else { return Ok(()) };
    if session.is_persistent() {
        let incoming = session
            .unreleased
            .iter()
            .map(|&packet_id| Register::Incoming { session: number, packet_id });
        let outgoing = session.outflow.exchanges().into_iter();
        let outgoing =
            outgoing.map(|(_, packet_id)| Register::Outgoing { session: number, packet_id });
        for register in incoming.chain(outgoing) {
            register.set(node, None)?;
        }
    }
    if let Some((will, _)) = session.will {
        topics.announcements.add_will(will, session.key);
    }
    node.retry(|node| node.close_session_queue(session.queue))
}
