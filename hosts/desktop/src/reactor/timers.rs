//! When each connection's protocol next needs attention, so that a turn visits only those that do.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::connections::ConnectionId;

#[derive(Default)]
pub(super) struct Timers {
    deadlines: BTreeMap<ConnectionId, Instant>,
    in_order: BTreeSet<(Instant, ConnectionId)>,
    /// The connections that are due in the next turn, whenever that comes.
    eager: BTreeSet<ConnectionId>,
}

impl Timers {
    /// Has a connection fall due by `deadline`. One that is due sooner stays so, since a client that
    /// keeps being heard puts its deadline off far more often than that comes.
    pub fn start(&mut self, id: ConnectionId, deadline: Instant, is_eager: bool) {
        if self.deadlines.get(&id).is_none_or(|earlier| deadline < *earlier) {
            self.stop(id);
            self.deadlines.insert(id, deadline);
            self.in_order.insert((deadline, id));
        }
        if is_eager {
            self.eager.insert(id);
        }
    }

    pub fn stop(&mut self, id: ConnectionId) {
        self.eager.remove(&id);
        if let Some(deadline) = self.deadlines.remove(&id) {
            self.in_order.remove(&(deadline, id));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.in_order.first().map(|(deadline, _)| *deadline)
    }

    /// Stops the timers that are due, and returns their connections.
    pub fn take_due(&mut self, now: Instant) -> BTreeSet<ConnectionId> {
        let mut due = std::mem::take(&mut self.eager);
        due.extend(
            self.in_order.iter().take_while(|(deadline, _)| *deadline <= now).map(|(_, id)| *id),
        );
        due.iter().for_each(|id| self.stop(*id));
        due
    }
}
