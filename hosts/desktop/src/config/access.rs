//! The settings of keys, tokens and TLS.

use std::collections::BTreeMap;
use std::path::PathBuf;

use postroad_core::NodeName;
use postroad_core::access::{Grants, PublicKey, Trusted};

use super::{Config, ConfigError, Setter, parsed, switch};

pub(super) const KEYS: [(&str, Setter); 6] = [
    ("REQUIRE_PEER_KEYS", |config, value| {
        switch(value).map(|on| config.access.requires_peer_keys = on)
    }),
    ("REQUIRE_CLIENT_TOKENS", |config, value| {
        switch(value).map(|on| config.access.requires_client_tokens = on)
    }),
    ("INSECURE", |config, value| switch(value).map(|on| config.access.is_insecure = on)),
    ("KEY_FILE", |config, value| Ok(value.into()).map(|path| config.access.key_file = Some(path))),
    ("TLS_CERT", |config, value| {
        Ok(value.into()).map(|path| config.access.certificate = Some(path))
    }),
    ("TLS_KEY", |config, value| Ok(value.into()).map(|path| config.access.tls_key = Some(path))),
];

#[derive(Clone, Debug, Default)]
pub(crate) struct AccessConfig {
    requires_peer_keys: bool,
    pub requires_client_tokens: bool,
    pub is_insecure: bool,
    pub key_file: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    keys: BTreeMap<NodeName, PublicKey>,
    grants: BTreeMap<NodeName, String>,
}

impl AccessConfig {
    pub fn check(&self) -> Result<(), String> {
        if self.certificate.is_some() != self.tls_key.is_some() {
            return Err("TLS_CERT and TLS_KEY go together".to_owned());
        }
        let keyless = self.grants.keys().find(|name| !self.keys.contains_key(name));
        let cure = "for a paired peer, use `postroad peer allow`";
        keyless
            .map_or(Ok(()), |name| Err(format!("{name} is in [allow] and not in [keys]; {cure}")))
    }

    /// Whether a peer needs no key on a link that `is_local`, or is not.
    pub fn trusts_link(&self, is_local: bool) -> bool {
        (is_local || self.is_insecure) && !self.requires_peer_keys
    }

    /// Likewise, whether a client needs no token.
    pub fn trusts_client(&self, is_local: bool) -> bool {
        (is_local || self.is_insecure) && !self.requires_client_tokens
    }

    pub fn trusted(&self) -> Vec<Trusted<'_>> {
        let each = |(name, key): (&NodeName, &PublicKey)| {
            let mut it = Trusted::default();
            (it.name, it.key) = (name.clone(), *key);
            it.grants = self.grants.get(name).and_then(|text| Grants::new(text).ok());
            it
        };
        self.keys.iter().map(each).collect()
    }
}

impl Config {
    /// Lists a peer's public key.
    pub fn add_key(&mut self, name: &str, key: &str) -> Result<(), ConfigError> {
        let entry = parsed(name.parse()).and_then(|name| Ok((name, parsed(key.trim().parse())?)));
        let (name, key) =
            entry.map_err(|cause| ConfigError(format!("key of '{name}': {cause}")))?;
        self.access.keys.insert(name, key);
        Ok(())
    }

    /// Says what a peer whose key is listed may do.
    pub fn allow(&mut self, name: &str, grants: &str) -> Result<(), ConfigError> {
        let peer = parsed(Grants::new(grants)).and_then(|_| parsed(name.parse()));
        let peer =
            peer.map_err(|cause| ConfigError(format!("permissions of '{name}': {cause}")))?;
        self.access.grants.insert(peer, grants.to_owned());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::Config;

    #[test]
    fn another_address_is_trusted_only_by_the_insecure_setting() {
        for (keys, local, remote) in [
            (&[][..], true, false),
            (&["INSECURE"], true, true),
            (&["INSECURE", "REQUIRE_PEER_KEYS", "REQUIRE_CLIENT_TOKENS"], false, false),
        ] {
            let mut config = Config::default();
            keys.iter().for_each(|key| config.set(key, "true").unwrap());
            assert_eq!([true, false].map(|it| config.access.trusts_link(it)), [local, remote]);
            assert_eq!([true, false].map(|it| config.access.trusts_client(it)), [local, remote]);
        }
    }
}
