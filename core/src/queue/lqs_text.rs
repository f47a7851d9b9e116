//! The INI text of an `Lqs` file: writing it, and reading it back.

use core::fmt::{self, Display, Formatter, Write};

use super::settings::{Field, KEYS, NAME_KEY, Settings, is_label};
use crate::units::{parse_duration, parse_size};
use crate::{Address, QueueName, TextFault};

/// What is wrong with a file, and on which line, counted from one.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct LineFault {
    pub line: u16,
    pub fault: TextFault,
}

impl LineFault {
    pub fn of_file(fault: TextFault) -> Self {
        Self { line: 1, fault }
    }
}

/// The name that a file gives its queue.
pub(super) struct Named {
    pub name: QueueName,
    pub line: u16,
}

/// What comes before a queue's name in its path.
fn path_prefix(settings: &Settings) -> &'static str {
    if settings.policy.guid.is_some() { "\\" } else { "\\private$\\" }
}

fn unquoted(value: &str) -> &str {
    value.strip_prefix('"').and_then(|value| value.strip_suffix('"')).unwrap_or(value)
}

/// A value without the comment after it, or the quotation marks around it.
fn bare(value: &str) -> &str {
    unquoted(value.split([';', '#']).next().unwrap_or(value).trim_end())
}

/// Reads a value that may be `none`.
fn optional<T>(text: &str, parse: fn(&str) -> Option<T>) -> Option<Option<T>> {
    if text.eq_ignore_ascii_case("none") { Some(None) } else { parse(text).map(Some) }
}

fn count<T: TryFrom<u64>>(text: &str) -> Option<T> {
    text.parse().ok().filter(|count: &u64| *count > 0)?.try_into().ok()
}

fn switch(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_on = is_one_of(["true", "yes", "1", "01"]);
    (is_on || is_one_of(["false", "no", "0", "00"])).then_some(is_on)
}

impl Field<'_> {
    /// Sets the field from what follows its key. In a label or a type, `;` and `#` are just text.
    fn read(self, whole: &str) -> Result<(), TextFault> {
        let text = bare(whole);
        match self {
            Self::Label(_) if !is_label(whole) => return Err(TextFault::Label),
            // A file cannot show the spaces around a label, so they are not a difference.
            Self::Label(label) if whole == label.trim() => {}
            Self::Label(label) => {
                *label = unquoted(whole).try_into().map_err(|_| TextFault::Label)?
            }
            Self::Type(value) if whole == value.as_str() => {}
            Self::Type(value) => {
                *value = unquoted(whole).try_into().map_err(|_| TextFault::Type)?
            }
            Self::Size(bytes) => {
                *bytes = optional(text, |text| parse_size(text).ok()).ok_or(TextFault::Size)?;
            }
            Self::Count(value) => *value = optional(text, count).ok_or(TextFault::Count)?,
            Self::SmallCount(value) => *value = optional(text, count).ok_or(TextFault::Count)?,
            Self::Number(value) => *value = text.parse().map_err(|_| TextFault::Count)?,
            Self::Milliseconds(value) => {
                *value = parse_duration(text).map_err(|_| TextFault::Duration)?.as_millis() as u64;
            }
            Self::Switch(value) => *value = switch(text).ok_or(TextFault::Switch)?,
            Self::Overflow(value) => *value = text.parse()?,
        }
        Ok(())
    }
}

impl Display for Field<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Label(label) => out.write_str(label),
            Self::Type(value) => out.write_str(value.as_str()),
            Self::Size(None) | Self::Count(None) | Self::SmallCount(None) => out.write_str("none"),
            Self::Size(Some(value)) | Self::Count(Some(value)) => value.fmt(out),
            Self::SmallCount(Some(value)) => value.fmt(out),
            Self::Number(value) => value.fmt(out),
            Self::Milliseconds(value) => write!(out, "{value}ms"),
            Self::Switch(value) => value.fmt(out),
            Self::Overflow(value) => value.fmt(out),
        }
    }
}

/// Checks that a file's bytes are UTF-8 with no NUL, and are not blank.
pub(super) fn as_text(bytes: &[u8]) -> Result<&str, LineFault> {
    // A power cut can leave a file full of zeros.
    if bytes.iter().all(|byte| *byte == 0 || byte.is_ascii_whitespace()) {
        return Err(LineFault::of_file(TextFault::Missing));
    }
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let text = valid.split('\0').next().unwrap_or(valid);
    if text.len() < bytes.len() {
        return Err(LineFault { line: lines(text).count() as u16, fault: TextFault::Encoding });
    }
    Ok(text)
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(if text.contains('\n') || !text.contains('\r') { '\n' } else { '\r' })
}

/// Reads the value of the key that names the queue. `known` is the name that the queue has now.
fn read_name(value: &str, known: &str, settings: &Settings) -> Result<QueueName, TextFault> {
    // A name can hold '#', which otherwise starts a comment.
    let is_as_written = value.strip_prefix(path_prefix(settings)) == Some(known);
    let path = if is_as_written { value } else { bare(value) };
    let address: Address =
        path.strip_prefix('\\').unwrap_or(path).parse().map_err(|_| TextFault::Name)?;
    if address.node().is_some() || address.is_journal() || !address.queue.is_ordinary() {
        return Err(TextFault::Name);
    }
    Ok(address.queue)
}

/// Applies each line to `settings`, and returns the name if the file gives one. What the file
/// leaves out stays as it is.
pub(super) fn parse(
    text: &str,
    known_name: &str,
    settings: &mut Settings,
) -> Result<Option<Named>, LineFault> {
    let mut named = None;
    let mut is_given = [false; KEYS.len()];
    for (content, line) in lines(text).map(str::trim).zip(1..) {
        if content.is_empty()
            || content.starts_with([';', '#'])
            || content.eq_ignore_ascii_case("[Properties]")
        {
            continue;
        }
        let at_line = |fault| LineFault { line, fault };
        let (key, value) = content.split_once('=').ok_or(at_line(TextFault::Syntax))?;
        let is_key = |name: &str| name.eq_ignore_ascii_case(key.trim_end());
        if is_key(NAME_KEY) {
            if named.is_some() {
                return Err(at_line(TextFault::Repeated));
            }
            let name = read_name(value.trim(), known_name, settings).map_err(at_line)?;
            named = Some(Named { name, line });
            continue;
        }
        let at = KEYS.iter().position(|(name, _)| is_key(name));
        let at = at.ok_or(at_line(TextFault::UnknownKey))?;
        if core::mem::replace(&mut is_given[at], true) {
            return Err(at_line(TextFault::Repeated));
        }
        let (_, field) = KEYS[at];
        field(settings).read(value.trim()).map_err(at_line)?;
    }
    Ok(named)
}

pub(super) fn write(out: &mut impl Write, name: &QueueName, settings: &Settings) -> fmt::Result {
    out.write_str(
        "; Edit this while the node is stopped, and leave QueueName and Revision as they are.\n",
    )?;
    writeln!(out, "[Properties]\n{NAME_KEY}={}{name}", path_prefix(settings))?;
    let mut settings = settings.clone();
    KEYS.iter().try_for_each(|(key, field)| writeln!(out, "{key}={}", field(&mut settings)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_reads_back_the_same() {
        let mut written = Settings::default();
        let text = "Label=a; b # c\nquota = 2KiB ; a comment\nMaxDeliveries=3\nRetryDelay=2s";
        assert!(parse(text, "", &mut written).unwrap().is_none());
        assert_eq!((written.label.as_str(), written.quota_bytes), ("a; b # c", Some(2048)));

        let mut file = heapless::String::<1024>::new();
        write(&mut file, &"order#1".parse().unwrap(), &written).unwrap();
        let mut read = Settings::default();
        let named = parse(&file, "order#1", &mut read).unwrap().unwrap();
        assert_eq!(named.name.as_str(), "order#1");
        assert!(read == written);
    }

    #[test]
    fn a_fault_names_its_line() {
        for (text, fault) in [
            ("\nColour=red", TextFault::UnknownKey),
            ("Journal=yes\nJOURNAL=no", TextFault::Repeated),
            ("[Properties]\nMaxDeliveries=0", TextFault::Count),
            ("\nJournal", TextFault::Syntax),
        ] {
            let result = parse(text, "", &mut Settings::default());
            assert_eq!(result.err(), Some(LineFault { line: 2, fault }), "{text}");
        }
    }
}
