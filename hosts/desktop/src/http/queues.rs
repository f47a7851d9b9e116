//! The node's status, and managing queues.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use postroad_client::{MoveOptions, Moved, NodeStatus, Overflow, QueueInfo, QueueSettings};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;

use super::caller::Caller;
use super::failure::Answer;
use super::params::{NoParams, Params, Queue};

/// `None` if it was left out, and `Some(None)` if it was null, which is no limit.
type Limit<T> = Option<Option<T>>;

fn limit<'d, D: Deserializer<'d>, T: Deserialize<'d>>(json: D) -> Result<Limit<T>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

/// Its fields are named as a queue's description has them.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Changes {
    label: Option<String>,
    r#type: Option<String>,
    public: Option<bool>,
    quota: QuotaChanges,
    expire_at_restart: Option<bool>,
    journal: Option<bool>,
    #[serde(deserialize_with = "limit")]
    deliveries_max: Limit<u32>,
    retry_delay_ms: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct QuotaChanges {
    #[serde(deserialize_with = "limit")]
    bytes: Limit<u64>,
    #[serde(deserialize_with = "limit")]
    messages: Limit<u64>,
    overflow: Option<Overflow>,
}

async fn settings(caller: &mut Caller, body: Body) -> Answer<QueueSettings> {
    let (given, mut it) = (caller.read_json::<Changes>(body).await?, QueueSettings::default());
    (it.label, it.queue_type, it.public) = (given.label, given.r#type, given.public);
    (it.expire_at_restart, it.journal) = (given.expire_at_restart, given.journal);
    [it.quota.bytes, it.quota.messages] =
        [given.quota.bytes, given.quota.messages].map(|it| it.map(|it| it.unwrap_or(u64::MAX)));
    (it.quota.overflow, it.retry_delay_ms) = (given.quota.overflow, given.retry_delay_ms);
    it.deliveries_max = given.deliveries_max.map(|it| it.unwrap_or(u32::MAX));
    Ok(it)
}

pub(super) async fn status(mut caller: Caller, _: NoParams) -> Answer<Json<NodeStatus>> {
    Ok(Json(caller.status().await?))
}

#[derive(Serialize)]
pub(super) struct Queues {
    queues: Vec<QueueInfo>,
}

pub(super) async fn list(mut caller: Caller, _: NoParams) -> Answer<Json<Queues>> {
    Ok(Json(Queues { queues: caller.status().await?.queues }))
}

pub(super) async fn show(mut caller: Caller, queue: Queue, _: NoParams) -> Answer<Json<QueueInfo>> {
    Ok(Json(caller.queue(&queue.0).await?))
}

pub(super) async fn create(
    mut caller: Caller,
    queue: Queue,
    _: NoParams,
    body: Body,
) -> Answer<(StatusCode, Json<QueueInfo>)> {
    let settings = settings(&mut caller, body).await?;
    caller.create_queue(&queue.0, &settings).await?;
    Ok((StatusCode::CREATED, Json(caller.queue(&queue.0).await?)))
}

pub(super) async fn change(
    mut caller: Caller,
    queue: Queue,
    _: NoParams,
    body: Body,
) -> Answer<Json<QueueInfo>> {
    let settings = settings(&mut caller, body).await?;
    caller.configure_queue(&queue.0, &settings).await?;
    Ok(Json(caller.queue(&queue.0).await?))
}

pub(super) async fn delete(mut caller: Caller, queue: Queue, _: NoParams, body: Body) -> Answer {
    caller.read_nothing(body).await?;
    Ok(Json(json!({ "removed": caller.delete_queue(&queue.0).await? })))
}

pub(super) async fn purge(mut caller: Caller, queue: Queue, _: NoParams, body: Body) -> Answer {
    caller.read_nothing(body).await?;
    Ok(Json(json!({ "removed": caller.purge_queue(&queue.0).await? })))
}

pub(super) async fn transfer(
    mut caller: Caller,
    Queue(queue): Queue,
    mut params: Params,
    body: Body,
) -> Answer<Json<Moved>> {
    let (to, mut options) = (params.take::<String>("to")?, MoveOptions::default());
    (options.count, options.id) = (params.take("count")?, params.take("id")?);
    options.correlation_id = params.take("correlation_id")?;
    (options.reason, options.before) = (params.take("reason")?, params.take("before")?);
    options.expired = params.take("expired")?.unwrap_or_default();
    params.finish()?;
    caller.read_nothing(body).await?;
    Ok(Json(caller.move_messages(&queue, to.as_deref(), &options).await?))
}
