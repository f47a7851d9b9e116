//! A node's broker and its MQTT connections, served in the turns that a server's reactor runs.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::{Buf, BytesMut};
use postroad_broker::topics::{Push, TopicSettings};
use postroad_broker::{
    Broker, Channel, Credentials, Durable, Hello, Message, Outputs, Recipient, RequestError, Room,
    SessionId, Stage,
};
use postroad_core::{Cursor, Error, MessageId};
use postroad_mqtt::{Host, Server, Step};
use postroad_protocol::Refusal;
use postroad_protocol::topics::TopicsInfo;

use crate::Machine;
use crate::broker::new_broker;

/// A connection with this much unread is pushed no more.
const PUSH_BYTES_MAX: usize = 4096;

/// One connection, as the node has it.
#[derive(Default)]
pub struct Socket {
    server: Server,
    /// What the client has written, and the node has not taken.
    pub input: BytesMut,
    /// What waits for the turn's commit.
    held: BytesMut,
    /// What the node has written, and the client has not read.
    pub output: BytesMut,
    /// The node has closed the connection.
    pub is_closed: bool,
}

#[derive(Default)]
struct Sockets(BTreeMap<SessionId, Socket>);

/// What a node has in memory beside its core, and so loses when it stops.
pub struct Gateway {
    broker: Broker,
    sockets: Sockets,
    /// The connections whose clients have gone, and whose sessions are yet to be closed.
    abandoned: Vec<SessionId>,
    /// Why each packet was refused that was.
    pub refusals: Vec<String>,
}

struct Reading<'r, 't, 'n> {
    stage: &'r mut Stage<'t, 'n>,
    id: SessionId,
    refusals: &'r mut Vec<String>,
}

fn explain(error: RequestError) -> Refusal {
    error.into_refusal(|_| None)
}

impl<'n> Host<'n> for Reading<'_, '_, 'n> {
    fn stage(&mut self) -> (Stage<'_, 'n>, SessionId) {
        (self.stage.reborrow(), self.id)
    }

    fn admit(&mut self, token: &str) -> Result<bool, Refusal> {
        let channel = Channel { is_local: true, ..Channel::default() };
        let credentials = Credentials { token, channel, has_proved_ownership: false, remote: None };
        let hello = Hello { client: None, credentials, first_message_id: MessageId::default() };
        self.stage.open_session(self.id, &hello).map(|_| true)
    }

    fn explain(&self, error: RequestError) -> Refusal {
        explain(error)
    }

    fn log(&mut self, cause: &str) {
        self.refusals.push(cause.to_owned());
    }
}

impl Gateway {
    /// Reads the topics of a machine that has just started.
    pub fn start(machine: &mut Machine, settings: TopicSettings) -> Result<Self, Error> {
        let mut broker = new_broker();
        machine.with(|node| {
            let mut stage = broker.stage(node);
            stage.load_topics()?;
            stage.configure_topics(settings)
        })?;
        Ok(Self {
            broker,
            sockets: Sockets::default(),
            abandoned: Vec::new(),
            refusals: Vec::new(),
        })
    }

    /// Accepts a connection. Its id is the lowest that is free, as on a server.
    pub fn accept(&mut self) -> SessionId {
        let is_free =
            |id: &SessionId| !self.sockets.0.contains_key(id) && !self.abandoned.contains(id);
        let id = (0..).map(SessionId).find(is_free).expect("some id is free");
        self.sockets.0.insert(id, Socket::default());
        id
    }

    /// A connection that has been accepted, and not cut.
    pub fn socket(&mut self, id: SessionId) -> &mut Socket {
        self.sockets.of(id)
    }

    /// Cuts a connection, which loses all that is on its way in either direction.
    pub fn cut(&mut self, id: SessionId) {
        if self.sockets.0.remove(&id).is_some() {
            self.abandoned.push(id);
        }
    }

    /// The figures of topics, and their warnings.
    pub fn describe(&mut self, machine: &mut Machine) -> (TopicsInfo, Vec<String>) {
        machine.with(|node| self.broker.stage(node).describe_topics())
    }

    /// Runs a turn. An error means that the storage has failed, and the gateway is of no more use.
    pub fn turn(&mut self, machine: &mut Machine) -> Result<(), Error> {
        let Self { broker, sockets, abandoned, refusals } = self;
        // Only receives that wait go by this time, and MQTT makes none.
        let now = Instant::now();
        machine.with(|node| {
            let mut stage = broker.stage(node);
            abandoned.drain(..).for_each(|id| stage.close_session(id));
            for (&id, socket) in &mut sockets.0 {
                socket.take_input(&mut Reading { stage: &mut stage, id, refusals })?;
            }
            stage.serve_topics()?;
            stage.commit(now, sockets)?.deliver(now, sockets)?;
            for (&id, socket) in &mut sockets.0 {
                socket.output.unsplit(socket.held.split());
                if socket.is_closed {
                    broker.stage(node).close_session(id);
                }
            }
            Ok(())
        })
    }
}

impl Socket {
    fn take_input(&mut self, reading: &mut Reading) -> Result<(), Error> {
        while !self.is_closed {
            match self.server.take(&self.input, &mut self.held, reading)? {
                Step::Took(bytes) => self.input.advance(bytes),
                Step::Waits | Step::Postponed => break,
                Step::Closes => self.is_closed = true,
            }
        }
        Ok(())
    }
}

impl Sockets {
    fn of(&mut self, id: SessionId) -> &mut Socket {
        self.0.get_mut(&id).expect("a connection that has gone is given nothing")
    }
}

impl Outputs for Sockets {
    fn is_gone(&self, id: SessionId) -> bool {
        self.0[&id].is_closed
    }

    fn has_room_for_batch(&self, _: SessionId, _: usize) -> bool {
        unreachable!("MQTT makes no receives")
    }

    fn room_for_push(&self, id: SessionId) -> Room {
        let Socket { held, output, .. } = &self.0[&id];
        if held.len() + output.len() < PUSH_BYTES_MAX { Room::Available } else { Room::Full }
    }

    fn position(&self, _: SessionId) -> u64 {
        unreachable!("MQTT receives from no queue")
    }

    fn put_message(&mut self, _: SessionId, _: Recipient, _: &mut Message) -> Result<(), Error> {
        unreachable!("MQTT receives from no queue")
    }

    fn push(&mut self, id: SessionId, push: &Push) -> bool {
        let Socket { server, held, .. } = self.of(id);
        server.push(push, held)
    }

    fn end_receive(&mut self, _: SessionId, _: Result<Option<&Cursor>, RequestError>) {
        unreachable!("MQTT makes no receives")
    }

    fn flush(&mut self, _: SessionId, _: Durable) {
        unreachable!("MQTT makes no receives")
    }

    fn close(&mut self, id: SessionId, error: RequestError) {
        let socket = self.of(id);
        socket.server.put_closing(&explain(error), &mut socket.held);
        socket.is_closed = true;
    }

    /// Every connection is visited in every turn.
    fn wake(&mut self, _: SessionId) {}
}
