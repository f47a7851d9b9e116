//! A node's settings, from code, from `KEY=VALUE`, or from a TOML file.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use postroad_core::units::{parse_duration, parse_size};
use postroad_core::{NodeName, Quota, Route};
use postroad_std::Endpoint;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Two message files: one for anything, and one that is kept for local queues.
const STORE_BYTES_MIN: u64 = 8 << 20;
/// Its table of files takes 12 MiB of memory.
const STORE_BYTES_MAX: u64 = 1 << 40;
/// What fits in a message file.
const MESSAGE_BYTES_MAX: u64 = (4 << 20) - 1024;
const EXPRESS_BYTES_MAX: u64 = 2 << 30;
const FILE_BYTES_MAX: u64 = 1 << 20;
const TABLES: [&str; 2] = ["peers", "routes"];

type Setter = fn(&mut Config, &str) -> Result<(), String>;

const KEYS: [(&str, Setter); 18] = [
    ("name", |config, value| parsed(value.parse()).map(|name| config.name = Some(name))),
    ("dir", |config, value| parsed(value.parse()).map(|dir| config.dir = dir)),
    ("listen", |config, value| listen_address(value).map(|address| config.listen = address)),
    ("http", |_, value| match value.eq_ignore_ascii_case("off") {
        true => Ok(()),
        false => Err("this version serves no HTTP, so it can only be off".to_owned()),
    }),
    ("KEEP_ALIVE", |config, value| timer(value).map(|ms| config.keep_alive_ms = ms)),
    ("LINK_TIMEOUT", |config, value| timer(value).map(|ms| config.link_timeout_ms = ms)),
    ("RECONNECT_MAX", |config, value| timer(value).map(|ms| config.reconnect_ms_max = ms)),
    ("STORE_SIZE", |config, value| match size(value)? {
        bytes @ STORE_BYTES_MIN..=STORE_BYTES_MAX => {
            Ok(bytes).map(|bytes| config.store_bytes = bytes)
        }
        _ => Err("it must be between 8MiB and 1TiB".to_owned()),
    }),
    ("MESSAGE_SIZE_MAX", |config, value| match size(value)? {
        bytes @ 1..=MESSAGE_BYTES_MAX => {
            Ok(bytes).map(|bytes| config.message_bytes_max = Some(bytes as u32))
        }
        _ => Err(format!("it must be between 1 and {MESSAGE_BYTES_MAX} bytes")),
    }),
    ("TRUST_CLOCK", |config, value| switch(value).map(|on| config.trust_clock = on)),
    ("RELAY", |config, value| switch(value).map(|on| config.relay = on)),
    ("EXPRESS_MEMORY", |config, value| match size(value)? {
        bytes @ ..=EXPRESS_BYTES_MAX => {
            Ok(bytes).map(|bytes| config.express_bytes = bytes as usize)
        }
        _ => Err("it must be at most 2GiB".to_owned()),
    }),
    ("NODE_QUOTA", |config, value| or_none(value, size).map(|it| config.quota.bytes = it)),
    ("NODE_QUOTA_MESSAGES", |config, value| {
        or_none(value, count).map(|it| config.quota.messages = it)
    }),
    ("NODE_OVERFLOW", |config, value| parsed(value.parse()).map(|it| config.quota.overflow = it)),
    ("PEER_QUOTA", |config, value| or_none(value, size).map(|it| config.peer_quota.bytes = it)),
    ("PEER_QUOTA_MESSAGES", |config, value| {
        or_none(value, count).map(|it| config.peer_quota.messages = it)
    }),
    ("PEER_OVERFLOW", |config, value| {
        parsed(value.parse()).map(|it| config.peer_quota.overflow = it)
    }),
];

fn parsed<T>(result: Result<T, impl Display>) -> Result<T, String> {
    result.map_err(|error| error.to_string())
}

fn size(value: &str) -> Result<u64, String> {
    parse_size(value).map_err(|error| format!("'{value}': {error}"))
}

fn count(value: &str) -> Result<u64, String> {
    value
        .parse()
        .ok()
        .filter(|count| *count > 0)
        .ok_or_else(|| format!("'{value}' is not none, or a number above zero"))
}

fn or_none(value: &str, parse: fn(&str) -> Result<u64, String>) -> Result<Option<u64>, String> {
    (!value.eq_ignore_ascii_case("none")).then(|| parse(value)).transpose()
}

fn listen_address(value: &str) -> Result<String, String> {
    let sound = value
        .rsplit_once(':')
        .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    sound.then(|| value.to_owned()).ok_or_else(|| format!("'{value}' is not HOST:PORT"))
}

fn timer(value: &str) -> Result<u32, String> {
    let duration = parse_duration(value).map_err(|error| format!("'{value}': {error}"))?;
    let sound = (Duration::from_millis(10)..=Duration::from_secs(30 * 86_400)).contains(&duration);
    sound
        .then_some(duration.as_millis() as u32)
        .ok_or_else(|| "it must be between 10ms and 30d".to_owned())
}

fn switch(value: &str) -> Result<bool, String> {
    value.to_ascii_lowercase().parse().map_err(|_| format!("'{value}' is not true or false"))
}

/// What is wrong with a setting, and where it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// A node's settings. The default is a working node on loopback.
#[derive(Clone, Debug)]
pub struct Config {
    /// The node's folder.
    pub dir: PathBuf,
    pub(crate) name: Option<NodeName>,
    pub(crate) listen: String,
    pub(crate) peers: Vec<(NodeName, Endpoint)>,
    pub(crate) routes: Vec<Route>,
    pub(crate) keep_alive_ms: u32,
    pub(crate) link_timeout_ms: u32,
    pub(crate) reconnect_ms_max: u32,
    pub(crate) store_bytes: u64,
    pub(crate) message_bytes_max: Option<u32>,
    pub(crate) trust_clock: bool,
    pub(crate) relay: bool,
    pub(crate) express_bytes: usize,
    pub(crate) quota: Quota,
    pub(crate) peer_quota: Quota,
}

impl Default for Config {
    fn default() -> Self {
        let link = postroad_core::LinkOptions::default();
        Self {
            dir: "postroad-data".into(),
            name: None,
            listen: "127.0.0.1:7801".to_owned(),
            peers: Vec::new(),
            routes: Vec::new(),
            keep_alive_ms: link.keep_alive_ms,
            link_timeout_ms: link.timeout_ms,
            reconnect_ms_max: postroad_core::Config::default().retry_ms_max,
            store_bytes: 64 << 30,
            message_bytes_max: None,
            trust_clock: true,
            relay: true,
            express_bytes: postroad_std::Limits::default().express,
            quota: Quota::default(),
            peer_quota: Quota::default(),
        }
    }
}

impl Config {
    /// Sets a top-level key of the configuration file, in any letter case.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        if let Some((key, set)) = KEYS.iter().find(|(known, _)| known.eq_ignore_ascii_case(key)) {
            return set(self, value).map_err(|cause| ConfigError(format!("{key}: {cause}")));
        }
        let likeness =
            |known: &&str| strsim::jaro_winkler(&known.to_lowercase(), &key.to_lowercase());
        let known = KEYS.iter().map(|(known, _)| *known).chain(TABLES);
        let nearest = known
            .max_by(|one, other| likeness(one).total_cmp(&likeness(other)))
            .unwrap_or_default();
        Err(ConfigError(match nearest.eq_ignore_ascii_case(key) {
            true => format!(
                "{nearest} must be a table: [{nearest}], then one NAME = VALUE on each line"
            ),
            false => format!("unknown key '{key}'; the nearest known key is {nearest}"),
        }))
    }

    /// Says where to dial a node: `HOST:PORT`, `serial:PORT[@BAUD]` or `serial-tcp:HOST:PORT`.
    pub fn add_peer(&mut self, name: &str, address: &str) -> Result<(), ConfigError> {
        let failed = |cause| ConfigError(format!("peer '{name}': {cause}"));
        let peer =
            (parsed(name.parse()).map_err(failed)?, parsed(address.parse()).map_err(failed)?);
        self.peers.retain(|(name, _)| *name != peer.0);
        self.peers.push(peer);
        Ok(())
    }

    /// Relays messages for the node `to` through the peer `via`. `*` is every node that is not
    /// itself a peer.
    pub fn add_route(&mut self, to: &str, via: &str) -> Result<(), ConfigError> {
        let name = |text: &str| {
            text.parse().map_err(|cause| ConfigError(format!("route '{to}={via}': {cause}")))
        };
        let route = Route { to: (to != "*").then(|| name(to)).transpose()?, via: name(via)? };
        self.routes.retain(|old| old.to != route.to);
        self.routes.push(route);
        Ok(())
    }

    /// Applies a TOML file. A relative `dir` in it is relative to the file.
    pub fn load(&mut self, path: &Path) -> Result<(), ConfigError> {
        let located = |cause: String| ConfigError(format!("{}: {cause}", path.display()));
        let text = read_text(path).map_err(located)?;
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

    /// Fails with an offset in `text` and the cause.
    fn apply(&mut self, text: &str) -> Result<(), (usize, String)> {
        let table = DeTable::parse(text).map_err(|error| {
            (error.span().map_or(0, |span| span.start), error.message().to_owned())
        })?;
        let mut entries = Vec::new();
        for (key, value) in table.get_ref() {
            match (
                TABLES.into_iter().find(|table| table.eq_ignore_ascii_case(key.get_ref())),
                value.get_ref(),
            ) {
                (Some(table), DeValue::Table(inner)) => flatten(table, "", inner, &mut entries),
                _ => entries.push(("", key.get_ref().to_string(), key.span().start, value)),
            }
        }
        entries.sort_by_key(|(_, _, offset, _)| *offset);
        for (at, (table, key, offset, value)) in entries.iter().enumerate() {
            if entries[..at]
                .iter()
                .any(|earlier| earlier.0 == *table && earlier.1.eq_ignore_ascii_case(key))
            {
                return Err((*offset, format!("{key} is given twice; keys ignore letter case")));
            }
            let value = match value.get_ref() {
                DeValue::String(text) => text.as_ref(),
                DeValue::Integer(number) if number.radix() == 10 => number.as_str(),
                DeValue::Boolean(_) => &text[value.span()],
                _ if KEYS.iter().any(|(known, _)| known.eq_ignore_ascii_case(key)) => {
                    return Err((*offset, format!("{key} takes text in quotes")));
                }
                _ => "",
            };
            let result = match *table {
                "peers" => self.add_peer(key, value),
                "routes" => self.add_route(key, value),
                _ => self.set(key, value),
            };
            result.map_err(|error| (*offset, error.0))?;
        }
        Ok(())
    }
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

/// Reads a text file as editors save it: UTF-8 or UTF-16, with any line endings.
fn read_text(path: &Path) -> Result<String, String> {
    let file = parsed(std::fs::File::open(path))?;
    let mut bytes = Vec::new();
    parsed(std::io::Read::read_to_end(
        &mut std::io::Read::take(file, FILE_BYTES_MAX + 1),
        &mut bytes,
    ))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err("it is over 1 MiB, too large to be a configuration".to_owned());
    }
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect::<Vec<_>>())
            .ok()
    };
    let text = match &bytes[..] {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    let text = text.ok_or("it is not UTF-8 or UTF-16 text; save it as UTF-8")?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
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
            assert_eq!(config.routes, [Route { to: None, via: "HQ.HUB".parse().unwrap() }]);
        }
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
        ] {
            let error = load(text.as_bytes()).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
