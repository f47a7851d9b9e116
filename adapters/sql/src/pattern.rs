//! Patterns of points' names.

use wildmatch::WildMatch;

/// A pattern, in which `*` is any text and `?` any character. With a `/` it may also match
/// `SOURCE/point`, where the source may be in any letter case, and may have its default domain.
#[derive(Clone, Debug)]
pub struct Pattern {
    whole: WildMatch,
    /// What is before the first `/`, and what is after it.
    parts: Option<(WildMatch, WildMatch)>,
}

impl Pattern {
    /// Any text is a pattern.
    pub fn new(text: &str) -> Self {
        let parts = text.split_once('/').map(|(source, point)| {
            let source = source.to_ascii_uppercase().replace("[0000]", "");
            (WildMatch::new(&source), WildMatch::new(point))
        });
        Self { whole: WildMatch::new(text), parts }
    }

    /// Whether the pattern matches a source's point.
    pub fn matches(&self, source: &str, point: &str) -> bool {
        self.whole.matches(point)
            || self.parts.as_ref().is_some_and(|(sources, points)| {
                sources.matches(source) && points.matches(point)
                    || self.whole.matches(&format!("{source}/{point}"))
            })
    }
}
