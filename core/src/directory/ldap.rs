//! What the host's bridge to LDAP does to a partition that has been moved there.
//!
//! LDAP has no tokens, so it could not give back that of a user who vanishes and returns. The
//! token's digest is kept in an object of its own kind, which lets nobody in, is never listed, and
//! is replicated like any other.
//!
//! # Invariants
//!
//! - An edit is imported only while LDAP has all other changes.
//! - An imported edit counts as exported in the same commit, so it is never sent back as news.

use super::Refusal;
use super::object::{Fields, Kind, OBJECT_BYTES_MAX, Object, PartitionId, Property, hex};
use super::operations::{self, Failure};
use super::owner::Writer;
use super::partition::Partition;
use crate::format::directory::DirectoryRecord;
use crate::{Error, Guid};

/// Acts for the host's bridge on one partition, for the length of one call.
pub(crate) struct Bridge<'w, 'a> {
    pub(super) writer: Writer<'w, 'a>,
    /// How long a former user's token is kept.
    pub(super) keep_tokens_ms: u64,
}

/// Another PEC may have written the time by its own count, so a time far ahead is as bad as one far
/// behind.
fn has_lapsed(former_user: &Object, now: u64, keep_ms: u64) -> bool {
    former_user.number_in(Property::LEFT).abs_diff(now) > keep_ms
}

impl Bridge<'_, '_> {
    /// The partition, if this node owns it and it is in LDAP.
    fn partition(&self) -> Option<&Partition> {
        let partition = self.writer.replica.partitions.find(self.writer.partition);
        partition.filter(|partition| partition.is_owned && partition.is_in_ldap)
    }

    /// Stages that LDAP has the partition's changes up to this number.
    pub fn mark_exported(&mut self, number: u64) -> Result<(), Error> {
        let Some(partition) = self.partition() else { return Ok(()) };
        if partition.past.exported == Some(number) || number > partition.position.head {
            return Ok(());
        }
        let record = DirectoryRecord::Exported { id: partition.id, through: Some(number) };
        self.writer.replica.stage(&record, self.writer.port)
    }

    /// Stages whether LDAP lacks an object for some other cause than a delete there.
    pub fn mark_unsent(&mut self, id: Guid, is_unsent: bool) -> Result<(), Error> {
        if self.partition().is_some()
            && let Some(kind) = self.writer.find(id).and_then(|object| object.kind())
        {
            self.writer.set(id, kind, [(Property::UNSENT, if is_unsent { "1" } else { "" })])?;
        }
        Ok(())
    }

    /// Stages an edit that was made in LDAP, or with `None` a delete.
    pub fn import(
        &mut self,
        id: Guid,
        change: Option<(Kind, &[(Property, &str)])>,
    ) -> Result<Result<(), Refusal>, Error> {
        if self.partition().is_none_or(|row| row.past.exported != Some(row.position.head)) {
            return Ok(Err(Refusal::Stale));
        }
        let result = match change {
            Some((kind, properties)) => self.import_edit(id, kind, properties),
            None if self.writer.partition == PartitionId::ENTERPRISE => {
                self.delete_keeping_token(id)
            }
            // In LDAP a node's queues are entries of their own.
            None => self.writer.delete(id).map_err(Failure::from),
        };
        if let Some(partition) = self.partition()
            && partition.past.exported != Some(partition.position.head)
        {
            let through = Some(partition.position.head);
            let record = DirectoryRecord::Exported { id: partition.id, through };
            self.writer.replica.stage_reserved(&record, self.writer.port)?;
        }
        operations::split(result)
    }

    /// Makes or changes an object as LDAP has it. A user who has come back gets its token again.
    fn import_edit(
        &mut self,
        id: Guid,
        kind: Kind,
        properties: &[(Property, &str)],
    ) -> Result<(), Failure> {
        let writer = &mut self.writer;
        let mut buffer = [0; OBJECT_BYTES_MAX];
        let fields = Fields::new(properties.iter().copied(), &mut buffer)?;
        if kind != Kind::User || writer.partition != PartitionId::ENTERPRISE {
            return operations::edit(writer, id, kind, fields);
        }
        let former_id = Kind::FormerUser.id_of(fields.get(Property::NAME));
        let mut token = None;
        if writer.find(id).is_none()
            && let Some(former) = writer.find(former_id)
            && !has_lapsed(&former, writer.port.now(), self.keep_tokens_ms)
        {
            token = Some((Property::TOKEN, former.get(Property::TOKEN)));
        }
        let fields = Fields::new(properties.iter().copied().chain(token), &mut buffer)?;
        operations::edit(writer, id, Kind::User, fields)?;
        Ok(writer.delete(former_id)?)
    }

    /// Deletes an object of the enterprise that LDAP no longer has, and keeps any token that it has.
    fn delete_keeping_token(&mut self, id: Guid) -> Result<(), Failure> {
        if let Some(user) = self.writer.find(id)
            && user.kind() == Some(Kind::User)
            && !user.get(Property::TOKEN).is_empty()
        {
            let now = hex(self.writer.port.now());
            let name = user.get(Property::NAME);
            let former_id = Kind::FormerUser.id_of(name);
            let kept = [
                (Property::NAME, name),
                (Property::TOKEN, user.get(Property::TOKEN)),
                (Property::LEFT, &now),
            ];
            let mut buffer = [0; OBJECT_BYTES_MAX];
            let kept = Fields::new(kept, &mut buffer)?;
            match self.writer.set(former_id, Kind::FormerUser, kept.iter()) {
                // A full directory must not keep a user from being shut out.
                Ok(()) | Err(Error::Limit(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        operations::delete(&mut self.writer, id)
    }

    /// Stages forgetting the tokens that have been kept for long enough.
    pub fn forget_lapsed_tokens(&mut self) -> Result<(), Error> {
        if self
            .writer
            .replica
            .partitions
            .find(self.writer.partition)
            .is_none_or(|row| !row.is_owned)
        {
            return Ok(());
        }
        let now = self.writer.port.now();
        self.writer.delete_where(|object| {
            object.kind == Kind::FormerUser as u8 && has_lapsed(object, now, self.keep_tokens_ms)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{Site, named};
    use super::*;

    #[test]
    fn a_user_who_comes_back_in_time_has_its_token_again() {
        for (away_ms, token) in [(100, "digest"), (101, "")] {
            let mut site = Site::new();
            let id = site.add_user("ann");
            site.replica.partitions[0].is_in_ldap = true;
            let mut bridge =
                Bridge { writer: site.writer(PartitionId::ENTERPRISE), keep_tokens_ms: 100 };
            bridge.writer.set(id, Kind::User, [(Property::TOKEN, "digest")]).unwrap();
            assert_eq!(bridge.import(id, None), Ok(Err(Refusal::Stale)));
            bridge.mark_exported(2).unwrap();
            assert_eq!(bridge.import(id, None), Ok(Ok(())));

            site.port.now = away_ms;
            let mut bridge =
                Bridge { writer: site.writer(PartitionId::ENTERPRISE), keep_tokens_ms: 100 };
            assert_eq!(bridge.import(id, Some((Kind::User, &named("ann")))), Ok(Ok(())));
            assert_eq!(bridge.writer.find(id).unwrap().get(Property::TOKEN), token);
        }
    }
}
