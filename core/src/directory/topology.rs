//! Working out, from the objects, this node's role, its contacts, and the source of each partition.
//!
//! # Invariants
//!
//! - A partition is owned here or has at most one source, which is a current contact.
//! - After [`Error::Busy`] the update is still due, and is done again from the start.

use super::capacity::Capacity;
use super::contacts::Contacts;
use super::membership::Membership;
use super::owner::Owner;
use super::port::Port;
use super::replica::Replica;
use super::router::Router;
use super::{replicator, sites};
use crate::Error;

/// The parts that follow from the list of sites and their controllers.
pub(super) struct Topology<'t, 'a> {
    pub replica: &'t mut Replica<'a>,
    pub owner: &'t mut Owner,
    pub contacts: &'t mut Contacts<'a>,
    pub membership: &'t mut Membership<'a>,
    pub router: &'t mut Router,
    pub capacity: &'t mut Capacity,
}

impl Topology<'_, '_> {
    /// Brings partitions, roles and contacts up to date with the objects, if those have changed.
    pub fn update(&mut self, port: &mut dyn Port) -> Result<(), Error> {
        if !self.replica.dirty.topology {
            return Ok(());
        }
        let old_role = self.replica.role();
        if self.replica.is_controller() {
            let result = sites::update_partitions(self.replica, port)
                .and_then(|()| self.membership.find_own_site(self.replica, port));
            self.capacity.tolerate(result)?;
        }
        self.replica.update_role(port.own_name());
        if self.replica.role() != old_role {
            self.owner.needs_repair = true;
            self.membership.needs_rejoin = true;
        }
        let result =
            self.contacts.update(self.replica, port).and_then(|()| self.update_sources(port));
        self.capacity.tolerate(result)?;
        self.contacts.remove_outdated();
        self.replica.dirty.topology = false;
        self.membership.needs_enrolment_check = true;
        self.router.invalidate();
        Ok(())
    }

    /// Decides for each partition whether this controller owns it, or which contact it comes from.
    fn update_sources(&mut self, port: &mut dyn Port) -> Result<(), Error> {
        let Self { replica, contacts, .. } = self;
        if !replica.is_controller() {
            return Ok(());
        }
        for at in 0..replica.partitions.len() {
            let owner = replica.owner_of(&replica.partitions[at]);
            let is_owned = replica.is_psc() && owner == Some(port.own_name());
            let source = match replica.site() {
                _ if is_owned => None,
                Some(site) if !replica.is_psc() => Some(&site.psc),
                _ => owner,
            };
            let source = source.and_then(|name| port.peers().named(name.as_str()));
            let source = source.filter(|peer| contacts.is_current(*peer));
            if is_owned && !replica.partitions[at].is_owned {
                self.owner.take_over(at, replica, port)?;
                self.membership.needs_rejoin = true;
                contacts.say_hello(port);
            }
            replica.partitions[at].is_owned = is_owned;
            replicator::set_source(&mut replica.partitions[at], source, contacts, port);
        }
        Ok(())
    }
}
