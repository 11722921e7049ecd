//! Whether work really flows: the services' requests succeed, and jobs leave the submit buffer.

use std::time::Duration;

use plimsoll_bus::{Bus, Extent, Store};
use plimsoll_protocol::api::{Status, Trouble, Troubles};
use tokio::time::{Instant, sleep};

use super::{Finding, ask};

/// A distributor takes a job within milliseconds, and replaces a silent consumer sooner than this.
const STALL: Duration = Duration::from_secs(4);
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub(super) async fn check(bus: &Bus) -> Vec<Finding> {
    let (troubles, intake) = tokio::join!(troubles(bus), intake(bus));
    troubles.into_iter().chain(intake).collect()
}

/// Leaders write their leases twice a second, so even an idle cluster shows whether writes succeed.
async fn troubles(bus: &Bus) -> Vec<Finding> {
    // The other checks say so if no service runs. One of the first release does not know the query.
    let Some(Troubles { troubles, .. }) = ask(bus, bus.namespace().api("troubles")).await else {
        return Vec::new();
    };
    let finding = |trouble: Trouble| {
        let Trouble {
            process,
            what,
            cause,
            seconds,
            ..
        } = &trouble;
        match trouble.mended {
            true => Finding::warn(format!("{process}, {seconds} s ago: {what}"), cause),
            false => Finding::fail(format!("{process}, for {seconds} s: {what}"), cause),
        }
    };
    match troubles.is_empty() {
        true => vec![Finding::ok("NATS does all that the services ask")],
        false => troubles.into_iter().map(finding).collect(),
    }
}

/// `None` if the stream cannot be seen, which `stores` reports.
async fn intake(bus: &Bus) -> Option<Finding> {
    let taken = |stream: Extent| stream.last_seq.saturating_sub(stream.messages);
    let status = ask::<Status>(bus, bus.namespace().api("status"));
    let (status, first) = tokio::join!(status, bus.extent(Store::Jobs));
    let first = first.ok()?;
    let waiting = first.messages;
    if status.is_some_and(|status| status.full) {
        return Some(Finding::warn(
            format!("the queue is full, and {waiting} jobs wait in the submit buffer"),
            "add nodes, cancel jobs, or raise the distributor's --max-queued, --max-queued-size and --queue-size",
        ));
    }
    let (began, mut now) = (Instant::now(), first);
    while now.messages > 0 && taken(now) == taken(first) {
        if began.elapsed() > STALL {
            return Some(Finding::fail(
                format!("{waiting} jobs wait in the submit buffer, and none is being taken"),
                "check that a distributor is active, read its log, and see that its consumer is not paused",
            ));
        }
        sleep(LOOK_EVERY).await;
        now = bus.extent(Store::Jobs).await.ok()?;
    }
    Some(Finding::ok("no job is stuck in the submit buffer"))
}
