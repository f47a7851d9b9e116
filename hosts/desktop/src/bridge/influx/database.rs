//! The database's end of a sink.

use std::sync::Arc;
use std::time::Duration;

use postroad_protocol::{Exported, PageHead};
use postroad_sql::{Owned, Rejection};

use crate::admin::AdminReply;
use crate::bridge::pump::{Outcome, Source};
use crate::budget::Budget;
use crate::historian::FeedRequest;
use crate::in_process::{Client, Connector};
use crate::reactor::Origin;

/// A sink that has had everything asks again after this long.
const IDLE_PAUSE: Duration = Duration::from_millis(500);

/// A sample, and the node that recorded it.
pub(super) struct Sourced {
    pub source: Arc<str>,
    pub sample: Owned,
}

/// Gives one page at a time, and has the bookmark moved once all of a page has been dealt with.
pub(super) struct Pages {
    connector: Connector,
    client: Option<Client>,
    /// What the next request is to say.
    request: FeedRequest,
    /// How many samples of the present page have yet to be dealt with.
    outstanding: usize,
    is_idle: bool,
}

impl Pages {
    pub fn new(connector: Connector, sink: String) -> Self {
        let request = FeedRequest { sink, done: None, rejections: Vec::new() };
        Self { connector, client: None, request, outstanding: 0, is_idle: false }
    }

    /// If the call is cancelled, the request is made again, which changes nothing more.
    async fn ask(&mut self) -> Result<(PageHead, Vec<u8>), String> {
        let asking = async {
            let mut client = match self.client.take() {
                Some(client) => client,
                None => {
                    let mut origin =
                        Origin::new(format!("the sink to {}", self.request.sink), true);
                    origin.channel.is_internal = true;
                    // The sink holds only one page, so that needs no other bound.
                    self.connector.connect(origin, None, Budget::new(usize::MAX)).await?
                }
            };
            let reply = client.feed(self.request.clone()).await;
            self.client = Some(client).filter(|_| reply.is_ok());
            reply
        };
        let AdminReply::Samples { head, items } =
            asking.await.map_err(|refusal| refusal.message)?
        else {
            unreachable!("a sink is given a page of samples")
        };
        self.request.done = None;
        self.request.rejections.clear();
        Ok((head, items))
    }
}

impl Source for Pages {
    type Item = Sourced;

    async fn take(&mut self, may_wait: bool) -> Result<Vec<Sourced>, String> {
        let mut taken: Vec<Sourced> = Vec::new();
        if self.outstanding > 0 {
            return Ok(taken);
        }
        if self.is_idle && may_wait {
            tokio::time::sleep(IDLE_PAUSE).await;
        }
        let (head, items) = self.ask().await?;
        for Exported { source, sample, .. } in Exported::unpack(&items) {
            let last = taken.last();
            let source = last
                .map(|last| last.source.clone())
                .filter(|last| **last == *source)
                .unwrap_or_else(|| source.into());
            let sample = Owned::new(&sample, last.map(|last| &last.sample));
            taken.push(Sourced { source, sample });
        }
        self.outstanding = taken.len();
        // A small page is the latest, and more will gather during the pause.
        self.is_idle = head.resume.is_none() || (1..super::BATCH_MAX / 10).contains(&taken.len());
        self.request.done = head.resume;
        Ok(taken)
    }

    async fn acknowledge(&mut self, done: Vec<(Sourced, Outcome)>) -> Result<(), String> {
        for (Sourced { source, sample }, outcome) in &done {
            if let Outcome::Rejected(cause) = outcome {
                let cause = format!("the sink to {}: {cause}", self.request.sink);
                Rejection::add(&mut self.request.rejections, source, &cause, &sample.sample());
            }
        }
        self.outstanding = self.outstanding.saturating_sub(done.len());
        Ok(())
    }

    fn reset(&mut self) {
        if std::mem::take(&mut self.outstanding) > 0 {
            self.request.done = None;
            self.request.rejections.clear();
        }
    }
}
