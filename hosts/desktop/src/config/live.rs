//! The settings of a running node, and the one way in which they change.
//!
//! A change is checked in full, then stored, and only then takes the place of the settings before
//! it. So a change that is refused leaves no trace. The reactor hands the new settings to the node
//! and its other parts before it commits, and so before any reply is written.

use std::cell::RefCell;
use std::rc::Rc;

use postroad_broker::RequestError;
use postroad_core::{Error, Node};
use postroad_protocol::{ConfigChanges, ConfigInfo, ErrorKind, OVERRIDES_FILE, SettingChange};
use tokio::sync::watch;

use super::given::Given;
use super::key::Key;
use super::overrides::{Overrides, expand};
use super::revision::Revision;
use super::settings::Scope;
use super::{Config, ConfigError};
use crate::tls::Certificate;

pub(crate) struct LiveConfig {
    revision: RefCell<Revision>,
    certificate: watch::Sender<Certificate>,
}

/// What is asked of a node's settings.
struct Proposal {
    given: Given,
    overrides: Overrides,
    /// The certificate is read again even if its files keep their names.
    rereads_certificate: bool,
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
    pub fn new(revision: Revision, certificate: Certificate) -> Self {
        for (_, note) in revision.hidden_values() {
            tracing::warn!("{note}");
        }
        Self { revision: RefCell::new(revision), certificate: watch::Sender::new(certificate) }
    }

    /// The settings that are in force. Each change gives another `Rc`.
    pub fn current(&self) -> Rc<Config> {
        self.revision.borrow().config.clone()
    }

    /// The certificate that is in force, now and later, for any thread.
    pub fn certificate(&self) -> watch::Receiver<Certificate> {
        self.certificate.subscribe()
    }

    pub fn describe(&self) -> ConfigInfo {
        self.revision.borrow().describe()
    }

    /// Refuses changes that another node may not make, whatever its permissions.
    #[cfg_attr(not(test), expect(dead_code, reason = "no command is carried over a link yet"))]
    pub fn check_remote(changes: &[SettingChange]) -> Result<(), RequestError> {
        for SettingChange { key, value, .. } in changes {
            // A key that is not known is refused when the change is made.
            let Ok(key) = Key::parse(key) else { continue };
            let cause = if key.scope() == Scope::Local {
                format!("{key} can be changed only at the node itself")
            } else if value.as_ref().is_some_and(|value| key.names_device(value)) {
                format!("{key}: a serial port can be given only at the node itself")
            } else {
                continue;
            };
            return Err(RequestError::LacksPermission(cause));
        }
        Ok(())
    }

    /// What `config set` has stored.
    pub fn overrides(&self) -> Overrides {
        self.revision.borrow().overrides.clone()
    }

    /// Replaces all that `config set` has stored, durably.
    #[cfg_attr(not(test), expect(dead_code, reason = "no command is carried over a link yet"))]
    pub fn replace_overrides(
        &self,
        node: &mut Node,
        overrides: Overrides,
    ) -> Result<ConfigChanges, RequestError> {
        let given = self.revision.borrow().given.clone();
        self.adopt(node, Proposal { given, overrides, rereads_certificate: false })
    }

    /// Makes all of these changes durably, or none.
    pub fn set(
        &self,
        node: &mut Node,
        changes: &[SettingChange],
    ) -> Result<ConfigChanges, RequestError> {
        let ids = ids_of(changes).map_err(unchanged)?;
        let given = self.revision.borrow().given.clone();
        let mut overrides = self.overrides();
        let notes = overrides.change(changes, &given).map_err(unchanged)?;
        let rereads_certificate = ids.iter().any(|id| id == "tls_cert" || id == "tls_key");

        let mut outcome = self.adopt(node, Proposal { given, overrides, rereads_certificate })?;
        outcome.notes.extend(notes);
        self.note_hidden(&mut outcome, |id| ids.contains(id));
        Ok(outcome)
    }

    /// Reads the configuration file and the certificate again.
    pub fn reload(&self, node: &mut Node) -> Result<ConfigChanges, RequestError> {
        let given = self.revision.borrow().given.with_files_read_again().map_err(unchanged)?;
        let files: Vec<_> = given.files().map(|path| path.display().to_string()).collect();
        let proposal = Proposal { given, overrides: self.overrides(), rereads_certificate: true };

        let mut outcome = self.adopt(node, proposal)?;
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

    /// Tells of the stored values that hide others, for the keys whose ids are wanted.
    fn note_hidden(&self, outcome: &mut ConfigChanges, is_wanted: impl Fn(&String) -> bool) {
        for (id, note) in self.revision.borrow().hidden_values() {
            if is_wanted(&id) {
                tracing::warn!("{note}");
                outcome.notes.push(note);
            }
        }
    }

    fn adopt(&self, node: &mut Node, proposal: Proposal) -> Result<ConfigChanges, RequestError> {
        let Proposal { given, overrides, rereads_certificate } = proposal;
        let mut present = self.revision.borrow_mut();
        let (next, after_restart) = present.next(given, overrides).map_err(unchanged)?;
        check_for_node(&after_restart, &present.config, node).map_err(unchanged)?;
        let mut certificate = None;
        if rereads_certificate || next.config.tls_files() != present.config.tls_files() {
            certificate = Some(next.config.certificate().map_err(unchanged)?);
        }
        if next.overrides != present.overrides {
            store(&next, &present)?;
        }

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
        Ok(outcome)
    }
}

/// Writes the overrides of the `next` revision to the node's folder.
fn store(next: &Revision, present: &Revision) -> Result<(), RequestError> {
    let dir = &present.config.dir;
    next.overrides.write(dir).map_err(|error| {
        // The new file is in place if only the folder's sync failed.
        if Overrides::read(dir).is_ok_and(|stored| stored == next.overrides)
            && let Err(error) = present.overrides.write(dir)
        {
            tracing::error!("a change that was refused may be in force after a restart: {error}");
        }
        let cause = format!(
            "cannot write {}: {error}; nothing has changed. A reload writes nothing, so the \
             configuration file can still make this change",
            dir.join(OVERRIDES_FILE).display()
        );
        RequestError::refused(ErrorKind::Other, cause)
    })
}

/// Checks that the node could take settings, and could start with them.
fn check_for_node(config: &Config, present: &Config, node: &mut Node) -> Result<(), String> {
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
