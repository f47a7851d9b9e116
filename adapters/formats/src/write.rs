//! The body of a request to InfluxDB's write API.
//!
//! Unlike a file's, its unit of time is known, a line may leave its time out, and a bad line need
//! not spoil the others.

use postroad_core::history::Sample;

use crate::error::ReadError;
use crate::line_protocol::LineProtocol;
use crate::lines::Lines;

/// Stands for a line that is not UTF-8. It is bad by itself, and inside a string too.
const UNREADABLE: &str = "\"\u{fffd}";

/// Reads line protocol one line at a time.
pub struct WriteBody<'b>(LineProtocol<&'b [u8]>);

impl<'b> WriteBody<'b> {
    /// A body as text, in which each line that was not UTF-8 is a bad one.
    pub fn decode(bytes: Vec<u8>) -> String {
        String::from_utf8(bytes).unwrap_or_else(|error| {
            let lines = error.as_bytes().split(|byte| *byte == b'\n');
            lines.flat_map(|line| [str::from_utf8(line).unwrap_or(UNREADABLE), "\n"]).collect()
        })
    }

    /// A timestamp counts units of `unit` nanoseconds. A line without one has the time `now`,
    /// rounded down to that unit.
    pub fn new(text: &'b str, unit: i64, now: i64) -> Self {
        let lines = Lines::new(text.as_bytes(), encoding_rs::UTF_8);
        Self(LineProtocol::of_request(lines, unit, now - now.rem_euclid(unit.max(1))))
    }

    /// Visits all the samples of the next line or, if it is bad, none. `None` is the end.
    pub fn next_line(&mut self, visit: impl FnMut(&Sample)) -> Option<Result<(), ReadError>> {
        let mut line = self.0.visit_line(visit)?;
        if line.is_err() && self.0.lines().record().ends_with(UNREADABLE) {
            line = Err(ReadError::new("it is not UTF-8"));
        }
        Some(line.map_err(|error| error.at(self.0.lines().line())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_line_gives_nothing_and_spoils_no_other() {
        let long = "x".repeat(1100);
        let text =
            format!("m,b=2,a=1 f=1i 7\nm f=1,g=oops 8\n# note\nm f=1,{long}=2\nm f=2.5\nm f=1 1.5");
        let text = WriteBody::decode(
            [text.as_bytes(), b"\nm f=\"\xe9\"\nm f=\"a\n\xe9\n\"\nm g=1 1"].concat(),
        );
        let (mut body, mut samples, mut errors) =
            (WriteBody::new(&text, 1000, 9999), vec![], vec![]);
        while let Some(line) = body.next_line(|it| samples.push((it.point.to_owned(), it.time))) {
            errors.extend(
                line.err().map(|error| error.to_string().split(':').next().unwrap().to_owned()),
            );
        }
        assert_eq!(
            samples,
            [("m,a=1,b=2 f", 7000), ("m f", 9000), ("m g", 1000)].map(|it| (it.0.to_owned(), it.1))
        );
        assert_eq!(errors, ["line 2", "line 4", "line 6", "line 7", "line 8", "line 10"]);
    }
}
