//! `Lqs` files: each local queue's properties as INI text, for people to read and edit.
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
//! | Has no queue, and the log is damaged | Likewise |
//! | Has no queue otherwise | Its queue was deleted: discard it |

use heapless::String;

use super::catalogue::{Definition, NUMBER_MAX};
use super::ini::{self, FILE_BYTES_MAX, Fault, Settings};
use super::policy::Policy;
use super::{DEAD_LETTERS, Queue, Queues, Target};
use crate::name::public_path_hash;
use crate::{Damage, Guid, SegmentId, StorageError, TextFault};

impl Queue {
    /// Its file, if it is a queue that has one.
    fn lqs(&self) -> Option<SegmentId> {
        let file = match self.guid() {
            Some(guid) => {
                SegmentId::PublicQueue { guid, hash: public_path_hash(self.name.as_str()) }
            }
            None => SegmentId::Queue { number: self.number, hash: self.hash },
        };
        (!self.is_outgoing() && self.number != DEAD_LETTERS && !self.is_history()).then_some(file)
    }
}

impl Queues<'_> {
    /// The next `Lqs` file, and its queue's number.
    fn next_lqs(&mut self, after: Option<SegmentId>) -> Option<(SegmentId, u32)> {
        let after = after.unwrap_or(SegmentId::Queue { number: 0, hash: 0 });
        let file = self.store.disk.unguarded().next_segment(Some(after))?;
        Some((file, file.queue_number()?))
    }

    /// Takes in what people have changed. The checkpoints that follow make that durable.
    pub fn read_lqs(&mut self, log_was_whole: bool) {
        if !self.store.disk.on_files() {
            return;
        }
        self.tables.queues.iter_mut().for_each(|it| it.full.lqs_stale = it.lqs().is_some());
        let (mut last, first_unused) = (None, self.tables.next_queue.max(DEAD_LETTERS + 1));
        while let Some((file, number)) = self.next_lqs(last) {
            last = Some(file);
            // A torn tail is not enough: the cut that tore it may have undone a file's discard too.
            let may_create =
                number >= first_unused || self.store.log_was_damaged() && number > DEAD_LETTERS;
            let result = self.read_file(file, number, may_create, log_was_whole);
            let rewrite = matches!(result, Err((_, TextFault::Missing | TextFault::Stale)));
            if let Some(queue) =
                self.tables.queues.find_mut(number).filter(|it| it.lqs() == Some(file))
            {
                queue.full.lqs_stale = rewrite;
            }
            if let Err((line, fault)) = result {
                self.store.disk.report(Damage::QueueFile { file, line, fault });
                self.store.disk.unguarded().set_aside(file);
            }
        }
        let unread = self.tables.queues.iter().filter(|it| it.full.lqs_stale && !it.full.edited);
        for file in unread.filter_map(Queue::lqs) {
            if self.store.disk.unguarded().read_text(file, &mut []) == Err(StorageError::Missing) {
                self.store.disk.report(Damage::QueueFile {
                    file,
                    line: 1,
                    fault: TextFault::Missing,
                });
            }
        }
    }

    fn read_file(
        &mut self,
        file: SegmentId,
        number: u32,
        may_create: bool,
        log_was_whole: bool,
    ) -> Result<(), Fault> {
        let mut bytes = [0; FILE_BYTES_MAX + 1];
        let read = self.store.disk.unguarded().read_text(file, &mut bytes);
        let length = read.ok().filter(|length| *length <= FILE_BYTES_MAX);
        let old = self.tables.queues.find(number).cloned();
        if old.as_ref().map_or(!may_create || number > NUMBER_MAX, |it| it.lqs() != Some(file)) {
            return Err((1, TextFault::Stale));
        }
        let text = ini::text(&bytes[..length.ok_or((1, TextFault::Unreadable))?])?;
        let before = old.as_ref().map(|queue| (queue.definition(), queue.full.policy));
        let guid = match file {
            // One that was copied in is another queue than the one it was copied from.
            SegmentId::PublicQueue { guid: Guid([high, low]), .. } if log_was_whole => {
                Some(Guid([high ^ u64::from(public_path_hash(self.tables.name.as_str())), low]))
            }
            SegmentId::PublicQueue { guid, .. } => Some(guid),
            _ => None,
        };
        let new =
            (Definition { number, ..Definition::default() }, Policy { guid, ..Policy::default() });
        let (definition, policy) = before.unwrap_or(new);
        let mut settings = Settings { name: None, name_line: 1, definition, policy };
        ini::parse(text, &mut settings)?;

        let Settings { name, name_line, mut definition, mut policy } = settings;
        match (&old, &name) {
            (Some(old), _) if policy.revision < old.full.policy.revision => {
                return Err((1, TextFault::Stale));
            }
            (Some(old), name) if name.as_ref().is_none_or(|name| *name == old.name) => {}
            (None, Some(name))
                if self.look_up(Target { node: "", queue: name.as_str() }).is_err() =>
            {
                // It may hold messages whose requests were noted only in the log that is lost.
                (definition.name, policy.watched) = (name.as_str(), true);
            }
            _ => return Err((name_line, TextFault::Name)),
        }
        if before != Some((definition, policy)) {
            self.tables.define(&definition).map_err(|_| (name_line, TextFault::Name))?;
            let queue = self.tables.queues.find_mut(number).ok_or((name_line, TextFault::Name))?;
            // A new file may have any hash in its name, and is then written again under the right one.
            (queue.full.policy, queue.full.edited, queue.full.lqs_stale) = (policy, true, true);
            self.full.edits_unreported = true;
        }
        Ok(())
    }

    /// The next queue that its file changed at this mount.
    pub fn next_edited(&mut self) -> Option<u32> {
        if !core::mem::take(&mut self.full.edits_unreported) {
            return None;
        }
        let queue = self.tables.queues.iter_mut().find(|queue| queue.full.edited)?;
        (queue.full.edited, self.full.edits_unreported) = (false, true);
        Some(queue.number)
    }

    /// Brings the files up to date. One that cannot be written is dealt with at the next mount.
    pub fn write_lqs(&mut self) {
        if !core::mem::take(&mut self.full.lqs_stale) || !self.store.disk.on_files() {
            return;
        }
        for queue in self.tables.queues.iter_mut() {
            let mut text = String::<1024>::new();
            if core::mem::take(&mut queue.full.lqs_stale)
                && let Some(file) = queue.lqs()
                && ini::write(&mut text, &queue.definition(), &queue.full.policy).is_ok()
            {
                let _ = self.store.disk.unguarded().write_text(file, text.as_bytes());
            }
        }
        let mut last = None;
        while let Some((file, number)) = self.next_lqs(last) {
            last = Some(file);
            // One whose number has never been used is a person's, and is waiting to be put right.
            let is_ours = self.tables.queues.find(number).is_some_and(|it| it.lqs() == Some(file));
            if !is_ours && number < self.tables.next_queue {
                let _ = self.store.disk.unguarded().discard(file);
            }
        }
    }
}
