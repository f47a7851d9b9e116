//! The settings of history: its database, and forwarding to each destination.

use std::time::Duration;

use postroad_core::NodeName;
use postroad_core::history::Forward;
use postroad_protocol::DATABASE_FILE;

use super::key::{Entry, ON};
use super::settings::FORWARDING;
use super::tables::FORWARD;
use super::{Config, ConfigError, Location, unknown_key};

pub(super) const DESTINATION: &str = "DESTINATION_SERVICE";
/// Half of the node's table, which also has rows for the destinations that the last start had.
const DESTINATIONS_MAX: usize = 32;

#[derive(Clone, Debug)]
struct Destination {
    name: NodeName,
    /// The keys and values that override the top-level ones. They were checked when they were given.
    overrides: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub(crate) struct HistoryConfig {
    /// A file is relative to the node's folder.
    pub(super) database: Option<Location>,
    pub retention: Option<Duration>,
    /// How long after their arrival samples move into blocks, if they do.
    pub compact_after: Option<Duration>,
    /// Who else may read the database's file.
    pub group: Option<postroad_std::Group>,
    /// The bucket whose points have plain names. Without one, the first that is written to is.
    pub main_bucket: Option<String>,
    pub(super) defaults: Forward,
    destinations: Vec<Destination>,
}

impl Default for HistoryConfig {
    fn default() -> Self {
        Self {
            database: Some(Location::File(DATABASE_FILE.into())),
            retention: None,
            compact_after: None,
            group: None,
            main_bucket: None,
            defaults: Forward::default(),
            destinations: Vec::new(),
        }
    }
}

impl HistoryConfig {
    /// Each destination's settings, with the top-level ones where it has none of its own.
    pub fn destinations(&self) -> Vec<Forward> {
        let settle = |destination: &Destination| {
            let mut config = Config::default();
            config.history.defaults = self.defaults.clone();
            config.history.defaults.to = destination.name.clone();
            for (key, value) in &destination.overrides {
                config.set(key, value).expect("the setting has been checked");
            }
            config.history.defaults
        };
        self.destinations.iter().map(settle).collect()
    }
}

impl Config {
    /// What the database calls each sink that reads it.
    pub(crate) fn sinks(&self) -> Vec<String> {
        self.bridges.iter().filter_map(|bridge| bridge.sink_name()).collect()
    }

    /// Checks the settings that need a certain kind of database.
    pub(crate) fn check_database(&self) -> Result<(), String> {
        if self.history.compact_after.is_some() && self.database_file().is_none() {
            Err("HISTORY_COMPACT_AFTER needs HISTORY_DATABASE to be a file".to_owned())
        } else if self.history.database.is_none() && !self.sinks().is_empty() {
            Err("to_influx reads the node's database, and HISTORY_DATABASE is off; to keep little \
                 there, set a short HISTORY_RETENTION, which spares what a sink has yet to take"
                .to_owned())
        } else {
            Ok(())
        }
    }

    /// Forwards history to a node, with these `FORWARDING_` keys in place of the top-level ones.
    /// Naming the node again adds to what it has.
    pub fn add_forward(&mut self, to: &str, settings: &[(&str, &str)]) -> Result<(), ConfigError> {
        let name: NodeName =
            to.parse().map_err(|cause| ConfigError(format!("forwarding to '{to}': {cause}")))?;
        let known = FORWARDING.settings.iter().map(|setting| setting.key);
        for (key, value) in settings {
            if !known.clone().any(|known| known.eq_ignore_ascii_case(key)) {
                return Err(unknown_key(key, known.chain([DESTINATION])));
            }
            Self::default().set(key, value)?;
        }
        let entry = Entry::new(&FORWARD, name.as_str());
        let destinations = &mut self.history.destinations;
        let destination = match destinations.iter().position(|old| old.name == name) {
            Some(index) => &mut destinations[index],
            None if destinations.len() < DESTINATIONS_MAX => {
                destinations.push_mut(Destination { name, overrides: Vec::new() })
            }
            None => return Err(ConfigError(format!("at most {DESTINATIONS_MAX} destinations"))),
        };
        destination
            .overrides
            .extend(settings.iter().map(|&(key, value)| (key.into(), value.into())));
        self.given.record(entry.key(), ON);
        for (key, value) in settings {
            self.given.record(entry.field(key), value);
        }
        Ok(())
    }
}
