//! `postroad backup` and `postroad restore`. [`postroad_desktop::backup_folder`] says how a backup
//! lies on disk, and why a crash cannot spoil one.

mod destination;
mod draft;
pub mod restore;
mod transfer;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use clap::Args;
use postroad_desktop::backup_folder::Manifest;
use postroad_desktop::json as in_json;
use serde_json::{Value, json};

use crate::{Common, show};
use destination::Destination;
use transfer::Transfer;

#[derive(Args)]
pub struct Arguments {
    /// The folder to make; it must be new or empty, unless --update is given
    to: PathBuf,
    /// Bring the backup in that folder up to date, copying only what changed, or make a first one
    #[arg(long)]
    update: bool,
    #[command(flatten)]
    common: Common,
}

pub fn ensure_unused(path: &Path) -> Result<()> {
    let unused = fs::read_dir(path).map_or(!path.exists(), |mut entries| entries.next().is_none());
    ensure!(unused, "{} is not empty; choose a new folder, or move that one away", path.display());
    Ok(())
}

pub async fn run(Arguments { to, update, common }: Arguments) -> Result<()> {
    let mut client = common.connect_as_owner().await?;
    let status = client.status().await?;
    let destination = Destination::claim(&to, &status, update)?;
    let manifest =
        Manifest::new(status.name, status.incarnation, in_json::time(Some(SystemTime::now())));
    let mut transfer = Transfer::new(destination.folder(), manifest);
    let database_failure = transfer.run(&mut client).await.context("nothing was backed up")?;
    destination.commit(&transfer.manifest)?;

    let (mut value, text) = summary("backed up", &transfer.manifest, transfer.bytes, &to);
    value["copied_files"] = transfer.copied_files.into();
    value["copied_bytes"] = transfer.copied_bytes.into();
    let files = show::counted(transfer.copied_files, "file");
    let copied = show::size(transfer.copied_bytes);
    show::report(common.json, &value, &format!("{text}; copied {copied} of {files}"))?;
    let Some(failure) = database_failure else { return Ok(()) };
    Err(failure).context(if transfer.manifest.has_database() {
        "the backup has the store, but not the database of history as it is now: it keeps the earlier copy"
    } else {
        "the backup has the store, but not the database of history"
    })
}

/// What is in a backup whose files come to `bytes`, as JSON and as text.
fn summary(verb: &str, manifest: &Manifest, bytes: u64, folder: &Path) -> (Value, String) {
    let Manifest { node, taken, .. } = manifest;
    let folder = folder.display().to_string();
    let files = manifest.entries().count();
    let value =
        json!({ "node": node, "taken": taken, "files": files, "bytes": bytes, "folder": folder });
    let taken = taken.as_deref().unwrap_or("an unknown time");
    let size = show::size(bytes);
    (value, format!("{verb} {node} as of {taken} to {folder}: {files} files, {size}"))
}
