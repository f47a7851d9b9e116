//! Sending one message to many queues.
//!
//! The copies are the sends of a transaction: the client's, or else one of their own. So they commit
//! together, with the producer's number or the idempotency key. They are staged a turn's worth at a
//! time, and in between the request is [postponed](RequestError::Postponed).

use postroad_core::{Address, Error, MessageId, Node, SendOptions, Sequence, Transaction};
use postroad_protocol::{AddressList, ErrorKind, Sent};

use crate::authentication::Identity;
use crate::destinations::permitted;
use crate::fleet::Sites;
use crate::{RequestError, SendOnce, SessionId};

/// The most that the copies of one message may come to. The largest message can go to 1,000 queues.
const COPIES_BYTES_MAX: u64 = 4 << 30;
/// How much a session copies in one turn, which takes some milliseconds.
const TURN_BYTES: usize = 4 << 20;
/// What a copy counts for beyond its size, since it may need a queue and a peer.
const COPY_COST_BYTES: usize = 16 * 1024;

/// Who is sending.
#[derive(Clone, Copy)]
pub(crate) struct Client<'r> {
    pub session: SessionId,
    pub identity: &'r Identity,
    /// The client's own transaction, if the send is part of one.
    pub transaction: Option<Transaction>,
    /// The sites that report to this node, which a pattern may match.
    pub sites: &'r Sites,
}

/// What gives a send its id, and makes it safe to repeat.
#[derive(Clone, Copy)]
pub(crate) enum Naming<'r> {
    Numbered { id: MessageId, sequence: Option<Sequence> },
    Keyed(&'r SendOnce<'r>),
}

/// A send to many. After it has been postponed, the same request comes again.
pub(crate) struct Request<'r> {
    pub client: Client<'r>,
    pub list: &'r AddressList,
    pub naming: Naming<'r>,
    pub options: SendOptions<'r>,
    pub encoded_attributes: &'r [u8],
    pub body: &'r [u8],
}

impl Request<'_> {
    /// The producer's number, which does not count in a client's transaction.
    fn sequence(&self) -> Option<Sequence> {
        match (self.naming, self.client.transaction) {
            (Naming::Numbered { sequence, .. }, None) => sequence,
            _ => None,
        }
    }

    fn was_accepted(&self, node: &Node) -> Result<bool, Error> {
        self.sequence().map_or(Ok(false), |sequence| node.is_repeat(sequence))
    }

    fn copy_bytes(&self) -> usize {
        self.encoded_attributes.len() + self.body.len()
    }
}

/// A send whose copies are being staged or committed.
struct Job {
    transaction: Transaction,
    sent: Sent,
    /// The destinations that have no copy yet.
    remaining: std::vec::IntoIter<Address>,
}

/// A session's sends to many.
#[derive(Default)]
pub(crate) struct FanOut {
    job: Option<Job>,
    /// What the session has copied since it last let others have a turn.
    copied_bytes: usize,
}

impl FanOut {
    pub fn is_under_way(&self) -> bool {
        self.job.is_some()
    }

    /// Takes the send as far as one turn allows. Any error but a postponement aborts its transaction.
    pub fn send(&mut self, node: &mut Node, request: &Request) -> Result<Sent, RequestError> {
        let mut job = match self.job.take() {
            Some(job) => job,
            None => {
                self.check_turn()?;
                if let Naming::Numbered { id, .. } = request.naming
                    && request.was_accepted(node)?
                {
                    return Ok(sent(id, true));
                }
                Job::begin(node, request)?
            }
        };
        match self.advance(node, request, &mut job) {
            Ok(()) => Ok(job.sent),
            Err(RequestError::Postponed) => {
                self.job = Some(job);
                Err(RequestError::Postponed)
            }
            Err(error) => {
                node.abort_transaction(job.transaction);
                Err(error)
            }
        }
    }

    fn check_turn(&mut self) -> Result<(), RequestError> {
        if self.copied_bytes < TURN_BYTES {
            return Ok(());
        }
        self.copied_bytes = 0;
        Err(RequestError::Postponed)
    }

    fn advance(
        &mut self,
        node: &mut Node,
        request: &Request,
        job: &mut Job,
    ) -> Result<(), RequestError> {
        let mut options = request.options;
        options.id = Some(job.sent.id);
        options.transaction = Some(job.transaction);
        while let Some(address) = job.remaining.as_slice().first() {
            self.check_turn()?;
            if let Err(error) = node.retry(|node| node.send(address, &options, request.body)) {
                return Err(none_sent(RequestError::for_queue(node, address, error)));
            }
            self.copied_bytes += request.copy_bytes() + COPY_COST_BYTES;
            job.remaining.next();
        }
        if request.client.transaction.is_some() { Ok(()) } else { job.commit(node, request) }
    }
}

impl Job {
    fn begin(node: &mut Node, request: &Request) -> Result<Self, RequestError> {
        let transaction = match request.client.transaction {
            Some(transaction) => transaction,
            None => node.retry(|node| node.begin_transaction(request.client.session.consumer()))?,
        };
        Self::plan(node, request, transaction).inspect_err(|_| node.abort_transaction(transaction))
    }

    fn plan(
        node: &mut Node,
        request: &Request,
        transaction: Transaction,
    ) -> Result<Self, RequestError> {
        let sent = match request.naming {
            Naming::Numbered { id, .. } => sent(id, false),
            Naming::Keyed(send) => claim_key(node, request, send, transaction)?,
        };
        // A repeat goes to no one, even if its pattern has come to match other nodes.
        let mut destinations = Vec::new();
        if !sent.is_repeat {
            let Request { client, list, encoded_attributes, .. } = request;
            destinations =
                permitted(node, client.sites, client.identity, list, encoded_attributes)?;
            check_size(node, destinations.len(), request.copy_bytes())?;
            node.retry(|node| node.begin_tracking(sent.id, destinations.len() as u32))?;
        }
        Ok(Self { transaction, sent, remaining: destinations.into_iter() })
    }

    fn commit(&mut self, node: &mut Node, request: &Request) -> Result<(), RequestError> {
        let transaction = &mut self.transaction;
        // Another connection of the same producer may have had this send accepted meanwhile.
        if self.sent.is_repeat || !transaction.is_committed() && request.was_accepted(node)? {
            node.abort_transaction(*transaction);
            return Ok(());
        }
        match node.retry_briefly(|node| node.commit_transaction(transaction, request.sequence())) {
            Ok(Some(())) => Ok(()),
            Ok(None) => Err(RequestError::Postponed),
            Err(Error::Storage) => Err(RequestError::StorageFailed),
            // What has been decided is finished in the background, whatever held it up.
            Err(_) if transaction.is_committed() => Ok(()),
            Err(error) => Err(none_sent(error.into())),
        }
    }
}

fn sent(id: MessageId, is_repeat: bool) -> Sent {
    let mut sent = Sent::default();
    sent.id = id;
    sent.is_repeat = is_repeat;
    sent
}

fn claim_key(
    node: &mut Node,
    request: &Request,
    send: &SendOnce,
    transaction: Transaction,
) -> Result<Sent, RequestError> {
    let addresses = request.list.canonical(node.name());
    let key = (request.client.identity.user_name(), send.key);
    let mut options = request.options;
    options.transaction = Some(transaction);
    match node.retry(|node| node.claim_key(key, &addresses, &options, send.expires_ms, send.body)) {
        Ok((id, is_repeat)) => Ok(sent(id, is_repeat)),
        Err(Error::InTransaction) => Err(RequestError::refused(
            ErrorKind::Full,
            "another send with that idempotency key is under way; try again",
        )),
        Err(Error::IdReused) => Err(RequestError::refused(
            ErrorKind::Exists,
            "that idempotency key has been used for another body or other properties",
        )),
        Err(error) => Err(error.into()),
    }
}

/// Refuses at once the copies that could never all be stored.
fn check_size(node: &Node, copies: usize, copy_bytes: usize) -> Result<(), RequestError> {
    let bytes = copies as u64 * copy_bytes as u64;
    let (_, store_bytes) = node.space();
    let limit = if bytes > COPIES_BYTES_MAX {
        "4 GiB, the limit for one message"
    } else if bytes > store_bytes {
        "STORE_SIZE"
    } else {
        return Ok(());
    };
    let cause = format!(
        "{copies} copies of {copy_bytes} bytes come to more than {limit}, so nothing was sent; send \
         to fewer at a time"
    );
    Err(RequestError::refused(ErrorKind::TooLarge, cause))
}

/// Adds to the refusal of one copy that the others have not gone either.
fn none_sent(mut error: RequestError) -> RequestError {
    if let RequestError::Refused(refusal) = &mut error {
        refusal.message += ". No destination was sent the message";
    }
    error
}
