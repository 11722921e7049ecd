//! Makes a bundle's entries appear in a job's folder.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

#[derive(Debug, Default)]
pub(in crate::courier) struct Linked {
    pub links: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
}

/// The names of the job's `own` inputs and outputs get no link, since it must be able to write there.
/// A folder that has one of them in it becomes a real folder of links.
pub(in crate::courier) fn make(
    bundle: &Path,
    folder: &Path,
    own: &[PathBuf],
) -> io::Result<Linked> {
    let (mut linked, mut waiting) = (Linked::default(), vec![PathBuf::new()]);
    while let Some(within) = waiting.pop() {
        for entry in fs::read_dir(bundle.join(&within))? {
            let name = within.join(entry?.file_name());
            let (from, to) = (bundle.join(&name), folder.join(&name));
            if !own.iter().any(|own| own.starts_with(&name)) {
                symlink(from, &to)?;
                linked.links.push(to);
            } else if from.is_dir() {
                fs::create_dir(&to)?;
                linked.folders.push(to);
                waiting.extend(Some(name).filter(|name| !own.contains(name)));
            }
        }
    }
    Ok(linked)
}
