//! The ids of the latest unique sends: lists of rows, and a hash table over them.
//!
//! Two thirds of the rows hold the *recent* ids, which are the latest whoever sent them. An id that
//! leaves those joins the *share* of its user and queue, and only the largest share ever loses one.
//! So a busy sender always has the two thirds, and cannot push out a quiet sender's ids.
//!
//! Rows are taken into use one at a time, and each brings one bucket (linear hashing). So nothing
//! is cleared at a mount, and memory that is never needed is never touched.

mod shares;

use crate::MessageId;
use crate::checksum::mix;
use crate::format::queue::{Scope, UniqueSend};
use shares::{Share, Shares};

/// Room for the id of one unique send. It is plain words, so that it can be allocated as zeros.
pub type Unique = [u32; 13];

// The positions of the words of a row. The first four are the id.
const CHECKSUM: usize = 4;
/// The slot of the transaction that has yet to commit the send, or zero.
const OWNER: usize = 5;
/// The next row of the same list.
const NEXT: usize = 6;
/// The next row of the same bucket.
const CHAIN: usize = 7;
/// The first row of the bucket that has this row's number.
const BUCKET: usize = 8;
const PROPERTIES: usize = 9;
const USER: usize = 10;
const QUEUE: usize = 11;
const SECOND: usize = 12;
const NONE: u32 = u32::MAX;
/// One row in this many describes a share. A ring with fewer keeps only recent ids.
const ROWS_PER_SHARE: usize = 32;

/// Rows, oldest first.
#[derive(Clone, Copy)]
pub(super) struct List {
    first: u32,
    last: u32,
}

impl Default for List {
    fn default() -> Self {
        Self { first: NONE, last: NONE }
    }
}

/// Each row in use is recent, in a share, free, or in the list of one transaction.
pub(crate) struct Ring<'a> {
    rows: &'a mut [Unique],
    used: u32,
    recent: List,
    /// How many rows are recent or a transaction's, and how many may be.
    current: usize,
    current_max: usize,
    shares: Shares<'a>,
    /// Beside what each share records, no id has been lost that was sent in this second or later.
    complete_from: u32,
    free: List,
    /// Drawn at each mount, so that no sender can choose ids that share a bucket.
    seed: u32,
}

fn words(id: MessageId) -> [u32; 4] {
    [id.epoch as u32, (id.epoch >> 32) as u32, id.serial as u32, (id.serial >> 32) as u32]
}

fn read(row: &Unique) -> UniqueSend {
    let whole = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
    UniqueSend {
        id: MessageId::new(whole(row[0], row[1]), whole(row[2], row[3])),
        checksum: row[CHECKSUM],
        properties: row[PROPERTIES],
        scope: Scope { user: row[USER], queue: row[QUEUE] },
        second: row[SECOND],
    }
}

impl<'a> Ring<'a> {
    pub fn new(rows: &'a mut [Unique]) -> Self {
        let total = rows.len();
        let (shares, rows) = rows.split_at_mut(total / ROWS_PER_SHARE);
        Self {
            rows,
            used: 0,
            recent: List::default(),
            current: 0,
            current_max: if shares.is_empty() { total } else { total - total / 3 },
            shares: Shares::new(shares),
            complete_from: 0,
            free: List::default(),
            seed: 0,
        }
    }

    /// Sets the seed of the hash, while the ring is still empty.
    pub fn set_seed(&mut self, seed: u32) {
        self.seed = seed;
    }

    /// The send with this id, and its owner.
    pub fn find(&self, id: MessageId) -> Option<(UniqueSend, u32)> {
        let key = words(id);
        let first = self.rows[..self.used as usize].get(self.bucket(&key))?[BUCKET];
        let row = self.follow(first, CHAIN).find(|row| row[..CHECKSUM] == key)?;
        Some((read(row), row[OWNER]))
    }

    /// Makes an id one that is not remembered. Its row stays in its list, under the id's complement.
    pub(super) fn void(&mut self, id: MessageId) {
        let key = words(id);
        let Some(row) = self.rows[..self.used as usize].get(self.bucket(&key)) else { return };
        let mut at = row[BUCKET];
        while self.rows.get(at as usize).is_some_and(|row| row[..CHECKSUM] != key) {
            at = self.rows[at as usize][CHAIN];
        }
        if at != NONE {
            self.unchain(at);
            self.rows[at as usize][..CHECKSUM].copy_from_slice(&key.map(|word| !word));
            self.chain(at);
        }
    }

    /// Whether transactions leave any room for a recent id.
    pub fn has_room(&self) -> bool {
        self.current < self.current_max || self.recent.first != NONE
    }

    /// Adds a send to a list of its owner's, forgetting another if need be.
    pub(super) fn add(&mut self, sent: UniqueSend, owner: u32, list: &mut List) {
        if self.current >= self.current_max {
            self.retire_oldest();
        }
        let Some(at) = self.take_row() else { return };
        self.current += 1;
        let key = words(sent.id);
        let row = &mut self.rows[at as usize];
        row[..CHECKSUM].copy_from_slice(&key);
        row[CHECKSUM] = sent.checksum;
        row[PROPERTIES] = sent.properties;
        row[USER] = sent.scope.user;
        row[QUEUE] = sent.scope.queue;
        row[SECOND] = sent.second;
        row[OWNER] = owner;
        row[NEXT] = NONE;
        self.chain(at);
        *list = self.join(*list, List { first: at, last: at });
    }

    /// Makes a list the latest that is remembered.
    pub(super) fn keep(&mut self, list: List) {
        let mut at = list.first;
        while let Some(row) = self.rows.get_mut(at as usize) {
            row[OWNER] = 0;
            at = row[NEXT];
        }
        self.recent = self.join(self.recent, list);
    }

    /// Forgets a transaction's list.
    pub(super) fn release(&mut self, list: List) {
        self.current -= self.free_all(list);
    }

    /// Frees the rows of a list, and returns how many there were.
    fn free_all(&mut self, list: List) -> usize {
        let mut at = list.first;
        let mut count = 0;
        while at != NONE {
            self.unchain(at);
            at = self.rows[at as usize][NEXT];
            count += 1;
        }
        self.free = self.join(self.free, list);
        count
    }

    /// The sends that are remembered, in an order that rebuilds the ring if they are added again.
    pub(super) fn remembered(&self) -> impl Iterator<Item = UniqueSend> {
        let lists = self.shares.iter().map(|share| share.list).chain([self.recent]);
        lists.flat_map(|list| self.sends(list))
    }

    pub(super) fn sends(&self, list: List) -> impl Iterator<Item = UniqueSend> {
        self.follow(list.first, NEXT).map(read)
    }

    /// Each scope that has lost ids, and the second from which it has lost none. The default scope
    /// stands for any.
    pub(super) fn losses(&self) -> impl Iterator<Item = (Scope, u32)> {
        let shares = self.shares.iter().map(|share| (share.scope, share.complete_from));
        shares.chain([(Scope::default(), self.complete_from)]).filter(|loss| loss.1 > 0)
    }

    /// Restores one of the [`losses`](Self::losses).
    pub(super) fn note_loss(&mut self, scope: Scope, complete_from: u32) {
        let share = if scope == Scope::default() { None } else { self.share(scope) };
        match share {
            Some(share) => self.shares.put(Share { complete_from, ..share }),
            None => self.complete_from = self.complete_from.max(complete_from),
        }
    }

    /// Gives the ids of format version 1, which has no times, the latest that they can have.
    pub(super) fn date_undated(&mut self, second: u32) {
        let mut undated = 0;
        for row in &mut self.rows[..self.used as usize] {
            if row[PROPERTIES] == 0 && row[SECOND] == 0 {
                row[SECOND] = second.max(1);
                undated += 1;
            }
        }
        // A full ring may have lost some already.
        if undated >= self.current_max.max(1) {
            self.note_loss(Scope::default(), second.saturating_add(1));
        }
    }

    /// A scope's share, or an empty one for which there is now room.
    fn share(&mut self, scope: Scope) -> Option<Share> {
        if let Some(share) = self.shares.find(scope) {
            return Some(share);
        }
        if self.shares.is_full() {
            let stalest = self.shares.stalest()?;
            self.shares.remove(stalest.scope);
            let lost = self.free_all(stalest.list) > 0;
            let from = if lost { stalest.latest.saturating_add(1) } else { 0 };
            self.complete_from = self.complete_from.max(stalest.complete_from).max(from);
        }
        Some(Share { scope, list: List::default(), count: 0, latest: 0, complete_from: 0 })
    }

    /// Takes the first row off a list that has one, as a list by itself.
    fn pop(rows: &mut [Unique], list: &mut List) -> Option<(List, UniqueSend)> {
        let at = list.first;
        let row = rows.get_mut(at as usize)?;
        list.first = core::mem::replace(&mut row[NEXT], NONE);
        Some((List { first: at, last: at }, read(row)))
    }

    /// Moves the oldest of the recent ids to its share.
    fn retire_oldest(&mut self) {
        let Some((oldest, sent)) = Self::pop(self.rows, &mut self.recent) else { return };
        self.current -= 1;
        let Some(mut share) = self.share(sent.scope) else {
            self.free_all(oldest);
            return self.note_loss(Scope::default(), sent.second.saturating_add(1));
        };
        share.list = self.join(share.list, oldest);
        share.count += 1;
        share.latest = share.latest.max(sent.second);
        self.shares.put(share);
    }

    fn follow(&self, first: u32, word: usize) -> impl Iterator<Item = &Unique> {
        let row = |at: u32| self.rows.get(at as usize);
        core::iter::successors(row(first), move |previous| row(previous[word]))
    }

    fn join(&mut self, front: List, back: List) -> List {
        if front.first == NONE || back.first == NONE {
            return if front.first == NONE { back } else { front };
        }
        self.rows[front.last as usize][NEXT] = back.first;
        List { first: front.first, last: back.last }
    }

    fn take_row(&mut self) -> Option<u32> {
        if let Some(row) = self.rows.get(self.free.first as usize) {
            return Some(core::mem::replace(&mut self.free.first, row[NEXT]));
        }
        if (self.used as usize) < self.rows.len() {
            return Some(self.grow());
        }
        let mut share = self.shares.largest()?;
        let (oldest, sent) = Self::pop(self.rows, &mut share.list)?;
        share.count -= 1;
        share.complete_from = share.complete_from.max(sent.second.saturating_add(1));
        self.shares.put(share);
        self.unchain(oldest.first);
        Some(oldest.first)
    }

    /// Takes a new row into use, and shares out one older bucket with the new one.
    fn grow(&mut self) -> u32 {
        let new = self.used;
        self.rows[new as usize][BUCKET] = NONE;
        self.used += 1;
        let older = new.checked_ilog2().map_or(0, |top| new - (1 << top));
        let mut at = core::mem::replace(&mut self.rows[older as usize][BUCKET], NONE);
        while at != NONE {
            let next = self.rows[at as usize][CHAIN];
            self.chain(at);
            at = next;
        }
        new
    }

    /// The bucket of the id at the start of `words`.
    fn bucket(&self, words: &[u32]) -> usize {
        let hash = words[..CHECKSUM].iter().fold(self.seed, |hash, word| mix(hash, *word));
        let mask = self.used.next_power_of_two() - 1;
        (if hash & mask < self.used { hash & mask } else { hash & mask >> 1 }) as usize
    }

    fn chain(&mut self, at: u32) {
        let bucket = self.bucket(&self.rows[at as usize]);
        self.rows[at as usize][CHAIN] = core::mem::replace(&mut self.rows[bucket][BUCKET], at);
    }

    fn unchain(&mut self, at: u32) {
        let mut row = self.bucket(&self.rows[at as usize]);
        let mut word = BUCKET;
        while self.rows[row][word] != at {
            row = self.rows[row][word] as usize;
            word = CHAIN;
        }
        self.rows[row][word] = self.rows[at as usize][CHAIN];
    }
}

#[cfg(test)]
mod tests {
    use super::{BUCKET, CHAIN, List, MessageId, Ring, Scope, UniqueSend};

    fn sent(number: u32) -> UniqueSend {
        UniqueSend {
            id: MessageId::new(1, number.into()),
            checksum: number,
            ..UniqueSend::default()
        }
    }

    fn found(ring: &Ring, number: u32) -> Option<(u32, u32)> {
        ring.find(sent(number).id).map(|(sent, owner)| (sent.checksum, owner))
    }

    fn send(ring: &mut Ring, number: u32, user: u32, queue: u32) {
        let mut list = List::default();
        let scope = Scope { user, queue };
        ring.add(UniqueSend { scope, second: number, ..sent(number) }, 0, &mut list);
        ring.keep(list);
    }

    #[test]
    fn finds_just_the_latest_in_short_chains_whatever_its_memory_held() {
        // Of these, 32 are for shares.
        let mut rows = [[7; 13]; 1032];
        let mut ring = Ring::new(&mut rows);
        for number in 0..3000 {
            assert_eq!(found(&ring, number), None);
            let mut list = List::default();
            ring.add(sent(number), 1, &mut list);
            assert_eq!(found(&ring, number), Some((number, 1)));
            if number % 2 == 0 { ring.release(list) } else { ring.keep(list) }
        }
        for number in 0..3000 {
            let is_kept = number % 2 == 1 && number > 1000;
            assert_eq!(found(&ring, number), is_kept.then_some((number, 0)));
        }
        assert!(ring.remembered().map(|sent| sent.checksum).eq((1001..3000).step_by(2)));
        assert!(ring.rows.iter().all(|row| ring.follow(row[BUCKET], CHAIN).count() <= 10));
    }

    #[test]
    fn touches_only_the_rows_that_it_needs() {
        let mut rows = [[7; 13]; 100];
        let mut ring = Ring::new(&mut rows);
        (0..10).for_each(|number| ring.add(sent(number), 1, &mut List::default()));
        assert_eq!(rows.iter().filter(|row| **row == [7; 13]).count(), 90);
    }

    #[test]
    fn a_user_with_ever_more_queues_displaces_only_its_own_and_keeps_the_recent() {
        let mut rows = [[7; 13]; 300];
        let mut ring = Ring::new(&mut rows);
        (0..40).for_each(|number| send(&mut ring, number, 1, 1));
        for (numbers, queues) in [(40..2000, 5), (2000..4000, 1000)] {
            numbers.clone().for_each(|number| send(&mut ring, number, 2, number % queues));
            let mut kept = (0..40).chain(numbers.end - 200..numbers.end);
            assert!(kept.all(|number| found(&ring, number).is_some()));
            let complete_from = ring.losses().map(|loss| loss.1).max().unwrap();
            assert_eq!(found(&ring, complete_from - 1), None);
            assert!((complete_from..numbers.end).all(|number| found(&ring, number).is_some()));
        }
    }
}
