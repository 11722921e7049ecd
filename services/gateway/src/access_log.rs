//! A line of JSON for each request. A thread writes them, so that a slow disk delays no caller.

use std::{
    fs::File,
    io::{self, Write},
    net::IpAddr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::{Duration, Instant, SystemTime},
};

use axum::{
    http::{Method, StatusCode, Uri, request::Parts},
    response::Response,
};
use plimsoll_protocol::{JobId, OwnerName, Timestamp};
use serde::Serialize;
use tracing::warn;

use crate::access::Caller;

const PAUSE: Duration = Duration::from_millis(100);
/// Lines that wait for the thread. Further ones are counted and dropped.
const MAX_BYTES: usize = 8 << 20;
/// A path is the caller's text, and can be as long as the headers.
const MAX_PATH: usize = 300;
/// nginx's code for a caller who left before the answer.
const GONE: u16 = 499;

pub(crate) struct AccessLog(Arc<Shared>);

struct Shared {
    /// `None` for stderr.
    file: Option<PathBuf>,
    /// The lines, and how many were dropped.
    pending: Mutex<(Vec<u8>, u64)>,
}

/// A request under way, which is logged when this is dropped.
pub(crate) struct Entry<'a> {
    log: &'a Shared,
    began: Instant,
    peer: IpAddr,
    method: Method,
    uri: Uri,
    pub caller: Option<Caller>,
    pub refused_key: Option<String>,
    answer: Option<(StatusCode, Option<JobId>)>,
}

#[derive(Serialize)]
struct Line<'a> {
    time: Timestamp,
    peer: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<&'a OwnerName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a str>,
    method: &'a str,
    path: &'a str,
    status: u16,
    seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<JobId>,
}

impl AccessLog {
    pub(crate) fn open(file: Option<&Path>) -> Result<Self, String> {
        let shared = Arc::new(Shared {
            file: file.map(Into::into),
            pending: Mutex::default(),
        });
        let refuse = |cause| format!("cannot write the --access-log: {cause}");
        shared.write(b"").map_err(refuse)?;
        let own = shared.clone();
        let writer = thread::Builder::new()
            .name("access log".into())
            .spawn(move || {
                loop {
                    thread::sleep(PAUSE);
                    own.flush();
                }
            });
        writer.map_err(refuse)?;
        Ok(Self(shared))
    }

    pub(crate) fn begin(&self, peer: IpAddr, request: &Parts) -> Entry<'_> {
        Entry {
            log: &self.0,
            began: Instant::now(),
            peer,
            method: request.method.clone(),
            uri: request.uri.clone(),
            caller: None,
            refused_key: None,
            answer: None,
        }
    }

    /// Writes the last lines, unless that hangs.
    pub(crate) async fn finish(&self) {
        let shared = self.0.clone();
        let flush = tokio::task::spawn_blocking(move || shared.flush());
        let _ = tokio::time::timeout(10 * PAUSE, flush).await;
    }
}

impl Shared {
    fn flush(&self) {
        let (lines, dropped) =
            std::mem::take(&mut *self.pending.lock().unwrap_or_else(PoisonError::into_inner));
        if !lines.is_empty()
            && let Err(cause) = self.write(&lines)
        {
            warn!("cannot write the access log: {cause}");
        }
        if dropped > 0 {
            warn!("the access log is too slow, and lacks {dropped} lines");
        }
    }

    /// The file is opened each time, so that it can be rotated by renaming it.
    fn write(&self, lines: &[u8]) -> io::Result<()> {
        match &self.file {
            Some(path) => File::options()
                .create(true)
                .append(true)
                .open(path)?
                .write_all(lines),
            None => io::stderr().write_all(lines),
        }
    }
}

impl Entry<'_> {
    pub(crate) fn answered(&mut self, response: &Response) {
        self.answer = Some((response.status(), response.extensions().get().cloned()));
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let (path, (status, job)) = (self.uri.path(), self.answer.take().unzip());
        let is_polled = ["/healthz", "/metrics"].contains(&path) || path.starts_with("/ui");
        let is_refused = status.is_some_and(|status| [401, 403].contains(&status.as_u16()));
        if is_polled && self.method == Method::GET && !is_refused {
            return;
        }
        let line = Line {
            time: SystemTime::now().into(),
            peer: self.peer,
            owner: self.caller.as_ref().and_then(Caller::owner),
            key: match &self.caller {
                Some(Caller::Key { id, .. }) => Some(id),
                _ => self.refused_key.as_deref(),
            },
            method: self.method.as_str(),
            path: &path[..path.floor_char_boundary(MAX_PATH)],
            status: status.map_or(GONE, |status| status.as_u16()),
            seconds: self.began.elapsed().as_micros() as f64 / 1e6,
            job: job.flatten(),
        };
        let (lines, dropped) = &mut *self
            .log
            .pending
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if lines.len() > MAX_BYTES {
            *dropped += 1;
        } else {
            serde_json::to_writer(&mut *lines, &line).expect("a vector takes any text");
            lines.push(b'\n');
        }
    }
}
