//! The body of a request to InfluxDB's write API.
//!
//! A request differs from a file: its unit of time is known, a line may leave its time out, and a bad
//! line spoils no other. Nobody is there to correct a line, so any line that InfluxDB would take is
//! kept, even if a sample cannot hold it as it is. A long name is shortened, and a long text is split.

use std::fmt::Write;

use postroad_core::history::{POINT_BYTES_MAX, Sample, TEXT_BYTES_MAX, Value};

use crate::body_lines::BodyLines;
use crate::error::{Quoted, ReadError};
use crate::line_protocol::{LineProtocol, Records};
use crate::line_quality::QualityField;

/// What each part of a shortened name may take. Stores hold such names, so these cannot change.
const BUCKET_BYTES_MAX: usize = 128;
const SERIES_BYTES_MAX: usize = 600;
const FIELD_BYTES_MAX: usize = 256;
/// A tilde and 32 hexadecimal digits.
const DIGEST_BYTES: usize = 33;

/// Reads line protocol one line at a time, and each line one sample at a time.
pub struct WriteBody<'b> {
    protocol: LineProtocol<BodyLines<'b>>,
    /// What goes before each name.
    prefix: String,
    name: String,
    /// The line's series key, once a name has needed it shortened.
    short_series: Option<String>,
    /// For a text that is being split: how many parts have been given, and how many bytes.
    split: Option<(usize, usize)>,
    alteration: Option<&'static str>,
}

/// `text` if it fits, and otherwise its start and a digest (FNV-1a) of all of it.
fn shortened(text: &str, bytes_max: usize) -> String {
    if text.len() <= bytes_max {
        return text.to_owned();
    }
    let step = |digest: u128, byte| (digest ^ u128::from(byte)).wrapping_mul((1 << 88) + 0x13B);
    let digest = text.bytes().fold(0x6C62_272E_07BB_0142_62B8_2175_6295_C58D, step);
    format!("{}~{digest:032x}", &text[..text.floor_char_boundary(bytes_max - DIGEST_BYTES)])
}

impl<'b> WriteBody<'b> {
    /// A timestamp counts units of `unit` nanoseconds. A line without one has the time `now`,
    /// rounded down to that unit.
    pub fn new(body: &'b [u8], unit: i64, now: i64) -> Self {
        let now = now - now.rem_euclid(unit.max(1));
        Self {
            protocol: LineProtocol::of_request(BodyLines::new(body), unit, now),
            prefix: String::new(),
            name: String::new(),
            short_series: None,
            split: None,
            alteration: None,
        }
    }

    /// A bucket's name as points have it: short, and with no space, backslash or control character.
    /// As in InfluxDB 1.8, a bucket is a database and any retention policy other than the default.
    pub fn bucket_name(given: &str) -> String {
        let plain = given.strip_suffix("/autogen").or(given.strip_suffix('/'));
        let mut name = String::new();
        for character in plain.filter(|name| !name.is_empty()).unwrap_or(given).chars() {
            match character {
                '\0'..=' ' | '%' | '\\' | '\x7F' => _ = write!(name, "%{:02X}", character as u8),
                _ => name.push(character),
            }
        }
        shortened(&name, BUCKET_BYTES_MAX)
    }

    /// Begins each name with a [bucket's](Self::bucket_name), a colon and a space. A line's own
    /// names have only one unescaped space, so none of them is like that.
    pub fn in_bucket(self, bucket: &str) -> Self {
        Self { prefix: format!("{bucket}: "), ..self }
    }

    /// Reads qualities from the tag or the field that this names.
    pub fn with_quality(self, field: Option<QualityField>) -> Self {
        Self { protocol: self.protocol.with_quality(field), ..self }
    }

    /// Moves to the next line, and returns `None` at the end. A bad line has no samples.
    pub fn next_line(&mut self) -> Option<Result<(), ReadError>> {
        self.short_series = None;
        self.split = None;
        self.alteration = None;
        let parsed = self.protocol.parse_next()?;
        Some(parsed.map_err(|error| {
            // A request has a parameter where a file has a flag.
            self.remark(
                &error.without_line().to_string().replace("--quality-scale ", "quality_scale="),
            )
        }))
    }

    /// The line's next sample.
    pub fn next_sample(&mut self) -> Option<Sample<'_>> {
        if self.split.is_none() && !self.protocol.next_field() {
            return None;
        }
        let mut sample = self.protocol.sample();
        let (parts, start) = self.split.take().unwrap_or_default();
        if let Value::Text(text) = sample.value
            && text.len() > TEXT_BYTES_MAX
        {
            let end = text.floor_char_boundary(start + TEXT_BYTES_MAX);
            sample.value = Value::Text(&text[start..end]);
            self.split = (end < text.len()).then_some((parts + 1, end));
            self.alteration = Some("a text is over 65,535 bytes, and was split into parts");
        }
        if self.prefix.is_empty() && parts == 0 && sample.point.len() <= POINT_BYTES_MAX {
            return Some(sample);
        }
        let suffix = if parts == 0 { String::new() } else { format!(" part={}", parts + 1) };
        self.name.clone_from(&self.prefix);
        if self.prefix.len() + sample.point.len() + suffix.len() <= POINT_BYTES_MAX {
            self.name.push_str(sample.point);
        } else {
            let (series, field) = self.protocol.keys();
            let series =
                self.short_series.get_or_insert_with(|| shortened(series, SERIES_BYTES_MAX));
            let _ = write!(self.name, "{series} {}", shortened(field, FIELD_BYTES_MAX));
            self.alteration = Some("a name is over 1,024 bytes, and was shortened");
        }
        self.name.push_str(&suffix);
        Some(Sample { point: &self.name, ..sample })
    }

    /// After a line's last sample: how the samples differ from what was written, if they do.
    pub fn alteration(&self) -> Option<&'static str> {
        if self.alteration.is_none() && !self.protocol.lines().is_utf8() {
            return Some(r"it is not UTF-8, and each stray byte was kept in the form \xE9");
        }
        self.alteration
    }

    /// A message about the current line, which gives the line's number and quotes its start.
    pub fn remark(&self, what: &str) -> ReadError {
        let lines = self.protocol.lines();
        ReadError::new(format!("{}: {what}", Quoted(lines.record()))).at(lines.line())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample as `name=value@time`, and the numbers of the bad lines.
    fn read(mut body: WriteBody) -> (Vec<String>, Vec<u64>) {
        let mut samples = Vec::new();
        let mut bad = Vec::new();
        while let Some(line) = body.next_line() {
            if line.is_err() {
                bad.push(body.protocol.lines().line());
            }
            while let Some(Sample { point, time, value, .. }) = body.next_sample() {
                assert!(line.is_ok() && point.len() <= POINT_BYTES_MAX);
                samples.push(match value {
                    Value::Text(text) => format!("{point}={text}@{time}"),
                    _ => format!("{point}@{time}"),
                });
            }
        }
        (samples, bad)
    }

    #[track_caller]
    fn check(body: &[u8], samples: &[&str], bad: &[u64]) {
        let read = read(WriteBody::new(body, 1000, 9999));
        assert_eq!(
            (read.0.iter().map(|sample| &**sample).collect(), &*read.1),
            (samples.to_vec(), bad)
        );
    }

    #[test]
    fn a_bad_line_gives_nothing_and_spoils_no_other() {
        let body = b"m,b=2,a=1 f=1i 7\r\nm f=1,g=oops 8\n# note\nm f=2.5\nm f=1 1.5";
        check(body, &["m,a=1,b=2 f@7000", "m f@9000"], &[2, 5]);
    }

    #[test]
    fn an_unclosed_quote_takes_no_later_line_with_it() {
        for later in ["x", " x", ",x", ""] {
            let body = format!("m s=\"oops 1\nm f=1 2\nm s=\"{later}\" 3\nm s=\"oops 4\nm f=1 5");
            let text = format!("m s={later}@3000");
            check(body.as_bytes(), &["m f@2000", &text, "m f@5000"], &[1, 4]);
        }
    }

    #[test]
    fn the_text_of_a_bad_line_is_not_taken_for_lines() {
        check(
            b"m f=bad,s=\"a\nm g=1 1\n\" 1\nm s=\"a\nm g=1 1\n\" noon\nm f=1 2",
            &["m f@2000"],
            &[1, 4],
        );
    }

    #[test]
    fn what_only_influxdb_would_read_is_kept() {
        check(br"m,t=a\\ b f=1 1", &[r"m,t=a\\ b f@1000"], &[]);
        check(br"m,t=a\\ f=1 1", &[r"m,t=a\\ f@1000"], &[]);
        check(br#"m s="say "hi" now" 1"#, &[r#"m s=say "hi" now@1000"#], &[]);
        check(b"m,t=\xe9\r s=\"\xff\n\xe8\" 1", &["m,t=\\xE9\r s=\\xFF\n\\xE8@1000"], &[]);
    }

    #[test]
    fn long_names_stay_apart_and_a_long_text_stays_whole() {
        let long = "é".repeat(600);
        let text = "€".repeat(50_000);
        let body =
            format!("m,t={long}1 f=1\nm,t={long}2 f=1\nm {long}1=1,{long}2=1\nm s=\"{text}\"");
        let (samples, bad) = read(WriteBody::new(body.as_bytes(), 1, 0).in_bucket("test"));
        assert!(bad.is_empty() && samples[0] != samples[1] && samples[2] != samples[3]);
        assert!(samples[0].starts_with("test: m,t=éé") && samples[0].ends_with(" f@0"));
        let names = ["test: m s=", "test: m s part=2=", "test: m s part=3="];
        let parts = samples[4..]
            .iter()
            .zip(names)
            .map(|(sample, name)| &sample[name.len()..sample.len() - 2]);
        assert!(parts.collect::<String>() == text && samples[6].starts_with(names[2]));
    }
}
