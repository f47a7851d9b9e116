//! The settings of the directory, and of the bridge to LDAP.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use postroad_core::NodeName;
use postroad_core::access::ADDRESS_BYTES_MAX;
use postroad_core::directory::{Role, Settings, is_site_name};
use postroad_std::Endpoint;

use super::history::lifetime;
use super::{Config, Setter, is_off, listen_address, parsed, switch, timer};

pub(super) const KEYS: [(&str, Setter); 14] = [
    ("role", |config, value| {
        let roles = [Role::Pec, Role::Psc, Role::Bsc, Role::Member, Role::Off];
        let role = roles.into_iter().find(|role| role.as_str().eq_ignore_ascii_case(value));
        config.directory.role =
            Some(role.ok_or(format!("'{value}' is not pec, psc, bsc, member or off"))?);
        Ok(())
    }),
    ("controller", |config, value| {
        let (name, address) = value.split_once('=').map_or((value, None), |it| (it.0, Some(it.1)));
        config.directory.controller = Some(parsed(name.trim().parse())?);
        address.map_or(Ok(()), |address| parsed(config.add_peer(name.trim(), address.trim())))
    }),
    ("SITE", |config, value| match value.to_ascii_uppercase() {
        site if is_site_name(&site) => Ok(site).map(|site| config.directory.site = site),
        _ => Err("a site's name is up to 54 letters, digits, '_', '-' and '.'".to_owned()),
    }),
    ("ADVERTISE", |config, value| {
        if value.len() > ADDRESS_BYTES_MAX {
            return Err(format!("it is at most {ADDRESS_BYTES_MAX} bytes"));
        }
        let address = if is_off(value) { String::new() } else { listen_address(value)? };
        Ok(address).map(|address| config.directory.address = Some(address))
    }),
    ("HELLO_INTERVAL", |config, value| {
        timer(value).map(|ms| config.directory.hello_ms = ms.into())
    }),
    ("REPLICATION_INTERVAL", |config, value| {
        timer(value).map(|ms| config.directory.far_ms = ms.into())
    }),
    ("SITE_REPLICATION_INTERVAL", |config, value| {
        timer(value).map(|ms| config.directory.near_ms = Some(ms.into()))
    }),
    ("KEEP_DELETES", |config, value| lifetime(value).map(|ms| config.directory.purge_ms = ms)),
    ("LDAP_URL", |config, value| match value.split_once("://") {
        Some(("ldap" | "ldaps", host)) if !host.is_empty() && !host.contains('@') => {
            Ok(value.to_owned()).map(|url| config.directory.ldap.url = url)
        }
        _ => Err("write ldap://HOST:PORT or ldaps://HOST:PORT".to_owned()),
    }),
    ("LDAP_STARTTLS", |config, value| switch(value).map(|on| config.directory.ldap.start_tls = on)),
    ("LDAP_BASE", |config, value| Ok(value.to_owned()).map(|dn| config.directory.ldap.base = dn)),
    ("LDAP_BIND_DN", |config, value| {
        Ok(value.to_owned()).map(|dn| config.directory.ldap.bind_dn = dn)
    }),
    ("LDAP_PASSWORD_FILE", |config, value| {
        Ok(value.into()).map(|path| config.directory.ldap.password_file = Some(path))
    }),
    ("LDAP_INTERVAL", |config, value| {
        timer(value).map(|ms| config.directory.ldap.interval_ms = Some(ms.into()))
    }),
];

#[derive(Clone, Debug, Default)]
pub(crate) struct LdapConfig {
    pub url: String,
    pub start_tls: bool,
    pub base: String,
    pub bind_dn: String,
    pub password_file: Option<PathBuf>,
    interval_ms: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct DirectoryConfig {
    role: Option<Role>,
    controller: Option<NodeName>,
    site: String,
    address: Option<String>,
    hello_ms: u64,
    near_ms: Option<u64>,
    far_ms: u64,
    purge_ms: u64,
    pub ldap: LdapConfig,
}

impl Default for DirectoryConfig {
    fn default() -> Self {
        let Settings { hello_ms, gather_ms: [_, far_ms], purge_ms, .. } = Settings::default();
        let (site, ldap) = Default::default();
        Self {
            role: None,
            controller: None,
            site,
            address: None,
            hello_ms,
            near_ms: None,
            far_ms,
            purge_ms,
            ldap,
        }
    }
}

impl DirectoryConfig {
    pub fn is_given(&self) -> bool {
        self.role.is_some() || self.controller.is_some()
    }

    pub fn ldap_interval_ms(&self) -> u64 {
        self.ldap.interval_ms.unwrap_or(self.far_ms)
    }

    pub fn check(&self) -> Result<(), &'static str> {
        let LdapConfig { url, base, bind_dn, password_file, .. } = &self.ldap;
        match () {
            () if url.is_empty() != base.is_empty() => Err("LDAP_URL and LDAP_BASE go together"),
            // With an empty password, a server may take the bind for an anonymous one.
            () if bind_dn.is_empty() != password_file.is_none() => {
                Err("LDAP_BIND_DN and LDAP_PASSWORD_FILE go together")
            }
            () => Ok(()),
        }
    }

    pub fn settings<'c>(&'c self, address: &'c str) -> Settings<'c> {
        let mut settings = Settings::default();
        (settings.role, settings.controller) = (self.role, self.controller.as_ref());
        (settings.site, settings.address) = (&self.site, address);
        (settings.hello_ms, settings.purge_ms) = (self.hello_ms, self.purge_ms);
        settings.gather_ms =
            [self.near_ms.unwrap_or(self.far_ms.min(settings.gather_ms[0])), self.far_ms];
        settings.has_bridge = !self.ldap.url.is_empty();
        settings
    }
}

impl Config {
    /// Where other nodes can dial this one, which is listening at `bound`. It is nowhere if that is
    /// every interface, or is loopback while its controller is on another machine.
    pub(crate) fn advertised(&self, bound: SocketAddr) -> String {
        let is_elsewhere = |(name, endpoint): &(NodeName, Endpoint)| {
            let address = endpoint.to_string();
            let host = address.rsplit_once(':').unwrap_or_default().0.trim_matches(['[', ']']);
            Some(name) == self.directory.controller.as_ref()
                && !host.parse().map_or(host == "localhost", |ip: IpAddr| ip.is_loopback())
        };
        let is_useless = bound.ip().is_unspecified()
            || bound.ip().is_loopback() && self.peers.iter().any(is_elsewhere);
        self.directory
            .address
            .clone()
            .or((!is_useless).then(|| bound.to_string()))
            .unwrap_or_default()
    }
}
