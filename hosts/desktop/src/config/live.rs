//! The settings of a running node, and the one way in which they change.
//!
//! A change is checked in full, then stored, and only then takes the place of the settings before
//! it. So a change that is refused leaves no trace. The reactor hands the new settings to the node
//! and its other parts before it commits, and so before any reply is written.

use std::cell::{Cell, RefCell, RefMut};
use std::io;
use std::rc::Rc;

use postroad_broker::RequestError;
use postroad_broker::fleet::Terms;
use postroad_core::{Error, Node};
use postroad_protocol::{ConfigChanges, ConfigInfo, ErrorKind, SettingChange};
use tokio::sync::watch;

use super::given::Given;
use super::key::Key;
use super::overrides::{Overrides, expand};
use super::revision::Revision;
use super::settings::Scope;
use super::undo::Undo;
use super::{Config, ConfigError};
use crate::tls::Certificate;

pub(crate) struct LiveConfig {
    revision: RefCell<Revision>,
    certificate: watch::Sender<Certificate>,
    undo: RefCell<Undo>,
    /// The last reload found fault with the files, so the node may not start with them either.
    has_refused_files: Cell<bool>,
}

const REFUSED_FILES: &str = "the last reload was refused, so the node may not start again with its \
                             files as they are; `postroad config reload` says why";

/// What is asked of a node's settings.
struct Proposal {
    given: Given,
    overrides: Overrides,
    /// The certificate is read again even if its files keep their names.
    rereads_certificate: bool,
}

/// Settings that the node can take, with the certificate if that has been read again.
struct Checked {
    next: Revision,
    certificate: Option<Certificate>,
}

fn unchanged(cause: impl std::fmt::Display) -> RequestError {
    RequestError::invalid(format!("{cause}; nothing has changed"))
}

/// The ids of the keys that changes concern.
fn ids_of(changes: &[SettingChange]) -> Result<Vec<String>, ConfigError> {
    let mut ids = Vec::new();
    for SettingChange { key, value, .. } in changes {
        match value {
            Some(value) => ids.extend(expand(key, value)?.iter().map(|one| one.key.id())),
            None => ids.push(Key::parse(key)?.id()),
        }
    }
    Ok(ids)
}

impl LiveConfig {
    pub fn new(revision: Revision, certificate: Certificate, undo: Undo) -> Self {
        for (_, note) in revision.hidden_values() {
            tracing::warn!("{note}");
        }
        Self {
            revision: RefCell::new(revision),
            certificate: watch::Sender::new(certificate),
            undo: RefCell::new(undo),
            has_refused_files: Cell::new(false),
        }
    }

    /// The settings that are in force. Each change gives another `Rc`.
    pub fn current(&self) -> Rc<Config> {
        self.revision.borrow().config.clone()
    }

    /// The certificate that is in force, now and later, for any thread.
    pub fn certificate(&self) -> watch::Receiver<Certificate> {
        self.certificate.subscribe()
    }

    /// The way back from the changes of other nodes.
    pub fn undo(&self) -> RefMut<'_, Undo> {
        self.undo.borrow_mut()
    }

    pub fn describe(&self) -> ConfigInfo {
        let mut info = self.revision.borrow().describe();
        info.notes = self.undo().notes();
        info.notes.extend(self.has_refused_files.get().then(|| REFUSED_FILES.to_owned()));
        info
    }

    /// The changes that were asked for and are not in force, for the health check.
    pub fn warnings(&self) -> Vec<String> {
        let refusal = self.has_refused_files.get().then_some(REFUSED_FILES);
        self.undo().warning().into_iter().chain(refusal).map(str::to_owned).collect()
    }

    /// Makes all of these changes durably, or none. If another node asks, there are `terms`.
    pub fn set(
        &self,
        node: &mut Node,
        changes: &[SettingChange],
        terms: Option<Terms>,
    ) -> Result<ConfigChanges, RequestError> {
        if terms.is_some() {
            check_remote(changes)?;
        }
        let ids = ids_of(changes).map_err(unchanged)?;
        let given = self.revision.borrow().given.clone();
        let mut overrides = self.revision.borrow().overrides.clone();
        let notes = overrides.change(changes, &given).map_err(unchanged)?;
        let rereads_certificate = ids.iter().any(|id| id == "tls_cert" || id == "tls_key");

        let checked = self.check(node, Proposal { given, overrides, rereads_certificate })?;
        if terms.is_some() {
            check_remote_timers(&self.current(), &checked.next.config)?;
        }
        let trial = self.store(&checked.next, terms)?;
        let mut outcome = self.adopt(node, checked);
        outcome.notes.extend(notes.into_iter().chain(trial));
        self.note_hidden(&mut outcome, |id| ids.contains(id));
        Ok(outcome)
    }

    /// Reads the configuration file and the certificate again. If another node asks, there are `terms`.
    pub fn reload(
        &self,
        node: &mut Node,
        terms: Option<Terms>,
    ) -> Result<ConfigChanges, RequestError> {
        let checked = self.check_files(node);
        self.has_refused_files.set(checked.is_err());
        let checked = checked?;
        let files: Vec<_> =
            checked.next.given.files().map(|path| path.display().to_string()).collect();
        if terms.is_none() {
            self.undo().keep_files();
        }
        let trial = self.store(&checked.next, terms)?;
        let mut outcome = self.adopt(node, checked);
        outcome.notes.extend(trial);
        if files.is_empty() {
            let note = "the node has no configuration file, so only its certificate was read again";
            outcome.notes.push(note.to_owned());
            tracing::info!("{note}");
        } else {
            tracing::info!(
                "read {} again; changes: {}",
                files.join(" and "),
                outcome.changed.len()
            );
        }
        self.note_hidden(&mut outcome, |_| true);
        Ok(outcome)
    }

    /// Goes back to the settings from before the change that is on trial.
    pub fn undo_trial(&self, node: &mut Node) {
        let before = self.undo().before_trial(&self.revision.borrow());
        let Some(overrides) = before else { return };
        let given = self.revision.borrow().given.clone();
        match self.check(node, Proposal { given, overrides, rereads_certificate: false }) {
            Ok(checked) => {
                self.undo().give_up([&self.revision.borrow(), &checked.next]);
                self.adopt(node, checked);
            }
            Err(error) => {
                let cause = error.into_refusal(|_| None).message;
                self.undo().tell(format!("cannot undo the change that is on trial: {cause}"));
            }
        }
    }

    /// Tells of the stored values that hide others, for the keys whose ids are wanted.
    fn note_hidden(&self, outcome: &mut ConfigChanges, is_wanted: impl Fn(&String) -> bool) {
        for (id, note) in self.revision.borrow().hidden_values() {
            if is_wanted(&id) {
                tracing::warn!("{note}");
                outcome.notes.push(note);
            }
        }
    }

    fn check(&self, node: &mut Node, proposal: Proposal) -> Result<Checked, RequestError> {
        let Proposal { given, overrides, rereads_certificate } = proposal;
        let present = self.revision.borrow();
        let (next, after_restart) = present.next(given, overrides).map_err(unchanged)?;
        check_for_node(&after_restart, &present.config, node).map_err(unchanged)?;
        let mut certificate = None;
        if rereads_certificate || next.config.tls_files() != present.config.tls_files() {
            certificate = Some(next.config.certificate().map_err(unchanged)?);
        }
        Ok(Checked { next, certificate })
    }

    fn check_files(&self, node: &mut Node) -> Result<Checked, RequestError> {
        let given = self.revision.borrow().given.with_files_read_again().map_err(unchanged)?;
        let overrides = self.revision.borrow().overrides.clone();
        self.check(node, Proposal { given, overrides, rereads_certificate: true })
    }

    /// Makes the `next` settings last. Returns a note if that puts them on trial.
    fn store(&self, next: &Revision, terms: Option<Terms>) -> Result<Option<String>, RequestError> {
        let present = &*self.revision.borrow();
        let write = || write_overrides(next, present);
        let stored = match terms {
            Some(terms) => self.undo().guard(terms, [present, next], write),
            None => write().map(|()| None),
        };
        stored.map_err(|error| {
            let cause = format!(
                "cannot write in {}: {error}; nothing has changed. A reload at the node writes \
                 nothing, so the configuration file can still make this change",
                present.config.dir.display()
            );
            RequestError::refused(ErrorKind::Other, cause)
        })
    }

    fn adopt(&self, node: &mut Node, Checked { next, certificate }: Checked) -> ConfigChanges {
        let mut present = self.revision.borrow_mut();
        let mut outcome = next.changes_since(&present);
        for name in next.redeclared_queues(&present) {
            if name.parse().is_ok_and(|address| node.queue_number(&address).is_ok()) {
                let advice = "so it is left as it is; change it with `postroad queue set`";
                outcome.notes.push(format!("the queue {name} exists, {advice}"));
            }
        }
        if let Some(certificate) = certificate {
            let old = self.certificate.send_replace(certificate);
            if !old.has_same_chain(&self.certificate.borrow()) {
                let [path, _] = next.config.tls_files();
                let path = path.display();
                outcome.notes.push(format!("new connections are given the certificate in {path}"));
            }
        }
        *present = next;
        for change in &outcome.changed {
            tracing::info!("{change}");
        }
        for note in &outcome.notes {
            tracing::info!("{note}");
        }
        outcome
    }
}

/// Refuses changes that another node may not make, whatever its permissions.
fn check_remote(changes: &[SettingChange]) -> Result<(), RequestError> {
    for SettingChange { key, value, .. } in changes {
        // A key that is not known is refused when the change is made.
        let Ok(key) = Key::parse(key) else { continue };
        let cause = if key.scope() == Scope::Local {
            format!("{key} is never remote; it can be changed only at the node itself")
        } else if value.as_ref().is_some_and(|value| key.names_device(value)) {
            format!("{key}: a serial port can be given only at the node itself")
        } else {
            continue;
        };
        return Err(RequestError::LacksPermission(cause));
    }
    Ok(())
}

/// Refuses to let another node raise a timer so far that one outage would lose the node for long.
fn check_remote_timers(present: &Config, next: &Config) -> Result<(), RequestError> {
    const REMOTE_MS_MAX: u32 = 3_600_000;
    let timers = [
        ("KEEP_ALIVE", present.keep_alive_ms, next.keep_alive_ms),
        ("LINK_TIMEOUT", present.link_timeout_ms, next.link_timeout_ms),
        ("RECONNECT_MAX", present.reconnect_ms_max, next.reconnect_ms_max),
    ];
    match timers.into_iter().find(|(_, old_ms, new_ms)| *new_ms > REMOTE_MS_MAX.max(*old_ms)) {
        Some((key, ..)) => Err(RequestError::LacksPermission(format!(
            "{key} can be raised above an hour only at the node itself"
        ))),
        None => Ok(()),
    }
}

/// Writes the overrides of the `next` revision to the node's folder, unless those are there.
fn write_overrides(next: &Revision, present: &Revision) -> io::Result<()> {
    if next.overrides == present.overrides {
        return Ok(());
    }
    let dir = &present.config.dir;
    next.overrides.write(dir).inspect_err(|_| {
        // The new file is in place if only the folder's sync failed.
        if Overrides::read(dir).is_ok_and(|stored| stored == next.overrides)
            && let Err(error) = present.overrides.write(dir)
        {
            tracing::error!("a change that was refused may be in force after a restart: {error}");
        }
    })
}

/// Checks that the node could take settings, and could start with them.
fn check_for_node(config: &Config, present: &Config, node: &mut Node) -> Result<(), String> {
    config.check_database()?;
    let destinations = config.history.destinations();
    node.check_config(&config.for_core(&destinations)).map_err(|error| match error {
        Error::OtherName => {
            format!("name: this node has met a peer as {}, so it keeps that name", node.name())
        }
        error => format!("the node cannot take these settings: {error}"),
    })?;
    if config.access.key_file != present.access.key_file {
        config.private_key()?;
    }
    let limits = config.limits();
    if config.peers.len() > limits.peers {
        return Err(format!("a node can have at most {} peers", limits.peers));
    }
    let queues = std::iter::successors(node.next_queue(0), |last| node.next_queue(*last)).count();
    let missing = config.queues.iter().filter(|queue| !queue.exists(node)).count();
    if missing > 0 && queues + missing > limits.queues {
        return Err(format!("a node can have at most {} queues", limits.queues));
    }
    Ok(())
}

#[cfg(test)]
mod tests;
