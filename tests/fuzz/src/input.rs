//! An input as a scene and a list of steps.
//!
//! Steps are parted by a mark and not by lengths, so that inserting a byte changes only one of them.

const MARK: [u8; 2] = [0xF5, 0xFA];
/// Keeps a run short.
const STEPS_MAX: usize = 128;

/// The first byte, and each step's first byte with its rest.
pub fn split(input: &[u8]) -> (usize, Vec<(u8, &[u8])>) {
    let (&scene, mut rest) = input.split_first().unwrap_or((&0, &[]));
    let mut steps = Vec::new();
    while !rest.is_empty() && steps.len() < STEPS_MAX {
        let end = rest.array_windows().position(|pair| *pair == MARK).unwrap_or(rest.len());
        steps.extend(rest[..end].split_first().map(|(kind, bytes)| (*kind, bytes)));
        rest = rest.get(end + MARK.len()..).unwrap_or_default();
    }
    (scene.into(), steps)
}

/// The reverse of [`split`].
pub fn join(scene: usize, steps: &[Vec<u8>]) -> Vec<u8> {
    [vec![scene as u8], steps.join(&MARK[..])].concat()
}
