//! Decoding in bounded memory. Each call reads once, so a slow pipe's lines are not held up.

use std::io::{self, Read};

use encoding_rs::{DecoderResult, Encoding, UTF_8};

use crate::{READ_BYTES, START_BYTES, TextError, byte_order_mark};

/// Decodes input whose encoding is known, and drops its byte order mark.
pub struct TextReader<R> {
    input: Chunks<R>,
    decoder: Decoder,
}

impl<R: Read> TextReader<R> {
    /// Reads `input` as `encoding`, which [`detect`](crate::detect) finds.
    pub fn new(input: R, encoding: &'static Encoding) -> Self {
        Self { input: Chunks::new(input), decoder: Decoder::new(encoding) }
    }

    /// Appends the next piece of the text, and returns false at the end of the input.
    ///
    /// All the text before a malformed byte is appended, and the next call returns the error.
    pub fn append_to(&mut self, text: &mut String) -> Result<bool, TextError> {
        self.decoder.check()?;
        self.decoder.decode(self.input.read()?, text)
    }

    /// How many bytes have been read from the input.
    pub fn bytes_read(&self) -> u64 {
        self.input.bytes_read
    }
}

/// Reads message bodies. A byte order mark is dropped, and UTF-16 that has one becomes UTF-8. All
/// other bytes pass unchanged, because a body need not be text.
pub struct BodyReader<R> {
    input: Chunks<R>,
    state: State,
}

enum State {
    Unread,
    Bytes,
    Utf16(Decoder),
}

impl<R: Read> BodyReader<R> {
    /// Reads nothing until the first call of [`append_to`](Self::append_to).
    pub fn new(input: R) -> Self {
        Self { input: Chunks::new(input), state: State::Unread }
    }

    /// Appends the next piece of the input, and returns false at its end.
    pub fn append_to(&mut self, bytes: &mut Vec<u8>) -> Result<bool, TextError> {
        match &mut self.state {
            State::Unread => self.append_start(bytes),
            State::Bytes => {
                let chunk = self.input.read()?;
                bytes.extend_from_slice(chunk);
                Ok(!chunk.is_empty())
            }
            State::Utf16(decoder) => {
                decoder.check()?;
                let mut text = String::new();
                let has_more = decoder.decode(self.input.read()?, &mut text)?;
                bytes.extend_from_slice(text.as_bytes());
                Ok(has_more)
            }
        }
    }

    fn append_start(&mut self, bytes: &mut Vec<u8>) -> Result<bool, TextError> {
        let mut start = Vec::new();
        // A whole line is never kept waiting for more input, however short it is.
        while start.len() < START_BYTES && !start.contains(&b'\n') && !self.input.ended {
            start.extend_from_slice(self.input.read()?);
        }
        let (encoding, mark_bytes) = byte_order_mark(&start)?.unwrap_or((UTF_8, 0));
        if encoding == UTF_8 {
            bytes.extend_from_slice(&start[mark_bytes..]);
            self.state = State::Bytes;
        } else {
            let mut decoder = Decoder::new(encoding);
            let mut text = String::new();
            decoder.decode(&start, &mut text)?;
            bytes.extend_from_slice(text.as_bytes());
            self.state = State::Utf16(decoder);
        }
        Ok(true)
    }
}

/// The input, one read at a time.
struct Chunks<R> {
    input: R,
    buffer: Vec<u8>,
    bytes_read: u64,
    /// A terminal would wait for more if it were read again after its end.
    ended: bool,
}

impl<R: Read> Chunks<R> {
    fn new(input: R) -> Self {
        Self { input, buffer: vec![0; READ_BYTES], bytes_read: 0, ended: false }
    }

    /// The next chunk, which is empty at the end of the input.
    fn read(&mut self) -> io::Result<&[u8]> {
        while !self.ended {
            match self.input.read(&mut self.buffer) {
                Ok(0) => self.ended = true,
                Ok(count) => {
                    self.bytes_read += count as u64;
                    return Ok(&self.buffer[..count]);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(&[])
    }
}

/// The decoder of `encoding_rs`, stopped for good by the first malformed byte.
struct Decoder {
    inner: encoding_rs::Decoder,
    is_malformed: bool,
    /// The inner decoder panics if it is used after the last chunk.
    is_finished: bool,
}

impl Decoder {
    fn new(encoding: &'static Encoding) -> Self {
        let inner = encoding.new_decoder_with_bom_removal();
        Self { inner, is_malformed: false, is_finished: false }
    }

    fn check(&self) -> Result<(), TextError> {
        if self.is_malformed { Err(TextError::Malformed(self.inner.encoding())) } else { Ok(()) }
    }

    /// Appends the text of `chunk`, and returns false if the chunk is the empty one at the end.
    fn decode(&mut self, chunk: &[u8], text: &mut String) -> Result<bool, TextError> {
        if self.is_finished {
            return Ok(false);
        }
        self.is_finished = chunk.is_empty();
        let room = self.inner.max_utf8_buffer_length_without_replacement(chunk.len());
        text.reserve(room.expect("one chunk is far too small to overflow"));
        let (result, _) =
            self.inner.decode_to_string_without_replacement(chunk, text, self.is_finished);
        self.is_malformed = result != DecoderResult::InputEmpty;
        if self.is_finished {
            self.check()?;
        }
        Ok(!self.is_finished)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::utf16;

    /// A pipe that gives one byte at a time, and whose writer then falls silent.
    struct SlowPipe<'b>(&'b [u8]);

    impl Read for SlowPipe<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            assert!(!self.0.is_empty(), "the reader would wait here for ever");
            self.0.read(&mut buffer[..1])
        }
    }

    #[test]
    fn a_whole_line_is_given_without_waiting_for_more() {
        for (input, line) in [
            (&b"\n"[..], &b"\n"[..]),
            (b"a\n", b"a\n"),
            (b"S\xfcd und Nord\n", b"S\xfcd und Nord\n"),
            ("\u{feff}a\n".as_bytes(), b"a\n"),
            (&utf16("\u{feff}ü\n"), "ü\n".as_bytes()),
        ] {
            let mut reader = BodyReader::new(SlowPipe(input));
            let mut bytes = Vec::new();
            while !bytes.ends_with(b"\n") {
                assert!(reader.append_to(&mut bytes).unwrap());
            }
            assert_eq!(bytes, line);
        }
    }

    #[test]
    fn the_text_before_a_malformed_byte_comes_before_the_error() {
        let mut reader = TextReader::new(&b"one\ntw\xff"[..], UTF_8);
        let mut text = String::new();
        assert!(reader.append_to(&mut text).unwrap());
        assert!(matches!(reader.append_to(&mut text), Err(TextError::Malformed(_))));
        assert_eq!(text, "one\ntw");
    }

    #[test]
    fn a_body_in_utf16_that_is_cut_short_is_an_error() {
        let input = utf16("\u{feff}abc");
        let mut reader = BodyReader::new(&input[..7]);
        assert!(reader.append_to(&mut Vec::new()).unwrap());
        assert!(matches!(reader.append_to(&mut Vec::new()), Err(TextError::Malformed(_))));
    }
}
