//! All that passes between the agent and one worker, from its start until its processes are gone.

use std::{fs, io, path::PathBuf, pin::pin, sync::Arc, time::Duration};

use plimsoll_bus::clock;
use plimsoll_flow::Moment;
use plimsoll_protocol::{Data, Size, api::Stream};
use plimsoll_wire::Assignment;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe::{Receiver, Sender},
    sync::mpsc,
    time::{Instant, sleep},
};
use tracing::warn;

use super::{
    Site, Word,
    protocol::{MAX_INLINE, MAX_LINE, Reply, quote, stray, write_request},
    transcript::Transcript,
};
use crate::{
    courier::blocking,
    logic::{End, Event, Exit, GRACE, WorkerId},
    warden::{KEPT_OUTPUT, Kept, Notice},
};

/// How often a job that goes on is looked at. A shorter one's start and end are told together.
const TICK: Duration = Duration::from_millis(25);
/// What a job prints waits this long for the job's end, whose result then carries it.
const UNSHOWN: Duration = Duration::from_millis(50);
/// A buffer's usual size. One that has grown past four times this is given back.
const READ_BYTES: usize = 4096;
/// No more of a pipe is read in one go, since a writer may never pause.
const LARGEST_PIPE: usize = 2 << 20;

pub(super) struct Pipes {
    /// Each is `None` once it is closed.
    pub requests: Option<Sender>,
    pub replies: Option<Receiver>,
    pub prints: Option<Receiver>,
}

pub(super) struct Conversation {
    id: WorkerId,
    site: Arc<Site>,
    pipes: Pipes,
    /// Where a relative `stdout_file` is, unless its job has a folder.
    folder: PathBuf,
    /// Whose that file must be, unless the worker runs as the agent does.
    owner: Option<u32>,
    /// The request, and how much of it has been written.
    request: (Vec<u8>, usize),
    /// The line that is being read, and how much of it is known to have no end.
    line: (Vec<u8>, usize),
    printed: Vec<u8>,
    /// What it printed before it was ready. `None` from then on.
    greeting: Option<Kept>,
    job: Option<Job>,
    /// The last job that it answered.
    answered: Option<Arc<Assignment>>,
    /// Set once it has been condemned.
    fault: Option<Fault>,
    /// When it closed descriptor 4.
    fell_silent: Option<Moment>,
}

struct Job {
    assignment: Arc<Assignment>,
    began: Moment,
    is_announced: bool,
    stderr: Transcript,
}

struct Fault {
    /// Follows "its worker".
    what: String,
    /// Whether it surely goes back to a job that has had its reply.
    is_past: bool,
}

/// Never resolves for a pipe that is closed. `false` is the end.
async fn read(pipe: &mut Option<Receiver>, into: &mut Vec<u8>) -> bool {
    let Some(pipe) = pipe else {
        return std::future::pending().await;
    };
    into.reserve(READ_BYTES);
    pipe.read_buf(into).await.is_ok_and(|read| read > 0)
}

/// Reads what is there now, which the runtime may not have noticed yet.
fn drain(pipe: &Option<Receiver>, into: &mut Vec<u8>) {
    let most = into.len() + LARGEST_PIPE;
    while let Some(pipe) = pipe.as_ref().filter(|_| into.len() < most) {
        into.reserve(READ_BYTES);
        if !matches!(
            rustix::io::read(pipe, rustix::buffer::spare_capacity(into)),
            Ok(1..)
        ) {
            break;
        }
    }
}

async fn write(pipe: &mut Option<Sender>, bytes: &[u8]) -> io::Result<usize> {
    match pipe.as_mut().filter(|_| !bytes.is_empty()) {
        Some(pipe) => pipe.write(bytes).await,
        None => std::future::pending().await,
    }
}

async fn read_if_small(path: PathBuf) -> Option<Data> {
    let read = move || {
        let is_small = fs::metadata(&path).ok()?.len() <= MAX_INLINE;
        is_small.then(|| fs::read(path).ok())?
    };
    blocking(read).await.map(Data)
}

impl Conversation {
    pub(super) fn new(
        id: WorkerId,
        site: Arc<Site>,
        pipes: Pipes,
        folder: PathBuf,
        owner: Option<u32>,
    ) -> Self {
        Self {
            greeting: Some(Kept::new(site.kept_output)),
            id,
            site,
            pipes,
            folder,
            owner,
            request: Default::default(),
            line: Default::default(),
            printed: Vec::new(),
            job: None,
            answered: None,
            fault: None,
            fell_silent: None,
        }
    }

    pub(super) async fn run(mut self, mut words: mpsc::UnboundedReceiver<Word>) {
        // Setting a timer for each job would cost as much as the shortest ones do.
        let mut tick = pin!(sleep(TICK));
        loop {
            let is_timed = self.job.is_some() || self.fell_silent.is_some();
            let Pipes {
                requests,
                replies,
                prints,
            } = &mut self.pipes;
            tokio::select! {
                biased;
                written = write(requests, &self.request.0[self.request.1..]) => match written {
                    Ok(bytes) => self.request.1 += bytes,
                    Err(_) => self.on_closed(3),
                },
                word = words.recv() => match word {
                    Some(Word::Serve(assignment)) => self.serve(assignment).await,
                    Some(Word::Dismiss) => self.pipes.requests = None,
                    Some(Word::Exited(exit)) => return self.on_exit(*exit).await,
                    None => return,
                },
                is_open = read(replies, &mut self.line.0), if self.fault.is_none() => match is_open {
                    true => self.on_replies().await,
                    false => self.on_closed(4),
                },
                () = &mut tick, if is_timed => {
                    tick.as_mut().reset(Instant::now() + TICK);
                    self.on_tick().await;
                }
                is_open = read(prints, &mut self.printed) => match is_open {
                    true => self.on_prints().await,
                    false => self.pipes.prints = None,
                },
            }
        }
    }

    async fn serve(&mut self, assignment: Arc<Assignment>) {
        let (id, launch, places) = (assignment.attempt, &assignment.launch, &self.site.places);
        let dir = launch.has_files().then(|| places.work(id));
        let stdin_file = launch.stdin_file.as_ref().map(|_| places.stdin(id));
        let from_file;
        let stdin = match &stdin_file {
            Some(path) => {
                from_file = read_if_small(path.clone()).await;
                from_file.as_ref()
            }
            None => Some(&launch.stdin),
        };
        let (line, written) = &mut self.request;
        line.clear();
        line.shrink_to(4 * READ_BYTES);
        *written = 0;
        if self.fault.is_none()
            && let Err(cause) = write_request(
                line,
                &assignment,
                stdin,
                dir.as_deref(),
                stdin_file.as_deref(),
            )
        {
            line.clear();
            let end = End::CannotStart(format!("cannot name its folder to a worker: {cause}"));
            return self.site.tell_exit(id, Exit::of(end));
        }
        let limit = if id.is_call() { 0 } else { launch.log_limit() };
        self.job = Some(Job {
            assignment,
            began: clock::now(),
            is_announced: false,
            stderr: Transcript::new(self.site.kept_output, limit),
        });
    }

    /// One that exits closes its descriptors a moment before the warden can tell.
    fn on_closed(&mut self, descriptor: u8) {
        match descriptor {
            3 => self.request.0.truncate(self.request.1),
            _ => self.pipes.replies = None,
        }
        self.fell_silent.get_or_insert(clock::now());
    }

    async fn on_tick(&mut self) {
        let now = clock::now();
        if self
            .fell_silent
            .take_if(|at| now.since(*at) >= GRACE)
            .is_some()
        {
            let descriptor = if self.pipes.replies.is_none() { 4 } else { 3 };
            self.condemn(format!("closed descriptor {descriptor}"), false);
        }
        let Some(job) = &mut self.job else { return };
        let age = now.since(job.began);
        if age >= TICK / 2 {
            job.announce(&self.site);
        }
        if age >= UNSHOWN && job.stderr.unspooled() > 0 {
            job.show(&self.site).await;
        }
    }

    async fn on_prints(&mut self) {
        match (&mut self.job, &mut self.greeting) {
            (Some(job), _) => {
                job.stderr.push(&self.printed);
                if job.stderr.unspooled() >= KEPT_OUTPUT {
                    job.show(&self.site).await;
                }
            }
            (None, Some(greeting)) => greeting.push(&self.printed),
            (None, None) => {}
        }
        self.printed.clear();
        self.printed.shrink_to(KEPT_OUTPUT);
    }

    async fn catch_up_on_prints(&mut self) {
        drain(&self.pipes.prints, &mut self.printed);
        self.on_prints().await;
    }

    async fn on_replies(&mut self) {
        while self.fault.is_none() {
            let (buffer, searched) = &mut self.line;
            let Some(length) = buffer[*searched..].iter().position(|byte| *byte == b'\n') else {
                *searched = buffer.len();
                if buffer.len() > MAX_LINE {
                    let (limit, advice) =
                        (Size(MAX_LINE as u64), "give a long one as `stdout_file`");
                    let what = stray(buffer, format!("a line of over {limit}: {advice}"));
                    self.condemn(what, false);
                }
                return;
            };
            let (end, mut buffer) = (
                std::mem::take(searched) + length + 1,
                std::mem::take(buffer),
            );
            self.on_line(&buffer[..end]).await;
            buffer.drain(..end);
            buffer.shrink_to(4 * READ_BYTES);
            self.line.0 = buffer;
        }
    }

    async fn on_line(&mut self, line: &[u8]) {
        let reply = match Reply::parse(line) {
            Ok(reply) => reply,
            Err(what) => return self.condemn(what, false),
        };
        let is_for = |job: &Assignment| reply.id.as_deref() == Some(job.id.as_str());
        // A request that has not been written cannot have been answered.
        let job = self.job.as_ref().filter(|_| self.request.1 > 0);
        match job.map(|job| &job.assignment) {
            _ if self.greeting.is_some() && reply.ready => {
                self.catch_up_on_prints().await;
                self.greeting = None;
                self.site.tell(Notice::Event(Event::Ready(self.id)));
            }
            _ if self.greeting.is_some() => {
                self.condemn(stray(line, r#"in place of {"ready": true}"#), false);
            }
            Some(job) if is_for(job) => self.answer(reply).await,
            _ if self.answered.as_deref().is_some_and(is_for) => {
                self.condemn(stray(line, "which answers a job for the second time"), true);
            }
            Some(job) => {
                let why = format!("which lacks the request's \"id\": \"{}\"", job.id);
                self.condemn(stray(line, why), false);
            }
            None => self.condemn(stray(line, "while it had no job"), true),
        }
    }

    async fn answer(&mut self, reply: Reply) {
        self.catch_up_on_prints().await;
        let Some(job) = self.job.take() else { return };
        let (id, launch, site) = (job.assignment.attempt, &job.assignment.launch, &self.site);
        let mut exit = Exit {
            exit_code: Some(reply.exit_code.unwrap_or(0).into()),
            ..Exit::default()
        };
        let mut stdout = Transcript::new(site.kept_stdout(id), launch.log_limit());
        stdout.push(&reply.stdout.unwrap_or_default().0);
        if let Some(path) = reply.stdout_file {
            let dir = launch.has_files().then(|| site.places.work(id));
            let from = dir.as_ref().unwrap_or(&self.folder).join(&path);
            let spool = site.places.spool(id, Stream::Stdout);
            if let Err(cause) = stdout.copy(from, self.owner, &spool).await {
                let why = format!("cannot read its worker's `stdout_file` {path:?}: {cause}");
                exit.end = End::OutputFailed(why);
            }
        }
        self.answered = Some(job.assignment.clone());
        job.end(site, exit, stdout).await;
    }

    fn condemn(&mut self, what: String, is_past: bool) {
        if self.fault.is_none() {
            let (number, is_past) = (self.id.0, is_past || self.job.is_none());
            if is_past && self.greeting.is_none() {
                warn!("worker {number} is killed: it {}", what.escape_debug());
            }
            self.fault = Some(Fault { what, is_past });
            self.site.kill(self.id);
        }
    }

    /// Whether it has taken any of the request out of the pipe.
    fn has_read_request(&self) -> bool {
        let unread = self.pipes.requests.as_ref().map(rustix::io::ioctl_fionread);
        unread.and_then(Result::ok).unwrap_or(0) < self.request.1 as u64
    }

    async fn on_exit(mut self, mut exit: Exit) {
        drain(&self.pipes.replies, &mut self.line.0);
        // Its last line may lack an end.
        if self.line.0.ends_with(b"}") {
            self.line.0.push(b'\n');
        }
        let unended = self.fault.is_none() && self.line.0.last().is_some_and(|end| *end != b'\n');
        self.on_replies().await;
        self.catch_up_on_prints().await;
        let is_past = self.fault.as_ref().is_some_and(|fault| fault.is_past);
        let is_blameless = is_past || !self.has_read_request();
        let what = match (self.fault.take(), &exit.end, exit.exit_code) {
            (Some(fault), ..) => {
                (exit.exit_code, exit.signal) = (None, None);
                Some(fault.what)
            }
            (None, End::ByItself, Some(0)) if self.greeting.is_some() => Some(
                r#"exited with code 0, and did not write {"ready": true} to descriptor 4"#.into(),
            ),
            (None, End::ByItself, Some(code)) => Some(format!("exited with code {code}")),
            (None, End::ByItself, None) => exit.signal.map(|n| format!("died of signal {n}")),
            (None, ..) => None,
        };
        let what = what.map(|what| match unended {
            true => format!("{what}, after the unfinished line {}", quote(&self.line.0)),
            false => what,
        });
        if let Some(greeting) = self.greeting.take() {
            exit.stderr = greeting.into_output();
            let printed = exit.stderr.data.trim_ascii_end();
            let last = printed
                .rsplit(|byte| *byte == b'\n')
                .next()
                .filter(|l| !l.is_empty());
            let last = last.map(|line| format!("; it last printed {}", quote(line)));
            if let Some(what) = &what {
                let last = last.unwrap_or_default();
                exit.end =
                    End::WorkerFailed(format!("before it was ready, its worker {what}{last}"));
            }
        } else if let Some(what) = &what {
            exit.end = End::WorkerFailed(format!("before it had a job, its worker {what}"));
        }
        self.site.tell_exit(self.id.tree(), exit.clone());
        let Some(job) = self.job.take() else { return };
        let end = match what {
            _ if is_blameless && exit.end != End::OutOfMemory => End::WorkerLeft,
            Some(what) => End::WorkerFailed(format!("its worker {what}")),
            None => exit.end,
        };
        let exit = Exit {
            end,
            exit_code: exit.exit_code,
            signal: exit.signal,
            ..Exit::default()
        };
        job.end(&self.site, exit, Transcript::new(0, 0)).await;
    }
}

impl Job {
    fn announce(&mut self, site: &Site) {
        if !std::mem::replace(&mut self.is_announced, true) {
            site.tell(Notice::Event(Event::Started(self.assignment.attempt)));
        }
    }

    /// Passes on what it has printed.
    async fn show(&mut self, site: &Site) {
        let id = self.assignment.attempt;
        self.stderr
            .spool(site.places.spool(id, Stream::Stderr))
            .await;
        site.tell(Notice::Spooled(id, [0, self.stderr.spooled]));
    }

    async fn end(mut self, site: &Site, mut exit: Exit, mut stdout: Transcript) {
        let id = self.assignment.attempt;
        exit.used.wall_seconds = clock::now().since(self.began).as_secs_f64();
        self.announce(site);
        for (output, stream) in [&mut stdout, &mut self.stderr]
            .into_iter()
            .zip(Stream::BOTH)
        {
            if output.needs_spool() {
                output.spool(site.places.spool(id, stream)).await;
            }
        }
        let spooled = [stdout.spooled, self.stderr.spooled];
        if spooled != [0; 2] {
            site.tell(Notice::Spooled(id, spooled));
        }
        (exit.stdout, exit.stderr) = (stdout.into_output(), self.stderr.into_output());
        site.tell_exit(id, exit);
    }
}
