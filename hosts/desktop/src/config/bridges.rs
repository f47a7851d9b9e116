//! The bridges that the configuration declares.

use super::key::{Entry, ON};
use super::tables::Table;
use super::{Config, ConfigError};
use crate::bridge::{Bridge, Kind};

const BRIDGES_MAX: usize = 64;
/// The key of a bridge's queue, after which the bridge is named.
const QUEUE: &str = "queue";

impl Config {
    /// Adds a bridge whose keys have all been set.
    pub(super) fn add_bridge(&mut self, bridge: Box<dyn Bridge>) -> Result<(), ConfigError> {
        bridge.check(&self.bridges).map_err(ConfigError)?;
        if self.bridges.len() == BRIDGES_MAX {
            return Err(ConfigError(format!("at most {BRIDGES_MAX} bridges")));
        }
        self.bridges.push(bridge.into());
        Ok(())
    }

    /// Adds a bridge, whose name is its queue unless the `fields` give that.
    pub(super) fn add_named_bridge(
        &mut self,
        kind: &Kind,
        name: &str,
        fields: &[(&str, &str)],
    ) -> Result<(), ConfigError> {
        let mut fields = fields.to_vec();
        if fields.iter().all(|(key, _)| *key != QUEUE) {
            fields.push((QUEUE, name));
        }
        self.add_bridge(kind.make(&fields)?)
    }

    /// Records a bridge of the file under the name of its queue. A second bridge of that queue is
    /// `QUEUE#2`.
    pub(super) fn record_bridge(&mut self, table: &'static Table, fields: &[(String, String)]) {
        let queue = fields.iter().find(|(key, _)| key.eq_ignore_ascii_case(QUEUE));
        let (_, queue) = queue.expect("a bridge that has been checked has a queue");
        let mut entry = Entry::new(table, queue);
        let mut number = 1;
        while self.given.has_from_file(&entry.key()) {
            number += 1;
            entry.name = format!("{queue}#{number}");
        }
        self.given.record(entry.key(), ON);
        for (key, value) in fields {
            self.given.record(entry.field(key), value);
        }
    }
}
