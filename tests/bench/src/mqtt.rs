//! MQTT beside Mosquitto, both driven by the same raw client. Postroad syncs, and Mosquitto keeps nothing.

use std::io::BufReader;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::figures::{ROUNDS, compare, judge};
use crate::peers::mqtt::{self, MqttServer, TOPIC};
use crate::peers::{Queue, mosquitto};
use crate::{IN_FLIGHT, node};

/// An unoptimised build only shows that the benchmark runs.
const SCALE: usize = if cfg!(debug_assertions) { 1 } else { 20 };
const PUBLICATIONS: usize = 10_000 * SCALE;
const SESSIONS: usize = 100;
const FANNED_OUT: usize = 500 * SCALE;
/// The publisher has few in flight here, since each becomes a hundred.
const FAN_IN_FLIGHT: usize = 100;
const IDLE_CLIENTS: usize = 500 * SCALE;
const IDLE_KIB_MAX: f64 = 20.0;

type Start = fn(&Path) -> Result<MqttServer>;
const SERVERS: [Start; 2] = [start_postroad, mosquitto::start];

fn start_postroad(folder: &Path) -> Result<MqttServer> {
    let address = node::free_address()?;
    let (process, _) = node::serve(&node::build()?, folder, &["--mqtt", &address.to_string()])?;
    MqttServer::new(process, address)
}

/// Measures each server in turn, new and in a new folder.
fn with_each(measure: fn(MqttServer) -> Result<f64>) -> Result<[f64; 2]> {
    let [ours, theirs] = SERVERS.map(|start| {
        let folder = node::scratch()?;
        measure(start(folder.path())?)
    });
    Ok([ours?, theirs?])
}

fn publications_a_second(server: MqttServer) -> Result<f64> {
    let mut server = server.with_absent_subscriber()?;
    let start = Instant::now();
    server.send(PUBLICATIONS, IN_FLIGHT)?;
    let seconds = start.elapsed().as_secs_f64();
    server.check_queued()?;
    Ok(PUBLICATIONS as f64 / seconds)
}

/// The time runs until every subscriber, all of them connected, has acknowledged every message.
fn deliveries_a_second(mut server: MqttServer) -> Result<f64> {
    let subscribe = |number| server.subscriber(&format!("subscriber{number}"), TOPIC);
    let subscribers = (0..SESSIONS).map(subscribe).collect::<Result<Vec<_>>>()?;
    let mut subscribers: Vec<_> = subscribers
        .into_iter()
        .map(|stream| (BufReader::with_capacity(1 << 17, stream), 0))
        .collect();
    let start = Instant::now();
    let taking = std::thread::spawn(move || {
        while !subscribers.is_empty() {
            for (stream, taken) in &mut subscribers {
                *taken += mqtt::take(stream)?;
            }
            subscribers.retain(|(_, taken)| *taken < FANNED_OUT);
        }
        anyhow::Ok(())
    });
    server.send(FANNED_OUT, FAN_IN_FLIGHT)?;
    taking.join().expect("the subscribers' thread does not panic")?;
    Ok((SESSIONS * FANNED_OUT) as f64 / start.elapsed().as_secs_f64())
}

/// Each client has a persistent session, and a subscription of its own. All that the server holds counts.
fn kib_for_each_idle_client(server: MqttServer) -> Result<f64> {
    let subscribe = |number| {
        server
            .subscriber(&format!("sensor{number}"), format!("commands/sensor{number}/#").as_bytes())
    };
    let _clients = (0..IDLE_CLIENTS).map(subscribe).collect::<Result<Vec<_>>>()?;
    std::thread::sleep(Duration::from_secs(1));
    Ok(node::resident_mib(&server.process.0)? * 1024.0 / IDLE_CLIENTS as f64)
}

pub fn run() -> Result<bool> {
    // The servers inherit this limit.
    postroad_std::claim_descriptors(IDLE_CLIENTS + 2000);
    let rounds = |measure| (0..ROUNDS).map(|_| with_each(measure)).collect::<Result<Vec<_>>>();
    println!("MQTT at QoS 1: Postroad, which syncs, to Mosquitto with no persistence.");
    let is_fast = compare(
        "Publications a second, pipelined",
        rounds(publications_a_second)?.into_iter(),
        3.0,
    );
    let name = format!("Deliveries a second to {SESSIONS} persistent sessions");
    let fans_out = compare(&name, rounds(deliveries_a_second)?.into_iter(), 1.0);
    let [ours, theirs] = with_each(kib_for_each_idle_client)?;
    let name = format!(
        "{IDLE_KIB_MAX} KiB, to {ours:.1} for each of {IDLE_CLIENTS} idle clients (Mosquitto {theirs:.1})"
    );
    Ok(is_fast & fans_out & judge(&name, IDLE_KIB_MAX / ours, 1.0))
}
