//! The older ids, in a list for each user and queue, and whose are the first to be forgotten.

use super::{List, Scope, Unique};

/// One scope's older ids.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub scope: Scope,
    pub list: List,
    pub count: u32,
    /// The second in which the share's latest id was sent.
    pub latest: u32,
    /// The scope has lost no id that was sent in this second or later.
    pub complete_from: u32,
}

impl Share {
    fn load(row: &Unique) -> Self {
        let [user, queue, first, last, count, latest, complete_from, ..] = *row;
        Self {
            scope: Scope { user, queue },
            list: List { first, last },
            count,
            latest,
            complete_from,
        }
    }
}

/// The shares, in the order of their scopes, so that each user's are together. The rows are taken from
/// those that the host lends for ids.
pub(super) struct Shares<'a> {
    rows: &'a mut [Unique],
    length: usize,
}

impl<'a> Shares<'a> {
    pub fn new(rows: &'a mut [Unique]) -> Self {
        Self { rows, length: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.length == self.rows.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Share> {
        self.rows[..self.length].iter().map(Share::load)
    }

    fn position(&self, scope: Scope) -> Result<usize, usize> {
        self.rows[..self.length].binary_search_by_key(&scope, |row| Share::load(row).scope)
    }

    pub fn find(&self, scope: Scope) -> Option<Share> {
        self.position(scope).ok().map(|at| Share::load(&self.rows[at]))
    }

    /// Replaces the share of the same scope, or adds this one to a table that is not full.
    pub fn put(&mut self, share: Share) {
        let at = self.position(share.scope).unwrap_or_else(|at| {
            self.rows[at..=self.length].rotate_right(1);
            self.length += 1;
            at
        });
        let Share { scope, list, count, latest, complete_from } = share;
        let words = [scope.user, scope.queue, list.first, list.last, count, latest, complete_from];
        self.rows[at][..words.len()].copy_from_slice(&words);
    }

    pub fn remove(&mut self, scope: Scope) {
        if let Ok(at) = self.position(scope) {
            self.rows[at..self.length].rotate_left(1);
            self.length -= 1;
        }
    }

    fn by_user(&self) -> impl Iterator<Item = &[Unique]> {
        let user = |row: &Unique| Share::load(row).scope.user;
        self.rows[..self.length].chunk_by(move |one, other| user(one) == user(other))
    }

    /// The share that gives up an id: the largest of the user who has most ids.
    pub fn largest(&self) -> Option<Share> {
        let total = |rows: &&[Unique]| rows.iter().map(|row| Share::load(row).count).sum::<u32>();
        let shares = self.by_user().max_by_key(total)?.iter().map(Share::load);
        shares.max_by_key(|share| share.count).filter(|share| share.count > 0)
    }

    /// The share that gives up its row: the longest unused of the user who has most shares.
    pub fn stalest(&self) -> Option<Share> {
        let shares = self.by_user().max_by_key(|rows| rows.len())?.iter().map(Share::load);
        shares.min_by_key(|share| (share.count > 0, share.latest))
    }
}
