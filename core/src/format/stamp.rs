//! The stamp of a transaction, as the last bytes of a message's attributes.
//!
//! | Bytes | Field |
//! |--:|---|
//! | 1 | The length of the rest |
//! | 8 + 8 | The transaction's id |
//! | 6 | How many messages the transaction had, or zero while the message waits for the commit |
//! | 1 | Bit 0: first for its queue. Bit 1: last for its queue |
//! | 1 | `0xFF` |
//!
//! No UTF-8 text has the byte `0xFF`. A reader that knows nothing of stamps therefore takes one for
//! a malformed header and leaves it out, and nothing that a sender gives can end like one.

use crate::{MessageId, TransactionId, TransactionStamp};

pub(crate) const STAMP_BYTES: usize = 25;
/// The [texts](super::envelope::AttributeTexts) of a message that has no attributes but a stamp.
pub(crate) const NO_TEXTS: [u8; 5] = [0; 5];
/// The most that a stamp adds to a message.
pub(crate) const STAMPING_BYTES_MAX: usize = NO_TEXTS.len() + STAMP_BYTES;

const LENGTH: u8 = STAMP_BYTES as u8 - 1;
const FIRST: u8 = 1;
const LAST: u8 = 2;
const END: u8 = 0xFF;

pub(crate) fn encode(stamp: &TransactionStamp) -> [u8; STAMP_BYTES] {
    let TransactionStamp { id: TransactionId(id), is_first, is_last, messages } = *stamp;
    let mut bytes = [0; STAMP_BYTES];
    bytes[0] = LENGTH;
    bytes[1..9].copy_from_slice(&id.epoch.to_le_bytes());
    bytes[9..17].copy_from_slice(&id.serial.to_le_bytes());
    bytes[17..23].copy_from_slice(&messages.to_le_bytes()[..6]);
    bytes[23] = if is_first { FIRST } else { 0 } | if is_last { LAST } else { 0 };
    bytes[24] = END;
    bytes
}

/// The stamp that these attributes end with, if they end with one.
#[inline]
pub(crate) fn decode(attributes: &[u8]) -> Option<TransactionStamp> {
    let &[LENGTH, ref fields @ .., flags, END] = attributes.last_chunk::<STAMP_BYTES>()? else {
        return None;
    };
    let number = |bytes: &[u8]| {
        let mut whole = [0; 8];
        whole[..bytes.len()].copy_from_slice(bytes);
        u64::from_le_bytes(whole)
    };
    Some(TransactionStamp {
        id: TransactionId(MessageId::new(number(&fields[..8]), number(&fields[8..16]))),
        is_first: flags & FIRST != 0,
        is_last: flags & LAST != 0,
        messages: number(&fields[16..]),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Attributes, Headers};

    const STAMP: TransactionStamp = TransactionStamp {
        id: TransactionId(MessageId::new(u64::MAX - 1, 7)),
        is_first: false,
        is_last: true,
        messages: 1 << 47,
    };

    #[test]
    fn a_stamp_hides_no_attribute_and_is_not_encoded_again() {
        let headers = Headers::new(&[("unit", "bar")]);
        let given = Attributes { label: "pressure", headers, ..Attributes::default() };
        let mut buffer = [0; 64];
        let plain = given.encode(&mut buffer).unwrap();
        assert_eq!(Attributes::decode(plain).transaction(), None);

        let stamped = [plain, &encode(&STAMP)].concat();
        let read = Attributes::decode(&stamped);
        assert_eq!((read.label, read.transaction()), ("pressure", Some(STAMP)));
        assert!(read.headers.iter().eq([("unit", "bar")]));
        assert_eq!(read.encode(&mut [0; 64]), Ok(plain));
    }

    #[test]
    fn a_stamp_needs_no_other_attribute_and_is_not_shown_while_it_is_blank() {
        assert_eq!(Attributes::default().encode(&mut [9; 8]), Ok(&NO_TEXTS[..]));
        let blank = TransactionStamp { messages: 0, ..STAMP };
        for (stamp, shown) in [(STAMP, Some(STAMP)), (blank, None)] {
            let stamped = [&NO_TEXTS[..], &encode(&stamp)].concat();
            assert_eq!(Attributes::decode(&stamped).transaction(), shown);
            assert_eq!(decode(&stamped), Some(stamp));
        }
    }
}
