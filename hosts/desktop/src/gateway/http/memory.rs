//! The bounds on what all requests and answers hold together.
//!
//! Bodies and answers are held for as long as their clients take, so a request that finds no room
//! for one is refused. Working memory is held only while the node acts, so a request waits for it.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::{HttpError, HttpResult};
use crate::budget::{Budget, Charge};

/// Room for the largest body of line protocol, both packed and unpacked.
const BODIES_BYTES_MAX: usize = 64 << 20;
const ANSWERS_BYTES_MAX: usize = 64 << 20;
const WORK_BYTES_MAX: usize = 64 << 20;
/// A body or an answer up to this size is not counted, so small requests go on under any load.
pub(super) const SMALL_BYTES_MAX: usize = 16 * 1024;
/// How many queries to the database may be out at once, and how many requests for the status.
const PERMITS: usize = 2;
const WAIT_MAX: Duration = Duration::from_secs(30);

pub(super) struct Memory {
    pub bodies: Arc<Budget>,
    pub answers: Arc<Budget>,
    work: Arc<Semaphore>,
    queries: Arc<Semaphore>,
    statuses: Arc<Semaphore>,
}

pub(super) type Permit = OwnedSemaphorePermit;

fn busy(cause: &str) -> HttpError {
    HttpError::new(StatusCode::SERVICE_UNAVAILABLE, format!("{cause}; try again"))
}

pub(super) fn no_room_for_body() -> HttpError {
    busy("the node holds all that it may of requests' bodies")
}

async fn wait_for(semaphore: &Arc<Semaphore>, count: usize) -> HttpResult<Permit> {
    let permit = semaphore.clone().acquire_many_owned(count as u32);
    let permit = tokio::time::timeout(WAIT_MAX, permit).await.ok().and_then(Result::ok);
    permit.ok_or_else(|| busy("the node is busy with other requests"))
}

impl Memory {
    pub fn new() -> Self {
        Self {
            bodies: Budget::new(BODIES_BYTES_MAX),
            answers: Budget::new(ANSWERS_BYTES_MAX),
            work: Semaphore::new(WORK_BYTES_MAX).into(),
            queries: Semaphore::new(PERMITS).into(),
            statuses: Semaphore::new(PERMITS).into(),
        }
    }

    /// Room for an answer until its client has read it.
    pub fn for_answer(&self, bytes: usize) -> HttpResult<Charge> {
        let mut charge = self.answers.open();
        if bytes <= SMALL_BYTES_MAX || charge.try_add(bytes) {
            Ok(charge)
        } else {
            Err(busy("the node holds all that it may of unread answers"))
        }
    }

    /// Charges for a part of an answer that has begun and so cannot be refused.
    pub async fn for_rest_of_answer(&self, bytes: usize) -> HttpResult<Charge> {
        let start = tokio::time::Instant::now();
        loop {
            match self.for_answer(bytes) {
                Err(_) if start.elapsed() < 2 * WAIT_MAX => {
                    tokio::time::sleep(Duration::from_millis(100)).await
                }
                result => return result,
            }
        }
    }

    /// Room for the copies that are made as a body of line protocol is parsed and recorded.
    pub async fn for_work(&self, bytes: usize) -> HttpResult<Option<Permit>> {
        if bytes <= 4 * SMALL_BYTES_MAX {
            return Ok(None);
        }
        wait_for(&self.work, bytes.min(WORK_BYTES_MAX)).await.map(Some)
    }

    /// A permit to ask the database, whose answer's size is not known beforehand.
    pub async fn for_query(&self) -> HttpResult<Permit> {
        wait_for(&self.queries, 1).await
    }

    /// A permit to ask the node's status, which does not wait for the database.
    pub async fn for_status(&self) -> HttpResult<Permit> {
        wait_for(&self.statuses, 1).await
    }
}
