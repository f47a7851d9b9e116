//! Sharing messages fairly among the sessions that subscribe.

use postroad_core::{Error, Node};

use crate::session::Sessions;
use crate::{Outputs, Room, SessionId};

/// The sessions that have subscribed. The one that was last given a message is last.
#[derive(Default)]
pub(crate) struct Subscribers(Vec<SessionId>);

impl Subscribers {
    pub fn add(&mut self, session: SessionId) {
        if !self.0.contains(&session) {
            self.0.push(session);
        }
    }

    pub fn remove(&mut self, session: SessionId) {
        self.0.retain(|other| *other != session);
    }

    /// Gives one message to each subscription in turn, until none has room or none is left. Those
    /// that share a queue thus share its messages.
    pub fn serve(
        &mut self,
        sessions: &mut Sessions,
        node: &mut Node,
        outputs: &mut impl Outputs,
    ) -> Result<(), Error> {
        let mut served = Vec::new();
        loop {
            self.serve_round(sessions, node, outputs, &mut served)?;
            if served.is_empty() {
                return Ok(());
            }
            // Whoever has waited longest is first for the next message.
            served.sort_unstable();
            self.0.retain(|session| served.binary_search(session).is_err());
            self.0.append(&mut served);
        }
    }

    fn serve_round(
        &self,
        sessions: &mut Sessions,
        node: &mut Node,
        outputs: &mut impl Outputs,
        served: &mut Vec<SessionId>,
    ) -> Result<(), Error> {
        for &id in &self.0 {
            if outputs.is_gone(id) {
                continue;
            }
            if outputs.room_for_push(id) == Room::NotThisTurn {
                outputs.wake(id);
                break;
            }
            let session = sessions.get_mut(id).expect("a session stops subscribing as it closes");
            match session.subscriptions.serve(node, id, outputs) {
                Ok(true) => served.push(id),
                Ok(false) => {}
                Err(error) => outputs.close(id, error.unless_fatal()?),
            }
        }
        Ok(())
    }
}
