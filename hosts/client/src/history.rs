//! Reading a node's history, and managing its forwarding.

use std::ops::RangeInclusive;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::connection::garbled;
use crate::wire::{self, Command, Item, PageHead, Question, Request};
use crate::{Client, Error, Sample};

/// Which samples to export. The default is all, by source, point and time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct HistoryQuery {
    /// Only those that this node recorded. Without `after`, it is an error if the database has
    /// never had any.
    pub source: Option<String>,
    /// Only those of points that match: `*` is any text and `?` any character. With a `/` it may
    /// also match `SOURCE/point`.
    pub point: Option<String>,
    /// None before this time, in nanoseconds since 1970.
    pub from: Option<i64>,
    /// None after this.
    pub to: Option<i64>,
    /// Those that have arrived or changed since an [`Export::cursor`], in that order. `"0"` is the
    /// beginning.
    pub after: Option<String>,
    /// Those that could not be dated, in place of the others. Their times are uptimes, so it does
    /// not go with `from`, `to` or `after`.
    pub undated: bool,
}

impl HistoryQuery {
    /// The database and the arrival that a cursor names, if it is one. `"0"` names no database.
    #[doc(hidden)]
    pub fn parse_cursor(cursor: &str) -> Option<(Option<u32>, i64)> {
        if cursor == "0" {
            return Some((None, 0));
        }
        let (id, arrival) = cursor.split_once('-')?;
        let arrival = arrival.parse().ok().filter(|arrival| *arrival >= 0)?;
        Some((Some(u32::from_str_radix(id, 16).ok()?), arrival))
    }
}

/// A sample, and where it is from.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Exported<'p> {
    /// The node that recorded it.
    pub source: &'p str,
    /// If it is undated, the start of that node whose uptime its time is.
    pub boot: Option<u64>,
    /// The sample.
    pub sample: Sample<'p>,
}

/// Part of an export. It may be empty.
pub struct Page {
    has_several_sources: bool,
    items: Bytes,
}

impl Page {
    /// Whether more than one source's samples could be in this export, so that a point's name
    /// alone does not tell them apart.
    pub fn has_several_sources(&self) -> bool {
        self.has_several_sources
    }

    /// What it takes in memory.
    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        self.items.len()
    }

    /// Its samples.
    pub fn samples(&self) -> impl Iterator<Item = Exported<'_>> {
        let (mut rest, mut owner) = (&self.items[..], ("", "", None));
        std::iter::from_fn(move || {
            loop {
                let item;
                (item, rest) = wire::decode(rest)?;
                match item {
                    Item::Point { source, point, boot } => owner = (source, point, boot),
                    Item::Sample { time, quality, value } => {
                        let (source, point, boot) = owner;
                        let sample = Sample { point, time, value, quality };
                        return Some(Exported { source, boot, sample });
                    }
                }
            }
        })
    }
}

/// An export under way. It has at least all that the node had acknowledged when it began.
pub struct Export<'c> {
    client: &'c mut Client,
    query: HistoryQuery,
    resume: Option<Vec<u8>>,
    cursor: Option<String>,
    is_over: bool,
}

impl Export<'_> {
    /// The next page, or `None` after the last.
    pub async fn next_page(&mut self) -> Result<Option<Page>, Error> {
        if self.is_over {
            return Ok(None);
        }
        let (query, resume) = (self.query.clone(), self.resume.clone());
        let answer = self.client.question(&Question::Export { query, resume }).await?;
        let (head, items): (PageHead, _) = wire::decode(&answer).ok_or_else(garbled)?;
        if self.cursor.is_none() || self.query.after.is_some() {
            self.cursor = Some(head.cursor);
        }
        (self.is_over, self.resume) = (head.resume.is_none(), head.resume);
        let (has_several_sources, items) = (head.has_several_sources, answer.slice_ref(items));
        Ok(Some(Page { has_several_sources, items }))
    }

    /// Where the next page starts, if there is one, for one who asks for each page afresh.
    #[doc(hidden)]
    pub fn place(&mut self) -> &mut Option<Vec<u8>> {
        &mut self.resume
    }

    /// What to give as [`HistoryQuery::after`] to miss nothing. By arrival it moves with each page.
    /// By point it is where the export began, so use it once that is over.
    pub fn cursor(&self) -> Option<&str> {
        self.cursor.as_deref()
    }
}

/// One source's point.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PointInfo {
    /// The node that records it.
    pub source: String,
    /// Its name.
    pub point: String,
    /// How many samples it has.
    pub samples: u64,
    /// The time of the first, in nanoseconds since 1970.
    pub first: Option<i64>,
    /// The time of the last.
    pub last: Option<i64>,
    /// How many more could not be dated.
    pub undated: u64,
}

/// A range of times in which a destination may lack samples.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Gap {
    /// The node that did not forward them.
    pub source: String,
    /// The node that they were for.
    pub destination: String,
    /// The first time, in nanoseconds since 1970.
    pub from: i64,
    /// The last time.
    pub to: i64,
    /// The most that can be missing.
    pub samples: u64,
    /// `expired`, `backlog`, `purged`, `crash`, `stopped`, `database` or `other`.
    pub cause: String,
}

impl Client {
    /// Starts reading samples from the node's database.
    pub fn export_history(&mut self, query: &HistoryQuery) -> Export<'_> {
        Export { client: self, query: query.clone(), resume: None, cursor: None, is_over: false }
    }

    /// The points in the node's database, by source and name.
    pub async fn history_points(&mut self) -> Result<Vec<PointInfo>, Error> {
        let mut points: Vec<PointInfo> = Vec::new();
        loop {
            let after = points.last().map(|last| (last.source.clone(), last.point.clone()));
            let question = Question::Points { after: after.unwrap_or_default() };
            match self.question_in_json::<Vec<_>>(&question).await? {
                page if page.is_empty() => return Ok(points),
                page => points.extend(page),
            }
        }
    }

    /// The gaps that the node knows of and that have not been filled: its own and other nodes'.
    pub async fn history_gaps(&mut self) -> Result<Vec<Gap>, Error> {
        self.question_in_json(&Question::Gaps).await
    }

    /// Seals the pending samples into messages now, and says how many there were for the
    /// destination that had most.
    pub async fn flush_history(&mut self) -> Result<u64, Error> {
        self.command(Command::FlushHistory, true).await
    }

    /// Drops all that is queued or pending for a destination, as a gap. Says how many samples.
    pub async fn purge_history(&mut self, destination: &str) -> Result<u64, Error> {
        self.command(Command::PurgeHistory { destination: destination.to_owned() }, false).await
    }

    /// Has the node send a range of times again from its database. It returns once the node is
    /// sure to, and the samples follow behind all that is queued.
    pub async fn resend_history(
        &mut self,
        destination: &str,
        range: RangeInclusive<i64>,
    ) -> Result<(), Error> {
        let (destination, (from, to)) = (destination.to_owned(), range.into_inner());
        self.command(Command::ResendHistory { destination, from, to }, true).await
    }

    /// Has the node ask another to do that. The request waits for the link as any message does.
    pub async fn request_history(
        &mut self,
        source: &str,
        range: RangeInclusive<i64>,
    ) -> Result<(), Error> {
        let (source, (from, to)) = (source.to_owned(), range.into_inner());
        self.command(Command::RequestHistory { source, from, to }, true).await
    }

    pub(crate) async fn question(&mut self, question: &Question) -> Result<Bytes, Error> {
        let json = serde_json::to_vec(question).expect("a question is plain data");
        self.call(&Request::History, &json, true).await
    }

    async fn question_in_json<T: DeserializeOwned>(
        &mut self,
        question: &Question,
    ) -> Result<T, Error> {
        serde_json::from_slice(&self.question(question).await?).map_err(|_| garbled())
    }
}
