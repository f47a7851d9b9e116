//! A message's properties and its sender's own headers, as NATS headers.
//!
//! A property is `Postroad-Name`. A sender's header goes as it is, unless NATS would misread it or
//! obey it: then it is `Postroad-Header: name=value`. Properties and wrapped headers are
//! percent-encoded.

use async_nats::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

const OURS: &str = "Postroad-";
const WRAPPED: &str = "Postroad-Header";
/// Some servers look for their own headers anywhere in a message's, even inside a value.
const THEIRS: &str = "Nats-";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

fn encode(text: &str) -> String {
    let mut text = utf8_percent_encode(text, ESCAPED).to_string();
    if text.contains(THEIRS) {
        text = text.replace(THEIRS, "Nats%2D");
    }
    // Spaces at either end would be trimmed.
    if text.starts_with(' ') || text.ends_with(' ') { text.replace(' ', "%20") } else { text }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into)
}

/// The rest of `name` after `prefix`, which may be in any letter case.
fn after<'t>(prefix: &str, name: &'t str) -> Option<&'t str> {
    let (start, rest) = name.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// The headers of one message.
#[derive(Clone, Debug, Default)]
pub struct Headers(pub(crate) HeaderMap);

impl Headers {
    /// Adds a property, whose name is lower-case words with hyphens between them.
    pub fn add_property(&mut self, name: &str, value: &str) {
        let mut full = OURS.to_owned();
        let mut is_first = true;
        for letter in name.chars() {
            full.push(if is_first { letter.to_ascii_uppercase() } else { letter });
            is_first = letter == '-';
        }
        self.0.append(full, encode(value));
    }

    /// Adds one of the sender's own headers.
    pub fn add(&mut self, name: &str, value: &str) {
        let is_plain = !name.is_empty()
            && [OURS, THEIRS].iter().all(|prefix| after(prefix, name).is_none())
            && [name, value].iter().all(|text| !text.contains(THEIRS))
            && !value.contains(char::is_control)
            && value.trim() == value;
        match (name.parse::<HeaderName>(), value.parse::<HeaderValue>()) {
            (Ok(name), Ok(value)) if is_plain => self.0.append(name, value),
            _ => {
                let name = encode(name).replace('=', "%3D");
                self.0.append(WRAPPED, format!("{name}={}", encode(value)))
            }
        }
    }

    /// Reads the headers back. Each property is offered to `take`. The result has the other headers,
    /// and any property that was not taken, sorted by name.
    pub fn read(&self, mut take: impl FnMut(&str, &str) -> bool) -> Vec<(String, String)> {
        let mut others = Vec::new();
        for (name, values) in self.0.iter() {
            let name: &str = name.as_ref();
            for value in values.iter().map(HeaderValue::as_str) {
                if name.eq_ignore_ascii_case(WRAPPED)
                    && let Some((inner_name, inner_value)) = value.split_once('=')
                {
                    others.push((decode(inner_name), decode(inner_value)));
                    continue;
                }
                let is_taken = after(OURS, name)
                    .is_some_and(|property| take(&property.to_ascii_lowercase(), &decode(value)));
                if !is_taken {
                    others.push((name.to_owned(), value.to_owned()));
                }
            }
        }
        others.sort_by(|one, other| one.0.cmp(&other.0));
        others
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_and_none_is_an_order_to_the_server() {
        let texts =
            ["", " a ", "a\r\nb: c", "é=%41", "Nats-Rollup", "x Nats-Msg-Id: 1", "postroad-ttl"];
        for (name, value) in texts.into_iter().flat_map(|name| texts.map(|value| (name, value))) {
            let mut headers = Headers::default();
            headers.add(name, value);
            headers.add_property("correlation-id", value);
            assert!(headers.0.get("Postroad-Correlation-Id").is_some());
            assert!(!format!("{headers:?}").contains("Nats-"), "{headers:?}");
            let mut taken = Vec::new();
            let others = headers.read(|name, value| {
                taken.push([name, value].map(str::to_owned));
                true
            });
            assert_eq!(others, [(name.to_owned(), value.to_owned())]);
            assert_eq!(taken, [["correlation-id", value]]);
        }
    }
}
