//! Remote commands and sites' reports, between brokers on slow lines that are cut.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fastrand::Rng;
use postroad_broker::fleet::{CircuitId, CircuitState, Terminal, Terms, Trial, TrialStep};
use postroad_broker::{
    AccessPolicy, Broker, Credentials, Durable, Hello, Message, Outputs, Recipient, RequestError,
    Room, SessionId, Settings,
};
use postroad_core::access::{Grants, Secret};
use postroad_core::{Cursor, Error, LinkId, LinkOptions, MessageId, NodeName, Route};
use postroad_protocol::SiteInfo;
use postroad_protocol::fleet::{Ending, Service};

use crate::*;

const STEP_MS: u64 = 50;
const CLIENT: SessionId = SessionId(0);
const NAMES: [&str; 3] = ["HQ.HUB", "FIELD.GATE", "FIELD.WELL"];
const TOP: usize = 0;
const SITE: usize = 2;

fn name(index: usize) -> NodeName {
    NAMES[index].parse().unwrap()
}

/// The outputs of a broker whose only client is being carried elsewhere.
struct NoOutputs;

impl Outputs for NoOutputs {
    fn is_gone(&self, _: SessionId) -> bool {
        unreachable!()
    }
    fn has_room_for_batch(&self, _: SessionId, _: usize) -> bool {
        unreachable!()
    }
    fn room_for_push(&self, _: SessionId) -> Room {
        unreachable!()
    }
    fn push(&mut self, _: SessionId, _: &postroad_broker::topics::Push) -> bool {
        unreachable!()
    }
    fn position(&self, _: SessionId) -> u64 {
        unreachable!()
    }
    fn put_message(&mut self, _: SessionId, _: Recipient, _: &mut Message) -> Result<(), Error> {
        unreachable!()
    }
    fn end_receive(&mut self, _: SessionId, _: Result<Option<&Cursor>, RequestError>) {
        unreachable!()
    }
    fn flush(&mut self, _: SessionId, _: Durable) {
        unreachable!()
    }
    fn close(&mut self, _: SessionId, _: RequestError) {
        unreachable!()
    }
    fn wake(&mut self, _: SessionId) {
        unreachable!()
    }
}

/// One node's end of a line.
struct End {
    link: LinkId,
    /// What the other end has written, and the line has not carried yet.
    coming: VecDeque<u8>,
    input: Vec<u8>,
}

struct Host {
    machine: Machine,
    /// A device has no broker.
    broker: Option<Broker>,
    /// The ends of the lines to the node above and to the node below.
    ends: [Option<End>; 2],
}

impl Host {
    /// Runs a turn, and returns what it has written to each line.
    fn turn(&mut self, line_bytes: usize, now: Instant) -> [Vec<u8>; 2] {
        let Self { machine, broker, ends } = self;
        machine.wait(STEP_MS);
        machine.with(|node| {
            while node.work().unwrap() {}
            for End { link, coming, input } in ends.iter_mut().flatten() {
                input.extend(coming.drain(..line_bytes.min(coming.len())));
                let used = match broker {
                    Some(broker) => broker.stage(node).link_receive(*link, input, &|| false, now),
                    None => node.link_receive(*link, input),
                };
                input.drain(..used.unwrap());
            }
            if let Some(broker) = broker {
                broker.fleet().work(node, |_, _| {}, now);
                broker.fleet().flush(node);
            }
            ends.each_ref().map(|end| {
                let mut written = Vec::new();
                let mut buffer = [0; 4096];
                while let Some(End { link, .. }) = end {
                    let length = match broker {
                        Some(broker) => broker
                            .stage(node)
                            .commit(now, &mut NoOutputs)
                            .unwrap()
                            .emit()
                            .link_transmit(*link, &mut buffer),
                        None => node.commit().and_then(|()| node.link_transmit(*link, &mut buffer)),
                    };
                    match length.unwrap() {
                        0 => break,
                        length => written.extend(&buffer[..length]),
                    }
                }
                assert_eq!(end.as_ref().and_then(|end| node.link_failure(end.link)), None);
                written
            })
        })
    }
}

/// A hub, a gateway that dials it, and a site that dials the gateway.
struct Chain {
    hosts: Vec<Host>,
    /// How many bytes each line carries each way in a step.
    line_bytes: usize,
    crossed_bytes: usize,
    now: Instant,
}

impl Chain {
    /// The first so many nodes have brokers.
    fn new(brokers: usize, line_bytes: usize) -> Self {
        let access = AccessPolicy {
            owner_token: Secret::generate(|| 0).digest(),
            requires_tokens: false,
            is_insecure: false,
        };
        let settings =
            Settings { access, in_transit_bytes_max: 0, call_timeout: Duration::from_secs(5) };
        let host = |index: usize| {
            let mut machine = Machine::new(NAMES[index], disk(64 * 1024, 64), index as u64 + 1);
            machine.config.relay = true;
            if index != 1 {
                machine.routes = vec![Route::new(None, name(1))];
            }
            machine.start().unwrap();
            machine.create("q").unwrap();
            Host {
                machine,
                broker: (index < brokers).then(|| Broker::new(settings.clone())),
                ends: [None, None],
            }
        };
        let mut chain = Self {
            hosts: (0..3).map(host).collect(),
            line_bytes,
            crossed_bytes: 0,
            now: Instant::now(),
        };
        if let Host { machine, broker: Some(broker), .. } = &mut chain.hosts[TOP] {
            let credentials = Credentials {
                token: "",
                channel: Default::default(),
                has_proved_ownership: true,
                remote: None,
            };
            let hello = Hello { client: None, credentials, first_message_id: MessageId::default() };
            machine.with(|node| broker.stage(node).open_session(CLIENT, &hello)).unwrap();
        }
        chain.redial(1);
        chain.redial(SITE);
        chain.run(3000);
        chain
    }

    /// Cuts the line from a node to the one above it, if it has one.
    fn cut(&mut self, lower: usize) {
        for (index, side) in [(lower, 0), (lower - 1, 1)] {
            let Host { machine, ends, .. } = &mut self.hosts[index];
            if let Some(end) = ends[side].take() {
                machine.with(|node| node.close_link(end.link));
            }
        }
    }

    /// Cuts that line, and has the node call again.
    fn redial(&mut self, lower: usize) {
        self.cut(lower);
        for (index, side) in [(lower, 0), (lower - 1, 1)] {
            let Host { machine, ends, .. } = &mut self.hosts[index];
            machine.with(|node| {
                let mut options = LinkOptions::default();
                options.expect = (index == lower).then(|| node.add_peer(&name(lower - 1)).unwrap());
                ends[side] = Some(End {
                    link: node.open_link(options).unwrap(),
                    coming: VecDeque::new(),
                    input: Vec::new(),
                });
            });
        }
    }

    /// Gives the gateway these permissions at the site.
    fn allow_gate(&mut self, grants: &str) {
        let grants = Grants::new(grants).unwrap();
        self.hosts[SITE].machine.commit(|node| node.allow(&name(1), grants)).unwrap();
    }

    fn step(&mut self) {
        self.now += Duration::from_millis(STEP_MS);
        for index in 0..self.hosts.len() {
            let [up, down] = self.hosts[index].turn(self.line_bytes, self.now);
            self.crossed_bytes += up.len() + down.len();
            for (bytes, other, side) in [(up, index.wrapping_sub(1), 1), (down, index + 1, 0)] {
                if let Some(end) =
                    self.hosts.get_mut(other).and_then(|host| host.ends[side].as_mut())
                {
                    end.coming.extend(bytes);
                }
            }
        }
    }

    fn run(&mut self, ms: u64) {
        (0..ms / STEP_MS).for_each(|_| self.step());
    }

    fn broker(&mut self, index: usize) -> &mut Broker {
        self.hosts[index].broker.as_mut().unwrap()
    }

    fn terminal(&mut self, index: usize, id: CircuitId) -> &mut Terminal {
        self.broker(index).fleet().circuits.terminal(id).unwrap()
    }

    /// Has the hub's client call the site, and waits for the answer.
    fn call(&mut self) -> CircuitId {
        let Host { machine, broker, .. } = &mut self.hosts[TOP];
        let broker = broker.as_mut().unwrap();
        let id = machine
            .with(|node| broker.stage(node).call(CLIENT, &name(SITE), Service::Native, self.now))
            .unwrap();
        while *self.terminal(TOP, id).state() == CircuitState::Calling {
            self.step();
        }
        id
    }

    /// Opens a circuit, and returns its id at the hub and at the site.
    fn connect(&mut self) -> [(usize, CircuitId); 2] {
        let near = self.call();
        assert_eq!(*self.terminal(TOP, near).state(), CircuitState::Open);
        [(TOP, near), (SITE, self.broker(SITE).fleet().circuits.next_answered().unwrap().id)]
    }

    fn site(&mut self) -> SiteInfo {
        let now = self.now;
        let sites = self.broker(TOP).fleet().sites.describe(now);
        sites.into_iter().find(|site| site.name == NAMES[SITE]).unwrap()
    }

    fn make_dead_letter(&mut self) {
        let options = options(|send: &mut SendOptions| send.time_to_live_ms = Some(1));
        self.hosts[SITE].machine.send_with("q", &options, b"late").unwrap();
    }
}

/// Reads all that has come, and writes up to `bytes` more.
fn exchange(terminal: &mut Terminal, bytes: &[u8], read: &mut Vec<u8>) -> usize {
    read.extend(terminal.input());
    terminal.consume(terminal.input().len());
    let length = bytes.len().min(terminal.room());
    terminal.write(&bytes[..length]);
    length
}

#[test]
fn a_circuit_carries_its_bytes_in_order_until_a_cut_which_both_ends_hear_of() {
    for seed in 0..8 {
        let mut random = Rng::with_seed(seed);
        let mut chain = Chain::new(3, random.usize(2000..60_000));
        let mut messages = 0;
        for round in 0..4 {
            let ends = chain.connect();
            let sent = [(); 2].map(|()| {
                std::iter::repeat_with(|| random.u8(..)).take(150_000).collect::<Vec<_>>()
            });
            let mut written = [0; 2];
            let mut read = [Vec::new(), Vec::new()];
            let cut_at = (round % 2 == 0).then(|| random.usize(..3));
            for step in 0..if cut_at.is_some() { 100 } else { 1000 } {
                for (side, (index, id)) in ends.into_iter().enumerate() {
                    let rest = &sent[side][written[side]..];
                    let some = &rest[..rest.len().min(random.usize(..20_000))];
                    written[side] += exchange(chain.terminal(index, id), some, &mut read[1 - side]);
                }
                if step < 20 {
                    chain.hosts[SITE].machine.send("HQ.HUB/q", &body(messages, 300)).unwrap();
                    messages += 1;
                }
                if cut_at == Some(step) {
                    chain.redial(random.usize(1..3));
                }
                chain.step();
                if read == sent {
                    break;
                }
            }
            assert!(sent[0].starts_with(&read[0]) && sent[1].starts_with(&read[1]), "seed {seed}");
            assert_eq!(read == sent, cut_at.is_none(), "seed {seed}");
            for (index, id) in ends {
                let terminal = chain.terminal(index, id);
                assert_eq!(
                    matches!(terminal.state(), CircuitState::Closed(Ending::Failed { .. })),
                    cut_at.is_some(),
                    "seed {seed}"
                );
                terminal.hang_up();
            }
        }
        chain.run(3000);
        assert!(
            chain.broker(SITE).fleet().circuits.next_answered().is_none(),
            "no call is made again"
        );
        assert!(chain.hosts[TOP].machine.drain("q") == bodies(0..messages, 300), "seed {seed}");
    }
}

#[test]
fn on_a_slow_line_a_long_answer_holds_up_no_alarm_and_a_backlog_holds_up_no_command() {
    // The lines carry 2,000 bytes a second, so a circuit's whole credit would take half a minute.
    let mut chain = Chain::new(3, 100);
    let [(_, near), (_, far)] = chain.connect();
    let mut answer = Vec::new();
    let mut flood_for = |chain: &mut Chain, ms: u64| {
        for _ in 0..ms / STEP_MS {
            exchange(chain.terminal(SITE, far), &[7; 65_536], &mut Vec::new());
            exchange(chain.terminal(TOP, near), &[], &mut answer);
            chain.step();
        }
        answer.len()
    };
    assert!(flood_for(&mut chain, 30_000) > 40_000);
    chain.hosts[SITE].machine.send("HQ.HUB/q", b"alarm").unwrap();
    flood_for(&mut chain, 8000);
    assert_eq!(chain.hosts[TOP].machine.drain("q"), [b"alarm"]);

    let mut chain = Chain::new(3, 100);
    send_all(&mut chain.hosts[TOP].machine, "FIELD.WELL/q", &bodies(0..300, 1000));
    chain.run(30_000);
    chain.connect();
    assert!(chain.hosts[SITE].machine.count("q") < 100);
}

#[test]
fn reports_cost_an_idle_link_nothing_and_news_reaches_the_hub_through_a_relay() {
    let idle_bytes = |chain: &mut Chain| {
        chain.crossed_bytes = 0;
        chain.run(600_000);
        chain.crossed_bytes
    };
    let mut chain = Chain::new(3, 10_000);
    assert_eq!(idle_bytes(&mut chain), idle_bytes(&mut Chain::new(0, 10_000)));
    assert_eq!((chain.site().via.as_deref(), chain.site().dead_letters), (Some(NAMES[1]), 0));

    chain.make_dead_letter();
    chain.run(2000);
    assert_eq!(chain.site().dead_letters, 1);
    chain.redial(SITE);
    chain.run(2 * STEP_MS);
    assert!(!chain.site().connected);
    chain.run(2000);
    assert!(chain.site().connected);
}

#[test]
fn a_device_answers_a_call_with_how_it_is_and_is_asked_again_after_traffic() {
    let mut chain = Chain::new(2, 10_000);
    assert!(chain.site().device && chain.site().disk_bytes_free > Some(0));
    chain.make_dead_letter();
    chain.run(2000);
    let id = chain.call();
    let CircuitState::Closed(Ending::Device(report)) = chain.terminal(TOP, id).state() else {
        panic!("the device gave no report")
    };
    assert_eq!((report.dead_letters, report.version.as_str()), (1, env!("CARGO_PKG_VERSION")));

    chain.make_dead_letter();
    chain.hosts[SITE].machine.send("HQ.HUB/q", b"reading").unwrap();
    chain.run(61_000);
    assert_eq!(chain.site().dead_letters, 2);
}

/// Has the site try a change that the hub asks for, which `change` makes once the links may have it.
/// Returns how the trial ends, and how many seconds after the change.
fn try_change(change: impl FnOnce(&mut Chain)) -> (TrialStep, u64) {
    let mut chain = Chain::new(3, 1000);
    chain.allow_gate("relay:HQ.HUB,remote:HQ.HUB:admin");
    let near = chain.call();
    let caller = chain.broker(SITE).fleet().circuits.next_answered().unwrap().caller;
    let [timeout, reconnect] = [10, 5].map(Duration::from_secs);
    let terms =
        chain.hosts[SITE].machine.with(|node| Terms::new(node, &caller, timeout, reconnect));
    let mut trial = Trial::begin(terms, chain.now);
    let mut advance = |chain: &mut Chain| {
        chain.step();
        let Host { machine, broker, .. } = &mut chain.hosts[SITE];
        machine.with(|node| trial.advance(broker.as_mut().unwrap().fleet(), node, chain.now))
    };
    assert!((0..20).all(|_| advance(&mut chain).is_none()), "the reply is not cut off");
    chain.terminal(TOP, near).hang_up();
    assert_eq!((0..5).find_map(|_| advance(&mut chain)), Some(TrialStep::Apply));

    change(&mut chain);
    let changed_at = chain.now;
    let end = (0..1000).find_map(|_| advance(&mut chain)).unwrap();
    (end, (chain.now - changed_at).as_secs())
}

#[test]
fn a_remote_change_is_kept_only_if_its_origin_can_still_be_reached_and_can_change_it_again() {
    assert_eq!(try_change(|_| {}), (TrialStep::Keep, 0));
    assert_eq!(try_change(|chain| chain.redial(SITE)), (TrialStep::Keep, 0));
    assert_eq!(try_change(|chain| chain.cut(SITE)), (TrialStep::Undo, 35));
    assert_eq!(try_change(|chain| chain.cut(1)), (TrialStep::Undo, 35), "the relay is not enough");
    assert_eq!(try_change(|chain| chain.allow_gate("relay:HQ.HUB")), (TrialStep::Undo, 35));
}
