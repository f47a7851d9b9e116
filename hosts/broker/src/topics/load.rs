//! Reading the sessions, the retained publications and the rest back from the store, at a mount.

use std::collections::BTreeSet;

use postroad_core::{Error, Node, Row, RowContents, RowTable, SessionQueue};
use postroad_protocol::wire;

use super::announcements::Announcement;
use super::outflow::{Sent, Step};
use super::rows::{self, Register, State};
use super::subscribers::{Presence, SessionKey, Subscription, TopicSession};
use super::{Topics, spread};

/// No client is sent more messages than this before it has answered the first.
const WINDOW_MAX: u64 = 65_535;

impl Topics {
    pub fn load(node: &mut Node) -> Result<Self, Error> {
        let mut topics = Self::default();
        topics.retained.load(node)?;
        // A session's row is written again and again, so it may come after those that depend on it.
        rows::read_all(node, RowTable::State, |node, row, contents| {
            topics.load_session(node, row, contents);
            Ok(())
        })?;
        let mut unfinished = None;
        rows::read_all(node, RowTable::State, |node, row, contents| {
            if let Some((State::Spread { .. }, _)) = wire::decode(contents.message.body) {
                unfinished = Some(row);
            }
            topics.load_dependent(node, row, contents)
        })?;
        let reached = topics.load_registers(node)?;
        if let Some(row) = unfinished {
            spread::resume(&mut topics, node, row, reached)?;
        }
        let stored: BTreeSet<u32> = node.session_numbers().collect();
        for number in
            stored.into_iter().filter(|number| topics.subscribers.queue(*number).is_none())
        {
            node.retry(|node| {
                node.close_session_queue(SessionQueue { number, is_express: false })
            })?;
        }
        topics.backlog.count(node, &topics.subscribers);
        Ok(topics)
    }

    fn load_session(&mut self, node: &mut Node, row: Row, contents: &RowContents) {
        let Some((State::Session { number, user, name, expiry_s, is_connected, sent_below }, _)) =
            wire::decode(contents.message.body)
        else {
            return;
        };
        let queue = SessionQueue { number, is_express: false };
        let now_ms = node.running_ms();
        let away_ms = if is_connected { 0 } else { contents.age_ms };
        let presence = Presence::Away { since_ms: now_ms as i64 - away_ms as i64 };
        let key = SessionKey { user: user.into(), name: name.into() };
        let mut session = TopicSession::new(key, queue, presence);
        session.expiry_s = expiry_s;
        session.row = Some(row);
        session.is_stored_as_connected = is_connected;
        let held = node.session_range(queue);
        session.outflow.sent_below =
            if is_connected { held.end.min(held.start + WINDOW_MAX) } else { sent_below };
        self.subscribers.insert(session);
        self.subscribers.set_timer(number, Some(now_ms));
    }

    /// Takes in a row that is not a session's own.
    fn load_dependent(
        &mut self,
        node: &mut Node,
        row: Row,
        contents: &RowContents,
    ) -> Result<(), Error> {
        // A row of a later release is left alone.
        let Some((state, _)) = wire::decode(contents.message.body) else { return Ok(()) };
        let attributes = contents.message.attributes;
        match state {
            State::Session { .. } | State::Spread { .. } => {}
            State::Subscription { session, .. } if self.subscribers.get(session).is_none() => {
                rows::tidy(node, Some(row))?;
            }
            State::Subscription { session, filter, options, group } => {
                let subscription = Subscription { options, row: Some(row), group };
                self.subscribers.subscribe(session, filter, subscription);
            }
            State::Will { session, delay_s, time_to_live_ms, payload } => {
                let will = self.announcements.count_will(Announcement {
                    attributes: attributes.to_vec(),
                    payload: payload.to_vec(),
                    time_to_live_ms,
                    row: Some(row),
                    charge: None,
                });
                match self.subscribers.get_mut(session) {
                    Some(session) => session.will = Some((will, delay_s)),
                    // The session was clean, and so has ended with its connection.
                    None => self.announcements.add(will),
                }
            }
            State::Birth { payload } => {
                self.recorder.sparkplug.load_birth(attributes, payload, row)
            }
            State::PrimaryHost { id } => self.recorder.sparkplug.load_host(id, row),
        }
        Ok(())
    }

    /// Takes in the exchanges, and returns how far any publication has been spread.
    fn load_registers(&mut self, node: &mut Node) -> Result<u32, Error> {
        let mut reached = 0;
        let registers: Vec<_> = node.registers().collect();
        for (key, value) in registers {
            let Some(register) = Register::from_key(key) else { continue };
            let (Register::Incoming { session, packet_id }
            | Register::Outgoing { session, packet_id }) = register
            else {
                reached = value as u32;
                continue;
            };
            match (self.subscribers.get_mut(session), register) {
                (None, _) => register.set(node, None)?,
                (Some(session), Register::Incoming { .. }) => {
                    _ = session.unreleased.insert(packet_id)
                }
                (Some(session), _) => {
                    session.outflow.insert(packet_id, Sent::Exchange(value, Step::Suspended));
                }
            }
        }
        Ok(reached)
    }
}
