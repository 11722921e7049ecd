//! Where a user's own settings and data go.

use std::{env, path::PathBuf};

pub(crate) fn config() -> Option<PathBuf> {
    xdg("XDG_CONFIG_HOME", ".config")
}

pub(crate) fn data() -> Option<PathBuf> {
    xdg("XDG_DATA_HOME", ".local/share")
}

fn xdg(variable: &str, in_home: &str) -> Option<PathBuf> {
    let given = env::var_os(variable).filter(|path| !path.is_empty());
    (given.map(PathBuf::from)).or_else(|| Some(env::home_dir()?.join(in_home)))
}
