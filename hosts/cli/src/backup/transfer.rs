//! Getting a node's files into the update of a backup.

use anyhow::Result;
use postroad_client::{Client, DATABASE_FILE, ErrorKind, SettingSource};
use postroad_desktop::backup_folder::{BackupFolder, Manifest};
use postroad_protocol::backup::SPAN_BYTES;

use super::draft::Draft;

pub struct Transfer<'p> {
    folder: BackupFolder<'p>,
    /// The files that are whole.
    pub manifest: Manifest,
    /// The size of the files that are whole.
    pub bytes: u64,
    /// How many files have crossed the connection, wholly or in part.
    pub copied_files: u64,
    /// How many bytes of files have crossed the connection.
    pub copied_bytes: u64,
    /// The file that is arriving, and how many of its bytes have crossed.
    arriving: Option<(Draft, u64)>,
}

/// Whether the node has said no, as opposed to going away or this machine failing.
fn is_refusal(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<postroad_client::Error>();
    error.is_some_and(|error| error.kind() == ErrorKind::Other)
}

/// Whether the node has anything from `postroad config set`.
async fn has_stored_settings(client: &mut Client) -> Result<bool> {
    let settings = match client.config().await {
        Ok(config) => config.settings,
        // A node of the first release does not know the command.
        Err(error) if error.kind() == ErrorKind::Invalid => return Ok(false),
        // The backup itself is refused next, in words that name the permission that it needs.
        Err(error) if error.kind() == ErrorKind::Forbidden => return Ok(false),
        Err(error) => return Err(error.into()),
    };
    Ok(settings.iter().any(|setting| {
        setting.after_restart.as_ref().unwrap_or(&setting.in_force).source == SettingSource::Set
    }))
}

impl<'p> Transfer<'p> {
    pub fn new(folder: BackupFolder<'p>, manifest: Manifest) -> Self {
        Self { folder, manifest, bytes: 0, copied_files: 0, copied_bytes: 0, arriving: None }
    }

    /// Gets every file. If the backup is worth having though the database did not come, this returns
    /// why it did not.
    pub async fn run(&mut self, client: &mut Client) -> Result<Option<anyhow::Error>> {
        let Err(failure) = self.copy(client).await else { return Ok(None) };
        // The database comes last, so the store is whole, and a bad database must not cost it.
        let Some((database, _)) = self.arriving.take_if(|(draft, _)| draft.name == DATABASE_FILE)
        else {
            return Err(failure);
        };
        database.discard()?;
        if let Some((checksum, bytes)) = self.earlier_database() {
            // Unless the node will go on refusing, the earlier backup is better left as it is.
            if !is_refusal(&failure) {
                return Err(failure);
            }
            self.manifest.add(DATABASE_FILE, checksum);
            self.bytes += bytes;
        }
        Ok(Some(failure))
    }

    /// The checksum and the size of the earlier backup's database, if it has a sound one.
    fn earlier_database(&self) -> Option<(u32, u64)> {
        let checksum = self.folder.manifest().ok()?.checksum_of(DATABASE_FILE)?;
        let bytes = self.folder.read_checked(DATABASE_FILE, checksum, |_| Ok(())).ok()?;
        Some((checksum, bytes))
    }

    async fn copy(&mut self, client: &mut Client) -> Result<()> {
        // Only an update carries stored settings, so a first backup of those is an update of nothing.
        if (self.folder.has_manifest() || has_stored_settings(client).await?)
            && let Some(names) = client.begin_backup_changes().await?
        {
            for name in &names {
                self.copy_changes(client, name).await?;
            }
            self.finish_file()?;
            return Ok(client.end_backup_changes().await?);
        }
        client.backup(|name, bytes| self.append(name, bytes, bytes.len())).await?;
        self.finish_file()
    }

    async fn copy_changes(&mut self, client: &mut Client, name: &str) -> Result<()> {
        loop {
            let (draft, _) = self.file_named(name)?;
            let mut span = draft.earlier_bytes(SPAN_BYTES);
            let copied_bytes = client.update_backup_span(name, draft.bytes, &mut span).await?;
            self.append(name, &span, copied_bytes)?;
            if span.len() < SPAN_BYTES {
                return Ok(());
            }
        }
    }

    /// Takes the next bytes of a file, of which `copied_bytes` crossed the connection.
    fn append(&mut self, name: &str, bytes: &[u8], copied_bytes: usize) -> Result<()> {
        let (draft, copied_so_far) = self.file_named(name)?;
        *copied_so_far += copied_bytes as u64;
        Ok(draft.append(bytes)?)
    }

    /// The file that is arriving. A new name finishes the file before it.
    fn file_named(&mut self, name: &str) -> Result<&mut (Draft, u64)> {
        if self.arriving.as_ref().is_some_and(|(draft, _)| draft.name != name) {
            self.finish_file()?;
        }
        Ok(match &mut self.arriving {
            Some(arriving) => arriving,
            none => none.insert((Draft::new(self.folder, name)?, 0)),
        })
    }

    fn finish_file(&mut self) -> Result<()> {
        let Some((draft, copied_bytes)) = &mut self.arriving else { return Ok(()) };
        draft.finish()?;
        self.manifest.add(&draft.name, draft.checksum);
        self.bytes += draft.bytes;
        self.copied_files += u64::from(*copied_bytes > 0);
        self.copied_bytes += *copied_bytes;
        self.arriving = None;
        Ok(())
    }
}
