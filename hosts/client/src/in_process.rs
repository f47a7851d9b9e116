//! What a node's own gateways and bridges need of a client. None of it is part of this crate's
//! interface.
//!
//! Gateways and bridges speak the native protocol to their node through a pipe, so that they get the same
//! durability, limits and permissions as anyone else.

use std::time::Duration;

use bytes::BytesMut;
use postroad_core::Receipt;
use postroad_protocol::Command;
use tokio::io::DuplexStream;

use crate::connection::{Backoff, Call, Connection, garbled, interpret};
use crate::receive::{RECEIPTS_MAX, batch};
use crate::send::{check_size, encode_target};
use crate::transport::Stream;
use crate::wire::{self, ReceiveMode, Request, Response};
use crate::{Client, ClientOptions, Error, ErrorKind, Message, ReceiveOptions, SendOptions, Sent};

/// A message for [`Client::send_each_once`]: its key, its body and its options.
pub type Keyed<'m> = (&'m str, &'m [u8], &'m SendOptions);

#[doc(hidden)]
impl Client {
    /// A client that never connects again, and so need not number its sends.
    pub async fn in_process(pipe: DuplexStream, token: Option<String>) -> Result<Self, Error> {
        let retry_for = Duration::ZERO;
        let token = token.map(Into::into);
        let id = crate::random();
        let options = ClientOptions { retry_for, token, ..ClientOptions::default() };
        let connection =
            Connection::greet(Stream::Right(Box::new(pipe)), None, id, &options).await?;
        Ok(Self::with(String::new(), options, id, connection))
    }

    pub fn is_connected(&mut self) -> bool {
        self.connection.as_mut().is_some_and(|connection| !connection.has_ended())
    }

    /// Gives back its buffers, which have grown to the largest message that it has carried.
    pub fn release_buffers(&mut self) {
        self.forget_unflushed();
        self.outbox.release_buffer();
        self.connection.iter_mut().for_each(Connection::release_buffer);
    }

    /// The bucket whose points have plain names. If the node has none, it is `candidate` from now on.
    pub async fn main_bucket(&mut self, candidate: Option<&str>) -> Result<Option<String>, Error> {
        self.command(Command::MainBucket { candidate: candidate.map(str::to_owned) }, true).await
    }

    /// Like `receive`, but the leases outlast the connection.
    pub async fn lease(
        &mut self,
        queue: &str,
        options: &ReceiveOptions,
        holder: u32,
    ) -> Result<Vec<Message>, Error> {
        let mut request = options.request(queue, options.wait, None);
        if let Request::Receive { mode, .. } = &mut request {
            let lease_ms = postroad_protocol::milliseconds(options.lease);
            *mode = ReceiveMode::Detached { lease_ms, holder };
        }
        let mut connection = self.take_connection(&mut Backoff::default()).await?;
        let result = batch(&mut connection, &[], &request, options.wait).await;
        // After a timeout the answer may still come, and would pass for that of the next request.
        if !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
            self.connection = Some(connection);
        }
        Ok(result?.0)
    }

    /// Acknowledges or releases what `lease` gave.
    pub async fn settle(
        &mut self,
        request: &Request<'_>,
        receipts: &[[u8; Receipt::BYTES]],
    ) -> Result<(), Error> {
        for receipts in receipts.chunks(RECEIPTS_MAX) {
            self.call(request, receipts.as_flattened(), Call::REPEATABLE).await?;
        }
        Ok(())
    }

    /// Like `send_once` for each, in one round trip. After one that is refused the rest are too, so
    /// that order holds. Their answers must fit in what the node holds for a client, as a few
    /// thousand do.
    pub async fn send_each_once(
        &mut self,
        address: &str,
        messages: &[Keyed<'_>],
    ) -> Result<(Vec<Sent>, Option<Error>), Error> {
        self.forget_unflushed();
        let mut frames = BytesMut::new();
        let mut target = BytesMut::new();
        let mut refusal = None;
        let mut count = 0;
        for (key, body, options) in messages {
            refusal = check_size(body, self.body_bytes_max)
                .and_then(|()| encode_target(address, options, &mut target))
                .err();
            if refusal.is_some() {
                break;
            }
            frames.extend_from_slice(&target);
            wire::put(&mut frames, &Request::SendOnce { key, follows: count > 0 }, body);
            count += 1;
        }
        let mut connection = self.take_connection(&mut Backoff::default()).await?;
        connection.expecting = None;
        connection.write(&frames).await.map_err(Error::in_doubt)?;
        let mut sent = Vec::new();
        for at in 0..count {
            let payload = connection.read(Some(Duration::ZERO)).await.map_err(Error::in_doubt)?;
            match interpret(&payload) {
                Ok((Response::Done, tail)) => sent.push(wire::decode(tail).ok_or_else(garbled)?.0),
                Ok(_) => return Err(garbled()),
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    return Err(error.in_doubt());
                }
                Err(error) if at == sent.len() => refusal = Some(error),
                Err(_) => {}
            }
        }
        self.connection = Some(connection);
        Ok((sent, refusal))
    }
}
