//! Putting jobs' inputs in the object store, and getting their outputs from it.

use std::{fmt, io, time::Duration};

use bytes::{BufMut, Bytes};
use plimsoll_protocol::Size;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeek, AsyncSeekExt};

use crate::{
    Client, Error, ErrorKind,
    internal::{Digest, Object, Store, StoreError},
};

/// The distributor's codes for a user's write: not the user's file, and over the user's share.
const FINAL_REFUSALS: [usize; 2] = [403, 507];
/// Before it removes a file, the distributor reads every unfinished job.
const MAKING_ROOM: Duration = Duration::from_secs(10);

const FOR_ROOM: &str =
    "free room with `plimsoll fetch --remove`, or raise the distributor's --files-size";

/// A file on its way out of the store, one chunk at a time.
pub struct Download {
    client: Client,
    object: Object,
    after: u64,
    received: u64,
    digest: Digest,
}

impl Client {
    /// Stores a file under a new name, which is returned for a job's `inputs` or `stdin_file`.
    pub async fn upload(&self, bytes: impl AsyncRead + Unpin) -> Result<String, Error> {
        self.put(bytes, false).await
    }

    /// As [`Client::upload`], for a file that the job may run.
    pub async fn upload_executable(&self, bytes: impl AsyncRead + Unpin) -> Result<String, Error> {
        self.put(bytes, true).await
    }

    /// Stores a file under the name of its content, unless the store has it already. Either way its
    /// life starts anew. This suits a `bundle`. Do not remove it: others may have come by the same name.
    pub async fn upload_shared(
        &self,
        mut file: impl AsyncRead + AsyncSeek + Unpin,
    ) -> Result<String, Error> {
        let mut digest = Digest::default();
        file.rewind().await.map_err(unreadable)?;
        while let chunk =
            (read_chunk(&mut file, self.nats.chunk_bytes()).await).map_err(unreadable)?
            && !chunk.is_empty()
        {
            digest.update(&chunk);
        }
        let name = format!("sha256/{}", digest.hex());
        let is_whole =
            |found: &Object| found.digest.is_some() && digest.matches(found.digest.as_deref());
        let stored = async || {
            let found = self.in_store(|| self.nats.object(&name)).await?;
            Ok::<_, Error>(found.filter(is_whole))
        };
        if let Some(found) = stored().await? {
            return match self.in_store(|| self.nats.seal(&found)).await {
                // A full store cannot renew it, but still has it.
                Err(error) if error.kind() != ErrorKind::Refused => Err(error),
                _ => Ok(name),
            };
        }
        file.rewind().await.map_err(unreadable)?;
        let ours = self.put_chunks(file, false).await?;
        if !is_whole(&ours) {
            self.discard(&ours).await;
            return Err(unreadable(io::Error::other("it changed meanwhile")));
        }
        // If someone was quicker, a node may be reading theirs.
        if stored().await?.is_some() {
            self.discard(&ours).await;
        } else {
            let ours = ours.renamed(name.clone());
            self.in_store(|| self.nats.seal(&ours)).await?;
        }
        Ok(name)
    }

    async fn put(&self, bytes: impl AsyncRead + Unpin, executable: bool) -> Result<String, Error> {
        let object = self.put_chunks(bytes, executable).await?;
        let sealed = self.in_store(|| self.nats.seal(&object)).await;
        if sealed.is_err() {
            self.discard(&object).await;
        }
        sealed.map(|()| object.name)
    }

    /// Returns an object that exists once it is sealed.
    async fn put_chunks(
        &self,
        bytes: impl AsyncRead + Unpin,
        executable: bool,
    ) -> Result<Object, Error> {
        let nuid = format!("{:032x}", u128::from_le_bytes(random()?));
        let mut object = Object::new(format!("in/{nuid}"), nuid, executable);
        let outcome = self.fill(&mut object, bytes).await;
        if outcome.is_err() {
            self.discard(&object).await;
        }
        outcome.map(|()| object)
    }

    async fn discard(&self, object: &Object) {
        if object.chunks > 0 {
            // Should this fail too, the chunks expire by themselves.
            let _ = self.nats.remove_object(object).await;
        }
    }

    async fn fill(
        &self,
        object: &mut Object,
        mut from: impl AsyncRead + Unpin,
    ) -> Result<(), Error> {
        let (nats, subject) = (&self.nats, self.nats.chunks_of(&object.nuid));
        let limit = self.in_store(|| nats.file_limits()).await?.largest;
        let (mut digest, mut after) = (Digest::default(), 0);
        loop {
            let chunk = read_chunk(&mut from, nats.chunk_bytes())
                .await
                .map_err(unreadable)?;
            if chunk.is_empty() {
                break;
            }
            let offset = object.size;
            object.size += chunk.len() as u64;
            if object.size > limit {
                let advice = "the distributor's --max-file-size sets it";
                let message = format!("it is over the limit of {}: {advice}", Size(limit));
                return Err(Error::new(ErrorKind::Invalid, message));
            }
            digest.update(&chunk);
            let append = || nats.append(Store::Files, &subject, offset, chunk.clone(), after);
            after = self.in_store(append).await?;
            object.chunks += 1;
        }
        // For `JobSpec::fingerprint`.
        let mode = if object.is_executable() { "x" } else { "" };
        let checksum = digest.text();
        object.name += &format!("={}{mode}", &checksum["SHA-256=".len()..][..22]);
        object.digest = Some(checksum);
        Ok(())
    }

    /// Opens a stored file, such as the `object` of one of a finished job's `outputs`.
    pub async fn download(&self, object: &str) -> Result<Download, Error> {
        let found = self.in_store(|| self.nats.object(object)).await?;
        Ok(Download {
            client: self.clone(),
            object: found.ok_or_else(|| gone(object))?,
            after: 0,
            received: 0,
            digest: Digest::default(),
        })
    }

    /// Frees a stored file's room before it expires. A job that still needs it fails, unless its
    /// node has the file in its cache. A user's login may remove only its own.
    pub async fn remove_file(&self, object: &str) -> Result<(), Error> {
        match self.in_store(|| self.nats.object(object)).await? {
            Some(found) => self.in_store(|| self.nats.remove_object(&found)).await,
            None => Ok(()),
        }
    }

    /// For Plimsoll's own commands: refuses files that cannot fit, before any of them is sent.
    #[doc(hidden)]
    pub async fn check_room(&self, largest: u64, total: u64) -> Result<(), Error> {
        let mut used_before = u64::MAX;
        loop {
            let limits = self.in_store(|| self.nats.file_limits()).await?;
            (limits.check(largest)).map_err(|why| Error::new(ErrorKind::Invalid, why))?;
            let free = limits.room.saturating_sub(limits.used);
            if total > limits.room || total > free && limits.used >= used_before {
                let store = Store::Files.name(self.nats.namespace());
                let (total, free, room) = (Size(total), Size(free), Size(limits.room));
                let why = format!(
                    "{store} is full: {total} do not fit the {free} that are free of its {room}"
                );
                return Err(Error::new(ErrorKind::Refused, format!("{why}: {FOR_ROOM}")));
            }
            // Where it cannot be asked for room, the upload itself will tell.
            if total <= free || !self.ask_for_room().await {
                return Ok(());
            }
            used_before = limits.used;
        }
    }

    /// The distributor has made room by itself for a user, and that of the first release makes none.
    async fn ask_for_room(&self) -> bool {
        let request = serde_json::json!({});
        let asked =
            self.query_once::<serde::de::IgnoredAny>("files.make_room", &request, MAKING_ROOM);
        asked.await.is_ok()
    }

    pub(crate) async fn in_store<T, F: Future<Output = Result<T, StoreError>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T, Error> {
        let store = Store::Files.name(self.nats.namespace());
        let explain = |error: StoreError| match &error {
            StoreError::Refused(refusal) if FINAL_REFUSALS.contains(&refusal.code()) => {
                Error::new(ErrorKind::Refused, description_of(refusal))
            }
            _ if error.is_full() => Error::new(
                ErrorKind::Refused,
                format_args!("{store} is full: {FOR_ROOM}"),
            ),
            _ => Error::new(
                ErrorKind::Unavailable,
                format_args!("{store}: {error}: start the services, or check --namespace"),
            ),
        };
        let attempt = || async {
            let mut outcome = call().await;
            if outcome.as_ref().is_err_and(StoreError::is_full) && self.ask_for_room().await {
                outcome = call().await;
            }
            outcome.map_err(explain)
        };
        self.persist(self.patience, attempt).await
    }
}

impl Download {
    pub fn size(&self) -> u64 {
        self.object.size
    }

    pub fn is_executable(&self) -> bool {
        self.object.is_executable()
    }

    /// The next chunk. `None` comes only once the whole has matched its checksum. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let Self { client, object, .. } = &*self;
        if self.received >= object.size {
            let whole = self.received == object.size;
            if whole && self.digest.matches(object.digest.as_deref()) {
                return Ok(None);
            }
            let message = format!("the object {:?} does not match its checksum", object.name);
            return Err(Error::new(ErrorKind::Unexpected, message));
        }
        let chunk = client.in_store(|| client.nats.chunk(&object.nuid, self.after));
        let (chunk, after) = chunk.await?.ok_or_else(|| gone(&object.name))?;
        self.after = after;
        self.received += chunk.len() as u64;
        self.digest.update(&chunk);
        Ok(Some(chunk))
    }
}

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Download({:?} at {})", self.object.name, self.received)
    }
}

/// Reads a full chunk, or less at the end of the file.
async fn read_chunk(from: &mut (impl AsyncRead + Unpin), bytes: usize) -> io::Result<Bytes> {
    let mut chunk = Vec::with_capacity(bytes).limit(bytes);
    while chunk.has_remaining_mut() && from.read_buf(&mut chunk).await? > 0 {}
    Ok(chunk.into_inner().into())
}

/// Uses the system's generator, since two clients that chose one name would mix their files.
fn random() -> Result<[u8; 16], Error> {
    let random = ring::rand::generate(&ring::rand::SystemRandom::new());
    let none = |_| Error::new(ErrorKind::Unexpected, "the system has no random numbers");
    random.map(|bytes| bytes.expose()).map_err(none)
}

/// The refusal's own words, without the codes that its `Display` adds.
fn description_of(refusal: &async_nats::jetstream::Error) -> String {
    let text = refusal.to_string();
    (text.rsplit_once(" (code ")).map_or(text.clone(), |(words, _)| words.into())
}

fn unreadable(cause: io::Error) -> Error {
    Error::new(ErrorKind::Invalid, format_args!("cannot read it: {cause}"))
}

fn gone(object: &str) -> Error {
    let message = format!("the store has no object {object:?}: it has expired, or was removed");
    Error::new(ErrorKind::NotFound, message)
}
