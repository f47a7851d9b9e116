//! Keys for simulated machines. They come from a seed, so they are no secret.

use std::cell::RefCell;

use fastrand::Rng;
use postroad_core::access::{Grants, PrivateKey, PublicKey, Trusted};

use crate::Machine;

thread_local! {
    static RANDOM: RefCell<Rng> = const { RefCell::new(Rng::with_seed(0)) };
}

/// What each session's keys are made from. A node takes a plain function, so it is the thread's.
fn random() -> u64 {
    RANDOM.with_borrow_mut(|random| random.u64(..))
}

impl Machine {
    /// Gives it the key that it will start with, and returns the public half.
    pub fn give_key(&mut self, seed: u64) -> PublicKey {
        RANDOM.set(Rng::with_seed(seed));
        let key = Box::leak(PrivateKey::generate(random).into());
        self.config.keys.own = Some((key, random));
        key.public()
    }

    /// Lists a peer's key in the settings that it will start with.
    pub fn list_key(&mut self, name: &str, key: PublicKey, grants: Option<Grants<'static>>) {
        let mut listed = Trusted::default();
        listed.name = name.parse().expect("a valid name");
        listed.key = key;
        listed.grants = grants;
        self.config.keys.trusted = [self.config.keys.trusted, &[listed]].concat().leak();
    }
}
