//! `postroad peer`.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::{Args, Subcommand};
use postroad_client::{Client, PeerAddress, PeerInfo};
use postroad_core::access::PublicKey;
use postroad_core::units::{UnitError, parse_duration};
use postroad_core::{BANDWIDTH_MIN, NodeName};
use serde_json::json;

use crate::flags::QuotaFlags;
use crate::{Common, host_and_port, quota, read_text, replay, show, user};

/// How long `join` waits to hear that the invitation was good.
const JOIN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Action {
    /// List the peers
    List,
    /// Print an invitation with which that node can pair with this one, once
    Invite {
        name: NodeName,
        /// Where it is to dial this node; several addresses, with commas between, are tried in turn
        #[arg(long, required = true, value_name = "HOST:PORT", value_delimiter = ',', value_parser = host_and_port)]
        address: Vec<String>,
        /// What it may do [default: as before, or send:*,history:write]
        #[arg(long, value_name = "PERMISSIONS", value_parser = user::grants)]
        allow: Vec<String>,
    },
    /// Pair with the node that made the invitation in FILE, or with - on standard input
    Join {
        #[arg(default_value = "-")]
        file: PathBuf,
        /// What that node may do here, such as remote:HQ.HUB:admin; see `peer allow`
        #[arg(long, value_name = "PERMISSIONS", value_parser = user::grants)]
        allow: Vec<String>,
    },
    /// Take this public key for a peer, in place of any other
    Trust { name: NodeName, key: PublicKey },
    /// Refuse a peer until it is trusted or invited again; its messages wait
    Revoke { name: NodeName },
    /// Say all that a peer may do: send:QUEUE, history:write, history:read, relay:NODE, controller, admin, remote:NODE:PERMISSION or none
    ///
    /// A list of nothing but remote: permissions replaces only those, and leaves the peer its others.
    Allow {
        name: NodeName,
        #[arg(required = true, value_parser = user::grants)]
        permissions: Vec<String>,
    },
    /// Hold messages back from a peer, across restarts; its own still come in
    Pause { name: NodeName },
    /// Let them go again
    Resume { name: NodeName },
    /// Change the quota on all that waits for a peer, cap its bandwidth, or say how often it calls
    Set {
        name: NodeName,
        #[command(flatten)]
        quota: QuotaFlags,
        /// The most to send it each second, or "none" for the node's PEER_BANDWIDTH
        #[arg(long, value_name = "SIZE", value_parser = rate)]
        bandwidth: Option<u64>,
        /// How long it may be silent before this node is unhealthy: "off" for ever, "auto" for HEALTH_SILENCE
        #[arg(long, value_name = "DURATION", value_parser = silence)]
        silence: Option<Silence>,
    },
    /// Send a node again what it was delivered, as after it has been wiped
    Replay {
        name: NodeName,
        /// From when: a time such as 2024-05-31T12:00:00Z, or how long ago, such as 2h
        #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = replay::since)]
        since: SystemTime,
    },
    /// Clear the counts of the messages that a restore has lost, to and from a peer
    Clear { name: NodeName },
    /// Admit the next copy of a peer that connects, even one that a restore has superseded
    Accept { name: NodeName },
    /// Throw away all that waits for a peer
    Purge { name: NodeName },
    /// Forget a peer and its key; what waits for it becomes dead letters
    Remove { name: NodeName },
}

fn rate(text: &str) -> Result<u64, String> {
    match quota::size(text.trim_end_matches("/s")).map_err(|error| error.to_string())? {
        rate if rate < BANDWIDTH_MIN.into() => Err(format!("the least is {BANDWIDTH_MIN} bytes")),
        rate => Ok(rate),
    }
}

#[derive(Clone, Copy)]
struct Silence(Option<Duration>);

fn silence(text: &str) -> Result<Silence, UnitError> {
    Ok(Silence(match &*text.to_ascii_lowercase() {
        "auto" => None,
        "off" | "none" => Some(Duration::MAX),
        _ => Some(parse_duration(text)?),
    }))
}

fn describe_cap(peer: &PeerInfo) -> String {
    peer.bandwidth.map_or("none".to_owned(), |rate| format!("{}/s", show::size(rate.into())))
}

async fn find(client: &mut Client, name: &NodeName) -> Result<PeerInfo> {
    let peers = client.status().await?.peers;
    Ok(peers.into_iter().find(|peer| peer.name == name.as_str()).unwrap_or_default())
}

/// Sets a peer's permissions, and returns all that it then has.
async fn allow(client: &mut Client, name: &str, permissions: &[String]) -> Result<String> {
    client.allow_peer(name, &permissions.join(",")).await?;
    let keys = client.keys().await?.peers;
    Ok(keys.into_iter().find(|key| key.name == name).map(|key| key.allow).unwrap_or_default())
}

async fn join(
    client: &mut Client,
    file: &Path,
    permissions: &[String],
) -> Result<(serde_json::Value, String)> {
    let text =
        if file == "-" { postroad_text::read_all(std::io::stdin())? } else { read_text(file)? };
    let joined = client.join(&text, JOIN_TIMEOUT).await?;
    let peer = &joined.peer;
    if joined.key_replaced {
        eprintln!(
            "note: {peer} had revoked this node's key, so it has a new one, which any other peers must be given"
        );
    }
    let mut text = match joined.last_error.as_deref().unwrap_or("it has not answered") {
        _ if joined.admitted => format!("paired with {peer}"),
        cause => format!("will pair with {peer} when it can; for now, {cause}"),
    };
    if !permissions.is_empty() {
        text += &format!("\n{peer} is allowed {}", allow(client, peer, permissions).await?);
    }
    Ok((json!(joined), text))
}

pub async fn run(Arguments { action, common }: Arguments) -> Result<()> {
    let mut client = match action {
        Action::Invite { .. }
        | Action::Join { .. }
        | Action::Trust { .. }
        | Action::Revoke { .. }
        | Action::Allow { .. }
        | Action::Accept { .. }
        | Action::Remove { .. } => common.connect_as_owner().await?,
        _ => common.connect().await?,
    };
    let (value, text) = match &action {
        Action::List => {
            let peers = client.status().await?.peers;
            (json!(peers), table(&peers))
        }
        Action::Invite { name, address, allow } => {
            let allow = if allow.is_empty() { None } else { Some(allow.join(",")) };
            let invitation =
                client.invite(name.as_str(), &address.join(","), allow.as_deref()).await?;
            eprintln!("note: keep this secret, and at {name} give it to `postroad peer join`");
            (json!({ "name": name.as_str(), "invitation": invitation }), invitation)
        }
        Action::Join { file, allow } => join(&mut client, file, allow).await?,
        Action::Trust { name, key } => {
            client.trust_peer(name.as_str(), &key.to_string()).await?;
            (
                json!({ "name": name.as_str(), "key": key.to_string() }),
                format!("{name} is known by {key}"),
            )
        }
        Action::Revoke { name } => {
            client.revoke_peer(name.as_str()).await?;
            (
                json!({ "name": name.as_str(), "revoked": true }),
                format!("revoked {name}; its messages wait until it is paired again"),
            )
        }
        Action::Allow { name, permissions } => {
            let has_key = client.keys().await?.peers.iter().any(|key| key.name == name.as_str());
            if !has_key && find(&mut client, name).await?.name.is_empty() {
                eprintln!(
                    "warning: this node has not met {name}, nor has it its key. Check the name."
                );
            }
            let allow = allow(&mut client, name.as_str(), permissions).await?;
            (json!({ "name": name.as_str(), "allow": allow }), format!("{name} is allowed {allow}"))
        }
        Action::Pause { name } | Action::Resume { name } => {
            let paused = matches!(action, Action::Pause { .. });
            client.pause_peer(name.as_str(), paused).await?;
            (
                json!(find(&mut client, name).await?),
                format!("{} {name}", if paused { "paused" } else { "resumed" }),
            )
        }
        Action::Set { name, quota, bandwidth, silence } => {
            if let Some(Silence(silence)) = *silence {
                client.expect_peer(name.as_str(), silence).await?;
            }
            if let Some(rate) = *bandwidth {
                let rate =
                    if rate == u64::MAX { None } else { Some(rate.try_into().unwrap_or(u32::MAX)) };
                client.cap_peer(name.as_str(), rate).await?;
            }
            if quota.0.is_some() || bandwidth.is_none() && silence.is_none() {
                client.configure_peer(name.as_str(), &quota.0.unwrap_or_default()).await?;
            }
            let peer = find(&mut client, name).await?;
            let quota = quota::describe(&peer.quota);
            let cap = describe_cap(&peer);
            let silence = peer.silence_max_ms.map_or("ever".to_owned(), |ms| show::age(Some(ms)));
            let text = format!("the quota for {name} is {quota}, and its cap is {cap}");
            (json!(peer), format!("{text}; it may be silent for {silence}"))
        }
        Action::Replay { name, since } => replay::replay(&mut client, name, *since).await?,
        Action::Clear { name } => {
            let PeerInfo { lost, missed, .. } = find(&mut client, name).await?;
            client.clear_peer(name.as_str()).await?;
            let text = match lost.or(missed) {
                Some(_) => format!("cleared the losses to and from {name}"),
                None => format!("no losses are counted to or from {name}"),
            };
            (json!({ "name": name.as_str(), "lost": lost, "missed": missed }), text)
        }
        Action::Accept { name } => {
            client.accept_peer(name.as_str()).await?;
            (
                json!({ "name": name.as_str(), "accepted": true }),
                format!("the next copy of {name} that connects will be admitted"),
            )
        }
        Action::Purge { name } => {
            let removed = client.purge_peer(name.as_str()).await?;
            (
                json!({ "name": name.as_str(), "removed": removed }),
                format!("purged {} for {name}", show::messages(removed)),
            )
        }
        Action::Remove { name } => {
            let dialled = find(&mut client, name).await?.address.is_some();
            let dead = client.remove_peer(name.as_str()).await?;
            if client
                .keys()
                .await?
                .peers
                .iter()
                .any(|key| key.name == name.as_str() && !key.revoked)
            {
                eprintln!(
                    "note: the configuration or the directory may still admit {name}, so it keeps its permissions; `postroad peer revoke` shuts it out"
                );
            }
            if dialled {
                eprintln!(
                    "note: if {name} is in --peer or [peers], take it out there too, or the node will dial it at its next start"
                );
            }
            (
                json!({ "name": name.as_str(), "dead_lettered": dead }),
                format!("removed {name}, and dead-lettered {}", show::messages(dead)),
            )
        }
    };
    show::report(common.json, &value, &text)
}

/// A line for each address of a peer that has several.
fn address_lines(peer: &PeerInfo) -> Vec<String> {
    if peer.addresses.len() < 2 {
        return Vec::new();
    }
    let line = |address: &PeerAddress| {
        let state = match &address.last_error {
            _ if address.in_use => format!("{} is in use", address.address),
            Some(error) => format!("{error} ({} ago)", show::age(address.last_error_ms)),
            None => format!("{} has not failed", address.address),
        };
        format!("{}: {state}", peer.name)
    };
    peer.addresses.iter().map(line).collect()
}

pub fn table(peers: &[PeerInfo]) -> String {
    let row = |peer: &PeerInfo| {
        [
            peer.name.clone(),
            peer.state.to_string(),
            peer.backlog.to_string(),
            show::size(peer.backlog_bytes),
            show::age(peer.oldest_ms),
            match peer.reported_backlog {
                None => "-".to_owned(),
                Some(0) if !peer.connected => "?".to_owned(),
                Some(count) => count.to_string(),
            },
            quota::describe(&peer.quota),
            describe_cap(peer),
            peer.since_progress_ms
                .map_or("-".to_owned(), |ms| format!("{} ago", show::age(Some(ms)))),
            peer.last_error.as_ref().map_or("-".to_owned(), |error| match peer.last_error_ms {
                Some(ms) => format!("{error} ({} ago)", show::age(Some(ms))),
                None => error.clone(),
            }),
        ]
    };
    let table = show::titled(
        [
            "PEER",
            "STATE",
            "BACKLOG",
            "SIZE",
            "OLDEST",
            "THERE",
            "QUOTA",
            "CAP",
            "LAST PROGRESS",
            "LAST ERROR",
        ],
        peers.iter().map(row),
    );
    let mut lines = vec![table];
    lines.extend(peers.iter().flat_map(address_lines));
    lines.join("\n")
}
