//! `postroad health`.

use anyhow::{Result, ensure};
use postroad_client::{NodeStatus, Verdict};
use serde_json::json;

use crate::{Common, show};

pub async fn run(common: Common) -> Result<()> {
    let status = common.connect().await?.status().await?;
    let mut lines: Vec<_> =
        status.problems.iter().map(|problem| show::plain(&problem.message)).collect();
    if status.healthy {
        lines.push(format!("{} is healthy", status.name));
    }
    lines.extend(warnings(&status));
    let value = json!({
        "healthy": status.healthy,
        "verdict": status.verdict,
        "problems": status.problems,
        "warnings": status.warnings,
    });
    show::report(common.json, &value, &lines.join("\n"))?;
    ensure!(status.healthy, "{} is not healthy", status.name);
    Ok(())
}

/// A line for each warning, or one that says that the user may not see what is wrong.
pub fn warnings(status: &NodeStatus) -> Vec<String> {
    if status.verdict != Verdict::Green && status.warnings.is_empty() && status.problems.is_empty()
    {
        return vec![
            "warning: something needs attention; seeing what takes the permission monitor".into(),
        ];
    }
    status
        .warnings
        .iter()
        .map(|warning| format!("warning: {}", show::plain(&warning.message)))
        .collect()
}
