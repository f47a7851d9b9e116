//! Using the directory of a [`Mesh`], and a run of random faults with promotions and restores.

use std::collections::BTreeMap;

use postroad_core::Error;
use postroad_core::directory::{Change, Filter, Kind, Outcome, Refusal, Role, Ticket};

use crate::listing::{disagreement, listing};
use crate::{Listing, Mesh, Tally, Topic, address};

impl Mesh {
    /// A PEC and `sites - 1` more PSCs, named `S0.PSC` and so on, each with this many public queues.
    pub fn with_sites(seed: u64, sites: usize, queues: usize) -> Self {
        let mut mesh = Self::new(seed, sites + 8, sites * (queues + 4) * 5 / 4 + 200);
        mesh.add_sites(sites);
        for (at, queue) in (0..sites).flat_map(|at| (0..queues).map(move |queue| (at, queue))) {
            mesh.publish(at, &format!("queue{queue}"), "").expect("there is room for it");
        }
        mesh
    }

    /// Adds those PSCs to an empty mesh.
    pub fn add_sites(&mut self, sites: usize) {
        for site in 0..sites {
            let role = if site == 0 { Role::Pec } else { Role::Psc };
            self.add(&format!("S{site}.PSC"), role, if site > 0 { Some(0) } else { None }, false);
        }
    }

    /// Creates a public queue, or changes its label.
    pub fn publish(&mut self, at: usize, queue: &str, label: &str) -> Result<(), Error> {
        self.wake(at).publish(queue, label)
    }

    /// Deletes a queue.
    pub fn withdraw(&mut self, at: usize, queue: &str) -> Result<u64, Error> {
        self.wake(at).commit(|node| node.delete_queue(&address(queue)))
    }

    /// Asks for a change, and waits for the outcome. There is none if the machine crashes.
    pub fn change(&mut self, at: usize, change: Change) -> Option<Outcome> {
        let ticket = self.wake(at).with(|node| node.request_change(&change));
        self.outcome(at, ticket.expect("there is room for the request"))
    }

    /// Makes a look-up at a node, and waits for the outcome.
    pub fn look_up(&mut self, at: usize, filter: &Filter) -> Option<Outcome> {
        let ticket = self.wake(at).with(|node| node.look_up(filter));
        self.outcome(at, ticket.expect("there is room for the request"))
    }

    fn outcome(&mut self, at: usize, ticket: Ticket) -> Option<Outcome> {
        for _ in 0..600 {
            self.run_for(50);
            let machine = Some(&mut self.machines[at]).filter(|machine| machine.is_running())?;
            if let Some((ended, outcome)) = machine.with(|node| node.next_outcome()) {
                assert_eq!(ended, ticket);
                return Some(outcome);
            }
        }
        panic!("a request on machine {at} did not end");
    }

    /// What a machine has of the directory.
    pub fn listing(&mut self, at: usize) -> Listing {
        self.machines[at].with(|node| listing(node))
    }

    /// The names of the objects of one kind that it has.
    pub fn names(&mut self, at: usize, kind: Kind) -> Vec<String> {
        self.listing(at).into_keys().filter(|key| key.0 == kind).map(|key| key.1).collect()
    }

    /// What it is now.
    pub fn role(&mut self, at: usize) -> Role {
        self.machines[at].role()
    }

    /// The first thing that is wrong, unless all controllers that are running have the same
    /// objects, and those are true of all nodes that are running.
    pub fn disagreement(&mut self) -> Option<String> {
        disagreement(&mut self.machines)
    }

    /// Each machine's part in the directory, for a failure's report.
    fn describe(&mut self) -> String {
        let each = self.machines.iter_mut().filter(|machine| machine.is_running());
        each.map(|machine| {
            machine.with(|node| format!("\n{}: {:?}", node.name(), node.directory_status()))
        })
        .collect()
    }

    /// Runs until there is no disagreement, and returns how long that took. Panics after `limit_ms`.
    #[track_caller]
    pub fn converge(&mut self, limit_ms: u64) -> u64 {
        let start = self.now();
        while let Some(cause) = self.disagreement() {
            assert!(self.now() - start < limit_ms, "after {limit_ms} ms, {cause}");
            self.run_for((limit_ms / 100).max(100).min(start + limit_ms - self.now()));
        }
        self.now() - start
    }
}

/// Changes a small enterprise at random through every fault, heals it, and checks that it converges
/// within two hello periods. It panics if not.
pub fn run_enterprise(seed: u64) -> Tally {
    let mut mesh = Mesh::new(seed, 12, 400);
    let mut tally = Tally::default();
    mesh.settings.hello_ms = 60_000;
    mesh.settings.purge_ms = mesh.random.u64(1..200_000);
    mesh.add_sites(3);
    for (name, role, psc) in [
        ("S0.B", Role::Bsc, 0),
        ("S1.B", Role::Bsc, 1),
        ("S1.M", Role::Member, 1),
        ("NAT.M", Role::Member, 0),
    ] {
        mesh.add(name, role, Some(psc), name == "NAT.M");
    }
    mesh.converge(120_000);
    // Whether each user exists, where that is certain.
    let mut users = BTreeMap::new();
    let mut backups = BTreeMap::new();
    let is_rough = mesh.random.bool();
    let mut is_history_kept = true;
    for step in 0..150 {
        let at = mesh.random.usize(..mesh.machines.len());
        let name = format!("n{}", mesh.random.u8(..24));
        if !mesh.machines[at].is_running() {
            mesh.start(at);
        }
        let mut result = Ok(());
        match mesh.random.u8(..32) {
            0..12 => {
                result = mesh.publish(at, &name, &format!("{step:0>width$}", width = step % 120))
            }
            12..17 => result = mesh.withdraw(at, &name).map(drop),
            17..21 => {
                let is_new = mesh.random.bool();
                let change = if is_new {
                    Change::Create(Kind::User, &name, &[])
                } else {
                    Change::Delete(Kind::User, &name)
                };
                match mesh.change(at, change).map(|changed| changed.result) {
                    Some(Err(Refusal::Unreachable)) => {
                        tally.add("changes whose owner was away", true)
                    }
                    Some(Ok(()) | Err(Refusal::Exists | Refusal::NotFound)) => {
                        tally.add("changes to users", true);
                        users.insert(name, is_new);
                    }
                    _ => _ = users.remove(&name),
                }
            }
            21 | 22 => mesh.crash(at),
            23 | 24 => mesh.machines[at].hardware.power().fail_after(mesh.random.u64(..30)),
            25 | 26 => {
                let sides = mesh.random.u8(..);
                mesh.divide(|at| sides >> at & 1);
            }
            27 => mesh.divide(|_| 0),
            28 => mesh.loss = [0.0, 0.3, 0.6][mesh.random.usize(..3)],
            29 => _ = backups.insert(at, mesh.machines[at].hardware.copy()),
            30 if is_rough && backups.contains_key(&at) => {
                mesh.crash(at);
                mesh.machines[at].hardware = backups[&at].copy();
                is_history_kept = false;
                tally.add("restores", true);
            }
            31 if is_rough => {
                let promoted = mesh.wake(at).commit(|node| node.promote());
                tally.add("promotions", promoted == Ok(Ok(())));
                is_history_kept &= promoted == Ok(Err(Refusal::NotBackup));
                result = promoted.map(drop);
            }
            _ => {}
        }
        match result {
            Ok(()) | Err(Error::UnknownQueue) => {}
            Err(Error::Storage) => mesh.crash(at),
            Err(error) => panic!("machine {at} failed: {error:?}"),
        }
        let pause_ms = [0, 200, 3000, 20_000][mesh.random.usize(..4)];
        mesh.run_for(pause_ms);
    }
    mesh.heal();
    mesh.run_for(2 * mesh.settings.hello_ms);
    assert_eq!(mesh.disagreement(), None, "{}", mesh.describe());
    let roles: Vec<_> = (0..mesh.machines.len()).map(|at| mesh.role(at)).collect();
    assert_eq!(
        [Role::Pec, Role::Psc].map(|role| roles.iter().filter(|actual| **actual == role).count()),
        [1, 2]
    );
    let listed = mesh.names(0, Kind::User);
    assert!(
        !is_history_kept || users.iter().all(|(name, exists)| listed.contains(name) == *exists),
        "{users:?} {listed:?}"
    );
    tally
        .add("reloads", mesh.sent.iter().filter(|sent| sent.topic == Topic::RELOAD).count() as u64);
    mesh.machines.iter().for_each(|machine| tally.add("power cuts", machine.power_cuts));
    tally.add("runs of an enterprise", true);
    tally
}
