//! The replicated directory of sites, nodes, public queues and users.
//!
//! A host lends a node [`DirectoryMemory`], gives it [`Settings`], and dials whom
//! [`Node::address_to_dial`](crate::Node::address_to_dial) says. The rest happens over the node's
//! links, by itself. Changes and look-ups are requests, whose [`Outcome`]s come later.

// # Invariants
//
// - Every object is in one partition, and only that partition's owner numbers its changes.
// - A controller takes a partition from one source: a PSC from its owner, a BSC from its PSC.
// - A copy is served to others only while it is whole, so all that a follower has had was once true.
// - Nothing is stored but objects, positions and claims. Any message may be lost, and a hello or a
//   timer makes up for it.
// - A member has no partitions of its own, only a cache of what it has been told.

mod contact;
mod former;
mod hello;
mod member;
mod message;
mod object;
mod objects;
mod owner;
mod partition;
mod post;
mod record;
mod replicate;
mod request;
mod status;
mod steer;
mod tidy;
mod trust;

pub use contact::Contact;
pub use object::{Filter, Kind, OBJECT_BYTES_MAX, Object, PartitionId, Property};
pub use objects::ObjectSlot;
pub use owner::is_site_name;
pub use partition::{Partition, SITE_BYTES_MAX};
pub use post::Parcel;
pub(crate) use record::Record;
pub(crate) use request::Purpose;
pub use request::{Outcome, Refusal, Request, Ticket};
pub use status::{Change, PartitionStatus, Status};

use serde::{Deserialize, Serialize};

use crate::access::ADDRESS_BYTES_MAX;
use crate::deadline::Deadline;
use crate::link::Below;
use crate::table::Table;
use crate::{Argument, Error, NodeName};
use objects::{List, Objects};
use partition::{Claim, Position};

/// The part of [`Memory`](crate::Memory) that the directory uses. It may be left empty if the node
/// has never had a [`Role`].
#[derive(Default)]
#[non_exhaustive]
pub struct DirectoryMemory<'a> {
    /// On a controller, one for each object in the enterprise and each recent delete. On a member,
    /// as many as it should remember.
    pub objects: &'a mut [ObjectSlot],
    /// Their properties: about 100 bytes for each.
    pub properties: &'a mut [u8],
    /// One for each site, and one more.
    pub partitions: &'a mut [Partition],
    /// One for each PSC, and each BSC of this site.
    pub contacts: &'a mut [Contact],
    /// One for each request under way: at least 4.
    pub requests: &'a mut [Request],
    /// One for each message that may wait for a link. With too few, some are lost and repeated.
    pub parcels: &'a mut [Parcel],
}

/// What a node is in the directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Role {
    /// It takes no part, and forgets all that it knew.
    #[default]
    Off,
    /// It registers with a controller, and asks that what it needs to know.
    Member,
    /// A Backup Site Controller, which has a read-only copy from its site's PSC.
    Bsc,
    /// A Primary Site Controller, which owns its site's nodes and queues.
    Psc,
    /// The Primary Enterprise Controller: the PSC that also owns the sites and the users.
    Pec,
}

impl Role {
    /// One word for it.
    pub fn as_str(self) -> &'static str {
        ["off", "member", "bsc", "psc", "pec"][self as usize]
    }
}

/// The part of [`Config`](crate::Config) that the directory uses.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings<'a> {
    /// What it starts as. `None` is what it was, or a member if it has a `controller`. Once it has
    /// a site, only promotion decides which controller is the PSC. A store on flash can have
    /// no role.
    pub role: Option<Role>,
    /// Whom it registers with: the PEC for a PSC, and otherwise its site's PSC. `None` is the same
    /// as last time.
    pub controller: Option<&'a NodeName>,
    /// What a new PSC would like its site to be called. Empty is the first part of its own name.
    pub site: &'a str,
    /// Where others can dial it, in at most [`ADDRESS_BYTES_MAX`]. Empty is nowhere.
    pub address: &'a str,
    /// The time between hellos.
    pub hello_ms: u64,
    /// How long changes are gathered for this site's BSCs, and for other sites.
    pub gather_ms: [u64; 2],
    /// How long records of deletes wait for a controller that is away.
    pub purge_ms: u64,
    /// Whether the host runs a bridge to LDAP, so that partitions can be moved there.
    pub has_bridge: bool,
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Self {
            role: None,
            controller: None,
            site: "",
            address: "",
            hello_ms: 20 * 60_000,
            gather_ms: [2000, 10_000],
            purge_ms: 7 * 86_400_000,
            has_bridge: false,
        }
    }
}

impl<'a> Settings<'a> {
    /// How long an answer may take before the request is repeated.
    fn retry_ms(&self) -> u64 {
        (self.hello_ms / 8).clamp(100, 10_000)
    }

    fn site_for<'n>(&self, node: &'n str) -> &'n str
    where
        'a: 'n,
    {
        if self.site.is_empty() { node.split('.').next().unwrap_or(node) } else { self.site }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// What it was started as.
    role: Role,
    site: Option<PartitionId>,
    /// The PEC's site.
    enterprise: Option<PartitionId>,
    joined: u64,
}

/// What has to be done again, since something has changed.
#[derive(Default)]
struct Chores {
    survey: bool,
    steer: bool,
    enrol: bool,
    rejoin: bool,
    tidy: bool,
    purge: bool,
}

pub(crate) struct Directory<'a> {
    identity: Identity,
    controller: NodeName,
    objects: Objects<'a>,
    partitions: Table<'a, Partition>,
    /// A member's objects, numbered by when it last heard of each.
    cache: List,
    cache_clock: u64,
    // The rest is in memory alone.
    settings: Settings<'a>,
    is_psc: bool,
    /// It had no room for something that it was sent.
    is_full: bool,
    /// The partition that has just been moved to LDAP, which has yet to be written there.
    moving: Option<PartitionId>,
    member: member::Membership,
    contacts: Table<'a, Contact>,
    requests: Table<'a, Request>,
    parcels: post::Parcels<'a>,
    chores: Chores,
    tickets: u32,
    terms_drawn: u64,
    round: u32,
    cut_off_reported: u64,
    links_seen: u32,
    own_key: trust::KeyText,
    key_asked_at: u64,
    /// Changes whenever a user may have. It wraps.
    pub users_changed: u32,
    /// Changes whenever the nodes to dial, or their addresses, may have.
    pub calls_changed: u32,
    round_at: Deadline,
    push_at: [Deadline; 2],
    report_at: Deadline,
    join_at: Deadline,
    ask_again_at: Deadline,
    requests_at: Deadline,
    steer_at: Deadline,
}

impl<'a> Directory<'a> {
    pub fn new(memory: DirectoryMemory<'a>) -> Self {
        Self {
            identity: Identity::default(),
            controller: NodeName::default(),
            objects: Objects::new(memory.objects, memory.properties),
            partitions: Table::new(memory.partitions),
            cache: List::default(),
            cache_clock: 0,
            settings: Settings::default(),
            is_psc: false,
            is_full: false,
            moving: None,
            member: member::Membership::default(),
            contacts: Table::new(memory.contacts),
            requests: Table::new(memory.requests),
            parcels: post::Parcels::new(memory.parcels),
            chores: Chores::default(),
            tickets: 0,
            terms_drawn: 0,
            round: 0,
            cut_off_reported: 0,
            links_seen: 0,
            own_key: trust::KeyText::new(),
            key_asked_at: 0,
            users_changed: 0,
            calls_changed: 0,
            round_at: Deadline::NEVER,
            push_at: [Deadline::NEVER; 2],
            report_at: Deadline::NEVER,
            join_at: Deadline::NEVER,
            ask_again_at: Deadline::NEVER,
            requests_at: Deadline::NEVER,
            steer_at: Deadline::NEVER,
        }
    }

    pub fn is_on(&self) -> bool {
        self.identity.role != Role::Off
    }

    fn is_controller(&self) -> bool {
        !matches!(self.identity.role, Role::Off | Role::Member)
    }

    /// Completes the tables after recovery. The checkpoints that follow make that durable.
    pub fn settle_in(
        &mut self,
        settings: &Settings<'a>,
        log_was_whole: bool,
        below: &mut Below,
    ) -> Result<(), Error> {
        let (was, name) = (self.identity.role, below.queues.tables.name.clone());
        let kept =
            if was == Role::Off && settings.controller.is_some() { Role::Member } else { was };
        let role = settings.role.unwrap_or(kept);
        self.controller = settings.controller.unwrap_or(&self.controller).clone();
        let is_sound = settings.address.len() <= ADDRESS_BYTES_MAX
            && (settings.site.is_empty() || is_site_name(settings.site))
            && settings.hello_ms > 0;
        if !is_sound {
            return Err(Error::Invalid(Argument::DirectorySettings));
        }
        if !matches!(role, Role::Off | Role::Pec)
            && self.controller.as_str().is_empty()
            && self.identity.site.is_none()
        {
            return Err(Error::Invalid(Argument::NoController));
        }
        // Its records do not fit in a commit on flash, so it would wait for room for ever.
        if role != Role::Off && !below.queues.store.disk.on_files() {
            return Err(Error::Unsupported);
        }
        if role != was && [role, was].iter().any(|it| matches!(it, Role::Off | Role::Member)) {
            self.forget_all();
        }
        (self.identity.role, self.settings) = (role, *settings);
        if role == Role::Off {
            self.controller = NodeName::default();
            return Ok(());
        }
        self.own_key = trust::key_text(below.links.access.own.as_ref().map(|own| own.0.public()));
        if self.requests.capacity() < 4 || self.partitions.capacity() < 2 {
            return Err(objects::FULL);
        }
        if role == Role::Pec && self.identity.site.is_none() {
            // With the earliest reign, a PEC that has lost its store cannot depose its successor.
            let claim = Claim {
                site: settings.site_for(name.as_str()),
                psc: name.as_str(),
                reign: 0,
                address: settings.address,
            };
            self.apply(&Record::Claimed(claim))?;
            self.identity.site = Some(PartitionId::of_site(claim.site));
            self.identity.enterprise = self.identity.site;
        }
        for partition in self.partitions.iter_mut() {
            // A commit that was skipped may have left an object behind its position.
            if !log_was_whole {
                partition.position = Position::ASTRAY;
            }
            let end = Some(partition.position).filter(Position::is_whole).unwrap_or_default();
            partition.windows.iter_mut().for_each(|window| window.end = end);
        }
        (self.chores.survey, self.round_at, self.tickets) =
            (true, Deadline::at(0), below.links.random);
        Ok(())
    }

    /// Sorts out an error. One that is about a message or a table is no reason to stop.
    fn unless_fatal(&mut self, result: Result<(), Error>) -> Result<(), Error> {
        self.is_full |= matches!(result, Err(Error::Limit(_)));
        if matches!(result, Err(Error::Busy | Error::Storage)) { result } else { Ok(()) }
    }

    /// One step of housekeeping. Says whether there was any.
    pub fn work(&mut self, below: &mut Below) -> Result<bool, Error> {
        if !self.is_on() {
            return Ok(false);
        }
        match self.step(below) {
            Err(Error::Busy) => Ok(below.queues.store.has_staged()),
            result => result,
        }
    }

    fn step(&mut self, below: &mut Below) -> Result<bool, Error> {
        let now = below.queues.now;
        if core::mem::replace(&mut self.links_seen, *below.links.changes) != *below.links.changes {
            self.parcels.drop_undeliverable(below);
            self.report_at
                .tighten(Deadline::after(now, Some(self.settings.gather_ms[replicate::FAR])));
            (self.chores.steer, self.requests_at) = (true, Deadline::at(0));
        }
        self.chores.steer |= self.steer_at.fire(now);
        if self.chores.survey {
            self.survey(below)?;
            self.requests_at = Deadline::at(0);
        } else if self.round_at.fire(now) {
            self.begin_round(below);
        } else if core::mem::take(&mut self.chores.rejoin) {
            self.ask_to_rejoin(below);
        } else if self.join_at.fire(now) {
            self.rejoin(below);
        } else if self.report_at.fire(now) {
            self.report_cut_off(below);
        } else if self.ask_again_at.fire(now) {
            self.ask_again(below);
        } else if self.requests_at.is_due(now) {
            self.advance_requests(below)?;
        } else if self.chores.steer {
            let result = self.steer(below);
            self.chores.steer &= result.is_ok() || result == Err(Error::Busy);
            self.unless_fatal(result)?;
        } else {
            return Ok(self.push(below)
                || self.chore(|it| &mut it.enrol, Self::enrol_if_needed, below)?
                || self.chore(|it| &mut it.tidy, Self::tidy, below)?
                || self.chore(
                    |it| &mut it.purge,
                    |it, below| it.purge(false, below).map(drop),
                    below,
                )?
                || self
                    .register_more(below)
                    .or_else(|error| self.unless_fatal(Err(error)).map(|()| false))?);
        }
        Ok(true)
    }

    /// Does a chore if it is due, and says whether it was. After [`Error::Busy`] it is still due.
    fn chore(
        &mut self,
        which: fn(&mut Chores) -> &mut bool,
        work: fn(&mut Self, &mut Below) -> Result<(), Error>,
        below: &mut Below,
    ) -> Result<bool, Error> {
        if *which(&mut self.chores) {
            let result = work(self, below);
            self.unless_fatal(result)?;
        }
        Ok(core::mem::take(which(&mut self.chores)))
    }

    pub fn deadline(&self) -> Deadline {
        let timers = [
            self.round_at,
            self.report_at,
            self.join_at,
            self.ask_again_at,
            self.requests_at,
            self.steer_at,
        ];
        timers.into_iter().chain(self.push_at).min().unwrap_or_default()
    }
}
