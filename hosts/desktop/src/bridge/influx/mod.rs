//! The sink to InfluxDB, and to any engine that has its API for writing.
//!
//! The sink reads the node's database in the order of arrival. An engine keeps one value for each series
//! and time, so a page that a crash repeats does no harm.

mod database;
mod engine;
mod writer;

use std::any::Any;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use postroad_protocol::{BridgeDirection, BridgeInfo, wire};

use super::dial::TlsFiles;
use super::pump::pump;
use super::{Bridge, Context, Kind};
use crate::ConfigError;
use crate::config::{parse, unknown_key};
use database::Pages;
use engine::{Engine, EngineUrl, Version};
use writer::Writer;

/// The most lines in one request, which is what InfluxDB advises.
const BATCH_MAX: usize = 5000;

pub(crate) const TO_INFLUX: Kind =
    Kind { keys: &KEYS, named_by: "bucket", new: || Ok(Box::new(Settings::default())) };

const KEYS: [&str; 10] = [
    "url",
    "bucket",
    "org",
    "version",
    "token_file",
    "password_file",
    "text",
    "tls_ca",
    "tls_cert",
    "tls_key",
];

#[derive(Clone, Debug, Default, PartialEq)]
struct Settings {
    url: Option<EngineUrl>,
    bucket: String,
    org: Option<String>,
    version: Option<Version>,
    token_file: Option<PathBuf>,
    password_file: Option<PathBuf>,
    /// Whether the engine is given text, unless that goes by what engine it is.
    takes_text: Option<bool>,
    tls: TlsFiles,
}

impl Settings {
    /// Sets one of [`KEYS`].
    fn set_known(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            "url" => self.url = Some(value.parse()?),
            "bucket" | "org"
                if !(1..=256).contains(&value.len()) || value.contains(char::is_control) =>
            {
                return Err("it is 1 to 256 bytes of plain text".to_owned());
            }
            "bucket" => value.clone_into(&mut self.bucket),
            "org" => self.org = Some(value.to_owned()),
            "version" => {
                self.version =
                    Some(parse::choice(value, &[("1", Version::One), ("2", Version::Two)])?)
            }
            "token_file" => self.token_file = Some(value.into()),
            "password_file" => self.password_file = Some(value.into()),
            "text" => {
                self.takes_text = parse::choice(
                    value,
                    &[("auto", None), ("on", Some(true)), ("off", Some(false))],
                )?
            }
            "tls_ca" => self.tls.ca = Some(value.into()),
            "tls_cert" => self.tls.cert = Some(value.into()),
            "tls_key" => self.tls.key = Some(value.into()),
            _ => unreachable!("{key} is listed in KEYS, and is not set"),
        }
        Ok(())
    }

    fn shown_url(&self) -> String {
        self.url.as_ref().map(ToString::to_string).unwrap_or_default()
    }

    fn name(&self) -> String {
        let org = self.org.as_ref().map(|org| format!(" of {org}")).unwrap_or_default();
        format!("{}{org} at {}", self.bucket, self.shown_url())
    }
}

impl Bridge for Settings {
    fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        let Some(key) = KEYS.into_iter().find(|known| known.eq_ignore_ascii_case(key)) else {
            return Err(unknown_key(key, KEYS));
        };
        self.set_known(key, value).map_err(|cause| ConfigError::for_key(key, &cause))
    }

    fn check(&self, earlier: &[Arc<dyn Bridge>]) -> Result<(), String> {
        let Some(url) = self.url.as_ref().filter(|_| !self.bucket.is_empty()) else {
            return Err("a sink needs a url and a bucket".to_owned());
        };
        if self.password_file.is_some() && !url.has_user() {
            Err("a password needs a user: write http://USER@HOST:PORT".to_owned())
        } else if self.token_file.is_some() && url.has_user() {
            Err("give a token or a user, and not both".to_owned())
        } else if earlier.iter().any(|other| other.sink_name() == self.sink_name()) {
            Err("another sink has the same url and bucket".to_owned())
        } else {
            self.tls.check(url.uses_tls(), "https")
        }
    }

    fn is_same(&self, other: &dyn Bridge) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }

    fn describe(&self) -> BridgeInfo {
        let mut info = BridgeInfo::default();
        info.name = format!("history to {}", self.bucket);
        info.direction = BridgeDirection::Out;
        wire::HISTORY.clone_into(&mut info.queue);
        info.subject.clone_from(&self.bucket);
        info.url = self.shown_url();
        info
    }

    fn sink_name(&self) -> Option<String> {
        Some(self.name())
    }

    fn run(&self, context: Context) -> Pin<Box<dyn Future<Output = ()>>> {
        let in_folder = |path: &Option<PathBuf>| Some(context.dir.join(path.as_ref()?));
        let settings = Self {
            token_file: in_folder(&self.token_file),
            password_file: in_folder(&self.password_file),
            tls: self.tls.relative_to(&context.dir),
            ..self.clone()
        };
        let pages = Pages::new(context.connector.clone(), self.name());
        Box::pin(pump(pages, Writer::new(Engine::new(settings)), BATCH_MAX, context))
    }
}
