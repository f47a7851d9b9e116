//! `Lqs` files: each local queue's settings as text, for people to read and edit.
//!
//! The log is what says which queues exist. A file is written after the commit that changes its
//! queue, and read at each mount, where its revision tells an edit from a file left behind.
//!
//! | At a mount, the file | Action |
//! |---|---|
//! | Agrees with its queue | None, so a person's comments stay |
//! | Differs, and has the queue's revision | It was edited: apply it |
//! | Is missing, blank or of an older revision | Report it, and write it again |
//! | Cannot be understood | Report its line, and leave it and the queue as they are |
//! | Has no queue, and a number never used | Create the queue |
//! | Has no queue, and the log is damaged | Create the queue |
//! | Has no queue otherwise | Its queue was deleted: discard it |

use core::mem;

use heapless::String;

use super::lqs_text::{self, LineFault};
use super::settings::Settings;
use super::{Catalogue, Queue};
use crate::format::queue::Definition;
use crate::ids::QueueId;
use crate::name::{Target, public_path_hash};
use crate::store::Store;
use crate::{Damage, Guid, SegmentId, StorageError, TextFault};

/// Room for any comments that a person is likely to add.
const FILE_BYTES_MAX: usize = 8 * 1024;
/// Room for a file as the node writes it.
const WRITTEN_BYTES_MAX: usize = 1024;

/// A queue's file, if it is a queue that has one.
fn file_of(queue: &Queue) -> Option<SegmentId> {
    if queue.is_outgoing()
        || queue.id() == QueueId::DEAD_LETTERS
        || queue.is_history()
        || queue.target().is_topics()
    {
        return None;
    }
    Some(match queue.guid() {
        Some(guid) => {
            SegmentId::PublicQueue { guid, hash: public_path_hash(queue.name().as_str()) }
        }
        None => SegmentId::Queue { number: queue.id().0, hash: queue.path_hash() },
    })
}

/// The next `Lqs` file, and the queue that its name says it is for.
fn next_file(store: &mut Store, after: Option<SegmentId>) -> Option<(SegmentId, QueueId)> {
    let after = after.unwrap_or(SegmentId::Queue { number: 0, hash: 0 });
    let file = store.text_files().next_segment(Some(after))?;
    Some((file, QueueId(file.queue_number()?)))
}

#[derive(Default)]
pub(crate) struct Lqs {
    /// Some queue was changed by its file, and that has not been reported.
    has_unreported_edits: bool,
}

impl Lqs {
    /// Takes in what people have changed. The mount's checkpoints make that durable.
    pub fn read(&mut self, catalogue: &mut Catalogue, store: &mut Store, is_log_whole: bool) {
        if !store.on_files() {
            return;
        }
        for queue in catalogue.all_mut() {
            queue.is_lqs_stale = file_of(queue).is_some();
        }
        let first_unused = catalogue.next_id().max(QueueId::FIRST_ORDINARY);
        let mut last = None;
        while let Some((file, id)) = next_file(store, last) {
            last = Some(file);
            // A torn tail is not enough: the cut that tore it may have undone a file's discard too.
            let may_create = id < QueueId::FIRST_SESSION
                && (id >= first_unused || store.is_log_damaged() && id > QueueId::DEAD_LETTERS);
            let result = match catalogue.find_mut(id) {
                Some(queue) if file_of(queue) != Some(file) => {
                    Err(LineFault::of_file(TextFault::Stale))
                }
                None if !may_create => Err(LineFault::of_file(TextFault::Stale)),
                _ => self.read_file(catalogue, store, file, id, is_log_whole),
            };
            if let Some(queue) = catalogue.find_mut(id)
                && file_of(queue) == Some(file)
            {
                let fault = result.as_ref().err().map(|error| error.fault);
                queue.is_lqs_stale = matches!(fault, Some(TextFault::Missing | TextFault::Stale));
            }
            if let Err(LineFault { line, fault }) = result {
                store.damage().add(Damage::QueueFile { file, line, fault });
                store.text_files().set_aside(file);
            }
        }
        let unread = catalogue.all().iter().filter(|queue| queue.is_lqs_stale && !queue.is_edited);
        for file in unread.filter_map(file_of) {
            if store.text_files().read_text(file, &mut []) == Err(StorageError::Missing) {
                store.damage().add(Damage::QueueFile { file, line: 1, fault: TextFault::Missing });
            }
        }
    }

    /// Applies the file of a queue that exists, or that the file may create.
    fn read_file(
        &mut self,
        catalogue: &mut Catalogue,
        store: &mut Store,
        file: SegmentId,
        id: QueueId,
        is_log_whole: bool,
    ) -> Result<(), LineFault> {
        let mut bytes = [0; FILE_BYTES_MAX + 1];
        let text = match store.text_files().read_text(file, &mut bytes) {
            Ok(length @ ..=FILE_BYTES_MAX) => lqs_text::as_text(&bytes[..length])?,
            _ => return Err(LineFault::of_file(TextFault::Unreadable)),
        };
        let old = catalogue.find_mut(id).map(|queue| queue.clone());
        let mut settings = match &old {
            Some(queue) => queue.settings.clone(),
            None => settings_of_new_queue(catalogue, file, is_log_whole),
        };
        let known_name = old.as_ref().map_or("", |queue| queue.name().as_str());
        let named = lqs_text::parse(text, known_name, &mut settings)?;
        let line = named.as_ref().map_or(1, |named| named.line);
        let bad_name = LineFault { line, fault: TextFault::Name };
        match (&old, named.map(|named| named.name)) {
            (Some(old), _) if settings.policy.revision < old.settings.policy.revision => {
                return Err(LineFault::of_file(TextFault::Stale));
            }
            (Some(old), Some(name)) if name != *old.name() => return Err(bad_name),
            (Some(old), _) if settings == old.settings => return Ok(()),
            (Some(_), _) => {}
            (None, Some(name)) => {
                let name = name.as_str();
                let definition = Definition { id, name, ..Definition::default() };
                if catalogue.look_up(Target { node: "", queue: name }).is_ok()
                    || catalogue.define(&definition).is_err()
                {
                    return Err(bad_name);
                }
            }
            (None, None) => return Err(bad_name),
        }
        let queue = catalogue.find_mut(id).ok_or(bad_name)?;
        queue.settings = settings;
        queue.is_edited = true;
        // A new file may have any hash in its name, and is then written again under the right one.
        queue.is_lqs_stale = true;
        self.has_unreported_edits = true;
        Ok(())
    }

    /// The next queue that its file changed at this mount.
    pub fn next_edited(&mut self, catalogue: &mut Catalogue) -> Option<QueueId> {
        if !self.has_unreported_edits {
            return None;
        }
        let edited = catalogue.all_mut().iter_mut().find(|queue| queue.is_edited);
        self.has_unreported_edits = edited.is_some();
        let queue = edited?;
        queue.is_edited = false;
        Some(queue.id())
    }

    /// Brings the files up to date. A file that cannot be written is dealt with at the next mount.
    pub fn write(&self, catalogue: &mut Catalogue, store: &mut Store) {
        if !mem::take(&mut catalogue.is_lqs_stale) || !store.on_files() {
            return;
        }
        for queue in catalogue.all_mut() {
            let mut text = String::<WRITTEN_BYTES_MAX>::new();
            if mem::take(&mut queue.is_lqs_stale)
                && let Some(file) = file_of(queue)
                && lqs_text::write(&mut text, queue.name(), &queue.settings).is_ok()
            {
                let _ = store.text_files().write_text(file, text.as_bytes());
            }
        }
        let mut last = None;
        while let Some((file, id)) = next_file(store, last) {
            last = Some(file);
            let is_current =
                catalogue.find_mut(id).is_some_and(|queue| file_of(queue) == Some(file));
            // A file whose number has never been used is a person's, and waits to be put right.
            if !is_current && id < catalogue.next_id() {
                let _ = store.text_files().discard(file);
            }
        }
    }
}

/// The settings of a queue that a file creates, before the file's lines are applied.
fn settings_of_new_queue(catalogue: &Catalogue, file: SegmentId, is_log_whole: bool) -> Settings {
    let mut settings = Settings::default();
    // The queue may hold messages whose requests were noted only in a log that is lost.
    settings.policy.has_requests = true;
    if let SegmentId::PublicQueue { guid: Guid([mut high, low]), .. } = file {
        if is_log_whole {
            // A file that was copied in makes another queue than the one that it was copied from.
            high ^= u64::from(public_path_hash(catalogue.node_name.as_str()));
        }
        settings.policy.guid = Some(Guid([high, low]));
    }
    settings
}
