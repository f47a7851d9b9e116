//! Unique sends: remembering an id in the same commit as its message, so that a repeat adds nothing.
//!
//! A transaction's ids are *claimed* until its fate is logged, and no other send may use them
//! meanwhile. The ring changes only with a record, so replaying the log rebuilds it exactly.

use serde::{Deserialize, Serialize};

use super::Tables;
use super::ring::{List, Scope, Sent};
use crate::store::{Snapshot, decode, section};
use crate::{Error, MessageId};
#[cfg(feature = "full")]
use {
    super::{Queues, SendOptions, Target},
    crate::checksum::{extend, mix},
    crate::store::OPERATION_BYTES,
    crate::{Argument, Limit},
};

/// What a unique send adds to the log, beside its message.
#[cfg(feature = "full")]
const RECORD_BYTES_MAX: usize = 64;

/// Variants are numbered by position. New ones go at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Record {
    /// Format version 1's `Sent`, which is only read.
    SentUndated {
        id: MessageId,
        checksum: u32,
    },
    /// Format version 1's `Claimed`, which is only read.
    ClaimedUndated {
        id: MessageId,
        checksum: u32,
        slot: u32,
        first: u64,
    },
    Sent(Sent),
    /// By the transaction in `slot` whose sends are numbered from `first`.
    Claimed {
        sent: Sent,
        slot: u32,
        first: u64,
    },
    /// Only in a checkpoint: the scope has lost ids, and none from this second on.
    Lost {
        scope: Scope,
        complete_from: u32,
    },
}

fn second_of(ms: u64) -> u32 {
    (ms / 1000).try_into().unwrap_or(u32::MAX)
}

/// A hash of a name, whatever its letter case. Stores hold it, so it cannot change.
#[cfg(feature = "full")]
fn hash_name(seed: u32, name: &str) -> u32 {
    let letters = name.chars().flat_map(char::to_lowercase);
    mix(letters.fold(seed, |hash, letter| mix(hash, letter.into())), 0)
}

#[cfg(feature = "full")]
fn hash_queue(target: Target) -> u32 {
    hash_name(hash_name(1, target.node), target.queue).max(1)
}

/// A hash of all that a sender can set but the body. Stores hold it, so it cannot change. The
/// order of headers does not count, since many clients keep them in a map that has none.
#[cfg(feature = "full")]
fn hash_properties(options: &SendOptions, lifetime: Option<u64>) -> u32 {
    let text = |hash: u32, text: &str| extend(mix(hash, text.len() as u32), text.as_bytes());
    let time = |hash: u32, ms: Option<u64>| {
        ms.map_or(mix(hash, 0), |ms| extend(mix(hash, 1), &ms.to_le_bytes()))
    };
    let given = options.attributes.copied().unwrap_or_default();
    let hash = mix(options.priority.level().into(), options.requests().into());
    let hash = [lifetime, options.time_to_reach_queue_ms].into_iter().fold(hash, time);
    let texts = [given.label, given.correlation_id, given.reply_to, given.notify];
    let headers = given.headers.iter().map(|(name, value)| mix(text(text(1, name), value), 0));
    mix(texts.into_iter().fold(hash, text), headers.fold(0, u32::wrapping_add)).max(1)
}

/// What tells one unique send from another, beside its options and its body.
#[cfg(feature = "full")]
pub(crate) struct Origin<'o> {
    pub user: &'o str,
    pub target: Result<Target<'o>, Error>,
    /// What a repeat's time to live is compared by.
    pub lifetime: Option<u64>,
}

impl Tables<'_> {
    pub fn seed_unique(&mut self, seed: u32) {
        self.full.unique.set_seed(seed);
    }

    /// Completes the ids after recovery, at the running time `now`.
    pub(super) fn date_unique(&mut self, now: u64) {
        self.full.unique.date_undated(second_of(now));
    }

    pub fn replay_unique(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        self.apply_unique(&decode(bytes)?)
    }

    fn apply_unique(&mut self, record: &Record) -> Result<(), Error> {
        let undated = |id, checksum| Sent { id, checksum, ..Sent::default() };
        match *record {
            Record::SentUndated { id, checksum } => {
                self.apply_unique(&Record::Sent(undated(id, checksum)))?
            }
            Record::ClaimedUndated { id, checksum, slot, first } => {
                self.apply_unique(&Record::Claimed { sent: undated(id, checksum), slot, first })?
            }
            Record::Lost { scope, complete_from } => {
                self.full.unique.note_loss(scope, complete_from)
            }
            Record::Sent(sent) => {
                let mut list = List::default();
                self.full.unique.add(sent, 0, &mut list);
                self.full.unique.keep(list);
            }
            Record::Claimed { sent, slot, first } => {
                let mut list = self.take_claims(slot, first)?;
                self.full.unique.add(sent, slot, &mut list);
                self.transaction(slot)?.claims = list;
            }
        }
        Ok(())
    }

    /// Those of an earlier transaction in the slot, whose end damage took, are let go.
    pub(super) fn take_claims(&mut self, slot: u32, first: u64) -> Result<List, Error> {
        let row = self.transaction(slot)?;
        let claims = core::mem::take(&mut row.claims);
        if core::mem::replace(&mut row.first_number, first) == first {
            return Ok(claims);
        }
        self.full.unique.release(claims);
        Ok(List::default())
    }

    pub(super) fn save_unique(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        for (scope, complete_from) in self.full.unique.losses() {
            snapshot.put(section::UNIQUE, &Record::Lost { scope, complete_from })?;
        }
        let mut sends = self.full.unique.remembered();
        sends.try_for_each(|sent| snapshot.put(section::UNIQUE, &Record::Sent(sent)))
    }

    pub(super) fn save_claims(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        for row in self.full.transactions.iter() {
            for sent in self.full.unique.sends(row.claims) {
                let record = Record::Claimed { sent, slot: row.slot, first: row.first_number };
                snapshot.put(section::UNIQUE, &record)?;
            }
        }
        Ok(())
    }
}

#[cfg(feature = "full")]
impl Queues<'_> {
    pub fn has_sent(&self, id: MessageId) -> bool {
        self.tables.full.unique.find(id).is_some_and(|(_, owner)| owner == 0)
    }

    /// How far back every id is remembered, for one queue or for all. `None` if none was forgotten.
    pub fn unique_reach_ms(&self, target: Option<Target>) -> Option<u64> {
        let queue = target.map(hash_queue);
        let applies = |scope: Scope| queue.is_none_or(|it| scope.queue == it || scope.queue == 0);
        let losses = self.tables.full.unique.losses().filter(|loss| applies(loss.0));
        let complete_from = losses.map(|loss| loss.1).max()?;
        Some(self.now.saturating_sub(u64::from(complete_from) * 1000))
    }

    /// The record to stage with a unique send, or `None` for a repeat, which is then dealt with.
    pub fn check_unique(
        &mut self,
        origin: Origin,
        options: &SendOptions,
        body: &[u8],
    ) -> Result<Option<Record>, Error> {
        let id =
            options.id.filter(|_| !options.express).ok_or(Error::Invalid(Argument::UniqueSend))?;
        let checksum = extend(body.len() as u32, body);
        let properties = hash_properties(options, origin.lifetime);
        let within = options.transaction.map(|it| self.open_row(it)).transpose()?;
        let Some((earlier, owner)) = self.tables.full.unique.find(id) else {
            if !self.tables.full.unique.has_room() {
                return Err(if self.is_aborting() {
                    Error::Busy
                } else {
                    Error::Limit(Limit::Unique)
                });
            }
            self.store.reserve(OPERATION_BYTES + RECORD_BYTES_MAX)?;
            let scope =
                Scope { user: hash_name(1, origin.user), queue: hash_queue(origin.target?) };
            let sent = Sent { id, checksum, properties, scope, second: second_of(self.now) };
            return Ok(Some(within.map_or(Record::Sent(sent), |row| Record::Claimed {
                sent,
                slot: row.slot,
                first: row.first_number,
            })));
        };
        if owner != 0 && within.is_none_or(|row| row.slot != owner) {
            return Err(if self.is_aborting() { Error::Busy } else { Error::InTransaction });
        }
        if checksum != earlier.checksum || ![0, properties].contains(&earlier.properties) {
            return Err(Error::IdReused);
        }
        // Otherwise the producer's next send would be out of sequence.
        if let Some(sequence) = options.sequence.filter(|_| within.is_none()) {
            self.store.reserve(OPERATION_BYTES)?;
            self.produced(sequence, false);
        }
        self.store.disk.healthy().map(|()| None)
    }

    /// Stages what [`check_unique`](Self::check_unique) gave, and reserved room for.
    pub fn stage_unique(&mut self, record: &Record) -> Result<(), Error> {
        self.tables.apply_unique(record)?;
        self.store.log(section::UNIQUE, record);
        Ok(())
    }
}
