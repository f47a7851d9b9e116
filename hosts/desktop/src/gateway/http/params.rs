//! What a URL says: a queue's address, and the query. A parameter that is not known is an error, so
//! that a misspelt `ttl` does not pass.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Path};
use axum::http::Uri;
use axum::http::request::Parts;
use postroad_core::units::parse_duration;
use postroad_formats::{Options, Zone, parse_end_time, parse_time_or_ago};
use postroad_protocol::wire;
use serde_json::json;

use super::error::{HttpError, HttpResult};
use super::openapi::Parameter;

/// The two forms of a queue's path. An address with a node in it may be two segments, or one with its
/// slash escaped. Each form has its ending for an operation's id, and its words for the queue.
pub(super) const QUEUE_PATHS: [(&str, &str, &str); 2] = [
    ("/v1/queues/{queue}", "", "a queue"),
    ("/v1/queues/{node}/{queue}", "Remote", "the outgoing queue for another node's queue"),
];

/// The address in the path.
pub(super) struct Queue(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Queue {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> HttpResult<Self> {
        let segments = Path::<Vec<String>>::from_request_parts(parts, state).await;
        let address = segments.map_err(|error| HttpError::invalid(error.body_text()))?.join("/");
        if address == wire::HISTORY {
            return Err(HttpError::invalid("history is under /v1/history"));
        }
        Ok(Self(address))
    }
}

/// A parameter that is a number from 1 up to a limit.
pub(super) struct CountParam {
    pub name: &'static str,
    pub default: usize,
    pub max: usize,
    pub meaning: &'static str,
}

impl CountParam {
    pub fn describe(&self) -> Parameter {
        let schema = json!({ "type": "integer", "minimum": 1, "maximum": self.max, "default": self.default });
        Parameter::new(self.name, schema, self.meaning)
    }
}

/// A parameter that is a duration. Its default and its limits are as a user would write them.
pub(super) struct DurationParam {
    pub name: &'static str,
    pub default: &'static str,
    pub min: &'static str,
    pub max: &'static str,
    pub meaning: &'static str,
}

impl DurationParam {
    pub fn describe(&self) -> Parameter {
        let meaning =
            format!("{}: a number and ms, s, m, h or d, up to {}", self.meaning, self.max);
        Parameter::new(self.name, json!({ "type": "string", "default": self.default }), &meaning)
    }
}

/// The parameters `from` and `to`.
pub(super) fn time_range() -> [Parameter; 2] {
    let schema = json!({ "type": "string", "examples": ["2024-05-31T12:00:00Z"] });
    [
        Parameter::new("from", schema.clone(), "The first time"),
        Parameter::new(
            "to",
            schema,
            "The last time, which is included. A date alone is the end of that day",
        ),
    ]
}

/// A time in which the plus of an offset was not escaped, and so has become a space.
pub(super) fn with_plus_restored(time: &str) -> String {
    if time.contains('T') { time.replace(' ', "+") } else { time.to_owned() }
}

/// The names and values in a URL's query.
pub(super) fn query_pairs(uri: &Uri) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
}

/// The names of the query parameters in the description of the request's operation.
#[derive(Clone)]
pub(super) struct DeclaredParams(pub Arc<[String]>);

pub(super) struct Params {
    pairs: Vec<(String, String)>,
    declared: Arc<[String]>,
}

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> HttpResult<Self> {
        let DeclaredParams(declared) =
            parts.extensions.get().cloned().expect("each operation has them");
        Ok(Self { pairs: query_pairs(&parts.uri).into_owned().collect(), declared })
    }
}

/// Refuses every parameter, for a path that takes none.
pub(super) struct NoParams;

impl<S: Sync> FromRequestParts<S> for NoParams {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> HttpResult<Self> {
        Params::from_request_parts(parts, state).await?.finish().map(|()| Self)
    }
}

/// Whether two names are the same, with hyphens or with underscores.
fn is_same_name(one: &str, other: &str) -> bool {
    let plain = |byte| if byte == b'-' { b'_' } else { byte };
    one.bytes().map(plain).eq(other.bytes().map(plain))
}

impl Params {
    /// Takes every value of a parameter.
    pub fn all(&mut self, name: &str) -> Vec<String> {
        let is_declared = || self.declared.iter().any(|declared| is_same_name(declared, name));
        debug_assert!(is_declared(), "the operation's description lacks the parameter {name}");
        let given = self.pairs.extract_if(.., |(given, _)| is_same_name(given, name));
        given.map(|(_, value)| value).collect()
    }

    fn read<T, E: Display>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> HttpResult<Option<T>> {
        match &self.all(name)[..] {
            [] => Ok(None),
            [text] => parse(text)
                .map(Some)
                .map_err(|cause| HttpError::invalid(format!("{name}: {cause}"))),
            _ => Err(HttpError::invalid(format!("{name} is given twice"))),
        }
    }

    pub fn take<T: FromStr<Err: Display>>(&mut self, name: &str) -> HttpResult<Option<T>> {
        self.read(name, str::parse)
    }

    pub fn required(&mut self, name: &str) -> HttpResult<String> {
        self.take(name)?.ok_or_else(|| HttpError::invalid(format!("{name} is required")))
    }

    pub fn count(&mut self, param: &CountParam) -> HttpResult<usize> {
        let count = self.read(param.name, |text| match text.parse() {
            Ok(count @ 1..) if count <= param.max => Ok(count),
            _ => Err(format!("it must be 1 to {}", param.max)),
        });
        Ok(count?.unwrap_or(param.default))
    }

    pub fn duration(&mut self, param: &DurationParam) -> HttpResult<Duration> {
        let known = |text| parse_duration(text).expect("a parameter's own durations are valid");
        let duration = self.read(param.name, |text| match parse_duration(text) {
            Ok(given) if (known(param.min)..=known(param.max)).contains(&given) => Ok(given),
            Ok(_) => Err(format!("it must be {} to {}", param.min, param.max)),
            Err(error) => Err(error.to_string()),
        });
        Ok(duration?.unwrap_or_else(|| known(param.default)))
    }

    /// The parameters `from` and `to`. A time that names no zone is in `zone`, or else in UTC.
    pub fn range(&mut self, zone: Option<&Zone>) -> HttpResult<(Option<i64>, Option<i64>)> {
        let mut options = Options::default();
        options.timezone = zone.cloned();
        let from =
            self.read("from", |text| parse_time_or_ago(&with_plus_restored(text), &options))?;
        Ok((from, self.read("to", |text| parse_end_time(&with_plus_restored(text), &options))?))
    }

    /// The parameter `timezone`, in which a plus that was not escaped has become a space.
    pub fn zone(&mut self) -> HttpResult<Option<Zone>> {
        self.read("timezone", |text| text.replace(' ', "+").parse())
    }

    /// Refuses any parameters that have not been taken.
    pub fn finish(self) -> HttpResult<()> {
        let Some((name, _)) = self.pairs.first() else { return Ok(()) };
        let known =
            if self.declared.is_empty() { "none".to_owned() } else { self.declared.join(", ") };
        Err(HttpError::invalid(format!("unknown parameter '{name:.60}'; this path takes {known}")))
    }
}
