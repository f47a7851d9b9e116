//! What an operator has decided about peers' keys and about users, in the log and the checkpoints.

use heapless::String;
use serde::{Deserialize, Serialize};

use super::{Digest, GRANTS_BYTES_MAX, Grants, PrivateKey, PublicKey, Secret, Settings, Trusted};
use crate::checksum::extend;
use crate::full::{FULL, Full};
use crate::store::{Snapshot, Store, decode, section};
use crate::table::{Keyed, Table};
use crate::{Argument, Error, Limit};

/// The longest name of a user.
pub const USER_BYTES_MAX: usize = 124;
/// The longest address at which to dial a node.
pub const ADDRESS_BYTES_MAX: usize = 120;
const RECORD_BYTES_MAX: usize = USER_BYTES_MAX + GRANTS_BYTES_MAX + 2 * ADDRESS_BYTES_MAX + 168;

/// All that is kept of one peer or user. One that has only its name is no more.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Record<'b> {
    pub is_user: bool,
    pub name: &'b str,
    pub grants: Option<&'b str>,
    pub key: Option<PublicKey>,
    /// No key is good, until it is given one or uses an invitation.
    pub is_revoked: bool,
    /// Of a user's token, or of the invitation that a peer has yet to use.
    pub digest: Option<Digest>,
    /// The peer's invitation to this node, until it has been admitted.
    pub secret: Option<Secret>,
    /// Where that said to dial it.
    pub address: &'b str,
    /// While it has that invitation: the key, whether it was revoked, and the address before.
    pub before: (Option<PublicKey>, bool, &'b str),
}

/// Room for one peer that has been paired, invited, revoked or given permissions, or one user.
#[derive(Default)]
pub struct Credential {
    id: u64,
    name: String<USER_BYTES_MAX, u8>,
    grants: Option<String<GRANTS_BYTES_MAX, u8>>,
    address: String<ADDRESS_BYTES_MAX, u8>,
    pub(crate) key: Option<PublicKey>,
    pub(crate) is_revoked: bool,
    pub(crate) digest: Option<Digest>,
    secret: Option<Secret>,
    before: (Option<PublicKey>, bool, String<ADDRESS_BYTES_MAX, u8>),
}

impl Keyed for Credential {
    const LIMIT: Limit = Limit::Credentials;

    fn key(&self) -> u64 {
        self.id
    }
}

impl Credential {
    fn new(record: &Record) -> Result<Self, Error> {
        let Record { is_user, name, key, is_revoked, digest, secret, .. } = *record;
        let (id, name) = (
            id_of(is_user, name),
            name.try_into().map_err(|_| Error::Invalid(Argument::Credential))?,
        );
        let mut row = Self { id, name, key, is_revoked, digest, secret, ..Self::default() };
        let (key, was_revoked, address) = record.before;
        row.before = (
            key,
            was_revoked,
            address.try_into().map_err(|_| Error::Invalid(Argument::Credential))?,
        );
        row.set_grants(record.grants.map(Grants))?;
        row.set_address(record.address).map(|()| row)
    }

    pub(crate) fn set_grants(&mut self, grants: Option<Grants>) -> Result<(), Error> {
        self.grants = grants
            .map(|it| it.as_str().try_into())
            .transpose()
            .map_err(|_| Error::Invalid(Argument::Credential))?;
        Ok(())
    }

    pub(crate) fn set_address(&mut self, address: &str) -> Result<(), Error> {
        address
            .try_into()
            .map(|address| self.address = address)
            .map_err(|_| Error::Invalid(Argument::Credential))
    }

    /// Takes up an invitation, and keeps what to go back to if that is refused.
    pub(crate) fn begin_joining(&mut self, secret: Secret) {
        if self.secret.replace(secret).is_none() {
            self.before = (self.key, self.is_revoked, self.address.clone());
        }
    }

    pub(crate) fn end_joining(&mut self, is_refused: bool) {
        let before = core::mem::take(&mut self.before);
        if self.secret.take().is_some() && is_refused {
            (self.key, self.is_revoked, self.address) = before;
        }
    }

    fn record(&self) -> Record<'_> {
        let Self { key, is_revoked, digest, secret, .. } = *self;
        let (is_user, name, grants) = (self.id >> 63 == 1, &self.name, self.grants.as_deref());
        let (address, before) = (&*self.address, (self.before.0, self.before.1, &*self.before.2));
        Record { is_user, name, grants, key, is_revoked, digest, secret, address, before }
    }
}

pub(crate) fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_lowercase)
}

/// Whether two names, or two labels, differ in letter case at most.
pub fn is_same_text(one: &str, other: &str) -> bool {
    folded(one).eq(folded(other))
}

/// Rows with one id lie together, and their names tell them apart.
fn id_of(is_user: bool, name: &str) -> u64 {
    let hash = match is_user {
        true => folded(name).fold(0, |hash, letter| crate::checksum::mix(hash, letter.into())),
        false => extend(0, name.as_bytes()),
    };
    u64::from(is_user) << 63 | u64::from(hash)
}

/// What is known here of a peer's key and its permissions, the directory aside.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PeerAccess<'b> {
    /// The peer's name.
    pub name: &'b str,
    /// Its key, or the one that was revoked.
    pub key: Option<PublicKey>,
    /// It is refused, whatever key it has.
    pub is_revoked: bool,
    /// It has an invitation that it has not used.
    pub is_invited: bool,
    /// It has invited this node, and has not yet admitted it.
    pub is_joining: bool,
    /// What it may do.
    pub grants: Grants<'b>,
    /// Where its invitation said to dial it, or nothing.
    pub address: &'b str,
}

impl PeerAccess<'_> {
    /// Whether that is the key that was revoked.
    pub fn has_revoked(&self, key: PublicKey) -> bool {
        self.is_revoked && self.key == Some(key)
    }
}

pub(crate) struct Access<'a> {
    pub own: Option<(PrivateKey, fn() -> u64)>,
    trusted: &'a [Trusted<'a>],
    rows: Full<Table<'a, Credential>>,
    /// Changes whenever what some user may do might have. It wraps.
    pub changes: u32,
}

impl<'a> Access<'a> {
    pub fn new(rows: &'a mut [Credential]) -> Self {
        Self { own: None, trusted: &[], rows: Full::new(|| Table::new(rows)), changes: 0 }
    }

    pub fn settle_in(&mut self, settings: &Settings<'a>) {
        (self.own, self.trusted) =
            (settings.own.map(|(key, random)| (key.clone(), random)), settings.trusted);
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        FULL.then(|| self.rows.iter()).into_iter().flatten().map(Credential::record)
    }

    fn position(&self, is_user: bool, name: &str) -> Option<usize> {
        let id = id_of(is_user, name);
        let is_it = |row: &Credential| row.name == name || is_user && is_same_text(&row.name, name);
        self.rows.span(id..id + 1).find(|at| is_it(&self.rows[*at]))
    }

    pub fn find(&self, is_user: bool, name: &str) -> Option<Record<'_>> {
        FULL.then(|| self.position(is_user, name).map(|at| self.rows[at].record())).flatten()
    }

    /// A decision comes before the configuration, so that a key which that lists can be revoked.
    pub fn peer<'s>(&'s self, name: &'s str) -> PeerAccess<'s> {
        let (row, listed) = (self.find(false, name).unwrap_or_default(), self.listed(name));
        PeerAccess {
            name,
            key: row.key.or(listed.map(|it| it.key)),
            is_revoked: row.is_revoked,
            is_invited: row.digest.is_some(),
            is_joining: row.secret.is_some(),
            grants: self.grants(name),
            address: row.address,
        }
    }

    pub fn listed(&self, name: &str) -> Option<&Trusted<'a>> {
        self.trusted.iter().find(|it| it.name.as_str() == name)
    }

    pub fn grants(&self, peer: &str) -> Grants<'_> {
        let decided = self.find(false, peer).and_then(|row| row.grants).map(Grants);
        decided.or_else(|| self.listed(peer)?.grants).unwrap_or(Grants::PEER)
    }

    pub fn peers(&self) -> impl Iterator<Item = PeerAccess<'_>> {
        let listed = self
            .trusted
            .iter()
            .map(|it| it.name.as_str())
            .filter(|it| self.find(false, it).is_none());
        self.records()
            .filter(|it| !it.is_user)
            .map(|it| it.name)
            .chain(listed)
            .map(|name| self.peer(name))
    }

    pub fn replay(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        self.apply(&decode(bytes)?)
    }

    fn apply(&mut self, record: &Record) -> Result<(), Error> {
        let (Record { is_user, name, .. }, row) = (*record, Credential::new(record)?);
        let is_void =
            row.grants.is_none() && row.key.is_none() && !row.is_revoked && row.digest.is_none();
        match self.position(is_user, name) {
            Some(at) if is_void => self.rows.remove_at(at),
            Some(at) => self.rows[at] = row,
            None if is_void => {}
            None => {
                let at = self.rows.position(row.id);
                self.rows.insert(at, row)?;
            }
        }
        self.changes = self.changes.wrapping_add(1);
        Ok(())
    }

    /// Stages a row as `change` leaves it.
    pub fn stage(
        &mut self,
        (is_user, name): (bool, &str),
        store: &mut Store,
        change: impl FnOnce(&mut Credential) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if !FULL {
            return Err(Error::Unsupported);
        }
        // What follows the redeeming of an invitation must fit in the same commit.
        store.reserve(RECORD_BYTES_MAX + 2 * crate::store::OPERATION_BYTES)?;
        let mut row = Credential::new(&self.find(is_user, name).unwrap_or(Record {
            is_user,
            name,
            ..Record::default()
        }))?;
        change(&mut row)?;
        self.apply(&row.record())?;
        store.log(section::ACCESS, &row.record());
        Ok(())
    }

    pub fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        self.records().try_for_each(|record| snapshot.put(section::ACCESS, &record))
    }
}
