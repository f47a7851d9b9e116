//! Making a sender's name for a file into one that is safe in a folder of any system.

use super::staging::FOLDER_PREFIX;

/// File systems allow 255 bytes, and a number may have to be added.
const NAME_BYTES_MAX: usize = 240;
/// What follows a name's last dot is kept when the name is cut, if it is no longer than this.
const EXTENSION_BYTES_MAX: usize = 16;

/// Whether a character could separate folders, name a drive or a stream, or disguise the name.
fn is_unsafe(letter: char) -> bool {
    letter.is_control()
        || r#"/\:*?"<>|"#.contains(letter)
        || matches!(letter, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Whether Windows takes the name for a device, which it does whatever follows a dot.
fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).trim_end().to_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    port.is_some_and(|number| number.chars().count() == 1 && number.starts_with(char::is_numeric))
        || ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&stem.as_str())
}

/// A name's stem, and its extension with the dot.
fn split(name: &str) -> (&str, &str) {
    match name.rfind('.') {
        Some(dot) if dot > 0 && name.len() - dot <= EXTENSION_BYTES_MAX => name.split_at(dot),
        _ => (name, ""),
    }
}

/// One component of a path, which is the given name if nothing is wrong with that.
pub(super) fn safe(given: &str) -> String {
    let plain = given.replace(is_unsafe, "_");
    let (stem, extension) = split(&plain);
    let stem = &stem[..stem.floor_char_boundary(NAME_BYTES_MAX - extension.len())];
    let cut = format!("{stem}{extension}");
    // Windows drops dots and spaces at the end, and "." and ".." are folders.
    let name = cut.trim_end_matches(['.', ' ']);
    if name.is_empty() || is_device(name) || name.to_lowercase().starts_with(FOLDER_PREFIX) {
        return format!("_{name}");
    }
    name.to_owned()
}

/// What a safe name becomes when a file has it already: `log.txt`, then `log.1.txt`, and so on.
pub(super) fn numbered(name: &str, number: u64) -> String {
    if number == 0 {
        return name.to_owned();
    }
    let (stem, extension) = split(name);
    format!("{stem}.{number}{extension}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_is_a_path_a_device_or_the_staging_folder() {
        for (given, expected) in [
            ("firmware 1.2.bin", "firmware 1.2.bin"),
            ("../../etc/passwd", ".._.._etc_passwd"),
            ("/etc/passwd", "_etc_passwd"),
            (r"C:\boot.ini", "C__boot.ini"),
            (r"\\host\share", "__host_share"),
            ("a.txt:stream", "a.txt_stream"),
            ("..", "_"),
            (".. ", "_"),
            ("", "_"),
            ("nul", "_nul"),
            ("Com1 .tar.gz", "_Com1 .tar.gz"),
            ("LPT²", "_LPT²"),
            ("common.txt", "common.txt"),
            ("a\0b\n\u{1b}[2J\u{202e}", "a_b__[2J_"),
            (".Postroad-0", "_.Postroad-0"),
        ] {
            assert_eq!(safe(given), expected);
        }
    }

    #[test]
    fn a_long_name_keeps_its_extension_and_has_room_for_a_number() {
        let name = numbered(&safe(&format!("{}.bin", "é".repeat(300))), 4_000_000_000);
        assert!(name.len() <= 255 && name.ends_with("é.4000000000.bin"), "{name}");
    }
}
