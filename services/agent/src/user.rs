//! The account that jobs run as.

use std::ffi::{CStr, CString};

use serde::{Deserialize, Serialize};

use crate::Error;

/// Linux allows a process no more groups than this.
const MAX_GROUPS: usize = 65_536;
/// Room for the text of one account's entry.
const ENTRY_BYTES: usize = 16 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) groups: Vec<u32>,
    pub(crate) home: String,
}

/// An account's name. One that has none, as in many containers, goes by its number.
pub(crate) fn name_of(uid: u32) -> String {
    let name = |entry: &libc::passwd| {
        // SAFETY: an entry's strings are valid while it is lent.
        Some(
            unsafe { CStr::from_ptr(entry.pw_name) }
                .to_string_lossy()
                .into_owned(),
        )
    };
    with_account(&uid.to_string(), name).unwrap_or_else(|| uid.to_string())
}

/// `text` is a name or a number.
fn with_account<T>(text: &str, read: impl FnOnce(&libc::passwd) -> Option<T>) -> Option<T> {
    let name = CString::new(text).ok()?;
    let mut strings = vec![0; ENTRY_BYTES];
    // SAFETY: the buffer is as long as is claimed, and `found` is null or points to `entry`.
    unsafe {
        let mut entry: libc::passwd = std::mem::zeroed();
        let mut found = std::ptr::null_mut();
        let buffer = strings.as_mut_ptr();
        match text.parse() {
            Ok(uid) => libc::getpwuid_r(uid, &mut entry, buffer, ENTRY_BYTES, &mut found),
            _ => libc::getpwnam_r(name.as_ptr(), &mut entry, buffer, ENTRY_BYTES, &mut found),
        };
        read(found.as_ref()?)
    }
}

impl User {
    /// `text` is a name, a number, or `UID:GID`, which needs no account.
    pub(crate) fn find(text: &str) -> Result<Self, Error> {
        let numbers = text.split_once(':').and_then(|(uid, gid)| {
            Some(Self {
                uid: uid.parse().ok()?,
                gid: gid.parse().ok()?,
                groups: Vec::new(),
                home: "/".into(),
            })
        });
        let user = numbers.or_else(|| Self::look_up(text));
        let user = user.ok_or_else(|| Error::UnknownUser(text.into()))?;
        match rustix::process::geteuid().is_root() {
            true => Ok(user),
            false => Err(Error::NotRoot),
        }
    }

    fn look_up(text: &str) -> Option<Self> {
        let mut groups = vec![0; MAX_GROUPS];
        let mut count = MAX_GROUPS as i32;
        // SAFETY: `groups` is as long as is claimed, and an entry's strings are valid while it is lent.
        with_account(text, |entry| unsafe {
            libc::getgrouplist(entry.pw_name, entry.pw_gid, groups.as_mut_ptr(), &mut count);
            Some(Self {
                uid: entry.pw_uid,
                gid: entry.pw_gid,
                groups: groups.get(..count as usize)?.to_vec(),
                home: CStr::from_ptr(entry.pw_dir).to_string_lossy().into_owned(),
            })
        })
    }
}
