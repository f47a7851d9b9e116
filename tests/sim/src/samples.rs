//! Writers of history under random settings. In the end every database must have each sample's
//! latest value, or a gap that covers it.

use std::collections::BTreeMap;

use fastrand::Rng;
use postroad_core::history::{ExpireType, Extent, Forward, QueueStorage, RecordOptions};
use postroad_core::{Error, NodeName, Sequence};

use crate::run::Workload;
use crate::storm::{NAMES, PARSED_NAMES};
use crate::traffic::DEAD_LETTERS;
use crate::{Database, Disk, Hardware, Held, Machine, Reading, World, address};

const POINTS: [&str; 6] = ["pressure", "flow", "TANK1.LEVEL", "TANK2.LEVEL", "open", "state"];
const PRODUCER: u64 = 200;
const SECOND: i64 = 1_000_000_000;

/// A program that records on one machine.
#[derive(Default)]
struct Writer {
    accepted: u64,
    /// The write that it will repeat, as it has not been told yes.
    unanswered: Vec<Reading>,
    clock: i64,
    /// All that it has written at each time and point, in order.
    written: BTreeMap<(i64, String), Vec<Reading>>,
}

pub(crate) struct Samples {
    random: Rng,
    writers: Vec<Writer>,
    /// Nothing is set or done that may leave a gap.
    is_lossless: bool,
    /// No other workload has messages that a purge or a quota could take.
    is_alone: bool,
    /// The chance of a write in each step, and the most samples in one.
    pace: (f64, usize),
    /// How much longer the last machine is cut off. Some runs begin so, in order that stores fill.
    outage_steps: usize,
    is_healed: bool,
}

fn name(at: usize) -> NodeName {
    PARSED_NAMES[at].clone()
}

/// Whether a note may be waiting for room in a queue that is now empty.
fn is_blocked(machine: &mut Machine) -> bool {
    let forward = machine.forward.clone();
    forward.iter().any(|forward| machine.forwarding(forward.to.as_str()).blocked.is_some())
}

fn random_forward(to: NodeName, is_lossless: bool, random: &mut Rng) -> Forward {
    let mut forward = Forward::default();
    forward.to = to;
    forward.interval_ms = [None, Some(0), Some(100), Some(1000), Some(5000)][random.usize(..5)];
    forward.message_bytes = [60, 300, 1500, 16 * 1024][random.usize(..4)];
    if !is_lossless {
        forward.expiration_ms = if random.u8(..3) == 0 { Some(random.u64(..4000)) } else { None };
        forward.backlog_max = if random.u8(..3) == 0 { Some(random.u64(1..12)) } else { None };
        forward.expire_type = [ExpireType::Beginning, ExpireType::End][random.usize(..2)];
        if cfg!(feature = "server") && random.u8(..3) == 0 {
            forward.storage = QueueStorage::Memory;
        }
    }
    forward
}

impl Workload for Samples {
    fn storm(&mut self, world: &mut World) {
        if let Some(left) = self.outage_steps.checked_sub(1) {
            let last = self.writers.len() - 1;
            let wires = world.wires.iter_mut().filter(|wire| wire.machines.contains(&last));
            wires.for_each(|wire| wire.plugged = left == 0);
            self.outage_steps = left;
        }
        let at = self.random.usize(..self.writers.len());
        if self.random.u8(..40) == 0 {
            self.operate(world, at);
        }
        if self.random.f64() < self.pace.0 {
            let at = if self.random.bool() { 0 } else { at };
            let size = self.random.usize(1..self.pace.1);
            self.compose(at, size);
            self.write(world, at);
        }
    }

    fn calm(&mut self, world: &mut World) -> bool {
        let is_first = !std::mem::replace(&mut self.is_healed, true);
        for at in 0..self.writers.len() {
            self.write(world, at);
            let machine = &mut world.machines[at];
            machine.database.iter_mut().for_each(|database| database.is_stalled = false);
            if is_first && self.is_alone {
                // Removing a peer leaves requests and other nodes' notes there.
                let purged = machine.commit(|node| node.purge_queue(&address(DEAD_LETTERS)));
                assert!(purged.expect("the storage is healed") == 0 || !self.is_lossless);
            }
            // With no interval, the last samples would be pending for good.
            if machine.forward.iter().any(|forward| forward.interval_ms.is_none()) {
                let result = machine.commit(|node| node.flush_history());
                assert!(matches!(result, Ok(()) | Err(Error::StoreFull | Error::PeerFull)));
            }
        }
        self.writers.iter().all(|writer| writer.unanswered.is_empty())
            && world.machines.iter_mut().all(Machine::is_history_idle)
            && !world.machines.iter_mut().any(is_blocked)
    }

    fn check(&mut self, world: &mut World) {
        world.tally.add("runs in which no gap is allowed", self.is_lossless);
        for (source, writer) in self.writers.iter().enumerate() {
            let reached = self.reached_from(world, source);
            for (at, machine) in world.machines.iter().enumerate() {
                let Some(database) = &machine.database else { continue };
                let context = format!("from {} at {}", NAMES[source], NAMES[at]);
                assert!(!self.is_lossless || database.gaps.is_empty(), "{context}: a gap");
                for held in database.readings(NAMES[source]) {
                    let written = writer.written.get(&(held.time, held.point.clone()));
                    let is_real = written.is_some_and(|readings| readings.contains(&held));
                    assert!(is_real, "{context}: nobody wrote {held:?}");
                }
                if !reached.contains(&at) {
                    continue;
                }
                for ((time, point), all) in &writer.written {
                    let held = database.get(NAMES[source], point, *time);
                    if held != all.last() {
                        let is_covered = database.gaps.iter().any(|gap| gap.covers(*time));
                        assert!(at != source && is_covered, "{context}: {held:?} for {all:?}");
                        world.tally.add("samples that became a gap", true);
                    }
                }
            }
        }
    }
}

impl Samples {
    pub fn new(world: &mut World, mut random: Rng, steps: usize, is_alone: bool) -> Self {
        let count = world.machines.len();
        let is_lossless = random.u8(..5) < 2;
        // Full stores that pass history on in a circle would wait for each other, so those have room.
        let has_cycles = random.u8(..3) == 0;
        for (at, machine) in world.machines.iter_mut().enumerate() {
            if has_cycles && count > 2 {
                machine.hardware = Hardware::Disk(Disk::new(random.u64(..), 8192, 400));
            }
            for to in (0..count).filter(|to| *to > at || has_cycles && *to != at) {
                if random.u8(..3) != 0 || (at, to) == (0, count - 1) && machine.forward.is_empty() {
                    machine.forward.push(random_forward(name(to), is_lossless, &mut random));
                }
            }
            #[cfg(feature = "server")]
            if !is_lossless {
                machine.limits.express = 64 * 1024;
            }
            if machine.forward.is_empty() || random.u8(..3) != 0 {
                machine.database = Some(Database::default());
            }
            #[cfg(feature = "server")]
            {
                machine.config.peer_bandwidth =
                    if random.u8(..6) == 0 { Some(random.u32(2000..20_000)) } else { None };
            }
            #[cfg(feature = "server")]
            if is_alone && random.u8(..6) == 0 {
                let quota = &mut machine.config.peer_quota;
                quota.messages = Some(random.u64(1..20));
                quota.overflow = postroad_core::Overflow::DropOldest;
            }
        }
        let writers = (0..count).map(|_| Writer::default()).collect();
        let pace = [(0.9, 60), (0.5, 12), (0.1, 4), (0.2, 6), (0.2, 12), (0.3, 4)]
            [random.usize(..if is_alone { 3 } else { 6 })];
        let outage_steps =
            steps * [3, 6].get(random.usize(..if is_alone { 4 } else { 12 })).unwrap_or(&0) / 7;
        Self { random, writers, is_lossless, is_alone, pace, outage_steps, is_healed: false }
    }

    /// Makes up a write, in which some samples are late and replace earlier ones.
    fn compose(&mut self, at: usize, size: usize) {
        let writer = &mut self.writers[at];
        let random = &mut self.random;
        if !writer.unanswered.is_empty() {
            return;
        }
        for _ in 0..size {
            writer.clock += i64::from(random.u8(..3) == 0);
            let back = if random.u8(..40) == 0 { random.i64(0..200) } else { 0 };
            let point = random.usize(..POINTS.len());
            let value = match point {
                0 => Held::Float(random.u64(..)),
                1 | 2 => Held::Float((f64::from(random.u16(..)) / 100.0).to_bits()),
                3 => Held::Integer(random.i64(..)),
                4 => Held::Boolean(random.bool()),
                _ => Held::Text(["on", "off", "tripped"][random.usize(..3)].into()),
            };
            let time = (1_700_000_000 + writer.clock - back) * SECOND;
            let quality = u32::from(random.u8(..20) == 0) << 31;
            writer.unanswered.push(Reading { quality, ..Reading::new(POINTS[point], time, value) });
        }
    }

    fn write(&mut self, world: &mut World, at: usize) {
        let writer = &mut self.writers[at];
        let machine = &mut world.machines[at];
        if writer.unanswered.is_empty() || !machine.is_running() {
            return;
        }
        let mut options = RecordOptions::default();
        options.sequence = Some(Sequence { producer: PRODUCER, number: writer.accepted + 1 });
        let result = machine.record_with(&options, &writer.unanswered);
        if result == Err(Error::StoreFull) {
            world.tally.add("writes refused by a full store", true);
        } else if world.survive(at, result).is_some() {
            writer.accepted += 1;
            world.tally.add("samples", writer.unanswered.len() as u64);
            for reading in writer.unanswered.drain(..) {
                let key = (reading.time, reading.point.clone());
                writer.written.entry(key).or_default().push(reading);
            }
        }
    }

    /// Does one of the things that an operator or a host may.
    fn operate(&mut self, world: &mut World, at: usize) {
        let machine = &mut world.machines[at];
        let random = &mut self.random;
        if !machine.is_running() {
            return;
        }
        let to = random.choice(&machine.forward).map(|forward| forward.to.clone());
        let from = (1_700_000_000 + random.i64(0..=self.writers[at].clock)) * SECOND;
        let range = Extent::between(from, from + 20 * SECOND);
        let result = match (random.u8(..10), to) {
            (0, Some(to)) if !self.is_lossless => machine.commit(|node| node.purge_history(&to)),
            (1, Some(to)) => machine.commit(|node| node.resend_history(&to, range)),
            (2, _) if at > 0 => machine.commit(|node| node.request_history(&name(0), range)),
            (3, _) => machine.commit(|node| node.flush_history()),
            (4, _) => {
                let followed = machine.with(|node| node.history_followed());
                machine.database.iter_mut().for_each(|database| database.position = followed);
                Ok(())
            }
            // What a relay holds for others leaves no gap, so only the first machine does this.
            (5, _) if cfg!(feature = "server") && at == 0 && self.is_alone && !self.is_lossless => {
                let is_removal = random.bool();
                machine.commit(|node| match node.find_peer(&name(1)) {
                    Ok(peer) if is_removal => node.remove_peer(peer),
                    Ok(peer) => node.purge_peer(peer),
                    Err(_) => Ok(()),
                })
            }
            (6, _) => {
                machine
                    .database
                    .iter_mut()
                    .for_each(|database| database.is_stalled = !database.is_stalled);
                Ok(())
            }
            (7, _) => {
                for forward in &mut machine.forward {
                    *forward = random_forward(forward.to.clone(), self.is_lossless, random);
                }
                machine.shut_down()
            }
            _ => machine.shut_down(),
        };
        if !matches!(result, Err(Error::StoreFull | Error::PeerFull)) {
            world.survive(at, result);
        }
    }

    /// The machines that a source's samples should reach, itself included.
    fn reached_from(&self, world: &World, source: usize) -> Vec<usize> {
        let mut reached = vec![source];
        while let Some(next) = (0..self.writers.len()).find(|to| {
            let mut forward = reached.iter().flat_map(|at| &world.machines[*at].forward);
            !reached.contains(to) && forward.any(|forward| forward.to == name(*to))
        }) {
            reached.push(next);
        }
        reached
    }
}
