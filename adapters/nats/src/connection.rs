//! One connection, which is never made again.
//!
//! The client would reconnect by itself, and send the rest of a batch whose beginning was lost. The
//! client therefore runs on a thread of its own, which ends at the first failure and drops all
//! that is unsent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::jetstream::stream::Stream;
use async_nats::jetstream::{self, Context};
use async_nats::{Client, Event};
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};

use crate::{Endpoint, Error};

/// How long the server has for any answer. The client's default is the same.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const LOST: &str = "the connection was lost";
const NEVER: Duration = Duration::from_secs(86_400);

pub(crate) struct Connection {
    pub client: Client,
    pub context: Context,
    /// Why the connection has ended, once it has. Dropping the receiver ends the connection.
    ending: watch::Receiver<Option<String>>,
}

async fn connect(
    endpoint: &Endpoint,
    end: watch::Sender<Option<String>>,
) -> Result<(Client, Context), Error> {
    let has_connected = Arc::new(AtomicBool::new(false));
    let seen = has_connected.clone();
    let pause = move |_| if seen.load(Ordering::Relaxed) { NEVER } else { Duration::ZERO };
    let on_event = move |event| {
        let cause = match event {
            Event::Disconnected | Event::Closed => Some(LOST.to_owned()),
            Event::LameDuckMode => Some("the server is shutting down".to_owned()),
            Event::ServerError(error) => Some(error.to_string()),
            _ => None,
        };
        if cause.is_some() && end.borrow().is_none() {
            end.send_replace(cause);
        }
        std::future::ready(())
    };
    let options =
        endpoint.options().await?.reconnect_delay_callback(pause).event_callback(on_event);
    let client =
        options.request_timeout(Some(ANSWER_TIMEOUT)).connect(&endpoint.servers.0[..]).await;
    let client = client.map_err(|error| Error(format!("cannot connect: {error}")))?;
    has_connected.store(true, Ordering::Relaxed);
    let mut context = match &endpoint.domain {
        Some(domain) => jetstream::with_domain(client.clone(), domain),
        None => jetstream::new(client.clone()),
    };
    context.set_timeout(ANSWER_TIMEOUT);
    Ok((client, context))
}

impl Connection {
    pub async fn open(endpoint: &Endpoint) -> Result<Self, Error> {
        let (end, ending) = watch::channel(None);
        let (connected_sender, connected) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(Error::new)?;
        let endpoint = endpoint.clone();
        let run = move || {
            // The client would log each attempt of an outage, which its caller reports once.
            let _quiet = tracing::dispatcher::set_default(&tracing::Dispatch::none());
            runtime.block_on(async {
                tokio::select! {
                    () = end.closed() => {}
                    made = connect(&endpoint, end.clone()) => {
                        let _ = connected_sender.send(made);
                        end.closed().await;
                    }
                }
            });
            // A name lookup may be stuck, and nothing waits for its answer.
            runtime.shutdown_background();
        };
        std::thread::Builder::new().name("postroad-nats".into()).spawn(run).map_err(Error::new)?;
        let (client, context) = connected.await.map_err(Error::new)??;
        Ok(Self { client, context, ending })
    }

    /// Does some work, unless the connection ends first.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let mut ending = self.ending.clone();
        tokio::select! {
            biased;
            done = work => done,
            cause = ending.wait_for(Option::is_some) => {
                let cause = cause.ok().and_then(|cause| cause.clone());
                Err(Error(cause.unwrap_or("the client failed".to_owned())))
            }
        }
    }

    /// The name of the one stream that has a subject.
    pub async fn stream_with(&self, subject: &str) -> Result<String, Error> {
        let missing = |cause: String| {
            Error(format!("cannot find a stream with the subject {subject}: {cause}"))
        };
        let answer = self.context.request("STREAM.NAMES", &json!({ "subject": subject })).await;
        let answer: Value = answer.map_err(|error| missing(error.to_string()))?;
        match answer["streams"].as_array().map_or(&[][..], Vec::as_slice) {
            [Value::String(name)] => Ok(name.clone()),
            [] => Err(missing(
                answer["error"]["description"].as_str().unwrap_or("make one").to_owned(),
            )),
            _ => Err(Error(format!(
                "several streams have {subject}; give each a bridge, with `stream`"
            ))),
        }
    }

    /// The stream that has the endpoint's subject. A stream is never made here, because its replicas,
    /// limits and duplicate window are for its owner to choose.
    pub async fn stream(&self, endpoint: &Endpoint) -> Result<Stream, Error> {
        let Endpoint { subject, stream, .. } = endpoint;
        let find = async {
            let name = match stream {
                Some(name) => name.clone(),
                None => self.stream_with(subject).await?,
            };
            let found = self.context.get_stream(&name).await;
            found.map_err(|error| Error(format!("cannot use the stream {name}: {error}")))
        };
        self.guard(find).await
    }
}
