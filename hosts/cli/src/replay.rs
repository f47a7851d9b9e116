//! `postroad peer replay` and `postroad reinstate`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use postroad_client::Client;
use postroad_core::NodeName;
use postroad_core::units::parse_duration;
use postroad_formats::{Options, parse_time_or_ago};
use serde_json::{Value, json};

use crate::{Common, show};

/// Reads a time, or a duration as that long ago.
pub fn since(text: &str) -> Result<SystemTime, &'static str> {
    let has_unit = text.ends_with(|last: char| last.is_ascii_alphabetic());
    if let Some(ago) = parse_duration(text).ok().filter(|_| has_unit) {
        return Ok(SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH));
    }
    let nanoseconds = parse_time_or_ago(text, &Options::default())
        .or(Err("write a time such as 2024-05-31T12:00:00Z, or how long ago, such as 2h"))?;
    let time = UNIX_EPOCH + Duration::from_nanos(nanoseconds.try_into().unwrap_or(0));
    if time > SystemTime::now() {
        return Err("that is in the future; a time with no zone is in UTC");
    }
    Ok(time)
}

pub async fn replay(
    client: &mut Client,
    name: &NodeName,
    since: SystemTime,
) -> Result<(Value, String)> {
    let replayed = client.replay_peer(name.as_str(), since).await?;
    let mut lines = vec![format!("queued {} again for {name}", show::messages(replayed.queued))];
    for (count, why) in [(replayed.expired, "out of time"), (replayed.gone, "no longer kept")] {
        if count > 0 {
            lines.push(format!("left out {}, {why}", show::messages(count)));
        }
    }
    let asked = since.elapsed().unwrap_or_default();
    match replayed.reach_ms {
        None => lines.push("the node keeps no deliveries; see REPLAY_WINDOW".to_owned()),
        Some(ms) if Duration::from_millis(ms) < asked => lines
            .push(format!("the earliest delivery that is kept was {} ago", show::age(Some(ms)))),
        Some(_) => {}
    }
    Ok((json!(replayed), lines.join("\n")))
}

pub async fn reinstate(common: Common) -> Result<()> {
    let mut client = common.connect_as_owner().await?;
    client.reinstate().await?;
    let status = client.status().await?;
    let text = format!(
        "reinstated {}; its peers will send it what it lacks, and refuse the copy that had taken its place",
        status.name
    );
    show::report(
        common.json,
        &json!({ "name": status.name, "incarnation": status.incarnation }),
        &text,
    )
}
