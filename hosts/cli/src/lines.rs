//! The lines of a text file, however it was saved.
//!
//! A line ends at LF or CRLF, which is not part of it, or at CR in a file that has no LF. A byte
//! order mark is dropped, and UTF-16 that has one becomes UTF-8. Other bytes pass unchanged.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use postroad_text::BodyReader;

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
    source: BodyReader<Box<dyn Read + Send>>,
    pending: Vec<u8>,
    ending: Option<u8>,
    line_bytes_max: usize,
    ended: bool,
}

impl Lines {
    pub fn new(source: Box<dyn Read + Send>, line_bytes_max: usize) -> Self {
        Self {
            source: BodyReader::new(source),
            pending: Vec::new(),
            ending: None,
            line_bytes_max,
            ended: false,
        }
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        loop {
            let over = self.pending.len() > self.line_bytes_max + 1;
            let ended = self.ended;
            if self.ending.is_none() {
                let seen = |byte| memchr::memchr(byte, &self.pending).map(|_| byte);
                self.ending =
                    seen(b'\n').or_else(|| if over || ended { seen(b'\r') } else { None });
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
            let has_more = self.source.append_to(&mut self.pending);
            self.ended = !has_more.context("cannot read the input")?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut lines = Lines::new(Box::new(io::Cursor::new(bytes.to_vec())), 20);
        let mut all = Vec::new();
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
