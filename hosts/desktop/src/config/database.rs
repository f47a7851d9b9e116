//! Which database history is kept in.

use std::fmt;
use std::path::{Path, PathBuf};

use super::Config;
use super::parse::is_off;

#[derive(Clone, Debug)]
pub(crate) enum Location {
    /// An SQLite file.
    File(PathBuf),
    #[cfg(feature = "postgres")]
    Postgres(Box<postroad_sql::PostgresUrl>),
}

impl Location {
    pub(crate) fn parse(value: &str) -> Result<Option<Self>, String> {
        match value.trim().split_once("://") {
            None if value.is_empty() => {
                Err("it must be a file's path, a postgres:// URL, or off".to_owned())
            }
            // A connection string may hold a password, and must not become a file's name.
            None if value.contains('=')
                || value.contains(':') && value.contains('@')
                || value.trim().starts_with("postgres:") =>
            {
                Err("for PostgreSQL it must be a URL, as postgres://USER@HOST/DATABASE is"
                    .to_owned())
            }
            None if is_off(value) => Ok(None),
            None => Ok(Some(Self::File(value.into()))),
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => {
                super::parse::from_str(value.trim()).map(|url| Some(Self::Postgres(Box::new(url))))
            }
            #[cfg(not(feature = "postgres"))]
            Some(("postgres" | "postgresql", _)) => {
                Err("this build lacks the feature `postgres`".to_owned())
            }
            Some(_) => Err("a URL must begin with postgres://".to_owned()),
        }
    }

    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => None,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(out),
            #[cfg(feature = "postgres")]
            Self::Postgres(url) => url.fmt(out),
        }
    }
}

impl Config {
    /// Where the database of history is, if there is one.
    pub(crate) fn database(&self) -> Option<Location> {
        let location = self.history.database.clone()?;
        Some(location.file().map(|path| Location::File(self.dir.join(path))).unwrap_or(location))
    }

    /// The path of the database of history, if it is a file.
    pub(crate) fn database_file(&self) -> Option<PathBuf> {
        self.database()?.file().map(Path::to_owned)
    }
}
