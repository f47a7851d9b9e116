//! How full two real nodes keep a slow link with a long round trip.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::Result;
use postroad_client::{Client, QueueSettings};

use crate::figures::judge;
use crate::race::send_to;
use crate::{BODY_BYTES, node};

const DELAY: Duration = Duration::from_millis(300);
const LENGTH: Duration = Duration::from_secs(60);
const PACKET_BYTES: usize = 1400;

/// Relays one direction: each packet waits its turn on the line, and then takes [`DELAY`].
fn relay(mut from: TcpStream, mut to: TcpStream, bits: u32, carried: Arc<AtomicU64>) {
    let (line, arrivals) = mpsc::channel::<(Instant, Vec<u8>)>();
    spawn(move || {
        let mut packet = [0; PACKET_BYTES];
        let mut free_at = Instant::now();
        while let Ok(length @ 1..) = from.read(&mut packet) {
            free_at = free_at.max(Instant::now()) + Duration::from_secs(8 * length as u64) / bits;
            let _ = line.send((free_at + DELAY, packet[..length].to_vec()));
        }
    });
    spawn(move || {
        arrivals.iter().try_for_each(|(due, packet)| {
            sleep(due - Instant::now());
            carried.fetch_add(packet.len() as u64, Ordering::Relaxed);
            to.write_all(&packet)
        })
    });
}

/// Returns where to dial, and the count of bytes that have reached `far`.
fn lay(far: String, bits: u32) -> Result<(String, Arc<AtomicU64>)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let carried = Arc::<AtomicU64>::default();
    let address = listener.local_addr()?.to_string();
    let count = carried.clone();
    spawn(move || {
        listener.incoming().try_for_each(|near| {
            let near = near?;
            let far = TcpStream::connect(&far)?;
            near.set_nodelay(true).and(far.set_nodelay(true))?;
            relay(near.try_clone()?, far.try_clone()?, bits, count.clone());
            relay(far, near, bits, Arc::default());
            std::io::Result::Ok(())
        })
    });
    Ok((address, carried))
}

/// The shares of the line that all bytes, and bodies alone, take from when the backlog is let go.
async fn fill(binary: &std::path::Path, bits: u32) -> Result<[f64; 2]> {
    let folders = (node::scratch()?, node::scratch()?);
    let (_hub, address) = node::serve(binary, folders.0.path(), &["--name", "HQ.HUB"])?;
    let (_well, well) = node::serve(binary, folders.1.path(), &["--name", "FIELD.WELL7"])?;
    let mut hub = Client::connect(&address).await?;
    let mut well = Client::connect(&well).await?;
    let (via, carried) = lay(address, bits)?;
    hub.create_queue("bench", &QueueSettings::default()).await?;
    well.join(&hub.invite("FIELD.WELL7", &via, None).await?, Duration::from_secs(30)).await?;
    well.pause_peer("HQ.HUB", true).await?;
    let capacity = f64::from(bits / 8) * LENGTH.as_secs_f64();
    send_to(&mut well, "HQ.HUB/bench", capacity as usize / BODY_BYTES).await?;
    well.pause_peer("HQ.HUB", false).await?;
    let before = carried.load(Ordering::Relaxed);
    tokio::time::sleep(LENGTH).await;
    let bytes = carried.load(Ordering::Relaxed) - before;
    Ok([bytes, hub.queue("bench").await?.bytes].map(|bytes| bytes as f64 / capacity))
}

pub async fn run() -> Result<bool> {
    let binary = node::build()?;
    let (slow, fast) = tokio::try_join!(fill(&binary, 64_000), fill(&binary, 10_000_000))?;
    println!("The share of a line that is used, with a round trip of 600 ms, over {LENGTH:?}.");
    let row = |name, [all, bodies]: [f64; 2]| {
        judge(&format!("{name} (bodies alone {bodies:.2})"), all, 0.9)
    };
    Ok(row("64 kbit/s", slow) & row("10 Mbit/s", fast))
}
