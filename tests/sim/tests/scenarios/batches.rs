//! Receiving and acknowledging many messages in one step.

use fastrand::Rng;
use postroad_core::{Consumer, Error, Limit, Priority, Receipt, SegmentId, SendOptions};
use postroad_sim::{Machine, address};

use crate::{bodies, body, configure, disk, machine, options, send_all, with_contents};

/// A consumer that takes its messages singly, or in bulk.
struct Twin {
    machine: Machine,
    is_bulky: bool,
    held: Vec<Receipt>,
    /// How many messages the twin has received, and acknowledged, after the first of a step.
    in_bulk: [usize; 2],
}

impl Twin {
    fn new(seed: u64, is_bulky: bool) -> Self {
        let mut machine = Machine::new("FIELD.WELL", disk(8192, 64), seed);
        machine.limits.read_buffer = [320, 1000, 16384][seed as usize % 3];
        machine.limits.express = 64 * 1024;
        machine.start().unwrap();
        ["q", "other"].iter().for_each(|queue| machine.create(queue).unwrap());
        configure(&mut machine, "q", |queue| queue.retry_delay_ms = seed % 2 * 50);
        Self { machine, is_bulky, held: Vec::new(), in_bulk: [0; 2] }
    }

    /// Returns all that can be told of each message.
    fn receive(&mut self, count: usize) -> Vec<String> {
        let mut seen = Vec::new();
        while seen.len() < count {
            let more = if self.is_bulky { count - seen.len() - 1 } else { 0 };
            let leased = match self.machine.lease_many("q", more as u32) {
                Err(Error::Limit(Limit::Leases)) => break,
                leased => leased.unwrap(),
            };
            let Some(followers) = leased.len().checked_sub(1) else { break };
            self.in_bulk[0] += followers;
            for (delivery, body) in leased {
                let standing = (
                    delivery.priority(),
                    delivery.is_express(),
                    delivery.deliveries(),
                    delivery.may_be_repeat(),
                );
                seen.push(format!("{} {standing:?} {body:?}", delivery.id()));
                self.held.push(delivery.receipt());
            }
        }
        seen
    }

    fn acknowledge(&mut self, receipts: &[Receipt]) {
        let mut rest = receipts;
        while let [first, ..] = rest {
            let done = self.machine.commit(|node| {
                if self.is_bulky {
                    node.acknowledge_first(rest)
                } else {
                    node.acknowledge(first).map(|()| 1)
                }
            });
            rest = &rest[done.unwrap()..];
            self.in_bulk[1] = self.in_bulk[1] + done.unwrap() - 1;
        }
    }

    fn send(&mut self, step: usize, random: &mut Rng) {
        let to = address(["q", "q", "q", "other"][random.usize(..4)]);
        let options = options(|send: &mut SendOptions| {
            send.priority = Priority::new([3, 3, 3, 3, 1, 6][random.usize(..6)]).unwrap();
            send.time_to_live_ms = (random.u8(..6) == 0).then_some(100);
            send.express = random.u8(..8) == 0;
        });
        for number in 0..random.usize(1..12) {
            let body = body(100 * step + number, [0, 30, 30, 30, 200, 700][random.usize(..6)]);
            self.machine.with(|node| node.retry(|node| node.send(&to, &options, &body))).unwrap();
        }
        self.machine.with(|node| node.commit()).unwrap();
    }

    fn step(&mut self, step: usize, random: &mut Rng) -> Vec<String> {
        let some = random.usize(..=self.held.len());
        match random.u8(..20) {
            0..6 => self.send(step, random),
            6..11 => return self.receive(random.usize(1..30)),
            11..14 => {
                let receipts = std::mem::take(&mut self.held);
                self.acknowledge(&receipts);
            }
            // Out of order, and then again later.
            14 => self.acknowledge(&self.held.clone()[some..]),
            15 if some < self.held.len() => {
                let receipt = self.held.remove(some);
                self.machine.with(|node| node.release(Consumer(0), &receipt));
            }
            // Holes, of which there are soon enough to be merged into an index.
            16 => {
                for (message, _) in self.machine.browse("q").iter().skip(2).step_by(3).take(6) {
                    let claimed =
                        self.machine.commit(|node| node.claim(message, Consumer(1), None));
                    claimed
                        .into_iter()
                        .flatten()
                        .for_each(|claimed| self.acknowledge(&[claimed.receipt()]));
                }
            }
            17 => {
                for (message, _) in self.machine.browse("other").iter().take(3) {
                    let to = address("q");
                    self.machine.commit(|node| node.move_message(message, Some(&to))).unwrap();
                }
            }
            18 if random.u8(..5) == 0 => self.machine.reboot(),
            _ => self.machine.wait(40),
        }
        Vec::new()
    }
}

#[test]
fn a_consumer_that_takes_many_at_once_sees_what_one_that_takes_them_singly_does() {
    let mut in_bulk = [0; 2];
    for seed in 0..60 {
        let mut twins =
            [false, true].map(|is_bulky| (Twin::new(seed, is_bulky), Rng::with_seed(seed)));
        for step in 0..200 {
            let [single, bulky] = twins.each_mut().map(|(twin, random)| {
                let seen = twin.step(step, random);
                twin.machine.settle().unwrap();
                (seen, twin.machine.count("q"))
            });
            assert_eq!(single, bulky, "seed {seed}, step {step}");
        }
        in_bulk = [0, 1].map(|at| in_bulk[at] + twins[1].0.in_bulk[at]);
    }
    assert!(in_bulk.iter().all(|count| *count > 1000), "{in_bulk:?}");
}

#[test]
fn a_flipped_bit_among_messages_that_are_read_together_costs_that_message_alone() {
    let mut original = machine(disk(8192, 8));
    original.limits.read_buffer = 4096;
    send_all(&mut original, "q", &bodies(0..6, 20));
    original.reboot();
    original.reboot();
    let id = SegmentId::Messages(1);
    let whole = original.disk().contents(id);
    let find = |number| whole.windows(20).position(|window| window == body(number, 20)).unwrap();
    for at in find(2) + 24..find(3) + 24 {
        let mut damaged = whole.clone();
        damaged[at] ^= 4;
        let mut machine = with_contents(&original, id, Some(damaged));
        let batches = std::iter::repeat_with(|| machine.lease_many("q", 10).unwrap());
        let batches: Vec<_> = batches.take_while(|batch| !batch.is_empty()).collect();
        let received: Vec<Vec<_>> = batches
            .into_iter()
            .map(|batch| batch.into_iter().map(|received| received.1).collect())
            .collect();
        assert_eq!(received, [bodies(0..3, 20), bodies(4..6, 20)], "byte {at}");
    }
}
