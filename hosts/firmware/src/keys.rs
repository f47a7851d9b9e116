//! The keys that the factory gave the device. The device talks to its gateway and to nobody else.

use core::mem::MaybeUninit;

use postroad_core::access::{PrivateKey, PublicKey, Settings, Trusted};

use crate::{GATEWAY, board, fill, lend, node};

#[inline(never)]
pub(crate) fn provide(settings: &mut Settings<'static>) {
    let [own, gateway] = board::keys();
    lend! { trusted: [Trusted<'static>; 1], }
    trusted[0].name = node(GATEWAY);
    trusted[0].key = PublicKey(gateway);
    let own = cortex_m::singleton!(: PrivateKey = PrivateKey::from_bytes(&own)).unwrap();
    settings.own = Some((own, board::random));
    settings.trusted = trusted;
}
