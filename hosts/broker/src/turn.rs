//! The phases of a turn that follow its [`Stage`].

use std::marker::PhantomData;
use std::time::Instant;

use postroad_core::{Error, LinkId, Node};

use crate::{Broker, Outputs, SessionId, Stage};

/// Proof that every reply which has been buffered so far is backed by a commit. A host's function
/// that writes to a client should demand one.
#[derive(Clone, Copy)]
pub struct Durable<'t>(PhantomData<&'t ()>);

impl<'t> Durable<'t> {
    /// Polls the commit that is under way. The node can stage nothing while the proof is held.
    pub(crate) fn poll(node: &'t mut Node) -> Result<Option<Self>, Error> {
        if node.poll_commit()? { Ok(Some(Self(PhantomData))) } else { Ok(None) }
    }
}

impl<'t, 'n> Stage<'t, 'n> {
    /// Does what is due of topics, such as publishing a will. A host does this once before each commit
    /// that it delivers after.
    pub fn serve_topics(&mut self) -> Result<(), Error> {
        self.broker.topics.work(self.node, &self.broker.fleet.sites)
    }

    /// Makes all that is staged durable, as one. A large batch that a consumer waits for is prepared
    /// while the sync runs.
    pub fn commit(
        self,
        now: Instant,
        outputs: &mut impl Outputs,
    ) -> Result<Committed<'t, 'n>, Error> {
        let Self { broker, node } = self;
        if broker.receives.take_large_batch_wanted() && !node.poll_commit()? {
            broker.receives.serve(node, now, outputs)?;
        }
        node.commit()?;
        Ok(Committed { broker, node })
    }
}

/// The phase after the commit, in which messages are handed out. No request can be made.
pub struct Committed<'t, 'n> {
    broker: &'t mut Broker,
    node: &'t mut Node<'n>,
}

impl<'t, 'n> Committed<'t, 'n> {
    /// The node, to read.
    pub fn node(&self) -> &Node<'n> {
        self.node
    }

    /// Gives messages to the receives that wait and the subscriptions that have room. The node may
    /// stage housekeeping on the way, such as a dead letter, but nothing that a reply depends on.
    pub fn deliver(&mut self, now: Instant, outputs: &mut impl Outputs) -> Result<(), Error> {
        let Broker { sessions, receives, subscribers, topics, .. } = self.broker;
        receives.serve(self.node, now, outputs)?;
        topics.push(self.node, sessions, outputs)?;
        subscribers.serve(sessions, self.node, outputs)
    }

    /// Goes on to the last phase.
    pub fn emit(self) -> Emit<'t, 'n> {
        Emit { broker: self.broker, node: self.node }
    }
}

/// The phase in which the host writes. It has no way to stage, or to reach a node that can.
///
/// ```compile_fail
/// # use postroad_broker::{Broker, Outputs, SessionId};
/// # fn turn(broker: &mut Broker, node: &mut postroad_core::Node, outputs: &mut impl Outputs) {
/// let now = std::time::Instant::now();
/// let durable = broker.stage(node).commit(now, outputs).unwrap().emit().durable();
/// broker.stage(node);
/// outputs.flush(SessionId(0), durable); // The proof does not outlast its turn.
/// # }
/// ```
pub struct Emit<'t, 'n> {
    broker: &'t mut Broker,
    node: &'t mut Node<'n>,
}

impl<'t, 'n> Emit<'t, 'n> {
    /// The proof that lets the host write to its clients.
    pub fn durable(&self) -> Durable<'t> {
        Durable(PhantomData)
    }

    /// The node, to read.
    pub fn node(&self) -> &Node<'n> {
        self.node
    }

    /// Fills `buffer` with what the node has for a peer, and returns how many bytes that is.
    pub fn link_transmit(&mut self, link: LinkId, buffer: &mut [u8]) -> Result<usize, Error> {
        self.node.link_transmit_with(link, buffer, &mut self.broker.fleet.neighbours)
    }

    /// Whether [`Stage::note_written`] has anything to do, now that the host has written this much.
    pub fn needs_note_of(&self, session: SessionId, written_bytes: u64) -> bool {
        let session = self.broker.sessions.get(session);
        session.is_some_and(|session| session.subscriptions.auto.has_written(written_bytes))
    }
}
