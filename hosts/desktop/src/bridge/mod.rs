//! Bridges: the node as a client of other systems.
//!
//! A bridge of messages is the one [`pump`] between a [`Source`](pump::Source) and a
//! [`Sink`](pump::Sink), of which one is the node's [`Queue`](queue::Queue). All such bridges share a
//! thread. To add a kind, implement [`Bridge`] and the far end in a new folder, and give its
//! [`Kind`] a table in `config/tables.rs`.
//!
//! The sink to [`influx`] has the database of history for its source.
//!
//! The bridge to [`ldap`] carries no messages. It compares two directories, a round at a time.

mod dial;
mod influx;
mod ldap;
mod mqtt;
#[cfg(feature = "nats")]
mod nats;
mod pump;
mod queue;
mod runner;

pub(crate) use influx::TO_INFLUX;
pub(crate) use ldap::LdapBridge;
pub(crate) use mqtt::{FROM_MQTT, TO_MQTT};
pub(crate) use runner::Bridges;

use std::any::Any;
use std::fmt::Debug;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use postroad_broker::topics::Rule;
use postroad_protocol::BridgeInfo;
use tokio::sync::watch;

use crate::ConfigError;
use crate::in_process::Connector;
use pump::Gauge;

cfg_select! {
    feature = "nats" => { pub(crate) use nats::{FROM_NATS, TO_NATS}; }
    _ => {
        pub(crate) const TO_NATS: Kind =
            Kind { keys: &[], named_by: "queue", new: || Err("this build lacks the feature `nats`") };
        pub(crate) const FROM_NATS: Kind = TO_NATS;
    }
}

pub(crate) struct Kind {
    /// The keys that a bridge of this kind may have.
    pub keys: &'static [&'static str],
    /// The key whose value is a bridge's name in the settings.
    pub named_by: &'static str,
    /// Makes a bridge with no settings yet.
    pub new: fn() -> Result<Box<dyn Bridge>, &'static str>,
}

impl Kind {
    /// Makes a bridge with these keys and values, which are not checked together.
    pub fn make(&self, fields: &[(&str, &str)]) -> Result<Box<dyn Bridge>, ConfigError> {
        let mut bridge = (self.new)().map_err(|cause| ConfigError::for_key("a bridge", cause))?;
        for (key, value) in fields {
            bridge.set(key, value)?;
        }
        Ok(bridge)
    }
}

/// A bridge as it is configured.
pub(crate) trait Bridge: Any + Debug + Send + Sync {
    /// Sets one key of the bridge's table.
    fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError>;

    /// Checks the settings together, and against those of the bridges before it.
    fn check(&self, earlier: &[Arc<dyn Bridge>]) -> Result<(), String>;

    /// Whether the other is of this kind, and has the same settings.
    fn is_same(&self, other: &dyn Bridge) -> bool;

    /// The bridge's part of the status, before it has carried anything.
    fn describe(&self) -> BridgeInfo;

    /// The rule that puts publications in the bridge's queue, if it needs one.
    fn rule(&self) -> Option<Rule> {
        None
    }

    /// What the database of history calls the bridge, if that is its source.
    fn sink_name(&self) -> Option<String> {
        None
    }

    /// Makes the bridge's two ends, and [pumps](pump::pump) between them.
    fn run(&self, context: Context) -> Pin<Box<dyn Future<Output = ()>>>;
}

/// What a bridge is run with.
pub(crate) struct Context {
    node_name: String,
    /// The node's folder, which the bridge's files are relative to.
    dir: PathBuf,
    connector: Connector,
    gauge: Arc<Gauge>,
    /// The bridge runs until the sender is dropped.
    stop: watch::Receiver<()>,
}
