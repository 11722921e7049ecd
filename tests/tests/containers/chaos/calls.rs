//! Callers who make one call after another. Each must get the result of its own call.

use std::{cell::Cell, time::Duration};

use futures_util::future::join_all;
use plimsoll_client::{Client, Options};
use plimsoll_protocol::{JobSpec, api::JobState};
use serde_json::json;

use super::workers;

const CALLERS: usize = 4;
const PAUSE: Duration = Duration::from_millis(100);

/// Returns how many calls were answered.
pub(super) async fn call_until(servers: &str, over: &Cell<bool>) -> usize {
    let options = Options::new(servers).patience(Duration::MAX);
    let client = &Client::connect_patiently(options).await.unwrap();
    let made = Cell::new(0);
    let caller = async || {
        while !over.get() {
            call(client, made.replace(made.get() + 1)).await;
            tokio::time::sleep(PAUSE).await;
        }
    };
    join_all((0..CALLERS).map(|_| caller())).await;
    made.get()
}

async fn call(client: &Client, number: usize) {
    let (initial, exit_code) = match number % 25 {
        // Long enough to be hit.
        0 => ('v', 0),
        8 => ('c', 0),
        // It fails, and so leaves a `finished`.
        16 => ('c', 3),
        _ => ('w', 0),
    };
    let word = format!("{initial}call{number}");
    let mut job = match initial {
        'c' => json!({"command": format!("cat; exit {exit_code}"), "stdin": word}),
        _ => workers::job(&word),
    };
    job["kind"] = json!(format!("call-{initial}"));
    // Longer than any run of faults.
    job["deadline"] = json!("10m");
    job["max_losses"] = json!(100);
    let job: JobSpec = serde_json::from_value(job).unwrap();

    let answer = client.call(&job).await;
    let answer = answer.unwrap_or_else(|cause| panic!("{word} was not answered: {cause}"));
    let JobState::Finished(done) = answer.state else {
        panic!("{word} was answered before its end: {answer:?}");
    };
    let is_its_own = done.stdout.text() == Some(&word) && done.exit_code == Some(exit_code);
    assert!(is_its_own, "{word} has a wrong result: {done:?}");
}
