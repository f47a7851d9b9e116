//! Why a file cannot be read.

use std::{fmt, io};

use postroad_core::history::{POINT_BYTES_MAX, TEXT_BYTES_MAX};
use postroad_text::TextError;

pub(crate) type Result<T, E = ReadError> = std::result::Result<T, E>;

/// Why a file or a time cannot be read. The message gives the line, the cause and the next step.
#[derive(Debug, thiserror::Error)]
#[error("{}{}", .0.line.map(|line| format!("line {line}: ")).unwrap_or_default(), .0.cause)]
pub struct ReadError(Box<Details>);

#[derive(Debug)]
struct Details {
    line: Option<u64>,
    cause: String,
    kind: Kind,
}

/// What the survey can do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Other,
    /// The quotes are unbalanced, and another delimiter may read the file.
    Quoting,
    /// A time came twice, and the order of each point's own rows may settle which is meant.
    RepeatedHour,
}

impl ReadError {
    #[cold]
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self(Box::new(Details { line: None, cause: cause.into(), kind: Kind::Other }))
    }

    /// Names the line, unless one is named already.
    pub(crate) fn at(mut self, line: u64) -> Self {
        self.0.line.get_or_insert(line);
        self
    }

    pub(crate) fn without_line(mut self) -> Self {
        self.0.line = None;
        self
    }

    pub(crate) fn of_kind(mut self, kind: Kind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn kind(&self) -> Kind {
        self.0.kind
    }

    pub(crate) fn io(error: io::Error) -> Self {
        Self::new(format!("cannot read the file: {error}"))
    }
}

impl From<TextError> for ReadError {
    fn from(error: TextError) -> Self {
        match error {
            TextError::Io(error) => Self::io(error),
            error => Self::new(error.to_string()),
        }
    }
}

/// Returns an error whose line the caller adds.
macro_rules! fail {
    ($($cause:tt)*) => { return Err($crate::ReadError::new(format!($($cause)*))) };
}
pub(crate) use fail;

/// Text from a file, cut short and safe to print on a terminal.
pub(crate) struct Quoted<'t>(pub &'t str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut characters = self.0.chars();
        formatter.write_str("`")?;
        for character in characters.by_ref().take(60) {
            if character.is_control() {
                write!(formatter, "{}", character.escape_default())?;
            } else {
                write!(formatter, "{character}")?;
            }
        }
        formatter.write_str(if characters.next().is_some() { "...`" } else { "`" })
    }
}

/// A flag with a value from a file, as it can be pasted into a shell.
pub(crate) struct Flag<'t>(pub &'static str, pub &'t str);

impl fmt::Display for Flag<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.1.replace(char::is_control, " ");
        let is_plain = |letter: char| letter.is_alphanumeric() || "_.-".contains(letter);
        match self.0 {
            flag if value.chars().all(is_plain) => write!(formatter, "{flag} {value}"),
            flag if !value.contains(['"', '$', '`', '\\', '!']) => {
                write!(formatter, "{flag} \"{value}\"")
            }
            flag => write!(formatter, "{flag} '{}'", value.replace('\'', r"'\''")),
        }
    }
}

/// Names from a file, with commas between. A long list is cut short.
pub(crate) fn listed<'t>(names: impl IntoIterator<Item = &'t str>) -> String {
    const SHOWN_MAX: usize = 12;
    let mut names = names.into_iter();
    let shown: Vec<_> =
        names.by_ref().take(SHOWN_MAX).map(|name| Quoted(name).to_string()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A cell that a later message may have to point at.
#[derive(Clone, Debug)]
pub(crate) struct Citation {
    pub line: u64,
    pub shown: String,
}

impl Citation {
    #[cold]
    pub fn new(line: u64, text: &str) -> Self {
        Self { line, shown: Quoted(text).to_string() }
    }
}

impl fmt::Display for Citation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} on line {}", self.shown, self.line)
    }
}

/// How often something worth a note happened, and where first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    count: u64,
    first: Option<Citation>,
}

impl Tally {
    pub fn add(&mut self, line: u64, text: &str) {
        self.count += 1;
        self.first.get_or_insert_with(|| Citation::new(line, text));
    }

    pub fn first(&self) -> Option<&Citation> {
        self.first.as_ref()
    }

    pub fn note(&self, what: &str) -> Option<String> {
        self.first.as_ref().map(|first| match self.count {
            1 => format!("{what}: {first}"),
            count => format!("{what}: {first} and {} more", count - 1),
        })
    }
}

pub(crate) fn check_point(name: &str) -> Result<()> {
    if name.is_empty() {
        fail!("a value has no point's name; fill it in or remove the row");
    }
    if name.len() > POINT_BYTES_MAX {
        fail!("the name {} is longer than {POINT_BYTES_MAX} bytes; shorten it", Quoted(name));
    }
    Ok(())
}

pub(crate) fn check_text(text: &str) -> Result<()> {
    if text.len() > TEXT_BYTES_MAX {
        fail!("the text {} is longer than {TEXT_BYTES_MAX} bytes; shorten it", Quoted(text));
    }
    Ok(())
}
