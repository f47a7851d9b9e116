//! `postroad key`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use postroad_client::KeyInfo;
use serde_json::json;

use crate::{Common, show};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Action {
    /// Print the node's public key
    Show,
    /// List the keys and permissions that it has for its peers
    List,
    /// Give the node a new key; each peer must then be given the public half
    Replace,
    /// Make a private key in a new file, as for a device, and print its public key
    Generate { file: PathBuf },
}

fn row(peer: &KeyInfo) -> [String; 4] {
    let states = [
        (peer.revoked, "revoked"),
        (peer.joining, "joining"),
        (peer.key.is_some() && !peer.revoked && !peer.joining, "trusted"),
        (peer.invited, "invited"),
    ];
    let state: Vec<_> = states.into_iter().filter(|state| state.0).map(|state| state.1).collect();
    [
        peer.name.clone(),
        peer.key.clone().unwrap_or("-".to_owned()),
        state.join(", "),
        peer.allow.clone(),
    ]
}

pub async fn run(Arguments { action, common }: Arguments) -> Result<()> {
    let key = match action {
        Action::Generate { file } => postroad_desktop::generate_key(&file)?,
        Action::Show => common.connect().await?.keys().await?.own,
        Action::Replace => {
            let key = common.connect_as_owner().await?.replace_key().await?;
            eprintln!(
                "note: give this key to each peer with `postroad peer trust`, or pair again; messages wait meanwhile"
            );
            key
        }
        Action::List => {
            let peers = common.connect().await?.keys().await?.peers;
            let table = show::titled(["PEER", "KEY", "STATE", "ALLOW"], peers.iter().map(row));
            return show::report(common.json, &peers, &table);
        }
    };
    show::report(common.json, &json!({ "key": key }), &key)
}
