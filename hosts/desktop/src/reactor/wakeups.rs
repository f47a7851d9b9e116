//! Which connections have become ready, so that a turn need not ask them all.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};

use super::connections::ConnectionId;

/// Lets sockets and other threads start a turn. An `Id` names the connection or session to visit.
pub(crate) struct Wakeups<Id = ConnectionId>(Mutex<State<Id>>);

struct State<Id> {
    ready: Vec<Id>,
    reactor: Option<Waker>,
}

impl<Id> Default for Wakeups<Id> {
    fn default() -> Self {
        Self(Mutex::new(State { ready: Vec::new(), reactor: None }))
    }
}

struct IdWaker<Id> {
    wakeups: Arc<Wakeups<Id>>,
    id: Id,
}

impl<Id: Copy + Ord + Send + Sync + 'static> Wake for IdWaker<Id> {
    fn wake(self: Arc<Self>) {
        self.wakeups.lock().ready.push(self.id);
        self.wakeups.wake_reactor();
    }
}

impl<Id: Copy + Ord + Send + Sync + 'static> Wakeups<Id> {
    fn lock(&self) -> MutexGuard<'_, State<Id>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wake_reactor(&self) {
        if let Some(reactor) = &self.lock().reactor {
            reactor.wake_by_ref();
        }
    }

    pub(super) fn waker(self: &Arc<Self>, id: Id) -> Waker {
        Arc::new(IdWaker { wakeups: self.clone(), id }).into()
    }

    /// Moves the ids that have been woken to `ready`, and has `reactor` woken when there are more.
    pub(super) fn drain_into(&self, ready: &mut BTreeSet<Id>, reactor: &Waker) {
        let mut state = self.lock();
        ready.extend(state.ready.drain(..));
        state.reactor.get_or_insert_with(|| reactor.clone()).clone_from(reactor);
    }
}
