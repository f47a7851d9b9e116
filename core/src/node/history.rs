//! Recording history, following it into a database, and managing its forwarding.

use core::fmt::Arguments;

use super::layer::{Forwarding, Layer};
use super::{Config, Memory, Node};
use crate::deadline::Deadline;
use crate::feature::full;
use crate::format::history::{Head, HistoryRecord, kind};
use crate::format::take_record;
use crate::history::{
    self, Deletion, Entry, Extent, ForwardStatus, History, Layers, Loaded, Port, Position,
    QueueStorage, RecordOptions, Sample, Stall, StoppedDestination,
};
use crate::link::replay::SampleTimes;
use crate::queue::history::Purpose;
use crate::store::{Recovered, Snapshot};
use crate::{Argument, Delivery, Error, NodeName, PeerId};

impl<'a> Layer<'a> for History<'a> {
    fn assemble(memory: &mut Memory<'a>) -> Self {
        Self::new(core::mem::take(&mut memory.history), full::Part::new(Default::default))
    }

    fn replay(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        self.replay(bytes)
    }

    fn narrate(bytes: &mut &[u8], say: &mut dyn FnMut(Arguments)) -> Result<(), Error> {
        match take_record(bytes)? {
            HistoryRecord::Written { samples, .. } => {
                say(format_args!("record history, up to sample {samples}"))
            }
            HistoryRecord::Removed { .. } => say(format_args!("forget a destination")),
            _ => {}
        }
        Ok(())
    }

    fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        self.save(snapshot)
    }

    fn start(node: &mut Node<'a>, config: &Config<'a>, _: &Recovered) -> Result<(), Error> {
        node.history.set_running_offset(node.time_offset);
        let (history, mut port) = node.history_and_port();
        history.after_recovery(config.forward, config.has_database, &mut port)
    }

    fn check_config(node: &mut Node<'a>, config: &Config) -> Result<(), Error> {
        let (history, port) = node.history_and_port();
        history.check_destinations(config.forward, &port)
    }

    fn reconfigure(node: &mut Node<'a>, config: &Config) -> Result<(), Error> {
        // A new destination starts at the end of the inbox, which must not move back in a crash.
        node.commit()?;
        let (history, mut port) = node.history_and_port();
        // As at a mount, checkpoints make the table of destinations durable.
        if history.set_destinations(config.forward, &mut port)? {
            node.checkpoint()
        } else {
            Ok(())
        }
    }

    fn work(node: &mut Node<'a>) -> Result<bool, Error> {
        let (history, mut port) = node.history_and_port();
        history.work(&mut port)
    }

    fn deadline(&self) -> Deadline {
        self.deadline()
    }
}

impl Forwarding for History<'_> {
    fn purge_destinations(node: &mut Node, peer: PeerId, leaving: bool) -> Result<(), Error> {
        let (history, mut port) = node.history();
        history.purge_for_peer(peer, leaving, &mut port)
    }

    fn sample_times(mut start: &[u8]) -> Option<SampleTimes> {
        // A peer that loses the note of a gap does not know that it lacks those samples either.
        let head = Head::take(&mut start).ok()?;
        let Extent { from, to, samples } = head.extent;
        let is_wanted = head.has_samples() || head.is_deletion() || head.kind >= kind::GAP;
        (is_wanted && samples > 0).then_some(SampleTimes { from, to, samples })
    }

    fn dropped_samples(&self) -> u64 {
        self.dropped_samples()
    }

    fn recorded_at(&self) -> Option<u64> {
        self.recorded_at()
    }

    fn last_written_ms(&self) -> Option<u64> {
        self.last_written_ms()
    }

    fn is_destination(&self, node: &NodeName) -> bool {
        self.settings(node).is_ok()
    }

    fn purpose<'b>(&self, origin: &str, start: &'b [u8], is_local: bool) -> (Purpose, &'b str) {
        self.purpose(origin, start, is_local)
    }
}

impl<'a> Node<'a> {
    fn history_and_port(&mut self) -> (&mut History<'a>, Layers<'_, 'a>) {
        let Self { store, queues, links, history, .. } = self;
        (history, Layers { store, queues, links })
    }

    /// History, and the layers below it at the present running time.
    fn history(&mut self) -> (&mut History<'a>, Layers<'_, 'a>) {
        self.tick();
        self.history_and_port()
    }

    /// Stages samples, all or none. Once committed they reach the database and every destination,
    /// or are in a gap. There must be at least one, and they must fit in the
    /// [`HistoryMemory`](crate::history::HistoryMemory) together, or it is [`Error::TooLarge`].
    pub fn record(&mut self, samples: &[Sample], options: &RecordOptions) -> Result<(), Error> {
        self.check_serving()?;
        self.read_clocks();
        let (history, mut port) = self.history();
        history.record(samples, options, &mut port)
    }

    /// Like [`record`](Self::record), for what [`Batch::encode`](crate::history::Batch::encode) wrote.
    #[doc(hidden)]
    pub fn record_encoded(&mut self, encoded: &[u8], options: &RecordOptions) -> Result<(), Error> {
        self.check_serving()?;
        self.read_clocks();
        let (history, mut port) = self.history();
        history.record_encoded(encoded, options, &mut port)
    }

    /// The bucket whose points have plain names, if one has been chosen.
    #[doc(hidden)]
    pub fn main_bucket(&self) -> Option<&str> {
        self.history.main_bucket()
    }

    /// Stages the choice of a [main bucket](Self::main_bucket), of up to 128 bytes. The first
    /// choice stands, unless a later one is to `replace` it.
    #[doc(hidden)]
    pub fn choose_main_bucket(&mut self, name: &str, replace: bool) -> Result<(), Error> {
        if self.main_bucket().is_some_and(|main| main == name || !replace) {
            return Ok(());
        }
        let (history, mut port) = self.history();
        history.set_main_bucket(name, &mut port)
    }

    /// Stages messages of all pending samples, for every destination.
    pub fn flush_history(&mut self) -> Result<(), Error> {
        let (history, mut port) = self.history();
        history.flush(None, &mut port)
    }

    /// The names of the nodes that this node forwards history to.
    pub fn history_destinations(&self) -> impl Iterator<Item = &NodeName> {
        self.history.names()
    }

    /// The nodes that this node once forwarded history to, and that are not in its settings now. A
    /// node that is configured again is told of a gap, which the database fills if there is one.
    pub fn stopped_history_destinations(&self) -> impl Iterator<Item = StoppedDestination> {
        self.history.stopped()
    }

    /// Describes a node that this node forwards history to.
    pub fn history_status(&mut self, destination: &NodeName) -> Result<ForwardStatus, Error> {
        let (history, mut port) = self.history();
        history.status(destination, &mut port)
    }

    /// Stages the dropping of all that is queued or pending for a destination, as a gap. A
    /// destination that has been stopped is forgotten.
    pub fn purge_history(&mut self, destination: &NodeName) -> Result<(), Error> {
        let (history, mut port) = self.history();
        history.purge(destination, &mut port)
    }

    /// Stages a request that this node's own database send a range again. The request comes back from
    /// [`next_history`](Self::next_history), after all that was recorded before.
    #[doc(hidden)]
    pub fn resend_history(&mut self, destination: &NodeName, range: Extent) -> Result<(), Error> {
        let (history, mut port) = self.history();
        history.resend(destination, range, &mut port)
    }

    /// Stages a request that another node's database send a range here.
    pub fn request_history(&mut self, source: &NodeName, range: Extent) -> Result<(), Error> {
        self.other_than_this(source)?;
        let (history, mut port) = self.history();
        history.request(source, range, &mut port)
    }

    /// Stages one message of the first of `samples`, and returns how many that was. The message waits behind
    /// all other history, and no limit drops it. `version` must be theirs, or for samples that were
    /// recorded here, the last that the database has had from here. Those also come with their
    /// `own_versions`, by which a destination knows the ones that it has deleted.
    #[doc(hidden)]
    pub fn refill_history(
        &mut self,
        destination: &NodeName,
        (source, version): (&NodeName, u64),
        samples: &[Sample],
        own_versions: &[u64],
    ) -> Result<usize, Error> {
        self.other_than_this(destination)?;
        let source = if source == self.name() { "" } else { source.as_str() };
        let (history, mut port) = self.history();
        history.refill(destination, source, version, (samples, own_versions), &mut port)
    }

    /// Stages a deletion of samples, which reaches the database and every destination as a write does.
    #[doc(hidden)]
    pub fn delete_history(&mut self, deletion: &Deletion) -> Result<(), Error> {
        self.check_serving()?;
        self.read_clocks();
        let (history, mut port) = self.history();
        history.delete(deletion, &mut port)
    }

    /// Stages a deletion that the database holds, for a destination that is being refilled.
    #[doc(hidden)]
    pub fn repeat_deletion(
        &mut self,
        destination: &NodeName,
        deletion: &Deletion,
    ) -> Result<(), Error> {
        self.other_than_this(destination)?;
        let (history, mut port) = self.history();
        history.repeat_deletion(destination, deletion, &mut port)
    }

    /// Stages a note behind those messages, that they settle `range` in the gap of `version`.
    /// The database must have held all of that: see [`history_missed`](Self::history_missed).
    #[doc(hidden)]
    pub fn end_refill(
        &mut self,
        destination: &NodeName,
        range: Extent,
        version: u64,
    ) -> Result<(), Error> {
        self.other_than_this(destination)?;
        let (history, mut port) = self.history();
        history.end_refill(destination, range, version, &mut port)
    }

    fn other_than_this(&self, node: &NodeName) -> Result<(), Error> {
        if node == self.name() { Err(Error::Invalid(Argument::OwnName)) } else { Ok(()) }
    }

    /// How far the database had got when [`follow_history`](Self::follow_history) last said.
    #[doc(hidden)]
    pub fn history_followed(&self) -> Position {
        self.history.followed()
    }

    /// How far the database must get to have all that has been recorded or has arrived.
    #[doc(hidden)]
    pub fn history_end(&mut self) -> Position {
        let (_, port) = self.history();
        port.inbox_end()
    }

    /// The next committed message for the database, which `position` is moved past. Nothing is
    /// leased, so read its body before anything else is done. Then see [`Entry`].
    #[doc(hidden)]
    pub fn next_history(&mut self, position: &mut Position) -> Result<Option<Delivery>, Error> {
        let (_, mut port) = self.history();
        history::next_delivery(position, &mut port)
    }

    /// Says whether a database that has `reached` a position lacks messages that it will never be
    /// given, as when it was replaced or the node has run without it. If so, `visit` is given the
    /// times of all that is in a gap which it has not heard of, or may yet fall into one. Call it
    /// before following, with nothing staged.
    #[doc(hidden)]
    pub fn history_missed(
        &mut self,
        reached: Position,
        visit: &mut dyn FnMut(Extent),
    ) -> Result<bool, Error> {
        let (history, mut port) = self.history();
        history.visit_missed(reached, visit, &mut port)
    }

    /// Visits the requests, and this node's own gaps, that wait for a database from `position` on,
    /// and moves that past them. With no database, a node on files keeps the latest 256.
    #[doc(hidden)]
    pub fn history_notes(
        &mut self,
        position: &mut Position,
        visit: &mut dyn FnMut(Entry),
    ) -> Result<(), Error> {
        let (history, mut port) = self.history();
        history.visit_notes(position, visit, &mut port)
    }

    /// Says that the database is stalled, or with `None` that it takes samples again. After a
    /// stall, call [`history_missed`](Self::history_missed) before following. Needs `full`.
    #[doc(hidden)]
    pub fn stall_history(&mut self, stall: Option<Stall>) -> Result<(), Error> {
        let (history, mut port) = self.history();
        history.set_stall(stall, &mut port)
    }

    /// The samples that a stalled database has missed, until they become a gap.
    #[doc(hidden)]
    pub fn history_skipped(&self) -> Extent {
        self.history.missed()
    }

    /// The size of the messages that wait for the database or are pending for a destination.
    #[doc(hidden)]
    pub fn history_waiting_bytes(&mut self) -> u64 {
        let (_, port) = self.history();
        port.inbox_bytes()
    }

    /// A version that is no lower than any of this store's writes, and below that of the next.
    #[doc(hidden)]
    pub fn history_version(&mut self) -> u64 {
        let (history, port) = self.history();
        history.version(&port)
    }

    /// Stages that later writes have higher versions than this, which an earlier store gave out.
    #[doc(hidden)]
    pub fn raise_history_version(&mut self, version: u64) -> Result<(), Error> {
        let (history, mut port) = self.history();
        history.raise_version(version, &mut port)
    }

    /// Stages that the database durably has all before `position`.
    #[doc(hidden)]
    pub fn follow_history(&mut self, position: Position) -> Result<(), Error> {
        let (history, mut port) = self.history();
        history.follow(position, &mut port)
    }

    /// Gives `write` the bytes of a file of all that is queued in memory for a destination, pending
    /// samples included, and says whether there was any. This commits. Call it last before stopping.
    pub fn save_history(
        &mut self,
        destination: &NodeName,
        write: &mut dyn FnMut(&[u8]),
    ) -> Result<bool, Error> {
        // A stopped destination has no settings, and may still have a queue.
        let settings = self.history.settings(destination);
        if settings.is_ok_and(|settings| settings.storage == QueueStorage::Memory) {
            let flushed = self.retry_held(|node| {
                let (history, mut port) = node.history();
                history.flush(Some(destination), &mut port)
            });
            // What finds no room stays pending, which is durable.
            if flushed == Err(Error::Storage) {
                return Err(Error::Storage);
            }
        }
        let has_messages = self.retry_held(|node| {
            let (history, mut port) = node.history();
            history.begin_saving(destination, &mut port)
        })?;
        self.commit()?;
        if has_messages {
            let (history, mut port) = self.history();
            history.write_saved(destination, write, &mut port)?;
        }
        Ok(has_messages)
    }

    /// Queues again what [`save_history`](Self::save_history) gave. This commits. Call it first after
    /// mounting, since any housekeeping makes a gap of what has not been loaded. So does a lack of
    /// room, which is an error after which the node carries on.
    pub fn load_history(&mut self, destination: &NodeName, file: &[u8]) -> Result<Loaded, Error> {
        let mut messages = 0;
        let opened = self.retry_held(|node| {
            let (history, mut port) = node.history();
            history.begin_loading(destination, file, &mut port)
        })?;
        let mut file = match opened {
            Ok(file) => file,
            Err(refusal) => return Ok(refusal),
        };
        while !file.is_empty() {
            self.retry_held(|node| {
                let (history, mut port) = node.history();
                history.load_next(destination, &mut file, &mut port)
            })?;
            messages += 1;
        }
        self.commit().map(|()| Loaded::Messages(messages))
    }

    /// Whether [`load_history`](Self::load_history) expects a file for a destination.
    #[doc(hidden)]
    pub fn awaits_saved_history(&self, destination: &NodeName) -> bool {
        self.history.awaited_token(destination).is_some()
    }

    /// Why [`load_history`](Self::load_history) would refuse a file, if it would. Nothing is changed.
    #[doc(hidden)]
    pub fn check_saved_history(&self, destination: &NodeName, file: &[u8]) -> Result<(), Loaded> {
        self.history.check_saved(destination, file)
    }

    /// Like [`retry`](Self::retry), with none of history's own housekeeping.
    fn retry_held<T>(
        &mut self,
        operation: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.history.is_held = true;
        let result = self.retry(operation);
        self.history.is_held = false;
        result
    }
}
