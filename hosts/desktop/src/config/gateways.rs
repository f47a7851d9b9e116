//! The settings of HTTP, STOMP and the check of health.

use postroad_core::PeerHealth;
use postroad_formats::WriteBody;

use super::history::lifetime;
use super::{Setter, is_off, listen_address, or_none};

/// Where `auto` serves HTTP, if nothing else does.
const HTTP_DEFAULT: &str = "127.0.0.1:7802";

pub(super) const KEYS: [(&str, Setter); 6] = [
    ("http", |config, value| {
        config.gateways.is_http_optional = value.eq_ignore_ascii_case("auto");
        let value = if config.gateways.is_http_optional { HTTP_DEFAULT } else { value };
        address(value).map(|it| config.gateways.http = it)
    }),
    ("stomp", |config, value| address(value).map(|it| config.gateways.stomp = it)),
    ("HISTORY_MAIN_BUCKET", |config, value| {
        let is_given = !(value.is_empty() || value.eq_ignore_ascii_case("auto"));
        config.gateways.main_bucket = is_given.then(|| WriteBody::bucket_name(value));
        Ok(())
    }),
    ("HEALTH_SILENCE", |config, value| {
        let given = (!value.eq_ignore_ascii_case("auto")).then(|| or_none(value, lifetime));
        let silence = given.transpose()?.map(|ms| ms.unwrap_or(u64::MAX));
        Ok(silence).map(|ms| config.gateways.health.silence_ms = ms)
    }),
    ("HEALTH_AGE", |config, value| {
        or_none(value, lifetime).map(|ms| config.gateways.health.age_ms = ms)
    }),
    ("HEALTH_QUEUE_AGE", |config, value| {
        or_none(value, lifetime).map(|ms| config.gateways.queue_age_ms = ms)
    }),
];

fn address(value: &str) -> Result<Option<String>, String> {
    (!is_off(value)).then(|| listen_address(value).map_err(|cause| cause + ", or off")).transpose()
}

#[derive(Clone, Debug, Default)]
pub(crate) struct GatewayConfig {
    pub http: Option<String>,
    /// The node starts without HTTP if that address is taken.
    pub is_http_optional: bool,
    pub stomp: Option<String>,
    /// The bucket whose points have plain names. Without it, the first that is written to.
    pub main_bucket: Option<String>,
    pub health: PeerHealth,
    pub queue_age_ms: Option<u64>,
}
