//! The processes of `dev` and `server`, which cannot outlive the command that started them.

use std::{
    env,
    ffi::OsStr,
    io::{self, Write},
    net::SocketAddr,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures_util::future::{join_all, select_all};
use rustix::process::{self, Pid, Signal};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::{Child, Command},
    task::JoinHandle,
    time::{sleep, timeout},
};

use crate::{join, show};

pub(crate) const USUAL_NATS_PORT: u16 = 4222;
pub(crate) const USUAL_HTTP_PORT: u16 = 8480;
/// Between two looks at a part that is starting.
pub(crate) const POLL: Duration = Duration::from_millis(25);
/// Time for an agent to stop its jobs and hand them back, before it is killed.
const GRACE: Duration = Duration::from_secs(10);
/// Another program may have taken the gateway's port meanwhile, and may never answer.
const ANSWER: Duration = Duration::from_secs(1);
/// What NATS logs and nobody need act on. Our passwords are random, and in a private file.
const NOISE: [&str; 2] = [" [INF] ", "Plaintext passwords detected"];

/// Parts in stages, in the order of their start.
#[derive(Default)]
pub(crate) struct Parts(Vec<Vec<Part>>);

impl Parts {
    pub(crate) fn add_stage(&mut self, parts: Vec<Part>) {
        self.0.push(parts);
    }

    /// Probes until there is a value, and fails if a part exits meanwhile.
    pub(crate) async fn until<T>(&mut self, probe: impl AsyncFn() -> Option<T>) -> Result<T> {
        loop {
            for part in self.0.iter_mut().flatten() {
                if let Some(status) = part.status() {
                    // Its last words say why.
                    let _ = timeout(ANSWER, &mut part.log).await;
                    bail!("{} could not start ({status})", part.name);
                }
            }
            match probe().await {
                Some(value) => return Ok(value),
                None => sleep(POLL).await,
            }
        }
    }

    /// Starts each part again, `pause` after it has died. Returns only if one cannot be started.
    pub(crate) async fn keep_running(&mut self, pause: Duration) -> Result<()> {
        let parts = self.0.iter_mut().flatten();
        let watches = parts.map(|part| Box::pin(part.keep_running(pause)));
        select_all(watches).await.0
    }

    /// The last first, so that nodes can still hand their jobs back.
    pub(crate) async fn stop(&mut self) {
        for stage in self.0.iter_mut().rev() {
            join_all(stage.iter_mut().map(Part::stop)).await;
        }
    }
}

/// A command for a part. It gets no credentials from the caller, which are for some other cluster.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    let names = env::vars_os().map(|(name, _)| name);
    let names = names.filter(|name| name.as_encoded_bytes().starts_with(b"NATS_"));
    for name in names.chain(["PLIMSOLL_HTTP_TOKEN".into(), join::VARIABLE.into()]) {
        command.env_remove(name);
    }
    command
}

pub(crate) struct Part {
    name: String,
    command: Command,
    child: Child,
    log: JoinHandle<()>,
    /// From SIGTERM to SIGKILL.
    pub grace: Duration,
}

impl Part {
    /// Call this on the main thread: the death signal fires when the parent *thread* ends.
    pub(crate) fn start(name: &str, mut command: Command) -> Result<Self> {
        command.stdin(Stdio::null()).stderr(Stdio::piped());
        // Ctrl-C then reaches the parent alone, which stops the parts in order.
        command.process_group(0).kill_on_drop(true);
        plimsoll_nats_server::die_with_parent(command.as_std_mut());
        let (child, log) = spawn(name, &mut command)?;
        Ok(Self {
            name: name.into(),
            command,
            child,
            log,
            grace: GRACE,
        })
    }

    pub(crate) fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    async fn keep_running(&mut self, pause: Duration) -> Result<()> {
        loop {
            let (status, name) = (self.child.wait().await?, &self.name);
            show::remark(format!(
                "{name} ended ({status}); it starts again in {pause:?}"
            ));
            sleep(pause).await;
            (self.child, self.log) = spawn(name, &mut self.command)?;
        }
    }

    async fn stop(&mut self) {
        // Either signal fails only if the process has gone already.
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = process::kill_process(pid, Signal::TERM);
        }
        if timeout(self.grace, self.child.wait()).await.is_err() {
            let _ = self.child.kill().await;
        }
    }
}

/// Passes the child's log on, under its name.
fn spawn(name: &str, command: &mut Command) -> Result<(Child, JoinHandle<()>)> {
    let child = command.spawn();
    let mut child = child.with_context(|| format!("cannot start {name}"))?;
    let log = BufReader::new(child.stderr.take().expect("stderr is piped"));
    let (mut lines, name) = (log.split(b'\n'), name.to_owned());
    let log = tokio::spawn(async move {
        while let Ok(Some(line)) = lines.next_segment().await {
            let line = format!("{name:11} {}\n", String::from_utf8_lossy(&line));
            if name != "nats" || !NOISE.iter().any(|noise| line.contains(noise)) {
                let _ = io::stderr().write_all(line.as_bytes());
            }
        }
    });
    Ok((child, log))
}

/// A gateway listens a moment before it has reached NATS.
pub(crate) async fn is_healthy(gateway: SocketAddr) -> bool {
    let ask = async {
        let (mut stream, mut status) = (TcpStream::connect(gateway).await?, [0; 12]);
        stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
        stream.read_exact(&mut status).await?;
        io::Result::Ok(status.ends_with(b"200"))
    };
    matches!(timeout(ANSWER, ask).await, Ok(Ok(true)))
}

/// A loopback address for a gateway: at this port if it is free, and at any for 0.
pub(crate) fn gateway_address(port: u16) -> io::Result<SocketAddr> {
    let free = |port| std::net::TcpListener::bind(("127.0.0.1", port))?.local_addr();
    free(port).or_else(|cause| {
        show::remark(format!(
            "the gateway takes another port than {port}: {cause}"
        ));
        free(0)
    })
}
