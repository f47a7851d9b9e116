//! Backing a node up.

use std::time::Duration;

use bytes::Bytes;
use postroad_protocol::backup::{ChangesRequest, Difference, Held, patch};

use crate::connection::{Call, garbled};
use crate::wire::{self, Request};
use crate::{Client, DATABASE_FILE, Error, ErrorKind};

/// How soon to ask again for a copy of the database that is not ready.
const COPY_PAUSE: Duration = Duration::from_millis(20);

impl Client {
    /// Gives `file` the name and the bytes of each file in the node's `Storage` folder, all as of
    /// one moment, while the node goes on working. Then come `node.key`, `tls.crt` and `tls.key`,
    /// which belong beside that folder. The keys are secrets.
    ///
    /// If the node has a database of history in a file, that comes last, as [`DATABASE_FILE`], in
    /// pieces to be joined. The first piece is empty, and others may be.
    pub async fn backup<E: From<Error>>(
        &mut self,
        mut file: impl FnMut(&str, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        for number in 0.. {
            let call = Call { is_repeatable: true, needs_owner: true };
            let tail = self.call(&Request::Backup { file: number }, &[], call).await?;
            let Some((name, bytes)) = wire::decode(&tail) else { break };
            // Closing the connection lets the node go of the files.
            file(name, bytes).inspect_err(|_| self.connection = None)?;
            if name == DATABASE_FILE && bytes.is_empty() {
                tokio::time::sleep(COPY_PAUSE).await;
            }
        }
        Ok(())
    }

    /// Begins a backup of which only the changes are to cross, and returns the names of its files.
    /// Gives `None` if the node is of the first release, which has only [`backup`](Self::backup).
    #[doc(hidden)]
    pub async fn begin_backup_changes(&mut self) -> Result<Option<Vec<String>>, Error> {
        match self.ask_for_changes(&ChangesRequest::Begin).await {
            Ok(tail) => Ok(Some(wire::decode(&tail).ok_or_else(garbled)?.0)),
            Err(error) if error.kind() == ErrorKind::Invalid => {
                // The node has hung up on a request that it does not know.
                self.connection = None;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Makes `span`, which is what the caller has of a file from `offset` on, into what the node has
    /// there. Returns how many of those bytes had to cross.
    #[doc(hidden)]
    pub async fn update_backup_span(
        &mut self,
        name: &str,
        offset: u64,
        span: &mut Vec<u8>,
    ) -> Result<usize, Error> {
        let compare = |held| ChangesRequest::Compare { name: name.to_owned(), offset, held };
        let mut request =
            compare(if span.is_empty() { Held::pieces(&[]) } else { Held::whole(span) });
        loop {
            let tail = self.ask_for_changes(&request).await?;
            match wire::decode(&tail).ok_or_else(garbled)? {
                (Difference::None, _) => return Ok(0),
                (Difference::Somewhere, _) => request = compare(Held::pieces(span)),
                (Difference::Pieces { span_bytes, numbers }, bytes) => {
                    patch(span, span_bytes, &numbers, bytes).ok_or_else(garbled)?;
                    return Ok(bytes.len());
                }
                (Difference::NotReady, _) => tokio::time::sleep(COPY_PAUSE).await,
            }
        }
    }

    /// Lets the node go of the backup's files.
    #[doc(hidden)]
    pub async fn end_backup_changes(&mut self) -> Result<(), Error> {
        self.ask_for_changes(&ChangesRequest::End).await.map(drop)
    }

    async fn ask_for_changes(&mut self, request: &ChangesRequest) -> Result<Bytes, Error> {
        // A backup ends with its connection.
        let is_repeatable = matches!(request, ChangesRequest::Begin);
        let call = Call { is_repeatable, needs_owner: true };
        self.call(&Request::BackupChanges, &wire::encode(request), call).await
    }
}
