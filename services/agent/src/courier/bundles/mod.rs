//! Finds bundles in the cache, and makes those that it lacks: fetch, unpack, set up, seal.

pub(super) mod archive;
pub(super) mod links;
pub(super) mod rights;

use std::{
    collections::HashMap,
    fs::{DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    sync::Arc,
};

use plimsoll_protocol::Bundle;
use plimsoll_wire::{Assignment, AttemptId, ContentId, SourceId};
use tokio::{sync::oneshot, task::JoinSet};

use self::archive::Times;
use super::{
    Site, blocking,
    cache::{Key, Turn},
    download::{Failure, Source},
};
use crate::{
    accounts::Account,
    logic::{End, Event, Exit, SetupId},
};

const WHAT: &str = "the bundle";

/// What the courier is to do.
#[expect(clippy::large_enum_variant, reason = "nearly all are events")]
pub(super) enum Step {
    Tell(Event),
    /// Have the warden start this setup, and pass its end to [`Bundles::on_exit`].
    Start(Arc<Assignment>, Account),
}

#[expect(clippy::large_enum_variant, reason = "nearly all are events")]
enum Done {
    Told(AttemptId, Event),
    Unpacked(Arc<Assignment>, Unpacked),
}

/// A bundle that is yet to be sealed, and the account that it is for.
struct Unpacked {
    turn: Turn,
    user: Account,
}

pub(super) struct Bundles {
    site: Arc<Site>,
    tasks: JoinSet<Done>,
    /// For each search and each preparation up to its setup's start. Dropping one stops it.
    stops: HashMap<AttemptId, Option<oneshot::Sender<()>>>,
    /// The bundles whose setups the warden has.
    setups: HashMap<AttemptId, Unpacked>,
}

fn source<'a>(site: &'a Site, job: &'a Assignment) -> (Source<'a>, &'a Bundle) {
    let bundle = job.launch.bundle.as_deref().expect("the job has a bundle");
    let source = Source {
        line: &site.line,
        attempt: job.attempt,
        name: &bundle.object,
    };
    (source, bundle)
}

fn exited(id: AttemptId, exit: Exit) -> Done {
    Done::Told(id, Event::Exited(id, exit))
}

/// Runs `work` unless it is stopped first.
async fn unless<T>(
    stop: oneshot::Receiver<()>,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Exit> {
    tokio::select! {
        done = work => done.map_err(|failure| Exit::of(failure.end(WHAT))),
        _ = stop => Err(Exit::of(End::Stopped)),
    }
}

impl Bundles {
    pub(super) fn new(site: Arc<Site>) -> Self {
        Self {
            site,
            tasks: JoinSet::new(),
            stops: HashMap::new(),
            setups: HashMap::new(),
        }
    }

    fn stop_for(&mut self, id: AttemptId) -> oneshot::Receiver<()> {
        let (sender, stop) = oneshot::channel();
        self.stops.insert(id, Some(sender));
        stop
    }

    /// Returns whether there was anything of this name here, where the warden has none.
    pub(super) fn stop(&mut self, id: AttemptId) -> bool {
        self.stops.get_mut(&id).map(Option::take).is_some()
    }

    pub(super) fn find(&mut self, job: Arc<Assignment>) {
        let (site, id, stop) = (self.site.clone(), job.attempt, self.stop_for(job.attempt));
        self.tasks.spawn(async move {
            let found = unless(stop, find(&site, &job)).await;
            found.map_or_else(|exit| exited(id, exit), |event| Done::Told(id, event))
        });
    }

    pub(super) fn prepare(&mut self, id: SetupId, bundle: ContentId, job: Arc<Assignment>) {
        let (site, id, stop) = (self.site.clone(), id.tree(), self.stop_for(id.tree()));
        self.tasks.spawn(async move {
            let unpacked = match unless(stop, unpack(&site, bundle, &job)).await {
                Ok(Some(unpacked)) => unpacked,
                Ok(None) => return exited(id, success()),
                Err(exit) => return exited(id, exit),
            };
            match setup_of(id, &job, &unpacked.turn) {
                Some(setup) => Done::Unpacked(setup.into(), unpacked),
                None => exited(id, conclude(unpacked, success()).await),
            }
        });
    }

    /// A setup's processes are gone.
    pub(super) fn on_exit(&mut self, id: AttemptId, exit: Exit) {
        if let Some(unpacked) = self.setups.remove(&id) {
            (self.tasks).spawn(async move { exited(id, conclude(unpacked, exit).await) });
        }
    }

    /// Nothing is lost if the future is dropped.
    pub(super) async fn next(&mut self) -> Option<Step> {
        loop {
            let done = self.tasks.join_next().await?;
            match done.expect("a task does not panic") {
                Done::Told(id, event) => {
                    self.stops.remove(&id);
                    return Some(Step::Tell(event));
                }
                Done::Unpacked(setup, unpacked) => {
                    // From here on its folder is measured as the setup's own.
                    unpacked.turn.reserve(0);
                    let user = unpacked.user.clone();
                    self.setups.insert(setup.attempt, unpacked);
                    match self.stops.remove(&setup.attempt).flatten() {
                        Some(_) => return Some(Step::Start(setup, user)),
                        None => self.on_exit(setup.attempt, Exit::of(End::Stopped)),
                    }
                }
            }
        }
    }
}

fn success() -> Exit {
    Exit {
        exit_code: Some(0),
        ..Exit::default()
    }
}

async fn find(site: &Site, job: &Assignment) -> Result<Event, Failure> {
    let (source, bundle) = source(site, job);
    // So that nothing is fetched for a job that cannot run here.
    site.account(job).await?;
    let archive = match ContentId::named_by(source.name) {
        Some(named) => named,
        None => (source.content(&source.head(0).await?.file))
            .ok_or_else(|| Failure::because("it was stored without a SHA-256 digest"))?,
    };
    let id = archive.bundle_for(&job.launch);
    let hold = (site.cache).hold(Key::Bundle(id), Some(SourceId::of_bundle(bundle)));
    let is_there = blocking(move || hold.is_there()).await;
    Ok(Event::Found(job.attempt, id, is_there))
}

/// `None` if there is nothing to do: the bundle is ready, or the job's is another by now.
async fn unpack(site: &Site, id: ContentId, job: &Assignment) -> Result<Option<Unpacked>, Failure> {
    let ((source, bundle), user) = (source(site, job), site.account(job).await?);
    let hold = (site.cache).hold(Key::Bundle(id), Some(SourceId::of_bundle(bundle)));
    let turn = hold.turn().await;
    if turn.is_there().await {
        return Ok(None);
    }
    let head = source.head(0).await?;
    let now = (source.content(&head.file)).map(|tar| tar.bundle_for(&job.launch));
    if now != Some(id) {
        return Ok(None);
    }
    let (size, limit) = (head.file.size, site.cache.largest_bundle());
    archive::check_size(size, limit)?;
    // The archive and its files are both on the disk for a moment.
    let draft = turn.draft(2 * size).await?;
    source.save(head, draft.path().into(), 0o400).await?;
    let maker = user.clone().filter(|_| bundle.setup.is_some());
    blocking(move || {
        let unpacked = (|| {
            turn.clear();
            DirBuilder::new().mode(0o700).create(turn.path())?;
            archive::unpack(File::open(draft.path())?, &turn.path(), limit, Times::Now)?;
            Ok(maker.map_or(Ok(()), |user| rights::hand_over(&turn.path(), &user))?)
        })();
        if unpacked.is_err() {
            turn.give_up();
        }
        unpacked.map(|()| Some(Unpacked { turn, user }))
    })
    .await
}

/// The process that sets a job's bundle up, if it needs one.
fn setup_of(id: AttemptId, job: &Assignment, bundle: &Turn) -> Option<Assignment> {
    let command = job.launch.bundle.as_ref()?.setup.clone()?;
    let mut spec = plimsoll_protocol::JobSpec::new(command);
    (spec.env, spec.exclusive) = (job.launch.env.clone(), Some(false));
    spec.cwd = Some(bundle.path().display().to_string());
    Some(Assignment {
        attempt: id,
        // Only the ends of its output are of use.
        launch: plimsoll_wire::Launch::of(&spec, &job.launch.owner, None, 0),
        ..job.clone()
    })
}

/// Keeps a bundle whose setup has succeeded, and removes any other.
async fn conclude(Unpacked { turn, user }: Unpacked, mut exit: Exit) -> Exit {
    blocking(move || {
        let keep = || turn.keep_bundle(rights::seal(&turn.path(), user.as_deref())?);
        if let Some(Err::<(), io::Error>(cause)) = exit.is_success().then(keep) {
            exit.end = Failure::from(cause).end(WHAT);
        }
        if !exit.is_success() {
            turn.give_up();
        }
        exit
    })
    .await
}
