//! Connections: each has a task of its own, and one that stalls is closed.

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{
    http::{HeaderValue, header},
    response::Response,
};
use futures_util::TryFutureExt;
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};
use tokio_io_timeout::TimeoutStream;
use tracing::{info, warn};

/// How long a caller may take over its headers, stay idle, or neither send nor read.
pub(crate) const STALL: Duration = Duration::from_secs(30);
/// Beyond these, connections wait in the kernel's backlog.
const MAX_CONNECTIONS: u64 = 16_384;
/// Descriptors kept free for NATS and for fetching.
const SPARE_FILES: u64 = 64;
/// Bounds a request's headers, and with them what an idle connection can buffer.
const BUFFER: usize = 64 << 10;
/// At a shutdown, a request that is already on its way has this long to arrive.
const LINGER: Duration = Duration::from_millis(500);

pub(crate) fn listen(address: SocketAddr) -> Result<TcpListener, String> {
    let listen = || {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
        socket.set_nodelay(true)?;
        socket.bind(address)?;
        let listener = socket.listen(4096)?;
        info!("listening on http://{}", listener.local_addr()?);
        std::io::Result::Ok(listener)
    };
    listen().map_err(|e| format!("cannot listen on {address}: {e}: choose another with --listen"))
}

/// The usual soft limit of 1,024 open files would let a few idle callers shut out the rest.
fn most_connections() -> usize {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(cause) = setrlimit(Resource::Nofile, limit) {
        warn!("cannot raise the limit on open files: {cause}");
    }
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    files.saturating_sub(SPARE_FILES).clamp(1, MAX_CONNECTIONS) as usize
}

/// After `shutdown` it answers what it has accepted. A call may wait for `max_wait`, and the same
/// again is left for transfers.
pub(crate) async fn serve<F: Future<Output = Result<Response, Infallible>> + Send + 'static>(
    listener: TcpListener,
    answer: impl Fn(IpAddr, Request<Incoming>) -> F + Clone + Send + 'static,
    shutdown: impl Future<Output = ()>,
    max_wait: Duration,
) {
    let (open, mut shutdown) = (GracefulShutdown::new(), pin!(shutdown));
    let (places, stopping) = (
        Arc::new(Semaphore::new(most_connections())),
        Arc::new(AtomicBool::new(false)),
    );
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(STALL);
    http.max_buf_size(BUFFER);
    let take = |stream, peer: SocketAddr, place: Option<OwnedSemaphorePermit>| {
        let (mut stream, answer, stopping) =
            (TimeoutStream::new(stream), answer.clone(), stopping.clone());
        stream.set_write_timeout(Some(STALL));
        let service = service_fn(move |request| {
            let stopping = stopping.clone();
            answer(peer.ip().to_canonical(), request).map_ok(move |mut response| {
                if stopping.load(Ordering::Relaxed) {
                    (response.headers_mut())
                        .insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                response
            })
        });
        let connection = open.watch(http.serve_connection(TokioIo::new(Box::pin(stream)), service));
        // A connection's failure is its caller's doing, and the caller has been told or has gone.
        tokio::spawn(async move { drop((connection.await, place)) });
    };
    loop {
        let next = async {
            (
                places.clone().acquire_owned().await,
                listener.accept().await,
            )
        };
        match tokio::select! {
            next = next => next,
            () = &mut shutdown => break,
        } {
            (place, Ok((stream, peer))) => take(stream, peer, place.ok()),
            (_, Err(cause)) => {
                warn!("cannot accept a connection: {cause}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    stopping.store(true, Ordering::Relaxed);
    // The kernel has accepted these on our behalf, and would reset them.
    if let Ok(listener) = listener.into_std() {
        while let Ok((stream, peer)) = listener.accept()
            && let Ok(stream) =
                (stream.set_nonblocking(true)).and_then(|()| TcpStream::from_std(stream))
        {
            take(stream, peer, None);
        }
    }
    if open.count() > 0 {
        info!("stopping once the requests under way are answered");
        sleep(LINGER).await;
    }
    if timeout(max_wait.saturating_mul(2).max(STALL), open.shutdown())
        .await
        .is_err()
    {
        warn!("stopping with transfers under way");
    }
}
