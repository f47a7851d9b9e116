//! The node: the layers under one clock and one commit.

mod above;
#[cfg(feature = "keys")]
mod access;
mod audit;
#[cfg(feature = "directory")]
mod directory;
mod health;
#[cfg(feature = "history")]
mod history;
#[cfg(all(feature = "full", feature = "keys"))]
mod idempotency;
mod links;
mod memory;
mod narrate;
mod queues;
mod receive;
mod retry;
mod send;
mod time;
mod transactions;
#[cfg(feature = "full")]
mod unconfirmed;

pub use audit::Audit;
pub use memory::{FullMemory, Memory};
pub use receive::Body;

use crate::full::{FULL, Full};
use crate::link::Links;
use crate::queue::{FullTables, Queues, Tables};
use crate::store::{Snapshot, Store, StoreMemory, Tenant, section};
use crate::{
    Clock, ClockChange, Damage, Entropy, Error, Guid, LinkError, NodeName, PeerId, Reset, Route,
    Storage, Trouble,
};

#[cfg(feature = "full")]
use crate::Quota;
#[cfg(feature = "directory")]
use crate::directory::Directory;
#[cfg(feature = "history")]
use crate::history::{Forward, History};
#[cfg(any(feature = "directory", feature = "history"))]
use crate::link::Below;

/// A build without the feature has no such layer.
#[cfg(not(feature = "history"))]
type History<'a> = core::marker::PhantomData<&'a ()>;
#[cfg(not(feature = "directory"))]
type Directory<'a> = core::marker::PhantomData<&'a ()>;

/// A node's settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config<'a> {
    /// Its name. `None` keeps the name in the store, and calls a new one `LOCAL.NODE`. A store can
    /// be renamed only until it has met a peer.
    pub name: Option<NodeName>,
    /// Ways to nodes that are not peers.
    pub routes: &'a [Route],
    /// Whether to take custody of messages that peers have for other nodes. It needs `hub`.
    pub relay: bool,
    /// The longest wait before dialling again, or before offering a full queue a message again.
    pub retry_ms_max: u32,
    /// A limit on bodies below the one that the size of a message file sets.
    pub body_bytes_max: Option<u32>,
    /// The most that local queues, outgoing queues and open transactions may hold together.
    #[cfg(feature = "full")]
    pub quota: Quota,
    /// The most that may wait for each peer that has no quota of its own.
    #[cfg(feature = "full")]
    pub peer_quota: Quota,
    /// The most bytes of messages a second to each peer that has no cap of its own.
    #[cfg(feature = "full")]
    pub peer_bandwidth: Option<u32>,
    /// When a peer is a [`Concern`](crate::Concern).
    #[cfg(feature = "full")]
    pub health: crate::PeerHealth,
    /// Where to forward history. A new destination is given what is recorded from now on, and what
    /// the node has kept for want of either a destination or a database.
    #[cfg(feature = "history")]
    pub forward: &'a [Forward],
    /// Whether the host follows history into a database, so that it is kept until that has it.
    #[cfg(feature = "history")]
    #[doc(hidden)]
    pub has_database: bool,
    /// Its key, and those of its peers.
    #[cfg(feature = "keys")]
    pub keys: crate::access::Settings<'a>,
    /// Its part in the directory.
    #[cfg(feature = "directory")]
    #[doc(hidden)]
    pub directory: crate::directory::Settings<'a>,
}

impl Default for Config<'_> {
    fn default() -> Self {
        Self {
            name: None,
            routes: &[],
            relay: false,
            retry_ms_max: 5000,
            body_bytes_max: None,
            #[cfg(feature = "full")]
            quota: Quota::default(),
            #[cfg(feature = "full")]
            peer_quota: Quota::default(),
            #[cfg(feature = "full")]
            peer_bandwidth: None,
            #[cfg(feature = "full")]
            health: Default::default(),
            #[cfg(feature = "history")]
            forward: &[],
            #[cfg(feature = "history")]
            has_database: false,
            #[cfg(feature = "keys")]
            keys: Default::default(),
            #[cfg(feature = "directory")]
            directory: Default::default(),
        }
    }
}

/// Something that the host should log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are what their names and types say")]
pub enum Event {
    /// The store found damage.
    Damage(Damage),
    /// The node last stopped while it wrote a checkpoint. The one before served, and nothing is amiss.
    CheckpointUnfinished,
    /// The time of day is not what it was expected to be.
    Clock(ClockChange),
    /// A session with the peer has begun.
    #[non_exhaustive]
    PeerUp { peer: PeerId },
    /// Its session ended, or could not begin. Within one outage it comes again only for a new reason.
    #[non_exhaustive]
    PeerDown { peer: PeerId, error: LinkError },
    /// It came up with a backlog either way, and both have drained or are keeping up.
    #[cfg(feature = "full")]
    #[non_exhaustive]
    PeerCaughtUp { peer: PeerId },
    /// This node turned a session away.
    #[non_exhaustive]
    PeerRefused { peer: Option<PeerId>, error: LinkError },
    /// The peer's store is not the one it was. Messages it handled may be repeated or lost.
    #[non_exhaustive]
    PeerReset { peer: PeerId, reset: Reset },
    /// The peer has begun to refuse messages.
    #[non_exhaustive]
    PeerTrouble { peer: PeerId, trouble: Trouble },
    /// This mount took new properties for a queue, or a new queue, from an `Lqs` file.
    #[cfg(feature = "files")]
    #[non_exhaustive]
    QueueEdited { queue: u32 },
}

/// A queue manager. It is passive: it does nothing but when it is called, and blocks only on
/// storage.
///
/// # The order of calls
///
/// A host goes round this loop:
///
/// 1. **Stage.** Any number of [`send`](Self::send), [`acknowledge`](Self::acknowledge),
///    [`link_receive`](Self::link_receive) and the like. A success here is not yet durable.
/// 2. **[`commit`](Self::commit).** All of it becomes durable at once. Only now may the host tell
///    anyone that it succeeded.
/// 3. **Hand out.** [`receive`](Self::receive) and [`link_transmit`](Self::link_transmit), which
///    see only what is durable, and [`next_event`](Self::next_event).
/// 4. **[`work`](Self::work).** If it did anything, go round again. Otherwise sleep until there is
///    input, a background sync ends, or [`idle_ms`](Self::idle_ms) have passed.
///
/// Each call is bounded, and on flash erases at most one block as long as the body or chunk passed
/// to it is smaller than one, and it writes no notice or copy. A call that would need more returns [`Error::Busy`]. After
/// [`Error::Storage`], drop the node and mount it again.
pub struct Node<'a> {
    queues: Queues<'a>,
    links: Links<'a>,
    history: History<'a>,
    directory: Directory<'a>,
    clock: &'a dyn Clock,
    /// The running time less the monotonic clock. It wraps.
    time_offset: u64,
}

/// The tables of the upper layers, which is what the store's checkpoints and log hold for them.
struct Tenants<'t, 'a>(
    &'t mut Tables<'a>,
    &'t mut Links<'a>,
    #[cfg_attr(not(feature = "history"), expect(dead_code, reason = "it is empty"))]
    &'t mut History<'a>,
    #[cfg_attr(not(feature = "directory"), expect(dead_code, reason = "it is empty"))]
    &'t mut Directory<'a>,
);

impl Tenant for Tenants<'_, '_> {
    fn replay(&mut self, section: u8, bytes: &mut &[u8]) -> Result<(), Error> {
        match section {
            section::QUEUE => self.0.replay(bytes),
            section::LINK => self.1.replay(bytes),
            section::POLICY if FULL => self.0.replay_policy(bytes),
            section::TRANSACTION if FULL => self.0.replay_transaction(bytes),
            section::UNIQUE if FULL => self.0.replay_unique(bytes),
            section::PEER if FULL => self.1.replay_policy(bytes),
            #[cfg(feature = "history")]
            section::HISTORY => self.2.replay(bytes),
            #[cfg(feature = "directory")]
            section::DIRECTORY => self.3.replay(bytes),
            #[cfg(feature = "keys")]
            section::ACCESS if FULL => self.1.access.replay(bytes),
            _ if cfg!(all(feature = "full", feature = "history", feature = "directory")) => {
                Err(Error::BadRecord)
            }
            _ => Err(Error::Unsupported),
        }
    }

    fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        self.0.save(snapshot)?;
        #[cfg(feature = "history")]
        self.2.save(snapshot)?;
        #[cfg(feature = "directory")]
        self.3.save(snapshot)?;
        #[cfg(feature = "keys")]
        self.1.access.save(snapshot)?;
        self.1.save(snapshot)
    }

    fn save_transactions(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        if FULL { self.0.save_transactions(snapshot) } else { Ok(()) }
    }
}

/// Refuses what a build without the `full` feature cannot do.
fn supported() -> Result<(), Error> {
    if FULL { Ok(()) } else { Err(Error::Unsupported) }
}

impl<'a> Node<'a> {
    /// Recovers the store, or makes one on empty storage, and starts a new epoch.
    ///
    /// The time this takes depends on the size of the log and the number of files, not on the
    /// number of messages.
    pub fn mount(
        storage: &'a mut dyn Storage,
        clock: &'a dyn Clock,
        entropy: &mut dyn Entropy,
        memory: Memory<'a>,
        config: &Config<'a>,
    ) -> Result<Self, Error> {
        // Started where it lies, since a second copy would be a tenth of a device's RAM.
        let mut mounted = Self::assemble(storage, clock, memory);
        if let Ok(node) = &mut mounted
            && let Err(error) = node.start(entropy, config)
        {
            mounted = Err(error);
        }
        mounted
    }

    #[inline(never)]
    fn assemble(
        storage: &'a mut dyn Storage,
        clock: &'a dyn Clock,
        memory: Memory<'a>,
    ) -> Result<Self, Error> {
        let Memory { log_buffer, write_buffer, read_buffer, lanes, files, marks, index, .. } =
            memory;
        #[cfg(feature = "full")]
        let full = memory.full;
        #[cfg(not(feature = "full"))]
        let full = FullMemory::default();
        let side_buffers = Full::new(|| [full.journal_buffer, full.express_buffer]);
        let express = Full::new(|| full.express);
        let tables = Full::new(|| {
            FullTables::new(full.attempts, full.transactions, full.enlisted, full.unique)
        });
        let store = Store::new(
            storage,
            StoreMemory {
                log_buffer,
                write_buffer,
                read_buffer,
                lanes,
                files,
                marks,
                index,
                side_buffers,
                express,
            },
        )?;
        Ok(Self {
            queues: Queues::new(
                store,
                Tables::new(memory.queues, memory.producers, tables),
                memory.leases,
            ),
            links: Links::new(
                memory.links,
                memory.peers,
                memory.outbound,
                memory.inbound,
                #[cfg(all(feature = "keys", feature = "full"))]
                memory.credentials,
                #[cfg(all(feature = "keys", not(feature = "full")))]
                &mut [],
            ),
            #[cfg(feature = "history")]
            history: History::new(memory.history),
            #[cfg(not(feature = "history"))]
            history: History::default(),
            #[cfg(feature = "directory")]
            directory: Directory::new(memory.directory),
            #[cfg(not(feature = "directory"))]
            directory: Directory::default(),
            clock,
            time_offset: 0,
        })
    }

    #[inline(never)]
    fn start(&mut self, entropy: &mut dyn Entropy, config: &Config<'a>) -> Result<(), Error> {
        let Self { queues, links, history, directory, .. } = self;
        let random = entropy.random();
        links.random = random as u32;
        if FULL {
            queues.tables.seed_unique((random >> 32) as u32);
        }
        let log_was_whole =
            queues.store.recover(&mut Tenants(&mut queues.tables, links, history, directory))?;
        if queues.store.found_unfinished_checkpoint() {
            links.report(Event::CheckpointUnfinished);
        }
        match &config.name {
            Some(name)
                if *name != queues.tables.name
                    && links.peers.iter().any(|peer| peer.has_been_met()) =>
            {
                return Err(Error::OtherName);
            }
            Some(name) => queues.tables.name = name.clone(),
            None if queues.tables.name.as_str().is_empty() => {
                queues.tables.name = "LOCAL.NODE".parse().unwrap_or_default()
            }
            None => {}
        }
        queues.body_bytes_max =
            queues.body_bytes_max.min(config.body_bytes_max.unwrap_or(u32::MAX));
        (links.routes, links.relay, links.retry_ms_max) =
            (config.routes, config.relay, config.retry_ms_max);
        #[cfg(feature = "keys")]
        links.access.settle_in(&config.keys);
        #[cfg(feature = "full")]
        {
            (queues.full.node_quota, *links.peer_quota) = (config.quota, config.peer_quota);
            *links.peer_bandwidth = crate::link::check_bandwidth(config.peer_bandwidth)?;
            links.watching.health = config.health;
        }

        let downtime_known = self.resume_time();
        let Self { queues, links, history, directory, .. } = self;
        #[cfg(feature = "files")]
        queues.read_lqs(log_was_whole);
        queues.settle_in(downtime_known)?;
        links.settle_in(queues)?;
        #[cfg(feature = "history")]
        {
            history.set_running_offset(self.time_offset);
            history.settle_in(config.forward, config.has_database, &mut Below { queues, links })?;
        }
        #[cfg(feature = "directory")]
        directory.settle_in(&config.directory, log_was_whole, &mut Below { queues, links })?;
        let tenants = Tenants(&mut queues.tables, links, history, directory);
        queues.store.begin_epoch(&tenants, entropy, log_was_whole)?;
        links.reroute(queues);
        #[cfg(feature = "files")]
        queues.write_lqs();
        Ok(())
    }

    /// The node's name.
    pub fn name(&self) -> &NodeName {
        &self.queues.tables.name
    }

    /// The identity of its store.
    pub fn guid(&self) -> Guid {
        Guid(self.queues.store.lineage.guid)
    }

    /// The largest body that it accepts.
    pub fn body_bytes_max(&self) -> u32 {
        self.queues.body_bytes_max
    }

    /// The bytes of `p` files in use, and the most there can be.
    pub fn space(&self) -> (u64, u64) {
        self.queues.store.space()
    }

    /// Makes everything that is staged durable, as one. With nothing staged it writes nothing.
    pub fn commit(&mut self) -> Result<(), Error> {
        self.advance_commit(true).map(drop)
    }

    /// Starts a commit whose sync may run in the background, or polls the one that was started, and
    /// says whether it is durable. Meanwhile [`receive`](Self::receive) works, so that a batch can
    /// be made ready to pass on at the end. What would stage anything is [`Error::Busy`], and
    /// [`commit`](Self::commit) waits.
    pub fn poll_commit(&mut self) -> Result<bool, Error> {
        self.advance_commit(false)
    }

    fn advance_commit(&mut self, wait: bool) -> Result<bool, Error> {
        self.queues.before_commit();
        self.links.before_commit(&mut self.queues)?;
        if !self.queues.store.has_staged() {
            return self.queues.store.disk.healthy().map(|()| true);
        }
        let anchor = self.watch_clock();
        let durable = self.queues.store.commit(self.queues.now, anchor, wait)?;
        if durable {
            self.queues.after_commit();
        }
        Ok(durable)
    }

    /// Does one small step of whatever is due: a commit, a timer, expiry, a checkpoint, or
    /// reclaiming space. Returns false when there is nothing to do for now.
    pub fn work(&mut self) -> Result<bool, Error> {
        let worked = self.step(false)?;
        Ok(self.queues.budget.renew() || worked)
    }

    fn step(&mut self, wait: bool) -> Result<bool, Error> {
        self.queues.before_commit();
        self.links.before_commit(&mut self.queues)?;
        self.watch_clock();
        if self.queues.store.has_staged() {
            return self.commit().map(|()| true);
        }
        let Self { queues, links, history, directory, .. } = self;
        if queues.store.disk.on_files() {
            queues.store.time_starvation(queues.now);
        }
        let worked = links.work(queues)?
            || queues.store.work(&Tenants(&mut queues.tables, links, history, directory), wait)?
            || queues.work(links)?;
        #[cfg(feature = "history")]
        let worked = worked || history.work(&mut Below { queues, links })?;
        #[cfg(feature = "directory")]
        let worked = directory.work(&mut Below { queues, links })? || worked;
        Ok(worked)
    }

    /// How long the host may sleep if nothing else happens. `None` is for ever.
    pub fn idle_ms(&mut self) -> Option<u64> {
        self.tick();
        let deadline = self.queues.deadline().min(self.links.deadline()).min(self.clock_deadline());
        #[cfg(feature = "history")]
        let deadline = deadline.min(self.history.deadline());
        #[cfg(feature = "directory")]
        let deadline = deadline.min(self.directory.deadline());
        deadline.remaining(self.queues.now)
    }

    /// The next thing to log. Only a few are kept, so take them on every turn.
    pub fn next_event(&mut self) -> Option<Event> {
        let event = self.queues.store.disk.next_report().map(Event::Damage);
        #[cfg(feature = "files")]
        let event =
            event.or_else(|| self.queues.next_edited().map(|queue| Event::QueueEdited { queue }));
        event.or_else(|| self.links.events.pop_front())
    }

    /// Stops cleanly, though nothing is lost without. The next mount has no log to replay, and flags
    /// as [possible repeats](crate::Delivery::may_be_repeat) only the messages that are out now. Later calls
    /// give [`Error::Storage`].
    pub fn stop(&mut self) -> Result<(), Error> {
        self.queues.prepare_stop();
        self.checkpoint()?;
        self.queues.store.close();
        Ok(())
    }

    /// Commits, and writes checkpoints so that the next mount has no log to replay. Until the next
    /// call, a copy of the storage is a whole backup; later calls only add to message files, or
    /// discard them.
    pub fn checkpoint(&mut self) -> Result<(), Error> {
        self.commit()?;
        let anchor = self.watch_clock();
        let Self { queues, links, history, directory, .. } = self;
        if FULL {
            links.pause_watching();
        }
        queues.store.set_time(queues.now, anchor);
        queues.store.checkpoint(&Tenants(&mut queues.tables, links, history, directory), 2)
    }
}
