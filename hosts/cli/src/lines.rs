//! The lines of a text file, however it was saved.
//!
//! A line ends at LF or CRLF, which is not part of it, or at CR in a file that has no LF. A byte
//! order mark is dropped, and UTF-16 that has one becomes UTF-8. Other bytes pass unchanged.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;

const READ_BYTES: usize = 256 * 1024;

/// Opens a file, or standard input for `-`.
pub fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?))
}

/// Whole lines, each with its ending.
pub struct Block {
    bytes: Vec<u8>,
    ending: u8,
}

impl Block {
    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        memchr::memchr_iter(self.ending, &self.bytes).map(move |end| {
            let line = &self.bytes[std::mem::replace(&mut start, end + 1)..end];
            line.strip_suffix(b"\r").unwrap_or(line)
        })
    }
}

/// Reads blocks of lines as they become available, so that a slow pipe's lines are not held up.
pub struct Lines {
    source: Option<Box<dyn Read + Send>>,
    pending: Vec<u8>,
    ending: Option<u8>,
    line_bytes_max: usize,
    started: bool,
}

impl Lines {
    pub fn new(source: Box<dyn Read + Send>, line_bytes_max: usize) -> Self {
        Self {
            source: Some(source),
            pending: Vec::new(),
            ending: None,
            line_bytes_max,
            started: false,
        }
    }

    /// Reads once more, and returns false at the end.
    fn read(&mut self) -> Result<bool> {
        let Some(source) = &mut self.source else { return Ok(false) };
        let start = self.pending.len();
        self.pending.resize(start + READ_BYTES, 0);
        let read = source.read(&mut self.pending[start..]);
        self.pending.truncate(start + read.as_ref().unwrap_or(&0));
        match read {
            Ok(0) => self.source = None,
            Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                return Err(error).context("cannot read the input");
            }
            _ => {}
        }
        Ok(self.source.is_some())
    }

    /// Looks at the first bytes for the encoding.
    fn start(&mut self) -> Result<()> {
        while self.pending.len() < 3 && !self.pending.contains(&b'\n') && self.read()? {}
        match self.pending[..] {
            [0xEF, 0xBB, 0xBF, ..] => drop(self.pending.drain(..3)),
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => {
                let rest = self.source.take().unwrap_or(Box::new(io::empty()));
                let whole = io::Cursor::new(std::mem::take(&mut self.pending)).chain(rest);
                self.source = Some(Box::new(DecodeReaderBytesBuilder::new().build(whole)));
            }
            [1..=255, 0, 1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, 0, 1..=255, ..] => {
                bail!("the input looks like UTF-16 without a byte order mark; save it as UTF-8")
            }
            _ => {}
        }
        Ok(())
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        if !std::mem::replace(&mut self.started, true) {
            self.start()?;
        }
        loop {
            let (over, ended) =
                (self.pending.len() > self.line_bytes_max + 1, self.source.is_none());
            if self.ending.is_none() {
                let seen = |byte| memchr::memchr(byte, &self.pending).map(|_| byte);
                self.ending = seen(b'\n').or_else(|| seen(b'\r').filter(|_| over || ended));
            }
            let ending = self.ending.unwrap_or(b'\n');
            if ended && self.pending.last().is_some_and(|last| *last != ending) {
                self.pending.push(ending);
            }
            if let Some(last) = memchr::memrchr(ending, &self.pending) {
                let rest = self.pending.split_off(last + 1);
                return Ok(Some(Block {
                    bytes: std::mem::replace(&mut self.pending, rest),
                    ending,
                }));
            }
            if over {
                bail!(
                    "a line is larger than the node's limit of {} bytes; split it",
                    self.line_bytes_max
                );
            }
            if ended {
                return Ok(None);
            }
            self.read()?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let (mut lines, mut all) =
            (Lines::new(Box::new(io::Cursor::new(bytes.to_vec())), 20), Vec::new());
        while let Some(block) = lines.next_block()? {
            all.extend(block.lines().map(<[u8]>::to_vec));
        }
        Ok(all)
    }

    #[test]
    fn a_file_gives_the_same_lines_however_it_was_saved() {
        let utf16: Vec<u8> =
            "\u{feff}süd\r\n\r\nb\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts =
            ["süd\n\nb\n", "süd\n\nb", "süd\r\n\r\nb\r\n", "süd\r\rb\r", "\u{feff}süd\n\nb\n"];
        for bytes in texts.iter().map(|text| text.as_bytes()).chain([&utf16[..]]) {
            assert_eq!(read(bytes).unwrap(), ["süd".as_bytes(), b"", b"b"], "{bytes:?}");
        }
    }

    #[test]
    fn other_bytes_pass_unchanged() {
        assert_eq!(read(b"s\xfcd\ra\n").unwrap(), [b"s\xfcd\ra"]);
        assert!(read(b"").unwrap().is_empty());
    }

    #[test]
    fn an_endless_line_is_refused_without_reading_it_all() {
        let error = Lines::new(Box::new(io::repeat(b'x')), 20).next_block().err().unwrap();
        assert!(error.to_string().contains("limit of 20 bytes"));
    }
}
