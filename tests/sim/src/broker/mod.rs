//! The broker of one node, with clients that prefetch, roll back, lack permissions and die.
//!
//! This module is the host: it runs the turns that a server's reactor does, and cuts the power in and
//! between their phases. [`client`] makes the requests, [`output`] stands for the sockets, and
//! [`model`] says what the clients have been promised.

mod client;
mod model;
mod output;

use std::time::{Duration, Instant};

use fastrand::Rng;
use postroad_broker::{AccessPolicy, Broker, RequestError, Settings};
use postroad_core::access::{Grants, Secret};
use postroad_core::{Error, Node};

use crate::{Disk, Hardware, Machine, Tally};
use client::{Clients, USERS};
use model::QUEUES;
use output::IN_TRANSIT_BYTES_MAX;

/// How many turns with no requests the broker may take to run out of things to do.
const CALM_TURNS_MAX: usize = 10_000;

/// Where in a turn the host's process ends, if it does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Crash {
    Never,
    BeforeCommit,
    AfterEmit,
}

struct Host {
    machine: Machine,
    broker: Broker,
    clients: Clients,
    /// The simulated time, which only [`Host::wait`] moves.
    now: Instant,
    random: Rng,
}

pub(crate) fn new_broker() -> Broker {
    let owner_token = Secret::generate(|| 0).digest();
    let access = AccessPolicy { owner_token, requires_tokens: false, is_insecure: false };
    let call_timeout = Duration::from_secs(5);
    Broker::new(Settings { access, in_transit_bytes_max: IN_TRANSIT_BYTES_MAX, call_timeout })
}

/// Runs the clients and the faults that a seed chooses, and panics if any promise is broken.
pub fn run_broker(seed: u64) -> Tally {
    let mut host = Host::new(seed);
    let crash_chance = [0.0, 0.03, 0.1][host.random.usize(..3)];
    for _ in 0..host.random.usize(40..160) {
        host.step(crash_chance);
    }
    // With no fault to come and every client gone, the queues must hold just what the model does.
    host.machine.hardware.power().restore();
    host.calm().expect("the storage works");
    host.machine.with(|node| host.clients.close_all(&mut host.broker.stage(node)));
    host.audit();
    host.clients.tally
}

impl Host {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed ^ 0x4252_4F4B);
        let disk = Disk::new(random.u64(..), 64 * 1024, 64);
        let mut machine = Machine::new("SIM.BROKER", Hardware::Disk(disk), random.u64(..));
        // The tables are large enough that no request is refused for want of room.
        machine.limits.leases = 2048;
        machine.limits.enlisted = 2048;
        machine.limits.attempts = 2048;
        machine.limits.transactions = 16;
        machine.limits.read_buffer = 4096;
        machine.start().expect("a new store mounts");
        for queue in QUEUES {
            machine.create(queue).expect("there is room for a queue");
        }
        for user in &USERS {
            let grants = Grants::new(user.grants).expect("the permissions are valid");
            let digest = user.token().secret.digest();
            let created =
                machine.commit(|node| node.set_user(user.name, Some(grants), Some(digest)));
            created.expect("there is room for a user");
        }
        let clients = Clients::new(random.fork());
        Self { machine, broker: new_broker(), clients, now: Instant::now(), random }
    }

    fn wait(&mut self, ms: u64) {
        self.machine.wait(ms);
        self.now += Duration::from_millis(ms);
    }

    fn step(&mut self, crash_chance: f64) {
        let mut crash = Crash::Never;
        if self.random.f64() < crash_chance {
            match self.random.u8(..3) {
                0 => crash = Crash::BeforeCommit,
                1 => crash = Crash::AfterEmit,
                _ => self.machine.hardware.power().fail_after(self.random.u64(..8)),
            }
        }
        let ms = self.random.u64(..20);
        self.wait(ms);
        let mut result = self.turn(true, crash).map(drop);
        if result.is_ok() && self.random.u8(..16) == 0 {
            result = self.calm();
        }
        if let Err(error) = result {
            assert_eq!(error, RequestError::StorageFailed);
            assert!(crash != Crash::Never || self.machine.hardware.power().is_off());
            self.restart();
        }
    }

    /// Runs one turn, and returns whether a host would need another at once.
    fn turn(&mut self, has_requests: bool, crash: Crash) -> Result<bool, RequestError> {
        let Self { machine, broker, clients, now, .. } = self;
        machine.with(|node: &mut Node| {
            let mut stage = broker.stage(node);
            clients.stage(&mut stage, *now, has_requests)?;
            if crash == Crash::BeforeCommit {
                return Err(Error::Storage.into());
            }
            let mut committed = stage.commit(*now, clients)?;
            committed.deliver(*now, clients)?;
            let needs_turn = clients.emit(&committed.emit());
            if crash == Crash::AfterEmit {
                return Err(Error::Storage.into());
            }
            Ok(node.work()? || needs_turn || broker.has_arrivals(node))
        })
    }

    /// Runs turns until a host would sleep, and checks that no client is then left waiting in vain.
    fn calm(&mut self) -> Result<(), RequestError> {
        for _ in 0..CALM_TURNS_MAX {
            if !self.turn(false, Crash::Never)? && !self.machine.disk().is_syncing() {
                self.clients.check_none_starves(self.now, self.broker.deadline());
                return Ok(());
            }
        }
        panic!("the broker never runs out of things to do");
    }

    fn restart(&mut self) {
        self.clients.tally.add("power cuts under a broker", 1u8);
        self.machine.reboot();
        self.broker = new_broker();
        self.machine.with(|node| self.clients.lose_all(node));
        self.audit();
    }

    /// Compares the queues with the model, while no client is connected.
    fn audit(&mut self) {
        self.machine.settle().expect("the storage works");
        let queues = QUEUES.map(|queue| self.machine.browse(queue));
        let dead_letters = self.machine.browse("system$;deadletter");
        self.clients.model.audit(&queues, &dead_letters, &mut self.clients.tally);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seeds must reach the corners, or passing them shows little.
    #[test]
    fn clients_that_prefetch_roll_back_and_die_are_kept_every_promise() {
        let mut total = Tally::default();
        for seed in 0..150 {
            println!("seed {seed}");
            total.absorb(&run_broker(seed));
        }
        for corner in [
            "power cuts under a broker",
            "clients that died",
            "clients that left properly",
            "sessions replaced",
            "requests that lacked a permission",
            "messages received",
            "messages received selectively",
            "messages pushed",
            "messages pushed with ack:auto",
            "messages released",
            "batches written in pieces",
            "receives that timed out",
            "subscriptions at their prefetch",
            "transactions committed by clients",
            "transactions rolled back",
            "answers rolled back",
            "commits settled after a power cut",
            "unread messages kept as dead letters",
        ] {
            assert!(total.get(corner) >= 5, "too few {corner}:\n{total}");
        }
        assert_eq!(run_broker(3), run_broker(3), "a seed replays exactly");
    }
}
