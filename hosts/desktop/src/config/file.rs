//! Reading settings from a TOML file.

use std::path::Path;

use postroad_protocol::SettingSource;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::history::DESTINATION;
use super::key::Key;
use super::tables::{Contents, TABLES, Table};
use super::topics::{DraftRule, FILTER};
use super::{Config, ConfigError, find_setting, queues};
use crate::bridge;

/// What is wrong with a file, and where.
struct FileError {
    offset: usize,
    cause: String,
}

/// A key and its value.
struct Entry<'t> {
    /// The table or the list that the key is in, or empty text at the top level.
    table: &'static str,
    key: String,
    offset: usize,
    value: &'t Spanned<DeValue<'t>>,
}

/// A table in a list, such as a `[[forward]]`.
struct ListItem<'t> {
    list: &'static Table,
    offset: usize,
    entries: Vec<Entry<'t>>,
}

impl ListItem<'_> {
    /// Gives `set` each key and its value, and returns them all.
    fn read(
        &self,
        text: &str,
        mut set: impl FnMut(&str, &str) -> Result<(), ConfigError>,
    ) -> Result<Vec<(String, String)>, FileError> {
        let mut fields = Vec::new();
        for_each(&self.entries, text, |entry, value| {
            fields.push((entry.key.clone(), value.to_owned()));
            set(&entry.key, value)
        })?;
        Ok(fields)
    }

    fn error(&self, cause: impl Into<String>) -> FileError {
        FileError { offset: self.offset, cause: cause.into() }
    }
}

impl Config {
    /// Applies a TOML file. A relative `dir` in it is relative to the file. A reload reads the file
    /// again, and what is set after this call still wins over it.
    pub fn load(&mut self, path: &Path) -> Result<(), ConfigError> {
        let in_file = |cause: String| ConfigError(format!("{}: {cause}", path.display()));
        let text = postroad_text::read_file(path).map_err(|error| in_file(error.to_string()))?;
        let dir_before = std::mem::take(&mut self.dir);
        let source_before = std::mem::replace(&mut self.given.source, SettingSource::File);
        let first = self.given.assignments().len();
        let applied = self.apply(&text);
        if self.dir.as_os_str().is_empty() {
            self.dir = dir_before;
        } else if let Some(folder) = path.parent() {
            self.dir = folder.join(&self.dir);
            self.given.record(Key::parse("dir")?, &self.dir.to_string_lossy());
        }
        self.given.record_file(path, first);
        self.given.source = source_before;
        applied.map_err(|FileError { offset, cause }| {
            let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            in_file(format!("line {line}: {cause}"))
        })
    }

    fn apply(&mut self, text: &str) -> Result<(), FileError> {
        let document = DeTable::parse(text).map_err(|error| FileError {
            offset: error.span().map_or(0, |span| span.start),
            cause: error.message().to_owned(),
        })?;
        let mut entries = Vec::new();
        let mut items = Vec::new();
        for (key, value) in document.get_ref() {
            let known = find_table(key.get_ref());
            if let Some(table) = known.filter(|table| !table.is_list())
                && let DeValue::Table(inner) = value.get_ref()
            {
                flatten(table.key, "", inner, &mut entries);
            } else if let Some(list) = known.filter(|table| table.is_list())
                && let DeValue::Array(tables) = value.get_ref()
            {
                for table in tables.iter() {
                    let item = items.push_mut(ListItem {
                        list,
                        offset: table.span().start,
                        entries: Vec::new(),
                    });
                    if let DeValue::Table(inner) = table.get_ref() {
                        flatten(list.key, "", inner, &mut item.entries);
                    }
                }
            } else {
                let offset = key.span().start;
                entries.push(Entry { table: "", key: key.get_ref().to_string(), offset, value });
            }
        }
        for_each(&entries, text, |entry, value| match find_table(entry.table) {
            Some(table) => self.add_entry(table, &entry.key, value, &[]),
            None => self.set(&entry.key, value),
        })?;

        items.sort_by_key(|item| item.offset);
        let mut destinations = Vec::new();
        for item in &items {
            match item.list.contents {
                Contents::Bridges(kind) => self.apply_bridge(kind, item, text)?,
                Contents::Rules => self.apply_rule(item, text)?,
                Contents::Queues => self.apply_queue(item, text)?,
                _ => self.apply_forward(item, text, &mut destinations)?,
            }
        }
        Ok(())
    }

    fn apply_bridge(
        &mut self,
        kind: &bridge::Kind,
        item: &ListItem,
        text: &str,
    ) -> Result<(), FileError> {
        let mut bridge = (kind.new)().map_err(|cause| item.error(cause))?;
        let fields = item.read(text, |key, value| bridge.set(key, value))?;
        self.add_bridge(bridge).map_err(|error| item.error(error.0))?;
        self.record_entry(item.list, kind.named_by, &fields);
        Ok(())
    }

    fn apply_rule(&mut self, item: &ListItem, text: &str) -> Result<(), FileError> {
        let mut draft = DraftRule::default();
        let fields = item.read(text, |key, value| draft.set(key, value))?;
        self.add_rule(draft).map_err(|error| item.error(error.0))?;
        self.record_entry(item.list, FILTER, &fields);
        Ok(())
    }

    fn apply_queue(&mut self, item: &ListItem, text: &str) -> Result<(), FileError> {
        let is_name = |entry: &&Entry| entry.key.eq_ignore_ascii_case(queues::NAME);
        let (names, settings): (Vec<_>, Vec<_>) = item.entries.iter().partition(is_name);
        let mut name = None;
        for_each(names, text, |_, value| self.add_queue(name.insert(value.to_owned()), &[]))?;
        let Some(name) = name else {
            return Err(item.error(format!("[[queues]] needs {} = \"NAME\"", queues::NAME)));
        };
        let set =
            for_each(settings, text, |entry, value| self.set_in_last_queue(&entry.key, value));
        set.map_err(|error| FileError {
            cause: format!("queue '{name}': {}", error.cause),
            ..error
        })
    }

    /// Applies one `[[forward]]`, whose destination must not be among the `earlier` ones.
    fn apply_forward(
        &mut self,
        item: &ListItem,
        text: &str,
        earlier: &mut Vec<String>,
    ) -> Result<(), FileError> {
        let is_destination = |entry: &&Entry| entry.key.eq_ignore_ascii_case(DESTINATION);
        let (destination, overrides): (Vec<_>, Vec<_>) =
            item.entries.iter().partition(is_destination);
        let mut name = None;
        for_each(destination, text, |_, value| {
            self.add_forward(name.insert(value.to_ascii_uppercase()), &[])
        })?;
        let name =
            name.ok_or_else(|| item.error(format!("[[forward]] needs {DESTINATION} = NAME")))?;
        if earlier.contains(&name) {
            return Err(item.error(format!("{name} has a [[forward]] already")));
        }
        let name = earlier.push_mut(name);
        for_each(overrides, text, |entry, value| self.add_forward(name, &[(&entry.key, value)]))
    }
}

fn find_table(key: &str) -> Option<&'static Table> {
    TABLES.iter().find(|table| table.key.eq_ignore_ascii_case(key))
}

/// Gives `set` each entry and its value as text, in the order of the file.
fn for_each<'e, 't: 'e>(
    entries: impl IntoIterator<Item = &'e Entry<'t>>,
    text: &str,
    mut set: impl FnMut(&Entry, &str) -> Result<(), ConfigError>,
) -> Result<(), FileError> {
    let mut entries: Vec<_> = entries.into_iter().collect();
    entries.sort_by_key(|entry| entry.offset);
    for (index, entry) in entries.iter().enumerate() {
        let Entry { table, key, offset, value } = entry;
        let error = |cause| FileError { offset: *offset, cause };
        let is_same = |other: &&Entry| other.table == *table && other.key.eq_ignore_ascii_case(key);
        if entries[..index].iter().any(is_same) {
            return Err(error(format!("{key} is given twice; keys ignore letter case")));
        }
        let joined;
        let value = match value.get_ref() {
            DeValue::String(text) => text.as_ref(),
            DeValue::Integer(number) if number.radix() == 10 => number.as_str(),
            DeValue::Boolean(_) => &text[value.span()],
            DeValue::Array(addresses) if *table == "peers" => {
                let texts: Option<Vec<_>> =
                    addresses.iter().map(|address| address.get_ref().as_str()).collect();
                let cause = || error(format!("peer '{key}': each address is text in quotes"));
                joined = texts.ok_or_else(cause)?.join(",");
                &joined
            }
            _ if find_table(table).is_some_and(Table::is_list) || find_setting(key).is_some() => {
                return Err(error(format!("{key} takes text in quotes")));
            }
            // The key is unknown or in the wrong form, and `set` says which.
            _ => "",
        };
        set(entry, value).map_err(|ConfigError(cause)| error(cause))?;
    }
    Ok(())
}

/// Without quotes, TOML reads `HQ.HUB` as a table and a key. This puts the name back together.
fn flatten<'t>(
    table: &'static str,
    prefix: &str,
    inner: &'t DeTable<'t>,
    entries: &mut Vec<Entry<'t>>,
) {
    for (key, value) in inner {
        let name = format!("{prefix}{}", key.get_ref());
        match value.get_ref() {
            DeValue::Table(inner) => flatten(table, &format!("{name}."), inner, entries),
            _ => entries.push(Entry { table, key: name, offset: key.span().start, value }),
        }
    }
}

#[cfg(test)]
mod tests {
    use postroad_core::Route;

    use super::*;

    fn load(bytes: &[u8]) -> Result<Config, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("node.toml");
        let mut config = Config::default();
        std::fs::write(&path, bytes).unwrap();
        config.load(&path).map(|()| config).map_err(|error| error.0)
    }

    #[test]
    fn reads_a_file_however_it_was_saved() {
        let text = "Name = \"field.well7\"\nkeep_alive = \"1m\"\nRELAY = false\n\n[Peers]\nHQ.HUB = \"hub:7801\"\n[routes]\n\"*\" = \"HQ.HUB\"\n";
        let notepad = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = notepad.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), notepad.as_bytes(), &utf16] {
            let config = load(bytes).unwrap();
            assert_eq!(config.name.unwrap().as_str(), "FIELD.WELL7");
            assert_eq!((config.keep_alive_ms, config.relay), (60_000, false));
            assert_eq!(config.peers, [("HQ.HUB".parse().unwrap(), "hub:7801".parse().unwrap())]);
            assert_eq!(config.routes, [Route::new(None, "HQ.HUB".parse().unwrap())]);
        }
    }

    #[test]
    fn a_destination_has_its_own_settings_and_otherwise_the_latest_top_level_ones() {
        let text = b"FORWARDING_MAX_BACKLOG = 9\n[[forward]]\nforwarding_interval = 'off'\n\
            DESTINATION_SERVICE = 'hq.hub'\n[[forward]]\nDESTINATION_SERVICE = 'HQ.SPARE'";
        let mut config = load(text).unwrap();
        config.set("FORWARDING_INTERVAL", "1m").unwrap();
        config.add_forward("HQ.HUB", &[]).unwrap();
        let all = config.history.destinations();
        let all: Vec<_> = all
            .iter()
            .map(|forward| (forward.to.as_str(), forward.interval_ms, forward.backlog_max))
            .collect();
        assert_eq!(all, [("HQ.HUB", None, Some(9)), ("HQ.SPARE", Some(60_000), Some(9))]);
    }

    #[test]
    fn a_folder_is_relative_to_the_file_that_names_it() {
        assert!(load(b"dir = 'postroad-data'").unwrap().dir.is_absolute());
        assert_eq!(load(b"").unwrap().dir, Config::default().dir);
    }

    #[test]
    fn an_error_gives_the_line_and_the_cause() {
        for (text, expected) in [
            (
                "\nKEEP_ALIV = \"1s\"",
                "line 2: unknown key 'KEEP_ALIV'; the nearest known key is KEEP_ALIVE",
            ),
            (
                "\n\n[peer]\nA.B = \"x:1\"",
                "line 3: unknown key 'peer'; the nearest known key is peers",
            ),
            ("KEEP_ALIVE = 5", "line 1: KEEP_ALIVE: '5': it is not a duration"),
            ("name = \"A.B\"\nNAME = \"C.D\"", "line 2: NAME is given twice"),
            ("[peers]\n\"HQ.HUB\" = \"hub\"", "line 2: peer 'HQ.HUB': 'hub' is not HOST:PORT"),
            ("\nname = A.B", "line 2: "),
            ("[forward]\nDESTINATION_SERVICE = 'A.B'", "line 1: forward must be a list of tables"),
            ("\n[[forward]]\nFORWARDING_STORAGE = 'memory'", "line 2: [[forward]] needs DESTIN"),
            (
                "[[forward]]\nDESTINATION_SERVICE = 'A.B'\nFORWARDING_EXPIRE_TYPE = 'oldest'",
                "line 3: FORWARDING_EXPIRE_TYPE: 'oldest' is not beginning or end",
            ),
            ("FORWARDING_QUEUE_EXPIRATION = '0s'", "for no limit, write off"),
        ] {
            let error = load(text.as_bytes()).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
