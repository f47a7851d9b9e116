//! Postroad's benchmarks: `postroad-bench [NAME]... [FOLDER]`. With no name it runs all, but for
//! `size` if there is no folder of measurement files.
//!
//! Each prints Postroad beside a peer from the same run, and the exit status says whether every
//! target was met. `docs/benchmarks.md` gives the method.

mod beside;
mod bridges;
mod directory;
mod figures;
mod files;
mod flash;
mod forward;
mod history;
mod links;
mod many;
mod memory;
mod mqtt;
mod node;
mod peers;
mod postgres;
mod queues;
mod race;
#[path = "../../system/servers.rs"]
mod servers;
mod stomp;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};

const NAMES: [&str; 22] = [
    "race",
    "beside",
    "links",
    "file",
    "express",
    "forward",
    "many",
    "stomp",
    "mqtt",
    "postgres",
    "nats",
    "queues",
    "sparse",
    "memory",
    "flash",
    "import",
    "metered",
    "size",
    "blocks",
    "questions",
    "points",
    "directory",
];
/// The size of every message.
const BODY_BYTES: usize = 256;
/// Unless a benchmark says otherwise.
const IN_FLIGHT: usize = 1000;

/// A body that has no line ending in it.
fn body() -> [u8; BODY_BYTES] {
    std::array::from_fn(|at| b'a' + (at * 7 % 26) as u8)
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

fn main() -> Result<ExitCode> {
    let mut names: Vec<String> = std::env::args().skip(1).collect();
    let folder = names.pop_if(|last| !NAMES.contains(&last.as_str()) && Path::new(last).is_dir());
    let folder = folder.as_deref().map(Path::new);
    if names.is_empty() {
        names = NAMES.map(String::from).into();
        names.retain(|name| !["size", "blocks"].contains(&name.as_str()) || folder.is_some());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut met = true;
    for name in names {
        met &= match name.as_str() {
            "race" => race::run(&runtime)?,
            "beside" => runtime.block_on(beside::run())?,
            "links" => runtime.block_on(links::run())?,
            "file" => runtime.block_on(files::run())?,
            "express" => runtime.block_on(queues::express())?,
            "queues" => runtime.block_on(queues::interleaved())?,
            "sparse" => runtime.block_on(queues::sparse())?,
            "memory" => runtime.block_on(memory::run())?,
            "flash" => flash::run()?,
            "forward" => runtime.block_on(forward::run())?,
            "many" => runtime.block_on(many::run())?,
            "stomp" => runtime.block_on(stomp::run())?,
            "mqtt" => mqtt::run()?,
            "postgres" => runtime.block_on(postgres::run())?,
            "nats" => runtime.block_on(bridges::run())?,
            "directory" => directory::run(),
            "import" => runtime.block_on(history::import())?,
            "blocks" => runtime.block_on(history::blocks::run(folder))?,
            "questions" => runtime.block_on(history::asking::questions())?,
            "points" => runtime.block_on(history::asking::points())?,
            "metered" => history::metered::run()?,
            "size" => runtime.block_on(history::size::run(folder))?,
            _ => {
                bail!("there is no benchmark or folder '{name}'; choose from {}", NAMES.join(", "))
            }
        };
        println!();
    }
    Ok(if met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
