//! The settings that `postroad config set` has given, and their file in the node's folder.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;

use postroad_protocol::{OVERRIDES_FILE, SettingChange, SettingSource};
use postroad_std::{Folder, FolderError, remove_durably, write_private};
use serde::{Deserialize, Serialize};

use super::edits::{Edit, Edits};
use super::given::{Assignment, Given};
use super::key::{Key, ON};
use super::parse::is_off;
use super::{Config, ConfigError};
use crate::backup_folder::MANIFEST_FILE;

/// Values by their keys, which win over the file and the flags. A value may hold a password.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Overrides(BTreeMap<String, String>);

/// The assignments that a key and a value stand for. `controller=NAME=ADDRESS` is two, for one.
pub(super) fn expand(key: &str, value: &str) -> Result<Vec<Assignment>, ConfigError> {
    let mut scratch = Config::default();
    scratch.attribute_to(SettingSource::Set);
    // The file's own message would say how a table is written there.
    if !key.eq_ignore_ascii_case(super::history::DESTINATION) {
        Key::parse(key)?;
    }
    scratch.set(key, value)?;
    Ok(scratch.given.assignments().to_vec())
}

impl Overrides {
    /// Reads a folder's overrides. A folder that has no such file has none.
    pub fn read(dir: &Path) -> Result<Self, ConfigError> {
        let path = dir.join(OVERRIDES_FILE);
        if !path.exists() {
            return Ok(Self::default());
        }
        let text = postroad_text::read_file(&path)
            .map_err(|error| ConfigError(format!("cannot read {}: {error}", path.display())))?;
        let stored: BTreeMap<String, serde_json::Value> =
            serde_json::from_str(&text).map_err(|error| damaged(&path, &error.to_string()))?;
        let mut overrides = Self::default();
        for (key, value) in stored {
            let serde_json::Value::String(value) = value else {
                return Err(damaged(&path, &format!("{key} takes text in quotes")));
            };
            overrides.0.insert(key, value);
        }
        Ok(overrides)
    }

    /// Replaces a folder's overrides durably, wholly or not at all.
    pub(super) fn write(&self, dir: &Path) -> io::Result<()> {
        let path = dir.join(OVERRIDES_FILE);
        if self.0.is_empty() {
            return remove_durably(&path);
        }
        write_private(&path, (serde_json::to_string_pretty(self)? + "\n").as_bytes())
    }

    /// What makes `next` of these.
    pub(super) fn edits_toward(&self, next: &Self) -> Edits {
        let edit = |key: &str| {
            let [before, after] = [self, next].map(|overrides| overrides.0.get(key).cloned());
            (before != after).then(|| (key.to_owned(), Edit::new(before, after)))
        };
        Edits(self.keys().chain(next.keys()).filter_map(edit).collect())
    }

    /// Puts back each key that is still as an edit left it, and returns those keys.
    pub(super) fn revert(&mut self, edits: &Edits) -> Vec<String> {
        let mut keys = Vec::new();
        for (key, edit) in &edits.0 {
            if edit.may_have_left(self.0.get(key)) {
                self.0.remove(key);
                self.0.extend(edit.before.clone().map(|value| (key.clone(), value)));
                keys.push(key.clone());
            }
        }
        keys
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Each key, and its value without any secret.
    pub fn redacted(&self) -> BTreeMap<&str, String> {
        let redact = |key: &str, value: &str| match Key::parse(key) {
            Ok(key) => key.redact(value),
            Err(_) => "(not shown)".to_owned(),
        };
        self.0.iter().map(|(key, value)| (key.as_str(), redact(key, value))).collect()
    }

    /// Checks each key and value, and returns them as assignments.
    pub(super) fn assignments(&self) -> Result<Vec<Assignment>, ConfigError> {
        let mut assignments = Vec::new();
        for (key, value) in &self.0 {
            let key = Key::parse(key)?;
            key.check(value)?;
            assignments.push(Assignment { key, value: value.clone(), source: SettingSource::Set });
        }
        Ok(assignments)
    }

    fn has(&self, key: &Key) -> bool {
        let id = key.id();
        self.keys().any(|stored| stored.eq_ignore_ascii_case(&id))
    }

    /// Stores a value. `below` is what the file, the flags and the program give.
    fn set(&mut self, key: &str, value: &str, below: &Given) -> Result<(), ConfigError> {
        let assignments = expand(key, value)?;
        let is_field = assignments.iter().any(|one| matches!(one.key, Key::Field(..)));
        for Assignment { key, value, .. } in assignments {
            let is_known = self.has(&key) || below.last(&key).is_some();
            match &key {
                Key::Setting(setting) if setting.key == "dir" => {
                    let cause = "it cannot be stored in the folder itself; give it in the file or \
                                 with --dir";
                    return Err(ConfigError::for_key(setting.key, cause));
                }
                // A field brings its entry with it only if there is none, so that an entry which is
                // taken out of the file still goes.
                Key::Entry(_) if is_field && value == ON && is_known => continue,
                Key::Entry(_) if is_off(&value) && !is_known => {
                    let cause = "there is no such entry to turn off; see `postroad config show`";
                    return Err(ConfigError::for_key(&key.to_string(), cause));
                }
                _ => {}
            }
            let id = key.id();
            self.0.retain(|stored, _| !stored.eq_ignore_ascii_case(&id));
            self.0.insert(key.to_string(), value);
        }
        Ok(())
    }

    /// Takes back a key, with its fields if it is an entry, and says whether anything was stored.
    /// A key that this version does not know can be taken back too.
    fn unset(&mut self, text: &str) -> Result<bool, ConfigError> {
        let was_stored = self.0.remove(text).is_some();
        let id = match Key::parse(text) {
            Ok(key) => key.id(),
            Err(_) if was_stored => return Ok(true),
            Err(error) => return Err(error),
        };
        let is_meant = |stored: Key| {
            stored.id() == id || stored.entry().is_some_and(|entry| entry.key().id() == id)
        };
        let count = self.0.len();
        self.0.retain(|stored, _| !Key::parse(stored).is_ok_and(is_meant));
        Ok(was_stored || self.0.len() < count)
    }

    /// Makes changes in their order, and returns a note for each key that had nothing to take back.
    pub(super) fn change(
        &mut self,
        changes: &[SettingChange],
        below: &Given,
    ) -> Result<Vec<String>, ConfigError> {
        let mut notes = Vec::new();
        for SettingChange { key, value, .. } in changes {
            match value {
                Some(value) => self.set(key, value, below)?,
                None if self.unset(key)? => {}
                None => notes.push(format!("{key} had no value from `config set`")),
            }
        }
        Ok(notes)
    }

    /// Takes back keys in the folder of a node that is stopped, and returns what is left.
    pub fn unset_in_folder(dir: &Path, keys: &[String]) -> Result<Self, ConfigError> {
        let shown = dir.display();
        if dir.join(MANIFEST_FILE).exists() {
            return Err(ConfigError(format!("{shown} is a backup; restore it first")));
        }
        let path = dir.join(OVERRIDES_FILE);
        let file = path.metadata().map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                ConfigError(format!("{shown} holds no settings from `config set`"))
            }
            _ => ConfigError(format!("cannot read {}: {error}", path.display())),
        })?;
        let _lock = Folder::lock(dir).map_err(|error| match error {
            FolderError::InUse(_) => {
                ConfigError(format!("the node in {shown} is running, so leave --dir out"))
            }
            error => ConfigError(error.to_string()),
        })?;
        let mut overrides = Self::read(dir)?;
        for key in keys {
            if !overrides.unset(key)? {
                return Err(ConfigError(format!(
                    "{key} has no value from `config set` in {shown}"
                )));
            }
        }
        let written = overrides.write(dir).and_then(|()| keep_owner(&path, &file));
        written
            .map_err(|error| ConfigError(format!("cannot write {}: {error}", path.display())))?;
        Ok(overrides)
    }
}

fn damaged(path: &Path, cause: &str) -> ConfigError {
    ConfigError(format!(
        "{} is damaged: {cause}; mend it, put back a backup's, or delete it to do without all that \
         `postroad config set` has stored",
        path.display()
    ))
}

/// Gives a file the owner of the one that it has replaced, since root may be mending a service's.
#[cfg_attr(not(unix), expect(unused_variables, reason = "a new file inherits the folder's access"))]
fn keep_owner(path: &Path, replaced: &std::fs::Metadata) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, chown};
        if path.metadata().is_ok_and(|new| new.uid() != replaced.uid()) {
            chown(path, Some(replaced.uid()), Some(replaced.gid()))?;
        }
    }
    Ok(())
}
