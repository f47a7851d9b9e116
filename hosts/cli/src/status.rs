//! `postroad status`.

use anyhow::Result;
use postroad_client::PeerInfo;

use crate::{Common, queue, show};

pub async fn run(common: Common) -> Result<()> {
    let status = common.connect().await?.status().await?;
    if common.json {
        return Ok(show::json(&status)?);
    }
    let (used, limit) = (show::size(status.store_bytes), show::size(status.store_bytes_max));
    let mut parts = vec![
        format!("{} ({}), store {used} of {limit}", status.name, status.guid),
        queue::table(&status.queues),
    ];
    if !status.peers.is_empty() {
        let heading = ["PEER", "STATE", "BACKLOG", "SIZE", "OLDEST", "LAST PROGRESS", "LAST ERROR"];
        parts.push(show::table(
            [heading.map(String::from)].into_iter().chain(status.peers.iter().map(row)),
        ));
    }
    let resets = status
        .peers
        .iter()
        .filter_map(|peer| Some(format!("reset: {}: {}", peer.name, peer.reset.as_ref()?)));
    let notes: Vec<_> =
        resets.chain(status.damage.iter().map(|damage| format!("damage: {damage}"))).collect();
    parts.extend((!notes.is_empty()).then(|| notes.join("\n")));
    Ok(show::print(&parts.join("\n\n"))?)
}

fn row(peer: &PeerInfo) -> [String; 7] {
    [
        peer.name.clone(),
        peer.state.clone(),
        peer.backlog.to_string(),
        show::size(peer.backlog_bytes),
        show::age(peer.oldest_ms),
        peer.since_progress_ms.map_or("-".to_owned(), |ms| format!("{} ago", show::age(Some(ms)))),
        peer.last_error.clone().unwrap_or("-".to_owned()),
    ]
}
