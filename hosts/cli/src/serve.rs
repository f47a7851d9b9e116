//! `postroad serve`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Args, value_parser};
use postroad_desktop::settings::{self, DefaultValue};
use postroad_desktop::{Config, ConfigError, Server};

use crate::flags::{flags_from_table, help};
use crate::{Exit, pair, show};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    settings: SettingFlags,
    /// A node to dial, at HOST:PORT, serial:PORT, serial:PORT@BAUD or serial-tcp:HOST:PORT; several addresses, with commas between, are tried in turn
    #[arg(long, value_name = "NAME=ADDRESS", value_parser = pair)]
    peer: Vec<(String, String)>,
    /// Relay messages for a node, or with * for all others, through a peer
    #[arg(long, value_name = "NAME=VIA", value_parser = pair)]
    route: Vec<(String, String)>,
    /// Forward this node's history to that node
    #[arg(long, value_name = "NAME")]
    forward: Vec<String>,
    /// A peer's public key
    #[arg(long, value_name = "NAME=KEY", value_parser = pair)]
    key: Vec<(String, String)>,
    /// A TOML file of settings, which the flags override
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Set any top-level key of that file
    #[arg(long, value_name = "KEYWORD=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
}

/// The keys and values of the node's settings that have been given by flags of their own.
struct SettingFlags(Vec<(&'static str, OsString)>);

impl SettingFlags {
    fn arguments() -> Vec<Arg> {
        let mut arguments = Vec::new();
        for setting in settings::all() {
            let Some(placeholder) = setting.flag else { continue };
            let (DefaultValue::Is(default) | DefaultValue::Described(default)) = setting.default;
            let flag = Arg::new(setting.key).long(setting.key.to_ascii_lowercase());
            arguments.push(if placeholder.is_empty() {
                flag.action(ArgAction::SetTrue).help(help(setting.meaning()))
            } else {
                let meaning = format!("{} [default: {default}]", setting.meaning());
                flag.value_name(placeholder)
                    .value_parser(value_parser!(OsString))
                    .help(help(&meaning))
            });
        }
        arguments
    }

    fn read(matches: &ArgMatches) -> Result<Self, String> {
        let mut given = Vec::new();
        for setting in settings::all() {
            let value = match setting.flag {
                Some("") if matches.get_flag(setting.key) => Some("true".into()),
                Some("") | None => None,
                Some(_) => matches.get_one(setting.key).cloned(),
            };
            given.extend(value.map(|value| (setting.key, value)));
        }
        Ok(Self(given))
    }

    fn apply(&self, config: &mut Config) -> Result<(), ConfigError> {
        for (key, value) in &self.0 {
            match *key {
                // A folder's name need not be UTF-8.
                "dir" => config.dir = value.into(),
                _ => config.set(key, &value.to_string_lossy())?,
            }
        }
        Ok(())
    }
}

flags_from_table!(SettingFlags);

impl Arguments {
    fn apply(&self, config: &mut Config) -> Result<(), ConfigError> {
        self.set.iter().try_for_each(|(key, value)| config.set(key, value))?;
        self.settings.apply(config)?;
        self.peer.iter().try_for_each(|(name, address)| config.add_peer(name, address))?;
        self.key.iter().try_for_each(|(name, key)| config.add_key(name, key))?;
        self.forward.iter().try_for_each(|name| config.add_forward(name, &[]))?;
        self.route.iter().try_for_each(|(to, via)| config.add_route(to, via))
    }
}

/// Whether text looks like a URL with a password in it, even one that is too wrong to parse.
fn has_password(text: &str) -> bool {
    let rest = text.split_once("://").map_or("", |parts| parts.1);
    rest.contains("password=") || rest.rsplit_once('@').is_some_and(|parts| parts.0.contains(':'))
}

pub async fn run(arguments: Arguments) -> Result<()> {
    if let Some((key, _)) = arguments.set.iter().find(|(_, value)| has_password(value)) {
        let advice =
            "others can read a command line; put the password in --config's file or in PGPASSWORD";
        return Err(Exit::Usage(format!("{key}: {advice}")).into());
    }
    let mut config = Config::default();
    config.set("http", "auto")?;
    if let Some(path) = &arguments.config {
        config.load(path)?;
    }
    arguments.apply(&mut config).map_err(|error| Exit::Usage(error.to_string()))?;
    // A log that cannot be written, as on a full disk, must not stop the node.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    postroad_std::keep_new_files_private();
    let stopping = stop_signal()?;
    let mut server = Server::start(config).await?;
    let _ = show::print(&format!("{} ready on {}", server.name(), server.address()));
    tokio::select! {
        () = stopping => {}
        () = server.ended() => {}
    }
    Ok(server.stop().await?)
}

/// Listens from now on for a request to stop.
#[cfg(unix)]
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    // Once it has a handler, a file that passes the process's size limit gives an error instead.
    const SIGXFSZ: i32 = 25;
    drop(signal(SignalKind::from_raw(SIGXFSZ))?);
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Listens from now on for a request to stop.
#[cfg(windows)]
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown};

    let mut interrupt = ctrl_c()?;
    let mut abort = ctrl_break()?;
    let mut close = ctrl_close()?;
    let mut shutdown = ctrl_shutdown()?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = abort.recv() => {}
            _ = close.recv() => {}
            _ = shutdown.recv() => {}
        }
    })
}
