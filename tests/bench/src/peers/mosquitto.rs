//! Mosquitto with QoS 1 and no persistence. With it, it would still only save now and then.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::mqtt::MqttServer;
use crate::node::{self, Process};

/// Starts a broker that queues in RAM, and has 100 messages out to each subscriber. It walks
/// those for each acknowledgement, so more is not faster.
pub fn start(folder: &Path) -> Result<MqttServer> {
    let address = node::free_address()?;
    let settings = folder.join("mosquitto.conf");
    let lines = "allow_anonymous true\npersistence false\nmax_queued_messages 0\nset_tcp_nodelay true\nlog_dest none";
    let listener = format!("listener {} 127.0.0.1", address.port());
    std::fs::write(&settings, format!("{listener}\n{lines}\nmax_inflight_messages 100\n"))?;
    let start = |program| Command::new(program).arg("-c").arg(&settings).spawn();
    let child = start("mosquitto").or_else(|_| start("/usr/sbin/mosquitto"));
    let process = Process(child.context("cannot run mosquitto; install Debian's mosquitto")?);
    MqttServer::new(process, address)
}
