//! A wrong time of day for a real node, through libfaketime.

use crate::support::Node;

impl Node {
    /// Sets its clock this far from the truth, as in `+0`, `-2d` or `+5y`. That takes effect at once if
    /// it was started after an earlier call. Its monotonic clock is left alone.
    pub fn set_clock(&mut self, offset: &str) {
        let file = self.beside("faketime");
        let draft = self.beside("faketime.new");
        std::fs::write(&draft, offset).unwrap();
        std::fs::rename(draft, &file).unwrap();
        let library =
            format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
        assert!(std::fs::exists(&library).unwrap(), "tests/system/install provides {library}");
        self.environment.extend([
            ("LD_PRELOAD", library),
            ("FAKETIME_TIMESTAMP_FILE", file),
            ("FAKETIME_NO_CACHE", "1".to_owned()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
        ]);
    }
}
