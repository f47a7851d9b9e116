//! Bridges between the node's queues and NATS JetStream, on a thread of their own.

mod carry;
mod nats;
mod queue;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use postroad_client::BridgeInfo;
use tokio::sync::{oneshot, watch};
use tokio::task::LocalSet;

pub(crate) use carry::Gauge;

use crate::Config;
use crate::config::{Bridge, Direction};
use crate::lobby::Lobby;
use carry::carry;
use nats::{Consumer, Stream};
use queue::Queue;

/// How long a bridge has, when the node stops, to learn what became of the messages in flight. It
/// is longer than NATS has to answer.
const STOP_PATIENCE: Duration = Duration::from_secs(7);

/// What `status` shows of the bridges, where to tell them the node's name, and the node's own
/// signal to stop.
type Started = (Vec<Arc<Gauge>>, watch::Sender<String>, oneshot::Receiver<()>);

fn gauge(Bridge { direction, queue, endpoint, .. }: &Bridge) -> Arc<Gauge> {
    let (mut info, subject) = (BridgeInfo::default(), &endpoint.subject);
    (info.name, info.direction) = match direction {
        Direction::Out => (format!("{queue} to {subject}"), "out".to_owned()),
        Direction::In => (format!("{subject} to {queue}"), "in".to_owned()),
    };
    (info.queue, info.subject) = (queue.clone(), subject.clone());
    info.url = endpoint.servers.to_string();
    Arc::new(Gauge(Mutex::new(info)))
}

/// A number that tells a bridge from those of any node.
fn identity(node: &str, Bridge { queue, endpoint, .. }: &Bridge) -> u32 {
    crc32c::crc32c(format!("{node} {} {}", queue.to_lowercase(), endpoint.subject).as_bytes())
}

/// No two bridges of any nodes share one, and it holds only what NATS allows in a name.
fn consumer_name(node: &str, bridge: &Bridge) -> String {
    let plain = node.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    format!("postroad_{plain}_{:08x}", identity(node, bridge))
}

async fn run(
    bridge: Bridge,
    node: String,
    lobby: Lobby,
    gauge: Arc<Gauge>,
    stop: watch::Receiver<()>,
) {
    let (most, endpoint) = (bridge.in_flight, bridge.endpoint.clone());
    let queue = Queue::new(lobby, &bridge.queue, most);
    match bridge.direction {
        Direction::Out => {
            let signature = format!("{:08x}", identity(&node, &bridge));
            carry(queue, Stream::new(endpoint, signature), most, &gauge, stop).await
        }
        Direction::In => {
            let name = bridge.consumer.clone().unwrap_or_else(|| consumer_name(&node, &bridge));
            carry(Consumer { endpoint, name, most, puller: None }, queue, most, &gauge, stop).await
        }
    }
}

/// Starts the bridges, which begin once they know the node's name. When `stop` comes they stop
/// first, so that what NATS has taken is acknowledged and a restart repeats none of it.
pub(crate) fn start(
    config: &Config,
    lobby: Lobby,
    stop: oneshot::Receiver<()>,
) -> io::Result<Started> {
    let (namer, mut name) = watch::channel(String::new());
    if config.bridges.is_empty() {
        return Ok((Vec::new(), namer, stop));
    }
    let bridges: Vec<_> = config.bridges.iter().map(|it| it.clone().within(&config.dir)).collect();
    let gauges: Vec<_> = bridges.iter().map(gauge).collect();
    let all: Vec<_> = bridges.into_iter().zip(gauges.clone()).collect();
    let ((running, mut stopping), (end, ended)) = (watch::channel(()), oneshot::channel::<()>());
    let work = move || async move {
        let Ok(name) = name.wait_for(|it| !it.is_empty()).await.map(|it| it.clone()) else {
            return;
        };
        let tasks = LocalSet::new();
        for (bridge, gauge) in all {
            tasks.spawn_local(run(bridge, name.clone(), lobby.clone(), gauge, stopping.clone()));
        }
        let _ = tasks.run_until(stopping.changed()).await;
        let _ = tokio::time::timeout(STOP_PATIENCE, tasks).await;
        drop(end);
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let thread = std::thread::Builder::new().name("postroad-bridges".into());
    thread.spawn(move || runtime.block_on(work()))?;
    // On the node's runtime, so that the bridges also stop if the node ends by itself.
    tokio::spawn(async move { drop((stop.await, running)) });
    Ok((gauges, namer, ended))
}
