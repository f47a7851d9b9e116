//! Running the bridges of messages on their thread, and keeping them in step with the settings.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use postroad_protocol::BridgeInfo;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{Instant, timeout_at};

use super::pump::Gauge;
use super::{Bridge, Context};
use crate::Config;
use crate::in_process::Connector;

/// How long a bridge has, when it stops, to learn what became of the messages in flight. This is
/// longer than NATS has to answer.
const STOP_TIMEOUT: Duration = Duration::from_secs(7);

/// A bridge that is to run. Its gauge tells it from an earlier one with the same settings.
#[derive(Clone)]
struct Wanted {
    bridge: Arc<dyn Bridge>,
    gauge: Arc<Gauge>,
}

/// The node runs for as long as anyone holds this.
type KeepNodeRunning = oneshot::Sender<()>;

/// The node's handle on its bridges. Their thread starts with the first of them.
pub(crate) struct Bridges {
    wanted: watch::Sender<Vec<Wanted>>,
    connector: Connector,
    /// The bridges run until the sender is dropped.
    stopping: watch::Receiver<()>,
    keep_node_running: Weak<KeepNodeRunning>,
    has_thread: Cell<bool>,
}

impl Bridges {
    /// Returns the node's own signal to stop. When `stop` comes the bridges stop first, so that what
    /// their far ends have taken is acknowledged and a restart repeats none of it.
    pub fn new(connector: Connector, stop: oneshot::Receiver<()>) -> (Self, oneshot::Receiver<()>) {
        let (keep_running, stopping) = watch::channel(());
        let (keep_node_running, stop_node) = oneshot::channel();
        let keep_node_running = Arc::new(keep_node_running);
        let bridges = Self {
            wanted: watch::Sender::new(Vec::new()),
            connector,
            stopping,
            keep_node_running: Arc::downgrade(&keep_node_running),
            has_thread: Cell::new(false),
        };
        // This task is on the node's runtime, so the bridges also stop if the node ends by itself.
        tokio::spawn(async move {
            let _ = stop.await;
            drop((keep_running, keep_node_running));
        });
        (bridges, stop_node)
    }

    /// Runs the bridges of `config`, and no others. A bridge whose settings are the same goes on.
    pub fn run(&self, node_name: &str, config: &Config) -> io::Result<()> {
        self.wanted.send_modify(|wanted| {
            let before = std::mem::take(wanted);
            for bridge in &config.bridges {
                let same = before.iter().find(|old| old.bridge.is_same(bridge.as_ref()));
                let new =
                    || Wanted { bridge: bridge.clone(), gauge: Gauge::new(bridge.describe()) };
                wanted.push(same.cloned().unwrap_or_else(new));
            }
        });
        if config.bridges.is_empty() || self.has_thread.get() {
            return Ok(());
        }
        let Some(keep_node_running) = self.keep_node_running.upgrade() else { return Ok(()) };
        let runner = Runner {
            node_name: node_name.to_owned(),
            dir: config.dir.clone(),
            connector: self.connector.clone(),
            running: Vec::new(),
        };
        let wanted = self.wanted.subscribe();
        let stopping = self.stopping.clone();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("postroad-bridges".into()).spawn(move || {
            LocalSet::new().block_on(&runtime, runner.run(wanted, stopping));
            drop(keep_node_running);
        })?;
        self.has_thread.set(true);
        Ok(())
    }

    pub fn describe(&self) -> Vec<BridgeInfo> {
        self.wanted.borrow().iter().map(|wanted| wanted.gauge.read()).collect()
    }
}

struct Running {
    gauge: Arc<Gauge>,
    /// The bridge stops when this is dropped.
    keep_running: watch::Sender<()>,
    task: JoinHandle<()>,
}

/// The bridges' thread.
struct Runner {
    node_name: String,
    dir: PathBuf,
    connector: Connector,
    running: Vec<Running>,
}

impl Runner {
    async fn run(
        mut self,
        mut wanted: watch::Receiver<Vec<Wanted>>,
        mut stopping: watch::Receiver<()>,
    ) {
        loop {
            let latest = wanted.borrow_and_update().clone();
            // A changed bridge starts only once the old one has ended, so they never share a queue.
            self.stop_all_but(&latest).await;
            latest.into_iter().for_each(|wanted| self.start(wanted));
            tokio::select! {
                biased;
                _ = stopping.changed() => break,
                changed = wanted.changed() => if changed.is_err() { break },
            }
        }
        self.stop_all_but(&[]).await;
    }

    /// Starts a bridge, unless it is running.
    fn start(&mut self, Wanted { bridge, gauge }: Wanted) {
        if self.running.iter().any(|running| Arc::ptr_eq(&running.gauge, &gauge)) {
            return;
        }
        let (keep_running, stop) = watch::channel(());
        let task = spawn_local(bridge.run(Context {
            node_name: self.node_name.clone(),
            dir: self.dir.clone(),
            connector: self.connector.clone(),
            gauge: gauge.clone(),
            stop,
        }));
        self.running.push(Running { gauge, keep_running, task });
    }

    async fn stop_all_but(&mut self, kept: &[Wanted]) {
        let is_unwanted = |running: &mut Running| {
            kept.iter().all(|kept| !Arc::ptr_eq(&kept.gauge, &running.gauge))
        };
        let mut tasks = Vec::new();
        for Running { keep_running, task, .. } in self.running.extract_if(.., is_unwanted) {
            drop(keep_running);
            tasks.push(task);
        }
        let deadline = Instant::now() + STOP_TIMEOUT;
        for mut task in tasks {
            if timeout_at(deadline, &mut task).await.is_err() {
                task.abort();
            }
        }
    }
}
