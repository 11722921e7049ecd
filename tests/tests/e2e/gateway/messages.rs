//! What a gateway sends to a distributor, whose part the test plays, and what it makes of the replies.

use async_nats::{Message, Subscriber};
use futures_util::StreamExt;
use plimsoll_tests::{Cluster, Web, until, within};
use serde_json::{Value, json};

const SERVICES: &str = "
[services]
warm = { command = ['w'], warm = true }
humble = { command = ['w'], warm = true, priority = -1 }
cold = { command = ['c'] }
calm = { command = ['c'], urgent = false }
pressing = { command = ['c'], urgent = true, priority = -1 }
";

struct Pretend {
    cluster: Cluster,
    web: Web,
}

impl Pretend {
    async fn start(services: &str) -> Self {
        let cluster = Cluster::builder().without("distributor").without("monitor");
        let cluster = cluster.start().await;
        let web = cluster.add_gateway("gateway", services, &[]).await;
        Self { cluster, web }
    }

    async fn listen(&self, subject: &str) -> Subscriber {
        self.cluster.subscribe(format!("plimsoll.{subject}")).await
    }

    async fn refuse(&self, message: Message, error: Value) {
        let reply = json!({"error": error}).to_string().into();
        let sent = self.cluster.nats().publish(message.reply.unwrap(), reply);
        sent.await.unwrap();
    }
}

async fn next(messages: &mut Subscriber) -> (Message, Value) {
    let message = within("a message", messages.next()).await.unwrap();
    let json = serde_json::from_slice(&message.payload).unwrap();
    (message, json)
}

#[tokio::test]
async fn a_call_is_sent_again_with_less_time_until_it_is_refused_as_busy() {
    let pretend = Pretend::start(SERVICES).await;
    let (mut calls, mut checks) = (
        pretend.listen("api.call").await,
        pretend.listen("api.call.get").await,
    );
    let distributor = async {
        let (message, first) = next(&mut calls).await;
        let expected = json!({
            "command": ["w"], "kind": "warm", "warm": true, "stdin": "{}",
            "deadline": 120.0, "id": first["id"], "service": {"name": "warm"},
        });
        assert_eq!(first, expected);
        pretend
            .refuse(
                message,
                json!({"code": "unavailable", "message": "changing"}),
            )
            .await;

        let (_unanswered, second) = next(&mut calls).await;
        let (check, asked) = next(&mut checks).await;
        pretend
            .refuse(check, json!({"code": "not_found", "message": "no call"}))
            .await;

        let (message, third) = next(&mut calls).await;
        assert!(
            [&second, &asked, &third]
                .iter()
                .all(|later| later["id"] == first["id"])
        );
        let deadlines = [first, second, third].map(|call| call["deadline"].as_f64().unwrap());
        assert!(deadlines.is_sorted_by(|a, b| a > b), "{deadlines:?}");
        let busy = json!({"code": "unavailable", "message": "too many wait", "busy": true});
        pretend.refuse(message, busy).await;
    };
    let (answer, ()) = tokio::join!(pretend.web.call("warm", json!({})), distributor);
    answer.is(503).says("too many wait");
}

#[tokio::test]
async fn a_call_that_no_distributor_takes_fails_at_its_deadline() {
    let pretend = Pretend::start(SERVICES).await;
    let answer = pretend
        .web
        .execute("warm", json!({}), &[("prefer", "wait=1")]);
    answer.await.is(503);
    let gateway = pretend.cluster.process("gateway");
    gateway
        .until_it_says("no answer from the distributor")
        .await;
}

#[tokio::test]
async fn a_request_is_urgent_if_it_waits_or_its_service_says_so() {
    let pretend = Pretend::start(SERVICES).await;
    let not_waiting = [("prefer", "respond-async")];
    for (service, headers, subject, urgent) in [
        ("humble", &[][..], "api.call", json!(false)),
        ("warm", &not_waiting, "jobs.submit", json!(null)),
        ("cold", &[], "jobs.submit", json!(true)),
        ("cold", &not_waiting, "jobs.submit", json!(null)),
        ("calm", &[], "jobs.submit", json!(null)),
        ("pressing", &[], "jobs.submit", json!(true)),
        ("pressing", &not_waiting, "jobs.submit", json!(true)),
    ] {
        let mut jobs = pretend.listen(subject).await;
        let distributor = async {
            let (message, job) = next(&mut jobs).await;
            let refusal = json!({"code": "unavailable", "message": "", "busy": true});
            let refusal = if subject == "api.call" {
                refusal
            } else {
                json!({"code": 503})
            };
            pretend.refuse(message, refusal).await;
            job
        };
        let (answer, job) = tokio::join!(
            pretend.web.execute(service, json!({}), headers),
            distributor
        );
        answer.is(503);
        assert_eq!(
            (&job["kind"], &job["urgent"]),
            (&json!(service), &urgent),
            "{headers:?}"
        );
    }
}

#[tokio::test]
async fn a_lasting_failure_to_keep_workers_is_logged_once_and_so_is_its_end() {
    let pretend = Pretend::start("[services.s]\ncommand = ['w']\nwarm = true\nkeep_warm = 3").await;
    let mut requests = pretend.listen("api.workers.keep").await;
    let logged = |text| pretend.cluster.log("gateway").matches(text).count();
    for _ in 0..4 {
        let (message, request) = next(&mut requests).await;
        let job = json!({"command": ["w"], "kind": "s", "warm": true, "service": {"name": "s"}});
        assert_eq!(request, json!({"job": job, "count": 3}));
        pretend
            .refuse(
                message,
                json!({"code": "bad_request", "message": "not today"}),
            )
            .await;
    }
    until("the end to be logged", async || {
        let (message, _) = next(&mut requests).await;
        let reply =
            (pretend.cluster.nats()).publish(message.reply.unwrap(), r#"{"ready": 3}"#.into());
        reply.await.unwrap();
        logged("kept again") == 1
    })
    .await;
    assert_eq!(logged("cannot keep the workers of `s`"), 1);
}
