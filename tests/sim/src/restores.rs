//! A site that sends orders and samples to a hub, perhaps through a relay, and is sent commands.
//! The hub and the relay are restored from random backups, and a replaced hub sometimes comes back.
//!
//! A machine's programs are backed up and restored with it. So what a consumer took after the
//! backup is lost with the store, and must come again or be counted.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use postroad_core::history::Forward;
use postroad_core::{
    Delivery, Error, Loss, MessageId, Node, PeerId, Priority, Reason, SendOptions, WallTime,
};

use crate::run::Workload;
use crate::storm::{NAMES, PARSED_NAMES, TIME_OF_DAY};
use crate::{Backup, Database, Disk, Hardware, Held, Machine, Reading, World, address, upload};

const SITE: usize = 0;
const QUEUE: &str = "inbox";
const DEAD_LETTERS: &str = "system$;deadletter";
const POINT: &str = "P";
/// Longer than any run, with all the jumps of its clocks.
const LONG_WINDOW_MS: u64 = 2 * 24 * 3_600_000;

const CALM_STEPS: usize = 40;

/// The messages among which order holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Flow {
    from: usize,
    /// How often the sender's store had been replaced. Two copies of it have no order between them.
    replacements: usize,
    priority: u8,
}

/// A message, as its sender made it.
struct Sent {
    flow: Flow,
    body: Vec<u8>,
    has_lifetime: bool,
    /// The id under which any consumer has had the message.
    delivered_as: Option<MessageId>,
}

/// What one machine's programs know. Messages go by their place in the list of all that were sent.
#[derive(Clone, Default)]
struct Programs {
    accepted: BTreeSet<usize>,
    taken: BTreeSet<usize>,
    /// The last message of each flow that was taken.
    latest: BTreeMap<Flow, usize>,
    dead: BTreeSet<usize>,
}

pub(crate) struct Restores {
    random: Rng,
    sent: Vec<Sent>,
    programs: Vec<Programs>,
    backups: Vec<Vec<(Backup, Programs)>>,
    /// The hub that the last restore replaced, or the restored one while that other has its place.
    other_hub: Option<(Backup, Programs)>,
    is_old_hub_back: bool,
    hub_replacements: usize,
    /// The times of the samples that the site has accepted.
    samples: Vec<i64>,
    /// Every machine has the room and the window to keep all that it delivers.
    keeps_all: bool,
    is_relay_restored: bool,
    /// For how many steps in a row there has been nothing to do.
    calm_steps: usize,
}

fn peers(node: &Node) -> Vec<PeerId> {
    std::iter::successors(node.next_peer(None), |peer| node.next_peer(Some(*peer))).collect()
}

/// What a machine says that a neighbour has lost, and that it has missed of that neighbour's.
fn losses(machine: &mut Machine, neighbour: usize) -> (u64, u64) {
    let count = |loss: Option<Loss>| loss.map_or(0, |loss| loss.messages);
    machine.with(|node| {
        let Ok(peer) = node.find_peer(&PARSED_NAMES[neighbour]) else { return (0, 0) };
        let status = node.retry(|node| node.peer_status(peer).map(|peer| (peer.lost, peer.missed)));
        let (lost, missed) = status.expect("the storage is healed");
        (count(lost), count(missed))
    })
}

impl Restores {
    pub fn new(world: &mut World, mut random: Rng) -> Self {
        let hub = world.machines.len() - 1;
        let keeps_all = random.bool();
        world.has_restores = true;
        for (at, machine) in world.machines.iter_mut().enumerate() {
            if keeps_all || at != SITE {
                let files = if keeps_all { 400 } else { random.u32(6..40) };
                machine.hardware = Hardware::Disk(Disk::new(random.u64(..), 8192, files));
                machine.limits.index = 1024;
            }
            if at != SITE && random.u8(..8) != 0 {
                machine.set_wall(WallTime::Trusted(TIME_OF_DAY));
            }
            machine.limits.spans = [4, 8, 200][random.usize(..3)];
            let limits = &mut machine.config.replay;
            limits.window_ms = [0, 300, 2000, LONG_WINDOW_MS][random.usize(..4)];
            limits.bytes = [2000, 20_000, u64::MAX][random.usize(..3)];
            if keeps_all {
                limits.window_ms = LONG_WINDOW_MS;
                limits.bytes = u64::MAX;
            }
        }
        let mut forward = Forward::default();
        forward.to = PARSED_NAMES[hub].clone();
        forward.interval_ms = Some([0, 100][random.usize(..2)]);
        world.machines[SITE].forward = vec![forward];
        world.machines[SITE].database = random.bool().then(Database::default);
        world.machines[hub].database = Some(Database::default());
        Self {
            random,
            sent: Vec::new(),
            programs: vec![Programs::default(); hub + 1],
            backups: (0..=hub).map(|_| Vec::new()).collect(),
            other_hub: None,
            is_old_hub_back: false,
            hub_replacements: 0,
            samples: Vec::new(),
            keeps_all,
            is_relay_restored: false,
            calm_steps: 0,
        }
    }

    fn hub(&self) -> usize {
        self.programs.len() - 1
    }

    fn send(&mut self, world: &mut World, from: usize) {
        let number = self.sent.len();
        let to = address(&format!("{}/{QUEUE}", NAMES[self.hub() - from]));
        let level = [3, 3, 6][self.random.usize(..3)];
        let mut options = SendOptions::default();
        options.priority = Priority::new(level).expect("a priority");
        options.time_to_live_ms = (self.random.u8(..24) == 0).then(|| self.random.u64(100..3000));
        let bytes = [8, 40, 300, 1500][self.random.usize(..4)];
        let body: Vec<u8> = number.to_le_bytes().into_iter().cycle().take(bytes).collect();
        let way = self.random.u8(..6);
        let result = world.machines[from].with(|node| {
            match way {
                0 => upload(node, &to, &options, &body, 100)?,
                1 => send_in_transaction(node, &to, options, &body)?,
                _ => node.retry(|node| node.send(&to, &options, &body))?,
            }
            node.commit()
        });
        let has_lifetime = options.time_to_live_ms.is_some();
        let replacements = if from == SITE { 0 } else { self.hub_replacements };
        let flow = Flow { from, replacements, priority: level };
        self.sent.push(Sent { flow, body, has_lifetime, delivered_as: None });
        if matches!(result, Err(Error::StoreFull | Error::Superseded | Error::Limit(_))) {
            return;
        }
        if world.survive(from, result).is_some() {
            self.programs[from].accepted.insert(number);
            world.tally.add("messages", true);
        }
    }

    fn record(&mut self, world: &mut World) {
        // Some samples are late, so that the times of a lost message cannot be guessed.
        let step = self.samples.len() as i64 + 1;
        let time = if self.random.u8(..10) == 0 { -step } else { step };
        let result = world.machines[SITE].record(&[Reading::new(POINT, time, Held::Integer(step))]);
        if result != Err(Error::StoreFull) && world.survive(SITE, result).is_some() {
            self.samples.push(time);
        }
    }

    /// Takes some messages from a queue, and says whether it is then empty.
    fn receive(&mut self, world: &mut World, at: usize, queue: &str, most: usize) -> bool {
        for _ in 0..most {
            let result = match world.machines[at].lease(queue) {
                Err(Error::StoreFull | Error::Superseded | Error::Limit(_)) => return false,
                result => result,
            };
            let Some(leased) = world.survive(at, result) else { return false };
            let Some((delivery, body)) = leased else { return true };
            self.take(world, at, &delivery, &body);
            let receipt = delivery.receipt();
            let result = world.machines[at].commit(|node| node.acknowledge(&receipt));
            if result == Err(Error::StoreFull) {
                world.machines[at].with(|node| node.release_all(Default::default()));
            } else if world.survive(at, result).is_none() {
                return false;
            }
        }
        false
    }

    fn take(&mut self, world: &mut World, at: usize, delivery: &Delivery, body: &[u8]) {
        let number = usize::from_le_bytes(*body.first_chunk().expect("a body has its number"));
        let sent = &mut self.sent[number];
        let programs = &mut self.programs[at];
        assert_eq!(body, sent.body, "message {number} has changed");
        if let Some(reason) = delivery.reason() {
            let is_held = reason == Reason::Restored && at != SITE;
            assert!(is_held || sent.has_lifetime, "message {number} died: {reason}");
            world.tally.add("messages held after a restore", is_held);
            programs.dead.insert(number);
            return;
        }
        if let Some(id) = sent.delivered_as.replace(delivery.id()) {
            assert_eq!(id, delivery.id(), "message {number} came again under another id");
            assert!(delivery.may_be_repeat(), "message {number} came again with no flag");
            world
                .tally
                .add("messages that came again after a restore", !programs.taken.contains(&number));
        }
        let latest = programs.latest.entry(sent.flow).or_default();
        // A restored relay is given again, and passes on again, what the far end has had.
        let is_first = programs.taken.insert(number) && !programs.dead.contains(&number);
        if is_first && !self.is_relay_restored {
            assert!(number >= *latest, "message {number} came after message {latest}");
        }
        *latest = number.max(*latest);
    }

    fn back_up(&mut self, world: &mut World, at: usize) {
        if world.machines[at].is_running() && !(at == self.hub() && self.is_old_hub_back) {
            let result = world.machines[at].back_up();
            if let Some(backup) = world.survive(at, result) {
                self.backups[at].push((backup, self.programs[at].clone()));
            }
        }
    }

    fn restore(&mut self, world: &mut World, at: usize) {
        let Some((backup, programs)) = self.random.choice(&self.backups[at]) else { return };
        let replaced = world.machines[at].restore(backup, Some(self.random.u64(..)));
        let replaced = (replaced, std::mem::replace(&mut self.programs[at], programs.clone()));
        if at == self.hub() {
            self.other_hub = Some(replaced);
            self.is_old_hub_back = false;
            self.hub_replacements += 1;
        } else {
            self.is_relay_restored = true;
        }
        world.tally.add(if at == self.hub() { "hubs restored" } else { "relays restored" }, true);
    }

    /// Has the replaced hub take the restored one's place on the network, or give that back.
    fn exchange_hubs(&mut self, world: &mut World) {
        let hub = self.hub();
        let Some((stored, programs)) = self.other_hub.take() else { return };
        if self.is_old_hub_back && world.machines[hub].is_running() {
            let is_superseded = world.machines[hub].with(|node| node.is_superseded());
            world.tally.add("replaced hubs that stood down", is_superseded);
        }
        let replaced = world.machines[hub].exchange(stored);
        self.other_hub = Some((replaced, std::mem::replace(&mut self.programs[hub], programs)));
        self.is_old_hub_back ^= true;
        self.hub_replacements += 1;
    }

    /// Does what an operator would for a restored node that was refused, since its clock made it seem
    /// the earlier incarnation. Says whether there was none.
    fn reinstate(&mut self, world: &mut World) -> bool {
        let is_superseded = |at: &usize| world.machines[*at].with(|node| node.is_superseded());
        let Some(at) = (0..=self.hub()).find(is_superseded) else { return true };
        assert_ne!(at, SITE, "the site was never restored");
        for machine in &mut world.machines {
            for peer in machine.with(|node| peers(node)) {
                machine.commit(|node| node.accept_peer(peer)).expect("the storage is healed");
            }
        }
        world.machines[at].with(|node| node.reinstate()).expect("the storage is healed");
        world.tally.add("nodes reinstated", true);
        false
    }

    /// Checks that all which `from` accepted is at the far end, is a dead letter, or is counted.
    fn check_messages(&self, world: &mut World, from: usize, is_complete: bool) {
        let to = self.hub() - from;
        let is_missing = |number: &&usize| {
            !self.programs[to].taken.contains(number)
                && self.programs.iter().all(|programs| !programs.dead.contains(number))
        };
        let missing: Vec<_> = self.programs[from].accepted.iter().filter(is_missing).collect();
        let mut counted = 0;
        for near in 0..self.hub() {
            let [sender, receiver] = if from == SITE { [near, near + 1] } else { [near + 1, near] };
            let (lost, _) = losses(&mut world.machines[sender], receiver);
            let (_, missed) = losses(&mut world.machines[receiver], sender);
            assert!(
                missed >= lost,
                "{} says {lost} are lost, and its peer {missed}",
                NAMES[sender]
            );
            // A sender that was restored has forgotten its own count.
            assert!(sender != SITE || lost >= missed, "the site has counted {lost} of {missed}");
            counted += missed;
        }
        assert!(
            missing.len() as u64 <= counted,
            "{counted} are counted, and {missing:?} are missing"
        );
        world.tally.add("messages lost and counted", missing.len() as u64);
        if is_complete {
            let unexplained: Vec<_> =
                missing.iter().filter(|at| !self.sent[***at].has_lifetime).collect();
            assert!(
                unexplained.is_empty(),
                "{unexplained:?} were inside the window, and are missing"
            );
            let may_expire = self.sent.iter().any(|sent| sent.has_lifetime);
            assert!(may_expire || counted == 0, "{counted} are counted, and none is lost");
        }
    }

    fn check_samples(&self, world: &mut World, is_complete: bool) {
        let database = world.machines[self.hub()].database().clone();
        for time in &self.samples {
            if database.get(NAMES[SITE], POINT, *time).is_none() {
                assert!(!is_complete, "sample {time} was inside the window, and is missing");
                let gap = database.gaps.iter().find(|gap| gap.covers(*time) && !gap.is_filled);
                assert!(gap.is_some(), "sample {time} is in no gap of {:?}", database.gaps);
                world.tally.add("samples that became a gap", true);
            }
        }
        world
            .tally
            .add("gaps filled after a restore", database.gaps.iter().any(|gap| gap.is_filled));
    }
}

fn send_in_transaction(
    node: &mut Node,
    to: &postroad_core::Address,
    mut options: SendOptions,
    body: &[u8],
) -> Result<(), Error> {
    let mut transaction = node.retry(|node| node.begin_transaction(postroad_core::Consumer(1)))?;
    options.transaction = Some(transaction);
    let sent = node.retry(|node| node.send(to, &options, body));
    let result =
        sent.and_then(|()| node.retry(|node| node.commit_transaction(&mut transaction, None)));
    result.inspect_err(|_| node.abort_transaction(transaction))
}

impl Workload for Restores {
    fn open(&mut self, world: &mut World) {
        for at in [SITE, self.hub()] {
            world.machines[at].create(QUEUE).expect("a new store has room");
        }
        (1..=self.hub()).for_each(|at| self.back_up(world, at));
    }

    fn storm(&mut self, world: &mut World) {
        let hub = self.hub();
        let at = self.random.usize(1..=hub);
        match self.random.u8(..100) {
            0..5 => self.back_up(world, at),
            5 | 6 => self.restore(world, at),
            7 | 8 => self.exchange_hubs(world),
            9..25 if self.is_old_hub_back => self.exchange_hubs(world),
            _ => {}
        }
        for _ in 0..self.random.u8(..3) {
            let from = if self.random.u8(..4) == 0 { hub } else { SITE };
            if world.machines[from].is_running() {
                self.send(world, from);
            }
        }
        if self.random.bool() && world.machines[SITE].is_running() {
            self.record(world);
        }
        let at = [SITE, hub][self.random.usize(..2)];
        if world.machines[at].is_running() {
            let most = self.random.usize(..6);
            self.receive(world, at, QUEUE, most);
        }
    }

    fn calm(&mut self, world: &mut World) -> bool {
        if self.is_old_hub_back {
            self.exchange_hubs(world);
            world.heal_machines();
        }
        let mut is_done = self.reinstate(world);
        for at in 0..=self.hub() {
            if at == SITE || at == self.hub() {
                is_done &= self.receive(world, at, QUEUE, 100);
            }
            is_done &= self.receive(world, at, DEAD_LETTERS, 100);
            // A session is what shows a restore, even when nothing waits to be sent.
            let neighbours = 1 + usize::from(at != SITE && at != self.hub());
            let is_up =
                |node: &mut Node, peer| node.peer_status(peer).is_ok_and(|peer| peer.is_connected);
            let up = world.machines[at]
                .with(|node| peers(node).into_iter().filter(|peer| is_up(node, *peer)).count());
            is_done &= up == neighbours && world.machines[at].is_history_idle();
        }
        // A session with a machine that has since been replaced may not have timed out yet.
        self.calm_steps = if is_done { self.calm_steps + 1 } else { 0 };
        self.calm_steps > CALM_STEPS
    }

    fn check(&mut self, world: &mut World) {
        let is_complete =
            self.keeps_all && world.machines.iter().all(|machine| !machine.has_been_full);
        world.tally.add("runs in which all must be replayed", is_complete);
        self.check_messages(world, SITE, is_complete);
        self.check_messages(world, self.hub(), is_complete);
        self.check_samples(world, is_complete);
        // Once the window has passed, the kept files must go.
        for machine in &mut world.machines {
            machine.wait(2 * LONG_WINDOW_MS);
            machine.settle().expect("the storage is healed");
        }
    }
}
