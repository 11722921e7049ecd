//! Starts a process the way `posix_spawn` does, without copying memory, but with the steps that
//! `posix_spawn` lacks: the process becomes a subreaper, changes its user, and can be killed while
//! its folder or its program hangs.

use std::{
    ffi::{CString, c_char, c_int, c_long, c_void},
    io,
    os::fd::{AsRawFd, OwnedFd},
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicI32, AtomicU8, Ordering::SeqCst},
    },
};

use plimsoll_flow::Moment;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::{measure::Pid, user::User};

/// The new process runs only [`prepare_and_exec`] on it.
const STACK_BYTES: usize = 64 << 10;

/// All that the new process needs. It shares our memory until it execs, and must not allocate.
pub(super) struct Plan<'a> {
    /// Where the program may be, in order.
    pub(super) candidates: Vec<CString>,
    /// Unless this is empty, one of these must exist for the start to make sense.
    pub(super) required: Vec<CString>,
    pub(super) argv: Vec<CString>,
    pub(super) env: Vec<CString>,
    pub(super) folder: CString,
    /// A scratch folder is entered before the change of user, who may not see the path to it.
    pub(super) is_scratch: bool,
    pub(super) stdio: [&'a OwnedFd; 3],
    pub(super) user: Option<&'a User>,
    pub(super) open_files: Rlimit,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    Prepare,
    User,
    Folder,
    Program,
}

/// The progress of a start. Shared by the warden's loop, a worker, and the new process.
#[derive(Default)]
pub(super) struct Startup {
    pub(super) began: OnceLock<Moment>,
    /// Written by the kernel before the process first runs.
    pid: AtomicI32,
    cancelled: AtomicBool,
    settled: AtomicBool,
    step: AtomicU8,
    errno: AtomicI32,
}

impl Startup {
    pub(super) fn pid(&self) -> Option<Pid> {
        Some(self.pid.load(SeqCst)).filter(|pid| *pid > 0)
    }

    /// A process that [`Startup::pid`] does not show after this will not run the program.
    pub(super) fn cancel(&self) {
        self.cancelled.store(true, SeqCst);
    }

    /// Whether the process has got as far as its program.
    pub(super) fn succeeded(&self) -> bool {
        self.settled.load(SeqCst) && self.failure().is_none()
    }

    pub(super) fn failure(&self) -> Option<(Step, io::Error)> {
        let errno = Some(self.errno.load(SeqCst)).filter(|errno| *errno != 0)?;
        let steps = [Step::Prepare, Step::User, Step::Folder, Step::Program];
        let step = steps[usize::from(self.step.load(SeqCst))];
        Some((step, io::Error::from_raw_os_error(errno)))
    }
}

struct Context<'a> {
    plan: &'a Plan<'a>,
    startup: &'a Startup,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
}

/// Returns once the process runs its program or has died. Every signal must be blocked.
///
/// The process is killed if this thread ends.
pub(super) fn spawn(plan: &Plan, startup: &Startup) -> io::Result<()> {
    let pointers = |strings: &[CString]| {
        let pointers = strings.iter().map(|string| string.as_ptr());
        pointers.chain([std::ptr::null()]).collect()
    };
    let context = Context {
        plan,
        startup,
        argv: pointers(&plan.argv),
        env: pointers(&plan.env),
    };
    let mut stack = std::mem::MaybeUninit::<[u128; STACK_BYTES / 16]>::uninit();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PARENT_SETTID | libc::SIGCHLD;
    startup.began.get_or_init(plimsoll_bus::clock::now);
    // SAFETY: this thread is suspended until the child execs or exits, so the stack and the
    // context outlive its use of them, and it has this thread's `errno` to itself.
    let pid = unsafe {
        let top = stack.as_mut_ptr().add(1).cast();
        let context = std::ptr::from_ref(&context).cast_mut().cast();
        libc::clone(child, top, flags, context, startup.pid.as_ptr())
    };
    if pid < 0 {
        return Err(io::Error::last_os_error());
    }
    startup.settled.store(true, SeqCst);
    Ok(())
}

extern "C" fn child(context: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its context, which lives until this process execs or exits.
    let context = unsafe { &*context.cast::<Context>() };
    let Err((step, errno)) = prepare_and_exec(context);
    context.startup.step.store(step as u8, SeqCst);
    context.startup.errno.store(errno, SeqCst);
    127
}

fn errno() -> c_int {
    io::Error::last_os_error()
        .raw_os_error()
        .unwrap_or(libc::EINVAL)
}

fn prepare_and_exec(context: &Context) -> Result<std::convert::Infallible, (Step, c_int)> {
    let Context { plan, startup, .. } = context;
    let check = |step, result: c_long| {
        if result < 0 {
            Err((step, errno()))
        } else {
            Ok(())
        }
    };
    if startup.cancelled.load(SeqCst) {
        return Err((Step::Prepare, libc::ECANCELED));
    }
    // SAFETY: plain system calls on data that the plan keeps alive. The user is changed by raw
    // calls, since the C library's would change it for every thread of the warden.
    unsafe {
        check(Step::Prepare, libc::setpgid(0, 0).into())?;
        check(
            Step::Prepare,
            libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as c_long).into(),
        )?;
        for (target, source) in (0..).zip(plan.stdio) {
            check(Step::Prepare, libc::dup2(source.as_raw_fd(), target).into())?;
        }
        // Closed now, so that a start that hangs keeps none of the warden's descriptors open. A
        // kernel that lacks this call closes them all on exec.
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
        let _ = setrlimit(Resource::Nofile, plan.open_files);

        let enter = || check(Step::Folder, libc::chdir(plan.folder.as_ptr()).into());
        if plan.is_scratch {
            enter()?;
        }
        if let Some(User {
            uid, gid, groups, ..
        }) = plan.user
        {
            let set_groups = libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr());
            check(Step::User, set_groups)?;
            check(Step::User, libc::syscall(libc::SYS_setgid, *gid))?;
            check(Step::User, libc::syscall(libc::SYS_setuid, *uid))?;
        }
        // For when the agent and the warden are killed together. A change of user would clear it.
        libc::prctl(libc::PR_SET_PDEATHSIG, c_long::from(libc::SIGKILL));
        if !plan.is_scratch {
            enter()?;
        }

        let exists = |path: &CString| libc::access(path.as_ptr(), libc::F_OK) == 0;
        if !plan.required.is_empty() && !plan.required.iter().any(exists) {
            return Err((Step::Program, libc::ENOENT));
        }
        let none: libc::sigset_t = std::mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
        let mut failure = libc::ENOENT;
        for program in &plan.candidates {
            libc::execve(
                program.as_ptr(),
                context.argv.as_ptr(),
                context.env.as_ptr(),
            );
            match errno() {
                libc::ENOENT | libc::ENOTDIR => {}
                libc::EACCES => failure = libc::EACCES,
                other => return Err((Step::Program, other)),
            }
        }
        Err((Step::Program, failure))
    }
}
