//! Putting the caller's files in the store, before their jobs are submitted.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    io,
    os::unix::fs::MetadataExt,
    pin::Pin,
    task::{self, Poll},
    time::Duration,
};

use anyhow::Context;
use futures_util::{StreamExt, stream};
use plimsoll_client::Client;
use plimsoll_protocol::{Data, JobSpec};
use tokio::{
    fs::File,
    io::{AsyncRead, AsyncReadExt, ReadBuf},
    time::timeout,
};

use super::{bundle, files::LOCAL};
use crate::show;

/// Input up to this long travels in the job's own message.
const INLINE: u64 = 32 << 10;
const AT_ONCE: usize = 8;
/// After this long without progress, a user wonders why.
const QUIET: Duration = Duration::from_secs(3);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Wanted {
    Input(String),
    Stdin(String),
    Bundle(String),
}

enum Sent {
    Object(String),
    Inline(Vec<u8>),
}

fn local(source: &str) -> Option<String> {
    source.strip_prefix(LOCAL).map(String::from)
}

/// Uploads the files of jobs that are all at hand, and returns the new objects.
pub(super) async fn all(client: &Client, jobs: &mut [JobSpec]) -> anyhow::Result<Vec<String>> {
    let mut files = Files::default();
    jobs.iter().for_each(|job| files.add(job));
    let uploaded = files.upload(client).await?;
    jobs.iter_mut().for_each(|job| uploaded.apply(job));
    Ok(uploaded.objects)
}

/// The caller's files that jobs name.
#[derive(Default)]
pub(super) struct Files(BTreeSet<Wanted>);

impl Files {
    pub(super) fn add(&mut self, job: &JobSpec) {
        let inputs = job.inputs.values().filter_map(|source| local(source));
        let stdin = job.stdin_file.as_deref().and_then(local);
        self.0.extend(inputs.map(Wanted::Input));
        self.0.extend(stdin.map(Wanted::Stdin));
        let folder = job.bundle.as_ref().and_then(|b| local(&b.object));
        self.0.extend(folder.map(Wanted::Bundle));
    }

    /// Uploads each file once, however many jobs name it.
    pub(super) async fn upload(self, client: &Client) -> anyhow::Result<Uploaded> {
        let (mut sent, mut objects, has_failed) = (BTreeMap::new(), Vec::new(), Cell::new(false));
        let one = async |file| (send(client, &file, &has_failed).await, file);
        let files = self.0.into_iter().take_while(|_| !has_failed.get());
        let mut sending = stream::iter(files).map(one).buffer_unordered(AT_ONCE);
        let mut failure = None;
        // After a failure, those under way take back their chunks, which count against a user's share.
        while let Some((outcome, file)) = match failure {
            None => sending.next().await,
            Some(_) => timeout(QUIET, sending.next()).await.unwrap_or_default(),
        } {
            let outcome = match outcome {
                Ok(outcome) => outcome,
                Err(error) => {
                    has_failed.set(true);
                    failure.get_or_insert(error);
                    continue;
                }
            };
            // A bundle is shared with whoever else has the same, so it is not ours to remove.
            if let (Sent::Object(name), Wanted::Input(_) | Wanted::Stdin(_)) = (&outcome, &file) {
                objects.push(name.clone());
            }
            sent.insert(file, outcome);
        }
        if let Some(error) = failure {
            remove(client, &objects).await;
            return Err(error);
        }
        Ok(Uploaded { sent, objects })
    }
}

/// A source that fails once another upload has.
struct Source<'a, R> {
    from: R,
    has_failed: &'a Cell<bool>,
}

impl<R: AsyncRead + Unpin> AsyncRead for Source<'_, R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.has_failed.get() {
            true => Poll::Ready(Err(io::Error::other("another upload has failed"))),
            false => Pin::new(&mut self.from).poll_read(context, buffer),
        }
    }
}

/// What became of [`Files`].
pub(super) struct Uploaded {
    sent: BTreeMap<Wanted, Sent>,
    objects: Vec<String>,
}

impl Uploaded {
    /// Replaces the paths in a job that was given to [`Files::add`].
    pub(super) fn apply(&self, job: &mut JobSpec) {
        // The work is named before paths become objects, so that a job with a corrected file is the
        // same work. A pipe has no path, so its content names the work.
        if job.stdin_file == Some(format!("{LOCAL}-")) {
            self.put_stdin(job);
        }
        if job.batch.is_some() && job.sources().any(|source| source.starts_with(LOCAL)) {
            job.work = Some(job.work_name());
        }
        self.put_stdin(job);
        (job.inputs.values_mut()).for_each(|source| self.put(source, Wanted::Input));
        (job.bundle.iter_mut()).for_each(|bundle| self.put(&mut bundle.object, Wanted::Bundle));
    }

    fn put(&self, source: &mut String, wanted: fn(String) -> Wanted) {
        if let Some(Sent::Object(name)) = local(source).map(|path| &self.sent[&wanted(path)]) {
            source.clone_from(name);
        }
    }

    fn put_stdin(&self, job: &mut JobSpec) {
        let stdin = job.stdin_file.as_deref().and_then(local);
        match stdin.map(|path| &self.sent[&Wanted::Stdin(path)]) {
            Some(Sent::Object(name)) => job.stdin_file = Some(name.clone()),
            Some(Sent::Inline(bytes)) => (job.stdin, job.stdin_file) = (Data(bytes.clone()), None),
            None => {}
        }
    }
}

/// Frees room early. What this fails to remove expires by itself.
pub(super) async fn remove(client: &Client, objects: &[String]) {
    for object in objects {
        if !matches!(timeout(QUIET, client.remove_file(object)).await, Ok(Ok(()))) {
            break;
        }
    }
}

async fn send(client: &Client, file: &Wanted, has_failed: &Cell<bool>) -> anyhow::Result<Sent> {
    let path = match file {
        Wanted::Input(path) | Wanted::Stdin(path) => path,
        Wanted::Bundle(folder) => return bundle::upload(client, folder).await.map(Sent::Object),
    };
    if *file == Wanted::Stdin("-".into()) {
        let from = tokio::io::stdin();
        let mut sending = Box::pin(as_stdin(client, Source { from, has_failed }));
        if let Ok(sent) = timeout(QUIET, &mut sending).await {
            return sent.context("cannot upload stdin");
        }
        show::remark("waiting for the end of stdin; use `run -n` if the job needs no input");
        return sending.await.context("cannot upload stdin");
    }
    let sending = async {
        let from = File::open(path).await?;
        let (mode, opened) = (from.metadata().await?.mode(), Source { from, has_failed });
        Ok::<_, anyhow::Error>(match (file, mode & 0o100) {
            (Wanted::Stdin(_), _) => as_stdin(client, opened).await?,
            (_, 0) => Sent::Object(client.upload(opened).await?),
            _ => Sent::Object(client.upload_executable(opened).await?),
        })
    };
    let sent = sending.await;
    sent.with_context(|| format!("cannot upload {path:?}"))
}

async fn as_stdin(client: &Client, mut from: impl AsyncRead + Unpin) -> anyhow::Result<Sent> {
    let mut start = Vec::new();
    (&mut from).take(INLINE + 1).read_to_end(&mut start).await?;
    Ok(match start.len() as u64 <= INLINE {
        true => Sent::Inline(start),
        false => Sent::Object(client.upload(start.as_slice().chain(from)).await?),
    })
}
