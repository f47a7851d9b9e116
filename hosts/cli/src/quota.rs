//! Quotas and ledgers on the command line.

use postroad_client::{Account, Quota};
use postroad_core::units::{UnitError, parse_size};

use crate::show;

pub fn size(text: &str) -> Result<u64, UnitError> {
    if text.eq_ignore_ascii_case("none") { Ok(u64::MAX) } else { parse_size(text) }
}

pub fn describe(quota: &Quota) -> String {
    let limits: Vec<_> = [quota.bytes.map(show::size), quota.messages.map(show::messages)]
        .into_iter()
        .flatten()
        .collect();
    if limits.is_empty() {
        "none".to_owned()
    } else {
        format!("{}, then {}", limits.join(" or "), quota.overflow)
    }
}

pub fn ledger(account: &Account) -> String {
    let Account {
        accepted,
        delivered,
        queued,
        expired,
        dropped,
        purged,
        dead_lettered,
        in_doubt,
        lost,
        ..
    } = account;
    let lost = if *lost > 0 { format!(" + {lost} lost to damage") } else { String::new() };
    format!(
        "{accepted} accepted = {delivered} delivered + {queued} queued + {expired} expired + \
         {dropped} dropped + {purged} purged + {dead_lettered} dead-lettered + {in_doubt} in doubt{lost}"
    )
}
