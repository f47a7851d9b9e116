//! Bringing a backup up to date with only the bytes that it lacks.
//!
//! A file crosses in *spans*, and a span in *pieces*. The client gives the digest of what it holds of
//! a span. If the node's differs, the client gives a digest for each piece, and is sent those that
//! differ. Nothing is inferred from a file's name or size, since a restored node uses names again and
//! a disk may rot. A CRC would not do: records that end in their own CRC all have the same one.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The size of a span, which is that of a message file. A shorter span is a file's last.
pub const SPAN_BYTES: usize = 4 << 20;
/// The size of a piece, which is that of a page of the database.
const PIECE_BYTES: usize = 4096;

/// The first half of a SHA-256.
type Digest = [u8; 16];

fn digest(bytes: &[u8]) -> Digest {
    *Sha256::digest(bytes).first_chunk().expect("a SHA-256 has 32 bytes")
}

/// The tail of a [`Request::BackupChanges`](crate::wire::Request::BackupChanges), in postcard.
#[derive(Debug, Serialize, Deserialize)]
pub enum ChangesRequest {
    /// Fixes the moment of a backup. The reply is the names of its files, with any database last.
    Begin,
    /// Compares a span with what the client holds. The reply is a [`Difference`] and its bytes.
    Compare {
        /// The file.
        name: String,
        /// Where the span starts in the file.
        offset: u64,
        /// What the client has there.
        held: Held,
    },
    /// Ends the backup.
    End,
}

/// What a client has of a span.
#[derive(Debug, Serialize, Deserialize)]
pub enum Held {
    /// The digest of the whole span.
    Whole(Digest),
    /// The digest of each piece.
    Pieces(Vec<Digest>),
}

/// How the node's span differs from the client's.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Difference {
    /// The spans are the same.
    None,
    /// The spans differ, and the client should ask again with [`Held::Pieces`].
    Somewhere,
    /// The span has this length, and the pieces of these numbers follow.
    Pieces {
        /// The length of the node's span.
        span_bytes: u32,
        /// The pieces that differ, in order.
        numbers: Vec<u16>,
    },
    /// The node is still copying its database, and the client should ask again soon.
    NotReady,
}

impl Held {
    /// Describes a span briefly, for a client that expects it to be unchanged.
    pub fn whole(span: &[u8]) -> Self {
        Self::Whole(digest(span))
    }

    /// Describes a span piece by piece.
    pub fn pieces(span: &[u8]) -> Self {
        Self::Pieces(span.chunks(PIECE_BYTES).map(digest).collect())
    }

    /// How the node's `span` differs from this, with the bytes of the pieces that do.
    pub fn compare(&self, span: &[u8]) -> (Difference, Vec<u8>) {
        let digests = match self {
            Self::Whole(whole) if *whole == digest(span) => return (Difference::None, Vec::new()),
            Self::Whole(_) => return (Difference::Somewhere, Vec::new()),
            Self::Pieces(digests) => digests,
        };
        let mut numbers = Vec::new();
        let mut bytes = Vec::new();
        for (number, piece) in span.chunks(PIECE_BYTES).enumerate() {
            let is_held = match digests.get(number) {
                Some(held) => *held == digest(piece),
                // The client fills out its span with zeros, which is most of a new message file.
                None => piece == &[0; PIECE_BYTES][..piece.len()],
            };
            if !is_held {
                numbers.push(number as u16);
                bytes.extend_from_slice(piece);
            }
        }
        (Difference::Pieces { span_bytes: span.len() as u32, numbers }, bytes)
    }
}

/// Makes the client's `span` into the node's, from a [`Difference::Pieces`] and its `bytes`. Gives
/// `None` if those do not fit together.
pub fn patch(span: &mut Vec<u8>, span_bytes: u32, numbers: &[u16], mut bytes: &[u8]) -> Option<()> {
    if span_bytes as usize > SPAN_BYTES {
        return None;
    }
    span.resize(span_bytes as usize, 0);
    for &number in numbers {
        let piece = span.chunks_mut(PIECE_BYTES).nth(number.into())?;
        piece.copy_from_slice(bytes.split_off(..piece.len())?);
    }
    bytes.is_empty().then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes `held` into `span`, and returns how many bytes that took.
    fn bring_up_to_date(mut held: Vec<u8>, span: &[u8]) -> usize {
        let expected = if held == span { Difference::None } else { Difference::Somewhere };
        assert_eq!(Held::whole(&held).compare(span), (expected, Vec::new()));
        let (Difference::Pieces { span_bytes, numbers }, bytes) = Held::pieces(&held).compare(span)
        else {
            panic!("pieces are answered with pieces");
        };
        patch(&mut held, span_bytes, &numbers, &bytes).unwrap();
        assert!(held == span);
        bytes.len()
    }

    #[test]
    fn only_the_pieces_that_differ_cross_whether_a_span_changes_grows_or_shrinks() {
        let span: Vec<u8> = (0..3 * PIECE_BYTES + 10).map(|at| (at % 251) as u8).collect();
        let mut changed = span.clone();
        changed[PIECE_BYTES] ^= 1;
        assert_eq!(bring_up_to_date(span.clone(), &span), 0);
        assert_eq!(bring_up_to_date(changed, &span), PIECE_BYTES);
        assert_eq!(bring_up_to_date(Vec::new(), &span), span.len());
        assert_eq!(bring_up_to_date(span[..2 * PIECE_BYTES + 1].to_vec(), &span), PIECE_BYTES + 10);
        assert_eq!(bring_up_to_date(span.clone(), &span[..PIECE_BYTES + 5]), 5);
        assert_eq!(bring_up_to_date(span, &[]), 0);
        assert_eq!(bring_up_to_date(vec![1], &[0; 3 * PIECE_BYTES]), PIECE_BYTES);
    }

    #[test]
    fn pieces_that_do_not_fit_are_refused() {
        for (span_bytes, numbers, bytes) in
            [(u32::MAX, &[][..], 0), (5, &[1], 5), (5, &[0], 4), (5, &[0], 6)]
        {
            assert_eq!(patch(&mut Vec::new(), span_bytes, numbers, &vec![0; bytes]), None);
        }
    }
}
