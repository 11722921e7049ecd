use serde_json::{Value, json};

use super::*;

const GIB: f64 = (1u64 << 30) as f64;

/// Each job's kind, seconds, CPUs and bytes.
#[track_caller]
fn check(file: impl AsRef<[u8]>, expected: &[(&str, f64, f64, f64)]) {
    let jobs = Workload::parse(file.as_ref()).unwrap().jobs;
    let jobs = jobs.iter();
    let jobs = jobs.map(|job| (&*job.kind, job.seconds, job.cpus, job.peak_memory));
    assert_eq!(jobs.collect::<Vec<_>>(), expected);
}

#[track_caller]
fn refused(file: &str, expected: &str) {
    let message = Workload::parse(file.as_bytes()).unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn reads_a_trace_with_any_separator_raw_or_with_units() {
    let expected = [("A:SORT", 3723.5, 2.5, 1.5 * GIB), ("B", 0.25, 0.0, 0.0)];
    let units = "task_id\tname\tduration\trealtime\t%cpu\tpeak_rss\n\
                 1\tA:SORT (x (1))\t2h\t1h 2m 3.5s\t250.0%\t1.5 GB\n\
                 2\tB\t1s\t250ms\t0.0%\t0\n";
    let raw = "process;peak_rss;%cpu;realtime\nA:SORT;1610612736;250.0;3723500\nB;0;0;250";
    for file in [units, raw] {
        check(file, &expected);
        check(file.replace(['\t', ';'], ","), &expected);
        check(file.replace('.', ","), &expected);
        let saved = format!("\u{feff}Run 7\n\n{file}\n\n").replace('\n', "\r\n");
        check(&saved, &expected);
        let wide = saved.encode_utf16().flat_map(u16::to_le_bytes);
        check(wide.collect::<Vec<_>>(), &expected);
    }
}

#[test]
fn a_tag_may_contain_the_separator() {
    let file = "tag,name,realtime,%cpu,peak_rss\n[a, b],CAT ([a, b]),2s,100%,1 KB\n";
    check(file, &[("CAT", 2.0, 1.0, 1024.0)]);
}

#[test]
fn a_missing_measurement_is_its_kinds_mean_and_no_job_takes_no_time() {
    let file = "name,realtime,%cpu,peak_rss\nA,0,100,10\nB,0,400,90\nA,0,200,30\nA,500,-,-\n";
    let workload = Workload::parse(file.as_bytes()).unwrap();
    let (first, last) = (&workload.jobs[0], &workload.jobs[3]);
    assert_eq!((last.cpus, last.peak_memory), (1.5, 20.0));
    assert_eq!((first.seconds, workload.filled_in), (0.1, 1));
}

#[test]
fn a_bad_trace_is_refused_with_its_cause() {
    refused("name\trealtime\nA\t1s\n", "no column `%cpu`, no `peak_rss`");
    refused("\n", "no jobs");
    let with = |rows: &str| format!("name;realtime;%cpu;peak_rss\n{rows}");
    refused(&with(""), "no jobs");
    refused(&with("A;1s;-;1"), "a value for `%cpu`");
    refused(
        &with("A;1s;1;1\nA;soon;1;1"),
        "line 3: `realtime` is \"soon\"",
    );
    refused(&with("A;1,234;1;1"), "line 2: `realtime` is \"1,234\"");
    refused(&with("A;1s;1;-5"), "line 2: the job has a negative");
    refused(&with(";1s;1;1"), "line 2: it names no process");
    refused(&with("A;1s;1"), "line 2: it has 3 fields");
    refused(&with("A;1;5s;1;1"), "line 2: it has 5 fields");
}

fn workflow(tasks: &[(&str, &[&str])]) -> String {
    let specified =
        |(id, parents): &(&str, &[&str])| json!({"id": id, "name": id, "parents": parents});
    let executed = |(id, _): &(&str, _)| json!({"id": id, "runtimeInSeconds": 3, "avgCPU": 50, "memoryInBytes": 7});
    let specified: Value = tasks.iter().map(specified).collect();
    let executed: Value = tasks.iter().rev().map(executed).collect();
    json!({"workflow": {"specification": {"tasks": specified}, "execution": {"tasks": executed}}})
        .to_string()
}

#[test]
fn reads_a_workflow_with_its_parents() {
    let file = workflow(&[("cat_ID002", &["bowtie2"]), ("bowtie2", &[])]);
    check(&file, &[("cat", 3.0, 0.5, 7.0), ("bowtie2", 3.0, 0.5, 7.0)]);
    let jobs = Workload::parse(file.as_bytes()).unwrap().jobs;
    assert_eq!(jobs[0].parents, [1]);
}

#[test]
fn a_bad_workflow_is_refused_with_its_cause() {
    refused(&workflow(&[("a", &["b"])]), "unknown parent \"b\"");
    refused(&workflow(&[("a", &["b"]), ("b", &["a"])]), "cycle");
    refused(&workflow(&[("a", &[]), ("a", &[])]), "listed twice");
    let unmeasured = workflow(&[("a", &[])]).replace("memoryInBytes", "other");
    refused(&unmeasured, "`memoryInBytes`");
    refused(r#"{"workflow": {"tasks": []}}"#, "`specification`");
}
