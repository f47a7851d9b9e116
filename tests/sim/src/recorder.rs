//! What a host does with history, on a simulated machine.

use std::collections::BTreeSet;

use postroad_core::history::{ForwardStatus, RecordOptions};
use postroad_core::{Error, NodeName};

use crate::{Database, Hardware, Machine, Reading, World};

impl Machine {
    /// Records samples as one write, and commits it.
    pub fn record(&mut self, readings: &[Reading]) -> Result<(), Error> {
        self.record_with(&RecordOptions::default(), readings)
    }

    /// Records samples with options.
    pub fn record_with(
        &mut self,
        options: &RecordOptions,
        readings: &[Reading],
    ) -> Result<(), Error> {
        let samples: Vec<_> = readings.iter().map(Reading::sample).collect();
        self.commit(|node| node.record(&samples, options))
    }

    /// The machine's history database.
    #[track_caller]
    pub fn database(&mut self) -> &mut Database {
        self.database.as_mut().expect("the machine has a database")
    }

    /// Lets its database catch up, if it has one.
    pub fn follow(&mut self) -> Result<(), Error> {
        let Some(mut database) = self.database.take() else { return Ok(()) };
        let result = self.with(|node| database.follow(node));
        self.database = Some(database);
        result
    }

    /// How forwarding to one of its destinations stands.
    #[track_caller]
    pub fn forwarding(&mut self, to: &str) -> ForwardStatus {
        let to = to.parse().expect("a valid name");
        let status = self.with(|node| node.retry(|node| node.history_status(&to)));
        status.expect("it is a destination")
    }

    fn destinations(&mut self) -> Vec<NodeName> {
        self.with(|node| node.history_destinations().cloned().collect())
    }

    /// The destinations that may have a queue, which a stopped one may too.
    fn past_and_present_destinations(&mut self) -> Vec<NodeName> {
        self.with(|node| {
            let stopped = node.stopped_history_destinations().map(|stopped| stopped.to);
            let all: BTreeSet<_> = node.history_destinations().cloned().chain(stopped).collect();
            all.into_iter().collect()
        })
    }

    /// Stops in good order, with a file in [`saved`](Self::saved) for each queue in memory.
    pub fn shut_down(&mut self) -> Result<(), Error> {
        // A device has no queue in memory.
        let destinations = if cfg!(feature = "server") {
            self.past_and_present_destinations()
        } else {
            Vec::new()
        };
        for to in destinations {
            let mut file = Vec::new();
            if self.with(|node| node.save_history(&to, &mut |bytes| file.extend(bytes)))? {
                self.saved.insert(to, file);
            }
        }
        self.with(|node| node.checkpoint()).map(|()| self.kill())
    }

    /// Offers a node that has just mounted every file there is, however old.
    pub(crate) fn load_saved(&mut self) -> Result<(), Error> {
        self.loaded.clear();
        for (to, file) in self.saved.clone() {
            if self.past_and_present_destinations().contains(&to) {
                match self.with(|node| node.load_history(&to, &file)) {
                    // The node makes a gap of it.
                    Err(Error::StoreFull | Error::PeerFull) => {}
                    result => self.loaded.push(result?),
                }
            }
        }
        Ok(())
    }

    /// How many gaps and requests it keeps for want of a database.
    pub fn kept_notes(&mut self) -> u64 {
        let mut kept = 0;
        if self.database.is_none() && matches!(self.hardware, Hardware::Disk(_)) {
            let count = &mut |_: postroad_core::history::Entry| kept += 1;
            let _ = self.with(|node| node.history_notes(&mut Default::default(), count));
        }
        kept
    }

    /// Whether nothing is pending, queued or untold, and its database has caught up.
    pub fn is_history_idle(&mut self) -> bool {
        let database = self.database.take();
        let followed =
            database.as_ref().is_none_or(|database| self.with(|node| database.is_idle(node)));
        self.database = database;
        let kept = self.kept_notes();
        followed
            && self.with(|node| node.account().queued == kept)
            && self.destinations().iter().all(|to| {
                let status = self.forwarding(to.as_str());
                status.pending == 0 && status.gaps().next().is_none()
            })
    }
}

impl World {
    /// Runs until no running machine has any history on its way, and returns how long that took.
    #[track_caller]
    pub fn run_until_forwarded(&mut self, limit_ms: u64) -> u64 {
        let idle = |machine: &mut Machine| !machine.is_running() || machine.is_history_idle();
        // A node finds out in its first housekeeping what a crash took from memory.
        self.step(10);
        10 + self.run_until(limit_ms, |world| world.machines.iter_mut().all(idle))
    }
}
