//! What one cell holds, as far as it can say alone.
//!
//! Digits that fit 64 bits are an integer, and any other number is a float. A leading apostrophe
//! marks text. The writer asks the same question to learn which text needs that mark.

use postroad_core::history::Value;

use super::rows::trim;

#[rustfmt::skip]
const MISSING: [&str; 23] = [
    "NA", "N/A", "N.A.", "#N/A", "#NA", "<NA>", "#NV", "null", "(null)", "nil", "none", "\\N", "-",
    "--", "---", "\u{2013}", "\u{2014}", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!",
];
/// Separators of thousands that are never a decimal mark.
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];
const MINUSES: [char; 3] = ['-', '\u{2212}', '\u{2013}'];
const DECORATIONS: [char; 11] = ['%', '‰', '$', '€', '£', '¥', '₹', '(', ')', '-', '+'];
/// Room for any number that a program writes with separators or a decimal comma.
const NUMBER_BYTES_MAX: usize = 400;

/// The kinds of content that a cell can have.
pub enum Cell {
    Empty,
    /// `N/A` and the like.
    Missing,
    /// Not text, and the same whatever the decimal mark.
    Plain(Value<'static>),
    /// A number with points or commas in it.
    Marked(Readings),
    /// A number that cannot be taken as it is, such as `12%`, `(5)` or `1e999`.
    Unreadable,
    /// Text with an apostrophe before it.
    DeclaredText,
    Text,
}

/// A number's value with each decimal mark. At least one of the two exists.
#[derive(Clone, Copy)]
pub struct Readings {
    pub point: Option<Value<'static>>,
    pub comma: Option<Value<'static>>,
}

/// A name or a text, without the apostrophe that protects it or else the spaces around it.
pub fn unmarked(cell: &str) -> &str {
    cell.strip_prefix('\'').unwrap_or_else(|| trim(cell))
}

#[inline]
pub fn classify(cell: &str) -> Cell {
    if cell.starts_with('\'') {
        return Cell::DeclaredText;
    }
    let text = trim(cell);
    let Some(last) = text.bytes().last() else { return Cell::Empty };
    if last.is_ascii_digit()
        && let Some(value) = plain_number(text)
    {
        let point = Some(value);
        return match text.bytes().position(|byte| byte == b'.') {
            None => Cell::Plain(value),
            Some(at) if at + 4 != text.len() => Cell::Marked(Readings { point, comma: None }),
            Some(_) => Cell::Marked(Readings { point, comma: spelled_number(text, ',', '.') }),
        };
    }
    classify_unusual(text)
}

fn classify_unusual(text: &str) -> Cell {
    if let Some(value) = word(text) {
        return Cell::Plain(value);
    }
    if MISSING.iter().any(|word| word.eq_ignore_ascii_case(text)) {
        return Cell::Missing;
    }
    if !text.contains(char::is_numeric) || is_network_address(text) {
        return Cell::Text;
    }
    match (spelled_number(text, '.', ','), spelled_number(text, ',', '.')) {
        (Some(value), Some(other)) if value == other => Cell::Plain(value),
        (None, None) if is_unreadable_number(text) => Cell::Unreadable,
        (None, None) => Cell::Text,
        (point, comma) => Cell::Marked(Readings { point, comma }),
    }
}

/// A finite number as Rust spells it.
#[inline]
fn plain_number(text: &str) -> Option<Value<'static>> {
    match text.parse() {
        Ok(0) if text.starts_with('-') => Some(Value::Float(-0.0)),
        Ok(integer) => Some(Value::Integer(integer)),
        Err(_) => text.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::Float),
    }
}

/// Reads a boolean, an infinity or a NaN.
fn word(text: &str) -> Option<Value<'static>> {
    let is = |text: &str, word: &str| text.eq_ignore_ascii_case(word);
    if is(text, "true") || is(text, "false") {
        return Some(Value::Boolean(is(text, "true")));
    }
    if let Some(digits) = text.strip_prefix("NaN(0x").and_then(|rest| rest.strip_suffix(')')) {
        let float = f64::from_bits(u64::from_str_radix(digits, 16).ok()?);
        return float.is_nan().then_some(Value::Float(float));
    }
    let (negative, name) = without_sign(text);
    // Programs that were built with Microsoft's C library write the forms with `#`.
    let bits = if ["nan", "1.#QNAN", "1.#IND"].iter().any(|word| is(name, word)) {
        NAN_BITS
    } else if ["inf", "infinity", "∞", "1.#INF"].iter().any(|word| is(name, word)) {
        f64::INFINITY.to_bits()
    } else {
        return None;
    };
    Some(Value::Float(f64::from_bits(bits | u64::from(negative) << 63)))
}

/// What a bare `NaN` means. Rust does not promise the bits of `f64::NAN`.
pub const NAN_BITS: u64 = 0x7ff8_0000_0000_0000;

fn without_sign(text: &str) -> (bool, &str) {
    match text.strip_prefix(MINUSES) {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// A number with this decimal mark, whose thousands `separator` or a spacer may set apart.
fn spelled_number(text: &str, mark: char, separator: char) -> Option<Value<'static>> {
    let (negative, text) = without_sign(text);
    let (whole, rest) = text.split_at(text.find([mark, 'e', 'E']).unwrap_or(text.len()));
    if let Some(used) = whole.chars().find(|character| !character.is_ascii_digit())
        && !((used == separator || SPACERS.contains(&used)) && is_grouped(whole, used))
    {
        return None;
    }
    if rest.contains(separator) {
        return None;
    }
    let rest = rest.chars().map(|character| match character {
        _ if character == mark => b'.',
        _ if MINUSES.contains(&character) => b'-',
        _ => u8::try_from(character).unwrap_or(b'?'),
    });
    let sign = negative.then_some(b'-');
    let mut plain = [0; NUMBER_BYTES_MAX];
    let mut length = 0;
    for byte in sign.into_iter().chain(whole.bytes().filter(u8::is_ascii_digit)).chain(rest) {
        *plain.get_mut(length)? = byte;
        length += 1;
    }
    plain_number(str::from_utf8(&plain[..length]).ok()?)
}

/// Whether digits are grouped as `1,234,567`, or in the Indian way as `12,34,567`.
fn is_grouped(whole: &str, separator: char) -> bool {
    let mut groups = whole.split(separator);
    let (Some(first), Some(last)) = (groups.next(), groups.next_back()) else { return false };
    let middle_is = |digits| groups.clone().all(|group| group.len() == digits);
    whole.chars().all(|character| character == separator || character.is_ascii_digit())
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && last.len() == 3
        && (middle_is(3) || (separator == ',' && first.len() < 3 && middle_is(2)))
}

/// Whether text is an IPv4 address. `192.168.100.200` would otherwise read as a grouped number.
fn is_network_address(text: &str) -> bool {
    text.parse::<std::net::Ipv4Addr>().is_ok()
}

fn is_unreadable_number(text: &str) -> bool {
    let bare = text.trim_matches(|end: char| end.is_whitespace() || DECORATIONS.contains(&end));
    let in_other_digits = |character: char| {
        matches!(character, '٠'..='٩' | '۰'..='۹' | '०'..='९' | '０'..='９')
            || matches!(character, '٫' | '٬' | '．' | '.' | ',')
    };
    bare.parse::<f64>().is_ok()
        || spelled_number(bare, '.', ',').or_else(|| spelled_number(bare, ',', '.')).is_some()
        || bare.chars().all(in_other_digits)
}
