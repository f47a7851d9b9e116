//! Reading a link that may be encrypted: its handshake, its records, and what follows a bad one.

use super::Access;
use super::admission::note_rejection;
use crate::LinkError;
use crate::checksum::Crc32c;
use crate::format::frame::{self, FRAMING_BYTES, PREFIX_BYTES, Split};
use crate::link::secure::{FirstStep, HANDSHAKE, Opening};
use crate::link::{Front, LinkId, Links, lifecycle};

/// Whether this side begins with a handshake, and does not leave that to the other side.
fn begins_handshake(access: &Access, links: &Links, id: LinkId) -> bool {
    let options = &links.table[id].options;
    let expected = options.expect.and_then(|peer| links.peers.find(peer));
    let is_paired = expected.is_some_and(|peer| access.peer(peer.name.as_str()).key.is_some());
    access.own.is_some()
        && (options.expect.is_some() || options.noisy)
        && (!options.is_trusted || is_paired)
}

/// Decides whether a link that has no keys begins a handshake. This comes before any use of it.
pub(crate) fn prepare(access: &Access, links: &mut Links, id: LinkId) {
    if links.table[id].tunnel.is_undecided() {
        let begins = begins_handshake(access, links, id);
        links.table[id].tunnel.decide(begins);
    }
}

/// Opens the record at the front of `bytes`, or acts on the step of a handshake there.
#[inline(never)]
pub(crate) fn unseal(
    access: &Access,
    links: &mut Links,
    id: LinkId,
    bytes: &mut [u8],
    crc: &impl Crc32c,
    now: u64,
) -> Front {
    prepare(access, links, id);
    let link = &mut links.table[id];
    match link.tunnel.open_record(bytes, &link.options) {
        Opening::Found(front) => return front,
        Opening::Tampered => note_rejection(links, id, None, LinkError::Tampered),
        Opening::NoRecord => {}
    }
    let link = &links.table[id];
    let options = link.options;
    let is_unheard_caller = link.session.their_nonce == 0 && options.expect.is_none();
    let is_handshake_begun = access.own.is_some()
        && (options.noisy || is_unheard_caller)
        && bytes.get(PREFIX_BYTES..).is_some_and(|payload| payload.starts_with(&HANDSHAKE));
    if !link.tunnel.is_on() && !is_handshake_begun {
        return Front::Frames { length: bytes.len(), is_complete: false };
    }
    let error = match frame::split(bytes, options.frame_bytes, None, crc) {
        Split::Short => return Front::SHORT,
        Split::Whole(payload) => match take_bare_frame(access, links, id, payload, now) {
            Some(front) => return front,
            None => LinkError::Tampered,
        },
        Split::Bad if link.tunnel.is_open() && !options.noisy => LinkError::Tampered,
        Split::Bad => LinkError::Garbled,
    };
    if links.table[id].minds_noise() {
        lifecycle::fail(links, id, error, now);
    }
    Front::Used(1)
}

/// Acts on a hello that is outside any record. Gives `None` if the link must fail for it.
fn take_bare_frame(
    access: &Access,
    links: &mut Links,
    id: LinkId,
    payload: &[u8],
    now: u64,
) -> Option<Front> {
    let is_noisy = links.table[id].options.noisy;
    let used = Front::Used(payload.len() + FRAMING_BYTES);
    match payload.strip_prefix(&HANDSHAKE) {
        Some([step, message @ ..]) => {
            (take_step(access, links, id, *step, message, now) || is_noisy).then_some(used)
        }
        None if is_noisy && begins_handshake(access, links, id) => {
            note_rejection(links, id, None, LinkError::NoKey);
            Some(used)
        }
        // The other side has started again without a key, which it may.
        None if is_noisy => {
            lifecycle::end_session(links, id, None, now);
            links.table[id].tunnel.decide(false);
            Some(Front::Used(0))
        }
        _ => None,
    }
}

/// Takes a step of the handshake, and says whether it was one that was due, and sound.
fn take_step(
    access: &Access,
    links: &mut Links,
    id: LinkId,
    step: u8,
    message: &[u8],
    now: u64,
) -> bool {
    let link = &mut links.table[id];
    link.is_awake = true;
    if let (0, Ok(first), Some(own)) = (step, <[u8; 32]>::try_from(message), &access.own) {
        match link.tunnel.judge_first_step(&first, link.options.noisy) {
            FirstStep::Accept => {}
            FirstStep::Ignore => return true,
            FirstStep::Refuse => return false,
        }
        lifecycle::end_session(links, id, None, now);
        let link = &mut links.table[id];
        link.tunnel.begin_handshake(own, Some(first));
        link.session.due.hello = link.options.noisy;
    }
    links.table[id].tunnel.read_step(message)
}
