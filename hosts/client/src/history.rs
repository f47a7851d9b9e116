//! Reading a node's history, and managing its forwarding.

use std::ops::RangeInclusive;

use bytes::Bytes;
use postroad_protocol::{Command, HistoryRequest, PageHead};
use serde::de::DeserializeOwned;

use crate::connection::{Call, garbled};
use crate::wire::{self, Request};
use crate::{
    Client, Deleted, DeletionPlan, Error, Exported, Gap, HistoryQuery, PointInfo, Selection,
};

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

    /// The page's samples.
    pub fn samples(&self) -> impl Iterator<Item = Exported<'_>> {
        Exported::unpack(&self.items)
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
        let query = self.query.clone();
        let resume = self.resume.clone();
        let answer = self.client.ask_history(&HistoryRequest::Export { query, resume }).await?;
        let (head, items): (PageHead, _) = wire::decode(&answer).ok_or_else(garbled)?;
        if self.cursor.is_none() || self.query.after.is_some() {
            self.cursor = Some(head.cursor);
        }
        self.is_over = head.resume.is_none();
        self.resume = head.resume;
        let has_several_sources = head.has_several_sources;
        let items = answer.slice_ref(items);
        Ok(Some(Page { has_several_sources, items }))
    }

    /// What to give as [`HistoryQuery::after`] to miss nothing. By arrival it moves with each page.
    /// By point it is where the export began, so use it once that is over.
    pub fn cursor(&self) -> Option<&str> {
        self.cursor.as_deref()
    }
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
            let request = HistoryRequest::Points { after: after.unwrap_or_default() };
            match self.ask_history_for_json::<Vec<_>>(&request).await? {
                page if page.is_empty() => return Ok(points),
                page => points.extend(page),
            }
        }
    }

    /// A message that says that a pattern matches no point, and suggests one, unless it matches some.
    pub async fn suggest_point(
        &mut self,
        source: Option<&str>,
        pattern: &str,
    ) -> Result<Option<String>, Error> {
        let request = HistoryRequest::Suggest {
            source: source.map(str::to_owned),
            point: pattern.to_owned(),
        };
        self.ask_history_for_json(&request).await
    }

    /// Finds out what deleting would remove.
    pub async fn plan_deletion(&mut self, selection: &Selection) -> Result<DeletionPlan, Error> {
        let mut plan = DeletionPlan::default();
        let mut next = Some(Default::default());
        while let Some(after) = next {
            let request = HistoryRequest::Tally { selection: selection.clone(), after };
            next = plan.add(self.ask_history_for_json(&request).await?);
        }
        Ok(plan)
    }

    /// Deletes what has been planned, here and at every destination. It returns once that is sure.
    pub async fn delete_history(
        &mut self,
        selection: &Selection,
        plan: &DeletionPlan,
    ) -> Result<Deleted, Error> {
        self.command(selection.command(plan), false).await
    }

    /// The gaps that the node knows of and that have not been filled: its own and other nodes'.
    pub async fn history_gaps(&mut self) -> Result<Vec<Gap>, Error> {
        self.ask_history_for_json(&HistoryRequest::Gaps).await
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
        let destination = destination.to_owned();
        let (from, to) = range.into_inner();
        self.command(Command::ResendHistory { destination, from, to }, true).await
    }

    /// Has the node ask another to do that. The request waits for the link as any message does.
    pub async fn request_history(
        &mut self,
        source: &str,
        range: RangeInclusive<i64>,
    ) -> Result<(), Error> {
        let source = source.to_owned();
        let (from, to) = range.into_inner();
        self.command(Command::RequestHistory { source, from, to }, true).await
    }

    /// The reply to a request as the node gives it.
    async fn ask_history(&mut self, request: &HistoryRequest) -> Result<Bytes, Error> {
        let json = serde_json::to_vec(request).expect("a request is plain data");
        self.call(&Request::History, &json, Call::REPEATABLE).await
    }

    async fn ask_history_for_json<T: DeserializeOwned>(
        &mut self,
        request: &HistoryRequest,
    ) -> Result<T, Error> {
        serde_json::from_slice(&self.ask_history(request).await?).map_err(|_| garbled())
    }
}
