//! The protocol between a client and its node. It is shared with the node, and is not part of this
//! crate's interface.
//!
//! The client opens with [`MAGIC`]. Then each side sends frames: `length: u32` (little-endian), a
//! postcard value, and for some a tail of raw bytes. Answers come in the order of the requests.
//! Variants are numbered by position, so new ones go at the end.
//!
//! Postcard has no names for fields, so a value here cannot gain one, and nor can [`Notify`] or
//! [`Sent`](crate::Sent) as they travel: that takes a new variant. JSON can. A node refuses a field
//! that it does not know, so a client leaves a new one out unless it is set. A client ignores one.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use postroad_core::history::Value;
use postroad_core::{Cursor, MessageId, Notify, Sequence};
use serde::{Deserialize, Serialize};

pub use crate::transport::tls_provider;
use crate::{HistoryQuery, ObjectInfo, ObjectQuery, ObjectSettings, QueueSettings, QuotaSettings};

pub const MAGIC: &[u8; 8] = b"POSTROAD";
pub const VERSION: u32 = 1;
/// The largest message with room to spare.
pub const REQUEST_BYTES_MAX: usize = 5 << 20;
/// Also enough for the status of thousands of queues and peers.
pub const RESPONSE_BYTES_MAX: usize = 16 << 20;

/// The producer whose sends are never repeated, and so are not remembered.
pub const UNNUMBERED: u64 = 0;

/// The address whose sends are writes of samples, as `Batch::encode` gives them.
pub const HISTORY: &str = "system$;history";

/// The files beside `Storage` that a backup has whole.
pub const KEY_FILES: [&str; 3] = [crate::KEY_FILE, crate::CERTIFICATE_FILE, crate::TLS_KEY_FILE];

pub const SAMPLE_LIMITS: &str = "a point's name is 1 to 1,024 bytes, and a text at most 65,535";
pub const ATTRIBUTE_LIMITS: &str = "a label is at most 250 bytes, a correlation id 255, and all of them with the headers 16 KiB; \
     a reply queue is an address, and notices need a queue that is given by name";

/// Where the sends that follow go, and how.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Target<'a> {
    pub address: &'a str,
    pub priority: u8,
    pub time_to_live_ms: Option<u64>,
    pub time_to_reach_queue_ms: Option<u64>,
    pub discard_expired: bool,
    pub express: bool,
    pub journal: bool,
    pub notify: Notify,
}

/// Which messages are wanted. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selector {
    pub id: Option<MessageId>,
    pub correlation_id: Option<String>,
}

/// What to do with the messages that a `Receive` finds.
#[derive(Debug, Serialize, Deserialize)]
pub enum Taking {
    /// Lease them for this many milliseconds, or to the open transaction.
    Lease(u64),
    /// Only show those from the cursor on, and with `all` even those that are not free. The tail
    /// of the `Done` is then the new cursor.
    Show { cursor: Box<Cursor>, all: bool },
    /// Lease them for this many milliseconds, to this holder, whatever becomes of the connection.
    Detached(u64, u32),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request<'a> {
    Hello {
        version: u32,
        client: u64,
        /// It is empty if there is none.
        token: &'a str,
    },
    /// Has no answer. The sends that follow are the producer's, numbered from `first`, and
    /// their ids count up from `id`.
    Begin {
        producer: u64,
        first: u64,
        id: MessageId,
    },
    /// Has no answer. The tail is the encoded attributes.
    Target(#[serde(borrow)] Target<'a>),
    /// The tail is the body. After a refusal, sends are ignored until the next `Begin`.
    Send,
    /// Answered by any number of `Message` and then `Done`. Without `wait_ms` it waits for ever.
    Receive {
        queue: &'a str,
        count: u32,
        wait_ms: Option<u64>,
        selector: Selector,
        taking: Taking,
    },
    /// The tail is receipts, one after another. In a transaction they take effect at its commit.
    Acknowledge,
    /// Likewise, but at once.
    Release,
    /// The tail is a [`Command`] in JSON, and so is the tail of its `Done`.
    Command,
    /// Begins a transaction. It has no answer, and nor have its sends: the first failure aborts it,
    /// and is the answer to whatever is asked next.
    Open {
        id: MessageId,
    },
    /// Asks only whether the transaction is still open.
    Check,
    Commit(Sequence),
    Abort,
    /// The first begins a backup. The tail of the `Done` is a file's name and then its bytes, or
    /// nothing after the last. The database of history comes last, in pieces.
    Backup {
        file: u32,
    },
    /// The tail is a [`Question`] in JSON. It is answered once the database has caught up.
    History,
    /// The tail is an [`Errand`] in JSON. It is answered once other nodes have had their say.
    Directory,
    /// A send to the target, outside any producer's sequence, that is done once for its key. The
    /// tail is the body, and that of its `Done` is a [`Sent`](crate::Sent). If it `follows` one
    /// that was refused, it is refused too.
    SendOnce {
        key: &'a str,
        follows: bool,
    },
    /// Like `Release`, for [`Taking::Detached`].
    ReleaseDetached {
        holder: u32,
    },
    /// The tail is receipts of messages that are to be dead letters.
    Reject,
    /// Begins a proof of ownership, before or after the hello. The tail of its `Done` is a
    /// [`NodeProof`](crate::owner::NodeProof).
    Challenge {
        nonce: crate::owner::Nonce,
    },
    /// The tail is the client's proof, after which the connection is the owner's.
    Prove,
    /// Like `Release`, for messages that nobody has read. They are not counted as delivered.
    ReturnUnread,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "errand", rename_all = "snake_case", deny_unknown_fields)]
pub enum Errand {
    /// Answered by [`Listed`] in JSON.
    Find {
        query: ObjectQuery,
        after: Option<Box<ObjectInfo>>,
    },
    Write {
        kind: String,
        name: String,
        is_new: bool,
        /// If so, that is the answer.
        has_new_token: bool,
        settings: ObjectSettings,
    },
    Delete {
        kind: String,
        name: String,
    },
    Promote,
    /// Answered by the directory's part of the status, in JSON.
    Describe,
    MoveToLdap {
        site: Option<String>,
    },
    /// Lets the bridge to LDAP make the deletes that it is holding.
    AcceptDeletes,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listed {
    pub objects: Vec<ObjectInfo>,
    pub stale: Option<String>,
    pub is_last: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "question", rename_all = "snake_case", deny_unknown_fields)]
pub enum Question {
    /// Answered by a [`PageHead`] and then [`Item`]s.
    Export { query: HistoryQuery, resume: Option<Vec<u8>> },
    /// Answered in JSON, by the points after this source's, and at the end by none.
    Points { after: (String, String) },
    /// Answered in JSON.
    Gaps,
    /// Answered in JSON, by the points whose names hold the text.
    Search { text: String, most: usize },
    /// Answered by a point's samples in so many slices of time, as far as one step reads from `resume`.
    Chart {
        source: String,
        point: String,
        from: Option<i64>,
        to: Option<i64>,
        slices: usize,
        resume: Option<i64>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PageHead {
    pub has_several_sources: bool,
    pub cursor: String,
    /// Where the next page starts, if there is one.
    pub resume: Option<Vec<u8>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Item<'a> {
    /// Whose the samples that follow are.
    Point { source: &'a str, point: &'a str, boot: Option<u64> },
    Sample {
        time: i64,
        quality: u32,
        #[serde(borrow, with = "ValueForm")]
        value: Value<'a>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Value")]
#[non_exhaustive]
enum ValueForm<'a> {
    Float(f64),
    Integer(i64),
    Boolean(bool),
    Text(&'a str),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response<'a> {
    /// The tail is a mark for [`Command::LastSent`], which a node of the first release leaves out.
    Welcome {
        version: u32,
        body_bytes_max: u32,
        /// Differs each time that the node mounts its store.
        mount: u64,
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
    /// The header is an encoded [`Header`], which most consumers never need. The tail is the
    /// attributes, a receipt and the body.
    Message {
        #[serde(serialize_with = "in_one_piece")]
        header: &'a [u8],
        attribute_bytes: u32,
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
    pub arrived_ms: Option<u64>,
    pub time_to_live_ms: Option<u64>,
    pub deliveries: u32,
    pub express: bool,
    pub may_be_repeat: bool,
    pub available: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case", deny_unknown_fields)]
pub enum Command {
    Create {
        queue: String,
        settings: QueueSettings,
    },
    Configure {
        queue: String,
        settings: QueueSettings,
    },
    Show {
        queue: String,
    },
    Purge {
        queue: String,
    },
    Delete {
        queue: String,
    },
    KnowsWay {
        address: String,
    },
    Status,
    /// With the mark of a [`Response::Welcome`], the answer is null if the node may have forgotten
    /// a send that it accepted since.
    LastSent {
        producer: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        since: Option<u64>,
    },
    /// Looks at no more than `examine` messages. It may stop sooner, and be asked to go on.
    Move {
        from: String,
        to: Option<String>,
        selector: Selector,
        cursor: Cursor,
        examine: u64,
        count: u64,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        expired: bool,
        /// A [`Reason`](crate::Reason)'s keyword.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        before: Option<String>,
    },
    PausePeer {
        peer: String,
        paused: bool,
    },
    ConfigurePeer {
        peer: String,
        quota: QuotaSettings,
    },
    PurgePeer {
        peer: String,
    },
    RemovePeer {
        peer: String,
    },
    CapPeer {
        peer: String,
        bandwidth: Option<u32>,
    },
    ExpectPeer {
        peer: String,
        silence_ms: Option<u64>,
    },
    Keys,
    ReplaceKey,
    Invite {
        peer: String,
        address: String,
        allow: Option<String>,
    },
    Join {
        invitation: String,
    },
    TrustPeer {
        peer: String,
        key: String,
    },
    RevokePeer {
        peer: String,
    },
    AllowPeer {
        peer: String,
        allow: String,
    },
    FlushHistory,
    /// Answered by the bucket whose points have plain names, which may now be the candidate.
    MainBucket {
        candidate: Option<String>,
    },
    PurgeHistory {
        destination: String,
    },
    ResendHistory {
        destination: String,
        from: i64,
        to: i64,
    },
    RequestHistory {
        source: String,
        from: i64,
        to: i64,
    },
}

/// The answer to a [`Command::Move`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub examined: u64,
    pub moved: u64,
    pub skipped: u64,
    #[serde(default)]
    pub expired: u64,
    #[serde(default)]
    pub possibly_unread: u64,
    pub cursor: Cursor,
    pub at_end: bool,
    /// The code and the words of what stopped it.
    pub refusal: Option<(u8, String)>,
}

/// The same bytes that serde would give one at a time.
fn in_one_piece<S: serde::Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a vector takes any value")
}

pub fn append(out: &mut Vec<u8>, value: &impl Serialize) {
    *out = postcard::to_extend(value, std::mem::take(out)).expect("a vector takes any value");
}

/// Appends a frame whose tail is `tail_bytes` long, all but the tail.
pub fn begin(out: &mut BytesMut, value: &impl Serialize, tail_bytes: usize) {
    let (mut small, large) = ([0; 128], std::cell::OnceCell::new());
    let encoded: &[u8] = match postcard::to_slice(value, &mut small) {
        Ok(encoded) => encoded,
        Err(_) => large.get_or_init(|| encode(value)),
    };
    out.put_u32_le((encoded.len() + tail_bytes) as u32);
    out.extend_from_slice(encoded);
}

/// Appends a `Message` frame whose tail is `tail_bytes` long, all but the tail.
pub fn begin_message(out: &mut BytesMut, header: &Header, attribute_bytes: u32, tail_bytes: usize) {
    // Two node names, a queue's, a reason and the numbers.
    let mut buffer = [0; 400];
    let header = postcard::to_slice(header, &mut buffer).expect("names have limits");
    begin(out, &Response::Message { header, attribute_bytes }, tail_bytes);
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
