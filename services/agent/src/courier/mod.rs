//! The courier: carries attempts' files and whole output between the node and the depot.
//!
//! It stands between the logic and the warden. It delays a start until the account is known and the
//! inputs are there, and an exit until the outputs and the checkpoint are stored, so the logic knows
//! nothing of either. An attempt with no files and no more than a moment's output passes straight
//! through. A warm one goes to its worker in place of the warden.

mod bundles;
mod cache;
mod checkpoint;
mod download;
mod folder;
mod gather;
mod inputs;
mod leavings;
mod line;
mod log;
mod outputs;
mod pack;
mod wanted;
mod workers;

use std::{collections::HashMap, fs, sync::Arc};

use plimsoll_protocol::api::Stream;
use plimsoll_wire::{Assignment, AttemptId};
use tokio::{
    sync::{oneshot, watch},
    task::JoinSet,
};

use self::{
    bundles::{Bundles, Step},
    download::Failure,
    inputs::Brought,
    log::Log,
    workers::{News, Workers},
};
pub(crate) use self::{cache::Cache, line::Line};
use crate::{
    Error, Host,
    accounts::{Account, Accounts},
    logic::{Command, End, Event, Exit, SetupId, Signal, WorkerId},
    warden::{self, Notice, Places, Supervisor},
};

pub(crate) struct Courier {
    warden: Supervisor,
    workers: Workers,
    bundles: Bundles,
    notices: Vec<Notice>,
    site: Arc<Site>,
    loads: HashMap<AttemptId, Load>,
    /// For each attempt whose checkpoint may be wanted. Dropping one stops the storing.
    checkpoints: HashMap<AttemptId, oneshot::Sender<()>>,
    transfers: JoinSet<Done>,
}

/// What all transfers share.
struct Site {
    line: Arc<Line>,
    cache: Arc<Cache>,
    accounts: Accounts,
}

impl Site {
    async fn account(&self, job: &Assignment) -> Result<Account, Failure> {
        let found = self.accounts.find(&job.launch.owner).await;
        found.map_err(Failure::Account)
    }
}

/// What there is to carry for one attempt, until its processes have ended.
#[derive(Default)]
struct Load {
    /// Set if it has files or a bundle.
    assignment: Option<Arc<Assignment>>,
    /// Set if it is warm, too.
    worker: Option<WorkerId>,
    fetching: bool,
    brought: Brought,
    /// Stops the fetching of its inputs.
    stop: Option<oneshot::Sender<()>>,
    /// Whether it has been told to stop, since it started.
    is_stopped: bool,
    /// Ends when its checkpoint is not wanted any more.
    checkpoint: Option<oneshot::Receiver<()>>,
    /// How much of each output has been spooled.
    lengths: [Option<watch::Sender<u64>>; 2],
    logs: JoinSet<()>,
}

enum Done {
    Fetched(Arc<Assignment>, Brought),
    Exited(AttemptId, Box<Exit>),
}

/// Any use of the disk may hang, and the agent has one thread.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let done = tokio::task::spawn_blocking(work).await;
    done.expect("the work does not panic")
}

impl Courier {
    pub(crate) fn new(
        warden: Supervisor,
        line: Line,
        cache: Arc<Cache>,
        accounts: Accounts,
    ) -> Self {
        let line = Arc::new(line);
        let site = Arc::new(Site {
            line,
            cache,
            accounts,
        });
        Self {
            workers: Workers::new(warden.setup()),
            bundles: Bundles::new(site.clone()),
            warden,
            notices: Vec::new(),
            site,
            loads: HashMap::new(),
            checkpoints: HashMap::new(),
            transfers: JoinSet::new(),
        }
    }

    pub(crate) async fn close(mut self) {
        self.transfers.shutdown().await;
        self.warden.close().await;
    }

    fn fetch(&mut self, assignment: Arc<Assignment>, worker: Option<WorkerId>) {
        let (id, (stop, stopping)) = (assignment.attempt, oneshot::channel());
        let checkpoint = assignment.launch.checkpoint.as_ref().map(|_| {
            let (wanted, checkpoint) = oneshot::channel();
            self.checkpoints.insert(id, wanted);
            checkpoint
        });
        let load = Load {
            assignment: Some(assignment.clone()),
            checkpoint,
            worker,
            fetching: true,
            stop: Some(stop),
            ..Load::default()
        };
        self.loads.insert(id, load);
        let (site, places) = (self.site.clone(), self.warden.places().clone());
        self.transfers.spawn(async move {
            let exit = match inputs::fetch(&site, &places, &assignment, stopping).await {
                Ok(brought) => return Done::Fetched(assignment, brought),
                Err(exit) => exit,
            };
            blocking(move || clear(&places, id)).await;
            Done::Exited(id, exit)
        });
    }

    fn start(&mut self, process: Arc<Assignment>, user: Account) {
        let Some(worker) = WorkerId::of(process.attempt) else {
            return self.warden.launch(process, user, None);
        };
        let uid = user.as_ref().map(|user| user.uid);
        if let Some(pipes) = self.workers.open(worker, &process, uid) {
            self.warden.launch(process, user, Some(pipes));
        }
    }

    fn on_done(&mut self, done: Done, events: &mut Vec<Event>) {
        match done {
            Done::Fetched(assignment, brought) => match self.loads.get_mut(&assignment.attempt) {
                Some(load) if load.stop.is_some() => {
                    let user = brought.user.clone();
                    (load.fetching, load.brought) = (false, brought);
                    match load.worker {
                        Some(worker) => {
                            // So that the job's folder is measured.
                            self.warden.send(Command::Serve(worker, assignment.clone()));
                            self.workers.serve(worker, assignment);
                        }
                        None => {
                            if !assignment.launch.fills_folder() {
                                // It has waited only for its account.
                                self.loads.remove(&assignment.attempt);
                            }
                            self.start(assignment, user);
                        }
                    }
                }
                _ => self.on_exit(assignment.attempt, Exit::of(End::Stopped), events),
            },
            Done::Exited(id, exit) => {
                self.loads.remove(&id);
                self.checkpoints.remove(&id);
                events.push(Event::Exited(id, *exit));
            }
        }
    }

    fn on_spooled(&mut self, attempt: AttemptId, lengths: [u64; 2]) {
        let load = self.loads.entry(attempt).or_default();
        // A call leaves no log.
        let spooled = (Stream::BOTH.into_iter().zip(lengths)).filter(|_| !attempt.is_call());
        for (stream, length) in spooled.filter(|(_, length)| *length > 0) {
            let begin = || {
                let log = Log {
                    line: self.site.line.clone(),
                    attempt,
                    stream,
                    spool: self.warden.places().spool(attempt, stream),
                };
                let (sender, receiver) = watch::channel(0);
                load.logs.spawn(log.send(receiver));
                sender
            };
            let sender = load.lengths[stream as usize].get_or_insert_with(begin);
            sender.send_replace(length);
        }
    }

    fn on_exit(&mut self, id: AttemptId, exit: Exit, events: &mut Vec<Event>) {
        let Some(load) = self.loads.remove(&id) else {
            return events.push(Event::Exited(id, exit));
        };
        let (site, places) = (self.site.clone(), self.warden.places().clone());
        if WorkerId::of(id).is_some() {
            // Its job's end follows at once, and must not overtake it.
            events.push(Event::Exited(id, exit));
            return clear_later(places, id);
        }
        let collected = leavings::collect(site, places, id, load, exit);
        (self.transfers).spawn(async move { Done::Exited(id, collected.await.into()) });
    }

    fn on_notice(&mut self, notice: Notice, events: &mut Vec<Event>) {
        match notice {
            Notice::Spooled(id, _) | Notice::Event(Event::Started(id))
                if SetupId::of(id).is_some() => {}
            Notice::Event(Event::Exited(id, exit)) if SetupId::of(id).is_some() => {
                clear_later(self.warden.places().clone(), id);
                self.bundles.on_exit(id, exit);
            }
            Notice::Event(Event::Sampled(mut sample)) => {
                self.site.cache.on_sample(&mut sample);
                events.push(Event::Sampled(sample));
                events.extend(self.site.cache.news().map(Event::Cached));
            }
            Notice::Spooled(id, lengths) => self.on_spooled(id, lengths),
            Notice::Event(Event::Exited(id, exit)) => self.on_exit(id, exit, events),
            Notice::Event(Event::Reset) => {
                // The logic gives up every attempt, and the new warden removes their files.
                (self.loads, self.checkpoints, self.transfers) = Default::default();
                self.workers = Workers::new(self.warden.setup());
                self.bundles = Bundles::new(self.site.clone());
                events.push(Event::Reset);
            }
            Notice::Event(event) => events.push(event),
        }
    }

    fn on_news(&mut self, news: News, events: &mut Vec<Event>) {
        match news {
            News::Notice(notice) => self.on_notice(notice, events),
            News::Condemned(id) => self.warden.send(Command::Signal(id.tree(), Signal::Kill)),
        }
    }
}

fn clear(places: &Places, id: AttemptId) {
    warden::remove_scratch(&places.scratch(id));
    clear_beside(places, id);
}

fn clear_later(places: Places, id: AttemptId) {
    tokio::task::spawn_blocking(move || clear(&places, id));
}

/// Removes whichever of an attempt's files exist beside its folder.
fn clear_beside(places: &Places, id: AttemptId) {
    let spools = Stream::BOTH.map(|stream| places.spool(id, stream));
    for path in spools.into_iter().chain([places.stdin(id)]) {
        let _ = fs::remove_file(path);
    }
}

impl Host for Courier {
    fn send(&mut self, command: Command) {
        match command {
            Command::Find(job) => self.bundles.find(job),
            Command::Prepare(id, bundle, job) => self.bundles.prepare(id, bundle, job),
            Command::Start(job) => match self.site.accounts.at_hand(&job.launch.owner) {
                Some(user) if !job.launch.fills_folder() => self.start(job, user),
                _ => self.fetch(job, None),
            },
            Command::DropCheckpoint(id) => _ = self.checkpoints.remove(&id),
            Command::Serve(worker, job) if job.launch.has_files() => self.fetch(job, Some(worker)),
            Command::Serve(worker, job) => self.workers.serve(worker, job),
            Command::Dismiss(worker) => self.workers.dismiss(worker),
            Command::Signal(id, Signal::Kill) if self.bundles.stop(id) => {}
            Command::Signal(id, signal) => {
                let stops = matches!(signal, Signal::Terminate | Signal::Kill);
                match self.loads.get_mut(&id) {
                    Some(load) if load.fetching => _ = load.stop.take_if(|_| stops),
                    load => {
                        load.into_iter().for_each(|load| load.is_stopped |= stops);
                        self.warden.send(command);
                    }
                }
            }
            _ => self.warden.send(command),
        }
    }

    async fn exchange(&mut self, events: &mut Vec<Event>) -> Result<(), Error> {
        while events.is_empty() {
            tokio::select! {
                biased;
                heard = self.warden.exchange(&mut self.notices) => heard?,
                Some(news) = self.workers.news.recv() => self.on_news(news, events),
                Some(step) = self.bundles.next() => match step {
                    Step::Tell(event) => events.push(event),
                    Step::Start(setup, user) => {
                        // The warden tells it later, and a caller may hang up in between.
                        events.push(Event::Started(setup.attempt));
                        self.start(setup, user);
                    }
                },
                Some(done) = self.transfers.join_next() => {
                    self.on_done(done.expect("a transfer does not panic"), events);
                }
            }
            let mut notices = std::mem::take(&mut self.notices);
            for notice in notices.drain(..) {
                match notice {
                    Notice::Event(Event::Exited(id, exit))
                        if let Some(worker) = WorkerId::of(id) =>
                    {
                        self.workers.on_exit(worker, exit);
                    }
                    notice => self.on_notice(notice, events),
                }
            }
            self.notices = notices;
            while let Ok(news) = self.workers.news.try_recv() {
                self.on_news(news, events);
            }
        }
        let found_no_room =
            |event: &Event| matches!(event, Event::Exited(_, exit) if exit.end == End::DiskFull);
        if events.iter().any(found_no_room) {
            // A job can fill the disk between two samples.
            self.site.cache.trim(0);
        }
        Ok(())
    }
}
