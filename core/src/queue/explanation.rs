//! A consumer's own words on why it gave a message up.
//!
//! A dead letter is usually rekeyed, and has only a [`Reason`]. One with an explanation is copied
//! instead, with the explanation among its attributes. A move takes the explanation out again.

use core::ops::Range;

use super::attributes::TEXTS_BYTES_MAX;
use super::departure::{self, Outcome};
use super::{Attributes, Queues, Reason, notices};
use crate::Error;
use crate::deadline::Deadline;
use crate::format::envelope::{AttributeTexts, EXPLANATION_HEADER, Envelope, Extras, Note};
use crate::format::message::ENVELOPE_BYTES_MAX;
use crate::format::store::Disposition;
use crate::format::{decode, encode};
use crate::ids::LaneId;
use crate::store::{Location, NewMessage, Piece, Store};

/// The encoding of [`AttributeTexts`] that are all empty.
const NO_TEXTS: [u8; 5] = [0; 5];
/// Room for an explanation as a header: its name, its text, and the length of each.
const HEADER_BYTES_MAX: usize = EXPLANATION_HEADER.len() + Attributes::EXPLANATION_BYTES_MAX + 3;

/// Where a message's explanation lies in its stored body. If the message has none, the range is
/// empty, and is where one would go.
fn find(store: &mut Store, location: &Location, extras: Extras) -> Result<Range<u32>, Error> {
    let mut buffer = [0; TEXTS_BYTES_MAX + HEADER_BYTES_MAX];
    let length = buffer.len().min(extras.attribute_bytes.min(location.body_bytes()) as usize);
    store.read_body(location, 0, &mut buffer[..length])?;
    let mut rest = &buffer[..length];
    if decode::<AttributeTexts>(&mut rest).is_none() {
        return Ok(0..0);
    }
    let start = (length - rest.len()) as u32;
    match decode::<(&str, &str)>(&mut rest) {
        Some((EXPLANATION_HEADER, _)) => Ok(start..(length - rest.len()) as u32),
        _ => Ok(start..start),
    }
}

/// The bytes of a dead letter's stored body that a move leaves out.
pub(super) fn to_leave_out(
    store: &mut Store,
    location: &Location,
    extras: Extras,
) -> Result<Range<u32>, Error> {
    if location.note.reason().is_none() || extras.attribute_bytes == 0 {
        return Ok(0..0);
    }
    let found = find(store, location, extras)?;
    let is_only_attribute =
        found.start as usize == NO_TEXTS.len() && found.end == extras.attribute_bytes;
    let mut texts = NO_TEXTS;
    if is_only_attribute {
        store.read_body(location, 0, &mut texts)?;
    }
    Ok(if is_only_attribute && texts == NO_TEXTS { 0..found.end } else { found })
}

/// Makes a dead letter of a message that was just found. The explanation is cut to its limit, and
/// is left out if the store has no room for the copy.
pub(super) fn dead_letter(
    queues: &mut Queues,
    store: &mut Store,
    location: &Location,
    reason: Reason,
    explanation: &str,
) -> Result<(), Error> {
    let outcome = Outcome::Dead(reason);
    if explanation.is_empty() {
        return departure::depart(queues, store, location, outcome);
    }
    if !store.load(location)? {
        return Ok(());
    }
    let mut old_buffer = [0; ENVELOPE_BYTES_MAX];
    let mut envelope = Envelope::decode(store.copy_envelope(location, &mut old_buffer)?)?;
    let mut extras = envelope.prefix.extras();
    let old = find(store, location, extras)?;

    let text = &explanation[..explanation.floor_char_boundary(Attributes::EXPLANATION_BYTES_MAX)];
    let mut header = [0; HEADER_BYTES_MAX];
    let header_bytes = encode(&(EXPLANATION_HEADER, text), &mut header).ok_or(Error::Attributes)?;
    let pieces = [
        if old.start == 0 { Piece::New(&NO_TEXTS) } else { Piece::Stored(location, 0..old.start) },
        Piece::New(&header[..header_bytes]),
        Piece::Stored(location, old.end..location.body_bytes()),
    ];
    let stored_bytes = pieces.iter().map(Piece::bytes).sum::<usize>() as u32;
    if stored_bytes > store.body_bytes_max() {
        return departure::depart(queues, store, location, outcome);
    }
    extras.attribute_bytes =
        stored_bytes - location.body_bytes().saturating_sub(extras.attribute_bytes);
    envelope.prefix.extras = Some(extras);

    let from = location.key().lane;
    let mut new_buffer = [0; ENVELOPE_BYTES_MAX];
    let copy = NewMessage {
        lane: if from.is_express() { LaneId::DEAD_LETTERS.express() } else { LaneId::DEAD_LETTERS },
        note: Note::of_dead_letter(reason, location.priority()),
        envelope: envelope.encode(&mut new_buffer)?,
        deadline: Deadline::NEVER,
        is_outgoing: false,
    };
    notices::reserve_compound(store)?;
    match store.make_room(&copy, stored_bytes) {
        Ok(_) => {}
        Err(Error::StoreFull) => return departure::depart(queues, store, location, outcome),
        Err(error) => return Err(error),
    }
    store.reserve_removal(&location.footprint, 1)?;
    if departure::may_have_requests(queues, from)
        && departure::honour_requests(queues, store, location, outcome)?.is_none()
    {
        return Ok(());
    }
    match store.append_pieces(&copy, &pieces) {
        Ok(_) => {}
        // The sender's notice has taken the room that was made for the copy.
        Err(Error::Busy | Error::StoreFull) => {
            return departure::carry_out(queues, store, location, outcome);
        }
        Err(error) => return Err(error),
    }
    if from.is_express() {
        queues.arrivals += 1;
    } else {
        queues.has_staged_moves = true;
    }
    departure::remove(queues, store, &location.footprint, Disposition::DeadLettered)
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::string::{String, ToString};

    use super::*;
    use crate::testing::node::*;
    use crate::{Address, Cursor, Delivery, GiveUp, Node, QueueName};

    fn first(node: &mut Node, address: &Address) -> (Delivery, String) {
        let message = call(node, |node| node.browse(address, &mut Cursor::default()));
        let message = message.unwrap().unwrap();
        let mut buffer = [0; 2 * Attributes::EXPLANATION_BYTES_MAX];
        let explanation = node.attributes(&message, &mut buffer).unwrap().explanation.to_string();
        (message, explanation)
    }

    #[test]
    fn an_explanation_stays_with_the_dead_letter_and_is_gone_after_a_move() {
        let mut node = new_node();
        let dead = local(QueueName::dead_letters().as_str());
        send(&mut node, &local(QUEUE), &["order"]);
        let receipt = receive(&mut node).receipt();
        call(&mut node, |node| node.give_up(CONSUMER, &receipt, GiveUp::Reject, "no stock"))
            .unwrap();
        let (letter, explanation) = first(&mut node, &dead);
        assert_eq!((letter.reason(), &*explanation), (Some(Reason::Rejected), "no stock"));
        assert_eq!(bodies(&mut node, &dead), ["order"]);
        assert_eq!(account(&mut node, &local(QUEUE)).dead_lettered, 1);

        assert_eq!(call(&mut node, |node| node.move_message(&letter, None)), Ok(true));
        let (back, _) = first(&mut node, &local(QUEUE));
        assert_eq!((back.attribute_bytes(), back.body_bytes()), (0, 5));
    }
}
