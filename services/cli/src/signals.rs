//! Requests to stop.

use std::{fs, io, sync::LazyLock};

use futures_util::future::select_all;
use tokio::signal::unix::{SignalKind, signal};

/// Whether the signal is ignored, as under `nohup`. Setting a handler undoes that, so this is read
/// first.
static IGNORES_HANGUP: LazyLock<bool> = LazyLock::new(|| {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_none_or(|mask| mask & 1 << (SignalKind::hangup().as_raw_value() - 1) != 0)
});

/// Resolves to the signal's number at the first SIGINT, SIGTERM or SIGHUP from now on.
pub(crate) fn stop() -> io::Result<impl Future<Output = u8>> {
    let hangup = (!*IGNORES_HANGUP).then(SignalKind::hangup);
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
    let listen = |kind: SignalKind| {
        let mut signal = signal(kind)?;
        Ok(Box::pin(async move {
            signal.recv().await;
            kind.as_raw_value() as u8
        }))
    };
    let signals = kinds.into_iter().chain(hangup).map(listen);
    let first = select_all(signals.collect::<io::Result<Vec<_>>>()?);
    Ok(async move { first.await.0 })
}

/// As [`stop`], for a service.
pub(crate) fn shutdown() -> io::Result<impl Future<Output = ()>> {
    stop().map(|stop| futures_util::FutureExt::map(stop, drop))
}
