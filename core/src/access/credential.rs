//! What an operator has decided about peers' keys and about users, in the log and the checkpoints.

use heapless::String;

use super::{Digest, GRANTS_BYTES_MAX, Grants, PublicKey, Secret};
use crate::checksum::{extend, mix};
use crate::format;
use crate::format::access::{AccessPrefix, AccessRecord, Pairing};
use crate::store::{OPERATION_BYTES, Snapshot, Store};
use crate::table::{Keyed, Table};
use crate::{Argument, Error, Limit};

/// The longest name of a user.
pub const USER_BYTES_MAX: usize = 124;
/// The longest address at which to dial a node.
pub const ADDRESS_BYTES_MAX: usize = 120;
const RECORD_BYTES_MAX: usize = USER_BYTES_MAX + GRANTS_BYTES_MAX + 2 * ADDRESS_BYTES_MAX + 168;

pub(crate) fn lower_case(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_lowercase)
}

/// Whether two names, or two labels, differ in letter case at most.
pub fn is_same_text(one: &str, other: &str) -> bool {
    lower_case(one).eq(lower_case(other))
}

fn to_text<const BYTES: usize>(text: &str) -> Result<String<BYTES, u8>, Error> {
    text.try_into().map_err(|_| Error::Invalid(Argument::Credential))
}

/// Whom a decision is about, by name. Letter case does not count in the name of a user.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'n> {
    Peer(&'n str),
    User(&'n str),
}

impl<'n> Subject<'n> {
    fn of(record: &AccessRecord<'n>) -> Self {
        if record.is_user { Self::User(record.name) } else { Self::Peer(record.name) }
    }

    /// The record that decides nothing about the subject.
    fn blank_record(self) -> AccessRecord<'n> {
        let (Self::Peer(name) | Self::User(name)) = self;
        AccessRecord { is_user: matches!(self, Self::User(_)), name, ..AccessRecord::default() }
    }

    /// Whether the subject is a user, and a hash of its name.
    fn key(self) -> (bool, u32) {
        match self {
            Self::Peer(name) => (false, extend(0, name.as_bytes())),
            Self::User(name) => {
                (true, lower_case(name).fold(0, |hash, letter| mix(hash, letter.into())))
            }
        }
    }

    fn has_name(self, other: &str) -> bool {
        match self {
            Self::Peer(name) => name == other,
            Self::User(name) => is_same_text(name, other),
        }
    }
}

/// Room for one peer that has been paired, invited, revoked or given permissions, or one user.
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct Credential {
    is_user: bool,
    /// Rows with one hash lie together, and their names tell them apart.
    hash: u32,
    /// The [`AccessRecord`], encoded as in the log, and then zeros.
    encoded: [u8; RECORD_BYTES_MAX],
}

impl Default for Credential {
    fn default() -> Self {
        Self { is_user: false, hash: 0, encoded: [0; RECORD_BYTES_MAX] }
    }
}

impl Keyed for Credential {
    type Key = (bool, u32);
    const LIMIT: Limit = Limit::Credentials;

    fn key(&self) -> Self::Key {
        (self.is_user, self.hash)
    }
}

impl Credential {
    fn new(decision: &Decision) -> Self {
        let record = decision.record();
        let (is_user, hash) = Subject::of(&record).key();
        let mut encoded = [0; RECORD_BYTES_MAX];
        format::encode(&record, &mut encoded).expect("the texts of a decision are bounded");
        Self { is_user, hash, encoded }
    }

    fn record(&self) -> AccessRecord<'_> {
        format::decode(&mut &self.encoded[..]).expect("a row holds the record that it was given")
    }

    fn prefix(&self) -> AccessPrefix<'_> {
        format::decode(&mut &self.encoded[..]).expect("a row holds the record that it was given")
    }
}

/// What is decided about one peer or user, in a form that can be changed.
#[derive(Default)]
pub(crate) struct Decision {
    is_user: bool,
    name: String<USER_BYTES_MAX, u8>,
    grants: Option<String<GRANTS_BYTES_MAX, u8>>,
    address: String<ADDRESS_BYTES_MAX, u8>,
    pub(crate) key: Option<PublicKey>,
    pub(crate) is_revoked: bool,
    pub(crate) digest: Option<Digest>,
    secret: Option<Secret>,
    before: Pairing<String<ADDRESS_BYTES_MAX, u8>>,
}

impl Decision {
    fn new(record: &AccessRecord) -> Result<Self, Error> {
        let Pairing { key, is_revoked, address } = record.before;
        Ok(Self {
            is_user: record.is_user,
            name: to_text(record.name)?,
            grants: record.grants.map(to_text).transpose()?,
            address: to_text(record.address)?,
            key: record.key,
            is_revoked: record.is_revoked,
            digest: record.digest,
            secret: record.secret,
            before: Pairing { key, is_revoked, address: to_text(address)? },
        })
    }

    fn record(&self) -> AccessRecord<'_> {
        let Pairing { key, is_revoked, ref address } = self.before;
        AccessRecord {
            is_user: self.is_user,
            name: &self.name,
            grants: self.grants.as_deref(),
            key: self.key,
            is_revoked: self.is_revoked,
            digest: self.digest,
            secret: self.secret,
            address: &self.address,
            before: Pairing { key, is_revoked, address },
        }
    }

    fn is_blank(&self) -> bool {
        self.grants.is_none() && self.key.is_none() && !self.is_revoked && self.digest.is_none()
    }

    pub(crate) fn set_grants(&mut self, grants: Option<Grants>) -> Result<(), Error> {
        self.grants = grants.map(|grants| to_text(grants.as_str())).transpose()?;
        Ok(())
    }

    pub(crate) fn set_address(&mut self, address: &str) -> Result<(), Error> {
        self.address = to_text(address)?;
        Ok(())
    }

    /// Gives the peer a key, in place of any other, revoked or not.
    pub(crate) fn pair(&mut self, key: PublicKey) {
        self.key = Some(key);
        self.is_revoked = false;
    }

    /// Takes up the peer's invitation, and keeps what to go back to if that is refused.
    pub(crate) fn begin_joining(&mut self, secret: Secret) {
        if self.secret.replace(secret).is_none() {
            self.before = Pairing {
                key: self.key,
                is_revoked: self.is_revoked,
                address: self.address.clone(),
            };
        }
    }

    /// Forgets the peer's invitation, and keeps what it brought.
    pub(crate) fn finish_joining(&mut self) {
        self.secret = None;
        self.before = Pairing::default();
    }

    /// Gives up the peer's invitation, and goes back to what was known before it.
    pub(crate) fn undo_joining(&mut self) {
        if self.secret.is_some() {
            self.key = self.before.key;
            self.is_revoked = self.before.is_revoked;
            self.address = self.before.address.clone();
        }
        self.finish_joining();
    }
}

pub(crate) struct Credentials<'a> {
    rows: Table<'a, Credential>,
    /// Changes whenever a row does. The count wraps.
    changes: u32,
}

impl<'a> Credentials<'a> {
    pub fn new(rows: &'a mut [Credential]) -> Self {
        Self { rows: Table::new(rows), changes: 0 }
    }

    pub fn changes(&self) -> u32 {
        self.changes
    }

    pub fn records(&self) -> impl Iterator<Item = AccessRecord<'_>> {
        self.rows.iter().map(Credential::record)
    }

    /// The position of a subject's row, and the start of its record.
    fn search(&self, subject: Subject) -> Option<(usize, AccessPrefix<'_>)> {
        let key = subject.key();
        let alike =
            (self.rows.position(key)..self.rows.len()).take_while(|at| self.rows[*at].key() == key);
        alike.map(|at| (at, self.rows[at].prefix())).find(|(_, row)| subject.has_name(row.name))
    }

    fn position(&self, subject: Subject) -> Option<usize> {
        Some(self.search(subject)?.0)
    }

    pub fn find(&self, subject: Subject) -> Option<AccessRecord<'_>> {
        self.position(subject).map(|at| self.rows[at].record())
    }

    /// The permissions that a subject has been given. Each message from a peer asks for these.
    pub fn grants(&self, subject: Subject) -> Option<Grants<'_>> {
        self.search(subject)?.1.grants.map(Grants)
    }

    pub fn apply(&mut self, record: &AccessRecord) -> Result<(), Error> {
        let decision = Decision::new(record)?;
        let row = Credential::new(&decision);
        match self.position(Subject::of(record)) {
            Some(at) if decision.is_blank() => self.rows.remove_at(at),
            Some(at) => self.rows[at] = row,
            None if decision.is_blank() => {}
            None => self.rows.insert(self.rows.position(row.key()), row)?,
        }
        self.changes = self.changes.wrapping_add(1);
        Ok(())
    }

    /// Stages a subject's row as `change` leaves it.
    pub fn stage(
        &mut self,
        store: &mut Store,
        subject: Subject,
        change: impl FnOnce(&mut Decision) -> Result<(), Error>,
    ) -> Result<(), Error> {
        // What follows the redeeming of an invitation must fit in the same commit.
        store.reserve(RECORD_BYTES_MAX + 2 * OPERATION_BYTES)?;
        let mut decision = Decision::new(&self.find(subject).unwrap_or(subject.blank_record()))?;
        change(&mut decision)?;
        self.apply(&decision.record())?;
        store.log(&decision.record());
        Ok(())
    }

    pub fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        self.records().try_for_each(|record| snapshot.put(&record))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::rows;

    #[test]
    fn a_user_and_a_peer_of_one_name_are_apart_and_a_blank_record_deletes() {
        let mut credentials = Credentials::new(rows(2));
        for subject in [Subject::User("A.B"), Subject::Peer("A.B")] {
            credentials
                .apply(&AccessRecord { grants: Some("admin"), ..subject.blank_record() })
                .unwrap();
        }
        assert!(credentials.find(Subject::Peer("a.b")).is_none());
        credentials.apply(&Subject::User("a.b").blank_record()).unwrap();
        assert!(credentials.find(Subject::User("A.B")).is_none());
        assert!(credentials.find(Subject::Peer("A.B")).is_some());
    }

    #[test]
    fn a_row_holds_the_largest_record_and_a_longer_text_is_refused() {
        let text = |bytes| core::str::from_utf8(&[b'x'; 300][..bytes]).unwrap();
        let key = Some(PublicKey([255; 32]));
        let address = text(ADDRESS_BYTES_MAX);
        let largest = AccessRecord {
            is_user: true,
            name: text(USER_BYTES_MAX),
            grants: Some(text(GRANTS_BYTES_MAX)),
            key,
            is_revoked: true,
            digest: Some(Secret([1; 32]).digest()),
            secret: Some(Secret([255; 32])),
            address,
            before: Pairing { key, is_revoked: true, address },
        };
        let mut credentials = Credentials::new(rows(1));
        credentials.apply(&largest).unwrap();
        assert_eq!(credentials.find(Subject::User(largest.name)).unwrap().before.address, address);

        let longer = AccessRecord { address: text(ADDRESS_BYTES_MAX + 1), ..largest };
        assert_eq!(credentials.apply(&longer), Err(Error::Invalid(Argument::Credential)));
    }

    #[test]
    fn an_invitation_that_is_given_up_restores_what_was_known_before_the_first() {
        let mut row =
            Decision { key: Some(PublicKey([1; 32])), is_revoked: true, ..Default::default() };
        for byte in [2, 3] {
            row.begin_joining(Secret([byte; 32]));
            row.pair(PublicKey([byte; 32]));
        }
        row.undo_joining();
        assert_eq!((row.key, row.is_revoked), (Some(PublicKey([1; 32])), true));
        assert!(row.secret.is_none());
    }
}
