//! The store's side of expiry: which files may hold messages whose time has run out.

use super::location::Location;
use super::segments::Segments;
use super::walk::Walk;
use crate::Error;
use crate::deadline::Deadline;
use crate::ids::LaneId;

/// A view of the store by the deadlines of its files.
pub(crate) struct Deadlines<'s, 'a>(pub(super) &'s mut Segments<'a>);

impl Deadlines<'_, '_> {
    /// Declares overdue every message now in the lane that has a deadline.
    pub fn expire_all(&mut self, id: LaneId) {
        if let Some(lane) = self.0.manifest.lanes.0.find_mut(id)
            && lane.messages() > 0
        {
            lane.summary.stale_below = lane.tail();
            self.bring_forward(Some(id));
        }
    }

    /// Makes due every file that has a deadline, or only those that may hold messages of `lane`.
    pub fn bring_forward(&mut self, lane: Option<LaneId>) {
        let files = &mut self.0.manifest.files;
        let mut is_any_due = false;
        for summary in files.iter_mut().map(|file| &mut file.summary) {
            if summary.deadline.is_set() && lane.is_none_or(|lane| summary.may_hold(lane)) {
                summary.deadline = Deadline::at(0);
                is_any_due = true;
            }
        }
        if is_any_due {
            files.deadline = Deadline::at(0);
        }
    }

    /// A walk through a file in which something may have expired by `now`.
    pub fn due_file(&mut self, now: u64) -> Option<Walk> {
        let files = &mut self.0.manifest.files;
        if !files.deadline.is_due(now) {
            return None;
        }
        files.deadline = Deadline::earliest(files.iter().map(|file| file.summary.deadline));
        let due = files.iter_mut().find(|file| file.summary.deadline.is_due(now))?;
        due.has_new_deadline = false;
        Some(Walk::new(due.id()))
    }

    /// The next live message of the walk's file.
    pub fn next_live(&mut self, walk: &mut Walk) -> Result<Option<Location>, Error> {
        walk.next_live(self.0)
    }

    /// Records the earliest deadline that a finished walk left in its file. If messages with
    /// deadlines arrived meanwhile, perhaps behind the walk, the file is due again at `retry`.
    pub fn end_sweep(&mut self, walk: &Walk, deadline: Deadline, retry: Deadline) {
        if let Some(file) = self.0.manifest.files.find_mut(walk.file) {
            file.summary.deadline = deadline;
            if file.has_new_deadline {
                file.summary.deadline.tighten(retry);
            }
        }
    }
}
