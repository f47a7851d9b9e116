//! Which connections have become ready, so that a turn need not ask them all.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};

use super::connections::ConnectionId;

/// Lets sockets and other threads start a turn.
#[derive(Default)]
pub(crate) struct Wakeups(Mutex<State>);

#[derive(Default)]
struct State {
    ready: Vec<ConnectionId>,
    reactor: Option<Waker>,
}

struct ConnectionWaker {
    wakeups: Arc<Wakeups>,
    id: ConnectionId,
}

impl Wake for ConnectionWaker {
    fn wake(self: Arc<Self>) {
        self.wakeups.lock().ready.push(self.id);
        self.wakeups.wake_reactor();
    }
}

impl Wakeups {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wake_reactor(&self) {
        if let Some(reactor) = &self.lock().reactor {
            reactor.wake_by_ref();
        }
    }

    pub(super) fn waker(self: &Arc<Self>, id: ConnectionId) -> Waker {
        Arc::new(ConnectionWaker { wakeups: self.clone(), id }).into()
    }

    /// Moves the ready connections to `ready`, and has `reactor` woken when there are more.
    pub(super) fn drain_into(&self, ready: &mut BTreeSet<ConnectionId>, reactor: &Waker) {
        let mut state = self.lock();
        ready.extend(state.ready.drain(..));
        state.reactor.get_or_insert_with(|| reactor.clone()).clone_from(reactor);
    }
}
