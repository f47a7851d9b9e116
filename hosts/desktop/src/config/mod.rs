//! A node's settings, from code, from `KEY=VALUE`, or from a TOML file.

mod access;
#[cfg(feature = "nats")]
mod bridges;
mod database;
mod directory;
mod file;
mod gateways;
mod history;

#[cfg(feature = "nats")]
pub(crate) use bridges::{Bridge, Direction};
pub(crate) use database::Location;

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use postroad_core::units::{parse_duration, parse_size};
use postroad_core::{BANDWIDTH_MIN, NodeName, Quota, Route};
use postroad_std::Endpoint;

/// Two message files: one for anything, and one that is kept for local queues.
const STORE_BYTES_MIN: u64 = 8 << 20;
/// Its table of files takes 12 MiB of memory.
const STORE_BYTES_MAX: u64 = 1 << 40;
/// What fits in a message file.
const MESSAGE_BYTES_MAX: u64 = (4 << 20) - 1024;
const EXPRESS_BYTES_MAX: u64 = 2 << 30;
const TABLES: [&str; 4] = ["peers", "routes", "keys", "allow"];
const FORWARD: &str = "forward";
const TO_NATS: &str = "to_nats";
/// The keys that are lists of tables.
const LISTS: [&str; 3] = [FORWARD, TO_NATS, "from_nats"];

type Setter = fn(&mut Config, &str) -> Result<(), String>;

const KEYS: [(&str, Setter); 21] = [
    ("name", |config, value| parsed(value.parse()).map(|name| config.name = Some(name))),
    ("dir", |config, value| parsed(value.parse()).map(|dir| config.dir = dir)),
    ("listen", |config, value| listen_address(value).map(|address| config.listen = address)),
    ("KEEP_ALIVE", |config, value| timer(value).map(|ms| config.keep_alive_ms = ms)),
    ("LINK_TIMEOUT", |config, value| timer(value).map(|ms| config.link_timeout_ms = ms)),
    ("RECONNECT_MAX", |config, value| timer(value).map(|ms| config.reconnect_ms_max = ms)),
    ("STORE_SIZE", |config, value| match size(value)? {
        bytes @ STORE_BYTES_MIN..=STORE_BYTES_MAX => {
            Ok(bytes).map(|bytes| config.store_bytes = bytes)
        }
        _ => Err("it must be between 8MiB and 1TiB".to_owned()),
    }),
    ("MESSAGE_SIZE_MAX", |config, value| match size(value)? {
        bytes @ 1..=MESSAGE_BYTES_MAX => {
            Ok(bytes).map(|bytes| config.message_bytes_max = Some(bytes as u32))
        }
        _ => Err(format!("it must be between 1 and {MESSAGE_BYTES_MAX} bytes")),
    }),
    ("TRUST_CLOCK", |config, value| {
        let given = (!value.eq_ignore_ascii_case("auto")).then(|| switch(value));
        given.transpose().map(|trust| config.trust_clock = trust)
    }),
    ("RELAY", |config, value| switch(value).map(|on| config.relay = on)),
    ("EXPRESS_MEMORY", |config, value| match size(value)? {
        bytes @ ..=EXPRESS_BYTES_MAX => {
            Ok(bytes).map(|bytes| config.express_bytes = bytes as usize)
        }
        _ => Err("it must be at most 2GiB".to_owned()),
    }),
    ("NODE_QUOTA", |config, value| or_none(value, size).map(|it| config.quota.bytes = it)),
    ("NODE_QUOTA_MESSAGES", |config, value| {
        or_none(value, count).map(|it| config.quota.messages = it)
    }),
    ("NODE_OVERFLOW", |config, value| parsed(value.parse()).map(|it| config.quota.overflow = it)),
    ("PEER_QUOTA", |config, value| or_none(value, size).map(|it| config.peer_quota.bytes = it)),
    ("PEER_QUOTA_MESSAGES", |config, value| {
        or_none(value, count).map(|it| config.peer_quota.messages = it)
    }),
    ("PEER_OVERFLOW", |config, value| {
        parsed(value.parse()).map(|it| config.peer_quota.overflow = it)
    }),
    ("PEER_BANDWIDTH", |config, value| match or_none(value.trim_end_matches("/s"), size)? {
        Some(rate) if rate < BANDWIDTH_MIN.into() => {
            Err(format!("it must be at least {BANDWIDTH_MIN} bytes a second"))
        }
        rate => Ok(rate.and_then(|rate| rate.try_into().ok())).map(|it| config.peer_bandwidth = it),
    }),
    ("HISTORY_DATABASE", |config, value| {
        Location::parse(value).map(|it| config.history.database = it)
    }),
    ("HISTORY_GROUP", |config, value| {
        let group = (!is_off(value)).then(|| postroad_std::Group::find(value));
        parsed(group.transpose()).map(|it| config.history.group = it)
    }),
    ("HISTORY_RETENTION", |config, value| {
        let retention = or_none(value, history::lifetime);
        retention.map(|ms| config.history.retention = ms.map(Duration::from_millis))
    }),
];

/// The top-level keys that take one value.
fn keys() -> impl Iterator<Item = &'static str> {
    setters().map(|(key, _)| key).chain(history::KEYS.iter().map(|(key, _)| *key))
}

fn setters() -> impl Iterator<Item = (&'static str, Setter)> {
    KEYS.into_iter().chain(directory::KEYS).chain(access::KEYS).chain(gateways::KEYS)
}

fn unknown_key<'k>(key: &str, known: impl Iterator<Item = &'k str>) -> ConfigError {
    let known: Vec<_> = known.collect();
    if !known.contains(&FORWARD) && keys().any(|top| top.eq_ignore_ascii_case(key)) {
        return ConfigError(format!("{key} belongs at the top of the file, before any table"));
    }
    let likeness = |known: &&str| strsim::jaro_winkler(&known.to_lowercase(), &key.to_lowercase());
    let nearest = known.into_iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    ConfigError(match nearest.unwrap_or_default() {
        list if LISTS.contains(&list) && list.eq_ignore_ascii_case(key) => {
            format!(
                "{list} must be a list of tables: [[{list}]], then one KEY = VALUE on each line"
            )
        }
        nearest if nearest.eq_ignore_ascii_case(key) => {
            format!("{nearest} must be a table: [{nearest}], then one NAME = VALUE on each line")
        }
        nearest => format!("unknown key '{key}'; the nearest known key is {nearest}"),
    })
}

fn is_off(value: &str) -> bool {
    ["none", "off"].iter().any(|word| word.eq_ignore_ascii_case(value))
}

fn parsed<T>(result: Result<T, impl Display>) -> Result<T, String> {
    result.map_err(|error| error.to_string())
}

fn size(value: &str) -> Result<u64, String> {
    parse_size(value).map_err(|error| format!("'{value}': {error}"))
}

fn count(value: &str) -> Result<u64, String> {
    value
        .parse()
        .ok()
        .filter(|count| *count > 0)
        .ok_or_else(|| format!("'{value}' is not none, or a number above zero"))
}

fn or_none(value: &str, parse: fn(&str) -> Result<u64, String>) -> Result<Option<u64>, String> {
    (!is_off(value)).then(|| parse(value)).transpose()
}

fn listen_address(value: &str) -> Result<String, String> {
    let sound = postroad_std::split_address(value).is_some();
    sound.then(|| value.to_owned()).ok_or_else(|| format!("'{value}' is not HOST:PORT"))
}

fn timer(value: &str) -> Result<u32, String> {
    let duration = parse_duration(value).map_err(|error| format!("'{value}': {error}"))?;
    let sound = (Duration::from_millis(10)..=Duration::from_secs(30 * 86_400)).contains(&duration);
    sound
        .then_some(duration.as_millis() as u32)
        .ok_or_else(|| "it must be between 10ms and 30d".to_owned())
}

fn switch(value: &str) -> Result<bool, String> {
    value.to_ascii_lowercase().parse().map_err(|_| format!("'{value}' is not true or false"))
}

/// What is wrong with a setting, and where it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// A node's settings. The default is a working node on loopback, with no HTTP.
#[derive(Clone, Debug)]
pub struct Config {
    /// The node's folder.
    pub dir: PathBuf,
    pub(crate) name: Option<NodeName>,
    pub(crate) listen: String,
    pub(crate) peers: Vec<(NodeName, Endpoint)>,
    pub(crate) routes: Vec<Route>,
    pub(crate) keep_alive_ms: u32,
    pub(crate) link_timeout_ms: u32,
    pub(crate) reconnect_ms_max: u32,
    pub(crate) store_bytes: u64,
    pub(crate) message_bytes_max: Option<u32>,
    /// `None` leaves it to what the machine says of its clock.
    pub(crate) trust_clock: Option<bool>,
    pub(crate) relay: bool,
    pub(crate) express_bytes: usize,
    pub(crate) quota: Quota,
    pub(crate) peer_quota: Quota,
    pub(crate) peer_bandwidth: Option<u32>,
    pub(crate) history: history::HistoryConfig,
    pub(crate) access: access::AccessConfig,
    pub(crate) directory: directory::DirectoryConfig,
    pub(crate) gateways: gateways::GatewayConfig,
    #[cfg(feature = "nats")]
    pub(crate) bridges: Vec<Bridge>,
}

impl Default for Config {
    fn default() -> Self {
        let link = postroad_core::LinkOptions::default();
        Self {
            dir: "postroad-data".into(),
            name: None,
            listen: "127.0.0.1:7801".to_owned(),
            peers: Vec::new(),
            routes: Vec::new(),
            keep_alive_ms: link.keep_alive_ms,
            link_timeout_ms: link.timeout_ms,
            reconnect_ms_max: postroad_core::Config::default().retry_ms_max,
            store_bytes: 64 << 30,
            message_bytes_max: None,
            trust_clock: None,
            relay: true,
            express_bytes: postroad_std::Limits::default().express,
            quota: Quota::default(),
            peer_quota: Quota::default(),
            peer_bandwidth: None,
            history: history::HistoryConfig::default(),
            access: access::AccessConfig::default(),
            directory: directory::DirectoryConfig::default(),
            gateways: gateways::GatewayConfig::default(),
            #[cfg(feature = "nats")]
            bridges: Vec::new(),
        }
    }
}

impl Config {
    pub(crate) fn limits(&self) -> postroad_std::Limits {
        let mut limits = postroad_std::Limits::default();
        limits.express = self.express_bytes;
        limits
    }

    /// Sets a top-level key of the configuration file, in any letter case.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        if let Some((key, set)) = setters().find(|(known, _)| known.eq_ignore_ascii_case(key)) {
            return set(self, value).map_err(|cause| ConfigError(format!("{key}: {cause}")));
        }
        if key.eq_ignore_ascii_case(history::DESTINATION) {
            return self.add_forward(value, &[]);
        }
        let known = keys().chain(TABLES).chain(LISTS).chain([history::DESTINATION]);
        history::set(&mut self.history.defaults, key, value)
            .ok_or_else(|| unknown_key(key, known))?
    }

    /// Says where to dial a node: `HOST:PORT`, `serial:PORT[@BAUD]` or `serial-tcp:HOST:PORT`.
    pub fn add_peer(&mut self, name: &str, address: &str) -> Result<(), ConfigError> {
        let failed = |cause| ConfigError(format!("peer '{name}': {cause}"));
        let peer =
            (parsed(name.parse()).map_err(failed)?, parsed(address.parse()).map_err(failed)?);
        self.peers.retain(|(name, _)| *name != peer.0);
        self.peers.push(peer);
        Ok(())
    }

    /// Relays messages for the node `to` through the peer `via`. `*` is every node that is not
    /// itself a peer.
    pub fn add_route(&mut self, to: &str, via: &str) -> Result<(), ConfigError> {
        let name = |text: &str| {
            text.parse().map_err(|cause| ConfigError(format!("route '{to}={via}': {cause}")))
        };
        let route = Route::new((to != "*").then(|| name(to)).transpose()?, name(via)?);
        self.routes.retain(|old| old.to != route.to);
        self.routes.push(route);
        Ok(())
    }
}
