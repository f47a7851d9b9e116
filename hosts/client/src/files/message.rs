//! What a file's messages say.
//!
//! Each has the header `postroad-file` with the version of this format, the header `postroad-part`
//! with its [`Role`], and as its correlation id the id of the *transfer*: one sending of one file.

use serde::{Deserialize, Serialize};

use crate::{Message, MessageFilter, Priority, SendOptions};

const VERSION_HEADER: (&str, &str) = ("postroad-file", "1");
const ROLE_HEADER: &str = "postroad-part";
const LABEL_BYTES_MAX: usize = 250;

/// What a message is to its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// The first message, whose body is a [`Description`]. It stays queued until the file is whole.
    Start,
    /// The body is the file's bytes from this offset. Even an empty file has one part.
    Part { offset: u64 },
    /// The body is a [`Description`], and the id stands for the file's. Some parts may come later.
    End,
    /// The sender has given the file up, and the body says why.
    Cancel,
}

impl Role {
    /// The role of a message that has passed the [`filter`], or `None` if it is malformed.
    pub fn of(message: &Message) -> Option<Self> {
        let (_, text) =
            message.attributes().headers.iter().find(|(name, _)| *name == ROLE_HEADER)?;
        match text {
            "start" => Some(Self::Start),
            "end" => Some(Self::End),
            "cancel" => Some(Self::Cancel),
            offset => offset.parse().ok().map(|offset| Self::Part { offset }),
        }
    }

    /// How a message with this role is sent.
    pub fn options(self, transfer: &str, name: &str, priority: Priority) -> SendOptions {
        let mut options = SendOptions::default();
        options.priority = priority;
        options.correlation_id = transfer.to_owned();
        options.is_bulk = matches!(self, Self::Start | Self::Part { .. });
        if !matches!(self, Self::Part { .. }) {
            options.label = name[..name.floor_char_boundary(LABEL_BYTES_MAX)].to_owned();
        }
        let role = match self {
            Self::Start => "start".to_owned(),
            Self::Part { offset } => offset.to_string(),
            Self::End => "end".to_owned(),
            Self::Cancel => "cancel".to_owned(),
        };
        options.headers = filter().headers;
        options.headers.push((ROLE_HEADER.to_owned(), role));
        options
    }
}

/// The filter that the messages of all files pass, and no others.
pub(super) fn filter() -> MessageFilter {
    let (name, value) = VERSION_HEADER;
    let mut filter = MessageFilter::default();
    filter.headers.push((name.to_owned(), value.to_owned()));
    filter
}

/// What a sender says of a file, in JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Description {
    pub name: String,
    pub bytes: u64,
    /// The SHA-256 of the file, in lower-case hexadecimal.
    pub sha256: String,
}

impl Description {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a description is plain data")
    }
}

/// Names a transfer at its receiver. Two nodes may give theirs the same id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Transfer {
    pub sender: String,
    pub id: String,
}

impl Transfer {
    pub fn of(message: &Message) -> Self {
        Self {
            sender: message.sender().to_owned(),
            id: message.attributes().correlation_id.to_owned(),
        }
    }

    /// The filter that this transfer's messages pass, and no others.
    pub fn filter(&self) -> MessageFilter {
        let mut filter = filter();
        filter.sender = Some(self.sender.clone());
        filter.correlation_id = Some(self.id.clone());
        filter
    }

    /// The transfer's name in the staging folder, which has nothing of the sender's text in it.
    pub fn key(&self) -> String {
        format!("{:016x}", super::fingerprint(&[&self.sender, &self.id]))
    }
}
