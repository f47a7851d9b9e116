//! Managing a fleet: carrying clients to other nodes, and knowing how the sites below are.
//!
//! | Part | State |
//! |---|---|
//! | `Neighbours` | The stream of messages to and from each peer that has a session |
//! | `Circuits` | The clients' connections that begin, end or pass through here |
//! | `Sites` | The last report of each site below this node |
//! | `Reporter` | What the nodes above believe of this one |
//! | `Watchers` | Which reports each node above has yet to be sent |
//! | `Trial` | Whether a remote change has cut this node off. The host holds it |
//!
//! A node is *above* the nodes that dial it, and above those that they are above.
//!
//! # Invariants
//!
//! - Nothing here is stored with the messages, and all that waits for a peer goes with its session.
//!   So a remote command is never queued or replayed.
//! - An idle link carries nothing of the fleet's once its session has opened.
//! - What is held for a peer is bounded, whatever that peer sends or fails to read.

pub(crate) mod admission;
mod circuits;
mod neighbours;
mod reporter;
mod sites;
mod terminal;
mod trial;
mod watchers;

use std::time::{Duration, Instant};

use postroad_core::{Node, NodeName, PeerId};
use postroad_protocol::fleet::{
    Call, FleetMessage, HOPS_MAX, Service, Sighting, Signal, SiteReport,
};
use postroad_protocol::{ErrorKind, Refusal};

pub use admission::RemoteCaller;
pub use circuits::{Answered, CircuitId, Circuits};
pub use sites::{SavedSite, Sites};
pub use terminal::{CircuitState, Terminal};
pub use trial::{Terms, Trial, TrialStep};

use neighbours::{Arrival, Neighbours};
use reporter::Reporter;
use watchers::Watchers;

/// A device tells nothing unasked. It is asked again this soon if messages have crossed.
const DEVICE_REST: Duration = Duration::from_secs(60);

/// A node's part in its fleet.
pub struct Fleet {
    pub(crate) neighbours: Neighbours,
    /// The clients' connections that begin, end or pass through here.
    pub circuits: Circuits,
    /// The sites below this node.
    pub sites: Sites,
    reporter: Reporter,
    watchers: Watchers,
}

/// Text from another node, made safe for a log or a terminal.
fn printable(text: &str, characters_max: usize) -> String {
    text.chars().filter(|character| !character.is_control()).take(characters_max).collect()
}

fn cleaned(mut report: SiteReport) -> SiteReport {
    report.version = printable(&report.version, 40);
    report
}

impl Fleet {
    pub(crate) fn new(call_timeout: Duration) -> Self {
        Self {
            neighbours: Neighbours::default(),
            circuits: Circuits::new(call_timeout),
            sites: Sites::default(),
            reporter: Reporter::default(),
            watchers: Watchers::default(),
        }
    }

    /// Begins a call for a client of this node, which the origin allows `grants` at the target.
    pub(crate) fn call(
        &mut self,
        node: &Node,
        target: &NodeName,
        service: Service,
        (user, grants): (&str, String),
        now: Instant,
    ) -> Result<CircuitId, Refusal> {
        if target == node.name() {
            let message = format!("{target} is this node; leave out --at, or `at` over HTTP");
            return Err(Refusal::new(ErrorKind::Invalid, message));
        }
        self.follow_sessions(node, now);
        let call = Call {
            origin: node.name().to_string(),
            target: target.to_string(),
            service,
            user: user.to_owned(),
            grants,
            is_from_above: true,
            hops: 0,
        };
        let next = admission::next_hop(node, &self.neighbours, &self.sites, target, now)?;
        self.circuits.begin(call, next, &mut self.neighbours, now)
    }

    /// Begins a call that only finds out whether a node can be reached by the present routes.
    fn probe(
        &mut self,
        node: &Node,
        target: &NodeName,
        now: Instant,
    ) -> Result<CircuitId, Refusal> {
        self.call(node, target, Service::Probe, ("", String::new()), now)
    }

    /// Acts on what a link has brought. `is_other_account` says whether the other end of that link
    /// may be another account of this machine.
    pub(crate) fn take_arrivals(
        &mut self,
        node: &Node,
        is_other_account: &dyn Fn() -> bool,
        now: Instant,
    ) {
        if !self.neighbours.has_arrivals() {
            return;
        }
        self.follow_sessions(node, now);
        while let Some((peer, arrival)) = self.neighbours.next_arrival() {
            let Some(name) = node.peer_name(peer) else { continue };
            match arrival {
                Arrival::Device(report) => {
                    self.circuits.end_at_device(node, peer, &report, &mut self.neighbours);
                    let sighting = Sighting { report, ..Sighting::default() };
                    self.take_report(node, peer, name.as_str(), sighting, now);
                }
                Arrival::Message(
                    FleetMessage::Circuit { number, is_from_caller, signal },
                    tail,
                ) => {
                    let leg = circuits::Leg { peer, number };
                    let Self { neighbours, circuits, sites, .. } = self;
                    match signal {
                        Signal::Open(call) => {
                            let verdict = admission::judge(
                                node,
                                neighbours,
                                sites,
                                peer,
                                call,
                                is_other_account,
                                now,
                            );
                            circuits.open(leg, verdict, neighbours);
                        }
                        signal => circuits.take(leg, is_from_caller, signal, &tail, neighbours),
                    }
                }
                Arrival::Message(FleetMessage::Watch, _) => self.watchers.add(peer),
                Arrival::Message(FleetMessage::Report { site, sighting }, _) => {
                    self.take_report(node, peer, &site, sighting, now);
                }
                Arrival::Message(FleetMessage::Forget { site }, _) => {
                    self.sites.forget(|known, via| known.as_str() == site && via == name);
                }
                Arrival::Message(FleetMessage::ForgetAll, _) => {
                    self.sites.forget(|_, via| via == name)
                }
                Arrival::Message(FleetMessage::Listed, _) => self.sites.forget_unlisted(name),
            }
        }
    }

    /// A peer reports on itself, and on the nodes whose messages it may pass on.
    fn take_report(
        &mut self,
        node: &Node,
        peer: PeerId,
        site: &str,
        sighting: Sighting,
        now: Instant,
    ) {
        if let Ok(site) = site.parse::<NodeName>()
            && let Some(via) = node.peer_name(peer)
            && site != *node.name()
            && sighting.hops < HOPS_MAX
            && node.may_speak_for(peer, &site)
        {
            let sighting = Sighting {
                report: cleaned(sighting.report),
                down_ms: sighting.down_ms,
                hops: sighting.hops + 1,
                is_from_below: admission::is_below(node, &self.neighbours, peer),
            };
            self.sites.hear(&site, via, sighting, now);
        }
    }

    /// Ends all that went with the sessions that have ended, and watches the peers of new ones.
    fn follow_sessions(&mut self, node: &Node, now: Instant) {
        for (peer, name) in self.neighbours.take_ended(node) {
            self.circuits.end_with_session(node, peer, &name, &mut self.neighbours);
            self.sites.lose(&name, now);
            self.watchers.remove(peer);
        }
        self.neighbours.watch_new(node, now);
    }

    /// Does what is due. `describe` adds to this node's report what only the host knows.
    pub fn work(
        &mut self,
        node: &mut Node,
        describe: impl FnOnce(&Node, &mut SiteReport),
        now: Instant,
    ) {
        self.follow_sessions(node, now);
        self.circuits.review(node, &mut self.neighbours, now);
        self.neighbours.ask_devices(node, DEVICE_REST, now);

        self.watchers.review(node, &mut self.neighbours, &self.sites);
        if self.watchers.is_empty() {
            self.reporter.rest();
        } else if self.reporter.is_review_due(now) || self.watchers.awaits_own_report() {
            let mut report = SiteReport::from_vitals(env!("CARGO_PKG_VERSION"), node.vitals());
            report.dropped_messages = node.account().dropped;
            report.is_paused = node.has_paused_a_dialled_peer();
            report.is_forwarding = node.history_destinations().next().is_some();
            describe(node, &mut report);
            let is_news = self.reporter.review(report, self.watchers.awaits_own_report(), now);
            if is_news {
                self.watchers.send_own(node, self.reporter.told(), &mut self.neighbours);
            }
        }
        let changed = self.sites.take_changed();
        self.watchers.send_sites(node, &changed, &self.sites, &mut self.neighbours, now);
    }

    /// Sends what the host has written to its terminals, and wakes the links that have something to send.
    pub fn flush(&mut self, node: &mut Node) {
        self.circuits.flush(&mut self.neighbours);
        self.neighbours.wake(node);
    }

    /// Whether a session has opened or ended since the last [`work`](Self::work).
    pub fn has_work(&self, node: &Node) -> bool {
        self.neighbours.is_behind(node)
    }

    /// When [`work`](Self::work) next has something to do.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let deadlines =
            [self.circuits.deadline(), self.reporter.deadline(), self.neighbours.deadline()];
        deadlines.into_iter().flatten().min()
    }
}
