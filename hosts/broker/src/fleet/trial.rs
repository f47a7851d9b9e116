//! Finding out whether a change of settings has cut this node off from the node that asked for it.

use std::time::{Duration, Instant};

use postroad_core::access::Action;
use postroad_core::{Node, NodeName, PeerSession};
use serde::{Deserialize, Serialize};

use super::{CircuitId, CircuitState, Fleet, RemoteCaller};

/// The longest that the links keep their old settings, for the sake of the reply to the change.
const REPLY_WAIT: Duration = Duration::from_secs(5);
/// The pause before each probe. The first must not go on a session that the change is ending.
const PROBE_PAUSE: Duration = Duration::from_millis(250);

/// What a change must prove, and how soon. A host stores these, so that a trial outlasts a restart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// The node that asked for the change.
    pub origin: String,
    /// The peer that brought it.
    pub via: String,
    /// The node that must answer a probe. It is the origin, unless no route led there before.
    witness: String,
    /// How long the witness has to answer.
    pub patience: Duration,
    /// How long the session must then last with no probe, if the change lets it be silent for longer.
    /// A NAT forgets a connection that is silent, and tells neither end.
    #[serde(default)]
    pub silence: Option<Duration>,
}

impl Terms {
    /// The terms for a change that has not been made yet. The timers are those in force before it.
    pub fn new(
        node: &Node,
        caller: &RemoteCaller,
        link_timeout: Duration,
        reconnect_max: Duration,
    ) -> Self {
        let RemoteCaller { origin, via, .. } = caller;
        let witness = if node.peer_toward(origin).is_some() { origin } else { via };
        // That is time for an address which never answers, a handshake with the next, and the probe.
        let patience = 3 * link_timeout + reconnect_max;
        Self {
            origin: origin.to_string(),
            via: via.to_string(),
            witness: witness.to_string(),
            patience: patience.clamp(Duration::from_secs(5), Duration::from_secs(600)),
            silence: None,
        }
    }

    /// The session that carries a probe now.
    fn session(&self, node: &Node) -> Option<PeerSession> {
        let peer = node.peer_toward(&self.witness.parse().ok()?)?;
        Some(node.neighbour(peer)?.session)
    }

    /// Whether a peer that has a session may bring this node another change from the origin.
    fn can_be_mended(&self, node: &Node) -> bool {
        let Ok(origin) = self.origin.parse::<NodeName>() else { return false };
        node.peers_access().any(|access| {
            let peer = access.name.parse().ok().and_then(|name| node.find_peer(&name).ok());
            peer.is_some_and(|peer| node.is_connected(peer) && node.may_speak_for(peer, &origin))
                && access.grants.remote(&self.origin).any(|grant| grant.allow(Action::Administer))
        })
    }
}

/// What the host must do next about a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrialStep {
    /// Give the links their new settings.
    Apply,
    /// Keep the change. The trial is over.
    Keep,
    /// Undo the change. The trial is over.
    Undo,
}

enum Phase {
    /// The reply to the change may still be on its way.
    Replying,
    /// The next probe is sent at this time.
    Pausing(Instant),
    Probing(CircuitId),
}

/// A change that is on trial.
pub struct Trial {
    terms: Terms,
    phase: Phase,
    /// When the reply has had long enough, and after that when the witness has.
    ends_at: Instant,
    /// The session that has carried a probe, and must now outlast the silence.
    silent_session: Option<PeerSession>,
}

impl Trial {
    /// Begins the trial of a change that has just been asked for.
    pub fn begin(terms: Terms, now: Instant) -> Self {
        Self { terms, phase: Phase::Replying, ends_at: now + REPLY_WAIT, silent_session: None }
    }

    /// Begins again the trial of a change that the node has started with.
    pub fn resume(terms: Terms, now: Instant) -> Self {
        let phase = Phase::Pausing(now + PROBE_PAUSE);
        Self { ends_at: now + terms.patience, terms, phase, silent_session: None }
    }

    /// What the change must prove.
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// Whether the links must keep their old settings for now.
    pub fn holds_links(&self) -> bool {
        matches!(self.phase, Phase::Replying)
    }

    /// When [`advance`](Self::advance) has something to do, even if no link has.
    pub fn deadline(&self) -> Instant {
        match self.phase {
            Phase::Pausing(until) => until.min(self.ends_at),
            Phase::Replying | Phase::Probing(_) => self.ends_at,
        }
    }

    /// Does what is due. The host then flushes the fleet, which sends any probe.
    pub fn advance(&mut self, fleet: &mut Fleet, node: &Node, now: Instant) -> Option<TrialStep> {
        match self.phase {
            Phase::Replying => {
                if now < self.ends_at && fleet.circuits.serves_through(&self.terms.via) {
                    return None;
                }
                *self = Self::resume(self.terms.clone(), now);
                return Some(TrialStep::Apply);
            }
            Phase::Pausing(until) if until <= now => {
                let witness = self.terms.witness.parse().ok();
                let probe = witness.and_then(|witness| fleet.probe(node, &witness, now).ok());
                self.phase = probe.map_or(Phase::Pausing(now + PROBE_PAUSE), Phase::Probing);
            }
            Phase::Pausing(_) => {}
            Phase::Probing(id) => {
                let terminal = fleet.circuits.terminal(id).expect("only the trial hangs up");
                if *terminal.state() != CircuitState::Calling {
                    terminal.hang_up();
                    self.phase = Phase::Pausing(now + PROBE_PAUSE);
                    if terminal.was_accepted() && self.terms.can_be_mended(node) {
                        return self.take_answer(node, now);
                    }
                }
            }
        }
        (now >= self.ends_at).then_some(TrialStep::Undo)
    }

    /// Acts on a probe that the witness has answered.
    fn take_answer(&mut self, node: &Node, now: Instant) -> Option<TrialStep> {
        let Some(silence) = self.terms.silence else { return Some(TrialStep::Keep) };
        let session = self.terms.session(node);
        if self.silent_session.is_some() {
            let has_lasted = session == self.silent_session;
            return Some(if has_lasted { TrialStep::Keep } else { TrialStep::Undo });
        }
        self.silent_session = session;
        self.phase = Phase::Pausing(now + silence);
        self.ends_at = now + silence + self.terms.patience;
        None
    }

    /// Hangs up any probe that is under way.
    pub fn end(self, fleet: &mut Fleet) {
        if let Phase::Probing(id) = self.phase
            && let Some(terminal) = fleet.circuits.terminal(id)
        {
            terminal.hang_up();
        }
    }
}
