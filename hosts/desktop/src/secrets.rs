//! The node's key, its certificate and its owner's token, in files.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use postroad_core::access::{Digest, PrivateKey};
use postroad_protocol::text::{Token, TokenEncoding};
use postroad_protocol::{
    CERTIFICATE_FILE, KEY_FILE, OVERRIDES_FILE, OWNER_TOKEN_FILE, TLS_KEY_FILE,
};
use postroad_std::{is_shared, make_private, system_random, write_private};

use crate::{Config, ServerError, tls};

pub(crate) fn unusable(path: &Path, cause: impl std::fmt::Display) -> String {
    format!("cannot use {}: {cause}", path.display())
}

fn write(path: &Path, text: &str) -> Result<(), String> {
    write_private(path, format!("{}\n", text.trim_end()).as_bytes())
        .map_err(|error| format!("cannot write {}: {error}", path.display()))
}

fn read_key(path: &Path) -> Result<PrivateKey, String> {
    postroad_text::read_file(path)
        .map_err(|error| error.to_string())
        .and_then(|text| text.trim().parse().map_err(|error| format!("{error}")))
        .map_err(|cause| unusable(path, cause))
}

fn write_new_key(path: &Path) -> Result<PrivateKey, String> {
    let key = PrivateKey::generate(system_random);
    write(path, &key.reveal().to_string())?;
    Ok(key)
}

/// Makes a private key in a new file that only its owner can read, and returns the public key.
pub fn generate_key(path: &Path) -> Result<String, ServerError> {
    if path.exists() {
        return Err(ServerError(format!(
            "{} exists already, and a key is never overwritten",
            path.display()
        )));
    }
    write_new_key(path).map(|key| key.public().to_string()).map_err(ServerError)
}

/// Which of a folder's key and certificate are missing or unusable, each with what that costs.
pub fn lost_keys(dir: &Path) -> Vec<(&'static str, String)> {
    let mut lost = Vec::new();
    if read_key(&dir.join(KEY_FILE)).is_err() {
        let advice = "and a node makes a new key; put back a backup's, or pair again";
        lost.push((KEY_FILE, format!("{KEY_FILE} is missing or damaged, {advice}")));
    }
    if tls::read_certificate(&dir.join(CERTIFICATE_FILE), &dir.join(TLS_KEY_FILE)).is_err() {
        let report = format!(
            "{CERTIFICATE_FILE} or {TLS_KEY_FILE} is missing or damaged, and a node makes new \
             ones; put back a backup's, or give clients the new certificate"
        );
        lost.push((CERTIFICATE_FILE, report));
    }
    lost
}

impl Config {
    /// Makes what the folder lacks, keeping any damaged file aside, and says what was lost.
    /// `advertised` is where the node says that it can be dialled.
    pub(crate) fn prepare_keys(&self, advertised: &str) -> Result<Vec<String>, String> {
        let path = |name: &str| self.dir.join(name);
        let lost = lost_keys(&self.dir);
        let keep = |name: &str| {
            _ = std::fs::rename(path(name), path(name).with_added_extension("damaged"))
        };
        for (name, _) in &lost {
            keep(name);
            if *name == KEY_FILE {
                write_new_key(&path(KEY_FILE))?;
            } else {
                keep(TLS_KEY_FILE);
                let (certificate, key) = tls::sign_own(advertised)?;
                write(&path(TLS_KEY_FILE), &key)
                    .and_then(|()| write(&path(CERTIFICATE_FILE), &certificate))?;
            }
        }
        // A copy that did not keep permissions leaves the secrets open to others.
        [KEY_FILE, TLS_KEY_FILE, OWNER_TOKEN_FILE, OVERRIDES_FILE]
            .into_iter()
            .for_each(|name| _ = make_private(&path(name)));
        let is_new = !self.dir.join("Storage/QMLog").exists();
        Ok(if is_new { Vec::new() } else { lost.into_iter().map(|(_, report)| report).collect() })
    }

    fn key_path(&self) -> PathBuf {
        self.dir.join(self.access.key_file.as_deref().unwrap_or(Path::new(KEY_FILE)))
    }

    pub(crate) fn private_key(&self) -> Result<PrivateKey, String> {
        let path = self.key_path();
        if self.access.key_file.is_some() && is_shared(&path).unwrap_or(false) {
            return Err(unusable(&path, "others can read it; run chmod 600 on it"));
        }
        read_key(&path)
    }

    pub(crate) fn replace_private_key(&self) -> Result<PrivateKey, String> {
        write_new_key(&self.key_path())
    }

    /// The paths of the certificate and of its key.
    pub(crate) fn tls_files(&self) -> [PathBuf; 2] {
        let path = |given: &Option<PathBuf>, own| {
            self.dir.join(given.as_deref().unwrap_or(Path::new(own)))
        };
        [path(&self.access.certificate, CERTIFICATE_FILE), path(&self.access.tls_key, TLS_KEY_FILE)]
    }

    pub(crate) fn certificate(&self) -> Result<tls::Certificate, String> {
        let [certificate, key] = self.tls_files();
        tls::read_certificate(&certificate, &key)
    }

    /// The token that allows all, for whoever can read the folder. A folder that lacks one gets one.
    pub(crate) fn owner_token(&self) -> Result<OwnerToken, String> {
        let folder = std::path::absolute(&self.dir).map_err(|error| unusable(&self.dir, error))?;
        let found = postroad_text::read_file(&folder.join(OWNER_TOKEN_FILE)).ok();
        let found = found.as_deref().and_then(Token::find_in);
        let is_saved = AtomicBool::new(found.is_some());
        let token = found.unwrap_or_else(|| Token::generate("", system_random));
        let owner =
            OwnerToken { text: token.to_text(), digest: token.secret.digest(), folder, is_saved };
        match owner.save() {
            Err(cause) if self.access.requires_client_tokens => return Err(cause),
            // A full disk must not keep the node from starting, since draining it is the cure.
            Err(cause) => tracing::error!("{cause}; it is tried again when the owner connects"),
            Ok(()) => {}
        }
        Ok(owner)
    }
}

pub(crate) struct OwnerToken {
    pub text: String,
    pub digest: Digest,
    /// The node's folder, as an absolute path.
    pub folder: PathBuf,
    is_saved: AtomicBool,
}

impl OwnerToken {
    /// Writes the token's file, unless that has been done.
    pub fn save(&self) -> Result<(), String> {
        if !self.is_saved.load(Ordering::Relaxed) {
            write(&self.folder.join(OWNER_TOKEN_FILE), &self.text)?;
            self.is_saved.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}
