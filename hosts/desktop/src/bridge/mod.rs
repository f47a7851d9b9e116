//! Bridges: the node as a client of other systems.
//!
//! A bridge of messages is the one [`pump`] between a [`Source`](pump::Source) and a
//! [`Sink`](pump::Sink), of which one is the node's [`Queue`](queue::Queue). All such bridges share a
//! thread. To add a kind, implement [`Bridge`] and the far end in a new folder, and list it in
//! [`KINDS`].
//!
//! The bridge to [`ldap`] carries no messages. It compares two directories, a round at a time.

#![cfg_attr(not(feature = "nats"), allow(dead_code, reason = "this build has no kind of bridge"))]

mod ldap;
#[cfg(feature = "nats")]
mod nats;
mod pump;
mod queue;

pub(crate) use ldap::LdapBridge;

use std::any::Any;
use std::fmt::Debug;
use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use postroad_protocol::BridgeInfo;
use tokio::sync::{oneshot, watch};
use tokio::task::LocalSet;

use crate::in_process::Connector;
use crate::{Config, ConfigError};
use pump::Gauge;

/// How long a bridge has, when the node stops, to learn what became of the messages in flight. This
/// is longer than NATS has to answer.
const STOP_TIMEOUT: Duration = Duration::from_secs(7);

/// Every kind of bridge that the configuration file can have.
pub(crate) const KINDS: [Kind; 2] = cfg_select! {
    feature = "nats" => [nats::TO_NATS, nats::FROM_NATS],
    _ => [Kind { table: "to_nats", new: lacks_nats }, Kind { table: "from_nats", new: lacks_nats }],
};

#[cfg(not(feature = "nats"))]
fn lacks_nats() -> Result<Box<dyn Bridge>, &'static str> {
    Err("this build lacks the feature `nats`")
}

pub(crate) struct Kind {
    /// The name of the list of tables in the configuration file, each of which is one bridge.
    pub table: &'static str,
    /// Makes a bridge with no settings yet.
    pub new: fn() -> Result<Box<dyn Bridge>, &'static str>,
}

/// A bridge as it is configured.
pub(crate) trait Bridge: Any + Debug + Send + Sync {
    /// Sets one key of the bridge's table.
    fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError>;

    /// Checks the settings together, and against those of the bridges before it.
    fn check(&self, earlier: &[Arc<dyn Bridge>]) -> Result<(), String>;

    /// The bridge's part of the status, before it has carried anything.
    fn describe(&self) -> BridgeInfo;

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

/// The running bridges of messages.
pub(crate) struct Bridges {
    gauges: Vec<Arc<Gauge>>,
    node_name: watch::Sender<String>,
}

impl Bridges {
    /// Starts the bridges, and returns the node's own signal to stop. When `stop` comes the bridges
    /// stop first, so that what their far ends have taken is acknowledged and a restart repeats none
    /// of it.
    pub fn start(
        config: &Config,
        connector: Connector,
        stop: oneshot::Receiver<()>,
    ) -> io::Result<(Self, oneshot::Receiver<()>)> {
        let (node_name, mut named) = watch::channel(String::new());
        let gauges: Vec<_> =
            config.bridges.iter().map(|bridge| Gauge::new(bridge.describe())).collect();
        if gauges.is_empty() {
            return Ok((Self { gauges, node_name }, stop));
        }
        let bridges: Vec<_> = config.bridges.iter().cloned().zip(gauges.clone()).collect();
        let dir = config.dir.clone();
        let (keep_running, mut stopping) = watch::channel(());
        let (keep_node_running, stop_node) = oneshot::channel::<()>();
        let run_all = move || async move {
            let Ok(name) = named.wait_for(|name| !name.is_empty()).await.map(|name| name.clone())
            else {
                return;
            };
            let tasks = LocalSet::new();
            for (bridge, gauge) in bridges {
                tasks.spawn_local(bridge.run(Context {
                    node_name: name.clone(),
                    dir: dir.clone(),
                    connector: connector.clone(),
                    gauge,
                    stop: stopping.clone(),
                }));
            }
            let _ = tasks.run_until(stopping.changed()).await;
            let _ = tokio::time::timeout(STOP_TIMEOUT, tasks).await;
            drop(keep_node_running);
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = std::thread::Builder::new().name("postroad-bridges".into());
        thread.spawn(move || runtime.block_on(run_all()))?;
        // This task is on the node's runtime, so the bridges also stop if the node ends by itself.
        tokio::spawn(async move {
            let _ = stop.await;
            drop(keep_running);
        });
        Ok((Self { gauges, node_name }, stop_node))
    }

    /// Lets the bridges begin, now that the node has mounted and knows its name.
    pub fn begin(&self, node_name: &str) {
        self.node_name.send_replace(node_name.to_owned());
    }

    pub fn describe(&self) -> Vec<BridgeInfo> {
        self.gauges.iter().map(|gauge| gauge.read()).collect()
    }
}
