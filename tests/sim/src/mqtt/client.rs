//! An MQTT client that does its part of each exchange as the standard has it, and never forgets.

use std::collections::{BTreeSet, VecDeque};

use bytes::{Buf, BytesMut};
use mqtt_proto::v5::{self, Packet};
use mqtt_proto::{Pid, QoS, QosPid};
use postroad_broker::SessionId;
use postroad_broker::topics::Publish;
use postroad_mqtt::packet::{self, Ack, Frame, PublishHead, Version, put_publish, to_publish};

use super::Gateway;

/// A publication that the node has not finished answering.
struct Unfinished {
    packet: v5::Publish,
    is_released: bool,
}

/// A client, whose connection may come and go.
pub struct Client {
    /// What the client connects with.
    pub connect: v5::Connect,
    /// The version that it speaks.
    pub version: Version,
    connection: Option<SessionId>,
    unsent: BytesMut,
    unread: BytesMut,
    next_id: Pid,
    unfinished: VecDeque<Unfinished>,
    /// The ids of the messages at QoS 2 that it has had, and that the node has not released.
    unreleased: BTreeSet<u16>,
    /// The messages that its program has been given.
    pub received: Vec<v5::Publish>,
    /// The node's packets other than those of publications that have gone well.
    pub answers: Vec<Packet>,
}

impl Client {
    /// A client whose session lasts for ever.
    pub fn new(name: &str, version: Version) -> Self {
        let mut connect = v5::Connect::new(name.into(), 0);
        connect.clean_start = false;
        connect.properties.session_expiry_interval = Some(u32::MAX);
        Self {
            connect,
            version,
            connection: None,
            unsent: BytesMut::new(),
            unread: BytesMut::new(),
            next_id: Pid::default(),
            unfinished: VecDeque::new(),
            unreleased: BTreeSet::new(),
            received: Vec::new(),
            answers: Vec::new(),
        }
    }

    /// Whether the client thinks that it has a connection.
    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// How many of its publications the node has not finished answering.
    pub fn unfinished(&self) -> usize {
        self.unfinished.len()
    }

    /// What the client has written, and its connection has not carried.
    pub fn unsent(&self) -> &[u8] {
        &self.unsent
    }

    /// Connects, and sends again all that is unfinished.
    pub fn open(&mut self, gateway: &mut Gateway) {
        self.cut(Some(gateway));
        self.connection = Some(gateway.accept());
        self.send(self.connect.clone());
        for index in 0..self.unfinished.len() {
            self.transmit(index, true);
        }
    }

    /// Loses the connection without a word. There is no gateway if the node has stopped.
    pub fn cut(&mut self, gateway: Option<&mut Gateway>) {
        if let (Some(id), Some(gateway)) = (self.connection.take(), gateway) {
            gateway.cut(id);
        }
        self.unsent.clear();
        self.unread.clear();
    }

    /// Sends any packet but PUBLISH.
    pub fn send(&mut self, packet: impl Into<Packet>) {
        packet::put(packet.into(), self.version, &mut self.unsent);
    }

    /// Subscribes to one filter.
    pub fn subscribe(&mut self, filter: &str, qos: QoS) {
        let filter = filter.try_into().expect("a valid filter");
        let options = v5::SubscriptionOptions {
            retain_as_published: false,
            ..v5::SubscriptionOptions::new(qos)
        };
        self.next_id += 1;
        self.send(v5::Subscribe::new(self.next_id, vec![(filter, options)]));
    }

    /// Publishes, now or when it next connects. `adjust` may set the packet's flags and properties.
    pub fn publish(
        &mut self,
        topic: &str,
        payload: &[u8],
        qos: QoS,
        adjust: impl FnOnce(&mut v5::Publish),
    ) {
        self.next_id += 1;
        let qos_pid = [QosPid::Level0, QosPid::Level1(self.next_id), QosPid::Level2(self.next_id)]
            [qos as usize];
        let mut packet = v5::Publish::new(
            qos_pid,
            topic.try_into().expect("a valid topic"),
            payload.to_vec().into(),
        );
        adjust(&mut packet);
        self.unfinished.push_back(Unfinished { packet, is_released: false });
        self.transmit(self.unfinished.len() - 1, false);
        self.unfinished.pop_back_if(|last| last.packet.qos_pid == QosPid::Level0);
    }

    fn transmit(&mut self, index: usize, is_duplicate: bool) {
        let Unfinished { packet, is_released } = &self.unfinished[index];
        let packet_id = packet.qos_pid.pid().map_or(0, Pid::value);
        if *is_released {
            return Ack::Pubrel.put(packet_id, &mut self.unsent);
        }
        let mut base64 = String::new();
        let message: Publish = to_publish(packet, &packet.topic_name, &mut base64);
        let head = PublishHead { packet_id, is_duplicate, ..PublishHead::default() };
        put_publish(&message, head, self.version, usize::MAX, &mut self.unsent);
    }

    /// Carries up to so many bytes each way, and acts on the packets that have come.
    pub fn exchange(&mut self, gateway: &mut Gateway, bytes_max: usize) {
        let Some(id) = self.connection else { return };
        let socket = gateway.socket(id);
        socket.input.unsplit(self.unsent.split_to(bytes_max.min(self.unsent.len())));
        self.unread.unsplit(socket.output.split_to(bytes_max.min(socket.output.len())));
        let is_over = socket.is_closed && socket.output.is_empty();
        while let Some(frame) =
            Frame::split(&self.unread, usize::MAX).expect("the node writes a length")
        {
            let packet = frame.decode(self.version).expect("the node writes good packets");
            self.unread.advance(frame.bytes);
            self.take(packet);
        }
        if is_over {
            self.cut(Some(gateway));
        }
    }

    fn take(&mut self, packet: Packet) {
        match packet {
            Packet::Publish(publish) => self.receive(publish),
            Packet::Pubrel(v5::Pubrel { pid, .. }) => {
                self.unreleased.remove(&pid.value());
                Ack::Pubcomp.put(pid.value(), &mut self.unsent);
            }
            Packet::Pubrec(v5::Pubrec {
                pid, reason_code: v5::PubrecReasonCode::Success, ..
            }) => {
                let index = self.index_of(pid);
                self.unfinished[index].is_released = true;
                self.transmit(index, false);
            }
            Packet::Puback(v5::Puback {
                pid, reason_code: v5::PubackReasonCode::Success, ..
            })
            | Packet::Pubcomp(v5::Pubcomp { pid, .. }) => {
                _ = self.unfinished.remove(self.index_of(pid))
            }
            Packet::Puback(v5::Puback { pid, .. }) | Packet::Pubrec(v5::Pubrec { pid, .. }) => {
                self.unfinished.remove(self.index_of(pid));
                self.answers.push(packet);
            }
            other => self.answers.push(other),
        }
    }

    fn index_of(&self, pid: Pid) -> usize {
        let found = self
            .unfinished
            .iter()
            .position(|unfinished| unfinished.packet.qos_pid.pid() == Some(pid));
        found.expect("the node answers only what it has been sent")
    }

    fn receive(&mut self, publish: v5::Publish) {
        match publish.qos_pid {
            QosPid::Level0 => {}
            QosPid::Level1(pid) => Ack::Puback.put(pid.value(), &mut self.unsent),
            QosPid::Level2(pid) => {
                Ack::Pubrec.put(pid.value(), &mut self.unsent);
                if !self.unreleased.insert(pid.value()) {
                    assert!(publish.dup, "a message that comes again is flagged so");
                    return;
                }
            }
        }
        self.received.push(publish);
    }
}
