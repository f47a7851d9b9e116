//! One seed's run of applications that use transactions, journals, notices, retries, quotas that
//! drop, and express messages, through the same faults as [`run`](crate::run).
//!
//! Each of two machines takes jobs from its queue in transactions, and makes new jobs for both.
//! Beside that, the first sends the second a stream that may be dropped and one that is express.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use postroad_core::{
    Attributes, Consumer, Error, Limit, MessageId, Notice, Overflow, Priority, QueueOptions,
    Reason, SendOptions, Sequence, Transaction,
};

use crate::random::upload;
use crate::storm::NAMES;
use crate::{World, address};

const STORMY_STEPS: usize = 1200;
const CALM_STEPS_MAX: usize = 50_000;
const DELIVERIES_MAX: u32 = 3;
const DEAD_LETTERS: &str = "system$;deadletter";
const RING_PRODUCER: u64 = 100;

/// What a run did. The same seed gives the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Workflow {
    /// Transactions that committed.
    pub committed: u64,
    /// Those of them whose outcome was learnt only after a restart.
    pub committed_unseen: u64,
    /// Jobs that became dead letters.
    pub dead_letters: u64,
    /// Notices that arrived.
    pub notices: u64,
    /// Messages that a quota dropped.
    pub dropped: u64,
    /// Times that some of those were seen to be in doubt.
    pub doubts: u64,
    /// Express messages that arrived.
    pub express: u64,
}

/// A machine's transaction, until its outcome is known.
struct Pending {
    /// `None` once its machine has stopped.
    transaction: Option<Transaction>,
    start: u64,
    number: u64,
    sent: Vec<MessageId>,
    received: Vec<MessageId>,
}

#[derive(Default)]
struct Job {
    to: usize,
    committed: bool,
    /// It was received by a transaction that committed, or taken from the dead letters.
    done: bool,
    dead: bool,
    journalled: bool,
    notices: BTreeSet<bool>,
}

struct Run {
    world: World,
    random: Rng,
    pending: [Option<Pending>; 2],
    jobs: BTreeMap<MessageId, Job>,
    numbers: u64,
    /// For each stream, the last message that was taken.
    taken: BTreeMap<&'static str, u64>,
    outcome: Workflow,
}

/// Runs one seed, and panics if any promise is broken.
pub fn run_workflow(seed: u64) -> Workflow {
    let mut run = Run::new(seed);
    for _ in 0..STORMY_STEPS {
        if run.random.u8(..25) == 0 {
            run.world.inject_fault();
        }
        let (at, choice) = (run.random.usize(..2), run.random.u8(..10));
        run.on(at, |run| match choice {
            0..=4 => run.transact(at, true),
            5..=6 if at == 0 => run.stream(),
            _ => run.collect(at).map(drop),
        });
        run.world.restart_some(0.1);
        run.world.step(run.random.u64(..40));
    }
    run.world.heal();
    run.drain();
    run.check();
    run.world.check_reports();
    run.outcome
}

fn body(number: u64) -> Vec<u8> {
    let mut random = Rng::with_seed(number);
    let mut body = vec![0; 8 + random.usize(..[20, 20, 900][number as usize % 3])];
    random.fill(&mut body);
    body[..8].copy_from_slice(&number.to_le_bytes());
    body
}

fn number_in(bytes: &[u8]) -> u64 {
    let number = u64::from_le_bytes(bytes[..8].try_into().expect("8 bytes"));
    assert!(bytes == body(number), "message {number} has wrong bytes");
    number
}

fn is_refusal(error: Error) -> bool {
    use Limit::{Enlisted, Leases};
    matches!(error, Error::StoreFull | Error::QueueFull | Error::Limit(Leases | Enlisted))
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(!seed);
        let mut world = World::random(seed, 2, &mut random);
        for machine in &mut world.machines {
            let mut jobs = QueueOptions::default();
            (jobs.journal, jobs.deliveries_max) = (true, Some(DELIVERIES_MAX));
            (jobs.retry_delay_ms, jobs.quota.messages) = (random.u64(..2) * 300, Some(60));
            machine.makes_copies = true;
            machine.create_with("jobs", jobs).expect("there is room");
            for queue in ["notices", "ring", "express"] {
                machine.create(queue).expect("there is room");
            }
        }
        let mut ring = QueueOptions::default();
        ring.quota.messages = Some(random.u64(1..12));
        ring.quota.overflow =
            if random.bool() { Overflow::DropOldest } else { Overflow::DropNewest };
        let to = address(&format!("{}/ring", NAMES[1]));
        world.machines[0].commit(|node| node.configure_queue(&to, ring)).expect("there is room");
        let (jobs, taken) = (BTreeMap::new(), BTreeMap::new());
        Self {
            world,
            random,
            pending: [None, None],
            jobs,
            numbers: 0,
            taken,
            outcome: Workflow::default(),
        }
    }

    /// Acts on a machine if it is running, having first found out what its last restart did.
    fn on(&mut self, at: usize, action: impl FnOnce(&mut Self) -> Result<(), Error>) {
        let machine = &mut self.world.machines[at];
        if !machine.is_running() {
            return;
        }
        machine.check_ledger();
        if let Some(pending) = self.pending[at].take_if(|it| it.start != machine.starts) {
            let committed = machine.with(|node| node.last_sent(at as u64)) == pending.number;
            assert!(
                !committed || pending.transaction.is_none(),
                "a restart committed a transaction"
            );
            self.outcome.committed_unseen += u64::from(committed);
            self.conclude(pending, committed);
        }
        let result =
            action(self).or_else(|error| if is_refusal(error) { Ok(()) } else { Err(error) });
        self.world.survive(at, result);
    }

    fn conclude(&mut self, pending: Pending, committed: bool) {
        self.outcome.committed += u64::from(committed);
        for id in pending.sent {
            let job = self.jobs.get_mut(&id).expect("it was sent");
            assert!(committed || !job.committed, "{id} was seen, and its transaction aborted");
            job.committed = committed;
            if !committed {
                self.jobs.remove(&id);
            }
        }
        for id in pending.received.into_iter().filter(|_| committed) {
            assert!(!std::mem::replace(&mut self.job(id).done, true), "{id} was done twice");
        }
    }

    /// A job that has been seen, which shows that its transaction committed.
    fn job(&mut self, id: MessageId) -> &mut Job {
        let is_open = |it: &Pending| it.transaction.is_some() && it.sent.contains(&id);
        assert!(!self.pending.iter().flatten().any(is_open), "{id} was seen before its commit");
        let job = self.jobs.get_mut(&id).unwrap_or_else(|| panic!("{id} was sent and aborted"));
        job.committed = true;
        job
    }

    /// Takes one step in the machine's transaction. In the calm, no new jobs are made.
    fn transact(&mut self, at: usize, stormy: bool) -> Result<(), Error> {
        let machine = &mut self.world.machines[at];
        let Some(transaction) = self.pending[at].as_ref().and_then(|it| it.transaction) else {
            let transaction =
                Some(machine.with(|node| node.retry(|node| node.begin_transaction(Consumer(0))))?);
            self.numbers += 1;
            let (start, number) = (machine.starts, self.numbers);
            self.pending[at] = Some(Pending {
                transaction,
                start,
                number,
                sent: Vec::new(),
                received: Vec::new(),
            });
            return Ok(());
        };
        match self.random.u8(..12) {
            0..=2 if stormy => {
                (0..self.random.u8(..8)).try_for_each(|_| self.make_job(at, transaction))
            }
            0..=7 => (0..self.random.u8(..8)).try_for_each(|_| self.take_job(at, transaction)),
            8 if stormy => {
                machine.with(|node| node.abort_transaction(transaction));
                let pending = self.pending[at].take().expect("it is open");
                self.conclude(pending, false);
                Ok(())
            }
            _ => {
                let (pending, mut transaction) =
                    (self.pending[at].as_mut().expect("it is open"), transaction);
                let sequence = Some(Sequence { producer: at as u64, number: pending.number });
                pending.transaction = None;
                machine.commit(|node| node.commit_transaction(&mut transaction, sequence))?;
                let pending = self.pending[at].take().expect("it was open");
                self.conclude(pending, true);
                Ok(())
            }
        }
    }

    fn make_job(&mut self, at: usize, transaction: Transaction) -> Result<(), Error> {
        self.numbers += 1;
        let (id, to, bytes) =
            (MessageId::new(0, self.numbers), self.random.usize(..2), body(self.numbers));
        let (mut attributes, mut options) = (Attributes::default(), SendOptions::default());
        attributes.notify = "notices";
        (options.id, options.transaction, options.attributes) =
            (Some(id), Some(transaction), Some(&attributes));
        (options.notify.arrival, options.notify.receipt, options.notify.failure) =
            (true, true, true);
        options.priority = Priority::new([3, 3, 6][self.random.usize(..3)]).expect("a priority");
        let queue = address(&format!("{}/jobs", NAMES[to]));
        self.world.machines[at]
            .with(|node| node.retry(|node| node.send(&queue, &options, &bytes)))?;
        self.jobs.insert(id, Job { to, ..Job::default() });
        self.pending[at].as_mut().expect("it is open").sent.push(id);
        Ok(())
    }

    fn take_job(&mut self, at: usize, transaction: Transaction) -> Result<(), Error> {
        let Some((delivery, bytes)) = self.world.machines[at].lease("jobs")? else { return Ok(()) };
        let (id, receipt) = (delivery.id(), delivery.receipt());
        assert_eq!(id, MessageId::new(0, number_in(&bytes)));
        assert!(delivery.deliveries() <= DELIVERIES_MAX, "{id} was delivered too often");
        let job = self.job(id);
        assert_eq!(
            (job.to, job.done, job.dead),
            (at, false, false),
            "{id} came back, or went astray"
        );
        self.world.machines[at].with(|node| {
            let enlisted = node.retry(|node| node.enlist(transaction, &receipt));
            enlisted.inspect_err(|_| node.release(Consumer(0), &receipt))
        })?;
        self.pending[at].as_mut().expect("it is open").received.push(id);
        Ok(())
    }

    fn stream(&mut self) -> Result<(), Error> {
        let [ring, express] =
            ["ring", "express"].map(|queue| address(&format!("{}/{queue}", NAMES[1])));
        for _ in 0..self.random.u8(..6) {
            let (machine, mut options) = (&mut self.world.machines[0], SendOptions::default());
            let number = machine.with(|node| node.last_sent(RING_PRODUCER)) + 1;
            options.sequence = Some(Sequence { producer: RING_PRODUCER, number });
            machine.with(|node| match self.random.u8(..4) {
                0 => upload(node, &ring, &options, &body(number), 100),
                _ => node.retry(|node| node.send(&ring, &options, &body(number))),
            })?;
            self.numbers += 1;
            (options.sequence, options.express) = (None, true);
            machine.with(|node| {
                node.retry(|node| node.send(&express, &options, &body(self.numbers)))
            })?;
        }
        self.outcome.doubts += u64::from(self.world.machines[0].check_ledger().in_doubt > 0);
        Ok(())
    }

    /// Takes some messages from each queue but `jobs`, and says whether there were any.
    fn collect(&mut self, at: usize) -> Result<bool, Error> {
        let mut any = false;
        for queue in ["notices", "jobs;journal", DEAD_LETTERS, "ring", "express"] {
            for _ in 0..12 {
                let machine = &mut self.world.machines[at];
                let Some((delivery, bytes)) = machine.lease(queue)? else { break };
                let (mut buffer, id) = ([0; 128], delivery.id());
                let attributes = machine.with(|node| node.attributes(&delivery, &mut buffer))?;
                let taken = machine.commit(|node| node.acknowledge(&delivery.receipt()));
                // If that failed it may come again, so only what is surely gone must not.
                let is_new = match queue {
                    "notices" => {
                        let job = self.job(attributes.correlation_id.parse().expect("an id"));
                        let is_last = attributes.notice != Some(Notice::Arrived);
                        !job.notices.contains(&is_last)
                            && (taken.is_err() || job.notices.insert(is_last))
                    }
                    "jobs;journal" => {
                        !std::mem::replace(&mut self.job(id).journalled, taken.is_ok())
                    }
                    DEAD_LETTERS => {
                        assert_eq!(delivery.reason(), Some(Reason::TooManyDeliveries));
                        let job = self.job(id);
                        job.dead = true;
                        !std::mem::replace(&mut job.done, taken.is_ok())
                    }
                    _ => {
                        let (last, number) =
                            (self.taken.entry(queue).or_default(), number_in(&bytes));
                        let is_new = number > *last;
                        // An express message is never delivered twice, acknowledged or not.
                        *last = if taken.is_ok() || delivery.is_express() { number } else { *last };
                        self.outcome.express += u64::from(delivery.is_express());
                        is_new
                    }
                };
                assert!(is_new, "{id} came from {queue} twice, or out of order");
                taken?;
                any = true;
            }
        }
        Ok(any)
    }

    fn drain(&mut self) {
        for _ in 0..CALM_STEPS_MAX {
            let mut busy = false;
            for at in 0..2 {
                self.on(at, |run| run.collect(at).map(|any| busy |= any));
                let account = self.world.machines[at].check_ledger();
                if account.queued > 0 || self.pending[at].is_some() {
                    self.on(at, |run| run.transact(at, false));
                }
                busy |= account.queued + account.in_doubt > 0 || self.pending[at].is_some();
                busy |= self.world.machines[at].with(|node| node.work() != Ok(false));
            }
            if !busy {
                return;
            }
            self.world.step(20);
        }
        self.world.machines.iter_mut().for_each(|machine| eprintln!("{}", machine.describe()));
        panic!("it did not drain");
    }

    /// What the nodes counted must be what the applications did.
    fn check(&mut self) {
        let count = |chosen: &dyn Fn(&Job) -> bool| {
            self.jobs.values().filter(|job| chosen(job)).count() as u64
        };
        assert_eq!(count(&|job| !job.committed || !job.done && !job.dead), 0, "a job was lost");
        let (mut notices, mut left_out) = (0, 0);
        for (at, machine) in self.world.machines.iter_mut().enumerate() {
            let (jobs, journal) = (machine.account("jobs"), machine.account("jobs;journal"));
            assert_eq!(jobs.accepted, count(&|job| job.to == at));
            assert_eq!(jobs.delivered, count(&|job| job.to == at && job.done && !job.dead));
            assert_eq!(jobs.dead_lettered, count(&|job| job.to == at && job.dead));
            assert_eq!((journal.accepted, journal.queued), (jobs.delivered, 0));
            notices += machine.account("notices").accepted;
            left_out += machine.with(|node| node.notices_dropped());
            self.outcome.dead_letters += jobs.dead_lettered;
        }
        assert_eq!(count(&|job| job.journalled && job.dead), 0);
        assert_eq!(notices + left_out, 2 * self.jobs.len() as u64, "each job has two notices");
        let sent = self.world.machines[0].account(&format!("{}/ring", NAMES[1]));
        assert_eq!(
            sent.accepted,
            self.world.machines[0].with(|node| node.last_sent(RING_PRODUCER))
        );
        assert_eq!(sent.delivered, self.world.machines[1].account("ring").accepted, "{sent:?}");
        (self.outcome.notices, self.outcome.dropped) = (notices, sent.dropped);
    }
}
