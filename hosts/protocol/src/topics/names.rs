//! The names of topics, and the filters that match them. Both are as in MQTT.

use crate::{ErrorKind, Refusal};

/// The longest filter.
pub const FILTER_BYTES_MAX: usize = 4096;
/// The most levels that a filter may have.
pub const FILTER_LEVELS_MAX: usize = 200;
const SHARED_PREFIX: &str = "$share/";

fn invalid(text: &str, cause: &str) -> Refusal {
    let shown: String = text.chars().take(100).collect();
    Refusal::new(ErrorKind::Invalid, format!("'{}' is {cause}", shown.escape_debug()))
}

/// Whether a text has no control characters and no noncharacters. MQTT lets a client hang up on
/// those, and then one publication would keep a subscriber from all that follow it.
#[inline]
pub fn is_plain_text(text: &str) -> bool {
    let is_noncharacter = |code: u32| code & 0xFFFE == 0xFFFE || (0xFDD0..=0xFDEF).contains(&code);
    text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        || !text
            .chars()
            .any(|character| character.is_control() || is_noncharacter(character.into()))
}

/// Checks the name of a topic.
pub fn check_topic(topic: &str) -> Result<(), Refusal> {
    if topic.is_empty()
        || topic.bytes().any(|byte| matches!(byte, b'+' | b'#'))
        || !is_plain_text(topic)
    {
        let cause = "not a topic, which is text such as plant/pump/speed with no +, # or control characters";
        return Err(invalid(topic, cause));
    }
    Ok(())
}

/// Checks a filter that is not shared.
pub fn check_filter(filter: &str) -> Result<(), Refusal> {
    let is_level = |level: &str| level == "+" || !level.contains(['+', '#', '\0']);
    let levels = filter.strip_suffix("/#").unwrap_or(filter);
    if filter.is_empty() || filter != "#" && !levels.split('/').all(is_level) {
        let cause = "not a filter of topics: + stands for one whole level, and a last level of # \
                     for all the rest, as in plant/+/speed or plant/#";
        return Err(invalid(filter, cause));
    }
    if filter.len() > FILTER_BYTES_MAX || filter.split('/').count() > FILTER_LEVELS_MAX {
        let cause =
            format!("over the limit of {FILTER_BYTES_MAX} bytes and {FILTER_LEVELS_MAX} levels");
        return Err(invalid(filter, &cause));
    }
    Ok(())
}

/// Checks what a client subscribes to. Returns whether that is `$share/GROUP/FILTER`, and the filter.
pub fn split_shared(text: &str) -> Result<(bool, &str), Refusal> {
    let Some(rest) = text.strip_prefix(SHARED_PREFIX) else {
        return check_filter(text).map(|()| (false, text));
    };
    match rest.split_once('/') {
        Some((group, filter)) if group.len() <= FILTER_BYTES_MAX && check_topic(group).is_ok() => {
            check_filter(filter).map(|()| (true, filter))
        }
        _ => Err(invalid(text, "not a shared subscription, which is $share/GROUP/FILTER")),
    }
}

/// Whether a filter matches a topic. A wildcard does not match a first level that starts with `$`.
pub fn matches(filter: &str, topic: &str) -> bool {
    // A topic is a filter that matches only itself.
    covers(filter, topic)
}

/// Whether the `wide` filter matches every topic that the `narrow` one does.
pub fn covers(wide: &str, narrow: &str) -> bool {
    if narrow.starts_with('$') && wide.starts_with(['+', '#']) {
        return false;
    }
    let mut narrow = narrow.split('/');
    for level in wide.split('/') {
        match (level, narrow.next()) {
            ("#", _) => return true,
            (_, None | Some("#")) => return false,
            (_, Some(other)) if level == "+" || level == other => {}
            _ => return false,
        }
    }
    narrow.next().is_none()
}

/// Whether some topic matches both filters.
pub fn overlap(one: &str, other: &str) -> bool {
    let [mut one, mut other] = [one, other].map(|filter| filter.split('/'));
    loop {
        match (one.next(), other.next()) {
            (None, None) | (Some("#"), _) | (_, Some("#")) => return true,
            (Some(left), Some(right)) if left == right || left == "+" || right == "+" => {}
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_match_as_the_examples_of_the_standard_do() {
        for (filter, matched, unmatched) in [
            ("sport/#", &["sport", "sport/", "sport/a/b"][..], &["sports", "Sport/a"][..]),
            ("sport/+", &["sport/", "sport/a"], &["sport", "sport/a/b"]),
            ("+/+", &["/finance", "a/b"], &["a", "$SYS/a"]),
            ("#", &["a", "/", "a/$b"], &["$SYS"]),
            ("$SYS/+/a", &["$SYS/monitor/a"], &["SYS/monitor/a"]),
        ] {
            assert!(matched.iter().all(|topic| matches(filter, topic)), "{filter}");
            assert!(!unmatched.iter().any(|topic| matches(filter, topic)), "{filter}");
        }
    }

    #[test]
    fn a_filter_covers_only_those_that_are_no_wider() {
        assert!(covers("a/#", "a/+/c") && covers("a/+", "a/+") && covers("a/#", "a/#"));
        assert!(!covers("a/+", "a/#") && !covers("a/b", "a/+") && !covers("a/+/#", "a/#"));
        assert!(overlap("a/+/c", "+/b/#") && overlap("a", "a/#") && !overlap("a/+", "a/b/c"));
    }

    #[test]
    fn a_wildcard_is_a_whole_level_and_a_group_has_a_name() {
        for bad in
            ["", "a#", "#/a", "a/#/#", "+a", "a/b+", "a\0", "$share/g", "$share//a", "$share/+/a"]
        {
            assert!(split_shared(bad).is_err(), "{bad}");
        }
        assert_eq!(split_shared("$share/g//+/#"), Ok((true, "/+/#")));
        assert_eq!(split_shared("/#"), Ok((false, "/#")));
    }
}
