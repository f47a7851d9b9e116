//! `postroad config`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use postroad_client::{ConfigChanges, ConfigInfo, SettingChange, SettingInfo};
use postroad_desktop::Overrides;
use serde_json::json;

use crate::{Common, Exit, serve, show};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Action {
    /// List each setting with its value and its source, and what waits for a restart
    Show {
        /// List only the keys that start with one of these, such as peers or FORWARDING
        #[arg(value_name = "KEY")]
        prefixes: Vec<String>,
        /// List only what `config set` has stored in this folder, with no need for a running node
        #[arg(long, conflicts_with = "prefixes")]
        dir: Option<PathBuf>,
    },
    /// Change settings, all or none; they last across restarts, and win over the file and the flags
    Set {
        /// A key of the file, or an entry of a table such as peers.NAME=ADDRESS. The value off removes an entry, and - is read from standard input
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = crate::pair)]
        values: Vec<(String, String)>,
    },
    /// Take back what `config set` gave, so that the file, the flags or the default apply again
    Unset {
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<String>,
        /// Change the folder of a node that is stopped, as when a stored value keeps it from starting
        #[arg(long)]
        dir: Option<PathBuf>,
    },
    /// Have the node read its configuration file and its certificate again, as SIGHUP does
    Reload,
}

pub async fn run(Arguments { action, common }: Arguments) -> Result<()> {
    let is_for_folder =
        matches!(action, Action::Show { dir: Some(_), .. } | Action::Unset { dir: Some(_), .. });
    if is_for_folder && common.at.is_some() {
        return Err(
            Exit::Usage("--dir is a folder of this machine, so it takes no --at".into()).into()
        );
    }
    let outcome = match action {
        Action::Show { dir: Some(dir), .. } => {
            ensure!(dir.join("Storage").is_dir(), "{} is not a node's folder", dir.display());
            return report_stored(&common, &dir, &Overrides::read(&dir)?);
        }
        Action::Show { prefixes, .. } => {
            let mut config = common.connect().await?.config().await?;
            keep_matching(&mut config, &prefixes)?;
            return show::report(common.json, &config, &describe(&config));
        }
        Action::Unset { keys, dir: Some(dir) } => {
            return report_stored(&common, &dir, &Overrides::unset_in_folder(&dir, &keys)?);
        }
        Action::Unset { keys, .. } => {
            let changes: Vec<_> = keys.iter().map(|key| SettingChange::unset(key)).collect();
            common.connect_as_owner().await?.set_config(&changes).await?
        }
        Action::Set { values } => {
            let changes = values.iter().map(read_change).collect::<Result<Vec<_>>>()?;
            common.connect_as_owner().await?.set_config(&changes).await?
        }
        Action::Reload => common.connect_as_owner().await?.reload_config().await?,
    };
    show::report(common.json, &outcome, &describe_changes(&outcome))
}

fn read_change(pair: &(String, String)) -> Result<SettingChange> {
    let (key, value) = pair;
    if serve::has_password(pair) {
        let advice = format!("write {key}=- and give the value on standard input");
        return Err(Exit::Usage(format!("{key}: others can read a command line; {advice}")).into());
    }
    if value != "-" {
        return Ok(SettingChange::set(key, value));
    }
    let text = postroad_text::read_all(std::io::stdin()).context("cannot read standard input")?;
    ensure!(!text.trim().is_empty(), "{key}: standard input has no value for it");
    Ok(SettingChange::set(key, text.trim()))
}

fn keep_matching(config: &mut ConfigInfo, prefixes: &[String]) -> Result<()> {
    if prefixes.is_empty() {
        return Ok(());
    }
    config.settings.retain(|setting| {
        let key = setting.key.to_lowercase();
        prefixes.iter().any(|prefix| key.starts_with(&prefix.to_lowercase()))
    });
    // A note may say why the setting has gone.
    let has_answer = !config.settings.is_empty() || !config.notes.is_empty();
    ensure!(has_answer, "no setting's key starts with {}", prefixes.join(" or "));
    Ok(())
}

fn row(setting: &SettingInfo) -> [String; 4] {
    let SettingInfo { key, in_force, after_restart, hides, .. } = setting;
    let mut notes = Vec::new();
    notes.extend(after_restart.as_ref().map(|value| format!("after a restart: {value}")));
    notes.extend(hides.as_ref().map(|value| format!("hides {value}")));
    let value = in_force.value.as_deref().unwrap_or("-");
    [key, value, in_force.source.as_str(), &notes.join("; ")].map(show::plain)
}

fn describe(config: &ConfigInfo) -> String {
    let mut lines =
        vec![show::titled(["KEY", "VALUE", "SOURCE", ""], config.settings.iter().map(row))];
    if !config.files.is_empty() {
        lines.push(format!("\nFile: {}", show::plain(&config.files.join(", "))));
    }
    if !config.needs_restart.is_empty() {
        lines.push(format!("\nWaiting for a restart: {}", config.needs_restart.join(", ")));
    }
    lines.extend(config.notes.iter().map(|note| format!("\nNote: {}", show::plain(note))));
    lines.join("\n")
}

fn describe_changes(ConfigChanges { changed, needs_restart, notes, .. }: &ConfigChanges) -> String {
    let mut lines: Vec<_> = changed.iter().map(ToString::to_string).collect();
    if lines.is_empty() {
        lines.push("no setting has a new value".to_owned());
    }
    lines.extend(notes.iter().map(|note| format!("note: {note}")));
    for key in needs_restart {
        if changed.iter().all(|change| change.key != *key) {
            lines.push(format!("note: {key} still needs a restart"));
        }
    }
    lines.iter().map(|line| show::plain(line)).collect::<Vec<_>>().join("\n")
}

fn report_stored(common: &Common, dir: &Path, overrides: &Overrides) -> Result<()> {
    let stored = overrides.redacted();
    let text = if stored.is_empty() {
        format!("{} holds no settings from `config set`", dir.display())
    } else {
        let rows = stored.iter().map(|(key, value)| [key, value.as_str()].map(show::plain));
        show::titled(["KEY", "STORED VALUE"], rows)
    };
    show::report(common.json, &json!({ "stored": stored }), &text)
}
