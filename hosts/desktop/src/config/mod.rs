//! A node's settings, from code, from `KEY=VALUE`, or from a TOML file.

mod access;
mod database;
mod directory;
mod file;
mod history;
pub(crate) mod parse;
mod queues;
pub mod settings;

pub(crate) use database::Location;
pub(crate) use directory::LdapConfig;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use postroad_core::{NodeName, PeerHealth, Quota, ReplayLimits, Route};
use postroad_std::Endpoints;

use crate::bridge::{self, Bridge};

/// The keys whose values are tables of names.
const TABLES: [&str; 4] = ["peers", "routes", "keys", "allow"];
/// The key of the list of destinations for history.
const FORWARD: &str = "forward";
/// The key of the list of queues.
const QUEUES: &str = "queues";

/// The keys whose values are lists of tables.
fn lists() -> impl Iterator<Item = &'static str> {
    [FORWARD, QUEUES].into_iter().chain(bridge::KINDS.map(|kind| kind.table))
}

fn find_setting(key: &str) -> Option<&'static settings::Setting> {
    settings::all().find(|setting| setting.key.eq_ignore_ascii_case(key))
}

/// The error for a key that is not among those `known` in its place.
pub(crate) fn unknown_key<'k>(key: &str, known: impl IntoIterator<Item = &'k str>) -> ConfigError {
    if find_setting(key).is_some() {
        return ConfigError(format!("{key} belongs at the top of the file, before any table"));
    }
    let likeness = |known: &&str| strsim::jaro_winkler(&known.to_lowercase(), &key.to_lowercase());
    let nearest = known.into_iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    let nearest = nearest.unwrap_or_default();
    ConfigError(if !nearest.eq_ignore_ascii_case(key) {
        format!("unknown key '{key}'; the nearest known key is {nearest}")
    } else if lists().any(|list| list == nearest) {
        format!(
            "{nearest} must be a list of tables: [[{nearest}]], then one KEY = VALUE on each line"
        )
    } else {
        format!("{nearest} must be a table: [{nearest}], then one NAME = VALUE on each line")
    })
}

/// What is wrong with a setting, and where it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(crate) fn for_key(key: &str, cause: &str) -> Self {
        Self(format!("{key}: {cause}"))
    }
}

/// Where a gateway listens.
#[derive(Clone, Debug)]
pub(crate) struct Listen {
    pub address: String,
    /// The node starts without the gateway if the address is taken.
    pub is_optional: bool,
}

/// The limits beyond which the node fails the health check.
#[derive(Clone, Debug, Default)]
pub(crate) struct HealthConfig {
    pub peers: PeerHealth,
    pub queue_age_ms: Option<u64>,
    pub sample_age_ms: Option<u64>,
}

/// A node's settings. The default is a working node on loopback, with no HTTP.
#[derive(Clone, Debug)]
pub struct Config {
    /// The node's folder.
    pub dir: PathBuf,
    pub(crate) name: Option<NodeName>,
    /// The gateways that are to run, by the keys of their settings.
    pub(crate) gateways: BTreeMap<&'static str, Listen>,
    pub(crate) peers: Vec<(NodeName, Endpoints)>,
    pub(crate) routes: Vec<Route>,
    pub(crate) queues: Vec<queues::DeclaredQueue>,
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
    pub(crate) replay: ReplayLimits,
    pub(crate) health: HealthConfig,
    pub(crate) history: history::HistoryConfig,
    pub(crate) access: access::AccessConfig,
    pub(crate) directory: directory::DirectoryConfig,
    pub(crate) bridges: Vec<Arc<dyn Bridge>>,
}

impl Default for Config {
    fn default() -> Self {
        let link = postroad_core::LinkOptions::default();
        let listen = Listen { address: "127.0.0.1:7801".to_owned(), is_optional: false };
        let mut replay = ReplayLimits::default();
        replay.window_ms = 3 * 24 * 3_600_000;
        replay.bytes = 1 << 30;
        Self {
            dir: "postroad-data".into(),
            name: None,
            gateways: BTreeMap::from([("listen", listen)]),
            peers: Vec::new(),
            routes: Vec::new(),
            queues: Vec::new(),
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
            replay,
            health: HealthConfig { sample_age_ms: Some(3_600_000), ..HealthConfig::default() },
            history: history::HistoryConfig::default(),
            access: access::AccessConfig::default(),
            directory: directory::DirectoryConfig::default(),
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

    /// Gives the gateway of this setting an address, or with `None` turns it off.
    fn listen_on(&mut self, setting: &'static str, address: Option<String>, is_optional: bool) {
        match address {
            Some(address) => self.gateways.insert(setting, Listen { address, is_optional }),
            None => self.gateways.remove(setting),
        };
    }

    /// Sets a top-level key of the configuration file, in any letter case.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        if let Some(setting) = find_setting(key) {
            return (setting.set)(self, value)
                .map_err(|cause| ConfigError::for_key(setting.key, &cause));
        }
        if key.eq_ignore_ascii_case(history::DESTINATION) {
            return self.add_forward(value, &[]);
        }
        let keys = settings::all().map(|setting| setting.key);
        Err(unknown_key(key, keys.chain(TABLES).chain(lists()).chain([history::DESTINATION])))
    }

    /// Says where to dial a node: `HOST:PORT`, `serial:PORT[@BAUD]` or `serial-tcp:HOST:PORT`.
    /// Several addresses, with commas between, are tried in turn.
    pub fn add_peer(&mut self, name: &str, addresses: &str) -> Result<(), ConfigError> {
        let invalid = |cause| ConfigError(format!("peer '{name}': {cause}"));
        let peer: NodeName = parse::from_str(name).map_err(invalid)?;
        let endpoints = parse::from_str(addresses).map_err(invalid)?;
        self.peers.retain(|(other, _)| *other != peer);
        self.peers.push((peer, endpoints));
        Ok(())
    }

    /// Relays messages for the node `to` through the peer `via`. `*` is every node that is not
    /// itself a peer.
    pub fn add_route(&mut self, to: &str, via: &str) -> Result<(), ConfigError> {
        let name = |text: &str| {
            text.parse().map_err(|cause| ConfigError(format!("route '{to}={via}': {cause}")))
        };
        let destination = if to == "*" { None } else { Some(name(to)?) };
        let route = Route::new(destination, name(via)?);
        self.routes.retain(|old| old.to != route.to);
        self.routes.push(route);
        Ok(())
    }
}
