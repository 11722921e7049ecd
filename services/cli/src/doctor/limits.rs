//! Whether the server's and the account's limits leave Plimsoll what it needs.

use futures_util::future::join_all;
use plimsoll_bus::{Account, Bus, LEAST_PAYLOAD, Store, StoreError};
use plimsoll_protocol::{MAX_JOB_BYTES, Size};

use super::{Finding, stores::NEARLY_FULL};

pub(super) async fn check(bus: &Bus) -> Vec<Finding> {
    let jobs = bus.describe(Store::Jobs).await;
    let replicas = jobs
        .ok()
        .and_then(|jobs| jobs.config["num_replicas"].as_u64()?.try_into().ok());
    // `stores` says so if JetStream does not answer.
    let account = bus.account(replicas).await.unwrap_or_default();
    let findings = [
        payload(bus),
        streams(bus, &account).await,
        storage(&account),
    ];
    let findings: Vec<_> = findings.into_iter().flatten().collect();
    match findings.is_empty() {
        true => vec![Finding::ok("no limit of NATS is in the way")],
        false => findings,
    }
}

fn payload(bus: &Bus) -> Option<Finding> {
    let (payload, advice) = (bus.client().max_payload(), "raise max_payload to 1MB");
    let largest = bus.fit(2 * MAX_JOB_BYTES);
    let message = format!("NATS's max_payload is {payload} bytes");
    if payload < LEAST_PAYLOAD {
        return Some(Finding::fail(
            format!("{message}, and Plimsoll needs {LEAST_PAYLOAD}"),
            advice,
        ));
    }
    let message = format!("{message}, so a job may be only {}", Size(largest as u64));
    (largest < MAX_JOB_BYTES).then(|| Finding::warn(message, advice))
}

async fn streams(bus: &Bus, account: &Account) -> Option<Finding> {
    let (most, needed) = (account.limits.max_streams, Store::ALL.len() as i64);
    (most > 0 && account.streams + needed > most).then_some(())?;
    let described = join_all(
        super::stores::visible(bus)
            .await
            .into_iter()
            .map(|store| bus.describe(store)),
    )
    .await;
    let missing = described
        .iter()
        .filter(|d| matches!(d, Err(StoreError::Missing)));
    (most < needed || account.streams + missing.count() as i64 > most).then(|| {
        let message = format!(
            "the account's max_streams is {most}, and it has {}",
            account.streams
        );
        Finding::fail(
            message,
            format!("raise it: Plimsoll needs {needed} streams"),
        )
    })
}

fn storage(account: &Account) -> Option<Finding> {
    let limit = account.storage_limit()?;
    let name = match limit == account.limits.max_storage {
        true => "max_file",
        false => "store_max_stream_bytes",
    };
    // A tier's limit is for each replica, and its use is that of all.
    let used = account.storage / u64::from(account.tier.unwrap_or(1));
    let message = format!(
        "the account's {name} is {}, and it stores {}",
        Size(limit.unsigned_abs()),
        Size(used)
    );
    if !account.has_least_storage() {
        return Some(Finding::fail(message, "raise it to 32MB or more"));
    }
    let advice = "raise it, or free room: at the limit NATS refuses every write";
    (used as f64 > NEARLY_FULL * limit as f64).then(|| Finding::warn(message, advice))
}
