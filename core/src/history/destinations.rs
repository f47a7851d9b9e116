//! The table of destinations: those in the settings, and those that earlier mounts had.
//!
//! # Invariants
//!
//! - Only a stopped destination is ever forgotten.
//! - No destination is this node itself.

use core::ops::{Deref, DerefMut};

use super::port::Port;
use super::{Destination, Forward, Position};
use crate::format::history::{HistoryRecord, Progress};
use crate::table::Table;
use crate::{Error, Limit, NodeName};

/// Every destination, oldest first.
pub(super) struct Destinations<'a>(Table<'a, Destination>);

impl<'a> Destinations<'a> {
    pub fn new(slots: &'a mut [Destination]) -> Self {
        Self(Table::new(slots))
    }

    pub fn restore(&mut self, id: u32, name: &str) -> Result<(), Error> {
        self.0.put(Destination::new(id, NodeName::or_empty(name), Progress::default()))
    }

    pub fn remove(&mut self, id: u32) {
        self.0.remove(id);
    }

    pub fn by_id(&mut self, id: u32) -> Option<&mut Destination> {
        self.0.find_mut(id)
    }

    /// The names of the destinations that are not stopped.
    pub fn names(&self) -> impl Iterator<Item = &NodeName> {
        self.iter().filter(|destination| !destination.is_stopped()).map(Destination::name)
    }

    /// Whether any destination is being given samples.
    pub fn is_forwarding(&self) -> bool {
        self.names().next().is_some()
    }

    /// Where a destination that is not stopped is in the table.
    pub fn find(&self, name: &NodeName) -> Result<usize, Error> {
        let is_wanted = |row: &Destination| row.name() == name && !row.is_stopped();
        self.iter().position(is_wanted).ok_or(Error::UnknownNode)
    }

    /// Where a destination is in the table. One that is stopped may still have a queue.
    pub fn find_even_if_stopped(&self, name: &NodeName) -> Result<usize, Error> {
        self.iter().position(|row| row.name() == name).ok_or(Error::UnknownNode)
    }

    /// The position that every destination has passed, if there is any destination.
    pub fn passed(&self) -> Option<Position> {
        self.iter().map(Destination::position).reduce(Position::min)
    }

    /// Applies this mount's settings to the destinations that were recovered.
    pub fn configure(
        &mut self,
        forward: &[Forward],
        has_database: bool,
        samples_written: u64,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        let end = port.inbox_end();
        self.iter_mut().for_each(|destination| destination.resume(end, samples_written));
        self.apply(forward, has_database, samples_written, end, port)
    }

    /// Why [`Destinations::reconfigure`] would refuse these settings, if it would.
    pub fn check(&self, forward: &[Forward], port: &impl Port) -> Result<(), Error> {
        let is_wanted = |row: &Destination| forward.iter().any(|wanted| wanted.to == *row.name());
        let mut rows = self.iter().filter(|row| !row.is_stopped() || is_wanted(row)).count();
        for settings in forward.iter().filter(|settings| settings.to != *port.own_name()) {
            settings.check(port.can_queue_in_memory())?;
            rows += usize::from(self.find_even_if_stopped(&settings.to).is_err());
        }
        if rows > self.0.capacity() { Err(Error::Limit(Limit::Destinations)) } else { Ok(()) }
    }

    /// Applies settings that have been checked to destinations that are running. Says whether any
    /// is new or was stopped, which no record of the log says.
    pub fn reconfigure(
        &mut self,
        forward: &[Forward],
        has_database: bool,
        samples_written: u64,
        port: &mut impl Port,
    ) -> Result<bool, Error> {
        let forwarding_before = self.names().count();
        for destination in self.iter_mut() {
            let settings = forward.iter().find(|settings| settings.to == *destination.name());
            if settings != destination.configured_settings() {
                destination.drop_settings();
            }
        }
        self.apply(forward, has_database, samples_written, port.inbox_end(), port)?;
        Ok(self.names().count() > forwarding_before)
    }

    /// Gives each destination of `forward` its settings, and a row if it has none. `end` is the end
    /// of the inbox.
    #[inline(always)]
    fn apply(
        &mut self,
        forward: &[Forward],
        has_database: bool,
        samples_written: u64,
        end: Position,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        // Samples that were kept because they are nowhere else are the first destination's.
        // If there are none, its first turn finds that out.
        let start = if has_database || self.is_forwarding() {
            Progress { position: end.0, skipped: 0, taken: samples_written }
        } else {
            Progress::default()
        };
        for settings in forward.iter().filter(|settings| settings.to != *port.own_name()) {
            settings.check(port.can_queue_in_memory())?;
            if self.iter().all(|row| *row.name() != settings.to) {
                let id = self.last().map_or(1, |row| row.id() + 1);
                self.make_room(forward);
                self.0.put(Destination::new(id, settings.to.clone(), start))?;
            }
            for destination in self.iter_mut().filter(|row| *row.name() == settings.to) {
                destination.configure(settings);
            }
        }
        self.announce(port);
        Ok(())
    }

    /// If the table is full, forgets the oldest stopped destination that is not in `forward`.
    fn make_room(&mut self, forward: &[Forward]) {
        let is_unwanted = |row: &Destination| {
            row.is_stopped() && forward.iter().all(|settings| settings.to != *row.name())
        };
        if self.0.is_full()
            && let Some(at) = self.iter().position(is_unwanted)
        {
            self.0.remove_at(at);
        }
    }

    fn announce(&self, port: &mut impl Port) {
        let mut names = self.names();
        let first = names.next();
        port.set_destinations(first, names.next());
    }

    /// Stops one destination that is no longer configured and has been given what was pending.
    pub fn stop_one(&mut self, samples_written: u64, port: &mut impl Port) -> Result<bool, Error> {
        for at in 0..self.len() {
            if self[at].stop_if_done(samples_written, port)? {
                self.announce(port);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Stages the removal of a stopped destination, and says whether there was one of that name.
    pub fn forget(&mut self, name: &NodeName, port: &mut impl Port) -> Result<bool, Error> {
        let found = self.iter().find(|row| row.is_stopped() && row.name() == name);
        let Some(id) = found.map(Destination::id) else { return Ok(false) };
        port.reserve()?;
        self.remove(id);
        port.log(&HistoryRecord::Removed { id });
        Ok(true)
    }
}

impl Deref for Destinations<'_> {
    type Target = [Destination];

    fn deref(&self) -> &[Destination] {
        &self.0
    }
}

impl DerefMut for Destinations<'_> {
    fn deref_mut(&mut self) -> &mut [Destination] {
        &mut self.0
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, head_at, settings};
    use super::super::port::WRITTEN;
    use super::*;

    #[test]
    fn a_new_destination_is_given_only_the_samples_that_are_nowhere_else() {
        for (has_database, start) in [(false, 0), (true, 2)] {
            let mut port = FakePort::default();
            port.receive(WRITTEN, &head_at(0));
            let mut slots = [Destination::default()];
            let mut destinations = Destinations::new(&mut slots);
            destinations.configure(&[settings()], has_database, 1, &mut port).unwrap();
            assert_eq!(destinations.passed(), Some(Position([start, 0])));
        }
    }

    #[test]
    fn only_a_stopped_destination_makes_room() {
        let mut port = FakePort::default();
        let mut slots = [Destination::default()];
        let mut destinations = Destinations::new(&mut slots);
        destinations.restore(1, "OLD.OFFICE").unwrap();
        let refused = destinations.configure(&[settings()], false, 0, &mut port);
        assert_eq!(refused, Err(Error::Limit(Limit::Destinations)));
        assert_eq!(destinations.stop_one(0, &mut port), Ok(true));
        destinations.configure(&[settings()], false, 0, &mut port).unwrap();
        assert!(destinations.names().eq([&settings().to]));
    }
}
