//! Keeping the sites' last reports in a file, so that a hub which restarts still knows how the
//! sites that are down last were. The file is only a memory: each site reports again when it connects.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use postroad_broker::fleet::{SavedSite, Sites};
use postroad_protocol::{SITES_FILE, milliseconds};
use postroad_std::write_private;
use serde::{Deserialize, Serialize};

/// A change is written this much later, with any that follow it.
const DELAY: Duration = Duration::from_secs(2);
/// The least time between writes, which spares a gateway's flash.
const PAUSE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Contents {
    saved: SystemTime,
    sites: Vec<SavedSite>,
}

pub(crate) struct SiteFile {
    path: PathBuf,
    /// The sites' count of changes when they were last written.
    changes_saved: u32,
    due: Option<Instant>,
    rested_at: Instant,
    /// The last write, which has a thread of its own so that its sync holds up no client.
    writing: Option<JoinHandle<()>>,
}

fn read(path: &Path) -> std::io::Result<Contents> {
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}

fn write(path: &Path, contents: &Contents) {
    let bytes = serde_json::to_vec(contents).expect("reports are plain data");
    if let Err(error) = write_private(path, &bytes) {
        tracing::warn!("cannot write {}: {error}", path.display());
    }
}

impl SiteFile {
    /// Gives `sites` what the file in a node's folder holds.
    pub fn load(dir: &Path, sites: &mut Sites, now: Instant) -> Self {
        let path = dir.join(SITES_FILE);
        match read(&path) {
            Ok(contents) => {
                sites.load(
                    contents.sites,
                    milliseconds(contents.saved.elapsed().unwrap_or_default()),
                    now,
                );
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => tracing::warn!(
                "cannot read {}: {error}; each site reports again when it connects",
                path.display()
            ),
        }
        Self { path, changes_saved: sites.changes(), due: None, rested_at: now, writing: None }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due
    }

    /// Begins a write, if one is due.
    pub fn keep_up(&mut self, sites: &Sites, now: Instant) {
        if sites.changes() == self.changes_saved {
            return;
        }
        if now < *self.due.get_or_insert(self.rested_at.max(now + DELAY)) {
            return;
        }
        self.due = None;
        self.rested_at = now + PAUSE;
        if self.writing.as_ref().is_some_and(|thread| !thread.is_finished()) {
            self.due = Some(self.rested_at);
            return;
        }
        let contents = self.take_contents(sites, now);
        let path = self.path.clone();
        match std::thread::Builder::new().spawn(move || write(&path, &contents)) {
            Ok(thread) => self.writing = Some(thread),
            Err(error) => tracing::warn!("cannot write {}: {error}", self.path.display()),
        }
    }

    /// Writes the sites as they are when the node stops.
    pub fn finish(&mut self, sites: &Sites, now: Instant) {
        self.wait();
        if sites.changes() != self.changes_saved || sites.names().next().is_some() {
            let contents = self.take_contents(sites, now);
            write(&self.path, &contents);
        }
    }

    fn take_contents(&mut self, sites: &Sites, now: Instant) -> Contents {
        self.changes_saved = sites.changes();
        Contents { saved: SystemTime::now(), sites: sites.save(now) }
    }

    fn wait(&mut self) {
        if let Some(thread) = self.writing.take() {
            // A thread that has panicked has said why.
            let _ = thread.join();
        }
    }
}

/// The folder is not given up while it is being written.
impl Drop for SiteFile {
    fn drop(&mut self) {
        self.wait();
    }
}
