//! `postroad status`.

use anyhow::Result;
use postroad_client::{BridgeInfo, ProblemKind};

use crate::{Common, directory, history, peer, queue, quota, session, show, sites};

pub async fn run(common: Common) -> Result<()> {
    let status = common.connect().await?.status().await?;
    if let Some(device) = &status.device {
        let table = sites::table(std::slice::from_ref(device));
        let lines: Vec<_> = [table].into_iter().chain(crate::health::warnings(&status)).collect();
        return show::report(common.json, &status, &lines.join("\n"));
    }
    let used = show::size(status.store_bytes);
    let limit = show::size(status.store_bytes_max);
    let mut parts = vec![
        format!("{} ({}), store {used} of {limit}", status.name, status.guid),
        queue::table(&status.queues),
    ];
    if !status.peers.is_empty() {
        parts.push(peer::table(&status.peers));
    }
    if !status.sites.is_empty() {
        parts.push(sites::table(&status.sites));
    }
    if !status.forwarding.is_empty() {
        parts.push(history::table(&status.forwarding));
    }
    parts.extend(status.directory.as_ref().map(directory::describe));

    let mut notes = vec![format!("ledger: {}", quota::ledger(&status.ledger))];
    if status.quota.is_set() {
        notes.push(format!("quota: {}", quota::describe(&status.quota)));
    }
    for (what, count) in [
        ("open transactions", status.transactions),
        ("notices dropped", status.notices_dropped),
        ("rows in the database's table `rejected`", status.database_rejected),
        ("writes refused whole", status.writes.refused_requests),
        ("lines refused", status.writes.refused_lines),
        ("lines altered to fit", status.writes.altered_lines),
        ("samples with implausible times", status.writes.implausible_samples),
    ] {
        if count > 0 {
            notes.push(format!("{what}: {count}"));
        }
    }
    if let Some(ms) = status.replay_reach_ms {
        let size = show::size(status.replay_bytes);
        notes.push(format!("replay: reaches back {}, in {size}", show::age(Some(ms))));
    }
    notes.extend(status.topics.as_ref().and_then(session::summary));
    notes.extend(status.writes.latest.iter().map(|remark| format!("writes: {remark}")));
    notes.extend(status.main_bucket.iter().map(|bucket| format!("main bucket: {bucket}")));
    let reach =
        |ms, whose: &str| format!("idempotency keys of {whose} reach back {}", show::age(Some(ms)));
    notes.extend(status.key_reach_ms.map(|ms| reach(ms, "every queue")));
    let mut shortest: Vec<_> =
        status.queues.iter().filter_map(|queue| Some((queue.key_reach_ms?, &queue.name))).collect();
    shortest.sort();
    notes.extend(shortest.into_iter().take(5).map(|(ms, name)| reach(ms, name)));
    let resets = status.peers.iter().filter_map(|peer| Some((&peer.name, peer.reset.as_ref()?)));
    notes.extend(resets.map(|(name, reset)| format!("reset: {name}: {reset}")));
    notes.extend(status.damage.iter().map(|damage| format!("damage: {damage}")));
    notes.extend(status.database_error.iter().map(|error| format!("database: {error}")));
    let carried = |bridge: &BridgeInfo| {
        let skipped = if bridge.skipped > 0 {
            format!(", skipped {}", bridge.skipped)
        } else {
            String::new()
        };
        let state = if bridge.error.is_some() { ", held up" } else { "" };
        format!(
            "bridge: {} at {}, carried {}{skipped}{state}",
            bridge.name, bridge.url, bridge.carried
        )
    };
    notes.extend(status.bridges.iter().map(carried));
    let problems = status.problems.iter().filter(|problem| problem.kind != ProblemKind::Database);
    notes.extend(problems.map(|problem| format!("unhealthy: {}", problem.message)));
    notes.extend(crate::health::warnings(&status));
    notes.extend(status.http.iter().map(|address| format!("console: http://{address}/")));
    parts.push(notes.join("\n"));
    show::report(common.json, &status, &parts.join("\n\n"))
}
