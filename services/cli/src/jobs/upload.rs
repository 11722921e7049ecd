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
use plimsoll_wire::paths::is_pattern;
use tokio::{
    fs::File,
    io::{AsyncRead, AsyncReadExt, ReadBuf},
    time::timeout,
};

use super::{
    bundle,
    files::{LOCAL, is_local},
    local,
};
use crate::show;

/// Input up to this long travels in the job's own message.
const INLINE: u64 = 32 << 10;
const AT_ONCE: usize = 8;
/// After this long without progress, a user wonders why.
const QUIET: Duration = Duration::from_secs(3);

/// The bytes that even a slow store removes in a second.
const REMOVED_PER_SECOND: u64 = 50 << 20;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Wanted {
    Input(String),
    /// With the input's name, which the names in the archive begin with.
    Packed(String, String),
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

/// A folder or a pattern travels as one archive.
fn input(name: &str, source: &str) -> Option<Wanted> {
    let path = local(source)?;
    let is_many = std::fs::metadata(&path).map_or(is_pattern(&path), |found| found.is_dir());
    Some(match is_many {
        true => Wanted::Packed(name.into(), path),
        false => Wanted::Input(path),
    })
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
        let inputs = (job.inputs.iter()).filter_map(|(name, source)| input(name, source));
        let stdin = job.stdin_file.as_deref().and_then(local);
        self.0.extend(inputs);
        self.0.extend(stdin.map(Wanted::Stdin));
        let folder = job.bundle.as_ref().and_then(|b| local(&b.object));
        self.0.extend(folder.map(Wanted::Bundle));
    }

    /// Refuses what cannot fit before any of it is sent, as far as its size is known.
    async fn check_room(&self, client: &Client) -> anyhow::Result<()> {
        let mut sizes = Vec::new();
        for file in &self.0 {
            sizes.push(match file {
                Wanted::Input(path) | Wanted::Stdin(path) => {
                    (std::fs::metadata(path).map_or(0, |found| found.len()), path)
                }
                Wanted::Packed(name, path) => {
                    let entries = local::to_pack(name, path)?;
                    (entries.iter().filter_map(|it| it.bytes).sum(), path)
                }
                Wanted::Bundle(_) => continue,
            });
        }
        sizes.retain(|(bytes, _)| *bytes > INLINE);
        let Some((largest, path)) = sizes.iter().max() else {
            return Ok(());
        };
        let total = sizes.iter().map(|(bytes, _)| bytes).sum();
        let others = if sizes.len() > 1 { " and the rest" } else { "" };
        let checked = client.check_room(*largest, total).await;
        checked.with_context(|| format!("cannot upload {path:?}{others}"))
    }

    /// Uploads each file once, however many jobs name it.
    pub(super) async fn upload(self, client: &Client) -> anyhow::Result<Uploaded> {
        self.check_room(client).await?;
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
            if let Sent::Object(name) = &outcome
                && !matches!(file, Wanted::Bundle(_))
            {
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
        if job.batch.is_some() && job.sources().any(is_local) {
            job.work = Some(job.work_name());
        }
        self.put_stdin(job);
        for (name, source) in &mut job.inputs {
            // What was sent decides, since the disk may have changed by now.
            let packed = local(source).map(|path| Wanted::Packed(name.clone(), path));
            let packed = packed.filter(|packed| self.sent.contains_key(packed));
            self.put(packed.or_else(|| local(source).map(Wanted::Input)), source);
        }
        if let Some(bundle) = &mut job.bundle {
            self.put(
                local(&bundle.object).map(Wanted::Bundle),
                &mut bundle.object,
            );
        }
    }

    fn put(&self, wanted: Option<Wanted>, source: &mut String) {
        match wanted.map(|wanted| (&self.sent[&wanted], wanted)) {
            Some((Sent::Object(name), Wanted::Packed(..))) => *source = format!("job:tar:{name}"),
            Some((Sent::Object(name), _)) => source.clone_from(name),
            _ => {}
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
        let bytes = match timeout(QUIET, client.download(object)).await {
            Ok(found) => found.map_or(0, |found| found.size()),
            Err(_) => break,
        };
        let patience = QUIET + Duration::from_secs(bytes / REMOVED_PER_SECOND);
        if !matches!(
            timeout(patience, client.remove_file(object)).await,
            Ok(Ok(()))
        ) {
            break;
        }
    }
}

async fn send(client: &Client, file: &Wanted, has_failed: &Cell<bool>) -> anyhow::Result<Sent> {
    let path = match file {
        Wanted::Input(path) | Wanted::Stdin(path) => path,
        Wanted::Packed(name, path) => {
            let sent = send_packed(client, local::to_pack(name, path)?, has_failed).await;
            return sent.with_context(|| format!("cannot upload {path:?}"));
        }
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

/// Through a pipe, so that the archive takes no room on this machine.
async fn send_packed(
    client: &Client,
    entries: Vec<local::Entry>,
    has_failed: &Cell<bool>,
) -> anyhow::Result<Sent> {
    let (to, from) = tokio::net::unix::pipe::pipe()?;
    let to = std::fs::File::from(to.into_blocking_fd()?);
    let packing = tokio::task::spawn_blocking(move || local::pack(&entries, to));
    let object = client.upload(Source { from, has_failed }).await?;
    if let Err(error) = packing.await? {
        remove(client, &[object]).await;
        return Err(error);
    }
    Ok(Sent::Object(object))
}

async fn as_stdin(client: &Client, mut from: impl AsyncRead + Unpin) -> anyhow::Result<Sent> {
    let mut start = Vec::new();
    (&mut from).take(INLINE + 1).read_to_end(&mut start).await?;
    Ok(match start.len() as u64 <= INLINE {
        true => Sent::Inline(start),
        false => Sent::Object(client.upload(start.as_slice().chain(from)).await?),
    })
}
