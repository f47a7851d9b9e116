//! A node's settings as a client sees them, and changes to them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::keyword::keywords;

/// The file in a node's folder that holds the settings which `postroad config set` has given.
pub const OVERRIDES_FILE: &str = "overrides.json";
/// The file in a node's folder that says how to undo the changes of other nodes that are on trial.
pub const UNDO_FILE: &str = "undo.json";

keywords! {
    /// Where a setting's value comes from.
    SettingSource {
        /// Nothing gives the setting a value.
        Default = "default",
        /// The configuration file.
        File = "file",
        /// The command line of `postroad serve`.
        Flag = "flag",
        /// The program that embeds the node.
        Program = "program",
        /// `postroad config set`, which wins over all the others.
        Set = "config set",
    }
}

/// A change to one setting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SettingChange {
    /// The key, such as `KEEP_ALIVE`, `peers.HQ.HUB` or `forward.HQ.HUB.FORWARDING_INTERVAL`.
    pub key: String,
    /// The value to store, or `None` to take back the one that is stored.
    pub value: Option<String>,
}

impl SettingChange {
    /// Stores a value, which wins over the file and the flags.
    pub fn set(key: &str, value: &str) -> Self {
        Self { key: key.to_owned(), value: Some(value.to_owned()) }
    }

    /// Takes back a stored value, so that the file, the flags or the default apply again.
    pub fn unset(key: &str) -> Self {
        Self { key: key.to_owned(), value: None }
    }
}

/// A setting's value, and where it comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct SettingValue {
    /// The value as it was written, without any password or token. It is null if nothing gives one,
    /// and no value stands for the default.
    pub value: Option<String>,
    /// Where the value comes from.
    pub source: SettingSource,
}

/// One of a node's settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct SettingInfo {
    /// The key, as `postroad config set` takes it.
    pub key: String,
    /// The value that the node is running with.
    #[serde(flatten)]
    pub in_force: SettingValue,
    /// The value that the node will have after a restart, if that is another.
    pub after_restart: Option<SettingValue>,
    /// The value of the file, a flag or the program, if `postroad config set` hides one.
    pub hides: Option<SettingValue>,
    /// Whether a change takes effect at once, and so needs no restart.
    pub live: bool,
    /// Whether another node may change the setting, if it has permission.
    pub remote: bool,
}

/// A node's settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ConfigInfo {
    /// The configuration files, which a reload reads again.
    pub files: Vec<String>,
    /// Each top-level setting, and then each entry of a table.
    pub settings: Vec<SettingInfo>,
    /// The keys whose new values are waiting for a restart.
    pub needs_restart: Vec<String>,
    /// What else the operator should know: that a remote change is on trial, or has been undone.
    pub notes: Vec<String>,
}

/// A setting whose value has changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ChangedSetting {
    /// The setting's key.
    pub key: String,
    /// The value before.
    pub old: SettingValue,
    /// The value now.
    pub new: SettingValue,
    /// Whether the new value is waiting for a restart. If not, it is in force.
    pub needs_restart: bool,
}

/// What came of a change to a node's settings, or of a reload.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ConfigChanges {
    /// The settings whose values have changed.
    pub changed: Vec<ChangedSetting>,
    /// The keys whose new values are waiting for a restart, those of earlier changes too.
    pub needs_restart: Vec<String>,
    /// What else the operator should know, such as that a stored value hides the file's.
    pub notes: Vec<String>,
}

impl std::fmt::Display for SettingValue {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.value {
            Some(value) => write!(out, "{value} ({})", self.source),
            None => out.write_str("not set"),
        }
    }
}

impl std::fmt::Display for ChangedSetting {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { key, old, new, needs_restart } = self;
        if *needs_restart {
            write!(out, "{key} needs a restart to become {new}")
        } else {
            write!(out, "{key} is now {new}, and was {old}")
        }
    }
}
