//! Which value wins for each key, and the [`Config`] that the winners make.

use std::collections::HashMap;

use postroad_protocol::{SettingSource, SettingValue};

use super::given::Assignment;
use super::key::{Entry, Key};
use super::parse::is_off;
use super::settings::Effect;
use super::{Config, ConfigError};

/// One assignment for each key that has any, in the order in which the keys were first given.
#[derive(Clone, Default)]
pub(super) struct Resolved {
    winners: Vec<Assignment>,
    /// The index of each winner, by the id of its key.
    indexes: HashMap<String, usize>,
}

impl FromIterator<Assignment> for Resolved {
    fn from_iter<I: IntoIterator<Item = Assignment>>(assignments: I) -> Self {
        let mut resolved = Self::default();
        for assignment in assignments {
            let next = resolved.winners.len();
            let index = *resolved.indexes.entry(assignment.key.id()).or_insert(next);
            match resolved.winners.get_mut(index) {
                Some(earlier) => *earlier = assignment,
                None => resolved.winners.push(assignment),
            }
        }
        resolved
    }
}

impl Resolved {
    pub fn iter(&self) -> impl Iterator<Item = &Assignment> {
        self.winners.iter()
    }

    pub fn get(&self, key: &Key) -> Option<&Assignment> {
        self.indexes.get(&key.id()).map(|index| &self.winners[*index])
    }

    /// The value for a key, or its default.
    pub fn value(&self, key: &Key) -> Option<&str> {
        self.get(key).map(|winner| winner.value.as_str()).or(key.default_value())
    }

    /// The value for a key without its secrets, and its source.
    pub fn shown(&self, key: &Key) -> SettingValue {
        self.get(key).map(Assignment::shown).unwrap_or_else(|| {
            let mut default = SettingValue::default();
            default.value = key.default_value().map(str::to_owned);
            default.source = SettingSource::Default;
            default
        })
    }

    /// Whether a table has an entry that is not turned off.
    pub fn is_on(&self, entry: &Entry) -> bool {
        self.get(&entry.key()).is_some_and(|winner| !is_off(&winner.value))
    }

    /// The keys whose values are not those that they have in `other`.
    pub fn differences<'r>(&'r self, other: &'r Self) -> impl Iterator<Item = &'r Key> {
        let only_in_other = other.iter().filter(|winner| self.get(&winner.key).is_none());
        let keys = self.iter().chain(only_in_other).map(|winner| &winner.key);
        keys.filter(|key| self.value(key) != other.value(key))
    }

    /// What a node that is running on `self` can run on when it is asked for `wanted`.
    pub fn moved_toward(&self, wanted: &Self) -> Self {
        let is_live = |winner: &&Assignment| winner.key.effect() == Effect::AtOnce;
        let kept = self.iter().filter(|winner| !is_live(winner));
        // A value that stays the same may have another source now.
        let unchanged = wanted
            .iter()
            .filter(|winner| is_live(winner) || self.value(&winner.key) == Some(&winner.value));
        let kept = kept.filter(|winner| wanted.value(&winner.key) != Some(&winner.value));
        kept.chain(unchanged).cloned().collect()
    }

    /// Makes the configuration, and checks its settings together. The fields of an entry that is
    /// off or missing are left out.
    pub fn build(&self) -> Result<Config, ConfigError> {
        let mut fields: HashMap<String, Vec<(&str, &str)>> = HashMap::new();
        for Assignment { key, value, .. } in self.iter() {
            if let Key::Field(entry, field) = key {
                fields.entry(entry.key().id()).or_default().push((field, value));
            }
        }
        let mut config = Config::default();
        for Assignment { key, value, .. } in self.iter() {
            match key {
                Key::Setting(setting) => config.set(setting.key, value)?,
                Key::Entry(Entry { table, name }) if !is_off(value) => {
                    let fields = fields.remove(&key.id()).unwrap_or_default();
                    config.add_entry(table, name, value, &fields)?;
                }
                Key::Entry(_) | Key::Field(..) => {}
            }
        }
        config.directory.check().map_err(|cause| ConfigError(cause.to_owned()))?;
        config.access.check().map_err(ConfigError)?;
        Ok(config)
    }
}
