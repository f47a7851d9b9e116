//! Applications that use transactions, journals, notices, retries, quotas that drop, and express
//! messages.
//!
//! Each of two machines takes jobs from its queue in transactions, and makes new jobs for both.
//! Beside that, the first sends the second a stream that may be dropped and one that is express.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use postroad_core::{
    Attributes, Consumer, Error, Limit, MessageId, Notice, Overflow, Priority, QueueOptions,
    Reason, SendOptions, Sequence, Transaction, TransactionId, TransactionStamp,
};

use crate::run::Workload;
use crate::storm::NAMES;
use crate::traffic::{DEAD_LETTERS, upload};
use crate::{World, address};

const DELIVERIES_MAX: u32 = 3;
const RING_PRODUCER: u64 = 100;
const JOB_PRODUCER: u64 = 101;

/// A machine's transaction, until its outcome is known.
struct Pending {
    /// `None` once its machine has stopped.
    transaction: Option<Transaction>,
    start: u64,
    number: u64,
    sent: Vec<MessageId>,
    received: Vec<MessageId>,
}

/// What a job's stamp must say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Place {
    /// The number of the job's transaction.
    transaction: u64,
    is_first: bool,
    is_last: bool,
    messages: u64,
}

#[derive(Default)]
struct Job {
    to: usize,
    place: Place,
    committed: bool,
    was_delivered: bool,
    /// Whether a committed transaction received the job, or it was taken from the dead letters.
    done: bool,
    dead: bool,
    journalled: bool,
    /// How often it was given back together with others, when it may not have been to blame.
    shared_failures: u32,
    notices: BTreeSet<bool>,
}

#[derive(Default)]
pub(crate) struct Jobs {
    random: Rng,
    pending: [Option<Pending>; 2],
    jobs: BTreeMap<MessageId, Job>,
    numbers: u64,
    /// The id that each transaction's jobs have been seen with.
    transaction_ids: BTreeMap<u64, TransactionId>,
    /// For each stream, the last message that was taken.
    taken: BTreeMap<&'static str, u64>,
}

fn body(number: u64) -> Vec<u8> {
    let mut random = Rng::with_seed(number);
    let mut body = vec![0; 8 + random.usize(..[20, 20, 900][number as usize % 3])];
    random.fill(&mut body);
    body[..8].copy_from_slice(&number.to_le_bytes());
    body
}

fn number_of(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(bytes[..8].try_into().expect("8 bytes"))
}

fn number_in(bytes: &[u8]) -> u64 {
    let number = number_of(bytes);
    assert!(bytes == body(number), "message {number} has wrong bytes");
    number
}

/// How many notices have arrived, and how many were left out for want of room.
fn notices(world: &mut World) -> [u64; 2] {
    world.machines[..2].iter_mut().fold([0; 2], |[arrived, left_out], machine| {
        [
            arrived + machine.account("notices").accepted,
            left_out + machine.with(|node| node.notices_dropped()),
        ]
    })
}

/// Works out what the stamps of a transaction's jobs must say, now that it sends no more.
fn assign_places(jobs: &mut BTreeMap<MessageId, Job>, pending: &Pending) {
    let queues: Vec<_> = pending.sent.iter().map(|id| jobs[id].to).collect();
    for (at, id) in pending.sent.iter().enumerate() {
        jobs.get_mut(id).expect("it was sent").place = Place {
            transaction: pending.number,
            is_first: !queues[..at].contains(&queues[at]),
            is_last: !queues[at + 1..].contains(&queues[at]),
            messages: queues.len() as u64,
        };
    }
}

fn is_refusal(error: Error) -> bool {
    use Limit::{Enlisted, Leases, Transactions, Unique};
    matches!(
        error,
        Error::StoreFull
            | Error::QueueFull
            | Error::Limit(Leases | Enlisted | Transactions | Unique)
    )
}

impl Workload for Jobs {
    fn open(&mut self, world: &mut World) {
        let random = &mut self.random;
        for machine in &mut world.machines[..2] {
            let mut jobs = QueueOptions::default();
            jobs.journal = true;
            jobs.deliveries_max = Some(DELIVERIES_MAX);
            jobs.retry_delay_ms = random.u64(..2) * 300;
            jobs.quota.messages = Some(60);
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
    }

    fn storm(&mut self, world: &mut World) {
        let at = self.random.usize(..2);
        let choice = self.random.u8(..10);
        self.on(world, at, |run, world| match choice {
            0..=4 => (0..3).try_for_each(|_| run.transact(world, at, true)),
            5..=6 if at == 0 => run.stream(world),
            _ => run.collect(world, at).map(drop),
        });
    }

    fn calm(&mut self, world: &mut World) -> bool {
        let mut busy = false;
        for at in 0..2 {
            self.on(world, at, |run, world| run.collect(world, at).map(|any| busy |= any));
            for _ in 0..4 {
                if self.pending[at].is_some() || world.machines[at].count("jobs") > 0 {
                    self.on(world, at, |run, world| run.transact(world, at, false));
                    busy = true;
                }
            }
        }
        // What found no room waits a while in no queue before it is tried again.
        !busy && notices(world).iter().sum::<u64>() >= 2 * self.jobs.len() as u64
    }

    /// What the nodes counted must be what the applications did.
    fn check(&mut self, world: &mut World) {
        let count = |chosen: &dyn Fn(&Job) -> bool| {
            self.jobs.values().filter(|job| chosen(job)).count() as u64
        };
        assert_eq!(count(&|job| !job.committed || !job.done && !job.dead), 0, "a job was lost");
        let distinct: BTreeSet<_> = self.transaction_ids.values().collect();
        assert_eq!(distinct.len(), self.transaction_ids.len(), "two transactions had one id");
        let [notices, left_out] = notices(world);
        for (at, machine) in world.machines[..2].iter_mut().enumerate() {
            let jobs = machine.account("jobs");
            let journal = machine.account("jobs;journal");
            assert_eq!(jobs.accepted, count(&|job| job.to == at));
            assert_eq!(jobs.delivered, count(&|job| job.to == at && job.done && !job.dead));
            assert_eq!(jobs.dead_lettered, count(&|job| job.to == at && job.dead));
            assert_eq!((journal.accepted, journal.queued), (jobs.delivered, 0));
            world.tally.add("jobs that failed too often", jobs.dead_lettered);
        }
        assert_eq!(count(&|job| job.journalled && job.dead), 0);
        assert_eq!(notices + left_out, 2 * self.jobs.len() as u64, "each job has two notices");
        let sent = world.machines[0].account(&format!("{}/ring", NAMES[1]));
        assert_eq!(sent.accepted, world.machines[0].with(|node| node.last_sent(RING_PRODUCER)));
        assert_eq!(sent.delivered, world.machines[1].account("ring").accepted, "{sent:?}");
        world.tally.add("notices", notices);
        world.tally.add("drops by a quota", sent.dropped);
    }
}

impl Jobs {
    pub fn new(random: Rng) -> Self {
        Self { random, ..Self::default() }
    }

    /// Acts on a machine if it is running, having first found out what its last restart did.
    fn on(
        &mut self,
        world: &mut World,
        at: usize,
        action: impl FnOnce(&mut Self, &mut World) -> Result<(), Error>,
    ) {
        let machine = &mut world.machines[at];
        if !machine.is_running() {
            return;
        }
        machine.check_ledger();
        if let Some(pending) = self.pending[at].take_if(|pending| pending.start != machine.starts) {
            let committed = machine.with(|node| node.last_sent(JOB_PRODUCER)) == pending.number;
            assert!(
                !committed || pending.transaction.is_none(),
                "a restart committed a transaction"
            );
            world.tally.add("transactions found committed after a restart", committed);
            self.conclude(world, pending, committed);
        }
        let result = action(self, world)
            .or_else(|error| if is_refusal(error) { Ok(()) } else { Err(error) });
        world.survive(at, result);
    }

    fn conclude(&mut self, world: &mut World, pending: Pending, committed: bool) {
        world.tally.add("transactions", committed);
        for id in pending.sent {
            let job = self.jobs.get_mut(&id).expect("it was sent");
            assert!(committed || !job.committed, "{id} was seen, and its transaction aborted");
            job.committed = committed;
            if !committed {
                self.jobs.remove(&id);
            }
        }
        let is_shared = pending.received.len() > 1;
        for id in pending.received {
            let job = self.job(id);
            assert!(!committed || !std::mem::replace(&mut job.done, true), "{id} was done twice");
            job.shared_failures += u32::from(!committed && is_shared);
        }
    }

    /// A job that has been seen, which shows that its transaction committed.
    fn job(&mut self, id: MessageId) -> &mut Job {
        let is_open =
            |pending: &Pending| pending.transaction.is_some() && pending.sent.contains(&id);
        assert!(!self.pending.iter().flatten().any(is_open), "{id} was seen before its commit");
        let job = self.jobs.get_mut(&id).unwrap_or_else(|| panic!("{id} was sent and aborted"));
        job.committed = true;
        job
    }

    fn check_stamp(&mut self, id: MessageId, stamp: Option<TransactionStamp>) {
        let expected = self.job(id).place;
        let stamp = stamp.unwrap_or_else(|| panic!("{id} has no stamp"));
        let TransactionStamp { is_first, is_last, messages, .. } = stamp;
        assert_eq!(Place { is_first, is_last, messages, ..expected }, expected, "{id}");
        let known = self.transaction_ids.entry(expected.transaction).or_insert(stamp.id);
        assert_eq!(stamp.id, *known, "{id} names another transaction than its fellows");
    }

    /// Takes one step in the machine's transaction. In the calm, no new jobs are made.
    fn transact(&mut self, world: &mut World, at: usize, stormy: bool) -> Result<(), Error> {
        let machine = &mut world.machines[at];
        let Some(transaction) = self.pending[at].as_ref().and_then(|pending| pending.transaction)
        else {
            let transaction =
                Some(machine.with(|node| node.retry(|node| node.begin_transaction(Consumer(0))))?);
            self.numbers += 1;
            let start = machine.starts;
            let number = self.numbers;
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
                (0..self.random.u8(..8)).try_for_each(|_| self.make_job(world, at, transaction))
            }
            0..=7 => {
                (0..self.random.u8(..8)).try_for_each(|_| self.take_job(world, at, transaction))
            }
            8 if stormy => {
                machine.with(|node| node.abort_transaction(transaction));
                let pending = self.pending[at].take().expect("it is open");
                self.conclude(world, pending, false);
                Ok(())
            }
            _ => {
                let pending = self.pending[at].as_mut().expect("it is open");
                let mut transaction = transaction;
                let sequence = Some(Sequence { producer: JOB_PRODUCER, number: pending.number });
                pending.transaction = None;
                assign_places(&mut self.jobs, pending);
                let result =
                    machine.commit(|node| node.commit_transaction(&mut transaction, sequence));
                let is_refused = result == Err(Error::StoreFull) && !transaction.is_committed();
                if is_refused {
                    machine.with(|node| node.abort_transaction(transaction));
                } else {
                    result?;
                }
                world.tally.add("commits refused for want of room", is_refused);
                let pending = self.pending[at].take().expect("it was open");
                self.conclude(world, pending, !is_refused);
                Ok(())
            }
        }
    }

    fn make_job(
        &mut self,
        world: &mut World,
        at: usize,
        transaction: Transaction,
    ) -> Result<(), Error> {
        self.numbers += 1;
        let id = MessageId::new(0, self.numbers);
        let to = self.random.usize(..2);
        let bytes = body(self.numbers);
        let mut attributes = Attributes::default();
        let mut options = SendOptions::default();
        attributes.notify = "notices";
        options.id = Some(id);
        options.transaction = Some(transaction);
        options.attributes = Some(&attributes);
        options.notify.arrival = true;
        options.notify.receipt = true;
        options.notify.failure = true;
        options.priority = Priority::new([3, 3, 6][self.random.usize(..3)]).expect("a priority");
        options.is_unique = at == 0 && self.random.u8(..4) == 0;
        let queue = address(&format!("{}/jobs", NAMES[to]));
        world.machines[at].with(|node| node.retry(|node| node.send(&queue, &options, &bytes)))?;
        self.jobs.insert(id, Job { to, ..Job::default() });
        self.pending[at].as_mut().expect("it is open").sent.push(id);
        if options.is_unique {
            // The queue's account shows in the end that this added nothing.
            world.machines[at]
                .with(|node| node.retry(|node| node.send(&queue, &options, &bytes)))?;
        }
        Ok(())
    }

    fn take_job(
        &mut self,
        world: &mut World,
        at: usize,
        transaction: Transaction,
    ) -> Result<(), Error> {
        let Some((delivery, bytes)) = world.machines[at].lease("jobs")? else { return Ok(()) };
        let id = delivery.id();
        let receipt = delivery.receipt();
        assert_eq!(id, MessageId::new(0, number_in(&bytes)));
        let stamp = world.machines[at].stamp(&delivery)?;
        self.check_stamp(id, stamp);
        // A full disk may leave no room to make it a dead letter.
        let is_excused = world.machines[at].has_been_full;
        let job = self.job(id);
        assert!(
            delivery.deliveries() <= DELIVERIES_MAX + job.shared_failures || is_excused,
            "{id} was delivered too often"
        );
        assert!(delivery.may_be_repeat() || !job.was_delivered, "{id} is an unflagged repeat");
        job.was_delivered = true;
        assert_eq!(
            (job.to, job.done, job.dead),
            (at, false, false),
            "{id} came back, or went astray"
        );
        world.machines[at].with(|node| {
            let enlisted = node.retry(|node| node.enlist(transaction, &receipt));
            enlisted.inspect_err(|_| node.release(Consumer(0), &receipt))
        })?;
        self.pending[at].as_mut().expect("it is open").received.push(id);
        Ok(())
    }

    fn stream(&mut self, world: &mut World) -> Result<(), Error> {
        let [ring, express] =
            ["ring", "express"].map(|queue| address(&format!("{}/{queue}", NAMES[1])));
        for _ in 0..self.random.u8(..6) {
            let machine = &mut world.machines[0];
            let mut options = SendOptions::default();
            let number = machine.with(|node| node.last_sent(RING_PRODUCER)) + 1;
            options.sequence = Some(Sequence { producer: RING_PRODUCER, number });
            machine.with(|node| match self.random.u8(..4) {
                0 => upload(node, &ring, &options, &body(number), 100),
                _ => node.retry(|node| node.send(&ring, &options, &body(number))),
            })?;
            self.numbers += 1;
            options.sequence = None;
            options.express = true;
            machine.with(|node| {
                node.retry(|node| node.send(&express, &options, &body(self.numbers)))
            })?;
        }
        world.tally.add("drops seen in doubt", world.machines[0].check_ledger().in_doubt > 0);
        Ok(())
    }

    /// Takes some messages from each queue but `jobs`, and says whether there were any.
    fn collect(&mut self, world: &mut World, at: usize) -> Result<bool, Error> {
        let mut any = false;
        for queue in ["notices", "jobs;journal", DEAD_LETTERS, "ring", "express"] {
            for _ in 0..12 {
                let machine = &mut world.machines[at];
                let Some((delivery, bytes)) = machine.lease(queue)? else { break };
                if delivery.reason().is_some()
                    && delivery.id() != MessageId::new(0, number_of(&bytes))
                {
                    // The message belongs to another workload.
                    machine.with(|node| node.release(Consumer(0), &delivery.receipt()));
                    break;
                }
                let mut buffer = [0; 128];
                let id = delivery.id();
                let attributes = machine.with(|node| node.attributes(&delivery, &mut buffer))?;
                if matches!(queue, "jobs;journal" | DEAD_LETTERS) {
                    self.check_stamp(id, attributes.transaction());
                } else {
                    assert_eq!(attributes.transaction(), None, "{id} was in no transaction");
                }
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
                        let last = self.taken.entry(queue).or_default();
                        let number = number_in(&bytes);
                        let is_new = number > *last;
                        // An express message is never delivered twice, acknowledged or not.
                        *last = if taken.is_ok() || delivery.is_express() { number } else { *last };
                        world.tally.add("express messages", delivery.is_express());
                        is_new
                    }
                };
                assert!(is_new, "{id} came from {queue} twice, or out of order");
                if taken.is_err() {
                    world.machines[at].with(|node| node.release(Consumer(0), &delivery.receipt()));
                }
                taken?;
                any = true;
            }
        }
        Ok(any)
    }
}
