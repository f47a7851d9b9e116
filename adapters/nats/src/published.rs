//! Reading back which messages a publisher has lately put in its stream.
//!
//! A stream knows a repeat only within its duplicate window, and an outage may be longer than that.
//! Each message is therefore signed with its publisher's name and a number. A publisher that is in
//! doubt reads the end of the stream to find its own messages.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, SystemTime};

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::consumer::DeliverPolicy;
use async_nats::jetstream::consumer::pull::OrderedConfig;
use async_nats::jetstream::stream::{LastRawMessageErrorKind, RetentionPolicy, Stream};
use futures_util::StreamExt;

use crate::Error;
use crate::connection::ANSWER_TIMEOUT;

/// The header that names a message's publisher, and after a hyphen gives its number there.
pub(crate) const SIGNATURE: &str = "Postroad-Bridge";
/// How many ids are read back. A publisher never has more than two batches in doubt.
const IDS_WANTED: usize = 3 * 2048;
/// How far the server's clock may be behind the node's.
const CLOCK_MARGIN: Duration = Duration::from_secs(86_400);

/// The ids and numbers of a publisher's latest messages in its stream.
#[derive(Debug, Default)]
pub struct Published {
    ids: HashSet<(String, u64)>,
    /// The sequence of the subject's last message when these were read.
    end: u64,
}

/// A search of a stream for one publisher's messages.
pub(crate) struct Search<'s> {
    pub stream: &'s Stream,
    pub subject: &'s str,
    pub signature: &'s str,
}

impl Published {
    /// Whether the stream has the message, as it was published under this number.
    pub fn contains(&self, id: String, number: u64) -> bool {
        self.ids.contains(&(id, number))
    }
}

impl Search<'_> {
    /// Brings `published` up to date, for messages that were not published before `since`.
    pub async fn update(
        &self,
        published: &mut Published,
        since: Option<SystemTime>,
    ) -> Result<(), Error> {
        let info = self.stream.cached_info();
        // Other kinds of stream drop what has been consumed, so reading one would remove messages.
        if info.config.retention != RetentionPolicy::Limits {
            return Ok(());
        }
        let end = match self.stream.get_last_raw_message_by_subject(self.subject).await {
            Ok(last) => last.sequence,
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => 0,
            Err(error) => return Err(Error::new(error)),
        };
        if end == published.end {
            return Ok(());
        }
        let since = since.and_then(|time| time.checked_sub(CLOCK_MARGIN));
        let mut ids = HashSet::new();
        let mut last = end;
        let mut span = IDS_WANTED as u64;
        while last > 0 {
            let start = last.saturating_sub(span).max(1);
            let (first, time) = self.read(start, last, &mut ids).await?;
            let is_too_old = since.is_some_and(|since| time < since);
            if ids.len() >= IDS_WANTED || is_too_old || start <= info.state.first_sequence.max(1) {
                break;
            }
            last = first;
            span *= 2;
        }
        *published = Published { ids, end };
        Ok(())
    }

    /// Adds the ids of the publisher's latest messages from `start` through `last`, which must be
    /// a message's sequence. Returns the sequence and the time of the first message that was read.
    async fn read(
        &self,
        start: u64,
        last: u64,
        ids: &mut HashSet<(String, u64)>,
    ) -> Result<(u64, SystemTime), Error> {
        let config = OrderedConfig {
            filter_subject: self.subject.to_owned(),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: start },
            headers_only: true,
            ..OrderedConfig::default()
        };
        let consumer = self.stream.create_consumer(config).await.map_err(Error::new)?;
        let mut messages = consumer.messages().await.map_err(Error::new)?;
        let mut first = None;
        let mut latest = VecDeque::new();
        loop {
            let next = tokio::time::timeout(ANSWER_TIMEOUT, messages.next()).await.ok().flatten();
            let message =
                next.ok_or(Error::new("the server stopped short"))?.map_err(Error::new)?;
            let info = message.info().map_err(Error::new)?;
            let first = *first.get_or_insert((info.stream_sequence, info.published.into()));
            if let Some(headers) = &message.headers
                && let Some((name, number)) =
                    headers.get(SIGNATURE).and_then(|value| value.as_str().split_once('-'))
                && name == self.signature
                && let Ok(number) = number.parse()
                && let Some(id) = headers.get(NATS_MESSAGE_ID)
            {
                latest.push_back((id.to_string(), number));
                latest.drain(..latest.len().saturating_sub(IDS_WANTED));
            }
            if info.stream_sequence >= last {
                ids.extend(latest);
                return Ok(first);
            }
        }
    }
}
