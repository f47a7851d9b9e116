//! `postroad health`.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{Common, show};

pub async fn run(common: Common) -> Result<()> {
    let status = common.connect().await?.status().await?;
    let mut lines: Vec<_> = status.problems.iter().map(|it| show::plain(&it.message)).collect();
    if status.healthy {
        lines.push(format!("{} is healthy", status.name));
    }
    lines.extend(status.warnings.iter().map(|it| format!("warning: {}", show::plain(&it.message))));
    let value = json!({
        "healthy": status.healthy,
        "problems": status.problems,
        "warnings": status.warnings,
    });
    show::report(common.json, &value, &lines.join("\n"))?;
    ensure!(status.healthy, "{} is not healthy", status.name);
    Ok(())
}
