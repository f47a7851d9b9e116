//! The commands that read a node's folder, and never change it.

mod history;
pub mod inspect;
pub mod salvage;
pub mod verify;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use postroad_core::{Audit, Memory, SegmentId, Storage};
use postroad_desktop::backup_folder::BackupFolder;
use postroad_std::{HeapMemory, Limits, Preview, SystemClock};

#[derive(Args)]
pub struct Target {
    /// The node's folder
    dir: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// A folder, and what it takes to recover it in memory.
struct Opened {
    storage: Preview,
    memory: HeapMemory,
    clock: SystemClock,
}

impl Target {
    fn open(&self) -> Result<Opened> {
        let dir = self.dir.display();
        if BackupFolder(&self.dir).has_committed_update() {
            eprintln!(
                "warning: {dir} is a backup whose update has not ended, so its Storage may mix two \
                 moments; `restore` reads it rightly, and the next `backup --update` puts it in order"
            );
        }
        ensure!(
            self.dir.join("Storage").is_dir(),
            "{dir} is not a node's folder: it has no Storage in it"
        );
        let storage = Preview::open(&self.dir)?;
        let mut limits = Limits::default();
        ensure!(
            storage.segments().next().is_some(),
            "{dir} is not a node's folder: its Storage is empty"
        );
        limits.express = 0;
        let memory = HeapMemory::new(&limits, &storage.geometry(), 0);
        Ok(Opened { storage, memory, clock: SystemClock::new(true) })
    }

    fn open_stopped(&self) -> Result<Opened> {
        let opened = self.open()?;
        ensure!(
            !opened.storage.is_in_use(),
            "a node is running on {}; stop it, or use a copy from `postroad backup`",
            self.dir.display()
        );
        Ok(opened)
    }
}

impl Opened {
    fn parts(&mut self) -> (&mut Preview, &SystemClock, Memory<'_>) {
        (&mut self.storage, &self.clock, self.memory.lend())
    }

    /// Opens an audit of the store, and returns it with the segments as they were before recovery.
    fn audit(&mut self) -> Result<(Audit<'_>, Vec<SegmentId>)> {
        let (storage, clock, memory) = self.parts();
        let segments = storage.segments().collect();
        Ok((Audit::open(storage, clock, memory).context("cannot read the store")?, segments))
    }
}

/// Each queue that should hold messages, and how many.
fn queues(audit: &Audit) -> Vec<(u32, u64)> {
    std::iter::successors(audit.next_queue(0), |(last, _)| audit.next_queue(*last)).collect()
}
