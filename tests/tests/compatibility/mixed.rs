//! One part of a cluster is from another release than the rest, as during an upgrade.

use std::fs;

use plimsoll_protocol::{FinalState, FinishReason};
use plimsoll_tests::{Build, Cluster, Ended, until};
use serde_json::json;

use crate::{long_output, start};

const SERVICES: &str = include_str!("../../../examples/services.toml");

/// Someone at a shell, with one build of the CLI.
struct User<'a> {
    cluster: &'a Cluster,
    cli: &'static Build,
}

impl User<'_> {
    /// The arguments are the words of `line`, and then those of `rest` as they are.
    async fn types(&self, line: &str, rest: &[&str]) -> Ended {
        let words = line.split(' ').chain(rest.iter().copied());
        self.cluster.cli_of(self.cli, &Vec::from_iter(words)).await
    }

    async fn runs_jobs(&self) {
        let run = "run --exclusive --env NAME=ada --stdin hello -- sh -c";
        let ran = self.types(run, &["cat; echo $NAME >&2; exit 3"]).await;
        assert_eq!(ran.code(3).says("ada").stdout, "hello");
        let long = self.types("run -- seq 50000", &[]).await.code(0);
        assert!(long.stdout == long_output());
        let late = self.types("run --timeout 0.1 -- sleep 600", &[]).await;
        late.code(124);
    }

    async fn moves_files(&self) {
        fs::write(self.cluster.path("small"), "letters").unwrap();
        let submit = "submit --id files --wait --input small --output large -- sh -c";
        let submitted = self.types(submit, &["tr a-z A-Z <small >large"]).await;
        submitted.code(0);
        self.types("fetch files", &[]).await.code(0);
        let fetched = fs::read_to_string(self.cluster.path("large"));
        assert_eq!(fetched.unwrap(), "LETTERS");
        fs::create_dir_all(self.cluster.path("folder/empty")).unwrap();
        let run = "run --after files --input job:files/large --input folder --output out -- sh -c";
        let passed_on = self.types(run, &["mkdir -p out/empty; cat large"]).await;
        assert_eq!(passed_on.code(0).stdout, "LETTERS");
    }

    async fn mends_a_batch(&self) {
        let mended = self.cluster.path("mended");
        let script = format!("[ $0 = 1 ] || [ -e {} ] && echo $0", mended.display());
        let submit = "submit --batch b --array 1-2 --wait -- sh -c";
        self.types(submit, &[&script, "{}"]).await.code(1);
        let dependant = "submit --id dependant --after-batch b --wait -- true";
        self.types(dependant, &[]).await.code(1);
        let done = self.cluster.finished(&"dependant".parse().unwrap()).await;
        assert_eq!(done.reason, Some(FinishReason::DependencyFailed));

        fs::write(mended, "").unwrap();
        self.types("resubmit b --wait", &[]).await.code(0);
        let printed = self.types("wait --batch b --print", &[]).await;
        assert_eq!(printed.code(0).stdout, "1\n2\n");
    }

    async fn caps_cancels_and_drains(&self) {
        let latch = self.cluster.latch("latch");
        self.types("cap slow 1", &[]).await.code(0);
        let submit = "submit --kind slow --array 1-2 --id slow-{} -- sh -c";
        self.types(submit, &[&latch.command()]).await.code(0);
        latch.reached(1).await;
        until("the second job to wait for the cap", async || {
            let second = self.types("job slow-2 --json", &[]).await.code(0).json();
            second["waiting"].to_string().contains("cap")
        })
        .await;

        self.types("cancel --kind slow", &[]).await.code(0);
        let first = self.cluster.finished(&"slow-1".parse().unwrap()).await;
        assert_eq!((first.state, first.attempts), (FinalState::Cancelled, 1));
        self.types("drain n1 --wait", &[]).await.code(0);
        self.cluster.node_event("n1", "changed").await;
        self.types("drain n1 --undo", &[]).await.code(0);
    }

    async fn looks_around(&self) {
        for (line, shown) in [
            ("nodes", "n1"),
            ("top", "n1"),
            ("kinds", "seq"),
            ("jobs --state cancelled", "slow-2"),
        ] {
            let output = self.types(line, &[]).await.code(0).stdout;
            assert!(output.contains(shown), "{line}: {output}");
        }
    }
}

/// Does a day's work in a cluster of the build `rest`, in which one part is of the build `odd`.
async fn check(part: &str, odd: &'static Build, rest: &'static Build) {
    let build_of = |name: &str| if name == part { odd } else { rest };
    let cluster = start(1, build_of).await;
    let user = User {
        cluster: &cluster,
        cli: build_of("cli"),
    };
    user.runs_jobs().await;
    user.moves_files().await;
    user.mends_a_batch().await;
    user.caps_cancels_and_drains().await;
    user.looks_around().await;

    let web = cluster.add_gateway("gateway", SERVICES, &[]).await;
    cluster.restart_as("gateway", build_of("gateway"));
    cluster.process("gateway").until_it_says("listening").await;
    web.until_healthy().await;
    let answer = web.call("factor", json!({"n": 91})).await;
    answer.is(200).says("91: 7 13");

    assert_ne!(odd.version(), rest.version());
    let status = cluster.query("status", json!({})).await;
    assert_eq!(status["version"], build_of("distributor").version());
    let nodes = cluster.query("nodes", json!({})).await;
    assert_eq!(nodes["nodes"][0]["version"], build_of("n1").version());
}

macro_rules! both_ways {
    ($($module:ident: $part:literal,)+) => {$(
        mod $module {
            use super::*;

            #[tokio::test]
            async fn of_a_release_works_in_a_new_cluster() {
                for release in Build::releases() {
                    check($part, release, Build::current()).await;
                }
            }

            #[tokio::test]
            async fn of_this_build_works_in_a_released_cluster() {
                for release in Build::releases() {
                    check($part, Build::current(), release).await;
                }
            }
        }
    )+};
}

both_ways! {
    agent: "n1",
    cli: "cli",
    distributor: "distributor",
    gateway: "gateway",
    monitor: "monitor",
}

#[tokio::test]
async fn jobs_run_once_through_an_upgrade_of_the_services_and_its_rollback() {
    for release in Build::releases() {
        let cluster = start(1, |_| release).await;
        let (latch, mut ids) = (cluster.latch("latch"), Vec::new());
        for (round, next) in [Build::current(), release].into_iter().enumerate() {
            let job = json!({"command": latch.command(), "kind": format!("round-{round}")});
            let running = cluster.submit(job).await;
            cluster.started(&running, 1).await;
            let job = json!({"command": "true", "after": [running]});
            ids.extend([running, cluster.submit(job).await]);
            cluster.run(json!({"command": "true"})).await;
            for service in ["monitor", "distributor"] {
                cluster.terminate(service).await.code(0);
                cluster.restart_as(service, next);
                let process = cluster.process(service);
                process.until_it_says("now the active").await;
            }
        }
        latch.open();
        for id in &ids {
            let done = cluster.finished(id).await;
            let outcome = (done.state, done.attempts);
            assert_eq!(outcome, (FinalState::Succeeded, 1), "{id}");
        }
        assert_eq!(latch.runs().len(), 2);
    }
}
