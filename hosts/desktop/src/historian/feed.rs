//! Feeding a sink from the database, in the order of arrival.
//!
//! The database keeps each sink's bookmark, which moves only once the sink has dealt with a page. So a
//! crash repeats a page at most, and a backup has bookmarks that fit its samples.

use postroad_protocol::{PageHead, wire};
use postroad_sql::{Database, DatabaseError, Filter, Order, Rejection, Stored};

use super::export::Items;
use crate::admin::AdminReply;

/// A sink's request for its next page.
#[derive(Clone)]
pub(crate) struct FeedRequest {
    /// The name of the sink's bookmark.
    pub sink: String,
    /// The `resume` of the page that the sink has dealt with, if it has dealt with one.
    pub done: Option<Vec<u8>>,
    /// The samples of that page that the sink will never take.
    pub rejections: Vec<Rejection>,
}

/// The page after the sink's bookmark. It has a `resume` unless the sink has had everything.
pub(super) fn next_page(
    database: &mut dyn Database,
    sink: &str,
) -> Result<AdminReply, DatabaseError> {
    let end = Order::after(database.summary()?.arrival);
    let start = database.bookmark(sink)?.unwrap_or(Order::after(0));
    let mut items = Items::default();
    let visit = &mut |Stored { source, sample, .. }: Stored| items.add(source, None, sample);
    let next = database.read(&Filter::default(), start.clone(), visit)?.unwrap_or(end);
    let resume = (next != start).then(|| wire::encode(&next));
    Ok(items.into_reply(PageHead { has_several_sources: true, cursor: String::new(), resume }))
}

/// Stages that a sink has dealt with the page whose `resume` this is.
pub(super) fn advance(
    database: &mut dyn Database,
    sink: &str,
    done: &[u8],
) -> Result<(), DatabaseError> {
    let (order, _) = wire::decode(done).expect("the sink gives back what it was given");
    database.set_bookmark(sink, &order)
}

/// The last arrival that all of these sinks have had. Retention deletes nothing later.
pub(super) fn arrival_fed(
    database: &mut dyn Database,
    sinks: &[String],
) -> Result<i64, DatabaseError> {
    sinks.iter().try_fold(i64::MAX, |least, sink| {
        Ok(least.min(database.bookmark(sink)?.map_or(0, |order| order.arrival_passed())))
    })
}
