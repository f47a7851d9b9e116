//! A directory on a chain of machines, in which public queues and users come and go.

use std::collections::BTreeMap;

use fastrand::Rng;
use postroad_core::directory::{Change, Kind, Refusal, Role, Ticket};
use postroad_core::{Error, Limit};

use crate::listing::{disagreement, listing};
use crate::run::Workload;
use crate::storm::{NAMES, PARSED_NAMES};
use crate::{Hardware, World, address};

const HELLO_MS: u64 = 4000;
/// How long it may take to agree once all is healed: for links to time out, and then some hellos.
const AGREEMENT_MS_MAX: u64 = 120_000;

/// A change to a user, until its outcome is known.
struct Asked {
    at: usize,
    start: u64,
    ticket: Ticket,
    name: String,
    exists: bool,
}

pub(crate) struct Publishers {
    random: Rng,
    /// The machines that take part.
    members: Vec<usize>,
    pec: Option<usize>,
    asked: Option<Asked>,
    /// Whether each user exists. `None` is for good, as a change that had no answer may yet be made.
    users: BTreeMap<String, Option<bool>>,
    healed_at: Option<u64>,
    agrees: bool,
}

impl Publishers {
    pub fn new(world: &mut World, mut random: Rng) -> Self {
        // A flash takes no part. Each node must be next to its controller, and each PSC to the others.
        let has_disk = |at: &usize| matches!(world.machines[*at].hardware, Hardware::Disk(_));
        let mut members: Vec<_> = (0..world.machines.len()).filter(has_disk).collect();
        if members == [0, 2] {
            members.remove(0);
        }
        let pec = random.choice(members.iter().copied());
        for (at, pec) in members.iter().filter_map(|at| Some((*at, pec?))) {
            let machine = &mut world.machines[at];
            let controller = if at < pec { at + 1 } else { at.saturating_sub(1) };
            let role = match at {
                _ if at == pec => Role::Pec,
                1 if members.len() == 3 => Role::Psc,
                0 | 2 if members.len() == 3 && (at, pec) != (2, 1) => {
                    [Role::Member, Role::Bsc][random.usize(..2)]
                }
                _ => [Role::Member, Role::Bsc, Role::Psc][random.usize(..3)],
            };
            let limits = &mut machine.limits;
            limits.objects = 64;
            limits.partitions = 4;
            limits.requests = 6;
            limits.outbox = 6;
            let settings = &mut machine.config.directory;
            settings.role = Some(role);
            settings.site = ["WELL", "GATE", "HUB"][at];
            settings.address = NAMES[at];
            settings.controller = if at != pec { Some(&PARSED_NAMES[controller]) } else { None };
            settings.hello_ms = HELLO_MS;
            settings.gather_ms = [50, 150];
            settings.purge_ms = random.u64(1..10_000);
        }
        Self {
            random,
            members,
            pec,
            asked: None,
            users: BTreeMap::new(),
            healed_at: None,
            agrees: false,
        }
    }

    fn change_user(&mut self, world: &mut World, at: usize) -> Result<(), Error> {
        let name = format!("user{}", self.random.u8(..4));
        let exists = self.random.u8(..3) != 0;
        let change = if exists {
            Change::Create(Kind::User, &name, &[])
        } else {
            Change::Delete(Kind::User, &name)
        };
        let machine = &mut world.machines[at];
        let ticket = machine.with(|node| node.retry(|node| node.request_change(&change)))?;
        self.asked = Some(Asked { at, start: machine.starts, ticket, name, exists });
        Ok(())
    }

    fn take_outcome(&mut self, world: &mut World) {
        let Some(Asked { at, start, ticket, .. }) = self.asked else { return };
        let machine = &mut world.machines[at];
        let mut is_done = false;
        if machine.is_running() && machine.starts == start {
            let Some((ended, outcome)) = machine.with(|node| node.next_outcome()) else { return };
            assert_eq!(ended, ticket);
            let committed = machine.with(|node| node.commit());
            is_done = world.survive(at, committed).is_some()
                && matches!(outcome.result, Ok(()) | Err(Refusal::Exists | Refusal::NotFound));
        }
        let Asked { name, exists, .. } = self.asked.take().expect("it has just been seen");
        let known = self.users.entry(name).or_insert(Some(exists));
        *known = if is_done && known.is_some() { Some(exists) } else { None };
        world.tally.add("changes to users", is_done);
    }
}

impl Workload for Publishers {
    fn storm(&mut self, world: &mut World) {
        self.take_outcome(world);
        let Some(&at) = self.random.choice(&self.members) else { return };
        if !world.machines[at].is_running() {
            return;
        }
        let queue = format!("public{}", self.random.u8(..3));
        let result = match self.random.u8(..16) {
            0..3 => {
                let label = self.random.u16(..).to_string();
                let result = world.machines[at].publish(&queue, &label);
                world.tally.add("changes to public queues", result.is_ok());
                result
            }
            3 => world.machines[at].commit(|node| node.delete_queue(&address(&queue))).map(drop),
            4 | 5 if self.asked.is_none() => self.change_user(world, at),
            _ => Ok(()),
        };
        if !matches!(result, Err(Error::UnknownQueue | Error::Limit(Limit::Requests))) {
            world.survive(at, result);
        }
    }

    fn calm(&mut self, world: &mut World) -> bool {
        self.take_outcome(world);
        let calm_ms = world.now() - *self.healed_at.get_or_insert(world.now());
        // Comparing all is dear, so it is not done in every step.
        if !self.agrees && self.asked.is_none() && calm_ms.is_multiple_of(200) {
            let cause = disagreement(&mut world.machines);
            assert!(cause.is_none() || calm_ms < AGREEMENT_MS_MAX, "{cause:?}");
            self.agrees = cause.is_none();
        }
        self.agrees
    }

    fn check(&mut self, world: &mut World) {
        // A change that had no answer may have been on its way when they last agreed.
        world.run_until(AGREEMENT_MS_MAX, |world| disagreement(&mut world.machines).is_none());
        let Some(pec) = self.pec else { return };
        let listed = world.machines[pec].with(|node| listing(node));
        for (name, exists) in &self.users {
            let is_listed = listed.contains_key(&(Kind::User, name.clone()));
            assert!(
                exists.is_none_or(|exists| exists == is_listed),
                "{name} is listed: {is_listed}"
            );
        }
    }
}
