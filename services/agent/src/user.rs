//! An account that jobs run as. Every lookup may hang on a directory service.

use std::{
    ffi::{CStr, CString, c_char},
    io,
};

use serde::{Deserialize, Serialize};

/// Linux allows a process no more groups than this.
const MAX_GROUPS: usize = 65_536;
/// Room for the text of one account's entry.
const ENTRY_BYTES: usize = 16 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) name: String,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) groups: Vec<u32>,
    pub(crate) home: String,
}

enum Key<'a> {
    Name(&'a str),
    Number(u32),
}

/// An account's name. One that has none, as in many containers, goes by its number.
pub(crate) fn name_of(uid: u32) -> String {
    // SAFETY: an entry's strings are valid while it is lent.
    let name = with_account(Key::Number(uid), |entry| unsafe { text(entry.pw_name) });
    name.ok().flatten().unwrap_or_else(|| uid.to_string())
}

/// # Safety
///
/// It must point to a string of C's.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    let string = unsafe { CStr::from_ptr(string) };
    string.to_string_lossy().into_owned()
}

fn with_account<T>(key: Key, read: impl FnOnce(&libc::passwd) -> T) -> io::Result<Option<T>> {
    let mut strings = vec![0; ENTRY_BYTES];
    // SAFETY: the buffer is as long as is claimed, and `found` is null or points to `entry`.
    unsafe {
        let mut entry: libc::passwd = std::mem::zeroed();
        let mut found = std::ptr::null_mut();
        let buffer = strings.as_mut_ptr();
        let errno = match key {
            Key::Number(uid) => libc::getpwuid_r(uid, &mut entry, buffer, ENTRY_BYTES, &mut found),
            Key::Name(name) => {
                let name = CString::new(name)?;
                libc::getpwnam_r(name.as_ptr(), &mut entry, buffer, ENTRY_BYTES, &mut found)
            }
        };
        match errno {
            0 | libc::ENOENT => Ok(found.as_ref().map(read)),
            _ => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

impl User {
    /// `text` is a name, a number, or `UID:GID`, which needs no account.
    pub(crate) fn find(text: &str) -> Option<Self> {
        let numbers = text.split_once(':').and_then(|(uid, gid)| {
            let (uid, gid) = (uid.parse().ok()?, gid.parse().ok()?);
            Some(Self {
                name: name_of(uid),
                uid,
                gid,
                groups: Vec::new(),
                home: "/".into(),
            })
        });
        let key = text.parse().map_or(Key::Name(text), Key::Number);
        numbers.or_else(|| with_account(key, Self::of).ok().flatten())
    }

    /// Even a name of digits is a name. A directory that ignores case must not make two logins one.
    pub(crate) fn named(name: &str) -> io::Result<Option<Self>> {
        Ok(with_account(Key::Name(name), Self::of)?.filter(|user| user.name == name))
    }

    fn of(entry: &libc::passwd) -> Self {
        let (mut groups, mut count) = (vec![0; MAX_GROUPS], MAX_GROUPS as i32);
        // SAFETY: `groups` is as long as is claimed, and an entry's strings are valid while it is lent.
        unsafe {
            libc::getgrouplist(entry.pw_name, entry.pw_gid, groups.as_mut_ptr(), &mut count);
            Self {
                name: text(entry.pw_name),
                uid: entry.pw_uid,
                gid: entry.pw_gid,
                groups: groups[..MAX_GROUPS.min(count as usize)].to_vec(),
                home: text(entry.pw_dir),
            }
        }
    }
}
