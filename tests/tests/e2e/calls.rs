//! Calls: jobs whose reply is their result, and that leave no record.

use std::{cell::Cell, time::Instant};

use futures_util::{StreamExt, future::join_all, stream};
use plimsoll_protocol::{FinalState, FinishReason, JobChange, api::STDOUT_FILE};
use plimsoll_tests::{Cluster, is_alive, until, until_some};
use serde_json::{Value, json};

use crate::{
    files::contents,
    running::stdout,
    work::{MANY_CPUS, WORK, at, one_node, signed, succeeded, warm, with},
};

async fn state_of_call(cluster: &Cluster, id: &str) -> Value {
    let mut reply = cluster.query("call.get", json!({"id": id})).await;
    match reply["state"].take() {
        Value::Null => reply["error"]["code"].take(),
        state => state,
    }
}

#[tokio::test]
async fn no_caller_fails_when_a_workers_node_and_then_the_leader_are_killed() {
    let cluster = Cluster::builder().nodes(2).flags("agent", &[MANY_CPUS]);
    let cluster = cluster.start().await;
    cluster.add("standby", &["distributor"]);
    let services = format!(
        "[services.work]\ncommand = ['{WORK}', 'serve']\nwarm = true\ninputs.steps.type = 'string'"
    );
    let web = cluster.add_gateway("gateway", &services, &[]).await;
    let ask = async |steps: &str, word: &str| {
        let answer = web.call("work", json!({"steps": format!("{steps}\nsay={word}")}));
        assert_eq!(answer.await.is(200).text(), word);
    };
    let (answers, is_over) = (Cell::new(0), Cell::new(false));
    let caller = async |caller: u32| {
        while !is_over.get() {
            ask("sleep=0.02", &format!("{caller} {}", answers.get())).await;
            answers.set(answers.get() + 1);
        }
    };
    let flows = async || {
        let before = answers.get();
        until("calls to be answered", async || answers.get() > before + 40).await;
    };
    // One call is held, so that each kill is sure to strike one in flight.
    let strike = async |name: &str, victim: &dyn Fn(&str) -> String| {
        let (latch, node) = (cluster.latch(name), cluster.path(format!("{name}.node")));
        let steps = format!(
            "sh=printf $PLIMSOLL_NODE >{}\n{}",
            node.display(),
            at(&latch)
        );
        tokio::join!(ask(&steps, name), async {
            latch.reached(1).await;
            cluster.kill(&victim(&std::fs::read_to_string(&node).unwrap()));
            latch.reached(2).await;
            latch.open();
        });
        flows().await;
    };
    tokio::join!(join_all((0..4).map(caller)), async {
        flows().await;
        strike("first", &|node| node.into()).await;
        strike("second", &|_| "distributor".into()).await;
        is_over.set(true);
    });
}

#[tokio::test]
async fn a_hundred_thousand_calls_leave_no_event_and_a_failed_one_is_listed() {
    let cluster = Cluster::start(1).await;
    let call = async |n: u32| {
        let done = cluster.call(warm(&[], &[&format!("say={n}")])).await;
        assert_eq!(stdout(&done), n.to_string());
    };
    (stream::iter(0..100_000).for_each_concurrent(256, call)).await;
    assert_eq!(cluster.job_events().await, []);

    let failed = cluster.try_call(warm(&[], &["code=3"])).await;
    let id = failed["id"].as_str().unwrap();
    let done = cluster.finished(&id.parse().unwrap()).await;
    assert_eq!((done.seq, done.exit_code), (0, Some(3)));
    let is_listed = async || cluster.cli(&["jobs"]).await.code(0).stdout.contains(id);
    until("the failed call to be listed", is_listed).await;
    assert_eq!(cluster.job_events().await.len(), 1);
}

#[tokio::test]
async fn at_most_ten_failed_calls_a_second_get_an_event() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let began = Instant::now();
    let replies =
        (0..300).map(|_| cluster.try_call(with(warm(&[], &["code=1"]), json!({"id": "own"}))));
    let replies = join_all(replies).await;
    let allowed = 10 * (began.elapsed().as_secs() as usize + 2);
    assert!(replies.iter().all(|reply| reply["state"] == "failed"));
    let ids = replies.iter().map(|reply| reply["id"].as_str().unwrap());
    let noted: Vec<_> = ids.filter(|id| *id != "own").collect();
    assert!((1..=allowed).contains(&noted.len()), "{noted:?}");
    for id in &noted {
        cluster.finished(&id.parse().unwrap()).await;
    }
    assert_eq!(cluster.job_events().await.len(), noted.len());
}

#[tokio::test]
async fn a_calls_stdout_is_never_cut() {
    let cluster = one_node(&[MANY_CPUS]).await;
    for (length, verb, byte) in [
        (500 << 10, "letters", b'x'),
        (500 << 10, "zeros", 0),
        (3 << 20, "letters", b'x'),
    ] {
        let plain =
            json!({"command": format!("head -c {length} /dev/zero | tr '\\0' '\\{byte:o}'")});
        for job in [warm(&[], &[&format!("{verb}={length}")]), plain] {
            let done = cluster.call(job.clone()).await;
            assert_eq!(done.state, FinalState::Succeeded, "{:?}", done.message);
            let whole = match &done.outputs[..] {
                [] if length <= 512 << 10 => done.stdout.data,
                [file] if length > 512 << 10 && file.name == STDOUT_FILE => {
                    contents(&cluster, file).await
                }
                files => panic!("{job} left {files:?}"),
            };
            assert!(
                whole == vec![byte; length],
                "{job} gave {} bytes",
                whole.len()
            );
        }
    }
}

#[tokio::test]
async fn a_call_that_needs_a_record_or_is_no_job_is_a_bad_request() {
    let cluster = Cluster::start(0).await;
    for (field, value) in [
        ("batch", json!("b")),
        ("work", json!("w")),
        ("after", json!(["j1"])),
        ("after_batch", json!("b")),
        ("exclusive", json!(true)),
        ("timout", json!(5)),
        ("command", json!([])),
    ] {
        let job = with(json!({"command": "true"}), json!({field: value}));
        let error = cluster.try_call(job).await["error"].take();
        assert_eq!(error["code"], "bad_request", "{field}");
        assert!(
            error["message"].as_str().unwrap().contains(field),
            "{error}"
        );
    }
    assert_eq!(cluster.job_events().await, []);
}

#[tokio::test]
async fn a_call_is_found_and_cancelled_by_its_id_and_ends_at_its_deadline() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let latch = cluster.latch("latch");
    let job = json!({"id": "mine", "command": latch.command()});
    let (reply, ()) = tokio::join!(cluster.try_call(job.clone()), async {
        latch.reached(1).await;
        until("the call to run", async || {
            state_of_call(&cluster, "mine").await == "running"
        })
        .await;
        let cancelled = cluster.query("job.cancel", json!({"id": "mine"})).await;
        assert!(cancelled["error"].is_null(), "{cancelled}");
    });
    assert_eq!([&reply["id"], &reply["state"]], ["mine", "cancelled"]);
    assert!(latch.runs()[0].starts_with("call-"));
    assert_eq!(state_of_call(&cluster, "mine").await, "not_found");

    let late = cluster.call(with(job, json!({"deadline": 0.2}))).await;
    assert_eq!(late.reason, Some(FinishReason::Deadline));
    let first = cluster.job_event("the call's event", |_| true).await;
    assert!(matches!(first.change, JobChange::Finished(f) if f.state == FinalState::TimedOut));
}

#[tokio::test]
async fn a_call_and_a_job_with_the_same_id_do_not_disturb_each_other() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let latch = cluster.latch("latch");
    let twin = |command: &str| json!({"id": "twin", "command": command});
    let fail = async || assert_eq!(cluster.call(twin("exit 3")).await.exit_code, Some(3));
    fail().await;
    let id = cluster
        .submit(twin(&format!("{}; echo job", latch.command())))
        .await;
    latch.reached(1).await;
    fail().await;
    assert_eq!(stdout(&cluster.call(twin("echo call")).await), "call\n");
    latch.open();
    assert_eq!(stdout(&succeeded(&cluster, &id).await), "job\n");
    fail().await;
    assert!(cluster.client().job(&id).await.unwrap().succeeded());
    assert_eq!(cluster.changes(&id).await.len(), 2);
}

#[tokio::test]
async fn a_new_leader_has_forgotten_a_call_and_stops_its_process() {
    let cluster = one_node(&[MANY_CPUS]).await;
    let pid = cluster.path("pid");
    let job = json!({"id": "mine", "command": format!("echo $$ >{}; sleep 600", pid.display())});
    let started = until_some("the call to start", async || signed(&pid).pop());
    let pid = tokio::select! {
        reply = cluster.try_call(job) => panic!("{reply}"),
        pid = started => pid,
    };
    cluster.terminate("distributor").await.code(0);
    cluster.restart("distributor");
    assert_eq!(state_of_call(&cluster, "mine").await, "not_found");
    until("its process to end", async || !is_alive(pid)).await;
    assert_eq!(cluster.job_events().await, []);
}
