//! Finding the filters that match a topic, in time that grows with its levels and not with their number.

use std::collections::HashMap;

/// Filters, a level at a time. Each has a value for each number that has it.
pub(super) struct FilterTree<T> {
    /// The values of the filter that ends here, in the order of their numbers.
    values: Vec<(u32, T)>,
    children: HashMap<Box<str>, Self>,
}

impl<T> Default for FilterTree<T> {
    fn default() -> Self {
        Self { values: Vec::new(), children: HashMap::new() }
    }
}

impl<T> FilterTree<T> {
    /// Gives a number a filter, or another value for one that it has.
    pub fn insert(&mut self, filter: &str, number: u32, value: T) {
        let mut tree = self;
        for level in filter.split('/') {
            tree = tree.children.entry(level.into()).or_default();
        }
        match tree.values.binary_search_by_key(&number, |(number, _)| *number) {
            Ok(index) => tree.values[index].1 = value,
            Err(index) => tree.values.insert(index, (number, value)),
        }
    }

    pub fn remove(&mut self, filter: &str, number: u32) {
        self.remove_below(filter.split('/'), number);
    }

    fn remove_below<'f>(&mut self, mut levels: impl Iterator<Item = &'f str>, number: u32) {
        let Some(level) = levels.next() else {
            return self.values.retain(|(other, _)| *other != number);
        };
        if let Some(child) = self.children.get_mut(level) {
            child.remove_below(levels, number);
            if child.values.is_empty() && child.children.is_empty() {
                self.children.remove(level);
            }
        }
    }

    /// Visits the values of each filter that matches.
    pub fn visit(&self, topic: &str, visit: &mut impl FnMut(&[(u32, T)])) {
        self.visit_below(Some(topic), !topic.starts_with('$'), visit);
    }

    /// `rest` is the levels of the topic that are left, if any are.
    fn visit_below(
        &self,
        rest: Option<&str>,
        takes_wildcards: bool,
        visit: &mut impl FnMut(&[(u32, T)]),
    ) {
        let wildcard = |level| self.children.get(level).filter(|_| takes_wildcards);
        if let Some(all) = wildcard("#") {
            visit(&all.values);
        }
        let Some(rest) = rest else { return visit(&self.values) };
        let (level, rest) =
            rest.split_once('/').map_or((rest, None), |(level, rest)| (level, Some(rest)));
        for child in [self.children.get(level), wildcard("+")].into_iter().flatten() {
            child.visit_below(rest, true, visit);
        }
    }
}

#[cfg(test)]
mod tests {
    use postroad_protocol::topics::matches;

    use super::*;

    /// Every text of one to three of these levels.
    fn texts(levels: &[&str]) -> Vec<String> {
        let mut all: Vec<String> = levels.iter().map(|level| (*level).to_owned()).collect();
        for index in 0..levels.len() * (1 + levels.len()) {
            let start = all[index].clone();
            all.extend(levels.iter().map(|level| format!("{start}/{level}")));
        }
        all
    }

    #[test]
    fn the_tree_finds_what_trying_each_filter_finds_and_ends_up_empty() {
        let mut filters = texts(&["a", "", "$b", "+", "#"]);
        filters.retain(|filter| !filter.contains("#/"));
        let mut tree = FilterTree::default();
        for (number, filter) in (0..).zip(&filters) {
            tree.insert(filter, number, ());
        }
        for topic in texts(&["a", "", "$b", "c"]) {
            let mut found = Vec::new();
            tree.visit(&topic, &mut |values| {
                found.extend(values.iter().map(|(number, ())| *number))
            });
            found.sort_unstable();
            let tried = (0..).zip(&filters).filter(|(_, filter)| matches(filter, &topic));
            assert!(found.iter().copied().eq(tried.map(|(number, _)| number)), "{topic}");
        }
        for (number, filter) in (0..).zip(&filters) {
            tree.remove(filter, number);
        }
        assert!(tree.children.is_empty());
    }
}
