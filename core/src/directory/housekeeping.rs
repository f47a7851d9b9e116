//! The directory's timers, and the order in which the things that are due get their turn.

use super::port::Port;
use super::requests::Step;
use super::{Directory, repair};
use crate::Error;
use crate::format::directory::DirectoryMessage;

/// One step of the directory's housekeeping.
pub(super) struct Housekeeping<'h, 'a> {
    pub directory: &'h mut Directory<'a>,
    pub port: &'h mut dyn Port,
}

impl Housekeeping<'_, '_> {
    /// Does the most pressing thing that is due, and says whether there was one. After
    /// [`Error::Busy`] that thing is still due.
    pub fn step(&mut self) -> Result<bool, Error> {
        self.notice_changes();
        if self.directory.replica.dirty.topology {
            self.directory.topology().update(self.port)?;
            self.directory.requests.wake();
            return Ok(true);
        }
        Ok(self.call_on_contacts() || self.run_timers()? || self.maintain_entries()?)
    }

    /// Tells the parts what has changed in the replica and among the peers.
    fn notice_changes(&mut self) {
        let Self { directory, port } = self;
        let dirty = &mut directory.replica.dirty;
        directory.membership.needs_rejoin |= core::mem::take(&mut dirty.own_site);
        if core::mem::take(&mut dirty.routes) {
            directory.router.invalidate();
        }
        if core::mem::take(&mut dirty.owned_partition) {
            directory.replicator.gather(true, &directory.settings, port.now());
        }
        if directory.peer_changes != port.peer_changes() {
            directory.peer_changes = port.peer_changes();
            directory.outbox.drop_undeliverable(port.peers());
            directory.hellos.note_sessions_changed(&directory.settings, port.now());
            directory.router.invalidate();
            directory.requests.wake();
        }
    }

    /// Has a hello, a join or a repeated request sent if one is due, and says whether one was.
    fn call_on_contacts(&mut self) -> bool {
        let Directory { settings, replica, owner, hellos, contacts, membership, outbox, .. } =
            self.directory;
        if hellos.begin_round_if_due(settings, replica, contacts, self.port) {
            owner.needs_repair = true;
            membership.rejoin(replica, contacts, self.port);
            return true;
        }
        membership.rejoin_if_due(replica, contacts, outbox, self.port)
            || hellos.report_cut_off_if_due(contacts, self.port)
            || contacts.ask_again_if_due(self.port)
    }

    /// Advances the requests, updates the routes or pushes changes, and says whether any was due.
    fn run_timers(&mut self) -> Result<bool, Error> {
        let now = self.port.now();
        let Directory {
            replica, replicator, contacts, membership, requests, router, capacity, ..
        } = self.directory;
        if requests.deadline().is_due(now) {
            self.advance_requests()?;
        } else if router.is_due(now) {
            let doubts_psc = membership.doubts_psc;
            capacity.tolerate(router.update(doubts_psc, replica, contacts, requests, self.port))?;
        } else {
            return Ok(replicator.push_if_due(replica, contacts, self.port));
        }
        Ok(true)
    }

    /// Enrols, repairs, purges or registers, and says whether there was any of that to do.
    fn maintain_entries(&mut self) -> Result<bool, Error> {
        let Directory {
            settings,
            replica,
            owner,
            hellos,
            contacts,
            membership,
            requests,
            capacity,
            ..
        } = self.directory;
        if membership.needs_enrolment_check {
            capacity.tolerate(membership.enrol_if_needed(replica, requests, self.port))?;
            membership.needs_enrolment_check = false;
        } else if owner.needs_repair {
            capacity.tolerate(repair::repair_all(owner, replica, self.port))?;
            owner.needs_repair = false;
        } else if hellos.needs_purge {
            capacity.tolerate(hellos.purge(settings, replica, contacts, self.port))?;
            hellos.needs_purge = false;
        } else {
            let result = membership.register_more(replica, requests, self.port);
            capacity.tolerate(result.map(drop))?;
            return Ok(result == Ok(true));
        }
        Ok(true)
    }

    fn advance_requests(&mut self) -> Result<(), Error> {
        // Finishing a request may remove its row.
        for at in (0..self.directory.requests.rows().len()).rev() {
            self.advance_request(at)?;
        }
        self.directory.requests.reset_timer();
        Ok(())
    }

    fn advance_request(&mut self, at: usize) -> Result<(), Error> {
        let Directory { replica, contacts, requests, outbox, .. } = self.directory;
        let (ticket, step) = requests.advance(at, replica, contacts, outbox, self.port)?;
        let now = self.port.now();
        match step {
            Step::Wait => {}
            Step::DoubtPsc => self.directory.set_psc_doubted(true),
            Step::Finish(result, node) => self.directory.finish_request(ticket, result, node, now),
            Step::Perform => {
                let request = requests.rows()[at].clone();
                if let DirectoryMessage::Ask(ask) = request.message()? {
                    let result = self.directory.perform(&ask, self.port)?;
                    self.directory.finish_request(
                        ticket,
                        result,
                        self.port.own_name().clone(),
                        now,
                    );
                }
            }
        }
        Ok(())
    }
}
