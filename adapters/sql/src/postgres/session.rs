//! One connection, whose calls block, and never for ever.

mod authentication;
mod connect;

pub(super) use authentication::Methods;

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error as _;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio::time::timeout;
use tokio_postgres::types::{FromSqlOwned, ToSql};
use tokio_postgres::{Client, Error, Row, Statement};

use super::{PostgresUrl, Result};
use crate::DatabaseError;

/// Longer than the server's own limit on a statement, so that the server's error comes first.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// The limit once the node is stopping. What is not committed by then is still in the store.
const STOPPING_TIMEOUT: Duration = Duration::from_secs(3);
/// How often a wait checks whether the node is stopping.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) type Values<'v> = &'v [&'v (dyn ToSql + Sync)];

/// An error with its cause. The driver's own text names only the kind of error.
pub(super) fn explain(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(said), _) => format!("{} (SQLSTATE {})", said.message(), said.code().code()),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

impl From<Error> for DatabaseError {
    fn from(error: Error) -> Self {
        Self::new(explain(&error))
    }
}

/// Runs the driver's futures to their end, within a time limit.
struct Waiter {
    /// `None` only while the waiter is being dropped.
    runtime: Option<Runtime>,
    stopping: Arc<AtomicBool>,
}

impl Waiter {
    fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        let start = Instant::now();
        let mut future = pin!(future);
        self.runtime.as_ref().expect("it has not been dropped").block_on(async {
            loop {
                let is_stopping = self.stopping.load(Ordering::Relaxed);
                let limit = if is_stopping { STOPPING_TIMEOUT } else { ANSWER_TIMEOUT };
                match timeout(POLL_INTERVAL, &mut future).await {
                    Ok(output) => return Ok(output),
                    Err(_) if start.elapsed() < limit => {}
                    Err(_) => {
                        return Err(DatabaseError::new(format!("no answer for {limit:?}")));
                    }
                }
            }
        })
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        // A name lookup may be stuck, and nothing waits for its answer.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

pub(super) struct Session {
    pub client: Client,
    statements: RefCell<HashMap<String, Statement>>,
    waiter: Waiter,
}

impl Session {
    pub fn connect(url: &PostgresUrl, stopping: Arc<AtomicBool>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let waiter = Waiter { runtime: Some(runtime), stopping };
        let client = waiter.wait(connect::connect(url))?.map_err(DatabaseError::new)?;
        Ok(Self { client, statements: RefCell::default(), waiter })
    }

    pub fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        self.waiter.wait(future)
    }

    /// Runs statements that have no parameters.
    pub fn run(&self, sql: &str) -> Result<()> {
        Ok(self.wait(self.client.batch_execute(sql))??)
    }

    pub fn all(&self, sql: &str, values: Values) -> Result<Vec<Row>> {
        Ok(self.try_all(sql, values)??)
    }

    /// Like [`all`](Self::all), but the inner error is the statement's own.
    pub fn try_all(
        &self,
        sql: &str,
        values: Values,
    ) -> Result<std::result::Result<Vec<Row>, Error>> {
        let known = self.statements.borrow().get(sql).cloned();
        let statement = match known {
            Some(statement) => statement,
            None => {
                let statement = self.wait(self.client.prepare(sql))??;
                self.statements.borrow_mut().insert(sql.to_owned(), statement.clone());
                statement
            }
        };
        self.wait(self.client.query(&statement, values))
    }

    /// Makes a change. Outside a transaction, the change is durable when this returns.
    pub fn change(&self, sql: &str, values: Values) -> Result<()> {
        self.all(sql, values).map(drop)
    }

    /// The first column of the first row, unless there is none or it is null.
    pub fn first<T: FromSqlOwned>(&self, sql: &str, values: Values) -> Result<Option<T>> {
        Ok(self.all(sql, values)?.first().map(|row| row.try_get(0)).transpose()?.flatten())
    }

    /// Runs `work` in a transaction. After an error the transaction is still open, and the session
    /// must be dropped.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // A deferred constraint would fail the commit, where no one sample can be blamed.
        self.run("BEGIN; SET CONSTRAINTS ALL IMMEDIATE")?;
        let output = work()?;
        self.run("COMMIT").map(|()| output)
    }
}
