//! The pages of a look-up: writing them on a controller, and caching them on a member.

use super::object::{Filter, OBJECT_BYTES_MAX, Object, PartitionId, merge};
use super::page::{Page, each};
use super::partition::Partition;
use super::port::Port;
use super::replica::Replica;
use crate::Error;
use crate::format::directory::{DirectoryMessage, Found, Ids, Query, Update};

/// With more incomplete partitions than this, a page says that it is unsure of everything.
const UNSURE_MAX: usize = 16;

/// Whether a copy has never been filled, or is being reloaded.
fn may_lack_objects(partition: &Partition) -> bool {
    let position = partition.position;
    !partition.is_owned && position.term == 0 && partition.source.is_some()
        || position.base == 0 && position.head > 0
}

/// Writes the answer to a query, and returns its length.
pub(super) fn write_found(query: &Query, replica: &Replica, out: &mut [u8]) -> usize {
    let Query { ticket, cursor, filter } = *query;
    let mut page = Page::new(out);
    let mut buffer = [0; OBJECT_BYTES_MAX];
    let mut overflows = |at: &u32| {
        let object = replica.objects.get(*at);
        filter.matches(&object)
            && !page.push(&(object.partition, Update::of(&object, 0, &mut buffer)))
    };
    let next = match filter.id {
        // The objects that have one id are not paged.
        Some(id) => {
            replica.objects.with_id(id).find(&mut overflows);
            None
        }
        None => replica.objects.from(cursor).find(&mut overflows),
    };
    let unsure = replica.partitions.iter().filter(|row| may_lack_objects(row)).map(|row| row.id.0);
    let everything = (unsure.clone().count() > UNSURE_MAX).then_some(PartitionId::ENTERPRISE.0);
    let mut ids = [0; 4 * UNSURE_MAX];
    let unsure = Ids::new(everything.into_iter().chain(unsure), &mut ids);
    page.finish(&DirectoryMessage::Found(Found { ticket, cursor, next, unsure }))
}

/// Stages the objects of a page into the cache.
pub(super) fn cache_page(
    objects: &[u8],
    replica: &mut Replica,
    port: &mut dyn Port,
) -> Result<(), Error> {
    for (partition, update) in each::<(PartitionId, Update)>(objects) {
        if update.is_whole() && !update.is_delete() {
            let stored = &merge(None, update.fields.iter(), 0)?;
            let object = Object {
                id: update.id(),
                partition,
                kind: update.form,
                number: 0,
                created: 0,
                stored,
            };
            replica.remember(object, port)?;
        }
    }
    Ok(())
}

/// After a look-up's last page, forgets the matching objects that it did not find. Those have
/// numbers up to `cache_clock`, which was read when the look-up began.
pub(super) fn forget_unfound(
    filter: &Filter,
    cache_clock: u64,
    unsure: Ids,
    replica: &mut Replica,
    port: &mut dyn Port,
) -> Result<(), Error> {
    let is_gone = |object: &Object| {
        object.number <= cache_clock
            && filter.matches(object)
            && unsure.iter().all(|id| id != PartitionId::ENTERPRISE.0 && id != object.partition.0)
    };
    while replica.forget_one(is_gone, port)? {}
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::Role;
    use super::super::fake::{Site, replica, user};
    use super::*;
    use crate::format::decode;

    #[test]
    fn a_look_up_caches_what_it_finds_and_forgets_the_rest_unless_the_controller_is_unsure() {
        let mut site = Site::new();
        let ann = site.add_user("ann");
        let port = &mut site.port;
        let mut member = replica(Role::Member, 4);
        member.remember(user("gone", 0), port).unwrap();
        let query = Query { ticket: 1, cursor: 0, filter: Filter::default() };
        let mut out = [0; 1280];
        let length = write_found(&query, &site.replica, &mut out);
        let mut bytes = &out[..length];
        let Some(DirectoryMessage::Found(found)) = decode(&mut bytes) else { panic!("no page") };
        cache_page(bytes, &mut member, port).unwrap();
        forget_unfound(&query.filter, 1, Ids(&[0; 4]), &mut member, port).unwrap();
        assert_eq!(member.cached().count(), 2);
        forget_unfound(&query.filter, 1, found.unsure, &mut member, port).unwrap();
        assert!(member.cached().map(|object| object.id).eq([ann]));
    }
}
