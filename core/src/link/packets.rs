//! Packets: frames that hosts send each other to manage a fleet. The node carries them unread.
//!
//! A packet is never stored, and lasts no longer than its session. Packets count against the
//! window as messages do, so they cannot swamp a slow line. The two take turns, so neither starves
//! the other. A pause or a cap on the peer does not hold packets back, since they may be what lifts it.

use super::{Context, PeerId};
use crate::format::frame::{FRAME_BYTES_MIN, FRAMING_BYTES, PACKET_KIND, PREFIX_BYTES};
use crate::{Error, Vitals};

/// The least room that [`PacketPort::give`] is offered.
pub const PACKET_BYTES_MIN: usize = FRAME_BYTES_MIN - FRAMING_BYTES - 1;

/// Names one session with one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerSession {
    /// The peer.
    pub peer: PeerId,
    nonces: [u32; 2],
}

impl PeerSession {
    pub(crate) fn new(peer: PeerId, link: &super::Link) -> Self {
        Self { peer, nonces: [link.nonce, link.session.their_nonce] }
    }
}

/// The host's end of its packets. A node whose host has none answers each packet with its [`Vitals`].
pub trait PacketPort {
    /// Takes a packet from a peer.
    fn take(&mut self, from: PeerSession, packet: &[u8]);

    /// Takes the answer of a peer whose host reads no packets, with its version of Postroad.
    fn take_vitals(&mut self, from: PeerSession, version: &str, vitals: Vitals);

    /// Writes the next packet for a peer, and returns its length, or zero if there is none.
    fn give(&mut self, to: PeerSession, room: &mut [u8]) -> usize;
}

/// Adds packets and messages to the `used` bytes in `out`, and returns how many bytes that makes.
pub(crate) fn write_with_messages(
    context: &mut Context,
    port: &mut dyn PacketPort,
    out: &mut [u8],
    mut used: usize,
) -> Result<usize, Error> {
    if !context.session().outflow.is_messages_turn {
        used = write_packets(context, port, out, used);
    }
    let with_messages = super::transmit::write_messages(context, out, used)?;
    let link = context.link();
    let may_lack_window = link.is_awake && link.session.outflow.in_flight_bytes() > 0;
    if with_messages > used {
        link.session.outflow.is_messages_turn = false;
    } else if !may_lack_window && link.session.is_open() && link.session.has_room_for_packet() {
        return Ok(write_packets(context, port, out, used));
    }
    Ok(with_messages)
}

/// Writes one turn of packets, which is up to a quarter of the window.
fn write_packets(
    context: &mut Context,
    port: &mut dyn PacketPort,
    out: &mut [u8],
    mut used: usize,
) -> usize {
    let Context { links, queues, store, link, peer } = context;
    let link = &mut links.table[*link];
    let session = PeerSession::new(*peer, link);
    let share_bytes = (link.session.outflow.pace.window_bytes as usize / 4).max(FRAME_BYTES_MIN);
    let end = out.len().min(used + share_bytes);
    while end - used >= FRAME_BYTES_MIN && !store.has_staged() {
        let frame_bytes = link.session.frame_bytes_max().min(end - used);
        let frame = &mut out[used..][..frame_bytes];
        let room = &mut frame[PREFIX_BYTES + 1..][..frame_bytes - FRAMING_BYTES - 1];
        let length = port.give(session, room);
        if length == 0 {
            return used;
        }
        frame[PREFIX_BYTES] = PACKET_KIND;
        let size = link.finish_frame(frame, length + 1, *store);
        link.expect_answer(queues.now);
        link.session.outflow.count_sent(size, queues.now);
        link.session.outflow.is_messages_turn = true;
        link.is_awake = true;
        used += size;
    }
    let is_window_full = !link.session.has_room_for_packet();
    link.session.outflow.pace.is_limiting |= is_window_full;
    used
}
