//! The text of an `Lqs` file: writing it, and reading it back.

use core::fmt::{self, Display, Write};

use super::catalogue::{Definition, LABEL_BYTES_MAX};
use super::policy::Policy;
use crate::units::{parse_duration, parse_size};
use crate::{Address, QueueName, TextFault};

/// Room for any comments that a person is likely to add.
pub(super) const FILE_BYTES_MAX: usize = 8 * 1024;

fn path(policy: &Policy) -> &'static str {
    if policy.guid.is_some() { "\\" } else { "\\private$\\" }
}

/// A line, counted from one, and what is wrong with it.
pub(super) type Fault = (u16, TextFault);

/// What a file says, on top of what it leaves out.
pub(super) struct Settings<'b> {
    pub name: Option<QueueName>,
    pub name_line: u16,
    pub definition: Definition<'b>,
    pub policy: Policy,
}

type Setter = for<'b> fn(&mut Settings<'b>, &'b str) -> Result<(), TextFault>;

const KEYS: [(&str, Setter); 14] = [
    ("QueueName", |it, value| name(value).map(|name| it.name = Some(name))),
    ("Label", |it, value| label(it, value)),
    ("Type", |it, value| {
        let value = if value == it.policy.queue_type.as_str() { value } else { unquoted(value) };
        value.try_into().map(|text| it.policy.queue_type = text).map_err(|_| TextFault::Type)
    }),
    ("Quota", |it, value| size(value).map(|bytes| it.definition.quota_bytes = bytes)),
    ("QuotaMessages", |it, value| count(value).map(|count| it.policy.quota_messages = count)),
    ("Overflow", |it, value| value.parse().map(|overflow| it.policy.overflow = overflow)),
    ("Journal", |it, value| switch(value).map(|on| it.policy.journal = on)),
    ("JournalQuota", |it, value| size(value).map(|bytes| it.policy.journal_quota.bytes = bytes)),
    ("JournalQuotaMessages", |it, value| {
        count(value).map(|count| it.policy.journal_quota.messages = count)
    }),
    ("JournalOverflow", |it, value| {
        value.parse().map(|overflow| it.policy.journal_quota.overflow = overflow)
    }),
    ("MaxDeliveries", |it, value| count(value).map(|count| it.policy.deliveries_max = count)),
    ("RetryDelay", |it, value| delay(value).map(|ms| it.policy.retry_delay_ms = ms)),
    ("ExpireAtRestart", |it, value| switch(value).map(|on| it.definition.expire_at_restart = on)),
    ("Revision", |it, value| {
        value.parse().map(|it_is| it.policy.revision = it_is).map_err(|_| TextFault::Count)
    }),
];

fn name(value: &str) -> Result<QueueName, TextFault> {
    let address = value.strip_prefix('\\').unwrap_or(value).parse::<Address>().ok();
    let local = address.filter(|it| it.node().is_none() && !it.journal && it.queue.is_ordinary());
    local.map(|address| address.queue).ok_or(TextFault::Name)
}

fn label<'b>(settings: &mut Settings<'b>, value: &'b str) -> Result<(), TextFault> {
    if value.len() > LABEL_BYTES_MAX || value.bytes().any(|byte| byte.is_ascii_control()) {
        return Err(TextFault::Label);
    }
    // A file cannot show the spaces around a label, so they are not a difference.
    if value != settings.definition.label.trim() {
        settings.definition.label = unquoted(value);
    }
    Ok(())
}

fn unquoted(value: &str) -> &str {
    value.strip_prefix('"').and_then(|value| value.strip_suffix('"')).unwrap_or(value)
}

fn unless_none(value: &str) -> Option<&str> {
    Some(value).filter(|value| !value.eq_ignore_ascii_case("none"))
}

fn size(value: &str) -> Result<Option<u64>, TextFault> {
    unless_none(value).map(|value| parse_size(value).map_err(|_| TextFault::Size)).transpose()
}

fn count<T: TryFrom<u64>>(value: &str) -> Result<Option<T>, TextFault> {
    let parse = |value: &str| value.parse().ok().filter(|count: &u64| *count > 0)?.try_into().ok();
    unless_none(value).map(|value| parse(value).ok_or(TextFault::Count)).transpose()
}

fn delay(value: &str) -> Result<u64, TextFault> {
    parse_duration(value).map(|delay| delay.as_millis() as u64).map_err(|_| TextFault::Duration)
}

fn switch(value: &str) -> Result<bool, TextFault> {
    let is_one_of = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(value));
    let on = is_one_of(["true", "yes", "1", "01"]);
    if on || is_one_of(["false", "no", "0", "00"]) { Ok(on) } else { Err(TextFault::Switch) }
}

/// Checks that a file's bytes are UTF-8 with no NUL, and are not blank.
pub(super) fn text(bytes: &[u8]) -> Result<&str, Fault> {
    // A power cut can leave a file full of zeros.
    if bytes.iter().all(|byte| *byte == 0 || byte.is_ascii_whitespace()) {
        return Err((1, TextFault::Missing));
    }
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let text = valid.split('\0').next().unwrap_or(valid);
    if text.len() < bytes.len() {
        return Err((lines(text).count() as u16, TextFault::Encoding));
    }
    Ok(text)
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(if text.contains('\n') || !text.contains('\r') { '\n' } else { '\r' })
}

/// Applies each line to `settings`.
pub(super) fn parse<'b>(text: &'b str, settings: &mut Settings<'b>) -> Result<(), Fault> {
    let mut given = [false; KEYS.len()];
    for (line, number) in lines(text).map(str::trim).zip(1..) {
        if line.is_empty()
            || line.starts_with([';', '#'])
            || line.eq_ignore_ascii_case("[Properties]")
        {
            continue;
        }
        let (key, value) = line.split_once('=').ok_or((number, TextFault::Syntax))?;
        let at = KEYS.iter().position(|(known, _)| known.eq_ignore_ascii_case(key.trim_end()));
        let at = at.ok_or((number, TextFault::UnknownKey))?;
        if core::mem::replace(&mut given[at], true) {
            return Err((number, TextFault::Repeated));
        }
        let ((key, set), value) = (KEYS[at], value.trim());
        // A label can hold anything, and a name can hold '#'. Elsewhere it starts a comment.
        let value = match key {
            "Label" | "Type" => value,
            "QueueName"
                if value.strip_prefix(path(&settings.policy)) == Some(settings.definition.name) =>
            {
                value
            }
            _ => unquoted(value.split([';', '#']).next().unwrap_or(value).trim_end()),
        };
        set(settings, value).map_err(|fault| (number, fault))?;
        if key == "QueueName" {
            settings.name_line = number;
        }
    }
    Ok(())
}

struct OrNone<T>(Option<T>);

impl<T: Display> Display for OrNone<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(out),
            None => out.write_str("none"),
        }
    }
}

pub(super) fn write(out: &mut impl Write, definition: &Definition, policy: &Policy) -> fmt::Result {
    let journal = policy.journal_quota;
    let values: [&dyn Display; KEYS.len()] = [
        &format_args!("{}{}", path(policy), definition.name),
        &definition.label,
        &policy.queue_type.as_str(),
        &OrNone(definition.quota_bytes),
        &OrNone(policy.quota_messages),
        &policy.overflow,
        &policy.journal,
        &OrNone(journal.bytes),
        &OrNone(journal.messages),
        &journal.overflow,
        &OrNone(policy.deliveries_max),
        &format_args!("{}ms", policy.retry_delay_ms),
        &definition.expire_at_restart,
        &policy.revision,
    ];
    writeln!(
        out,
        "; Edit this while the node is stopped, and leave QueueName and Revision as they are."
    )?;
    writeln!(out, "[Properties]")?;
    KEYS.iter().zip(values).try_for_each(|((key, _), value)| writeln!(out, "{key}={value}"))
}
