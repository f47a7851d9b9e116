//! The clients of this node that are being carried to other nodes.

use std::sync::{Arc, OnceLock};
use std::task::Context;

use postroad_broker::SessionId;
use postroad_broker::fleet::{CircuitId, CircuitState, Circuits, Terminal};
use postroad_protocol::fleet::{Ending, Sighting};
use postroad_protocol::{ErrorKind, NodeStatus, Refusal, SiteInfo};
use tokio::io::DuplexStream;

use super::Pipe;
use crate::admin::{AdminReply, Reply, judge_device};

/// What a call has reached.
pub(crate) enum Reached {
    Node(Tunnel),
    /// A device, whose whole answer is this status.
    Device(Box<NodeStatus>),
}

/// A client's stream to a gateway of another node.
pub(crate) struct Tunnel {
    pub stream: DuplexStream,
    /// Why the stream ended, if the way to the node was lost.
    pub failure: Arc<OnceLock<Refusal>>,
}

struct Call {
    id: CircuitId,
    target: String,
    /// `None` once the client has gone.
    session: Option<SessionId>,
    /// `None` until the target has accepted.
    pipe: Option<Pipe>,
    failure: Arc<OnceLock<Refusal>>,
}

fn refusal(ending: &Ending) -> Refusal {
    match ending {
        Ending::Failed { code, message } => Refusal::new(ErrorKind::from_code(*code), message),
        Ending::Finished | Ending::Device(_) => {
            Refusal::new(ErrorKind::Unavailable, "the other node hung up")
        }
    }
}

impl Call {
    /// Carries the client's bytes, and adds its reply once there is one. Returns whether the call is over.
    fn advance(
        &mut self,
        terminal: &mut Terminal,
        task: &mut Context,
        replies: &mut Vec<(SessionId, Reply)>,
    ) -> bool {
        let Some(session) = self.session else { return true };
        let mut reply = |reached: Result<Reached, Refusal>| {
            replies.push((session, reached.map(AdminReply::Reached).map_err(Into::into)));
        };
        if self.pipe.is_none() && terminal.was_accepted() {
            let (pipe, stream) = Pipe::new();
            self.pipe = Some(pipe);
            reply(Ok(Reached::Node(Tunnel { stream, failure: self.failure.clone() })));
        }
        let ending = match terminal.state() {
            CircuitState::Closed(ending) => Some(ending),
            CircuitState::Calling | CircuitState::Open => None,
        };
        match (&mut self.pipe, ending) {
            (Some(pipe), ending) => {
                if let Some(ending) = ending {
                    self.failure.get_or_init(|| refusal(ending));
                }
                return pipe.pump(terminal, task);
            }
            (None, None) => return false,
            (None, Some(Ending::Device(report))) => {
                let sighting = Sighting { report: report.clone(), ..Sighting::default() };
                let status = judge_device(SiteInfo::new(&self.target, &self.target, sighting));
                reply(Ok(Reached::Device(Box::new(status))));
            }
            (None, Some(ending)) => reply(Err(refusal(ending))),
        }
        true
    }
}

#[derive(Default)]
pub(crate) struct Calls(Vec<Call>);

impl Calls {
    /// Keeps a call that the broker has begun for a session.
    pub fn add(&mut self, session: SessionId, target: String, id: CircuitId) {
        self.0.push(Call {
            id,
            target,
            session: Some(session),
            pipe: None,
            failure: Arc::default(),
        });
    }

    pub fn forget(&mut self, session: SessionId) {
        for call in &mut self.0 {
            call.session.take_if(|own| *own == session);
        }
    }

    /// Whether a client has gone, and its call has yet to be hung up.
    pub fn has_work(&self) -> bool {
        self.0.iter().any(|call| call.session.is_none())
    }

    /// Carries each client's bytes, and returns the replies to the calls that have been answered.
    pub fn pump(&mut self, circuits: &mut Circuits, task: &mut Context) -> Vec<(SessionId, Reply)> {
        let mut replies = Vec::new();
        self.0.retain_mut(|call| {
            let Some(terminal) = circuits.terminal(call.id) else { return false };
            let is_over = call.advance(terminal, task, &mut replies);
            if is_over {
                terminal.hang_up();
            }
            !is_over
        });
        replies
    }
}
