//! A network of the benchmarks' own, with only loopback, so that no peer can call home.

use std::{fs, io, net::UdpSocket, os::fd::AsRawFd};

use anyhow::{Context, Result};
use rustix::process::{getegid, geteuid};

/// Moves this process, which must have one thread, and all that it starts from now on.
pub(crate) fn enter() -> Result<()> {
    // While it can still be fetched.
    plimsoll_nats_server::locate()?;
    if unshare(libc::CLONE_NEWNET).is_err() {
        enter_without_root().context(
            "cannot make a network namespace: run as root, or allow unprivileged user namespaces",
        )?;
    }
    raise_loopback().context("cannot bring up loopback in the new network namespace")
}

fn enter_without_root() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNET)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

fn unshare(namespaces: libc::c_int) -> io::Result<()> {
    // SAFETY: these namespaces change neither memory nor descriptors.
    checked(unsafe { libc::unshare(namespaces) })
}

fn raise_loopback() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: the kernel only reads `request`, which is of the type that it expects.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })
}

fn checked(returned: libc::c_int) -> io::Result<()> {
    match returned {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
