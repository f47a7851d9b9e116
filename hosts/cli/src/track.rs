//! `postroad track`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;
use postroad_client::{CopyState, MessageId, TrackingInfo};
use postroad_core::units::parse_duration;

use crate::{Common, Exit, show};

/// How long to wait before asking the node again.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const STATES: [CopyState; 7] = [
    CopyState::Received,
    CopyState::Arrived,
    CopyState::Forwarded,
    CopyState::Waiting,
    CopyState::Failed,
    CopyState::Unrecorded,
    CopyState::Unknown,
];

#[derive(Args)]
pub struct Arguments {
    /// The message's id, which `postroad send` prints
    id: MessageId,
    /// Wait this long for every copy to be received or to fail; exit 3 if some have done neither, or else 1 if any has failed
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(Arguments { id, timeout, common }: Arguments) -> Result<()> {
    let mut client = common.connect().await?;
    let start = Instant::now();
    let mut info = client.track(id).await?;
    // A message with no record would only vanish.
    while let Some(left) = timeout.and_then(|timeout| timeout.checked_sub(start.elapsed()))
        && info.tracked
        && unsettled(&info) > 0
    {
        tokio::time::sleep(left.min(POLL_INTERVAL)).await;
        info = client.track(id).await?;
    }
    show::report(common.json, &info, &describe(&info))?;
    if timeout.is_some() && unsettled(&info) > 0 {
        let destinations = show::counted(unsettled(&info), "destination");
        return Err(Exit::TimedOut(format!("there is no outcome yet for {destinations}")).into());
    }
    if let (Some(_), failed @ 1..) = (timeout, info.count(CopyState::Failed)) {
        bail!("the message has failed for {}", show::counted(failed as u64, "destination"));
    }
    Ok(())
}

/// How many copies are not known to have been received or to have failed.
fn unsettled(info: &TrackingInfo) -> u64 {
    let settled = info.count(CopyState::Received) + info.count(CopyState::Failed);
    (info.destinations.len() - settled) as u64 + info.unlisted
}

fn describe(info: &TrackingInfo) -> String {
    let rows = info.destinations.iter().map(|copy| {
        [
            show::plain(&copy.address),
            copy.state.to_string(),
            show::plain(&copy.at),
            show::age(copy.age_ms),
            show::plain(&copy.detail),
        ]
    });
    let counts: Vec<_> = (STATES.into_iter().filter(|state| info.count(*state) > 0))
        .map(|state| format!("{} {state}", info.count(state)))
        .collect();
    let destinations = show::counted(info.destinations.len() as u64, "destination");
    let mut lines = vec![
        show::titled(["DESTINATION", "STATE", "AT", "FOR", "WHY"], rows),
        format!("{destinations}: {}", counts.join(", ")),
    ];
    if info.unlisted > 0 {
        lines.push(format!(
            "note: the node has yet to queue {} more, or had no room to record them",
            info.unlisted
        ));
    }
    if !info.tracked {
        let note = "note: the node has no record of this message, so this is only what its own \
                    queues hold; see `postroad send --track`";
        lines.push(note.to_owned());
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_that_is_not_listed_has_no_outcome() {
        let mut info = TrackingInfo::default();
        info.destinations.push(Default::default());
        info.destinations[0].state = CopyState::Received;
        assert_eq!(unsettled(&info), 0);
        info.unlisted = 2;
        assert_eq!(unsettled(&info), 2);
    }
}
