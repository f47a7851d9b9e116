//! A URL as libpq's key words and their values, with those of the service that it names.
//!
//! No error here repeats a value, or a key that is not a plain word, since either may be part of a
//! password that was not escaped.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

/// The parameters that have not been taken yet, by key.
pub(super) struct Parameters(BTreeMap<String, String>);

fn decoded(text: &str) -> Result<String, String> {
    let text = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    text.map(Into::into).ok_or_else(|| "it must be UTF-8, with no %00".to_owned())
}

/// The host and the port of `HOST:PORT` or `[ADDRESS]:PORT`, either of which may be left out.
fn split_port(text: &str) -> Result<(&str, &str), String> {
    let Some(rest) = text.strip_prefix('[') else {
        return Ok(text.split_once(':').unwrap_or((text, "")));
    };
    match rest.split_once(']') {
        Some((host, port)) if port.is_empty() || port.starts_with(':') => {
            Ok((host, port.trim_start_matches(':')))
        }
        _ => Err("write an IPv6 address as [ADDRESS]:PORT".to_owned()),
    }
}

/// The path of a libpq file in the user's own folder, from its names on Unix and on Windows.
pub(super) fn users_file(unix: &str, windows: &str) -> Option<PathBuf> {
    if cfg!(windows) {
        std::env::var_os("APPDATA")
            .map(|folder| PathBuf::from(folder).join("postgresql").join(windows))
    } else {
        std::env::home_dir().map(|home| home.join(unix))
    }
}

/// The lines of a service's section, if the file has one.
fn section<'t>(text: &'t str, service: &str) -> Option<impl Iterator<Item = &'t str>> {
    let mut lines =
        text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.find(|line| *line == format!("[{service}]"))?;
    Some(lines.take_while(|line| !line.starts_with('[')))
}

impl FromStr for Parameters {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let rest =
            ["postgres://", "postgresql://"].iter().find_map(|scheme| url.strip_prefix(scheme));
        let rest = rest.ok_or("it must begin with postgres://")?;
        let (base, query) = rest.split_once('?').unwrap_or((rest, ""));
        // Otherwise part of a password would be taken for a host, and be printed.
        let is_cut_password =
            !base.contains(['@', '/']) && base.contains(':') && query.contains('@');
        if base.matches('@').count() > 1 || is_cut_password {
            return Err("write any @ or ? in a name or a password as %40 or %3F".to_owned());
        }
        let (login, place) = base.split_once('@').unwrap_or(("", base));
        if place.contains(['&', '=']) {
            return Err("its parameters must follow a ?".to_owned());
        }
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (hosts, database) = place.split_once('/').unwrap_or((place, ""));
        let hosts = hosts.split(',').map(split_port).collect::<Result<Vec<_>, _>>()?;
        let (hosts, ports): (Vec<_>, Vec<_>) = hosts.into_iter().unzip();

        let mut all = BTreeMap::new();
        let hosts = hosts.join(",");
        let ports = ports.join(",");
        let parts = [
            ("user", user),
            ("password", password),
            ("host", &hosts),
            ("port", &ports),
            ("dbname", database),
        ];
        for (key, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
            all.insert(key.to_owned(), decoded(value)?);
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or("each parameter is KEY=VALUE")?;
            all.insert(decoded(key)?, decoded(value)?);
        }
        let mut parameters = Self(all);
        parameters.add_service()?;
        Ok(parameters)
    }
}

impl Parameters {
    /// Adds what the service's section says, except where the URL has said otherwise.
    fn add_service(&mut self) -> Result<(), String> {
        let file = self.take("servicefile").map(PathBuf::from);
        let Some(service) = self.take("service") else { return Ok(()) };
        let file = file.or(std::env::var_os("PGSERVICEFILE").map(PathBuf::from));
        let own = file.clone().or_else(|| users_file(".pg_service.conf", ".pg_service.conf"));
        let system = std::env::var_os("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into());
        for path in own.into_iter().chain([PathBuf::from(system).join("pg_service.conf")]) {
            let text = match postroad_text::read_file(&path) {
                Ok(text) => text,
                Err(_) if file.as_ref() != Some(&path) && !path.exists() => continue,
                Err(error) => return Err(format!("cannot read {}: {error}", path.display())),
            };
            let Some(lines) = section(&text, &service) else { continue };
            for line in lines {
                let wrong = || format!("each line of a service in {} is KEY=VALUE", path.display());
                let (key, value) = line.split_once('=').ok_or_else(wrong)?;
                self.0.entry(key.to_owned()).or_insert_with(|| value.to_owned());
            }
            return Ok(());
        }
        Err("no pg_service.conf has its service".to_owned())
    }

    /// Takes a parameter out. An empty value counts as none.
    pub fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key).filter(|value| !value.is_empty())
    }

    /// Takes a parameter whose value must be among `choices`.
    pub fn choice(
        &mut self,
        key: &str,
        choices: &[&'static str],
    ) -> Result<Option<&'static str>, String> {
        let Some(value) = self.take(key) else { return Ok(None) };
        let choice = choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(&value));
        choice.map(Some).ok_or_else(|| format!("{key} must be one of {}", choices.join(", ")))
    }

    /// Takes a whole number. As in libpq, a negative number counts as zero.
    pub fn number(&mut self, key: &str) -> Result<Option<u32>, String> {
        let number = self.take(key).map(|value| value.trim().parse::<i32>()).transpose();
        let number = number.map_err(|_| format!("{key} must be a whole number"))?;
        Ok(number.map(|number| number.max(0).cast_unsigned()))
    }

    /// Takes a list with commas between, whose items may be empty.
    pub fn list(&mut self, key: &str) -> Vec<String> {
        self.take(key).map_or(Vec::new(), |all| all.split(',').map(str::to_owned).collect())
    }

    /// Fails if any parameter is left, since a misspelt one may have been meant to make things safer.
    pub fn finish(self) -> Result<(), String> {
        match self.0.into_keys().next() {
            None => Ok(()),
            Some(key) if key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') => {
                Err(format!("libpq has no parameter {key}"))
            }
            Some(_) => Err("it has a parameter that libpq has not".to_owned()),
        }
    }
}
