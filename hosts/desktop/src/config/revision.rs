//! A node's settings at one moment: what each source gives, what wins, and what is in force.

use std::path::Path;
use std::rc::Rc;

use postroad_protocol::{
    ChangedSetting, ConfigChanges, ConfigInfo, SettingInfo, SettingSource, SettingValue,
};

use super::edits::{Edit, Edits};
use super::given::{Assignment, Given};
use super::key::{Entry, Key};
use super::overrides::Overrides;
use super::resolved::Resolved;
use super::settings::{self, Effect, FORWARDING, Scope};
use super::tables::{Contents, TABLES};
use super::{Config, ConfigError};

pub(crate) struct Revision {
    pub(super) given: Given,
    pub(super) overrides: Overrides,
    /// What the file, the flags and the program give.
    below: Resolved,
    /// What a restart would give.
    wanted: Resolved,
    /// The same, but for the settings that need a restart, which are as the node started.
    in_force: Resolved,
    /// What `in_force` makes.
    pub config: Rc<Config>,
}

fn build_in(dir: &Path, resolved: &Resolved) -> Result<Config, ConfigError> {
    let mut config = resolved.build()?;
    // A folder's name need not be UTF-8, so the text of its assignment is only for show.
    config.dir = dir.to_owned();
    Ok(config)
}

fn resolve(given: &Given, overrides: &Overrides) -> Result<(Resolved, Resolved), ConfigError> {
    let below: Resolved = given.assignments().iter().cloned().collect();
    let wanted = below.iter().cloned().chain(overrides.assignments()?).collect();
    Ok((below, wanted))
}

impl Revision {
    /// The settings that a node starts with.
    pub fn first(config: &Config, overrides: Overrides) -> Result<Self, ConfigError> {
        let mut given = config.given.clone();
        // A program sets the folder as a field, which leaves no record.
        let dir = Key::parse("dir")?;
        let recorded = given.last(&dir).map(|last| last.value.as_str()).or(dir.default_value());
        if recorded != Some(&config.dir.to_string_lossy()) {
            given.record(dir, &config.dir.to_string_lossy());
        }
        let (below, wanted) = resolve(&given, &overrides)?;
        let config = Rc::new(build_in(&config.dir, &wanted)?);
        Ok(Self { given, overrides, below, in_force: wanted.clone(), wanted, config })
    }

    /// The settings that follow these, and the configuration that a restart would then give.
    pub(super) fn next(
        &self,
        given: Given,
        overrides: Overrides,
    ) -> Result<(Self, Config), ConfigError> {
        let (below, wanted) = resolve(&given, &overrides)?;
        let after_restart = build_in(&self.config.dir, &wanted)?;
        let in_force = self.in_force.moved_toward(&wanted);
        let config = Rc::new(build_in(&self.config.dir, &in_force)?);
        Ok((Self { given, overrides, below, wanted, in_force, config }, after_restart))
    }

    fn is_waiting(&self, key: &Key) -> bool {
        self.in_force.value(key) != self.wanted.value(key)
    }

    fn needs_restart(&self) -> Vec<String> {
        self.wanted.differences(&self.in_force).map(Key::to_string).collect()
    }

    /// The value of the file, a flag or the program that `config set` hides.
    fn hidden(&self, key: &Key) -> Option<&Assignment> {
        if self.wanted.get(key)?.source != SettingSource::Set {
            return None;
        }
        self.below.get(key).filter(|hidden| hidden.source != SettingSource::Default)
    }

    pub fn describe(&self) -> ConfigInfo {
        let mut keys: Vec<Key> = settings::all().map(Key::Setting).collect();
        for table in TABLES {
            let all = self.wanted.iter().map(|winner| &winner.key);
            let mut own: Vec<_> = all
                .filter(|key| key.entry().is_some_and(|entry| entry.table.key == table.key))
                .collect();
            own.sort_by_cached_key(|key| key.id());
            keys.extend(own.into_iter().cloned());
        }
        let mut info = ConfigInfo::default();
        info.files = self.given.files().map(|path| path.display().to_string()).collect();
        info.needs_restart = self.needs_restart();
        for key in &keys {
            let setting = info.settings.push_mut(SettingInfo::default());
            setting.key = key.to_string();
            setting.in_force = self.in_force.shown(key);
            if self.is_waiting(key) {
                setting.after_restart = Some(self.wanted.shown(key));
            }
            setting.hides = self.hidden(key).map(Assignment::shown);
            setting.live = key.effect() == Effect::AtOnce;
            setting.remote = key.scope() != Scope::Local;
        }
        info
    }

    /// How these settings differ from the `earlier` ones.
    pub(super) fn changes_since(&self, earlier: &Self) -> ConfigChanges {
        let mut changes = ConfigChanges::default();
        changes.needs_restart = self.needs_restart();
        for key in self.wanted.differences(&earlier.wanted) {
            let changed = changes.changed.push_mut(ChangedSetting::default());
            changed.key = key.to_string();
            changed.old = earlier.wanted.shown(key);
            changed.new = self.wanted.shown(key);
            changed.needs_restart = self.is_waiting(key);
            changes.notes.extend(self.why_unused(key));
        }
        changes
    }

    /// Whether these settings could cut off a node that the `earlier` ones did not.
    pub(super) fn may_cut_off(&self, earlier: &Self) -> bool {
        self.in_force.differences(&earlier.in_force).any(|key| key.scope() == Scope::OnTrial)
    }

    /// The stored values that would take back what the files have changed since `earlier`, of the
    /// keys that go on trial. Whom a node trusts is for its own files to say, and is never undone.
    pub(super) fn file_edits_since(&self, earlier: &Self) -> Edits {
        let changed = self.below.differences(&earlier.below);
        let edits = changed.filter(|key| key.scope() == Scope::OnTrial).map(|key| {
            let before = earlier.below.value(key).unwrap_or("off").to_owned();
            (key.to_string(), Edit::new(Some(before), None))
        });
        Edits(edits.collect())
    }

    /// Why a key's value does not apply everywhere that one might expect, if it does not.
    fn why_unused(&self, key: &Key) -> Vec<String> {
        self.wanted.get(key).map_or_else(Vec::new, |_| match key {
            Key::Field(entry, _) if !self.wanted.is_on(entry) => {
                vec![format!("{key} has no effect until {}=on", entry.key())]
            }
            Key::Setting(setting)
                if FORWARDING.settings.iter().any(|one| one.key == setting.key) =>
            {
                let own = self.wanted.iter().filter_map(|winner| match &winner.key {
                    Key::Field(entry, field)
                        if field == setting.key && self.wanted.is_on(entry) =>
                    {
                        Some(format!("{} keeps its own value, which is {}", entry.name, winner.key))
                    }
                    _ => None,
                });
                own.collect()
            }
            _ => Vec::new(),
        })
    }

    /// The names of the declared queues whose own settings are not as they were `earlier`.
    pub(super) fn redeclared_queues<'r>(&'r self, earlier: &'r Self) -> Vec<&'r str> {
        let mut names = Vec::new();
        for key in self.wanted.differences(&earlier.wanted) {
            if let Key::Field(entry @ Entry { table, name }, _) = key
                && matches!(table.contents, Contents::Queues)
                && self.wanted.is_on(entry)
                && !names.contains(&name.as_str())
            {
                names.push(name.as_str());
            }
        }
        names
    }

    /// A sentence for each stored value that hides another, by the id of its key.
    pub(super) fn hidden_values(&self) -> Vec<(String, String)> {
        let mut notes = Vec::new();
        for winner in self.wanted.iter() {
            let key = &winner.key;
            if let Some(hidden) = self.hidden(key).filter(|hidden| hidden.value != winner.value) {
                let SettingValue { value, .. } = winner.shown();
                let note = format!(
                    "{key} is {} by `config set`, which hides {}; `postroad config unset {key}` \
                     goes back to that",
                    value.unwrap_or_default(),
                    hidden.shown()
                );
                notes.push((key.id(), note));
            }
        }
        notes
    }
}
