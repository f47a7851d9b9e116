//! Which gaps are still open.
//!
//! The answer is worked out on demand, so the order in which notes arrive does not matter.

use std::collections::BTreeMap;

use crate::{Note, Range};

/// What is left of `range` without the `others`.
pub(crate) fn subtract(range: &Range, mut others: Vec<Range>) -> Vec<Range> {
    others.sort_by_key(|other| *other.start());
    let mut from = Some(*range.start());
    let to = *range.end();
    let mut left = Vec::new();
    for other in others.iter().filter(|other| !other.is_empty() && *other.start() <= to) {
        let Some(start) = from.filter(|from| from <= other.end()) else { continue };
        if start < *other.start() {
            left.push(start..=*other.start() - 1);
        }
        from = other.end().checked_add(1);
    }
    left.extend(from.filter(|from| *from <= to).map(|from| from..=to));
    left
}

/// What is left of each gap among `notes` once the ranges that were sent again for it are taken out.
pub fn open_gaps(notes: Vec<Note>) -> Vec<Note> {
    let mut groups: BTreeMap<_, (Vec<Note>, Vec<Range>)> = BTreeMap::new();
    for note in notes {
        let key = (note.source.clone(), note.destination.clone(), note.version);
        let (gaps, fills) = groups.entry(key).or_default();
        if note.gap.is_some() { gaps.push(note) } else { fills.push(note.range) }
    }
    let mut open = Vec::new();
    for (gaps, fills) in groups.into_values() {
        for gap in gaps {
            let left = subtract(&gap.range, fills.clone());
            open.extend(left.into_iter().map(|range| Note { range, ..gap.clone() }));
        }
    }
    open
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(range: Range, version: u64, is_gap: bool) -> Note {
        let gap = is_gap.then(|| ("expired".to_owned(), 1));
        Note { source: "A.A".into(), destination: "B.B".into(), range, version, gap }
    }

    #[test]
    fn a_fill_settles_only_its_range_of_its_own_gap_to_its_destination() {
        let left = |fills: &[Note]| {
            let open = open_gaps([&[note(10..=20, 5, true)], fills].concat());
            open.into_iter().map(|gap| gap.range).collect::<Vec<_>>()
        };
        let inner = note(12..=13, 5, false);
        let overlapping = note(13..=15, 5, false);
        assert_eq!(left(&[overlapping, inner, note(20..=30, 5, false)]), [10..=11, 16..=19]);
        assert_eq!(left(&[note(i64::MIN..=i64::MAX, 5, false)]), []);
        let elsewhere = Note { destination: "C.C".into(), ..note(0..=30, 5, false) };
        assert_eq!(
            left(&[
                note(0..=30, 4, false),
                note(0..=30, 6, false),
                note(0..=9, 5, false),
                elsewhere
            ]),
            [10..=20]
        );
    }
}
