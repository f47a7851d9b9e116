//! The record of each value that a [`Config`] has been given, and by whom.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use postroad_protocol::{SettingSource, SettingValue};

use super::key::Key;
use super::{Config, ConfigError};

/// A value that has been checked.
#[derive(Clone)]
pub(super) struct Assignment {
    pub key: Key,
    pub value: String,
    pub source: SettingSource,
}

impl Assignment {
    /// The value without its secrets, and its source.
    pub fn shown(&self) -> SettingValue {
        let mut shown = SettingValue::default();
        shown.value = Some(self.key.redact(&self.value));
        shown.source = self.source;
        shown
    }
}

impl fmt::Debug for Assignment {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} = {}", self.key, self.shown())
    }
}

#[derive(Clone, Debug)]
struct LoadedFile {
    path: PathBuf,
    /// Which of the assignments are the file's.
    assignments: Range<usize>,
}

/// Assignments in the order in which they were made. A later one for the same key wins.
#[derive(Clone, Debug)]
pub(super) struct Given {
    assignments: Vec<Assignment>,
    files: Vec<LoadedFile>,
    /// Whom the next assignments are from.
    pub source: SettingSource,
}

impl Default for Given {
    fn default() -> Self {
        Self { assignments: Vec::new(), files: Vec::new(), source: SettingSource::Program }
    }
}

impl Given {
    pub fn assignments(&self) -> &[Assignment] {
        &self.assignments
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| file.path.as_path())
    }

    pub fn record(&mut self, key: Key, value: &str) {
        self.assignments.push(Assignment { key, value: value.to_owned(), source: self.source });
    }

    /// Notes that the assignments from the index `first` on are those of a file.
    pub fn record_file(&mut self, path: &Path, first: usize) {
        let assignments = first..self.assignments.len();
        self.files.push(LoadedFile { path: path.to_owned(), assignments });
    }

    /// The assignment that wins for a key.
    pub fn last(&self, key: &Key) -> Option<&Assignment> {
        let id = key.id();
        self.assignments.iter().rfind(|assignment| assignment.key.id() == id)
    }

    pub fn has_from_file(&self, key: &Key) -> bool {
        self.last(key).is_some_and(|assignment| assignment.source == SettingSource::File)
    }

    /// The same record, with what each file holds now in place of what it held.
    pub fn with_files_read_again(&self) -> Result<Self, ConfigError> {
        let mut config = Config::default();
        let mut copied = 0;
        for LoadedFile { path, assignments } in &self.files {
            // A pipe would give nothing the second time, which would pass for an empty file.
            if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
                let path = path.display();
                return Err(ConfigError(format!("{path} is not a file that can be read again")));
            }
            config
                .given
                .assignments
                .extend_from_slice(&self.assignments[copied..assignments.start]);
            config.load(path)?;
            copied = assignments.end;
        }
        config.given.assignments.extend_from_slice(&self.assignments[copied..]);
        Ok(config.given)
    }
}
