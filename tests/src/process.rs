//! A child process that cannot outlive the test, however the test ends.

use std::{
    fs::File,
    io,
    os::unix::{fs::FileExt, process::CommandExt},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{LazyLock, Mutex, mpsc},
    time::Duration,
};

use rustix::process::{self, Pid, Signal};

use crate::until::{PATIENCE, keep_probing, no_longer_than};

/// Dropping it kills it. So does the death of the test's process.
#[derive(Debug)]
pub struct Process {
    child: Mutex<Child>,
    pid: Pid,
    stdout: File,
    stderr: File,
}

/// What a process left.
#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    /// Asserts the exit code.
    #[track_caller]
    pub fn code(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self:#?}");
        self
    }

    /// Asserts that stderr contains some text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in {self:#?}");
        self
    }

    /// Stdout, as one JSON value.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|e| panic!("{e}: {self:#?}"))
    }
}

impl Process {
    /// Starts a command with no input, and keeps its output.
    pub fn spawn(command: Command) -> Self {
        Self::spawn_with_stdin(command, Stdio::null())
    }

    pub fn spawn_with_stdin(mut command: Command, stdin: impl Into<Stdio>) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().expect("a temporary file"));
        command.stdin(stdin).process_group(0);
        command.stdout(stdout.try_clone().unwrap());
        command.stderr(stderr.try_clone().unwrap());
        plimsoll_nats_server::die_with_parent(&mut command);
        let program = command.get_program().to_owned();
        let child = spawn_from_lasting_thread(command);
        let child = child.unwrap_or_else(|cause| panic!("cannot start {program:?}: {cause}"));
        Self {
            pid: Pid::from_child(&child),
            child: Mutex::new(child),
            stdout,
            stderr,
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid().unsigned_abs()
    }

    /// How it ended, if it has.
    pub fn status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    /// Does nothing once it has ended, since its id may be another's by then.
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock().unwrap();
        if child.try_wait().unwrap().is_none() {
            process::kill_process(self.pid, signal).unwrap();
        }
    }

    /// `kill -9`, and waits for the end.
    pub fn kill(&self) {
        let mut child = self.child.lock().unwrap_or_else(|e| e.into_inner());
        // It fails only if the process has gone already.
        let _ = child.kill().and_then(|()| child.wait());
    }

    pub async fn wait(&self) -> Ended {
        self.wait_up_to(PATIENCE).await
    }

    /// For one that computes for many seconds even on an idle machine.
    pub async fn wait_long(&self) -> Ended {
        self.wait_up_to(4 * PATIENCE).await
    }

    async fn wait_up_to(&self, limit: Duration) -> Ended {
        let exit = keep_probing(async || self.status());
        let status = no_longer_than(limit, "a process to exit", exit).await;
        Ended {
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    /// Waits until stderr contains some text.
    pub async fn until_it_says(&self, text: &str) {
        crate::until(&format!("{text:?} on stderr"), async || {
            let (status, stderr) = (self.status(), self.stderr());
            let said = stderr.contains(text);
            assert!(said || status.is_none(), "no {text:?} in: {stderr}");
            said
        })
        .await;
    }

    /// Its output so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.stdout_bytes()).into_owned()
    }

    pub fn stdout_bytes(&self) -> Vec<u8> {
        contents(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stderr)).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Whether a process exists and is no zombie.
pub fn is_alive(pid: u32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let after_name = stat.rsplit_once(") ");
    after_name.is_some_and(|(_, rest)| !rest.starts_with(['Z', 'X']))
}

/// Reads without moving the offset, which the child shares.
fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

/// The death signal fires when the parent *thread* ends, so that thread must never end.
fn spawn_from_lasting_thread(command: Command) -> io::Result<Child> {
    type Order = (Command, mpsc::Sender<io::Result<Child>>);
    static ORDERS: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
        let (orders, inbox) = mpsc::channel::<Order>();
        std::thread::spawn(move || {
            for (mut command, reply) in inbox {
                reply.send(command.spawn()).expect("the caller waits");
            }
        });
        orders
    });
    let (reply, child) = mpsc::channel();
    ORDERS.send((command, reply)).unwrap();
    child.recv().unwrap()
}
