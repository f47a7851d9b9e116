//! A Postroad node as a library.
//!
//! The node runs on a thread of its own, so it blocks nothing of the program that embeds it.
//!
//! ```
//! use postroad_desktop::{Config, Server};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let mut config = Config::default();
//! config.set("name", "FIELD.WELL7")?;
//! config.set("listen", "127.0.0.1:0")?;
//! config.set("http", "127.0.0.1:0")?;
//! config.dir = folder.path().into();
//! let server = Server::start(config).await?;
//! assert!(server.http_address().is_some() && server.stomp_address().is_none());
//!
//! let mut client = postroad_client::Client::connect(&server.address().to_string()).await?;
//! client.send("HQ.HUB/readings", b"pressure=38.2").await?;
//! server.stop().await?;
//! # Ok(())
//! # }
//! ```

mod admin;
#[doc(hidden)]
pub mod backup_folder;
mod bridge;
mod budget;
mod config;
mod fleet;
mod gateway;
mod historian;
mod host;
mod in_process;
#[doc(hidden)]
pub mod json;
mod properties;
mod reactor;
mod refusal_log;
mod restored;
#[doc(hidden)]
pub mod sample_csv;
mod secrets;
mod server;
mod tls;

pub use config::{Config, ConfigError};
pub use server::{Server, ServerError};

// The items below serve the `postroad` command, and may change in any release.
#[doc(hidden)]
pub use {
    config::{Overrides, settings},
    historian::copy_history,
    postroad_ldap::SCHEMA as LDAP_SCHEMA,
    restored::{INCARNATION_FILE, mark_restored},
    secrets::{generate_key, lost_keys},
};

/// Runs the manual's example as a test.
#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Manual;
