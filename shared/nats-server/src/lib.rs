//! Finds a nats-server for `plimsoll dev` and the tests, or gets one into a cache folder.
//!
//! Everything here blocks, and any number of threads and processes may call it at once.

mod death_signal;
mod debian;
mod release;
mod tool;

use std::{
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Command,
};

pub use death_signal::die_with_parent;

/// Older servers can lose a stream, and their compare-and-set is unsafe with replicas.
const OLDEST: [u32; 3] = [2, 10, 23];
/// Debian 13, the first release whose server is recent enough.
const DEFAULT_SUITE: &str = "trixie";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{} is nats-server {version}, and Plimsoll needs 2.10.23 or later: \
         name a newer one in PLIMSOLL_NATS_SERVER, or unset it",
        path.display()
    )]
    TooOld { path: PathBuf, version: String },
    #[error("{} is not a nats-server: {cause}", path.display())]
    NotAServer { path: PathBuf, cause: String },
    #[error(
        "could not get a nats-server: {0}\n\
         Install nats-server 2.10.23 or later, or give its path in PLIMSOLL_NATS_SERVER"
    )]
    Fetch(io::Error),
}

/// The path of a server of version 2.10.23 or later. The first of these that applies:
///
/// 1. the one named by `PLIMSOLL_NATS_SERVER`;
/// 2. that of the Debian suite named by `PLIMSOLL_NATS_SUITE`, such as `sid`;
/// 3. an installed one;
/// 4. on Debian, that of Debian 13; elsewhere, the NATS project's release.
pub fn locate() -> Result<PathBuf, Error> {
    if let Some(path) = variable("PLIMSOLL_NATS_SERVER") {
        return recent(path.into());
    }
    if let Some(suite) = variable("PLIMSOLL_NATS_SUITE") {
        return recent(from_debian(&suite)?);
    }
    // Debian installs it outside an ordinary user's PATH.
    let folders = variable("PATH").unwrap_or_default() + ":/usr/sbin";
    let candidates = env::split_paths(&folders).map(|folder| folder.join("nats-server"));
    let mut candidates = candidates.filter(|path| path.is_absolute() && path.is_file());
    if let Some(installed) = candidates.find_map(|path| recent(path).ok()) {
        return Ok(installed);
    }
    recent(if debian::is_this_machine() {
        from_debian(DEFAULT_SUITE)?
    } else {
        let build = release::Build::for_this_machine().map_err(Error::Fetch)?;
        cached(&cache_folder()?, build.version, |work| build.fetch(work))?
    })
}

/// The server of a Debian suite, whatever its version. The system's packages are left alone.
pub fn from_debian(suite: &str) -> Result<PathBuf, Error> {
    if suite.is_empty() || !suite.chars().all(|c| c.is_ascii_lowercase() || c == '-') {
        let cause = format!("{suite:?} is not the name of a Debian suite");
        return Err(Error::Fetch(io::Error::other(cause)));
    }
    cached(&cache_folder()?, suite, |work| debian::fetch(suite, work))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn cache_folder() -> Result<PathBuf, Error> {
    let home = || env::home_dir().map(|home| home.join(".cache"));
    let root = variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
    let missing = || Error::Fetch(io::Error::other("set HOME or XDG_CACHE_HOME"));
    Ok(root.ok_or_else(missing)?.join("plimsoll"))
}

/// One caller runs `fetch` in an empty folder while the others wait. The server appears under its
/// final name only when it is whole.
fn cached(
    cache: &Path,
    name: &str,
    fetch: impl FnOnce(&Path) -> io::Result<PathBuf>,
) -> Result<PathBuf, Error> {
    let server = cache.join(format!("nats-server-{name}"));
    let fill = || {
        fs::create_dir_all(cache)?;
        let lock = File::create(cache.join(format!("{name}.lock")))?;
        lock.lock()?;
        if !server.exists() {
            tracing::info!("getting a nats-server, once, as {}", server.display());
            let work = tempfile::tempdir_in(cache)?;
            fs::rename(fetch(work.path())?, &server)?;
        }
        Ok(())
    };
    if !server.exists() {
        fill().map_err(Error::Fetch)?;
    }
    Ok(server)
}

fn recent(path: PathBuf) -> Result<PathBuf, Error> {
    let banner = tool::output(Command::new(&path).arg("--version"));
    let cause = match banner.as_deref().map(parse_version) {
        Ok(Some(version)) if version >= OLDEST => return Ok(path),
        Ok(Some([major, minor, patch])) => {
            let version = format!("{major}.{minor}.{patch}");
            return Err(Error::TooOld { path, version });
        }
        Ok(None) => "it does not print its version".into(),
        Err(cause) => cause.to_string(),
    };
    Err(Error::NotAServer { path, cause })
}

fn parse_version(banner: &str) -> Option<[u32; 3]> {
    let version = banner.trim().strip_prefix("nats-server: v")?;
    let mut numbers = version.split(['.', '-', '+']).map(|n| n.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        let recent = |banner| parse_version(banner).map(|version| version >= OLDEST);
        assert_eq!(recent("nats-server: v2.9.25\n"), Some(false));
        assert_eq!(recent("nats-server: v2.10.22\n"), Some(false));
        assert_eq!(recent("nats-server: v2.10.23\n"), Some(true));
        assert_eq!(recent("nats-server: v2.12.0-RC.1\n"), Some(true));
        assert_eq!(recent("true (GNU coreutils) 9.1"), None);
    }

    proptest::proptest! {
        #[test]
        fn any_version_is_read_and_no_other_text(
            version: [u32; 3],
            tail in "([-+][a-zA-Z0-9.]{0,9})?\n?",
            junk in "\\PC{0,20}",
        ) {
            let [major, minor, patch] = version;
            let banner = format!("nats-server: v{major}.{minor}.{patch}{tail}");
            proptest::prop_assert_eq!(parse_version(&banner), Some(version));
            proptest::prop_assert_eq!(parse_version(&format!("nats-server: v{major}.x{junk}")), None);
        }
    }

    #[test]
    fn racing_callers_fetch_once_and_a_failure_leaves_nothing() {
        let cache = tempfile::tempdir().unwrap();
        let fetches = AtomicU32::new(0);
        let fetch = |work: &Path| {
            fs::write(work.join("server"), "whole")?;
            match fetches.fetch_add(1, Ordering::Relaxed) {
                0 => Err(io::Error::other("no network")),
                _ => Ok(work.join("server")),
            }
        };
        let error = cached(cache.path(), "test", fetch).unwrap_err().to_string();
        assert!(error.contains("no network") && error.contains("PLIMSOLL_NATS_SERVER"));
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let server = cached(cache.path(), "test", fetch).unwrap();
                    assert_eq!(fs::read(server).unwrap(), b"whole");
                });
            }
        });
        assert_eq!(fetches.into_inner(), 2);
    }
}
