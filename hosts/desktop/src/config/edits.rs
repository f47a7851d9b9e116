//! Differences between two sets of overrides.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::key::Key;
use super::settings::Effect;

/// What was stored for a key before a change, and what after.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Edit {
    pub before: Option<String>,
    pub after: Option<String>,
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
            }
            if edit.before != edit.after {
                self.0.insert(key, edit);
            }
        }
    }
}
