//! Reading settings from a TOML file.

use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::history::DESTINATION;
use super::{Config, ConfigError, FORWARD, LISTS, TABLES, keys};

/// An offset in the file, and what is wrong there.
type Located = (usize, String);

impl Config {
    /// Applies a TOML file. A relative `dir` in it is relative to the file.
    pub fn load(&mut self, path: &Path) -> Result<(), ConfigError> {
        let located = |cause: String| ConfigError(format!("{}: {cause}", path.display()));
        let text = postroad_text::read_file(path).map_err(|error| located(error.to_string()))?;
        let dir = std::mem::take(&mut self.dir);
        let applied = self.apply(&text);
        self.dir = match self.dir.as_os_str().is_empty() {
            true => dir,
            false => path.parent().unwrap_or(Path::new("")).join(&self.dir),
        };
        applied.map_err(|(offset, cause)| {
            let line = text.as_bytes()[..offset.min(text.len())]
                .iter()
                .filter(|byte| **byte == b'\n')
                .count()
                + 1;
            located(format!("line {line}: {cause}"))
        })
    }

    fn apply(&mut self, text: &str) -> Result<(), Located> {
        let table = DeTable::parse(text).map_err(|error| {
            (error.span().map_or(0, |span| span.start), error.message().to_owned())
        })?;
        let (mut entries, mut listed) = (Vec::new(), Vec::new());
        for (key, value) in table.get_ref() {
            let is_it = |name: &&str| name.eq_ignore_ascii_case(key.get_ref());
            match (TABLES.into_iter().find(is_it), LISTS.into_iter().find(is_it), value.get_ref()) {
                (Some(table), _, DeValue::Table(inner)) => flatten(table, "", inner, &mut entries),
                (_, Some(list), DeValue::Array(tables)) => {
                    listed.extend(tables.iter().map(|table| (list, table)))
                }
                _ => entries.push(("", key.get_ref().to_string(), key.span().start, value)),
            }
        }
        for_each(entries, text, |table, key, value| match table {
            "peers" => self.add_peer(key, value),
            "routes" => self.add_route(key, value),
            "keys" => self.add_key(key, value),
            "allow" => self.allow(key, value),
            _ => self.set(key, value),
        })?;
        let mut named = Vec::new();
        listed.sort_by_key(|(_, table)| table.span().start);
        listed.into_iter().try_for_each(|(list, table)| {
            let (mut entries, start) = (Vec::new(), table.span().start);
            if let DeValue::Table(inner) = table.get_ref() {
                flatten(list, "", inner, &mut entries);
            }
            match list {
                FORWARD => self.apply_forward((entries, start), text, &mut named),
                #[cfg(feature = "nats")]
                _ => {
                    use super::{Bridge, Direction, TO_NATS};
                    let direction = if list == TO_NATS { Direction::Out } else { Direction::In };
                    let mut bridge = Bridge::new(direction);
                    for_each(entries, text, |_, key, value| bridge.set(key, value))?;
                    self.add_bridge(bridge).map_err(|cause| (start, cause))
                }
                #[cfg(not(feature = "nats"))]
                _ => Err((start, "this build lacks the feature `nats`".to_owned())),
            }
        })
    }

    /// Applies one `[[forward]]`, whose destination must not be among those `named` before.
    fn apply_forward(
        &mut self,
        (entries, start): (Vec<Entry>, usize),
        text: &str,
        named: &mut Vec<String>,
    ) -> Result<(), Located> {
        let is_destination = |entry: &Entry| entry.1.eq_ignore_ascii_case(DESTINATION);
        let (destination, own) = entries.into_iter().partition(is_destination);
        let mut name = None;
        for_each(destination, text, |_, _, value| {
            self.add_forward(name.insert(value.to_ascii_uppercase()), &[])
        })?;
        let name = name.ok_or((start, format!("[[{FORWARD}]] needs {DESTINATION} = NAME")))?;
        if named.contains(&name) {
            return Err((start, format!("{name} has a [[{FORWARD}]] already")));
        }
        let name = named.push_mut(name);
        for_each(own, text, |_, key, value| self.add_forward(name, &[(key, value)]))
    }
}

/// Gives `set` the table, the key and the value of each entry, in the order of the file.
fn for_each(
    mut entries: Vec<Entry>,
    text: &str,
    mut set: impl FnMut(&str, &str, &str) -> Result<(), ConfigError>,
) -> Result<(), Located> {
    entries.sort_by_key(|(_, _, offset, _)| *offset);
    for (at, (table, key, offset, value)) in entries.iter().enumerate() {
        if entries[..at].iter().any(|it| it.0 == *table && it.1.eq_ignore_ascii_case(key)) {
            return Err((*offset, format!("{key} is given twice; keys ignore letter case")));
        }
        let value = match value.get_ref() {
            DeValue::String(text) => text.as_ref(),
            DeValue::Integer(number) if number.radix() == 10 => number.as_str(),
            DeValue::Boolean(_) => &text[value.span()],
            _ if LISTS.contains(table) || keys().any(|known| known.eq_ignore_ascii_case(key)) => {
                return Err((*offset, format!("{key} takes text in quotes")));
            }
            _ => "",
        };
        set(table, key, value).map_err(|error| (*offset, error.0))?;
    }
    Ok(())
}

/// A table, a key, the key's offset, and a value.
type Entry<'t> = (&'static str, String, usize, &'t Spanned<DeValue<'t>>);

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
            _ => entries.push((table, name, key.span().start, value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use postroad_core::Route;

    use super::*;

    fn load(bytes: &[u8]) -> Result<Config, String> {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut config) = (folder.path().join("node.toml"), Config::default());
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
        let all: Vec<_> =
            all.iter().map(|it| (it.to.as_str(), it.interval_ms, it.backlog_max)).collect();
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
