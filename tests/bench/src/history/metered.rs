//! A month's bytes on a metered link, from real nodes in the simulator.

use anyhow::{Result, ensure};
use postroad_core::WallTime;
use postroad_core::history::{Forward, RecordOptions};
use postroad_sim::World;
use postroad_sql::Owned;
use postroad_std::Limits;

use super::{Pad, START_SECONDS, gzipped};

const SCAN_MS: u64 = 10_000;
const STEP_MS: u64 = 100;
const SIMULATED_MS: u64 = 6 * 3_600_000;
const MONTH_MS: u64 = 30 * 86_400_000;
/// IPv4 and TCP with timestamps, and what a cellular link takes of the rest in one packet.
const HEADER_BYTES: u64 = 52;
const SEGMENT_BYTES: u64 = 1348;
const KEEP_ALIVES_MS: [u32; 2] = [10_000, 1_800_000];

/// The headers of what is written at once. An answer carries TCP's own acknowledgement, and then
/// needs one itself. So does every second segment of a long write.
fn header_bytes(bytes: u64, is_answer: bool) -> u64 {
    let segments = bytes.div_ceil(SEGMENT_BYTES);
    HEADER_BYTES * (segments + segments / 2 + u64::from(is_answer && bytes > 0))
}

fn monthly_megabytes(bytes: u64) -> f64 {
    (bytes * MONTH_MS / SIMULATED_MS) as f64 / 1e6
}

/// The bytes in both directions, with their headers. With no interval nothing is recorded.
fn simulate(interval_ms: Option<u64>, keep_alive_ms: u32) -> Result<u64> {
    let mut world = World::chain(1, &["FIELD.WELL7", "HQ.HUB"]);
    let mut pad = Pad::new();
    world.give_keys(1);
    world.machines[1].start()?;
    let mut forward = Forward::default();
    forward.to = "HQ.HUB".parse()?;
    forward.interval_ms = interval_ms;
    let well = &mut world.machines[0];
    well.forward = vec![forward];
    well.limits = Limits::default();
    well.limits.express = 0;
    well.set_wall(WallTime::Trusted(START_SECONDS as u64 * 1000));
    well.start()?;
    world.wires[0].options.keep_alive_ms = keep_alive_ms;
    let mut total = 0;
    // The last step's message is allowed to arrive.
    for now in (0..SIMULATED_MS + 10 * STEP_MS).step_by(STEP_MS as usize) {
        if interval_ms.is_some() && now % SCAN_MS == 0 && now < SIMULATED_MS {
            let scan = pad.scan(now as i64 / 1000);
            world.machines[0].commit(|node| node.record(&scan, &RecordOptions::default()))?;
        }
        let before = world.wires[0].transmitted;
        world.step(STEP_MS);
        for (side, before) in before.into_iter().enumerate() {
            let bytes = world.wires[0].transmitted[side] - before;
            total += bytes + header_bytes(bytes, side == 1);
        }
    }
    let hub = "HQ.HUB".parse()?;
    let status = world.machines[0].with(|node| node.retry(|node| node.history_status(&hub)))?;
    ensure!(status.pending + status.messages == 0, "some samples were not delivered");
    Ok(total)
}

/// Measures the same batches as gzipped line protocol, each with only a one-byte answer.
fn peer(interval_ms: u64) -> Result<u64> {
    let mut pad = Pad::new();
    let mut total = 0;
    let scans = interval_ms.div_ceil(SCAN_MS);
    for first in (0..SIMULATED_MS / SCAN_MS).step_by(scans as usize) {
        let mut batch = Vec::new();
        for scan in first..first + scans {
            let samples = pad.scan((scan * SCAN_MS / 1000) as i64);
            batch.extend(samples.iter().map(|sample| Owned::new(sample, None)));
        }
        let bytes = gzipped(&batch.iter().map(Owned::sample).collect::<Vec<_>>())? as u64;
        total += bytes + header_bytes(bytes, false) + 1 + header_bytes(1, true);
    }
    Ok(total)
}

pub fn run() -> Result<bool> {
    println!("Megabytes in 30 days, both ways, encrypted, with TCP/IP headers estimated.");
    println!(
        "{:32}{:>16}{:>16}{:>22}",
        "", "KEEP_ALIVE=10s", "KEEP_ALIVE=30m", "gzipped line protocol"
    );
    let rows = [("idle", None), ("5s", Some(5000)), ("1m", Some(60_000)), ("15m", Some(900_000))];
    for (name, interval_ms) in rows {
        let [often, seldom] =
            KEEP_ALIVES_MS.map(|ms| simulate(interval_ms, ms).map(monthly_megabytes));
        let theirs = interval_ms.map(peer).transpose()?.map(monthly_megabytes);
        let theirs = theirs.map_or(String::new(), |megabytes| format!("{megabytes:.2}"));
        let name =
            interval_ms.map_or(name.to_owned(), |_| format!("20 points each 10 s, sent {name}"));
        println!("{name:32}{:>16.2}{:>16.2}{theirs:>22}", often?, seldom?);
    }
    Ok(true)
}
