//! Differences between two sets of overrides.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::key::Key;
use super::settings::Effect;

/// What was stored for a key before a change, and what after.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Edit {
    pub before: Option<String>,
    after: Option<String>,
    /// What the key had between edits that have been joined. A crash may have left it so.
    between: Vec<Option<String>>,
}

impl Edit {
    pub fn new(before: Option<String>, after: Option<String>) -> Self {
        Self { before, after, between: Vec::new() }
    }

    /// Whether the edit can have left this stored for its key.
    pub fn may_have_left(&self, stored: Option<&String>) -> bool {
        self.between.iter().chain([&self.after]).any(|value| value.as_ref() == stored)
    }
}

/// Edits, by their keys.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Edits(pub BTreeMap<String, Edit>);

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The edits of the settings that need a restart.
    pub fn at_restart(mut self) -> Self {
        self.0.retain(|key, _| Key::parse(key).is_ok_and(|key| key.effect() == Effect::AtRestart));
        self
    }

    /// Adds later edits. Two of one key become one, unless something else has changed it between.
    pub fn append(&mut self, later: Self) {
        for (key, mut edit) in later.0 {
            if let Some(earlier) = self.0.remove(&key)
                && earlier.after == edit.before
            {
                edit.before = earlier.before;
                edit.between.push(earlier.after);
            }
            self.0.insert(key, edit);
        }
    }
}
