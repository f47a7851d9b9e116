//! Turning a sender's idempotency key into a message's id.

use core::fmt::{self, Display, Write};

use noise_protocol::Hash;
use noise_rust_crypto::Sha256;

use super::Node;
use crate::access::lower_case;
use crate::name::Target;
use crate::queue::dedup::{self, Origin};
use crate::{Address, Argument, Error, MessageId, NodeName, SendOptions};

const KEY_BYTES_MAX: usize = 255;
/// Enough for a key and four names, even where lower case is longer.
const SCOPE_BYTES_MAX: usize = 1024;

fn lower(name: &str) -> impl Display {
    fmt::from_fn(move |out| lower_case(name).try_for_each(|letter| out.write_char(letter)))
}

impl Node<'_> {
    /// Stages a message unless `user` has sent one to `address` with that `key`. Returns the
    /// message's id, and whether the send is a repeat. If the time to live was worked out from a time of day, give
    /// that as `expires_ms`, and a repeat is compared by it.
    #[doc(hidden)]
    pub fn send_with_key(
        &mut self,
        (user, key): (&str, &str),
        address: &Address,
        options: &SendOptions,
        expires_ms: Option<u64>,
        body: &[u8],
    ) -> Result<(MessageId, bool), Error> {
        let id = self.id_for_key(user, address, key)?;
        let is_repeat = self.has_sent(id) && !self.is_void(address, id);
        let lifetime = expires_ms.or(options.time_to_live_ms);
        let options = SendOptions { id: Some(id), ..*options };
        self.send_unique(user, lifetime, address, &options, body).map(|()| (id, is_repeat))
    }

    /// Stages that the transaction in `options` uses a key for a message that it sends to many
    /// queues, unless `user` has sent one with that key to the same `addresses`. Returns the id for
    /// the copies, and whether the send is a repeat. A loss at one destination frees no such key.
    #[doc(hidden)]
    pub fn claim_key(
        &mut self,
        (user, key): (&str, &str),
        addresses: &str,
        options: &SendOptions,
        expires_ms: Option<u64>,
        body: &[u8],
    ) -> Result<(MessageId, bool), Error> {
        self.check_serving()?;
        self.tick();
        // A list may be long, and no node's name is like its digest.
        let digest = id_from(addresses.as_bytes());
        let id = id_in_scope(self.name(), user, format_args!("{digest}"), "", key)?;
        let origin = Origin {
            user,
            target: Ok(Target { node: "", queue: addresses }),
            lifetime: expires_ms.or(options.time_to_live_ms),
            is_void: false,
        };
        let options = SendOptions { id: Some(id), ..*options };
        match dedup::check(&mut self.queues, &mut self.store, origin, &options, body)? {
            Some(record) => dedup::stage(&mut self.queues, &mut self.store, &record)?,
            None => return Ok((id, true)),
        }
        Ok((id, false))
    }

    /// The id for a [unique](crate::SendOptions::is_unique) send by `user` to `address`, however
    /// that is spelt. A `key` that is not 1 to 255 bytes is [`Error::Invalid`].
    #[doc(hidden)]
    pub fn id_for_key(
        &mut self,
        user: &str,
        address: &Address,
        key: &str,
    ) -> Result<MessageId, Error> {
        let own = self.name().clone();
        let (far, queue) = self.permission_names(address)?;
        id_in_scope(&own, user, format_args!("{far}"), queue, key)
    }
}

/// The id for a key. Stores remember these ids, so how they are made is part of the format.
fn id_in_scope(
    own: &NodeName,
    user: &str,
    far: fmt::Arguments,
    queue: &str,
    key: &str,
) -> Result<MessageId, Error> {
    if !(1..=KEY_BYTES_MAX).contains(&key.len()) {
        return Err(Error::Invalid(Argument::IdempotencyKey));
    }
    let [user, queue] = [user, queue].map(lower);
    // With this node's name in it, two sites that use one key give a hub two ids.
    let scope = (own.as_str(), format_args!("{user}"), far, format_args!("{queue}"), key);
    let mut buffer = [0; SCOPE_BYTES_MAX];
    let length = crate::format::encode(&scope, &mut buffer)
        .ok_or(Error::Invalid(Argument::IdempotencyKey))?;
    Ok(id_from(&buffer[..length]))
}

fn id_from(bytes: &[u8]) -> MessageId {
    let hash = Sha256::hash(bytes);
    let word = |at: usize| u64::from_le_bytes(hash.as_chunks().0[at]);
    MessageId::new(word(0), word(1))
}
