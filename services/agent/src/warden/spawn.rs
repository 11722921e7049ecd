//! Starts a process the way `posix_spawn` does, without copying memory, but with the steps that
//! `posix_spawn` lacks: the process takes its mark, changes its user, and can be killed while
//! its folder or its program hangs.

#[cfg(any(
    target_arch = "arm",
    target_arch = "m68k",
    target_arch = "sparc",
    target_arch = "x86"
))]
compile_error!(
    "here `SYS_setuid`, `SYS_setgid` and `SYS_setgroups` take 16-bit ids, so a job could run as \
     the wrong user: build the agent for a 64-bit system"
);

use std::{
    cell::Cell,
    ffi::{CString, c_char, c_int, c_long, c_void},
    io,
    os::fd::{AsRawFd, OwnedFd},
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicI32, AtomicU8, Ordering::SeqCst},
    },
};

use plimsoll_flow::Moment;
use rustix::{
    process::{Resource, Rlimit, setrlimit},
    thread::{CapabilitySet, remove_capability_from_bounding_set},
};

use super::program::{Program, SHELL};
use crate::{
    measure::{Mark, Pid},
    user::User,
};

/// The new process runs only [`prepare_and_exec`] on it.
const STACK_BYTES: usize = 64 << 10;

/// All that the new process needs. It shares our memory until it execs, and must not allocate.
pub(super) struct Plan<'a> {
    pub(super) program: Program<'a>,
    /// Must exist for the start to make sense.
    pub(super) required: Option<Program<'a>>,
    /// It exits with 0 where it would have run the program.
    pub(super) only_checks: bool,
    pub(super) argv: Vec<CString>,
    pub(super) env: Vec<CString>,
    /// One more variable, `TMPDIR=…`, which is left out if the job's user cannot reach it.
    pub(super) tmpdir: Option<CString>,
    pub(super) folder: CString,
    /// A scratch folder is entered before the change of user, who may not see the path to it.
    pub(super) is_scratch: bool,
    /// What it gets as 0, 1, 2 and so on. They are all above those numbers, which the warden's own have.
    pub(super) descriptors: Vec<&'a OwnedFd>,
    pub(super) user: Option<&'a User>,
    /// Even as root it cannot write to what is read-only, as its bundle is.
    pub(super) obeys_modes: bool,
    pub(super) open_files: Rlimit,
    pub(super) mark: Option<Mark>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Step {
    Prepare,
    User,
    Folder,
    Program,
    /// The program exists, but may not be run.
    Right,
    /// The program may be run, but what it needs for that may not.
    Interpreter,
}

/// With an `errno`.
pub(super) type Failure = (Step, c_int);

/// The progress of a start. Shared by the warden's loop, a thread, and the new process.
#[derive(Default)]
pub(super) struct Startup {
    pub(super) began: OnceLock<Moment>,
    /// Written by the kernel before the process first runs.
    pid: AtomicI32,
    cancelled: AtomicBool,
    settled: AtomicBool,
    lacks_tmpdir: AtomicBool,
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

    pub(super) fn lacks_tmpdir(&self) -> bool {
        self.lacks_tmpdir.load(SeqCst)
    }

    pub(super) fn failure(&self) -> Option<(Step, io::Error)> {
        let errno = Some(self.errno.load(SeqCst)).filter(|errno| *errno != 0)?;
        let steps = [
            Step::Prepare,
            Step::User,
            Step::Folder,
            Step::Program,
            Step::Right,
            Step::Interpreter,
        ];
        let step = steps[usize::from(self.step.load(SeqCst))];
        Some((step, io::Error::from_raw_os_error(errno)))
    }
}

struct Context<'a> {
    plan: &'a Plan<'a>,
    startup: &'a Startup,
    /// Begins with the shell's name, for a script without `#!`.
    argv: Vec<Cell<*const c_char>>,
    env: Vec<Cell<*const c_char>>,
}

/// Returns once the process runs its program or has died. Every signal must be blocked.
///
/// The process is killed if this thread ends.
pub(super) fn spawn(plan: &Plan, startup: &Startup) -> io::Result<()> {
    let argv = plan.argv.iter().map(|word| word.as_ptr());
    let argv = [SHELL.as_ptr()].into_iter().chain(argv);
    let env = plan.env.iter().chain(&plan.tmpdir).map(|v| v.as_ptr());
    let context = Context {
        plan,
        startup,
        argv: argv.chain([std::ptr::null()]).map(Cell::new).collect(),
        env: env.chain([std::ptr::null()]).map(Cell::new).collect(),
    };
    // Not on this thread's stack, where probes would touch every page, for good.
    let mut stack = Box::<[u128; STACK_BYTES / 16]>::new_uninit();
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

pub(super) fn errno() -> c_int {
    io::Error::last_os_error()
        .raw_os_error()
        .unwrap_or(libc::EINVAL)
}

fn prepare_and_exec(context: &Context) -> Result<std::convert::Infallible, Failure> {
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
        if let Some(mark) = plan.mark {
            mark.take_on(startup.pid.load(SeqCst));
        }
        for (target, source) in (0..).zip(&plan.descriptors) {
            check(Step::Prepare, libc::dup2(source.as_raw_fd(), target).into())?;
        }
        // Closed now, so that a start that hangs keeps none of the warden's descriptors open. A
        // kernel that lacks this call closes them all on exec.
        libc::syscall(libc::SYS_close_range, plan.descriptors.len(), u32::MAX, 0);
        let _ = setrlimit(Resource::Nofile, plan.open_files);

        if plan.obeys_modes && plan.user.is_none_or(|user| user.uid == 0) {
            // This fails for any other user, who has no such right to give up.
            let _ = remove_capability_from_bounding_set(CapabilitySet::DAC_OVERRIDE);
        }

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
            if let Some(variable) = &plan.tmpdir
                && libc::access(variable.as_ptr().add("TMPDIR=".len()), libc::W_OK) != 0
            {
                context.env[plan.env.len()].set(std::ptr::null());
                startup.lacks_tmpdir.store(true, SeqCst);
            }
        }
        // For when the agent and the warden are killed together. A change of user would clear it.
        libc::prctl(libc::PR_SET_PDEATHSIG, c_long::from(libc::SIGKILL));
        if !plan.is_scratch {
            enter()?;
        }

        if plan.required.is_some_and(|program| !program.exists()) {
            return Err((Step::Program, libc::ENOENT));
        }
        if plan.only_checks {
            plan.required
                .iter()
                .try_for_each(|program| program.check())?;
            plan.program.check()?;
            libc::_exit(0);
        }
        let none: libc::sigset_t = std::mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
        Err(plan.program.exec(&context.argv, &context.env))
    }
}
