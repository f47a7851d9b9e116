//! Asking the node what became of sends and commits whose answers were lost.

use bytes::BytesMut;
use postroad_protocol::Command;

use crate::connection::{Backoff, Connection, garbled};
use crate::wire::{self, Request};
use crate::{Client, Error, ErrorKind};

impl Connection {
    /// The number of the last send that the node accepted from a producer. `mark` is that of the
    /// connection which was lost. Zero means that the node accepted none on that connection, and
    /// `None` that it may have forgotten.
    pub async fn last_sent(
        &mut self,
        producer: u64,
        mark: Option<u64>,
    ) -> Result<Option<u64>, Error> {
        // A node that gives no marks refuses them, and answers zero for a producer that it forgot.
        let since = if self.mark.is_some() { mark } else { None };
        let json = serde_json::to_vec(&Command::LastSent { producer, since });
        let mut frame = BytesMut::new();
        wire::put(&mut frame, &Request::Command, &json.expect("a command is plain data"));
        let answer = self.ask(&frame).await?;
        let last: Option<u64> = serde_json::from_slice(&answer).map_err(|_| garbled())?;
        Ok(last.filter(|last| *last > 0 || since.is_some()))
    }
}

impl Client {
    /// [`Connection::last_sent`], on as many new connections as it takes.
    pub(crate) async fn last_sent(
        &mut self,
        producer: u64,
        mark: Option<u64>,
    ) -> Result<Option<u64>, Error> {
        let mut backoff = Backoff::default();
        loop {
            let mut connection = self.take_connection(&mut backoff).await?;
            match connection.last_sent(producer, mark).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    backoff.pause_after(error, self.options.retry_for).await?
                }
                answer => {
                    self.connection = Some(connection);
                    return answer;
                }
            }
        }
    }
}
