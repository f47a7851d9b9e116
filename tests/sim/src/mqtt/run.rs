//! A site and a hub that forward all topics to each other, under cuts of power, links and connections.
//!
//! Each publisher numbers its publications. At QoS 2 from end to end each subscriber must get each
//! once and in order, and the members of a group each once between them. Where either end has QoS 1
//! there may be repeats, but nothing is missing and nothing comes early.

use postroad_broker::topics::{Rule, RuleAction};

use super::{Client, Plant, QoS, Version, v5};
use crate::{Tally, World};

const NAMES: [&str; 2] = ["FIELD.WELL", "HQ.HUB"];
/// How long the nodes have to finish, once the faults have ended.
const CALM_STEPS_MAX: usize = 20_000;

struct Publisher {
    client: usize,
    qos: QoS,
    published: usize,
}

/// Clients that are to get every publication: one, or the members of a group between them.
struct Audience {
    clients: Vec<usize>,
    qos: QoS,
}

struct Run {
    plant: Plant,
    publishers: Vec<Publisher>,
    audiences: Vec<Audience>,
    /// The clients from this number on stay away until the faults have ended.
    first_absent: usize,
    tally: Tally,
}

/// Runs the clients and the faults that a seed chooses, and panics if any promise is broken.
pub fn run_topics(seed: u64) -> Tally {
    let mut run = Run::new(seed);
    let fault_chance = [0.0, 0.02, 0.08][run.plant.world.random.usize(..3)];
    for _ in 0..run.plant.world.random.usize(100..300) {
        run.act(fault_chance);
    }
    run.finish();
    run.check_retained();
    run.tally.absorb(&run.plant.world.tally);
    run.tally
}

/// The number of a publication, which its payload starts with.
fn number_of(publish: &v5::Publish) -> usize {
    str::from_utf8(&publish.payload[..6])
        .ok()
        .and_then(|text| text.parse().ok())
        .expect("a payload is whole")
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut world = World::chain(seed, &NAMES);
        for machine in &mut world.machines {
            machine.limits.express = if world.random.bool() { 1 << 20 } else { 0 };
        }
        let forward = |node| {
            vec![Rule::new("#", RuleAction::Forward { node, prefix: "" }).expect("a valid rule")]
        };
        let plant = Plant::new(world, vec![forward(NAMES[1]), forward(NAMES[0])]);
        let mut run = Self {
            plant,
            publishers: Vec::new(),
            audiences: Vec::new(),
            first_absent: 0,
            tally: Tally::default(),
        };
        for qos in [QoS::Level2, QoS::Level2, QoS::Level1] {
            let at = run.plant.world.random.usize(..2);
            let client = run.add_client(at);
            run.publishers.push(Publisher { client, qos, published: 0 });
        }
        for at in 0..2 {
            run.add_audience(at, 1, "from/#", QoS::Level2);
            run.add_audience(at, 1, "from/+", QoS::Level1);
            let qos = [QoS::Level1, QoS::Level2][run.plant.world.random.usize(..2)];
            run.add_audience(at, 2, "$share/workers/from/+", qos);
        }
        run.first_absent = run.plant.clients.len();
        if run.plant.world.random.u8(..6) == 0 {
            let copies_max = run.plant.world.machines[1].with(|node| node.copies_max());
            (0..copies_max + 5).for_each(|_| run.add_audience(1, 1, "from/0", QoS::Level2));
            run.tally.add("runs with more copies than one commit takes", true);
        }
        run.plant.run_for(50);
        (run.first_absent..run.plant.clients.len()).for_each(|number| run.plant.cut(number));
        run
    }

    fn add_client(&mut self, at: usize) -> usize {
        let random = &mut self.plant.world.random;
        let version = if random.bool() { Version::V3 } else { Version::V5 };
        let mut client = Client::new(&format!("client{}", self.plant.clients.len()), version);
        client.connect.properties.receive_max = Some(random.u16(1..20));
        self.plant.add(at, client)
    }

    fn add_audience(&mut self, at: usize, members: usize, filter: &str, qos: QoS) {
        let clients: Vec<_> = (0..members).map(|_| self.add_client(at)).collect();
        clients.iter().for_each(|number| self.plant.client(*number).subscribe(filter, qos));
        self.audiences.push(Audience { clients, qos });
    }

    fn act(&mut self, fault_chance: f64) {
        let mut random = self.plant.world.random.fork();
        for (index, Publisher { client, qos, published }) in self.publishers.iter_mut().enumerate()
        {
            let client = self.plant.client(*client);
            if random.u8(..4) == 0 && client.unfinished() < 8 {
                let payload = format!("{published:06}{}", "x".repeat(random.usize(..200)));
                client.publish(&format!("from/{index}"), payload.as_bytes(), *qos, |packet| {
                    packet.retain = true
                });
                *published += 1;
            }
        }
        if random.f64() < fault_chance {
            let at = random.usize(..2);
            match random.u8(..6) {
                0 => {
                    self.plant.reboot(at);
                    self.tally.add("power cuts under a broker", true);
                }
                1 | 2 => {
                    self.plant.world.machines[at].hardware.power().fail_after(random.u64(..12))
                }
                3 => self.plant.world.wires[0].plugged ^= true,
                _ => {
                    self.plant.cut(random.usize(..self.first_absent));
                    self.tally.add("connections cut", true);
                }
            }
        }
        if random.u8(..4) == 0 {
            self.mend(self.first_absent);
        }
        self.plant.step(random.u64(..40), random.usize(1..2000));
    }

    /// Starts the nodes that have stopped, and connects the first so many clients.
    fn mend(&mut self, clients: usize) {
        for at in 0..2 {
            if !self.plant.world.machines[at].is_running() {
                self.plant.start(at);
            }
        }
        for number in 0..clients {
            if !self.plant.client(number).is_connected() {
                self.plant.connect(number);
            }
        }
    }

    /// The numbers of a publisher's publications that an audience has been given, a member at a time.
    fn heard(&self, audience: &Audience, publisher: usize) -> Vec<usize> {
        let topic = format!("from/{publisher}");
        let all =
            audience.clients.iter().flat_map(|number| &self.plant.clients[*number].1.received);
        all.filter(|publish| *publish.topic_name == topic).map(number_of).collect()
    }

    /// Ends the faults, waits until nothing is left to deliver, and checks what each audience has had.
    fn finish(&mut self) {
        self.plant.world.wires[0].plugged = true;
        self.plant.world.machines.iter().for_each(|machine| machine.hardware.power().restore());
        let mut quiet_steps = 0;
        for steps in 0.. {
            assert!(
                steps < CALM_STEPS_MAX,
                "never finished: {:?}",
                [0, 1].map(|at| self.plant.describe(at))
            );
            self.mend(self.plant.clients.len());
            self.plant.step(50, usize::MAX);
            let is_quiet = self.plant.clients.iter().all(|(_, client)| client.unfinished() == 0)
                && self.plant.world.machines.iter_mut().all(|machine| {
                    machine.with(|node| !node.has_outgoing() && node.publications_waiting() == 0)
                })
                && (0..2).all(|at| self.plant.describe(at).0.messages == 0);
            quiet_steps = if is_quiet { quiet_steps + 1 } else { 0 };
            if quiet_steps == 5 {
                break;
            }
        }
        let mut repeats = 0;
        for audience in &self.audiences {
            let publishers = if audience.clients[0] < self.first_absent {
                &self.publishers[..]
            } else {
                &self.publishers[..1]
            };
            for (index, publisher) in publishers.iter().enumerate() {
                let mut heard = self.heard(audience, index);
                if audience.clients.len() > 1 {
                    heard.sort_unstable();
                }
                if publisher.qos.min(audience.qos) == QoS::Level1 {
                    let mut next = 0;
                    let count = heard.len();
                    heard.retain(|number| {
                        *number >= next && std::mem::replace(&mut next, number + 1) <= *number
                    });
                    repeats += count - heard.len();
                }
                assert!(
                    heard.iter().copied().eq(0..publisher.published),
                    "clients {:?} had of publisher {index}: {heard:?}",
                    audience.clients
                );
            }
        }
        self.tally.add("repeats at QoS 1", repeats as u64);
        self.tally.add(
            "publications",
            self.publishers.iter().map(|publisher| publisher.published as u64).sum::<u64>(),
        );
        for (_, client) in &self.plant.clients {
            let mut connacks = client.answers.iter().filter_map(|answer| match answer {
                v5::Packet::Connack(connack) => Some(connack.session_present),
                v5::Packet::Suback(_) => None,
                other => panic!("a client that did nothing wrong was sent {other:?}"),
            });
            assert!(
                connacks.next() == Some(false) && connacks.all(|is_present| is_present),
                "a session was lost"
            );
        }
    }

    /// After a power cut, a new subscriber at each node must be given each publisher's last.
    fn check_retained(&mut self) {
        for at in 0..2 {
            self.plant.reboot(at);
            self.add_audience(at, 1, "#", QoS::Level1);
            self.plant.run_for(100);
            for (index, publisher) in self.publishers.iter().enumerate() {
                let heard = self.heard(self.audiences.last().expect("one has been added"), index);
                assert_eq!(heard, Vec::from_iter(publisher.published.checked_sub(1)));
            }
            self.plant.world.machines[at].check_ledger();
        }
    }
}
