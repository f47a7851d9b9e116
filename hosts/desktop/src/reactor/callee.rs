//! Which of a peer's addresses to dial next, and when.
//!
//! A *round* tries the addresses in their order. The turn passes on as soon as an address fails, or
//! once it has had [`HEAD_START`], so one that hangs holds up no other. A slow call is left to go on
//! meanwhile, and may still be the one that succeeds. Only between rounds is there a wait.

use std::time::{Duration, Instant};

use postroad_core::{LinkError, LinkId};
use postroad_std::{Endpoint, Endpoints};

use super::connections::ConnectionId;

/// How long an address has to give a session before the next is tried as well.
const HEAD_START: Duration = Duration::from_secs(1);

/// The link that a call has opened.
#[derive(Clone, Copy)]
pub(super) struct OpenLink {
    pub connection: ConnectionId,
    pub link: LinkId,
}

#[derive(Clone, Copy)]
pub(super) enum State {
    Idle,
    Calling,
    Open(OpenLink),
}

/// Why an address gave no session, or lost the one that it had.
pub(super) struct Failure {
    /// The cause in words, which name the address.
    pub text: String,
    /// The link's error, if the call got that far.
    pub link_error: Option<LinkError>,
    pub at: Instant,
}

pub(super) struct Address {
    pub endpoint: Endpoint,
    pub state: State,
    pub failure: Option<Failure>,
}

impl Address {
    fn is_idle(&self) -> bool {
        matches!(self.state, State::Idle)
    }

    pub fn open_link(&self) -> Option<OpenLink> {
        if let State::Open(open) = self.state { Some(open) } else { None }
    }
}

/// A peer that this node dials.
pub(super) struct Callee {
    pub addresses: Vec<Address>,
    /// The address is from the directory, and lasts as long as the directory calls for it.
    pub is_learned: bool,
    /// The index of the address that was dialled last.
    latest: usize,
    /// The index at which the round goes on.
    turn: usize,
    /// When to go on. `None` while the peer has a session, or every address has a call.
    due: Option<Instant>,
}

impl Callee {
    pub fn new(endpoints: &Endpoints, is_learned: bool, now: Instant) -> Self {
        let address = |endpoint: &Endpoint| Address {
            endpoint: endpoint.clone(),
            state: State::Idle,
            failure: None,
        };
        let addresses = endpoints.iter().map(address).collect();
        Self { addresses, is_learned, latest: 0, turn: 0, due: Some(now) }
    }

    pub fn has_several_addresses(&self) -> bool {
        self.addresses.len() > 1
    }

    pub fn latest(&self) -> &Address {
        &self.addresses[self.latest]
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Stops dialling, since the peer has a session.
    pub fn rest(&mut self) {
        self.due = None;
    }

    /// Makes no call until `due`.
    pub fn postpone(&mut self, due: Instant) {
        self.due = Some(due);
    }

    /// Begins a call to the next address of the round, and returns that. At the end of the round it
    /// plans the next, after the time that `wait` gives.
    pub fn begin_call(
        &mut self,
        now: Instant,
        wait: impl FnOnce() -> Duration,
    ) -> Option<Endpoint> {
        let Some(index) = self.next_idle() else {
            self.plan_round(now, wait);
            return None;
        };
        self.addresses[index].state = State::Calling;
        self.latest = index;
        self.turn = index + 1;
        self.due = Some(now + HEAD_START);
        Some(self.addresses[index].endpoint.clone())
    }

    /// Plans a round, unless dialling is under way. The peer must have no session.
    pub fn resume(&mut self, now: Instant, wait: impl FnOnce() -> Duration) {
        if self.due.is_none() {
            self.plan_round(now, wait);
        }
    }

    /// Goes on after the address at `index` has failed, and left the peer with no session.
    pub fn pass_turn(&mut self, index: usize, now: Instant, wait: impl FnOnce() -> Duration) {
        let error = self.addresses[index].failure.as_ref().and_then(|failure| failure.link_error);
        if self.due.is_some() {
            if self.turn != index + 1 {
                return;
            }
        } else if error == Some(LinkError::Closed) {
            // A session that has lasted says nothing against its address by closing.
            return self.plan_round(now, wait);
        }
        self.turn = index + 1;
        if self.next_idle().is_some() {
            self.due = Some(now);
        } else {
            self.plan_round(now, wait);
        }
    }

    /// The error by which the peer has turned down an invitation, once no address is left that might
    /// take it. A wrong key at only some addresses may be that of another machine.
    pub fn refusal_of_invitation(&self) -> Option<LinkError> {
        let mut errors = Vec::new();
        for address in &self.addresses {
            errors.push(address.failure.as_ref()?.link_error);
        }
        if errors.contains(&Some(LinkError::Invitation)) {
            Some(LinkError::Invitation)
        } else if errors.iter().all(|error| *error == Some(LinkError::WrongKey)) {
            Some(LinkError::WrongKey)
        } else {
            None
        }
    }

    fn next_idle(&self) -> Option<usize> {
        (self.turn..self.addresses.len()).find(|index| self.addresses[*index].is_idle())
    }

    fn plan_round(&mut self, now: Instant, wait: impl FnOnce() -> Duration) {
        self.turn = 0;
        self.due = self.next_idle().map(|_| now + wait());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAIT: Duration = Duration::from_secs(5);

    /// A callee whose clock moves only to its deadlines.
    struct Trial {
        callee: Callee,
        start: Instant,
        now: Instant,
    }

    impl Trial {
        fn new(addresses: &str) -> Self {
            let now = Instant::now();
            Self { callee: Callee::new(&addresses.parse().unwrap(), false, now), start: now, now }
        }

        /// The next call, as its address and the second at which it is made.
        fn call(&mut self) -> Option<String> {
            loop {
                self.now = self.callee.due()?;
                if let Some(endpoint) = self.callee.begin_call(self.now, || WAIT) {
                    return Some(format!("{endpoint} at {}", (self.now - self.start).as_secs()));
                }
            }
        }

        fn fail(&mut self, index: usize, link_error: Option<LinkError>) {
            let address = &mut self.callee.addresses[index];
            address.state = State::Idle;
            address.failure = Some(Failure { text: String::new(), link_error, at: self.now });
            self.callee.pass_turn(index, self.now, || WAIT);
        }
    }

    #[test]
    fn a_failure_passes_the_turn_at_once_and_only_a_new_round_waits() {
        let mut trial = Trial::new("a:1,b:1,c:1");
        for (index, call) in [(0, "a:1 at 0"), (1, "b:1 at 0"), (2, "c:1 at 0"), (0, "a:1 at 5")] {
            assert_eq!(trial.call().unwrap(), call);
            trial.fail(index, None);
        }
    }

    #[test]
    fn an_address_that_hangs_costs_its_head_start_and_is_tried_again_once_it_has_failed() {
        let mut trial = Trial::new("a:1,b:1");
        assert_eq!(trial.call().unwrap(), "a:1 at 0");
        assert_eq!(trial.call().unwrap(), "b:1 at 1");
        trial.fail(1, None);
        assert_eq!(trial.call().unwrap(), "b:1 at 6");
        assert_eq!(trial.call(), None);
        trial.fail(0, Some(LinkError::Silent));
        assert_eq!(trial.call().unwrap(), "a:1 at 12");
    }

    #[test]
    fn after_a_session_the_first_address_is_next_unless_it_refused_or_fell_silent() {
        for (error, next) in [
            (LinkError::Closed, "a:1 at 5"),
            (LinkError::Silent, "b:1 at 0"),
            (LinkError::Clone, "b:1 at 0"),
        ] {
            let mut trial = Trial::new("a:1,b:1");
            trial.call();
            trial.callee.rest();
            trial.fail(0, Some(error));
            assert_eq!(trial.call().unwrap(), next);
        }
    }

    #[test]
    fn an_invitation_is_given_up_only_when_no_address_may_take_it() {
        use LinkError::{Invitation, WrongKey};

        for (errors, refusal) in [
            ([Some(Invitation), None], Some(Invitation)),
            ([Some(WrongKey), None], None),
            ([Some(WrongKey), Some(WrongKey)], Some(WrongKey)),
        ] {
            let mut trial = Trial::new("a:1,b:1");
            trial.fail(0, errors[0]);
            assert_eq!(trial.callee.refusal_of_invitation(), None);
            trial.fail(1, errors[1]);
            assert_eq!(trial.callee.refusal_of_invitation(), refusal);
        }
    }
}
