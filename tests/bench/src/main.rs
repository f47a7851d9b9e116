//! Postroad's benchmarks: `postroad-bench [speed|express|queues|sparse|memory|flash]...`, or all of them.
//!
//! Each prints Postroad beside a peer from the same run, and the exit status says whether every
//! target was met. `docs/benchmarks.md` gives the method.

mod flash;
mod mosquitto;
mod node;
mod queues;
mod redis;
mod speed;

use std::process::ExitCode;

use anyhow::{Result, bail};

/// The size of every message.
const BODY_BYTES: usize = 256;

/// A body that has no line ending in it.
fn body() -> [u8; BODY_BYTES] {
    std::array::from_fn(|at| b'a' + (at * 7 % 26) as u8)
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

fn main() -> Result<ExitCode> {
    let mut names: Vec<String> = std::env::args().skip(1).collect();
    if names.is_empty() {
        names =
            ["speed", "express", "queues", "sparse", "memory", "flash"].map(String::from).into();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut met = true;
    for name in names {
        met &= match name.as_str() {
            "speed" => runtime.block_on(speed::speed())?,
            "express" => runtime.block_on(queues::express())?,
            "queues" => runtime.block_on(queues::interleaved())?,
            "sparse" => runtime.block_on(queues::sparse())?,
            "memory" => runtime.block_on(speed::memory())?,
            "flash" => flash::run()?,
            _ => bail!(
                "there is no benchmark '{name}'; choose speed, express, queues, sparse, memory or flash"
            ),
        };
        println!();
    }
    Ok(if met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
