//! A queue in memory, as the bytes of a file between one run and the next.
//!
//! The file is `PHFQ`, the version, a token, and for each message `length: u32`, the running time
//! at which it was queued (`u64`) and its body. A CRC-32C of all that ends the file.
//!
//! # Invariants
//!
//! - The store keeps the token until the file is loaded, so no other file is taken for it, and it
//!   is never loaded twice.

use super::backlog::IN_MEMORY;
use super::port::Port;
use crate::checksum::extend;
use crate::format::history::{Head, SAVED_MAGIC};
use crate::{Encoding, Error, NodeName};

/// What [`Node::load_history`](crate::Node::load_history) made of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loaded {
    /// This many messages are queued again. Delete the file.
    Messages(u64),
    /// The file has been loaded before, or is not the one that this store last saved.
    Stale,
    /// The file fails its checksum. What it held becomes a gap.
    Damaged,
    /// A newer version wrote the file. Stop, and keep the file: housekeeping would make it a gap.
    NewerVersion,
}

/// All that is before the checksum, if the checksum is right. Every version ends with one.
fn checked(file: &[u8]) -> Option<&[u8]> {
    let (rest, crc) = file.split_last_chunk()?;
    (extend(0, rest).to_le_bytes() == *crc).then_some(rest)
}

/// Whether this is a saved queue that a newer version wrote.
pub fn is_newer_saved(file: &[u8]) -> bool {
    file.starts_with(&SAVED_MAGIC[..4]) && !file.starts_with(SAVED_MAGIC) && checked(file).is_some()
}

/// Gives `write` the file of all that is queued in memory for a node.
pub(super) fn write_file(
    to: &NodeName,
    token: u64,
    buffer: &mut [u8],
    write: &mut dyn FnMut(&[u8]),
    port: &mut impl Port,
) -> Result<(), Error> {
    let mut crc = 0;
    let mut put = |bytes: &[u8]| {
        crc = extend(crc, bytes);
        write(bytes);
    };
    put(SAVED_MAGIC);
    put(&token.to_le_bytes());
    let queue = port.outgoing_queue(to);
    let step = buffer.len().max(1);
    for priority in IN_MEMORY {
        let mut from = 0;
        while let Some(message) = port.next(queue.map(|queue| queue.lane(*priority)), from)? {
            put(&message.body_bytes().to_le_bytes());
            put(&port.arrival(&message)?.time.to_le_bytes());
            for offset in (0..message.body_bytes()).step_by(step) {
                let length = step.min((message.body_bytes() - offset) as usize);
                let piece = buffer.get_mut(..length).ok_or(Error::TooLarge)?;
                port.read_body(&message, offset, piece)?;
                put(piece);
            }
            from = message.number() + 1;
        }
    }
    write(&crc.to_le_bytes());
    Ok(())
}

/// A message of a saved file.
pub(super) struct SavedMessage<'f> {
    pub queued_at: u64,
    pub head: Head<'f>,
    pub payload: &'f [u8],
}

/// The messages that have yet to be loaded from a file that has passed its checks.
#[derive(Clone, Copy)]
pub(crate) struct SavedFile<'f>(&'f [u8]);

impl<'f> SavedFile<'f> {
    /// Checks a file against the token that the store awaits, if the store awaits any.
    pub(super) fn open(file: &'f [u8], awaited: Option<u64>) -> Result<Self, Loaded> {
        if is_newer_saved(file) {
            return Err(Loaded::NewerVersion);
        }
        let contents = checked(file).and_then(|rest| rest.strip_prefix(SAVED_MAGIC));
        let (token, messages) =
            contents.and_then(<[u8]>::split_first_chunk).ok_or(Loaded::Damaged)?;
        if awaited == Some(u64::from_le_bytes(*token)) {
            Ok(Self(messages))
        } else {
            Err(Loaded::Stale)
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next message, and the messages after it.
    pub(super) fn split_first(self) -> Result<(SavedMessage<'f>, Self), Error> {
        const MALFORMED: Error = Error::Malformed(Encoding::Samples);
        let (length, rest) = self.0.split_first_chunk().ok_or(MALFORMED)?;
        let (queued_at, rest) = rest.split_first_chunk().ok_or(MALFORMED)?;
        let length = u32::from_le_bytes(*length) as usize;
        let (mut payload, rest) = rest.split_at_checked(length).ok_or(MALFORMED)?;
        let head = Head::take(&mut payload)?;
        Ok((SavedMessage { queued_at: u64::from_le_bytes(*queued_at), head, payload }, Self(rest)))
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::super::fake::{FakePort, head_at, settings};
    use super::super::port::{Addition, Priority};
    use super::*;

    #[test]
    fn a_file_reads_back_only_whole_and_with_its_token() {
        let to = settings().to;
        let mut port = FakePort::default();
        port.now = 12;
        port.add(&Addition::to_node(&to, Priority::FRESH_IN_MEMORY, &head_at(1), b"abc")).unwrap();
        let mut file = std::vec::Vec::new();
        write_file(&to, 5, &mut [0; 2], &mut |bytes| file.extend(bytes), &mut port).unwrap();

        let (message, rest) = SavedFile::open(&file, Some(5)).unwrap().split_first().unwrap();
        assert_eq!((message.queued_at, message.payload, rest.is_empty()), (12, &b"abc"[..], true));
        assert_eq!(SavedFile::open(&file, Some(6)).err(), Some(Loaded::Stale));
        assert_eq!(SavedFile::open(&file[..file.len() - 1], Some(5)).err(), Some(Loaded::Damaged));
    }
}
