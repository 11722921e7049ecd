//! Who may write to a bundle: its setup, and after that nobody.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, lchown},
    path::Path,
};

use crate::user::User;

/// Gives a folder that has just been unpacked to the user who is to work in it, the top last.
pub(in crate::courier) fn hand_over(top: &Path, user: &User) -> io::Result<()> {
    let mut all = vec![(top.to_owned(), true)];
    let mut next = 0;
    while let Some((path, is_folder)) = all.get(next).cloned() {
        for entry in is_folder
            .then(|| fs::read_dir(path))
            .transpose()?
            .into_iter()
            .flatten()
        {
            let entry = entry?;
            all.push((entry.path(), entry.file_type()?.is_dir()));
        }
        next += 1;
    }
    let give = |(path, _)| lchown(path, Some(user.uid), Some(user.gid));
    all.into_iter().rev().try_for_each(give)
}

/// Makes a bundle read-only, and returns how much disk it takes.
///
/// With a `user` it becomes the agent's, and that user's group may read it. Each folder is taken
/// before it is listed, so that no job can swap an entry for a link while root works on it.
pub(super) fn seal(top: &Path, user: Option<&User>) -> io::Result<u64> {
    let (agent, maker) = (rustix::process::geteuid().as_raw(), top.metadata()?.uid());
    let take = |path: &Path, mode| {
        user.map_or(Ok(()), |user| lchown(path, Some(agent), Some(user.gid)))?;
        fs::set_permissions(path, Permissions::from_mode(mode))
    };
    let (mut waiting, mut folders, mut bytes) = (vec![top.to_owned()], Vec::new(), 0);
    while let Some(path) = waiting.pop() {
        let found = fs::symlink_metadata(&path)?;
        bytes += found.blocks() * 512;
        if found.uid() != maker {
            // A setup can move or link anybody's file here, and must gain no right to it by that.
        } else if found.is_dir() {
            take(&path, 0o700)?;
            for entry in fs::read_dir(&path)? {
                waiting.push(entry?.path());
            }
            folders.push(path);
        } else if found.is_file() {
            if found.nlink() > 1 {
                // Installers link to their own caches, where the file could still be changed.
                let mut shared = fs::File::open(&path)?;
                fs::remove_file(&path)?;
                io::copy(&mut shared, &mut fs::File::create_new(&path)?)?;
            }
            take(
                &path,
                if found.mode() & 0o100 == 0 {
                    0o440
                } else {
                    0o550
                },
            )?;
        }
    }
    let close = |folder| fs::set_permissions(folder, Permissions::from_mode(0o550));
    folders.into_iter().rev().try_for_each(close)?;
    Ok(bytes)
}
