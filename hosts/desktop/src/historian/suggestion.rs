//! Saying that a pattern matches no point, and which point may have been meant.

use postroad_sql::{Database, DatabaseError, Pattern};

/// No more names than this are compared with the pattern, though all are matched against it.
const COMPARED_MAX: usize = 200_000;
/// How much of a name or a pattern is compared.
const COMPARED_CHARACTERS: usize = 64;

fn folded(text: &str) -> String {
    text.chars().take(COMPARED_CHARACTERS).flat_map(char::to_lowercase).collect()
}

/// The message, unless the pattern matches some point of the source, or of any.
pub(super) fn suggest(
    database: &mut dyn Database,
    source: Option<&str>,
    text: &str,
) -> Result<Option<String>, DatabaseError> {
    let pattern = Pattern::new(text);
    let loose = Pattern::new(&format!("*{}*", text.to_lowercase()));
    let wanted = folded(&text.replace(['*', '?'], ""));
    let mut best: Option<(f64, String)> = None;
    let mut compared = 0..COMPARED_MAX;
    let mut after = (String::new(), String::new());
    loop {
        let names = database.names(source, (&after.0, &after.1))?;
        if names.iter().any(|(source, point)| pattern.matches(source, point)) {
            return Ok(None);
        }
        for ((source, point), _) in names.iter().zip(&mut compared) {
            let whole = text.contains('/').then(|| format!("{source}/{point}"));
            for name in [point].into_iter().chain(&whole) {
                let holds_it = loose.matches("", &name.to_lowercase());
                let score =
                    f64::from(u8::from(holds_it)) + strsim::jaro_winkler(&wanted, &folded(name));
                if best.as_ref().is_none_or(|(highest, _)| score > *highest) {
                    best = Some((score, name.clone()));
                }
            }
        }
        let Some(last) = names.into_iter().last() else { break };
        after = last;
    }
    let advice = match best {
        Some((_, name)) => format!("did you mean '{}'?", name.escape_debug()),
        None => "the database has none yet".to_owned(),
    };
    Ok(Some(format!("no point matches '{}'; {advice}", text.escape_debug())))
}
