//! The settings of keys, tokens and TLS.

use std::collections::BTreeMap;
use std::path::PathBuf;

use postroad_core::NodeName;
use postroad_core::access::{Grants, PublicKey, Trusted};

use super::key::Entry;
use super::tables::{ALLOW, KEYS};
use super::{Config, ConfigError, parse};

#[derive(Clone, Debug, Default)]
pub(crate) struct AccessConfig {
    pub requires_peer_keys: bool,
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
        match self.grants.keys().find(|name| !self.keys.contains_key(name)) {
            Some(name) => Err(format!(
                "{name} is in [allow] and not in [keys]; for a paired peer, use `postroad peer allow`"
            )),
            None => Ok(()),
        }
    }

    /// Whether a peer needs no key on a link that `is_local`, or is not.
    pub fn trusts_link(&self, is_local: bool) -> bool {
        (is_local || self.is_insecure) && !self.requires_peer_keys
    }

    /// Whether a client needs no token on a connection that `is_local`, or is not.
    pub fn trusts_client(&self, is_local: bool) -> bool {
        (is_local || self.is_insecure) && !self.requires_client_tokens
    }

    /// Whether both list the same keys and permissions.
    pub fn has_same_peers(&self, other: &Self) -> bool {
        self.keys == other.keys && self.grants == other.grants
    }

    pub fn trusted(&self) -> Vec<Trusted<'_>> {
        let mut all = Vec::new();
        for (name, key) in &self.keys {
            let peer = all.push_mut(Trusted::default());
            peer.name = name.clone();
            peer.key = *key;
            peer.grants = self.grants.get(name).and_then(|text| Grants::new(text).ok());
        }
        all
    }
}

impl Config {
    /// Lists a peer's public key.
    pub fn add_key(&mut self, name: &str, key: &str) -> Result<(), ConfigError> {
        let invalid = |cause| ConfigError(format!("key of '{name}': {cause}"));
        let peer: NodeName = parse::from_str(name).map_err(invalid)?;
        let public_key = parse::from_str(key.trim()).map_err(invalid)?;
        self.given.record(Entry::new(&KEYS, peer.as_str()).key(), key.trim());
        self.access.keys.insert(peer, public_key);
        Ok(())
    }

    /// Says what a peer whose key is listed may do.
    pub fn allow(&mut self, name: &str, grants: &str) -> Result<(), ConfigError> {
        let invalid = |cause| ConfigError(format!("permissions of '{name}': {cause}"));
        Grants::new(grants).map_err(|error| invalid(error.to_string()))?;
        let peer: NodeName = parse::from_str(name).map_err(invalid)?;
        self.given.record(Entry::new(&ALLOW, peer.as_str()).key(), grants);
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
            assert_eq!(
                [true, false].map(|is_local| config.access.trusts_link(is_local)),
                [local, remote]
            );
            assert_eq!(
                [true, false].map(|is_local| config.access.trusts_client(is_local)),
                [local, remote]
            );
        }
    }
}
