//! The tokens of users who have vanished from LDAP, kept in case they come back.
//!
//! LDAP has no tokens, so it could not give one back. The digest is kept in an object of its own
//! kind, which lets nobody in, is never listed, and is replicated like any other.

use super::Directory;
use super::object::{Fields, Kind, OBJECT_BYTES_MAX, Object, PartitionId, Property, hex};
use super::owner::{Done, Failure};
use crate::link::Below;
use crate::{Error, Guid};

const ENTERPRISE: PartitionId = PartitionId::ENTERPRISE;

impl Directory<'_> {
    /// Another PEC may have written the time by its own count, so a time far ahead is as bad as one
    /// far behind.
    fn has_lapsed(&self, former: &Object, below: &Below) -> bool {
        former.number_in(Property::LEFT).abs_diff(below.queues.now) > self.settings.purge_ms
    }

    /// Deletes an object of the enterprise that LDAP no longer has, and keeps any token that it has.
    pub(super) fn delete_keeping_token(&mut self, id: Guid, below: &mut Below) -> Done {
        let user = self.objects.find(ENTERPRISE, id).filter(|it| it.kind() == Some(Kind::User));
        if let Some(user) = user.filter(|it| !it.get(Property::TOKEN).is_empty()) {
            let (mut buffer, now) = ([0; OBJECT_BYTES_MAX], hex(below.queues.now));
            let kept = [Property::NAME, Property::TOKEN].map(|it| (it, user.get(it)));
            let kept = Fields::new(kept.into_iter().chain([(Property::LEFT, &*now)]), &mut buffer)?;
            let former = Kind::FormerUser.id_of(kept.get(Property::NAME));
            match self.write(ENTERPRISE, former, Some((Kind::FormerUser, kept.iter())), below) {
                // A full directory must not keep a user from being shut out.
                Ok(()) | Err(Error::Limit(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.delete(ENTERPRISE, id, below)
    }

    /// Makes or changes a user as LDAP has it. One that has come back gets its token again.
    pub(super) fn import_user(&mut self, id: Guid, fields: Fields, below: &mut Below) -> Done {
        let former = Kind::FormerUser.id_of(fields.get(Property::NAME));
        let is_new = self.objects.find(ENTERPRISE, id).is_none();
        let kept = self.objects.find(ENTERPRISE, former);
        let token = kept.filter(|it| is_new && !self.has_lapsed(it, below));
        let token = token.map(|it| (Property::TOKEN, it.get(Property::TOKEN)));
        let mut buffer = [0; OBJECT_BYTES_MAX];
        let fields = Fields::new(fields.iter().chain(token), &mut buffer)?;
        self.edit(ENTERPRISE, id, Kind::User, fields, below)?;
        self.erase(ENTERPRISE, former, below).map_err(Failure::from)
    }

    /// The id of what is kept of the user who had this name, if anything is.
    pub(super) fn former_user(&self, name: &str) -> Option<Guid> {
        let id = Kind::FormerUser.id_of(name);
        self.objects.find(ENTERPRISE, id).map(|_| id)
    }

    pub fn forget_lapsed_tokens(&mut self, below: &mut Below) -> Result<(), Error> {
        let owned = self.partitions.find(ENTERPRISE).filter(|it| it.is_owned);
        let mut next = owned.and_then(|it| self.objects.next_of(&it.list, None));
        while let Some(at) = next {
            let object = self.objects.get(at);
            next = self.objects.next_of(&Default::default(), Some(at));
            if object.kind == Kind::FormerUser as u8 && self.has_lapsed(&object, below) {
                self.erase(ENTERPRISE, object.id, below)?;
            }
        }
        Ok(())
    }
}
