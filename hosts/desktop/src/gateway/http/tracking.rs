//! Asking what has become of a message.

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::Method;
use postroad_core::MessageId;
use postroad_protocol::TrackingInfo;

use super::caller::Caller;
use super::error::{ErrorBody, HttpError, HttpResult};
use super::openapi::Api;
use super::params::NoParams;

pub(super) fn add_operations(api: &mut Api) {
    api.operation("messages", "track", Method::GET, "/v1/track/{id}")
        .summary("Say what has become of a message, for each of its destinations")
        .gives::<TrackingInfo>(200, "The destinations that the user may see")
        .gives::<ErrorBody>(404, "The node has no record of the message, and does not hold it")
        .serve(track);
}

async fn track(
    mut caller: Caller,
    id: Result<Path<String>, PathRejection>,
    _: NoParams,
) -> HttpResult<Json<TrackingInfo>> {
    let Path(id) = id.map_err(|error| HttpError::invalid(error.body_text()))?;
    let id = id.parse::<MessageId>().map_err(|error| HttpError::invalid(error.to_string()))?;
    Ok(Json(caller.track(id).await?))
}
