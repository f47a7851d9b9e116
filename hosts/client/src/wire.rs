//! The protocol between a client and its node. It is shared with the node, and is not part of this
//! crate's interface.
//!
//! The client opens with [`MAGIC`]. Then each side sends frames: `length: u32` (little-endian), a
//! postcard value, and for some a tail of raw bytes. Answers come in the order of the requests.
//! Variants are numbered by position, so new ones go at the end.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use crate::QueueSettings;

pub const MAGIC: &[u8; 8] = b"POSTROAD";
pub const VERSION: u32 = 1;
/// The largest message with room to spare.
pub const REQUEST_BYTES_MAX: usize = 5 << 20;
/// Also enough for the status of thousands of queues and peers.
pub const RESPONSE_BYTES_MAX: usize = 16 << 20;

/// Where the sends that follow go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub address: String,
    pub priority: u8,
    pub time_to_live_ms: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request<'a> {
    Hello {
        version: u32,
        client: u64,
    },
    /// Has no answer. The sends that follow are the producer's, numbered from `first`.
    Begin {
        target: Target,
        producer: u64,
        first: u64,
    },
    /// The tail is the body. After a refusal, sends are ignored until the next `Begin`.
    Send,
    /// Answered by any number of `Message` and then `Done`. Without `wait_ms` it waits for ever.
    Receive {
        queue: &'a str,
        count: u32,
        wait_ms: Option<u64>,
        lease_ms: u64,
    },
    /// The tail is receipts, one after another.
    Acknowledge,
    /// Likewise.
    Release,
    /// The tail is a [`Command`] in JSON, and so is the tail of its `Done`.
    Command,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response<'a> {
    Welcome {
        version: u32,
        body_bytes_max: u32,
    },
    /// That many more sends are durable.
    Accepted {
        count: u32,
    },
    /// The node does not know the producer as the sends say it should.
    Forgotten,
    Refused {
        code: u8,
        message: &'a str,
    },
    /// The node is closing the connection. What it has not answered may or may not be done.
    Closing {
        code: u8,
        message: &'a str,
    },
    /// The header is an encoded [`Header`], which most consumers never need. The tail is a receipt
    /// and then the body.
    Message {
        #[serde(serialize_with = "in_one_piece")]
        header: &'a [u8],
    },
    Done,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Header<'a> {
    pub priority: u8,
    pub origin: &'a str,
    pub node: &'a str,
    pub queue: &'a str,
    pub sent_ms: Option<u64>,
    pub reason: Option<&'a str>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Command {
    Create { queue: String, settings: QueueSettings },
    Configure { queue: String, settings: QueueSettings },
    Show { queue: String },
    Purge { queue: String },
    Delete { queue: String },
    KnowsWay { address: String },
    Status,
}

/// The same bytes that serde would give one at a time.
fn in_one_piece<S: serde::Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// Appends a frame whose tail is `tail_bytes` long, all but the tail.
pub fn begin(out: &mut BytesMut, value: &impl Serialize, tail_bytes: usize) {
    let (mut small, large) = ([0; 128], std::cell::OnceCell::new());
    let encoded: &[u8] = match postcard::to_slice(value, &mut small) {
        Ok(encoded) => encoded,
        Err(_) => {
            large.get_or_init(|| postcard::to_stdvec(value).expect("a vector takes any value"))
        }
    };
    out.put_u32_le((encoded.len() + tail_bytes) as u32);
    out.extend_from_slice(encoded);
}

/// Appends a `Message` frame whose tail is `tail_bytes` long, all but the tail.
pub fn begin_message(out: &mut BytesMut, header: &Header, tail_bytes: usize) {
    // Two node names, a queue's and a reason.
    let mut buffer = [0; 384];
    let header = postcard::to_slice(header, &mut buffer).expect("names have limits");
    begin(out, &Response::Message { header }, tail_bytes);
}

/// Appends a frame.
pub fn put(out: &mut BytesMut, value: &impl Serialize, tail: &[u8]) {
    begin(out, value, tail.len());
    out.extend_from_slice(tail);
}

/// The length of the payload of the first frame, once that much is known.
pub fn next_length(input: &[u8]) -> Option<usize> {
    input.first_chunk().map(|length| u32::from_le_bytes(*length) as usize)
}

/// Takes the payload of the first frame, if all of it is there.
pub fn take(input: &mut BytesMut) -> Option<Bytes> {
    let length = next_length(input).filter(|length| input.len() - 4 >= *length)?;
    input.advance(4);
    Some(input.split_to(length).freeze())
}

/// A payload's value and its tail.
#[inline]
pub fn decode<'a, T: Deserialize<'a>>(payload: &'a [u8]) -> Option<(T, &'a [u8])> {
    postcard::take_from_bytes(payload).ok()
}
