//! What a URL says: a queue's address, and the query. A parameter that is not known is an error, so
//! that a misspelt `ttl` does not pass.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use postroad_client::wire;
use postroad_core::units::parse_duration;
use postroad_formats::{Options, parse_time};

use super::Failure;
use super::failure::Answer;

pub(super) struct Queue(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Queue {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let segments = Path::<Vec<String>>::from_request_parts(parts, state).await;
        match segments.map_err(|error| Failure::invalid(error.body_text()))?.join("/") {
            address if address == wire::HISTORY => {
                Err(Failure::invalid("history is under /v1/history"))
            }
            address => Ok(Self(address)),
        }
    }
}

pub(super) struct Params {
    pairs: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let query =
            Query::try_from_uri(&parts.uri).map_err(|error| Failure::invalid(error.body_text()))?;
        Ok(Self { pairs: query.0, known: Vec::new() })
    }
}

/// Refuses every parameter, for a path that takes none.
pub(super) struct NoParams;

impl<S: Sync> FromRequestParts<S> for NoParams {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        Params::from_request_parts(parts, state).await?.finish().map(|()| Self)
    }
}

/// Whether it is that name, with hyphens or with underscores.
fn is_named(given: &str, name: &str) -> bool {
    given.replace('-', "_") == name.replace('-', "_")
}

impl Params {
    /// Takes every value of a parameter.
    pub fn all(&mut self, name: &'static str) -> Vec<String> {
        self.known.push(name);
        self.pairs.extract_if(.., |it| is_named(&it.0, name)).map(|it| it.1).collect()
    }

    fn read<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Answer<Option<T>> {
        match &self.all(name)[..] {
            [] => Ok(None),
            [text] => {
                parse(text).map(Some).map_err(|cause| Failure::invalid(format!("{name}: {cause}")))
            }
            _ => Err(Failure::invalid(format!("{name} is given twice"))),
        }
    }

    pub fn take<T: FromStr<Err: Display>>(&mut self, name: &'static str) -> Answer<Option<T>> {
        self.read(name, str::parse)
    }

    pub fn need(&mut self, name: &'static str) -> Answer<String> {
        self.take(name)?.ok_or_else(|| Failure::invalid(format!("{name} is required")))
    }

    pub fn count(&mut self, name: &'static str, default: usize, most: usize) -> Answer<usize> {
        let parse = |text: &str| text.parse().ok().filter(|it| (1..=most).contains(it));
        let count = self.read(name, |text| parse(text).ok_or(format!("it must be 1 to {most}")));
        Ok(count?.unwrap_or(default))
    }

    /// `limits` are as a user would write them.
    pub fn duration(
        &mut self,
        name: &'static str,
        limits: RangeInclusive<&str>,
    ) -> Answer<Option<Duration>> {
        let (least, most) = limits.into_inner();
        self.read(name, |text| {
            let [least_time, given, most_time] = [least, text, most].map(parse_duration);
            let given = given.map_err(|error| error.to_string())?;
            let is_within =
                least_time.is_ok_and(|it| it <= given) && most_time.is_ok_and(|it| given <= it);
            is_within.then_some(given).ok_or(format!("it must be {least} to {most}"))
        })
    }

    pub fn time(&mut self, name: &'static str) -> Answer<Option<i64>> {
        // The plus of an offset that was not escaped has become a space.
        let mend =
            |text: &str| if text.contains('T') { text.replace(' ', "+") } else { text.to_owned() };
        self.read(name, |text| parse_time(&mend(text), &Options::default()))
    }

    /// Refuses any that have not been taken.
    pub fn finish(self) -> Answer<()> {
        let Some((name, _)) = self.pairs.first() else { return Ok(()) };
        let known = if self.known.is_empty() {
            "none".to_owned()
        } else {
            self.known.join(", ").replace('-', "_")
        };
        Err(Failure::invalid(format!("unknown parameter '{name:.60}'; this path takes {known}")))
    }
}
