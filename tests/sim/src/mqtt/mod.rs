//! Nodes that serve MQTT, and their clients, which send and are sent real packets.
//!
//! A [`Plant`] is a [`World`] with those added. The scenarios stage one fault at a time in it, and
//! [`run_topics`] mixes them at random.

mod client;
mod gateway;
mod run;

pub use client::Client;
pub use gateway::{Gateway, Socket};
pub use mqtt_proto::{QoS, v5};
pub use postroad_mqtt::packet::Version;
pub use run::run_topics;

use postroad_broker::topics::{Rule, TopicSettings};
use postroad_core::WallTime;
use postroad_protocol::topics::TopicsInfo;

use crate::{Machine, World};

/// The settings of a node with these rules, whose quotas follow from the size of its store.
pub fn settings(rules: Vec<Rule>) -> TopicSettings {
    TopicSettings { rules, session_bytes_max: u64::MAX, retained_bytes_max: u64::MAX }
}

/// Gives a machine that has not started the tables that topics need.
pub fn equip(machine: &mut Machine) {
    machine.limits.lanes = 512;
    machine.limits.marks = 256;
    machine.limits.leases = 256;
    machine.limits.attempts = 256;
    machine.limits.registers = 1024;
    machine.limits.read_buffer = 4096;
    machine.limits.write_buffer = 4096;
    machine.makes_copies = true;
    machine.set_wall(WallTime::Trusted(1_700_000_000_000));
}

/// Nodes with gateways, and clients of those.
pub struct Plant {
    /// The nodes and their links.
    pub world: World,
    /// The settings that each node starts with.
    pub settings: Vec<TopicSettings>,
    /// The gateway of each node that is running.
    gateways: Vec<Option<Gateway>>,
    /// Each client, with the index of its node.
    clients: Vec<(usize, Client)>,
}

impl Plant {
    /// Starts each machine of the world again, with its rules.
    pub fn new(mut world: World, rules: Vec<Vec<Rule>>) -> Self {
        world.machines.iter_mut().for_each(equip);
        let gateways = rules.iter().map(|_| None).collect();
        let mut plant = Self {
            world,
            settings: rules.into_iter().map(settings).collect(),
            gateways,
            clients: Vec::new(),
        };
        (0..plant.settings.len()).for_each(|at| plant.reboot(at));
        plant
    }

    /// Cuts a node's power, and starts it again. Its clients lose their connections.
    pub fn reboot(&mut self, at: usize) {
        self.world.machines[at].cut_power();
        self.start(at);
    }

    /// Starts a node, unless its power fails meanwhile.
    fn start(&mut self, at: usize) {
        self.forget_gateway(at);
        let machine = &mut self.world.machines[at];
        let started =
            machine.start().and_then(|()| Gateway::start(machine, self.settings[at].clone()));
        self.gateways[at] = self.world.survive(at, started);
    }

    fn forget_gateway(&mut self, at: usize) {
        self.gateways[at] = None;
        self.clients
            .iter_mut()
            .filter(|(node, _)| *node == at)
            .for_each(|(_, client)| client.cut(None));
    }

    /// Adds a client of a node and connects it. Returns its number.
    pub fn add(&mut self, at: usize, client: Client) -> usize {
        self.clients.push((at, client));
        self.connect(self.clients.len() - 1);
        self.clients.len() - 1
    }

    /// The client of this number.
    pub fn client(&mut self, number: usize) -> &mut Client {
        &mut self.clients[number].1
    }

    /// Gives a client a new connection, if its node is running.
    pub fn connect(&mut self, number: usize) {
        let (at, client) = &mut self.clients[number];
        if let Some(gateway) = &mut self.gateways[*at] {
            client.open(gateway);
        }
    }

    /// Cuts a client's connection.
    pub fn cut(&mut self, number: usize) {
        let (at, client) = &mut self.clients[number];
        client.cut(self.gateways[*at].as_mut());
    }

    /// The figures of a running node's topics, and their warnings.
    pub fn describe(&mut self, at: usize) -> (TopicsInfo, Vec<String>) {
        self.gateways[at]
            .as_mut()
            .expect("the node is running")
            .describe(&mut self.world.machines[at])
    }

    /// Lets `ms` pass. Each connection carries up to `bytes_max` each way, and each node has a turn.
    pub fn step(&mut self, ms: u64, bytes_max: usize) {
        for (at, client) in &mut self.clients {
            if let Some(gateway) = &mut self.gateways[*at] {
                client.exchange(gateway, bytes_max);
            }
        }
        for (at, gateway) in self.gateways.iter_mut().enumerate() {
            if let Some(gateway) = gateway {
                let turned = gateway.turn(&mut self.world.machines[at]);
                self.world.survive(at, turned);
            }
        }
        self.world.step(ms);
        for at in 0..self.gateways.len() {
            if !self.world.machines[at].is_running() {
                self.forget_gateway(at);
            }
        }
    }

    /// Runs for `ms` in steps of 10.
    pub fn run_for(&mut self, ms: u64) {
        (0..ms / 10).for_each(|_| self.step(10, usize::MAX));
    }
}
