//! The settings of the directory, and of the bridge to LDAP.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use postroad_core::NodeName;
use postroad_core::access::ADDRESS_BYTES_MAX;
use postroad_core::directory::{Role, Settings, is_site_name};
use postroad_std::{Endpoint, Endpoints};

use super::{Config, parse};

pub(super) fn parse_role(value: &str) -> Result<Role, String> {
    let roles = [Role::Pec, Role::Psc, Role::Bsc, Role::Member, Role::Off];
    parse::choice(value, &roles.map(|role| (role.as_str(), role)))
}

pub(super) fn parse_site(value: &str) -> Result<String, String> {
    let site = value.to_ascii_uppercase();
    if !is_site_name(&site) {
        return Err("a site's name is up to 54 letters, digits, '_', '-' and '.'".to_owned());
    }
    Ok(site)
}

/// Reads an address to advertise, which is empty for `off`.
pub(super) fn parse_advertised(value: &str) -> Result<String, String> {
    if value.len() > ADDRESS_BYTES_MAX {
        return Err(format!("it is at most {ADDRESS_BYTES_MAX} bytes"));
    }
    Ok(parse::unless_off(value, parse::host_and_port)?.unwrap_or_default())
}

fn parse_ldap_url(value: &str) -> Result<String, String> {
    match value.split_once("://") {
        Some(("ldap" | "ldaps", host)) if !host.is_empty() && !host.contains('@') => {
            Ok(value.to_owned())
        }
        _ => Err("write ldap://HOST:PORT or ldaps://HOST:PORT".to_owned()),
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LdapConfig {
    /// The URL is empty if there is no bridge.
    pub url: String,
    /// The URL was given as `off`, so the other settings may stay without it.
    is_turned_off: bool,
    pub start_tls: bool,
    pub base: String,
    pub bind_dn: String,
    pub password_file: Option<PathBuf>,
    pub(super) interval_ms: Option<u64>,
}

impl LdapConfig {
    pub(super) fn set_url(&mut self, value: &str) -> Result<(), String> {
        self.url = parse::unless_off(value, parse_ldap_url)?.unwrap_or_default();
        self.is_turned_off = self.url.is_empty();
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct DirectoryConfig {
    pub(super) role: Option<Role>,
    controller: Option<NodeName>,
    pub(super) site: String,
    pub(super) address: Option<String>,
    pub(super) hello_ms: u64,
    pub(super) site_replication_ms: Option<u64>,
    pub(super) replication_ms: u64,
    pub(super) keep_deletes_ms: u64,
    pub ldap: LdapConfig,
}

impl Default for DirectoryConfig {
    fn default() -> Self {
        let Settings { hello_ms, gather_ms: [_, replication_ms], purge_ms, .. } =
            Settings::default();

        Self {
            role: None,
            controller: None,
            site: String::new(),
            address: None,
            hello_ms,
            site_replication_ms: None,
            replication_ms,
            keep_deletes_ms: purge_ms,
            ldap: LdapConfig::default(),
        }
    }
}

impl DirectoryConfig {
    pub fn is_given(&self) -> bool {
        self.role.is_some() || self.controller.is_some()
    }

    pub fn ldap_interval_ms(&self) -> u64 {
        self.ldap.interval_ms.unwrap_or(self.replication_ms)
    }

    pub fn check(&self) -> Result<(), &'static str> {
        let LdapConfig { url, base, bind_dn, password_file, .. } = &self.ldap;
        if url.is_empty() != base.is_empty() && !self.ldap.is_turned_off {
            return Err("LDAP_URL and LDAP_BASE go together");
        }
        // With an empty password, a server may take the bind for an anonymous one.
        if bind_dn.is_empty() != password_file.is_none() {
            return Err("LDAP_BIND_DN and LDAP_PASSWORD_FILE go together");
        }
        Ok(())
    }

    pub fn settings<'c>(&'c self, address: &'c str) -> Settings<'c> {
        let mut settings = Settings::default();
        settings.role = self.role;
        settings.controller = self.controller.as_ref();
        settings.site = &self.site;
        settings.address = address;
        settings.hello_ms = self.hello_ms;
        settings.purge_ms = self.keep_deletes_ms;
        settings.gather_ms = [
            self.site_replication_ms.unwrap_or(self.replication_ms.min(settings.gather_ms[0])),
            self.replication_ms,
        ];
        settings.has_bridge = !self.ldap.url.is_empty();
        settings
    }
}

impl Config {
    /// Reads `NAME`, or `NAME=ADDRESS`, which also makes the controller a peer.
    pub(super) fn set_controller(&mut self, value: &str) -> Result<(), String> {
        let Some((name, address)) = value.split_once('=') else {
            self.directory.controller = Some(parse::from_str(value.trim())?);
            return Ok(());
        };
        self.set_controller(name)?;
        self.add_peer(name.trim(), address.trim()).map_err(|error| error.to_string())
    }

    /// Where other nodes can dial this one, which is listening at `bound`. It is nowhere if that is
    /// every interface, or is loopback while its controller is on another machine.
    pub(crate) fn advertised(&self, bound: SocketAddr) -> String {
        let is_remote = |endpoint: &Endpoint| {
            let address = endpoint.to_string();
            let host = address.rsplit_once(':').unwrap_or_default().0.trim_matches(['[', ']']);
            !host.parse().map_or(host == "localhost", |ip: IpAddr| ip.is_loopback())
        };
        let is_elsewhere = |(name, endpoints): &(NodeName, Endpoints)| {
            Some(name) == self.directory.controller.as_ref() && endpoints.iter().any(is_remote)
        };
        let is_useless = bound.ip().is_unspecified()
            || bound.ip().is_loopback() && self.peers.iter().any(is_elsewhere);
        match &self.directory.address {
            Some(address) => address.clone(),
            None if is_useless => String::new(),
            None => bound.to_string(),
        }
    }
}
