//! Turns the text files that people give Postroad into UTF-8. No other crate knows of encodings.
//!
//! This crate serves Postroad's own, and any release may change it.
//!
//! A byte order mark names the encoding. Without a mark, `chardetng` guesses it. `encoding_rs` then
//! decodes, and a byte that the encoding does not allow is an error, never replaced.
//!
//! | Input | Use |
//! |---|---|
//! | A small file: settings, a key, a password | [`read_file`], [`read_all`] |
//! | An `Lqs` file, into the core's buffer | [`read_start`] |
//! | A file of any size, in bounded memory | [`detect`], then [`TextReader`] |
//! | A pipe of message bodies, which need not be text | [`BodyReader`] |

mod stream;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
pub use encoding_rs::{Encoding, UTF_8};
pub use stream::{BodyReader, TextReader};

const SMALL_FILE_BYTES_MAX: usize = 1 << 20;
const READ_BYTES: usize = 64 * 1024;
/// Enough of a file's start to hold a byte order mark, or three characters of UTF-16.
const START_BYTES: usize = 6;
/// The detector is slow, so it is given only lines that are not ASCII, and only this much of them.
const SAMPLE_BYTES_MAX: usize = 256 * 1024;
/// No reader takes a longer line, so the search for the encoding ends at one.
const LINE_BYTES_MAX: usize = 16 << 20;
/// The detector takes its hint as a country's domain. This hint makes Windows-1252 the guess when
/// there is little to go on, such as one `°C` in a file of numbers.
const WESTERN_DOMAIN: &[u8] = b"uk";

/// Why input cannot be read as text.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum TextError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is over 1 MiB, too large to be a configuration or a key")]
    TooLarge,
    #[error("the text looks like UTF-16 without a byte order mark; save it as UTF-8")]
    UnmarkedUtf16,
    #[error("the text is in UTF-32; save it as UTF-8")]
    Utf32,
    #[error("the file has NUL bytes, so it is binary or UTF-16 without a byte order mark")]
    Binary,
    #[error("the text begins as {}, and then is not; save all of it as UTF-8", .0.name())]
    Malformed(&'static Encoding),
}

/// Reads a text file of up to 1 MiB. Every line ending becomes LF.
pub fn read_file(path: &Path) -> Result<String, TextError> {
    read_all(File::open(path)?)
}

/// Reads up to 1 MiB of text, to the end of `input`. Every line ending becomes LF.
pub fn read_all(input: impl Read) -> Result<String, TextError> {
    let bytes = first_bytes(input, SMALL_FILE_BYTES_MAX + 1)?;
    if bytes.len() > SMALL_FILE_BYTES_MAX {
        return Err(TextError::TooLarge);
    }
    Ok(decode(&bytes)?.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Fills `buffer` with as much of the text as fits, and returns how many bytes that is.
///
/// Input that is not text is copied as it is, so that the caller can find the line at fault.
pub fn read_start(input: impl Read, mut buffer: &mut [u8]) -> io::Result<usize> {
    // No encoding takes more than twice as many bytes as UTF-8.
    let bytes = first_bytes(input, START_BYTES + 2 * buffer.len())?;
    let text = decode(&bytes).map_or(bytes, String::into_bytes);
    io::Write::write(&mut buffer, &text)
}

/// Finds the encoding of `input`, which it reads to the end if all of it is ASCII.
///
/// The first line that is not ASCII settles whether the input is UTF-8. A file that mixes UTF-8
/// with a later line in another encoding therefore fails to decode, and is not garbled.
pub fn detect(mut input: impl Read) -> Result<&'static Encoding, TextError> {
    let start = first_bytes(&mut input, START_BYTES)?;
    if let Some((encoding, _)) = byte_order_mark(&start)? {
        return Ok(encoding);
    }
    let mut input = BufReader::with_capacity(READ_BYTES, start.as_slice().chain(input));
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    let mut encoding = UTF_8;
    let mut sample_bytes = 0;
    let mut line = Vec::new();
    let mut unbroken_bytes = 0;
    while sample_bytes < SAMPLE_BYTES_MAX && unbroken_bytes <= LINE_BYTES_MAX {
        line.clear();
        if input.by_ref().take(READ_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let has_break = line.ends_with(b"\n") || line.contains(&b'\r');
        unbroken_bytes = if has_break { 0 } else { unbroken_bytes + line.len() };
        if line.is_ascii() {
            continue;
        }
        if !line.ends_with(b"\n") {
            // The limit on the line's length may have fallen inside a character.
            input.by_ref().take(4).read_to_end(&mut line)?;
        }
        let is_last = input.fill_buf()?.is_empty();
        detector.feed(&line, is_last);
        sample_bytes += line.len();
        encoding = detector.guess(Some(WESTERN_DOMAIN), Utf8Detection::Allow);
        if encoding == UTF_8 || is_last {
            break;
        }
    }
    Ok(encoding)
}

fn decode(bytes: &[u8]) -> Result<String, TextError> {
    let mut reader = TextReader::new(bytes, detect(bytes)?);
    let mut text = String::new();
    while reader.append_to(&mut text)? {}
    if text.contains('\0') {
        return Err(TextError::Binary);
    }
    Ok(text)
}

/// The encoding that a mark at `start` names, and the mark's length. Input in an encoding that
/// nothing here decodes is refused by name, since it would otherwise be read as text full of NULs.
fn byte_order_mark(start: &[u8]) -> Result<Option<(&'static Encoding, usize)>, TextError> {
    match start {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => Err(TextError::Utf32),
        [1..=255, 0, 1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, 0, 1..=255, ..] => {
            Err(TextError::UnmarkedUtf16)
        }
        _ => Ok(Encoding::for_bom(start)),
    }
}

fn first_bytes(input: impl Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use encoding_rs::{SHIFT_JIS, WINDOWS_1251, WINDOWS_1252};

    use super::*;

    pub(crate) fn utf16(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    #[test]
    fn a_file_gives_the_same_text_however_it_was_saved() {
        let marked = "\u{feff}Süd\r\nNord\r\n";
        let big_endian: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let plain = "Süd\nNord\n".as_bytes();
        for bytes in [plain, marked.as_bytes(), &utf16(marked), &big_endian, b"S\xfcd\rNord\r"] {
            assert_eq!(read_all(bytes).unwrap(), "Süd\nNord\n", "{bytes:?}");
        }
    }

    #[test]
    fn one_word_or_unit_in_windows_1252_is_read_as_that() {
        let words = "°C °F ° m³ m³/h m² W/m² µS/cm µg/m³ µm ‰ € €uro £5 ±1 ½ Süd Öl Größe Straße \
            Zähler Température Débit é à Año Nº Pressão Måler Nivå Blåbær Høyde Þór Città – © Ø";
        let mut misread = Vec::new();
        for word in words.split(' ') {
            for text in [format!("time;{word}\n1;2\n"), format!("a [{word}],b"), word.to_owned()] {
                let decoded = decode(&WINDOWS_1252.encode(&text).0);
                if decoded.as_ref().ok() != Some(&text) {
                    misread.push((text, decoded));
                }
            }
        }
        assert!(misread.is_empty(), "{misread:?}");
    }

    #[test]
    fn other_legacy_encodings_are_guessed_too() {
        for (encoding, text) in [
            (WINDOWS_1251, "Время;Температура воды;Давление на входе\n"),
            (SHIFT_JIS, "時刻,ポンプの温度,入口の圧力\n"),
        ] {
            assert_eq!(decode(&encoding.encode(text).0).unwrap(), text);
        }
    }

    #[test]
    fn the_first_byte_that_is_not_ascii_decides_however_late_it_comes() {
        let ascii = || io::repeat(b'1').take(4 * READ_BYTES as u64 - 2);
        assert_eq!(detect(ascii().chain(&b"S\xfcd\n"[..])).unwrap(), WINDOWS_1252);
        assert_eq!(detect(ascii().chain("Süd\n".as_bytes())).unwrap(), UTF_8);
        assert_eq!(detect(ascii().chain(&b"S\xe9\n"[..])).unwrap(), WINDOWS_1252);
    }

    #[test]
    fn what_is_not_text_is_refused_by_its_cause() {
        for (bytes, cause) in [
            (&utf16("name = 1")[..], "UTF-16 without a byte order mark"),
            (&utf16("名前 = 1"), "UTF-16 without a byte order mark"),
            (&utf16("\u{feff}name")[..9], "begins as UTF-16LE"),
            (b"\xff\xfe\0\0a\0\0\0", "UTF-32"),
            (b"S\xc3\xbcd\nS\xfcd\n", "begins as UTF-8"),
            (&vec![b'a'; SMALL_FILE_BYTES_MAX + 1], "over 1 MiB"),
        ] {
            let error = read_all(bytes).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_buffer_is_filled_by_text_that_is_too_long_for_it() {
        let mut buffer = [0; 5];
        assert_eq!(read_start(&utf16("\u{feff}abcdefghijkl")[..], &mut buffer).unwrap(), 5);
        assert_eq!(&buffer, b"abcde");
    }
}
