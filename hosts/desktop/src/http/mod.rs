//! HTTP: the node's own API, InfluxDB's for writing, metrics, and the console.
//!
//! It runs on a thread of its own, so that parsing and JSON hold up no commit. It decides nothing
//! about queues or permissions: each connection is a client of the node, as the user that it shows.

mod answer;
mod caller;
mod chart;
mod console;
mod failure;
mod history;
mod influx;
mod listener;
mod memory;
mod messages;
mod metrics;
mod params;
mod queues;
mod stall;
mod write_report;

pub(crate) use listener::{CONNECTIONS_MAX, Gateway, connections_max};
pub(crate) use write_report::WriteReport;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};

use failure::Failure;

fn routes() -> Router {
    let mut router = Router::new();
    // An address with a node in it may be two segments, or one with its slash escaped.
    for queue in ["/v1/queues/{first}", "/v1/queues/{first}/{second}"] {
        let at = |rest: &str| format!("{queue}/{rest}");
        router = router
            .route(&at("messages"), get(messages::browse).post(messages::send))
            .route(&at("purge"), post(queues::purge))
            .route(&at("move"), post(queues::transfer));
    }
    let queue = get(queues::show).put(queues::create).patch(queues::change).delete(queues::delete);
    let refuse = |status, cause| move || async move { Failure::new(status, cause) };
    router
        .route("/v1/status", get(queues::status))
        .route("/v1/queues", get(queues::list))
        .route("/v1/queues/{first}", queue)
        .route("/v1/queues/{first}/receive", post(messages::receive))
        .route("/v1/acknowledge", post(messages::acknowledge))
        .route("/v1/release", post(messages::release))
        .route("/v1/history/samples", get(history::samples))
        .route("/v1/history/points", get(history::points))
        .route("/v1/history/search", get(history::search))
        .route("/v1/history/chart", get(chart::chart))
        .route("/v1/history/gaps", get(history::gaps))
        .route("/v1/history/request", post(history::request))
        .route("/write", post(influx::write))
        .route("/api/v2/write", post(influx::write))
        .route("/query", get(influx::query).post(influx::query))
        .route("/ping", get(influx::ping))
        .route("/health", get(metrics::health))
        .route("/metrics", get(metrics::metrics))
        .merge(console::routes())
        .fallback(refuse(StatusCode::NOT_FOUND, "there is no such path; /openapi.json lists them"))
        .method_not_allowed_fallback(refuse(
            StatusCode::METHOD_NOT_ALLOWED,
            "that method is not for this path; see /openapi.json",
        ))
        .layer(axum::middleware::from_fn(caller::guard))
}
