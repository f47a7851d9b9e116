//! STOMP frames, of versions 1.1 and 1.2.
//!
//! A frame is a command, headers, an empty line, a body and a NUL. Line endings between frames are
//! heart-beats. The body is as long as `content-length` says, or else ends at the first NUL.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write;

/// The most that a command and its headers may come to: a message's properties, escaped, and more.
const HEAD_BYTES_MAX: usize = 64 * 1024;
/// The most headers in a frame.
pub const HEADERS_MAX: usize = 1024;

/// Bytes that are not a frame. Nothing after them can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "their texts say it")]
pub enum FrameError {
    #[error("a frame's headers are over the limit of 1,024, or of 64 KiB")]
    HeadTooLarge,
    #[error("a frame's body is larger than the limit of {0} bytes")]
    BodyTooLarge(usize),
    #[error("a frame's command and headers must be UTF-8, and end with an empty line")]
    NotText,
    #[error("a header is not NAME:VALUE")]
    Header,
    #[error(r"a header has a backslash that is not part of \r, \n, \c or \\")]
    Escape,
    #[error("content-length is not the number of bytes between the empty line and the NUL")]
    Length,
}

/// A frame, which borrows from the bytes that it was read from.
#[derive(Debug, PartialEq, Eq)]
pub struct Frame<'b> {
    /// The frame's first line.
    pub command: &'b str,
    /// The headers' names and values, unescaped and in order.
    pub headers: Vec<(Cow<'b, str>, Cow<'b, str>)>,
    /// The bytes between the empty line and the NUL.
    pub body: &'b [u8],
}

impl Frame<'_> {
    /// A header's value. Of a repeated header, the first counts.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(key, _)| key == name)?;
        Some(value)
    }
}

/// Finds frames in a stream. The parser remembers how far it has looked, so a frame that comes a
/// byte at a time costs no more than one that comes whole.
#[derive(Debug, Default)]
pub struct Parser {
    searched: usize,
    /// The length of the head, and that of the body if the head gives it.
    lengths: Option<(usize, Option<usize>)>,
}

/// How many bytes at the start of `input` are heart-beats. The caller drops these before it calls
/// [`Parser::next`].
pub fn heart_beats(input: &[u8]) -> usize {
    input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count()
}

impl Parser {
    /// The frame at the start of `input` and its length, once the whole frame is there. Until then,
    /// each call must be given the same bytes and more.
    pub fn next<'b>(
        &mut self,
        input: &'b [u8],
        body_bytes_max: usize,
    ) -> Result<Option<(Frame<'b>, usize)>, FrameError> {
        let mut frame = None;
        let (start, length) = match self.lengths {
            Some(lengths) => lengths,
            None => {
                let Some(start) = self.find_body(input)? else { return Ok(None) };
                let length = frame.insert(head(&input[..start])?).header("content-length");
                let length = length.map(|text| text.parse().map_err(|_| FrameError::Length));
                self.searched = start;
                *self.lengths.insert((start, length.transpose()?))
            }
        };
        let found = || memchr::memchr(0, &input[self.searched..]);
        let length = length.or_else(|| Some(self.searched + found()? - start));
        if length.unwrap_or(input.len() - start) > body_bytes_max {
            return Err(FrameError::BodyTooLarge(body_bytes_max));
        }
        let Some(end) = length.map(|length| start + length).filter(|end| *end < input.len()) else {
            self.searched = input.len();
            return Ok(None);
        };
        if input[end] != 0 {
            return Err(FrameError::Length);
        }
        *self = Self::default();
        let frame = frame.map_or_else(|| head(&input[..start]), Ok)?;
        Ok(Some((Frame { body: &input[start..end], ..frame }, end + 1)))
    }

    /// After an error, the frame's command and headers, if those were sound.
    pub fn head<'b>(&self, input: &'b [u8]) -> Option<Frame<'b>> {
        head(&input[..self.lengths?.0]).ok()
    }

    fn find_body(&mut self, input: &[u8]) -> Result<Option<usize>, FrameError> {
        let input = &input[..input.len().min(HEAD_BYTES_MAX)];
        let from = self.searched;
        for at in memchr::memchr2_iter(b'\n', 0, &input[from..]).map(|at| from + at) {
            match input[..=at] {
                [.., 0] => return Err(FrameError::NotText),
                [.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n'] => return Ok(Some(at + 1)),
                _ => {}
            }
        }
        self.searched = input.len();
        if input.len() == HEAD_BYTES_MAX { Err(FrameError::HeadTooLarge) } else { Ok(None) }
    }
}

fn head(bytes: &[u8]) -> Result<Frame<'_>, FrameError> {
    let mut lines = str::from_utf8(bytes).map_err(|_| FrameError::NotText)?.lines();
    let command = lines.next().unwrap_or_default();
    let mut headers = Vec::with_capacity(8);
    for line in lines.take_while(|line| !line.is_empty()) {
        let (name, value) =
            line.split_once(':').filter(|(name, _)| !name.is_empty()).ok_or(FrameError::Header)?;
        if headers.len() == HEADERS_MAX {
            return Err(FrameError::HeadTooLarge);
        }
        // The first frame is not escaped, for the sake of version 1.0.
        headers.push(match command {
            "CONNECT" => (name.into(), value.into()),
            _ => (unescape(name)?, unescape(value)?),
        });
    }
    Ok(Frame { command, headers, body: &[] })
}

fn unescape(text: &str) -> Result<Cow<'_, str>, FrameError> {
    if !text.contains('\\') {
        return Ok(text.into());
    }
    let mut plain = String::with_capacity(text.len());
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        if letter != '\\' {
            plain.push(letter);
            continue;
        }
        plain.push(match letters.next() {
            Some('r') => '\r',
            Some('n') => '\n',
            Some('c') => ':',
            Some('\\') => '\\',
            _ => return Err(FrameError::Escape),
        });
    }
    Ok(plain.into())
}

/// Writes one frame to something that cannot fail, such as a vector.
pub struct FrameWriter<W>(W);

impl<W: Write> FrameWriter<W> {
    /// Begins a frame.
    pub fn new(output: W, command: &str) -> Self {
        let mut writer = Self(output);
        writer.put(command.as_bytes());
        writer
    }

    fn put(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).expect("the output is memory");
    }

    fn escape(&mut self, text: &str) {
        let is_special = |byte: &u8| matches!(byte, b'\r' | b'\n' | b':' | b'\\' | 0);
        for piece in text.as_bytes().split_inclusive(is_special) {
            let (plain, escaped): (_, &[u8]) = match piece {
                [plain @ .., b'\r'] => (plain, br"\r"),
                [plain @ .., b'\n'] => (plain, br"\n"),
                [plain @ .., b':'] => (plain, br"\c"),
                [plain @ .., b'\\'] => (plain, br"\\"),
                // NUL has no escape, and many clients would end the frame at one.
                [plain @ .., 0] => (plain, "\u{fffd}".as_bytes()),
                plain => (plain, b""),
            };
            self.put(plain);
            self.put(escaped);
        }
    }

    /// Adds a header, escaped.
    pub fn header(&mut self, name: &str, value: &str) -> &mut Self {
        self.put(b"\n");
        self.escape(name);
        self.put(b":");
        self.escape(value);
        self
    }

    /// Adds a header that needs no escaping.
    pub fn plain(&mut self, name: &str, value: impl Display) -> &mut Self {
        write!(self.0, "\n{name}:{value}").expect("the output is memory");
        self
    }

    /// Ends a frame of a kind that has no body.
    pub fn end(&mut self) {
        self.put(b"\n\n\0");
    }

    /// Ends the frame with a body that has no NUL, and so needs no header for its length.
    pub fn end_with_text(&mut self, body: &[u8]) {
        self.put(b"\n\n");
        self.put(body);
        self.put(b"\0");
    }

    /// Ends the frame with a body, and the header that gives its length.
    pub fn end_with(&mut self, body: &[u8]) {
        self.plain("content-length", body.len()).put(b"\n\n");
        self.put(body);
        self.put(b"\0");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Option<(Frame<'_>, usize)>, FrameError> {
        Parser::default().next(bytes, 100)
    }

    #[test]
    fn a_frame_reads_back_however_it_is_cut() {
        let mut bytes = Vec::new();
        FrameWriter::new(&mut bytes, "SEND").header("a:\\", " \r\n: é").end_with(b"one\0two\n\n");
        for bytes in [&bytes[..], b"SEND\r\nx:1\r\nx:2\r\n\r\nbody\n\n\0", b"DISCONNECT\n\n\0"] {
            let mut parser = Parser::default();
            assert!((0..bytes.len()).all(|end| parser.next(&bytes[..end], 100) == Ok(None)));
            assert_eq!(parser.next(bytes, 100), read(bytes));
            assert_eq!(read(bytes).unwrap().unwrap().1, bytes.len());
        }
        let frame = read(&bytes).unwrap().unwrap().0;
        assert_eq!((frame.header("a:\\"), frame.body), (Some(" \r\n: é"), &b"one\0two\n\n"[..]));
    }

    #[test]
    fn what_is_not_a_frame_is_refused_as_soon_as_that_is_plain() {
        assert!(read(b"CONNECT\nlogin:a\\b\n\n\0").is_ok());
        for (bytes, error) in [
            (&b"SEND\na:\\t\n\n\0"[..], FrameError::Escape),
            (b"SEND\nno colon\n\n\0", FrameError::Header),
            (b"SEND\na:\xff\n\n\0", FrameError::NotText),
            (b"SEND\0", FrameError::NotText),
            (b"SEND\ncontent-length:-1\n\n", FrameError::Length),
            (b"SEND\ncontent-length:1\n\nab\0", FrameError::Length),
            (b"SEND\ncontent-length:101\n\n", FrameError::BodyTooLarge(100)),
            (&[b"SEND\n\n", &[1; 101][..]].concat(), FrameError::BodyTooLarge(100)),
            (&[b'x'; HEAD_BYTES_MAX], FrameError::HeadTooLarge),
        ] {
            assert_eq!(read(bytes), Err(error));
        }
    }
}
