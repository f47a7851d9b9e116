//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::io::ErrorKind;
use std::path::Path;

/// Splits a line at its colons, undoing escapes. A field that is a bare `*` is `None`.
fn fields(line: &str) -> Vec<Option<String>> {
    let mut fields = Vec::new();
    let mut letters = line.chars();
    let mut field = String::new();
    let mut is_escaped = false;
    loop {
        match letters.next() {
            Some('\\') => {
                field.push(letters.next().unwrap_or('\\'));
                is_escaped = true;
            }
            Some(letter) if letter != ':' => field.push(letter),
            end => {
                let is_wildcard = field == "*" && !is_escaped && fields.len() < 4;
                fields.push(if is_wildcard { None } else { Some(field) });
                field = String::new();
                is_escaped = false;
                if end.is_none() {
                    return fields;
                }
            }
        }
    }
}

/// The password on the first line that matches.
fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    let lines = text.lines().filter(|line| !line.starts_with('#')).map(fields);
    let matches = |line: &Vec<Option<String>>| {
        line.iter()
            .zip(wanted)
            .all(|(field, wanted)| field.as_ref().is_none_or(|field| field == wanted))
    };
    lines.filter(|line| line.len() > 4).find(matches)?.swap_remove(4)
}

/// The password for a host, a port, a database and a user. A file that is missing has none.
pub(super) fn look_up(path: &Path, wanted: [&str; 4]) -> Result<Option<String>, String> {
    let unusable =
        |cause: &dyn std::fmt::Display| format!("cannot use {}: {cause}", path.display());
    let metadata = match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        metadata => metadata.map_err(|error| unusable(&error))?,
    };
    if !metadata.is_file() {
        return Err(unusable(&"it is not a plain file"));
    }
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
        return Err(unusable(&"others have access to it; run chmod 600 on it"));
    }
    let text = postroad_text::read_file(path).map_err(|error| unusable(&error))?;
    Ok(find(&text, wanted))
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn the_first_line_that_matches_gives_the_password_with_its_escapes_undone() {
        let text =
            "#*:*:*:*:no\nshort:1\n\\*:*:*:*:star\n\\:\\:1:5432:*:hub:a\\:b\\\\\r\n*:*:d:*:*\n";
        assert_eq!(find(text, ["::1", "5432", "d", "hub"]).unwrap(), "a:b\\");
        assert_eq!(find(text, ["::1", "5433", "d", "hub"]).unwrap(), "*");
        assert_eq!(find(text, ["*", "1", "d", "hub"]).unwrap(), "star");
        assert_eq!(find(text, ["db", "5432", "e", "hub"]), None);
    }
}
