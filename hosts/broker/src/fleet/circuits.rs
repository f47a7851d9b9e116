//! Circuits: clients' connections that are carried over links.
//!
//! Each node on the way joins the *caller's* side of a circuit to the *target's*. A side is a leg on
//! a link, or at either end a [`Terminal`]. When any session on the way ends, both ends are told.
//! Credit goes from end to end, so a relay holds no more than one window each way.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use postroad_core::access::Grants;
use postroad_core::{Node, NodeName, PeerId};
use postroad_protocol::fleet::{
    Call, Ending, FleetMessage, Service, Signal, SiteReport, WINDOW_BYTES,
};
use postroad_protocol::{ErrorKind, Refusal};

use super::admission::{RemoteCaller, Verdict, allows_status};
use super::neighbours::Neighbours;
use super::terminal::{CircuitState, Terminal};
use super::{cleaned, printable};

/// The most circuits that begin here, and the most that one peer may open.
pub(super) const CIRCUITS_MAX: usize = 128;
/// The most that all peers together may open.
const PEERS_CIRCUITS_MAX: usize = 4 * CIRCUITS_MAX;
/// Bytes go in messages of this size, so that circuits which share a link take turns.
const DATA_BYTES_MAX: usize = 4096;
/// No call is passed on to a peer for which this much waits, since a call takes no credit.
const WAITING_BYTES_MAX: usize = 1 << 20;
/// The most refusals that wait to be logged.
const REFUSALS_MAX: usize = 256;

/// Names a circuit on this node. An id is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CircuitId(pub u64);

/// A circuit on one link.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Leg {
    pub peer: PeerId,
    pub number: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Caller,
    Target,
}

impl Side {
    fn other(self) -> Self {
        if self == Self::Caller { Self::Target } else { Self::Caller }
    }
}

struct Circuit {
    /// Each side's leg, or `None` where that side is this node's terminal.
    legs: [Option<Leg>; 2],
    /// The bytes that have gone to each side, and that it has not given credit for.
    uncredited_bytes: [usize; 2],
    is_accepted: bool,
    /// The call, unless this node is its target.
    call: Option<Call>,
    /// Who is served, if this node is the target.
    served: Option<RemoteCaller>,
    /// When a call that began here is given up.
    answer_by: Option<Instant>,
}

/// A call that this node has accepted, and that its host must now serve.
pub struct Answered {
    /// The circuit, whose terminal is open.
    pub id: CircuitId,
    /// What to serve.
    pub service: Service,
    /// Who is served.
    pub caller: RemoteCaller,
}

/// The circuits that begin, end or pass through this node.
pub struct Circuits {
    by_id: BTreeMap<CircuitId, Circuit>,
    /// The circuits that peers have opened.
    by_callers_leg: BTreeMap<Leg, CircuitId>,
    /// A terminal outlasts its circuit, until the host hangs up.
    terminals: BTreeMap<CircuitId, Terminal>,
    answered: VecDeque<Answered>,
    refusals: VecDeque<String>,
    last_id: u64,
    call_timeout: Duration,
}

fn failed(Refusal { kind, message }: Refusal) -> Ending {
    Ending::Failed { code: kind as u8, message }
}

fn unavailable(message: String) -> Ending {
    failed(Refusal::new(ErrorKind::Unavailable, message))
}

fn send(leg: Leg, to: Side, signal: Signal, tail: &[u8], neighbours: &mut Neighbours) {
    let message =
        FleetMessage::Circuit { number: leg.number, is_from_caller: to == Side::Target, signal };
    neighbours.send(leg.peer, &message, tail);
}

/// What the host uses.
impl Circuits {
    /// The end of a circuit that begins or ends here, until the host has hung up.
    pub fn terminal(&mut self, id: CircuitId) -> Option<&mut Terminal> {
        self.terminals.get_mut(&id).filter(|terminal| !terminal.is_hung_up)
    }

    /// The next call that the host must serve.
    pub fn next_answered(&mut self) -> Option<Answered> {
        self.answered.pop_front()
    }

    /// The next refusal of a call, for the log.
    pub fn next_refusal(&mut self) -> Option<String> {
        self.refusals.pop_front()
    }

    /// Sets how long the target of each later call has to answer.
    pub fn set_call_timeout(&mut self, timeout: Duration) {
        self.call_timeout = timeout;
    }

    /// Whether a client of another node is being served through this peer.
    pub(super) fn serves_through(&self, peer: &str) -> bool {
        let mut served = self.by_id.values().filter_map(|circuit| circuit.served.as_ref());
        served.any(|caller| caller.via.as_str() == peer)
    }
}

/// Opening.
impl Circuits {
    pub(super) fn new(call_timeout: Duration) -> Self {
        Self {
            by_id: BTreeMap::new(),
            by_callers_leg: BTreeMap::new(),
            terminals: BTreeMap::new(),
            answered: VecDeque::new(),
            refusals: VecDeque::new(),
            last_id: 0,
            call_timeout,
        }
    }

    fn opened_by(&self, peer: PeerId) -> impl Iterator<Item = CircuitId> {
        let legs = Leg { peer, number: 0 }..=Leg { peer, number: u64::MAX };
        self.by_callers_leg.range(legs).map(|(_, id)| *id)
    }

    fn insert(&mut self, callers_leg: Option<Leg>) -> (CircuitId, &mut Circuit) {
        self.last_id += 1;
        let id = CircuitId(self.last_id);
        self.by_callers_leg.extend(callers_leg.map(|leg| (leg, id)));
        let circuit = Circuit {
            legs: [callers_leg, None],
            uncredited_bytes: [0; 2],
            is_accepted: false,
            call: None,
            served: None,
            answer_by: None,
        };
        (id, self.by_id.entry(id).or_insert(circuit))
    }

    /// Makes a circuit whose call goes on to `next`.
    fn extend(
        &mut self,
        callers_leg: Option<Leg>,
        call: Call,
        next: PeerId,
        neighbours: &mut Neighbours,
    ) -> (CircuitId, &mut Circuit) {
        let (id, circuit) = self.insert(callers_leg);
        let leg = Leg { peer: next, number: id.0 };
        send(leg, Side::Target, Signal::Open(call.clone()), &[], neighbours);
        circuit.legs[Side::Target as usize] = Some(leg);
        circuit.call = Some(call);
        (id, circuit)
    }

    /// Begins a call from this node.
    pub(super) fn begin(
        &mut self,
        call: Call,
        next: PeerId,
        neighbours: &mut Neighbours,
        now: Instant,
    ) -> Result<CircuitId, Refusal> {
        if self.by_id.len() - self.by_callers_leg.len() >= CIRCUITS_MAX {
            let message =
                format!("the node is at its limit of {CIRCUITS_MAX} remote commands at once");
            return Err(Refusal::new(ErrorKind::Full, message));
        }
        let answer_by = now.checked_add(self.call_timeout);
        let (id, circuit) = self.extend(None, call, next, neighbours);
        circuit.answer_by = answer_by;
        self.terminals.insert(id, Terminal::new(CircuitState::Calling));
        Ok(id)
    }

    /// Acts on the verdict about a call that has come on `leg`.
    pub(super) fn open(&mut self, leg: Leg, verdict: Verdict, neighbours: &mut Neighbours) {
        if self.by_callers_leg.contains_key(&leg) {
            return;
        }
        let is_full = self.by_callers_leg.len() >= PEERS_CIRCUITS_MAX
            || self.opened_by(leg.peer).count() >= CIRCUITS_MAX
            || matches!(verdict, Verdict::PassOn(_, next) if neighbours.output_bytes(next) > WAITING_BYTES_MAX);
        let refusal = match verdict {
            Verdict::Unreachable(refusal) => refusal,
            Verdict::Forbidden(message) => {
                if self.refusals.len() < REFUSALS_MAX {
                    self.refusals.push_back(message.clone());
                }
                Refusal::new(ErrorKind::Forbidden, message)
            }
            Verdict::Serve(Service::Probe, _) => {
                send(leg, Side::Caller, Signal::Accept, &[], neighbours);
                return send(leg, Side::Caller, Signal::Close(Ending::Finished), &[], neighbours);
            }
            Verdict::Serve(..) | Verdict::PassOn(..) if is_full => Refusal::new(
                ErrorKind::Full,
                "a node on the way has too many remote commands at once",
            ),
            Verdict::PassOn(call, next) => {
                self.extend(Some(leg), call, next, neighbours);
                return;
            }
            Verdict::Serve(service, mut caller) => {
                let (id, circuit) = self.insert(Some(leg));
                caller.command = id.0;
                circuit.is_accepted = true;
                circuit.served = Some(caller.clone());
                self.terminals.insert(id, Terminal::new(CircuitState::Open));
                self.answered.push_back(Answered { id, service, caller });
                return send(leg, Side::Caller, Signal::Accept, &[], neighbours);
            }
        };
        send(leg, Side::Caller, Signal::Close(failed(refusal)), &[], neighbours);
    }
}

/// Carrying and ending.
impl Circuits {
    /// Acts on a signal that has come on `leg`. One for a circuit that has ended is dropped.
    pub(super) fn take(
        &mut self,
        leg: Leg,
        is_from_caller: bool,
        signal: Signal,
        tail: &[u8],
        neighbours: &mut Neighbours,
    ) {
        let (from, id) = if is_from_caller {
            (Side::Caller, self.by_callers_leg.get(&leg).copied())
        } else {
            (Side::Target, Some(CircuitId(leg.number)))
        };
        if let Some(id) = id
            && self.by_id.get(&id).is_some_and(|circuit| circuit.legs[from as usize] == Some(leg))
        {
            self.pass(id, from, signal, tail, neighbours);
        }
    }

    /// Passes a signal from one side to the other, or ends a circuit whose rules it breaks.
    fn pass(
        &mut self,
        id: CircuitId,
        from: Side,
        signal: Signal,
        tail: &[u8],
        neighbours: &mut Neighbours,
    ) {
        let Some(circuit) = self.by_id.get_mut(&id) else { return };
        let to = from.other();
        let is_valid = match &signal {
            Signal::Open(_) => false,
            Signal::Accept => {
                from == Side::Target && !std::mem::replace(&mut circuit.is_accepted, true)
            }
            Signal::Data => {
                circuit.uncredited_bytes[to as usize] += tail.len();
                circuit.is_accepted
                    && (1..=DATA_BYTES_MAX).contains(&tail.len())
                    && circuit.uncredited_bytes[to as usize] <= WINDOW_BYTES
            }
            Signal::Credit(bytes) => {
                let uncredited = &mut circuit.uncredited_bytes[from as usize];
                let rest = uncredited.checked_sub(*bytes as usize);
                *uncredited = rest.unwrap_or(0);
                *bytes > 0 && rest.is_some()
            }
            Signal::Close(ending) => return self.end(id, ending, Some(from), neighbours),
        };
        if !is_valid {
            let ending = unavailable("a node broke the rules of the circuit".to_owned());
            return self.end(id, &ending, None, neighbours);
        }
        if let Some(leg) = circuit.legs[to as usize] {
            let tail = if matches!(signal, Signal::Data) { tail } else { &[] };
            return send(leg, to, signal, tail, neighbours);
        }
        let Some(terminal) = self.terminals.get_mut(&id) else { return };
        match signal {
            Signal::Accept => {
                circuit.answer_by = None;
                terminal.state = CircuitState::Open;
                terminal.was_accepted = true;
            }
            Signal::Data => terminal.input.extend_from_slice(tail),
            Signal::Credit(bytes) => terminal.credit_bytes += bytes as usize,
            Signal::Open(_) | Signal::Close(_) => {}
        }
    }

    /// Ends a circuit, and tells each side why, but for the one that has `said` so.
    fn end(
        &mut self,
        id: CircuitId,
        ending: &Ending,
        said: Option<Side>,
        neighbours: &mut Neighbours,
    ) {
        let Some(circuit) = self.by_id.remove(&id) else { return };
        if let Some(leg) = circuit.legs[Side::Caller as usize] {
            self.by_callers_leg.remove(&leg);
        }
        let ending = match ending.clone() {
            Ending::Finished => Ending::Finished,
            Ending::Failed { code, message } => {
                Ending::Failed { code, message: printable(&message, 1000) }
            }
            Ending::Device(report) => Ending::Device(cleaned(report)),
        };
        for side in [Side::Caller, Side::Target].into_iter().filter(|side| Some(*side) != said) {
            if let Some(leg) = circuit.legs[side as usize] {
                send(leg, side, Signal::Close(ending.clone()), &[], neighbours);
            } else if let Some(terminal) = self.terminals.get_mut(&id) {
                terminal.state = CircuitState::Closed(ending.clone());
            }
        }
    }

    /// Ends the circuits for which `ending` has one.
    fn end_each(
        &mut self,
        neighbours: &mut Neighbours,
        ending: impl Fn(&Circuit) -> Option<Ending>,
    ) {
        let ended = self.by_id.iter().filter_map(|(id, circuit)| Some((*id, ending(circuit)?)));
        for (id, ending) in ended.collect::<Vec<_>>() {
            self.end(id, &ending, None, neighbours);
        }
    }

    /// Ends the circuits that were on a peer's session.
    pub(super) fn end_with_session(
        &mut self,
        node: &Node,
        peer: PeerId,
        name: &NodeName,
        neighbours: &mut Neighbours,
    ) {
        let here = node.name();
        self.end_each(neighbours, |circuit| {
            let is_on_session = circuit.legs.iter().flatten().any(|leg| leg.peer == peer);
            is_on_session
                .then(|| unavailable(format!("the link between {here} and {name} went down")))
        });
    }

    /// Answers the calls to a peer that has turned out to be a device. A device cannot tell who is
    /// asking, so its gateway applies the default for it.
    pub(super) fn end_at_device(
        &mut self,
        node: &Node,
        peer: PeerId,
        report: &SiteReport,
        neighbours: &mut Neighbours,
    ) {
        let Some(device) = node.peer_name(peer) else { return };
        self.end_each(neighbours, |circuit| {
            circuit.legs[Side::Target as usize].filter(|leg| leg.peer == peer)?;
            let Call { origin, target, grants, is_from_above, .. } = circuit.call.as_ref()?;
            let refusal = if target != device.as_str() {
                Refusal::new(
                    ErrorKind::NotFound,
                    format!("{device}, the way to {target}, is a device"),
                )
            } else if !is_from_above || !Grants::new(grants).is_ok_and(allows_status) {
                let message = format!(
                    "this client of {origin} may not read the status of the device {device}"
                );
                Refusal::new(ErrorKind::Forbidden, message)
            } else {
                return Some(Ending::Device(report.clone()));
            };
            Some(failed(refusal))
        });
    }

    /// Sends what the terminals have.
    pub(super) fn flush(&mut self, neighbours: &mut Neighbours) {
        for id in self.terminals.keys().copied().collect::<Vec<_>>() {
            self.flush_terminal(id, neighbours);
        }
    }

    /// Ends the circuits that are overdue or no longer allowed.
    pub(super) fn review(&mut self, node: &Node, neighbours: &mut Neighbours, now: Instant) {
        if self.terminals.is_empty() {
            return;
        }
        let timeout_seconds = self.call_timeout.as_secs_f32();
        self.end_each(neighbours, |circuit| {
            if circuit.served.as_ref().is_some_and(|caller| caller.is_outdated(node)) {
                return Some(unavailable(format!("the permissions at {} have changed", node.name())));
            }
            circuit.answer_by.filter(|answer_by| *answer_by <= now)?;
            let target = &circuit.call.as_ref()?.target;
            Some(unavailable(format!(
                "{target} has not answered in {timeout_seconds} s, and may be down; nothing was done"
            )))
        });
    }

    fn flush_terminal(&mut self, id: CircuitId, neighbours: &mut Neighbours) {
        let Some(terminal) = self.terminals.get_mut(&id) else { return };
        let output = std::mem::take(&mut terminal.output);
        let credit = terminal.take_credit();
        let is_hung_up = terminal.is_hung_up;
        if is_hung_up {
            self.terminals.remove(&id);
        }
        let Some(circuit) = self.by_id.get(&id) else { return };
        let side = if circuit.served.is_some() { Side::Target } else { Side::Caller };
        for chunk in output.chunks(DATA_BYTES_MAX) {
            self.pass(id, side, Signal::Data, chunk, neighbours);
        }
        if is_hung_up {
            self.end(id, &Ending::Finished, Some(side), neighbours);
        } else if let Some(bytes) = credit {
            self.pass(id, side, Signal::Credit(bytes), &[], neighbours);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.by_id.values().filter_map(|circuit| circuit.answer_by).min()
    }
}
