//! Changing a service while it is being called.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    fs,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use plimsoll_tests::{Cluster, Ended, Web, has_tool, until};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::interval,
};

use super::{add_gateway, deploy};

const EVERY: Duration = Duration::from_millis(5);
/// On a machine that cannot keep up, more would only queue, and the commands' queries behind them.
const AT_ONCE: usize = 40;
/// Each version's media type. Its code, its data and the name of its output file have its number.
const TYPES: [&str; 3] = ["text/plain", "text/csv", "text/html"];

async fn deploy_version(cluster: &Cluster, version: usize, first_line: &str) -> Ended {
    let (media_type, seen) = (TYPES[version - 1], cluster.path("seen"));
    let service = "command = ['python3', '-S', 'worker.py']\nwarm = true\nkeep_warm = 1\n\
                   inputs.n = { type = 'integer' }";
    let services = format!(
        "[services.call]\n{service}\noutputs.stdout = {{ media_type = '{media_type}' }}
         [services.job]\n{service}
         outputs.text = {{ file = 'out{version}', media_type = '{media_type}' }}"
    );
    let worker = format!(
        "{first_line}
import json, time
replies, seen = open(4, 'w', buffering=1), open({seen:?}, 'a', buffering=1)
print('{{\"ready\": true}}', file=replies)
for request in map(json.loads, open(3)):
    n = json.loads(request['stdin'])['n']
    seen.write(f'{{n}}\\n')
    text = f'{{n}} code{version} ' + open('data').read()
    if 'dir' in request:
        time.sleep(0.05)
        with open(request['dir'] + '/out{version}', 'w') as file:
            file.write(text)
    print(json.dumps({{'id': request['id'], 'stdout': text}}), file=replies)
"
    );
    let data = format!("data{version}");
    let files = [
        ("services.toml", &*services),
        ("worker.py", &worker),
        ("data", &data),
    ];
    deploy(cluster, &files).await
}

struct Callers {
    gateways: [Web; 2],
    key: String,
    numbers: Cell<usize>,
    /// Whether the first gateway may turn requests away, and those that it did.
    is_restarting: Cell<bool>,
    turned_away: RefCell<Vec<usize>>,
    /// The version of each reply.
    versions: RefCell<Vec<usize>>,
    /// The jobs that nobody waits for.
    started: RefCell<Vec<(usize, String)>>,
}

impl Callers {
    /// Of twenty, one is a durable job, and one more is not waited for.
    async fn call(&self, turn: usize) {
        let (service, output, prefer) = match turn % 40 / 2 {
            0 => ("job", "text", "Prefer: respond-async\r\n"),
            10 => ("job", "text", ""),
            _ => ("call", "stdout", ""),
        };
        for gateway in [turn % 2, 1] {
            let n = self.numbers.replace(self.numbers.get() + 1);
            let body = json!({"inputs": {"n": n}, "outputs": {output: {}}}).to_string();
            let request = format!(
                "POST /processes/{service}/execution HTTP/1.0\r\nHost: localhost\r\n{prefer}\
                 Authorization: {}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
                self.key,
                body.len()
            );
            let (was_restarting, mut reply) = (self.is_restarting.get(), String::new());
            if let Ok(mut socket) = TcpStream::connect(self.gateways[gateway].address()).await {
                let _ = socket.write_all(request.as_bytes()).await;
                let _ = socket.read_to_string(&mut reply).await;
            }
            let (head, body) = reply.split_once("\r\n\r\n").unwrap_or_default();
            match head.split(' ').nth(1) {
                Some("200") => return self.check(n, head, body),
                Some("201") => {
                    let status: Value = serde_json::from_str(body).unwrap();
                    let id = status["jobID"].as_str().unwrap().into();
                    return self.started.borrow_mut().push((n, id));
                }
                None | Some("503")
                    if gateway == 0 && (was_restarting || self.is_restarting.get()) =>
                {
                    self.turned_away.borrow_mut().push(n);
                }
                _ => panic!("call {n} failed at gateway {gateway}: {reply}"),
            }
        }
    }

    fn check(&self, n: usize, head: &str, body: &str) {
        let is_all_of = |version: &usize| {
            body == format!("{n} code{version} data{version}") && head.contains(TYPES[version - 1])
        };
        let version = (1..=2).find(is_all_of);
        let version = version.unwrap_or_else(|| panic!("call {n} got: {head}\n{body}"));
        self.versions.borrow_mut().push(version);
    }

    async fn until_served_by(&self, version: usize) {
        let from = self.versions.borrow().len();
        until(&format!("replies of version {version}"), async || {
            let versions = self.versions.borrow();
            versions[from..].iter().filter(|it| **it == version).count() >= 100
        })
        .await;
    }
}

#[tokio::test]
async fn deploys_a_rollback_and_a_restart_fail_no_call_and_mix_no_versions() {
    if !has_tool("python3") {
        return;
    }
    let cluster = Cluster::start(2).await;
    let callers = Callers {
        gateways: [
            add_gateway(&cluster, "first").await,
            add_gateway(&cluster, "second").await,
        ],
        key: cluster.add_key("acme").await,
        numbers: Cell::default(),
        is_restarting: Cell::default(),
        turned_away: RefCell::default(),
        versions: RefCell::default(),
        started: RefCell::default(),
    };
    deploy_version(&cluster, 1, "").await.code(0);

    let changes = async {
        callers.until_served_by(1).await;
        deploy_version(&cluster, 2, "").await.code(0);
        callers.until_served_by(2).await;
        let broken = deploy_version(&cluster, 3, "import absent").await;
        broken.code(1).says("No module named 'absent'");
        callers.until_served_by(2).await;
        for service in ["call", "job"] {
            cluster
                .cli(&["services", "--rollback", service])
                .await
                .code(0);
        }
        callers.until_served_by(1).await;
        callers.is_restarting.set(true);
        cluster.terminate("first").await.code(0);
        cluster.restart("first");
        cluster
            .process("first")
            .until_it_says("serving version 1 of `job`")
            .await;
        callers.until_served_by(1).await;
        callers.is_restarting.set(false);
        callers.until_served_by(1).await;
    };
    let mut ticks = interval(EVERY);
    let (began, ticks) = (
        std::time::Instant::now(),
        stream::poll_fn(|cx| ticks.poll_tick(cx).map(Some)),
    );
    let is_over = Cell::new(false);
    let turns = ticks
        .take_while(|_| std::future::ready(!is_over.get()))
        .enumerate();
    let calls = turns.for_each_concurrent(AT_ONCE, |(turn, _)| callers.call(turn));
    tokio::join!(calls, async {
        changes.await;
        is_over.set(true);
    });
    eprintln!("{} calls in {:?}", callers.numbers.get(), began.elapsed());

    // A request that was turned away had not been accepted.
    let seen = fs::read_to_string(cluster.path("seen")).unwrap();
    let seen = BTreeSet::from_iter(seen.lines().map(|n| n.parse::<usize>().unwrap()));
    let turned_away = BTreeSet::from_iter(callers.turned_away.take());
    assert_eq!(seen.intersection(&turned_away).next(), None);
    // A job of version 2 is read as that version wrote it.
    callers.versions.take();
    for (n, id) in callers.started.take() {
        cluster.client().wait(&id.parse().unwrap()).await.unwrap();
        let (path, key) = (
            format!("/jobs/{id}/results"),
            [("authorization", &*callers.key)],
        );
        let results = callers.gateways[1]
            .send("GET", &path, &key, String::new())
            .await
            .is(200);
        callers.check(n, results.header("content-type"), &results.text());
    }
    assert_eq!(BTreeSet::from_iter(callers.versions.take()), [1, 2].into());
}
