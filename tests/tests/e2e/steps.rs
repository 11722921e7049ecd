//! Files between the steps of a pipeline: folders, patterns and whole batches.

use std::time::{Duration, Instant};

use plimsoll_protocol::FinishReason;
use plimsoll_tests::{Cluster, status_of, until};
use serde_json::json;

use crate::{files::assert_failed, guide::script};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[tokio::test]
async fn the_walk_in_the_docs_does_what_it_says() {
    let cluster = Cluster::start(2).await;
    let page = std::fs::read_to_string(format!("{ROOT}/docs/files.md")).unwrap();
    let walk = page.split("```sh\n").nth(1).unwrap().split("```").next();
    let texts = "mkdir texts; for n in 1 2 3; do seq $n >texts/$n.txt; done";
    let commands = format!("{texts}\n{}\ncat report/top.txt", walk.unwrap());
    let ended = script(&cluster, &commands).wait().await.code(0);
    let counts = "      3 1\n      2 2\n      1 3\n";
    assert!(ended.stdout.ends_with(counts), "{}", ended.stdout);
}

#[tokio::test]
async fn a_job_takes_folders_patterns_and_batches_of_other_jobs() {
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    let make = "mkdir -p idx/deep idx/none many; touch idx/a idx/deep/b x.txt y.txt z.log; \
                cd many; touch $(seq 300); mkdir none";
    let (command, outputs) = (latch.command(), ["idx", "*.txt", "many"]);
    let first = json!({"id": "first", "command": format!("{command}; {make}"), "outputs": outputs});
    cluster.submit(first).await;
    for (id, code) in [("p", 0), ("q", 1)] {
        let command = format!("echo {id} >out/n; exit {code}");
        let job = json!({"id": id, "batch": "b", "command": command, "outputs": ["out/n"]});
        cluster.submit(job).await;
    }
    let list = "find . -mindepth 1 \\( -type f -o -empty \\) | LC_ALL=C sort | cut -c3- | xargs";
    let taking = |inputs| json!({"command": list, "inputs": inputs, "always": true});
    let early = cluster.submit(taking(json!({"i": "job:first/idx"}))).await;
    latch.reached(1).await;
    latch.open();
    let early = cluster.finished(&early).await;
    assert_eq!(early.stdout.text(), Some("i/a i/deep/b i/none\n"));
    for (inputs, expected) in [
        (json!({"*.txt": "job:first/*.txt"}), "x.txt y.txt"),
        (json!({"d": "job:first/many/29[89]*"}), "d/298 d/299"),
        (
            json!({"a": "job:first/many/7", "b": "job:first/many/none"}),
            "a b",
        ),
        (json!({"all": "job:p"}), "all/out/n"),
        (json!({"b": "job:batch:b"}), "b/p/out/n b/q/out/n"),
    ] {
        let done = cluster.run(taking(inputs)).await;
        let listed = done.stdout.text().unwrap().trim();
        assert_eq!((listed, done.discarded_files), (expected, 0), "{done:?}");
    }
    for (inputs, why) in [
        (json!({"a": "job:first/*.csv"}), "has no output \"*.csv\""),
        (
            json!({"*": "job:p/*", "out/n": "job:q/out/n"}),
            "in the way of \"out/n\"",
        ),
    ] {
        let done = cluster.run(taking(inputs)).await;
        assert_failed(&done, FinishReason::InputFailed, why);
    }
}

#[tokio::test]
async fn an_object_may_be_named_like_a_batch_or_an_archive() {
    let cluster = Cluster::start(1).await;
    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    let store = jetstream.get_object_store("PLIMSOLL_FILES").await.unwrap();
    for name in ["batch:7", "tar:a", "files:b"] {
        store.put(name, &mut name.as_bytes()).await.unwrap();
        let job = json!({"command": "cat in -", "inputs": {"in": name}, "stdin_file": name});
        std::fs::write(cluster.path("jobs"), job.to_string()).unwrap();
        let file = cluster.path("jobs").display().to_string();
        let id = cluster.cli(&["submit", "--file", &file]).await.code(0);
        let done = cluster.finished(&id.stdout.trim().parse().unwrap()).await;
        assert_eq!(done.stdout.text(), Some(&*name.repeat(2)), "{done:?}");
    }
}

#[tokio::test]
async fn folders_patterns_links_and_many_files_go_out_and_come_back() {
    let cluster = Cluster::start(1).await;
    let sh = async |commands: &str| script(&cluster, commands).wait().await;
    sh(r#"mkdir -p few/none many/none; echo a >few/a.txt; echo b >'few/b*'; echo c >few/bc
          (cd many; for n in $(seq 300); do echo $n >$n.txt; done; chmod +x 1.txt)
          plimsoll run -i few -i many -o copy -o small -- sh -c '
              cp -r few small; mkdir copy; cp -r many copy; ln -s ../few copy/link'
          diff -r few small; diff -r many copy/many; diff -r few copy/link; test -x copy/many/1.txt
          test ! -e plimsoll-outputs.tar
          plimsoll run -i 'many/*.txt' -i "x=$PWD/few/*.txt" -o 'out/*.n' -- sh -c '
              cat many/* x/a.txt | wc -l >out/lines.n; touch out/other'
          test "$(ls out) $(cat out/lines.n)" = 'lines.n 301'
          test "$(plimsoll run -i 'few/b*' -- ls few)" = 'b*'
          plimsoll run -o made/a -- sh -c 'mkdir made && touch made/a'

          printf 'test -e many/new' >check
          plimsoll submit --batch m --id m -i many -i few -i check -o many --wait -- sh check && exit 1
          touch many/new; plimsoll resubmit m --reupload --wait
          test "$(plimsoll run -n -i batch:m -- ls m)" = m
          plimsoll fetch --batch m --into again --remove | grep -c . | grep -x 301
          diff -r many again/many
          plimsoll run -n -i job:m/many/1.txt -- true 2>&1 | grep 'm did not succeed'
          plimsoll fetch m --into failed 2>&1 | grep 'may be incomplete'"#)
    .await
    .code(0);
    for (command, text) in [
        ("plimsoll run -i 'few/*.csv' -- true", "no file matches"),
        (
            "plimsoll submit --each f=a b -- echo {f}",
            "\"b\" is taken for the program",
        ),
        (
            "plimsoll submit -i few/a.txt few/bc --dry-run -- wc",
            "is taken for the program",
        ),
        (
            "plimsoll submit --batch r --each f=a.txt,bc -i text=few/{f} --wait -- false;
             touch text; plimsoll resubmit r --reupload",
            "was another file in each job",
        ),
        (
            "echo 'few/*' | plimsoll submit --each-line - -i {} -- true",
            "cannot read the input \"few/*\"",
        ),
        (
            "echo '*' | plimsoll submit --each-line - -o {} --wait -- sh -c 'touch a' {}",
            "did not write the output",
        ),
        (
            "truncate -s 20G large; plimsoll run -i large -- true",
            "it is 20.0 GiB, and the distributor's --files-size is",
        ),
    ] {
        sh(&format!("! {{ {command}; }} >&2"))
            .await
            .code(0)
            .says(text);
    }
}

#[tokio::test]
async fn a_batch_keeps_its_outputs_while_a_job_names_it() {
    let cluster = Cluster::builder().flags("distributor", &["--files-age", "1s"]);
    let cluster = cluster.start().await;
    let make = |batch| json!({"command": "echo kept >a", "outputs": ["a"], "batch": batch});
    cluster.submit(make("named")).await;
    let job = json!({"command": "cat b/*/a", "inputs": {"b": "job:batch:named"}, "requires": {"late": "1"}});
    let last = cluster.submit(job).await;
    let mut other = make("other");
    other["after_batch"] = "named".into();
    let other = cluster.submit(other).await;
    cluster.add_node("early", &[]).await;
    let younger = cluster.finished(&other).await.outputs.remove(0).object;
    let is_gone = async || cluster.client().download(&younger).await.is_err();
    until("the younger output to expire", is_gone).await;
    cluster.add_node("late", &["--label", "late=1"]).await;
    assert_eq!(cluster.finished(&last).await.stdout.text(), Some("kept\n"));
}

#[tokio::test]
async fn a_job_without_a_size_takes_the_bytes_of_its_inputs() {
    let cluster = Cluster::start(1).await;
    // It holds a megabyte for each kilobyte of its input.
    let hold = "dd if=/dev/zero of=/dev/null count=1 bs=$(cat $(find in -type f) | wc -c)K";
    for kilobytes in [8, 64, 32] {
        let (id, bytes) = (format!("part{kilobytes}"), vec![0; kilobytes << 10]);
        let upload = cluster.client().upload(&bytes[..]).await.unwrap();
        let sources = [("upload", upload), ("batch", format!("job:batch:{id}"))];
        let make = format!("head -c {kilobytes}K /dev/zero >a");
        let part = json!({"id": id, "batch": id, "command": make, "outputs": ["a"]});
        cluster.submit(part).await;
        for (kind, source) in sources {
            let job = json!({"command": hold, "kind": kind, "inputs": {"in": source}});
            assert_eq!(cluster.run(job).await.exit_code, Some(0));
        }
    }
    let kinds = cluster.cli(&["kinds", "--json"]).await.code(0).json();
    let kinds = kinds["kinds"].as_array().unwrap().iter();
    let by_size = kinds.filter(|kind| kind["follows_size"] == true);
    let mut by_size = Vec::from_iter(by_size.map(|kind| kind["kind"].as_str().unwrap()));
    by_size.sort_unstable();
    assert_eq!(by_size, ["batch", "upload"]);
}

/// Through the store in both directions, one at a time, so that the disk needs twice the size.
#[tokio::test]
#[ignore = "it writes 80 GB: run `make large-file`"]
async fn a_large_file_goes_out_and_comes_back() {
    let bytes = std::env::var("LARGE_FILE_BYTES").map_or(20_000_000_000, |it| it.parse().unwrap());
    let room = (bytes + bytes / 20u64).to_string();
    let cluster = Cluster::builder().flags("distributor", &["--files-size", &room]);
    let cluster = cluster.start().await;
    // Too large a share of this disk for the cache to keep a copy.
    let disk = (bytes + bytes / 2).to_string();
    cluster.add_node("n1", &["--disk", &disk]).await;
    let make = format!(
        "seq 1000000 >big; truncate -s {} big; echo end >>big",
        bytes - 4
    );
    let up = format!("{make}; cksum big >sum; plimsoll run -n -i big -- cksum big | cmp - sum");
    let down = format!("rm big; plimsoll run -n -o big -- sh -c '{make}'; cksum big | cmp - sum");
    for (way, commands) in [("to a job", up), ("from a job", down)] {
        let (began, process) = (Instant::now(), script(&cluster, &commands));
        while process.status().is_none() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        process.wait().await.code(0);
        println!("{bytes} bytes {way} in {:.0?}", began.elapsed());
    }
    let log = cluster.log("distributor");
    assert!(!log.contains("no answer from JetStream"), "{log}");
    for part in ["n1", "distributor"] {
        let peak = status_of(cluster.process(part).pid(), "VmHWM:").unwrap();
        println!("{part} peaked at {} MiB", peak >> 10);
        assert!(peak < 200 << 10, "{part} peaked at {peak} KiB");
    }
}
