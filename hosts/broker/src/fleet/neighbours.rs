//! The stream of the fleet's messages to and from each peer that has a session.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use postroad_core::{Neighbour, Node, NodeName, PacketPort, PeerId, PeerSession, Vitals};
use postroad_protocol::fleet::{FleetMessage, MESSAGE_BYTES_MAX, SiteReport, WINDOW_BYTES};
use postroad_protocol::wire;

use super::circuits::CIRCUITS_MAX;

/// No circuits can queue this much, so a peer that has more waiting is asking without reading.
const OUTPUT_BYTES_MAX: usize = 2 * CIRCUITS_MAX * WINDOW_BYTES;

/// Something that a peer has said.
pub(super) enum Arrival {
    /// A message, and its tail.
    Message(FleetMessage, Bytes),
    /// The answer of a device.
    Device(SiteReport),
}

/// What a link has brought, as the node gave it.
enum Packet {
    Bytes(Vec<u8>),
    Vitals(SiteReport),
}

/// When a device was last asked how it is.
#[derive(Clone, Copy)]
struct Asked {
    at: Instant,
    /// How many messages had crossed by then.
    messages_crossed: u64,
}

struct Stream {
    name: NodeName,
    neighbour: Neighbour,
    input: BytesMut,
    output: BytesMut,
    /// The peer has broken the rules of the stream, so the rest of that is ignored.
    is_garbled: bool,
    asked: Asked,
}

impl Stream {
    fn next_message(&mut self) -> Option<Arrival> {
        loop {
            self.is_garbled |= wire::next_length(&self.input)? > MESSAGE_BYTES_MAX
                || self.output.len() > OUTPUT_BYTES_MAX;
            if self.is_garbled {
                self.input = BytesMut::new();
                return None;
            }
            let payload = wire::take(&mut self.input)?;
            if self.input.is_empty() {
                self.input = BytesMut::new();
            }
            // A message of a later version is skipped.
            if let Some((message, tail)) = wire::decode(&payload) {
                return Some(Arrival::Message(message, payload.slice_ref(tail)));
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Neighbours {
    streams: BTreeMap<PeerId, Stream>,
    /// What the node has given, and has not been read.
    packets: VecDeque<(PeerSession, Packet)>,
    /// The peer whose input may hold more whole messages.
    reading: Option<PeerId>,
    devices: BTreeSet<PeerId>,
    /// When a device is next to be asked.
    ask_at: Option<Instant>,
    /// The peers that have been given output since their links were last woken.
    unwoken: BTreeSet<PeerId>,
    /// The node's count of changes to its sessions, when they were last followed.
    session_changes_seen: Option<u32>,
}

impl Neighbours {
    /// Whether a session may have opened or ended since they were last followed.
    pub(super) fn is_behind(&self, node: &Node) -> bool {
        self.session_changes_seen != Some(node.session_changes())
    }

    /// The peers whose sessions have ended since the last call.
    pub(super) fn take_ended(&mut self, node: &Node) -> Vec<(PeerId, NodeName)> {
        if !self.is_behind(node) {
            return Vec::new();
        }
        let has_ended = |peer: &PeerId, stream: &mut Stream| {
            node.neighbour(*peer).is_none_or(|now| now.session != stream.neighbour.session)
        };
        let ended = self.streams.extract_if(.., has_ended);
        let ended = ended.map(|(peer, stream)| (peer, stream.name)).collect();
        self.devices.retain(|peer| self.streams.contains_key(peer));
        ended
    }

    /// Asks the peer of each new session for its reports.
    pub(super) fn watch_new(&mut self, node: &Node, now: Instant) {
        if !self.is_behind(node) {
            return;
        }
        self.session_changes_seen = Some(node.session_changes());
        for peer in std::iter::successors(node.next_peer(None), |peer| node.next_peer(Some(*peer)))
        {
            if !self.streams.contains_key(&peer)
                && let Some(neighbour) = node.neighbour(peer)
                && let Some(name) = node.peer_name(peer)
                && neighbour.takes_packets
            {
                let stream = Stream {
                    name: name.clone(),
                    neighbour,
                    input: BytesMut::new(),
                    output: BytesMut::new(),
                    is_garbled: false,
                    asked: Asked { at: now, messages_crossed: neighbour.messages_crossed },
                };
                self.streams.insert(peer, stream);
                self.send(peer, &FleetMessage::Watch, &[]);
            }
        }
    }

    /// Asks again each device with which messages have crossed, once it has had its `rest`.
    pub(super) fn ask_devices(&mut self, node: &Node, rest: Duration, now: Instant) {
        self.ask_at = None;
        for peer in &self.devices {
            let (Some(stream), Some(neighbour)) =
                (self.streams.get_mut(peer), node.neighbour(*peer))
            else {
                continue;
            };
            let due = stream.asked.at + rest;
            if neighbour.messages_crossed == stream.asked.messages_crossed {
                continue;
            } else if due > now {
                self.ask_at = Some(self.ask_at.map_or(due, |other| other.min(due)));
                continue;
            }
            stream.asked = Asked { at: now, messages_crossed: neighbour.messages_crossed };
            wire::put(&mut stream.output, &FleetMessage::Watch, &[]);
            self.unwoken.insert(*peer);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.ask_at
    }

    /// Whether a peer has a session on which it can be sent messages.
    pub(super) fn reaches(&self, peer: PeerId) -> bool {
        self.streams.contains_key(&peer)
    }

    pub(super) fn is_device(&self, peer: PeerId) -> bool {
        self.devices.contains(&peer)
    }

    /// How many bytes wait for a peer.
    pub(super) fn output_bytes(&self, peer: PeerId) -> usize {
        self.streams.get(&peer).map_or(0, |stream| stream.output.len())
    }

    /// Queues a message for a peer, unless its session has ended.
    pub(super) fn send(&mut self, peer: PeerId, message: &FleetMessage, tail: &[u8]) {
        if let Some(stream) = self.streams.get_mut(&peer) {
            wire::put(&mut stream.output, message, tail);
            self.unwoken.insert(peer);
        }
    }

    /// Wakes the links that have been given output.
    pub(super) fn wake(&mut self, node: &mut Node) {
        while let Some(peer) = self.unwoken.pop_first() {
            node.wake_peer(peer);
        }
    }

    pub(super) fn has_arrivals(&self) -> bool {
        !self.packets.is_empty()
    }

    /// The next thing that a peer has said in its present session.
    pub(super) fn next_arrival(&mut self) -> Option<(PeerId, Arrival)> {
        loop {
            if let Some(peer) = self.reading
                && let Some(arrival) = self.streams.get_mut(&peer).and_then(Stream::next_message)
            {
                return Some((peer, arrival));
            }
            self.reading = None;
            let (session, packet) = self.packets.pop_front()?;
            let Some(stream) = self.stream_of(session) else { continue };
            match packet {
                Packet::Bytes(bytes) => {
                    stream.input.extend_from_slice(&bytes);
                    self.reading = Some(session.peer);
                }
                Packet::Vitals(report) => {
                    self.devices.insert(session.peer);
                    return Some((session.peer, Arrival::Device(report)));
                }
            }
        }
    }

    fn stream_of(&mut self, session: PeerSession) -> Option<&mut Stream> {
        self.streams.get_mut(&session.peer).filter(|stream| stream.neighbour.session == session)
    }
}

impl PacketPort for Neighbours {
    fn take(&mut self, from: PeerSession, packet: &[u8]) {
        self.packets.push_back((from, Packet::Bytes(packet.to_vec())));
    }

    fn take_vitals(&mut self, from: PeerSession, version: &str, vitals: Vitals) {
        let mut report = SiteReport::from_vitals(version, vitals);
        report.is_device = true;
        report.is_forwarding = vitals.sample_age_ms.is_some();
        let free_bytes = vitals.store_bytes_max.saturating_sub(vitals.store_bytes);
        report.disk_bytes = Some([free_bytes, vitals.store_bytes_max]);
        self.packets.push_back((from, Packet::Vitals(report)));
    }

    fn give(&mut self, to: PeerSession, room: &mut [u8]) -> usize {
        let Some(Stream { output, .. }) = self.stream_of(to) else { return 0 };
        let length = output.len().min(room.len());
        output.copy_to_slice(&mut room[..length]);
        if output.is_empty() {
            // A thousand idle links must hold no buffers.
            *output = BytesMut::new();
        }
        length
    }
}
