//! The words of a header or a comment.

/// More characters than any word in a list has.
const BEYOND_LISTED: usize = 32;

/// The letters and digits alone, in lower case.
pub fn normalised(text: &str) -> String {
    normalised_characters(text).collect()
}

fn normalised_characters(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
}

/// Runs of letters and digits. A capital after a small letter begins a word, as in `TimeUTC`.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|letter: char| !letter.is_alphanumeric());
        let mut follows_small = false;
        let end = rest.find(|letter: char| {
            let begins_word = letter.is_uppercase() && follows_small;
            follows_small = letter.is_lowercase();
            begins_word || !letter.is_alphanumeric()
        });
        let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
        rest = after;
        (!word.is_empty()).then_some(word)
    })
}

/// The index of `word` in a list that spaces separate.
pub fn rank(list: &str, word: &str) -> Option<usize> {
    list.split(' ').position(|listed| listed == word)
}

/// Whether the list has the text, once that is [`normalised`].
pub fn is_in(list: &str, text: &str) -> bool {
    // Under a wrong guess at the delimiter, the text is a whole row.
    let start: String = normalised_characters(text).take(BEYOND_LISTED).collect();
    rank(list, &start).is_some()
}

pub fn has_word(list: &str, text: &str) -> bool {
    words(text).any(|word| is_in(list, word))
}
