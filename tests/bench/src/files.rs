//! A file's bytes on the wire, between two real nodes that are paired.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::spawn;
use std::time::Duration;

use anyhow::{Context, Result};
use postroad_client::{Client, FileReceiveOptions, FileSendOptions, QueueSettings};

use crate::{node, verdict};

const FILE_BYTES: usize = 60_000_000;
const RATIO_MAX: f64 = 1.03;

fn relay(mut from: TcpStream, mut to: TcpStream, carried: Arc<AtomicU64>) {
    spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            carried.fetch_add(length as u64, Ordering::Relaxed);
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
    });
}

/// Returns where to dial, and the count of the bytes that cross in either direction.
fn meter(far: String) -> Result<(String, Arc<AtomicU64>)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    let carried = Arc::<AtomicU64>::default();
    let count = carried.clone();
    spawn(move || {
        listener.incoming().try_for_each(|near| {
            let near = near?;
            let far = TcpStream::connect(&far)?;
            relay(near.try_clone()?, far.try_clone()?, count.clone());
            relay(far, near, count.clone());
            std::io::Result::Ok(())
        })
    });
    Ok((address, carried))
}

pub async fn run() -> Result<bool> {
    let binary = node::build()?;
    let scratch = node::scratch()?;
    let start = |name| node::serve(&binary, &scratch.path().join(name), &["--name", name]);
    let (_hub, hub_address) = start("HQ.HUB")?;
    let (_well, well_address) = start("FIELD.WELL7")?;
    let mut hub = Client::connect(&hub_address).await?;
    let mut well = Client::connect(&well_address).await?;
    let (via, carried) = meter(hub_address)?;
    well.create_queue("firmware", &QueueSettings::default()).await?;
    well.join(&hub.invite("FIELD.WELL7", &via, None).await?, Duration::from_secs(30)).await?;

    let path = scratch.path().join("firmware.bin");
    let mut contents = vec![0; FILE_BYTES];
    fastrand::Rng::with_seed(1).fill(&mut contents);
    std::fs::write(&path, contents)?;
    hub.send_file("FIELD.WELL7/firmware", &path, &FileSendOptions::default(), |_| {}).await?;
    let mut options = FileReceiveOptions::default();
    options.wait = Some(Duration::from_secs(60));
    let into = scratch.path().join("into");
    well.receive_file("firmware", &into, &options, |_| {}).await?.context("no file arrived")?;

    let bytes = carried.load(Ordering::Relaxed);
    let ratio = bytes as f64 / FILE_BYTES as f64;
    let is_met = ratio <= RATIO_MAX;
    println!("A file's bytes on the wire, both ways and encrypted: {bytes} for {FILE_BYTES}.");
    println!("The ratio: {ratio:.4}, target at most {RATIO_MAX} {}", verdict(is_met));
    Ok(is_met)
}
