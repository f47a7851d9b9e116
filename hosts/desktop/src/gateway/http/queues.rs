//! The node's status, and managing queues.

use std::borrow::Cow;

use axum::Json;
use axum::body::Body;
use axum::http::{Method, StatusCode};
use postroad_core::Cursor;
use postroad_protocol::{MoveRequest, Moved, NodeStatus, QueueInfo, QueueSettings};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::caller::Caller;
use super::error::{ErrorBody, HttpResult};
use super::messages::{selector, selector_parameters};
use super::openapi::{Api, Parameter};
use super::params::{NoParams, Params, QUEUE_PATHS, Queue};

pub(super) fn add_operations(api: &mut Api) {
    api.operation("node", "status", Method::GET, "/v1/status")
        .summary("Describe the node, its queues and its peers")
        .gives::<NodeStatus>(200, "As much as the user may see")
        .serve(status);
    api.operation("queues", "listQueues", Method::GET, "/v1/queues")
        .summary("List the queues")
        .gives::<QueueList>(200, "The queues that the user may see")
        .serve(list);
    let path = "/v1/queues/{queue}";
    api.operation("queues", "showQueue", Method::GET, path)
        .summary("Describe a queue")
        .gives::<QueueInfo>(200, "The queue")
        .serve(show);
    api.operation("queues", "createQueue", Method::PUT, path)
        .summary("Create a queue")
        .takes_json::<QueueChanges>(false)
        .gives::<QueueInfo>(201, "The queue")
        .gives::<ErrorBody>(409, "The queue exists already")
        .serve(create);
    api.operation("queues", "changeQueue", Method::PATCH, path)
        .summary("Change a queue's settings")
        .takes_json::<QueueChanges>(false)
        .gives::<QueueInfo>(200, "The queue")
        .serve(change);
    api.operation("queues", "deleteQueue", Method::DELETE, path)
        .summary("Delete a queue and its messages")
        .gives::<Removed>(200, "Done")
        .serve(delete);
    for (path, ending, queue) in QUEUE_PATHS {
        api.operation("queues", &format!("purge{ending}"), Method::POST, &format!("{path}/purge"))
            .summary(&format!("Empty {queue}"))
            .gives::<Removed>(200, "Done")
            .serve(purge);
        api.operation("queues", &format!("move{ending}"), Method::POST, &format!("{path}/move"))
            .summary(&format!("Move messages from {queue}"))
            .parameters(move_parameters())
            .parameters(selector_parameters())
            .gives::<Moved>(200, "Done")
            .serve(move_messages);
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Map<String, Value>")]
struct QueueChanges(QueueSettings);

impl TryFrom<Map<String, Value>> for QueueChanges {
    type Error = String;

    fn try_from(changes: Map<String, Value>) -> Result<Self, String> {
        QueueSettings::from_json(changes).map(Self)
    }
}

impl JsonSchema for QueueChanges {
    fn schema_name() -> Cow<'static, str> {
        "QueueChanges".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        QueueSettings::json_schema().try_into().expect("the schema is an object")
    }
}

#[derive(Serialize, JsonSchema)]
struct QueueList {
    queues: Vec<QueueInfo>,
}

#[derive(Serialize, JsonSchema)]
struct Removed {
    /// How many messages were removed.
    removed: u64,
}

async fn status(mut caller: Caller, _: NoParams) -> HttpResult<Json<NodeStatus>> {
    Ok(Json(caller.status().await?))
}

async fn list(mut caller: Caller, _: NoParams) -> HttpResult<Json<QueueList>> {
    Ok(Json(QueueList { queues: caller.status().await?.queues }))
}

async fn show(mut caller: Caller, Queue(queue): Queue, _: NoParams) -> HttpResult<Json<QueueInfo>> {
    Ok(Json(caller.queue(&queue).await?))
}

async fn create(
    mut caller: Caller,
    Queue(queue): Queue,
    _: NoParams,
    body: Body,
) -> HttpResult<(StatusCode, Json<QueueInfo>)> {
    let QueueChanges(settings) = caller.read_json(body).await?;
    caller.create_queue(&queue, settings).await?;
    Ok((StatusCode::CREATED, Json(caller.queue(&queue).await?)))
}

async fn change(
    mut caller: Caller,
    Queue(queue): Queue,
    _: NoParams,
    body: Body,
) -> HttpResult<Json<QueueInfo>> {
    let QueueChanges(settings) = caller.read_json(body).await?;
    caller.configure_queue(&queue, settings).await?;
    Ok(Json(caller.queue(&queue).await?))
}

async fn delete(
    mut caller: Caller,
    Queue(queue): Queue,
    _: NoParams,
    body: Body,
) -> HttpResult<Json<Removed>> {
    caller.read_nothing(body).await?;
    Ok(Json(Removed { removed: caller.delete_queue(queue).await? }))
}

async fn purge(
    mut caller: Caller,
    Queue(queue): Queue,
    _: NoParams,
    body: Body,
) -> HttpResult<Json<Removed>> {
    caller.read_nothing(body).await?;
    Ok(Json(Removed { removed: caller.purge_queue(queue).await? }))
}

fn move_parameters() -> [Parameter; 5] {
    [
        Parameter::text(
            "to",
            "The queue to move to. Without it each message goes again to where it was sent",
        ),
        Parameter::new("count", json!({ "type": "integer" }), "The most to move"),
        Parameter::text(
            "reason",
            "Only dead letters with this reason, such as possibly-unread, even those that would otherwise stay",
        ),
        Parameter::switch(
            "expired",
            "Also deliver the messages whose time has run out. They no longer expire",
        ),
        Parameter::text(
            "before",
            "The dead-letter queue's `end` at some moment. What has come since then stays",
        ),
    ]
}

async fn move_messages(
    mut caller: Caller,
    Queue(queue): Queue,
    mut params: Params,
    body: Body,
) -> HttpResult<Json<Moved>> {
    let mut request = MoveRequest {
        from: queue,
        to: params.take("to")?,
        count: params.take("count")?.unwrap_or(u64::MAX),
        selector: selector(&mut params)?,
        reason: params.take("reason")?,
        before: params.take("before")?,
        expired: params.take("expired")?.unwrap_or_default(),
        cursor: Cursor::default(),
        examine: 0,
    };
    params.finish()?;
    caller.read_nothing(body).await?;
    if request.selector.id.is_some() {
        request.count = 1;
    }
    // Messages that come back meanwhile must not go round again.
    request.examine = caller.queue(&request.from).await?.messages;
    Ok(Json(caller.move_messages(request).await?))
}
