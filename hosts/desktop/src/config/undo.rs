//! The way back from those changes of other nodes that have yet to prove harmless, and its file.
//!
//! The file is written before the change is stored. A key is put back only if it still has the value
//! that the change gave it. So a change that was never stored is no harm, and a later one stays.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use postroad_broker::fleet::Terms;
use postroad_protocol::UNDO_FILE;
use postroad_std::{remove_durably, write_private};
use serde::{Deserialize, Serialize};

use super::edits::Edits;
use super::overrides::Overrides;
use super::revision::Revision;

/// For how long the status warns that a change was undone.
const WARNING_TIME: Duration = Duration::from_secs(3600);

/// Changes that may have cut the node off.
#[derive(Clone, Serialize, Deserialize)]
struct OnTrial {
    terms: Terms,
    edits: Edits,
    /// The stored values that would hide what a reload has changed.
    file_edits: Edits,
}

/// What the file holds.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    on_trial: Option<OnTrial>,
    /// Changes that wait for a restart, and that the node may not be able to start with.
    at_restart: Edits,
    /// The node has begun to mount its store with `at_restart`, and has not finished.
    is_starting: bool,
}

impl Record {
    fn read(path: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&std::fs::read(path)?)?)
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        if self.on_trial.is_none() && self.at_restart.is_empty() {
            return remove_durably(path);
        }
        write_private(path, &serde_json::to_vec_pretty(self)?)
    }
}

pub(crate) struct Undo {
    path: PathBuf,
    record: Record,
    /// How many changes have been put on trial since the node started.
    trials_begun: u32,
    /// When a change was last undone, and the words for that.
    undone: Option<(Instant, String)>,
}

/// Starting.
impl Undo {
    /// Reads a folder's file. One that cannot be read does not keep a node from starting.
    pub fn read(dir: &Path) -> Self {
        let path = dir.join(UNDO_FILE);
        let record = Record::read(&path).unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                let path = path.display();
                tracing::warn!("cannot read {path}: {error}; no remote change will be undone");
            }
            Record::default()
        });
        Self { path, record, trials_begun: 0, undone: None }
    }

    /// If the last start failed, takes back the changes that it was the first to have.
    pub fn recover_from_start(&mut self, overrides: &mut Overrides, dir: &Path) {
        if !self.record.is_starting {
            return;
        }
        let keys = overrides.revert(&self.record.at_restart);
        if !keys.is_empty() {
            let keys = keys.join(", ");
            self.tell(format!(
                "a remote change of {keys} was undone, since a start with it failed"
            ));
        }
        self.store_undone(overrides, dir, |record| {
            record.at_restart = Edits::default();
            record.is_starting = false;
        });
    }

    /// Notes that the node is about to mount its store, which a new setting may keep it from doing.
    pub fn begin_start(&mut self) {
        if !self.record.at_restart.is_empty() {
            self.record.is_starting = true;
            self.write_or_warn();
        }
    }

    /// Notes that the node has started.
    pub fn end_start(&mut self) {
        if std::mem::take(&mut self.record.is_starting) {
            self.record.at_restart = Edits::default();
            self.write_or_warn();
        }
    }
}

/// Trials.
impl Undo {
    /// Notes durably how to undo a change that another node has asked for, and then has `store` make
    /// it. Returns what the asker should know.
    pub(super) fn guard(
        &mut self,
        mut terms: Terms,
        [present, next]: [&Revision; 2],
        store: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<Option<String>> {
        let edits = present.overrides.edits_toward(&next.overrides);
        let is_on_trial = next.may_cut_off(present);
        let at_restart = edits.clone().at_restart();
        if !is_on_trial && at_restart.is_empty() {
            return store().map(|()| None);
        }
        let mut record = self.record.clone();
        record.at_restart.append(at_restart);
        if is_on_trial {
            let [old_ms, new_ms] = [present, next].map(|revision| revision.config.keep_alive_ms);
            let mut is_quieter = new_ms > old_ms;
            let mut all = Edits::default();
            let mut file_edits = Edits::default();
            if let Some(earlier) = record.on_trial.take() {
                is_quieter |= earlier.terms.silence.is_some();
                all = earlier.edits;
                file_edits = earlier.file_edits;
            }
            all.append(edits);
            for (key, edit) in next.file_edits_since(present).0 {
                file_edits.0.entry(key).or_insert(edit);
            }
            terms.silence = is_quieter.then(|| Duration::from_millis(new_ms.into()));
            record.on_trial = Some(OnTrial { terms, edits: all, file_edits });
        }
        record.write(&self.path).and_then(|()| store()).inspect_err(|_| self.write_or_warn())?;
        self.record = record;
        if !is_on_trial {
            return Ok(None);
        }
        self.trials_begun += 1;
        self.undone = None;
        Ok(self.describe_trial())
    }

    /// Notes that the node's own client has had the files read again, which no trial takes back.
    pub(super) fn keep_files(&mut self) {
        if let Some(trial) = &mut self.record.on_trial {
            trial.file_edits = Edits::default();
            self.write_or_warn();
        }
    }

    /// What the change that is on trial must prove, if there is one.
    pub fn terms(&self) -> Option<Terms> {
        self.record.on_trial.as_ref().map(|trial| trial.terms.clone())
    }

    /// How many changes have been put on trial since the node started.
    pub fn trials_begun(&self) -> u32 {
        self.trials_begun
    }

    /// Ends the trial, and keeps the change.
    pub fn keep(&mut self) {
        if let Some(OnTrial { terms, .. }) = self.record.on_trial.take() {
            tracing::info!("{} can still be reached, so its change is kept", terms.origin);
            self.write_or_warn();
        }
    }

    /// The stored values with which the node is as it was before the change that is on trial.
    pub(super) fn before_trial(&self, present: &Revision) -> Option<Overrides> {
        let OnTrial { edits, file_edits, .. } = self.record.on_trial.as_ref()?;
        let mut overrides = present.overrides.clone();
        overrides.revert(edits);
        overrides.revert(file_edits);
        Some(overrides)
    }

    /// Ends the trial, and stores the settings from before it. The node must take those even if they
    /// cannot be stored.
    pub(super) fn give_up(&mut self, [present, next]: [&Revision; 2]) {
        let Some(Terms { origin, patience, silence, .. }) = self.terms() else { return };
        let or_else =
            if silence.is_some() { ", or the link did not outlast a silence" } else { "" };
        let changed = next.changes_since(present).changed;
        let keys: Vec<_> = changed.into_iter().map(|change| change.key).collect();
        if !keys.is_empty() {
            self.tell(format!(
                "a change of {} by {origin} was undone, since {origin} could not be reached for {} s{or_else}",
                keys.join(", "),
                patience.as_secs()
            ));
        }
        self.store_undone(&next.overrides, &present.config.dir, |record| {
            record.on_trial = None;
            record.at_restart.append(present.overrides.edits_toward(&next.overrides).at_restart());
        });
    }

    fn describe_trial(&self) -> Option<String> {
        let Terms { origin, patience, silence, .. } = self.terms()?;
        let and_then =
            silence.map(|silence| format!(", and the link then lasts for {} s", silence.as_secs()));
        Some(format!(
            "a change by {origin} is on trial, and is undone unless {origin} can be reached within {} s{}",
            patience.as_secs(),
            and_then.unwrap_or_default()
        ))
    }

    /// What is on trial, and what was last undone.
    pub(super) fn notes(&self) -> Vec<String> {
        let undone = self.undone.iter().map(|(_, words)| words.clone());
        undone.chain(self.describe_trial()).collect()
    }

    /// That a change was undone, if that was lately.
    pub fn warning(&self) -> Option<&str> {
        let (at, words) = self.undone.as_ref()?;
        (at.elapsed() < WARNING_TIME).then_some(words)
    }

    /// Logs what has become of a change, and warns of that for a while.
    pub(super) fn tell(&mut self, words: String) {
        tracing::warn!("{words}");
        self.undone = Some((Instant::now(), words));
    }

    /// Stores overrides that lack a change, and has `forget` drop that from the record. If they
    /// cannot be stored the file stays, so that the next start undoes the change again.
    fn store_undone(
        &mut self,
        overrides: &Overrides,
        dir: &Path,
        forget: impl FnOnce(&mut Record),
    ) {
        forget(&mut self.record);
        match overrides.write(dir) {
            Ok(()) => self.write_or_warn(),
            Err(error) => tracing::warn!("cannot store that a change was undone: {error}"),
        }
    }

    /// Writes the file where the node can go on without that. At worst, a trial is held again.
    fn write_or_warn(&self) {
        if let Err(error) = self.record.write(&self.path) {
            tracing::warn!("cannot write {}: {error}", self.path.display());
        }
    }
}
