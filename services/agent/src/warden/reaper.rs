//! The system calls that signal processes and collect the dead.

use std::{
    io,
    mem::zeroed,
    os::{
        fd::{FromRawFd, OwnedFd},
        unix::process::ExitStatusExt,
    },
    process::ExitStatus,
    time::{Duration, Instant},
};

use crate::measure::{Census, Pid};

/// A process that SIGKILL has not ended in this time is stuck in the kernel, and is given up on.
/// It will run no more code of its own.
pub(super) const UNKILLABLE: Duration = Duration::from_secs(5);

/// Blocks every signal, and undoes any that is ignored, which jobs would inherit. Returns a
/// descriptor that is readable when a child has died.
pub(super) fn take_over_signals() -> io::Result<OwnedFd> {
    // SAFETY: the set is valid, no other thread exists yet, and the descriptor is new.
    unsafe {
        let mut set = zeroed();
        libc::sigfillset(&mut set);
        libc::sigprocmask(libc::SIG_SETMASK, &set, std::ptr::null_mut());
        for signal in 1..=libc::SIGRTMAX() {
            // The C library's call would pass over its own two signals. All zeros is the default.
            let (default, old) = ([0_u64; 4], std::ptr::null_mut::<u64>());
            libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), old, 8);
        }
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
        }
    }
}

/// A negative `pid` is a process group. One that has gone needs no signal, so errors are dropped.
pub(super) fn send(pid: Pid, signal: i32) {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(pid, signal) };
}

/// Kills a process of a job that is over, and its group, so that no fork escapes.
pub(super) fn kill_with_group(pid: Pid) {
    let group = group_of(pid);
    if group > 1 && group != group_of(0) {
        send(-group, libc::SIGKILL);
    }
    send(pid, libc::SIGKILL);
}

pub(super) fn group_of(pid: Pid) -> Pid {
    // SAFETY: takes no pointer.
    unsafe { libc::getpgid(pid) }
}

/// Zero for a session whose leader is the kernel, or outside this namespace, which rustix rules out.
pub(super) fn session_of(pid: Pid) -> Pid {
    // SAFETY: takes no pointer.
    unsafe { libc::getsid(pid) }
}

/// `None` if there is no child at all; zero if none has died.
fn peek(flags: i32) -> Option<Pid> {
    let flags = flags | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: `info` is valid for writing, and all zeros is a valid value.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        (libc::waitid(libc::P_ALL, 0, &mut info, flags) == 0).then(|| info.si_pid())
    }
}

/// A child that has died. It stays in `/proc` until it is collected.
pub(super) fn next_dead() -> Option<Pid> {
    peek(0).filter(|pid| *pid > 0)
}

/// Whether any process has outlived its parent, without a look at `/proc`.
///
/// Jobs are children of other threads, while the kernel gives orphans to the main thread: this one.
pub(super) fn has_orphans() -> bool {
    peek(libc::__WNOTHREAD).is_some()
}

/// A dead process, with all the descendants that it waited for.
pub(super) struct Reaped {
    pub(super) status: ExitStatus,
    pub(super) cpu_seconds: f64,
    /// The peak of the largest one, mapped files included.
    pub(super) peak_resident: u64,
    /// What they faulted in, a page at a time.
    pub(super) touched: u64,
}

pub(super) fn collect(pid: Pid) -> Option<Reaped> {
    let mut status = 0;
    // SAFETY: both pointers are valid for writing, and all zeros is a valid `rusage`.
    let usage = unsafe {
        let mut usage: libc::rusage = zeroed();
        (libc::wait4(pid, &mut status, libc::WNOHANG, &mut usage) == pid).then_some(usage)?
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Some(Reaped {
        status: ExitStatus::from_raw(status),
        cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        peak_resident: usage.ru_maxrss as u64 * 1024,
        touched: usage.ru_minflt as u64 * rustix::param::page_size() as u64,
    })
}

/// A child starts out in our memory, so the peak that the kernel gives for it is at least this.
pub(super) fn own_peak_resident() -> u64 {
    // SAFETY: `usage` is valid for writing, and all zeros is a valid value.
    unsafe {
        let mut usage: libc::rusage = zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_maxrss as u64 * 1024
    }
}

/// Kills this process's descendants, but for the `spared`, and waits until they are gone.
pub(super) fn kill_descendants(spared: impl Fn(Pid, Pid) -> bool, patience: Duration) {
    let mut census = Census::new();
    let began = Instant::now();
    // One census can miss a process whose parent dies meanwhile.
    let mut empty_in_a_row = 0;
    while empty_in_a_row < 2 && began.elapsed() < patience {
        empty_in_a_row += 1;
        for (pid, owner) in census.take() {
            if !spared(pid, owner) {
                empty_in_a_row = 0;
                send(pid, libc::SIGKILL);
                collect(pid);
            }
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}
