//! The last retained publication of each topic. Memory holds its topic and its place, and no more.

use std::collections::BTreeMap;
use std::ops::Bound;

use postroad_core::{Error, Node, Prepared, Row, RowTable};
use postroad_protocol::ErrorKind;
use postroad_protocol::topics::{Publication, TopicsInfo};

use super::{WARNING_MS, rows};
use crate::RequestError;

/// The retained publications take at most one part in this many of the store.
const STORE_SHARE: u64 = 8;
/// What a publication counts for beyond its row, for its place in memory.
const INDEX_BYTES: u64 = 128;
/// Expired publications are looked for no more often than this. None is given out meanwhile.
const SWEEP_PAUSE_MS: u64 = 10_000;

struct Value {
    row: Row,
    /// The running time at which the publication expires.
    expires_ms: u64,
}

fn weight(row: &Row) -> u64 {
    row.stored_bytes() + INDEX_BYTES
}

#[derive(Default)]
pub(super) struct Retained {
    values: BTreeMap<Box<str>, Value>,
    bytes: u64,
    bytes_max: u64,
    /// No row has a higher number.
    last_number: u64,
    sweep_ms: Option<u64>,
    /// When a publication last found no room.
    refused_ms: Option<u64>,
}

impl Retained {
    pub fn set_limit(&mut self, node: &Node, bytes_max: u64) {
        let (_, store_bytes) = node.space();
        self.bytes_max = bytes_max.min(store_bytes / STORE_SHARE);
    }

    pub fn load(&mut self, node: &mut Node) -> Result<(), Error> {
        rows::read_all(node, RowTable::Retained, |node, row, contents| {
            let Some(publication) = Publication::decode(contents.message.attributes) else {
                return Ok(());
            };
            let older = self.insert(node, publication.topic, row, contents.message.time_to_live_ms);
            rows::tidy(node, older)
        })
    }

    /// Returns the row that the topic had.
    fn insert(
        &mut self,
        node: &mut Node,
        topic: &str,
        row: Row,
        ttl_ms: Option<u64>,
    ) -> Option<Row> {
        let now_ms = node.running_ms();
        let expires_ms = ttl_ms.map_or(u64::MAX, |ttl_ms| now_ms.saturating_add(ttl_ms));
        self.note_expiry(expires_ms, now_ms);
        self.bytes += weight(&row);
        self.last_number = row.number();
        let Some(value) = self.values.get_mut(topic) else {
            self.values.insert(topic.into(), Value { row, expires_ms });
            return None;
        };
        let older = std::mem::replace(value, Value { row, expires_ms }).row;
        self.bytes -= weight(&older);
        Some(older)
    }

    fn note_expiry(&mut self, expires_ms: u64, now_ms: u64) {
        if expires_ms < u64::MAX {
            let due_ms = expires_ms.max(now_ms + SWEEP_PAUSE_MS);
            self.sweep_ms = Some(due_ms.min(self.sweep_ms.unwrap_or(u64::MAX)));
        }
    }

    /// Checks that a topic may have a publication of this size. One that has any may always have one
    /// that is no larger.
    pub fn check_room(
        &mut self,
        node: &mut Node,
        topic: &str,
        bytes: usize,
    ) -> Result<(), RequestError> {
        let older_bytes = self.values.get(topic).map_or(0, |value| weight(&value.row));
        let bytes = bytes as u64 + INDEX_BYTES;
        if bytes <= older_bytes || self.bytes - older_bytes + bytes <= self.bytes_max {
            return Ok(());
        }
        self.refused_ms = Some(node.running_ms());
        let cause = format!(
            "the retained publications are at their limit of {} bytes; clear some with an empty \
             payload, or raise RETAINED_QUOTA",
            self.bytes_max
        );
        Err(RequestError::refused(ErrorKind::Full, cause))
    }

    /// Stages a topic's publication, or with `None` that it has none, in room that has been reserved.
    pub fn stage(
        &mut self,
        node: &mut Node,
        topic: &str,
        new: Option<&Prepared>,
    ) -> Result<(), Error> {
        let older = match new {
            Some(message) => {
                let row = node.add_row(RowTable::Retained, message)?;
                self.insert(node, topic, row, message.time_to_live_ms)
            }
            None => self.forget(topic),
        };
        rows::remove(node, older)
    }

    /// Takes a topic out of the index, and returns its row.
    pub fn forget(&mut self, topic: &str) -> Option<Row> {
        let row = self.values.remove(topic)?.row;
        self.bytes -= weight(&row);
        Some(row)
    }

    /// No row that is there now has a higher number.
    pub fn last_number(&self) -> u64 {
        self.last_number
    }

    /// The first topic beyond `from`, in the order of their names, with its row.
    pub fn next(&mut self, from: Bound<&str>) -> Option<(&str, &mut Row)> {
        let (topic, value) = self.values.range_mut::<str, _>((from, Bound::Unbounded)).next()?;
        Some((topic, &mut value.row))
    }

    pub fn sweep_ms(&self) -> Option<u64> {
        self.sweep_ms
    }

    /// Removes the publications that have expired, if it is time to look.
    pub fn sweep(&mut self, node: &mut Node, now_ms: u64) -> Result<(), Error> {
        if self.sweep_ms.take_if(|due_ms| *due_ms <= now_ms).is_none() {
            return Ok(());
        }
        for (_, Value { row, .. }) in
            self.values.extract_if(.., |_, value| value.expires_ms <= now_ms)
        {
            self.bytes -= weight(&row);
            rows::tidy(node, Some(row))?;
        }
        let next_ms = self.values.values().map(|value| value.expires_ms).min();
        self.note_expiry(next_ms.unwrap_or(u64::MAX), now_ms);
        Ok(())
    }

    /// Adds the figures to a status, and returns a warning if there has lately been no room.
    pub fn describe(&self, info: &mut TopicsInfo, now_ms: u64) -> Option<String> {
        info.retained = self.values.len() as u64;
        info.retained_bytes = self.bytes;
        info.retained_bytes_max = self.bytes_max;
        self.refused_ms.filter(|at_ms| now_ms - at_ms < WARNING_MS).map(|_| {
            "a publication could not be retained, since those that are take all of RETAINED_QUOTA".to_owned()
        })
    }
}
