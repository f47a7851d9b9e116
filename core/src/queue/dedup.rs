//! Unique sends: remembering an id in the same commit as its message, so that a repeat adds nothing.
//!
//! # Invariants
//!
//! - A transaction's ids are *claimed* until its end is logged, and no other send may use them.
//! - The ring of ids changes only with a record, so replaying the log rebuilds it exactly.

use core::mem;

use super::ring::{List, Ring, Unique};
use super::transactions::OpenTransaction;
use super::{MessageId, Queues, SendOptions, Transactions};
use crate::checksum::{extend, mix};
use crate::format::queue::{DedupRecord, Scope, UniqueSend};
use crate::name::Target;
use crate::store::{OPERATION_BYTES, Snapshot, Store};
use crate::{Argument, Error, Limit};

/// What a unique send adds to the log, beside its message.
const RECORD_BYTES_MAX: usize = 88;
/// The owner of an id that no transaction has claimed.
const NO_OWNER: u32 = 0;

fn second_of(ms: u64) -> u32 {
    (ms / 1000).try_into().unwrap_or(u32::MAX)
}

/// A hash of a name, whatever its letter case. Stores hold the hash, so it cannot change.
fn hash_name(seed: u32, name: &str) -> u32 {
    let letters = name.chars().flat_map(char::to_lowercase);
    mix(letters.fold(seed, |hash, letter| mix(hash, letter.into())), 0)
}

fn hash_queue(target: Target) -> u32 {
    hash_name(hash_name(1, target.node), target.queue).max(1)
}

/// A hash of all that a sender can set but the body. Stores hold the hash, so it cannot change. The
/// order of headers does not count, since many clients keep them in a map that has none.
fn hash_properties(options: &SendOptions, lifetime: Option<u64>) -> u32 {
    let text = |hash: u32, text: &str| extend(mix(hash, text.len() as u32), text.as_bytes());
    let time = |hash: u32, ms: Option<u64>| {
        ms.map_or(mix(hash, 0), |ms| extend(mix(hash, 1), &ms.to_le_bytes()))
    };
    let given = options.attributes.copied().unwrap_or_default();
    let hash = mix(options.priority.level().into(), options.requests().0.into());
    let hash = [lifetime, options.time_to_reach_queue_ms].into_iter().fold(hash, time);
    let texts = [given.label, given.correlation_id, given.reply_to, given.notify];
    let headers = given.headers.iter().map(|(name, value)| mix(text(text(1, name), value), 0));
    mix(texts.into_iter().fold(hash, text), headers.fold(0, u32::wrapping_add)).max(1)
}

/// What tells one unique send from another, beside its options and its body.
pub(crate) struct Origin<'o> {
    pub user: &'o str,
    /// The queue, which must be valid only if the send is not a repeat.
    pub target: Result<Target<'o>, Error>,
    /// What a repeat's time to live is compared by.
    pub lifetime: Option<u64>,
    /// The earlier send with this id may have been lost in a restore, so this is no repeat.
    pub is_void: bool,
}

/// The ids of the latest unique sends.
pub(crate) struct Dedup<'a> {
    ring: Ring<'a>,
}

impl<'a> Dedup<'a> {
    pub fn new(rows: &'a mut [Unique]) -> Self {
        Self { ring: Ring::new(rows) }
    }

    /// Sets the seed of the hash table, before recovery adds any id.
    pub fn set_seed(&mut self, seed: u32) {
        self.ring.set_seed(seed);
    }

    /// Gives the ids that format version 1 stored the running time `now`.
    pub(super) fn date_undated(&mut self, now: u64) {
        self.ring.date_undated(second_of(now));
    }

    pub fn has_sent(&self, id: MessageId) -> bool {
        self.ring.find(id).is_some_and(|(_, owner)| owner == NO_OWNER)
    }

    /// Whether the id was sent, and may have been so before this running time.
    pub fn was_sent_before(&self, id: MessageId, time: u64) -> bool {
        let is_earlier = |sent: UniqueSend| u64::from(sent.second) * 1000 < time;
        self.ring.find(id).is_some_and(|(sent, owner)| owner == NO_OWNER && is_earlier(sent))
    }

    /// How far back every id is remembered, for one queue or for all. `None` if none was forgotten.
    pub fn reach_ms(&self, target: Option<Target>, now: u64) -> Option<u64> {
        let queue = target.map(hash_queue);
        let applies =
            |scope: &Scope| scope.queue == 0 || queue.is_none_or(|queue| scope.queue == queue);
        let losses = self.ring.losses().filter(|(scope, _)| applies(scope));
        let complete_from = losses.map(|(_, complete_from)| complete_from).max()?;
        Some(now.saturating_sub(u64::from(complete_from) * 1000))
    }

    pub(super) fn apply(
        &mut self,
        record: &DedupRecord,
        transactions: &mut Transactions,
    ) -> Result<(), Error> {
        let undated = |id, checksum| UniqueSend { id, checksum, ..UniqueSend::default() };
        match *record {
            DedupRecord::Sent(sent) => self.remember(sent),
            DedupRecord::SentUndated { id, checksum } => self.remember(undated(id, checksum)),
            DedupRecord::Claimed { sent, slot, first } => {
                self.claim(sent, transactions.row_mut(slot)?, first);
            }
            DedupRecord::ClaimedUndated { id, checksum, slot, first } => {
                self.claim(undated(id, checksum), transactions.row_mut(slot)?, first);
            }
            DedupRecord::Lost { scope, complete_from } => self.ring.note_loss(scope, complete_from),
            DedupRecord::Voided { id } => self.ring.void(id),
        }
        Ok(())
    }

    fn remember(&mut self, sent: UniqueSend) {
        let mut list = List::default();
        self.ring.add(sent, NO_OWNER, &mut list);
        self.ring.keep(list);
    }

    fn claim(&mut self, sent: UniqueSend, transaction: &mut OpenTransaction, first: u64) {
        self.release_stale_claims(transaction, first);
        self.ring.add(sent, transaction.slot.0, &mut transaction.claims);
    }

    /// Remembers the ids that a transaction has claimed, now that it commits.
    pub(super) fn commit_claims(&mut self, transaction: &mut OpenTransaction, first: u64) {
        self.release_stale_claims(transaction, first);
        self.ring.keep(mem::take(&mut transaction.claims));
    }

    /// Lets go of the claims of an earlier transaction in the same slot, whose end damage took.
    /// `first` is the number of the first send of the present one.
    fn release_stale_claims(&mut self, transaction: &mut OpenTransaction, first: u64) {
        if mem::replace(&mut transaction.first_number, first) != first {
            self.release(mem::take(&mut transaction.claims));
        }
    }

    pub(super) fn release(&mut self, claims: List) {
        self.ring.release(claims);
    }

    pub(super) fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        for (scope, complete_from) in self.ring.losses() {
            snapshot.put(&DedupRecord::Lost { scope, complete_from })?;
        }
        self.ring.remembered().try_for_each(|sent| snapshot.put(&DedupRecord::Sent(sent)))
    }

    pub(super) fn save_claims(
        &self,
        transaction: &OpenTransaction,
        snapshot: &mut Snapshot,
    ) -> Result<(), Error> {
        let OpenTransaction { slot, first_number: first, claims, .. } = *transaction;
        let mut claimed = self.ring.sends(claims);
        claimed.try_for_each(|sent| snapshot.put(&DedupRecord::Claimed { sent, slot, first }))
    }
}

/// The record to stage with a unique send, or `None` for a repeat, which is then dealt with.
pub(crate) fn check(
    queues: &mut Queues,
    store: &mut Store,
    origin: Origin,
    options: &SendOptions,
    body: &[u8],
) -> Result<Option<DedupRecord>, Error> {
    let (transactions, dedup) = queues.optional.transaction_parts()?;
    let (Some(id), false) = (options.id, options.express) else {
        return Err(Error::Invalid(Argument::UniqueSend));
    };
    let checksum = extend(body.len() as u32, body);
    let properties = hash_properties(options, origin.lifetime);
    let within = options.transaction.map(|open| transactions.open_row(open)).transpose()?;
    let found = dedup.ring.find(id);
    let is_void = origin.is_void && found.is_some_and(|(earlier, _)| earlier.checksum == checksum);
    let (Some((earlier, owner)), false) = (found, is_void) else {
        if !dedup.ring.has_room() {
            return Err(queues.optional.unless_aborting(Error::Limit(Limit::Unique)));
        }
        store.reserve(OPERATION_BYTES + RECORD_BYTES_MAX)?;
        let scope = Scope { user: hash_name(1, origin.user), queue: hash_queue(origin.target?) };
        // A send that replaces a void one must not itself look void.
        let second = second_of(queues.now).saturating_add(is_void.into());
        let sent = UniqueSend { id, checksum, properties, scope, second };
        return Ok(Some(match within {
            Some(row) => DedupRecord::Claimed { sent, slot: row.slot, first: row.first_number },
            None => DedupRecord::Sent(sent),
        }));
    };
    if owner != NO_OWNER && within.is_none_or(|row| row.slot.0 != owner) {
        return Err(queues.optional.unless_aborting(Error::InTransaction));
    }
    // Format version 1 kept no hash of the properties.
    if checksum != earlier.checksum || earlier.properties != 0 && earlier.properties != properties {
        return Err(Error::IdReused);
    }
    // A repeat uses up its number, or the producer's next send would be out of sequence.
    if let (Some(sequence), None) = (options.sequence, within) {
        store.reserve(OPERATION_BYTES)?;
        queues.producers.note_sent(store, sequence, false);
    }
    store.healthy()?;
    Ok(None)
}

/// Stages the record that [`check`] gave, and reserved room for.
pub(crate) fn stage(
    queues: &mut Queues,
    store: &mut Store,
    record: &DedupRecord,
) -> Result<(), Error> {
    let (transactions, dedup) = queues.optional.transaction_parts()?;
    if let DedupRecord::Sent(sent) | DedupRecord::Claimed { sent, .. } = record
        && dedup.ring.find(sent.id).is_some()
    {
        // No two sends hold one id.
        dedup.ring.void(sent.id);
        store.log(&DedupRecord::Voided { id: sent.id });
    }
    dedup.apply(record, transactions)?;
    store.log(record);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::queue::TransactionRecord;
    use crate::ids::TransactionSlot;
    use crate::testing::rows;

    #[test]
    fn a_claim_counts_once_its_own_transaction_commits_and_not_when_a_later_one_does() {
        let mut dedup = Dedup::new(rows(8));
        let mut transactions = Transactions::new(rows(1), &mut []);
        let slot = TransactionSlot(1);
        let id = |serial| MessageId::new(1, serial);
        // Damage has taken the end of the transaction that made the first claim.
        for (serial, first) in [(1, 1), (2, 5)] {
            let sent = UniqueSend { id: id(serial), ..UniqueSend::default() };
            dedup.apply(&DedupRecord::Claimed { sent, slot, first }, &mut transactions).unwrap();
        }
        assert!(!dedup.has_sent(id(2)));

        let committed = TransactionRecord::Committed { slot, first: 5, end: 6 };
        transactions.apply(&committed, &mut dedup).unwrap();
        assert!(dedup.has_sent(id(2)) && !dedup.has_sent(id(1)));
    }
}
