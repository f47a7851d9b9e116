//! Whether a consumer's filters suit a bridge's subject.

use serde_json::Value;

/// Whether every subject that `filter` matches is matched by `subject` too.
fn covers(subject: &str, filter: &str) -> bool {
    let mut wide = subject.split('.');
    let mut narrow = filter.split('.');
    loop {
        match (wide.next(), narrow.next()) {
            (None, None) | (Some(">"), Some(_)) => return true,
            (Some("*"), Some(token)) if token != ">" => {}
            (Some(one), Some(other)) if one == other => {}
            _ => return false,
        }
    }
}

/// Checks a consumer's configuration, as the server gives it. A single filter must equal the
/// bridge's subject. A subject cannot spell a list, so several filters need only all be within it.
pub(crate) fn check(config: &Value, subject: &str) -> Result<(), String> {
    let several = config["filter_subjects"].as_array().into_iter().flatten();
    let filters = several.chain([&config["filter_subject"]]).filter_map(Value::as_str);
    match &filters.filter(|filter| !filter.is_empty()).collect::<Vec<_>>()[..] {
        [] if subject == ">" => Ok(()),
        [] => Err("it has no filter, and the bridge's subject is not '>'".to_owned()),
        [filter] if *filter == subject => Ok(()),
        [filter] => Err(format!("its filter is '{filter}', and not the bridge's subject")),
        filters => match filters.iter().find(|filter| !covers(subject, filter)) {
            Some(filter) => {
                Err(format!("its filter '{filter}' is not within the bridge's subject"))
            }
            None => Ok(()),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn a_subject_covers_only_filters_that_match_nothing_more() {
        for (subject, inside, outside) in [
            ("a.*", "a.1", "a.>"),
            ("a.*", "a.*", "a.1.2"),
            ("a.>", "a.*.2", "a"),
            ("*.1", "b.1", "b.*"),
        ] {
            assert!(covers(subject, inside) && !covers(subject, outside), "{subject}");
        }
    }
}
