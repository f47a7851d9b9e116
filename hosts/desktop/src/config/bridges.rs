//! The bridges that the configuration declares.

use super::{Config, ConfigError};
use crate::bridge::{Bridge, Kind};

const BRIDGES_MAX: usize = 64;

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

    /// Adds a bridge, whose name is its queue or its filter unless the `fields` give that.
    pub(super) fn add_named_bridge(
        &mut self,
        kind: &Kind,
        name: &str,
        fields: &[(&str, &str)],
    ) -> Result<(), ConfigError> {
        let mut fields = fields.to_vec();
        if fields.iter().all(|(key, _)| *key != kind.named_by) {
            fields.push((kind.named_by, name));
        }
        self.add_bridge(kind.make(&fields)?)
    }
}
