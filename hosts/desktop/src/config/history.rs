//! The settings of history: its database, and forwarding to each destination.

use std::time::Duration;

use postroad_client::DATABASE_FILE;
use postroad_core::NodeName;
use postroad_core::history::{ExpireType, Forward, MESSAGE_BYTES_MAX, QueueStorage};
use postroad_core::units::parse_duration;

use super::{Config, ConfigError, Location, count, or_none, size, unknown_key};

pub(super) const DESTINATION: &str = "DESTINATION_SERVICE";
/// Half of the node's table, which also has rows for those that the last start had.
const DESTINATIONS_MAX: usize = 32;
const MESSAGE_BYTES_MIN: u64 = 64;

type Setter = fn(&mut Forward, &str) -> Result<(), String>;

/// At the top level these set the defaults, and in a `[[forward]]` that destination's own.
pub(super) const KEYS: [(&str, Setter); 6] = [
    ("FORWARDING_INTERVAL", |it, value| or_none(value, period).map(|ms| it.interval_ms = ms)),
    ("FORWARDING_MESSAGE_SIZE", |it, value| match size(value)? {
        bytes if (MESSAGE_BYTES_MIN..=MESSAGE_BYTES_MAX as u64).contains(&bytes) => {
            Ok(bytes).map(|bytes| it.message_bytes = bytes as u32)
        }
        _ => Err("it must be between 64 bytes and 1MiB".to_owned()),
    }),
    ("FORWARDING_QUEUE_EXPIRATION", |it, value| {
        or_none(value, lifetime).map(|ms| it.expiration_ms = ms)
    }),
    ("FORWARDING_MAX_BACKLOG", |it, value| or_none(value, count).map(|most| it.backlog_max = most)),
    ("FORWARDING_EXPIRE_TYPE", |it, value| {
        let choices = [("beginning", ExpireType::Beginning), ("end", ExpireType::End)];
        either(value, choices).map(|choice| it.expire_type = choice)
    }),
    ("FORWARDING_STORAGE", |it, value| {
        let choices = [("durable", QueueStorage::Durable), ("memory", QueueStorage::Memory)];
        either(value, choices).map(|choice| it.storage = choice)
    }),
];

fn period(value: &str) -> Result<u64, String> {
    let duration = parse_duration(value).map_err(|error| format!("'{value}': {error}, or off"))?;
    Ok(duration.as_millis() as u64)
}

/// Zero would lose everything, and is more likely meant as "off".
pub(super) fn lifetime(value: &str) -> Result<u64, String> {
    let never = || "it must be more than zero; for no limit, write off".to_owned();
    Some(period(value)?).filter(|ms| *ms > 0).ok_or_else(never)
}

fn either<T: Copy>(value: &str, choices: [(&str, T); 2]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
    found
        .map(|it| it.1)
        .ok_or_else(|| format!("'{value}' is not {} or {}", choices[0].0, choices[1].0))
}

/// Sets one of [`KEYS`], or returns `None` if it is not one.
pub(super) fn set(
    forward: &mut Forward,
    key: &str,
    value: &str,
) -> Option<Result<(), ConfigError>> {
    let (key, set) = KEYS.iter().find(|(known, _)| known.eq_ignore_ascii_case(key))?;
    Some(set(forward, value).map_err(|cause| ConfigError(format!("{key}: {cause}"))))
}

#[derive(Clone, Debug)]
pub(crate) struct HistoryConfig {
    /// A file is relative to the node's folder.
    pub(super) database: Option<Location>,
    pub retention: Option<Duration>,
    /// Who else may read the database's file.
    pub group: Option<postroad_std::Group>,
    pub(super) defaults: Forward,
    /// Each destination, and the keys and values that are its own.
    destinations: Vec<(NodeName, Vec<(String, String)>)>,
}

impl Default for HistoryConfig {
    fn default() -> Self {
        let (database, defaults) = (Some(Location::File(DATABASE_FILE.into())), Forward::default());
        Self { database, retention: None, group: None, defaults, destinations: Vec::new() }
    }
}

impl HistoryConfig {
    pub fn destinations(&self) -> Vec<Forward> {
        let settle = |(name, own): &(NodeName, Vec<(String, String)>)| {
            let mut forward = self.defaults.clone();
            forward.to = name.clone();
            // They were checked when they were given.
            own.iter().for_each(|(key, value)| drop(set(&mut forward, key, value)));
            forward
        };
        self.destinations.iter().map(settle).collect()
    }
}

impl Config {
    /// Forwards history to a node, with these `FORWARDING_` keys in place of the top-level ones.
    /// Naming it again adds to what it has.
    pub fn add_forward(&mut self, to: &str, settings: &[(&str, &str)]) -> Result<(), ConfigError> {
        let name: NodeName =
            to.parse().map_err(|cause| ConfigError(format!("forwarding to '{to}': {cause}")))?;
        for (key, value) in settings {
            let known = || KEYS.iter().map(|(known, _)| *known).chain([DESTINATION]);
            set(&mut Forward::default(), key, value).ok_or_else(|| unknown_key(key, known()))??;
        }
        let destinations = &mut self.history.destinations;
        let at = destinations.iter().position(|(old, _)| *old == name);
        let own = match at {
            Some(at) => &mut destinations[at].1,
            None if destinations.len() < DESTINATIONS_MAX => {
                &mut destinations.push_mut((name, Vec::new())).1
            }
            None => return Err(ConfigError(format!("at most {DESTINATIONS_MAX} destinations"))),
        };
        own.extend(settings.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())));
        Ok(())
    }
}
