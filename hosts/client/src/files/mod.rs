//! Files of any size, carried as runs of ordinary messages.
//!
//! | Module | Job |
//! |---|---|
//! | `message` | What a file's messages say: a start, the parts, and an end |
//! | `source` | Reading the file that is sent, and noticing if it changes |
//! | `send` | What a sender's caller sees, and finding where an earlier send stopped |
//! | `plan` | Numbering the messages, so that the node can say where that was |
//! | `feed` | Sending the parts for one destination |
//! | `sending` | Serving the destinations in turn, and waiting for room |
//! | `receive` | What a receiver's caller sees, and reading through the queue |
//! | `inbox` | A receiver's queue and folder |
//! | `assembly` | Taking the messages of each file, and delivering it |
//! | `abandon` | Clearing away the files that will never be whole |
//! | `arrival` | What a receiver knows of one file, and when that file is given up |
//! | `staging` | The hidden folder in which files grow, and moving them into place |
//! | `name` | Making a sender's name for a file safe |
//!
//! # Invariants
//!
//! - A part is acknowledged only by a receiver that has it and all before it on disk, synced. So
//!   whatever receivers do to each other, one of them can finish the file.
//! - A file's end is acknowledged only after the file has been checked and has its name.

mod abandon;
mod arrival;
mod assembly;
mod feed;
mod inbox;
mod message;
mod name;
mod plan;
mod receive;
mod send;
mod sending;
mod source;
mod staging;

use std::io;
use std::path::Path;

pub use receive::{FileEvent, FileReceiveOptions, ReceivedFile};
pub use send::{FILE_BYTES_MAX, FileSendOptions, SendProgress, SendStage, SentFile};

use crate::{Error, ErrorKind};

/// Does work on files where it holds up no other task.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}

/// Words a failure to `act` on a file or a folder.
fn cannot(act: &str, path: &Path, cause: &io::Error) -> Error {
    let is_full = matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    let kind = if is_full { ErrorKind::Full } else { ErrorKind::Other };
    Error::new(kind, format!("cannot {act} {}: {cause}", path.display()))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A number that stands for these texts, and for no others but by chance.
fn fingerprint(texts: &[&str]) -> u64 {
    let digest = ring::digest::digest(&ring::digest::SHA256, texts.join("\0").as_bytes());
    u64::from_le_bytes(*digest.as_ref().first_chunk().expect("a digest has 32 bytes"))
}

fn as_text<S: serde::Serializer>(id: &crate::MessageId, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(id)
}
