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

#[track_caller]
fn remarks(file: &str, expected: &[&str]) {
    let remarks = Workload::parse(file.as_bytes()).unwrap().remarks;
    let remarks: Vec<_> = remarks.iter().map(ToString::to_string).collect();
    assert_eq!(remarks, expected);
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
        check(file.replace("peak_rss", "Peak Rss"), &expected);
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
    let file = "name,realtime,%cpu,peak_rss\nA,0,100,10\nB,0,400,90\nA,0,200,30\nA,500,-,n/a\n";
    let workload = Workload::parse(file.as_bytes()).unwrap();
    let (first, last) = (&workload.jobs[0], &workload.jobs[3]);
    assert_eq!((last.cpus, last.peak_memory), (1.5, 20.0));
    assert_eq!((first.seconds, workload.filled_in), (0.1, 1));
}

#[test]
fn another_column_stands_in_for_one_that_is_absent_or_empty() {
    let absent = "name,duration,cpus,rss\nA,2s,4,1 KB\n";
    let empty = "name,realtime,duration,%cpu,cpus,peak_rss,rss\nA,-,2s,-,4,-,1 KB\n";
    for file in [absent, empty] {
        check(file, &[("A", 2.0, 4.0, 1024.0)]);
        let expected = [
            "no job has `realtime`, so `duration` stands in for it",
            "no job has `%cpu`, so `cpus` stands in for it",
            "no job has `peak_rss`, so `rss` stands in for it",
        ];
        remarks(file, &expected);
    }
    remarks("name,realtime,%cpu,rss,peak_rss\nA,2s,1,junk,7\n", &[]);
}

#[test]
fn a_trace_of_times_alone_is_replayed() {
    for file in ["name,realtime\nA,2s", "name,realtime,%cpu,rss\nA,2s,-,-"] {
        check(file, &[("A", 2.0, 1.0, 0.0)]);
        let expected = [
            "no job has `%cpu`, so each uses one CPU",
            "no job has `peak_rss`, so memory plays no part",
        ];
        remarks(file, &expected);
    }
}

#[test]
fn a_script_may_have_lines_separators_and_quotes_in_any_column() {
    let expected = [("A", 2.0, 1.0, 1024.0), ("B", 3.0, 0.5, 7.0)];
    let rows = [
        ["name", "realtime", "%cpu", "peak_rss", "workdir"],
        ["A (x)", "2s", "100%", "1 KB", "/w/a"],
        ["B", "3s", "50%", "7", "/w/b"],
    ];
    let raw = "\n  echo \"a\n\" | cut -d, -f2,a,b,c,d; x;y;z;u;v;\"\n\n\ttotal\t\tb\t\t\t\t\tc\n  ";
    let quoted = format!("\"{}\"", raw.replace('"', "\"\""));
    for script in [raw, &quoted, "a\tb;c,d", "-"] {
        for separator in ["\t", ";", ","] {
            for place in 0..=rows[0].len() {
                let lines = rows.iter().zip(["script", script, script]);
                let lines = lines.map(|(row, text)| {
                    let mut row = row.to_vec();
                    row.insert(place, text);
                    row.join(separator) + "\n"
                });
                let file: String = lines.collect();
                println!("{file}");
                check(&file, &expected);
                remarks(&file, &[]);
            }
        }
    }
}

#[test]
fn a_status_tells_a_row_from_a_line_of_numbers_in_a_script() {
    let file = "name,status,realtime,script\nA,COMPLETED,1s,\ncut -f 1,2,3,4,5\n\nB,CACHED,2s,x\n";
    check(file, &[("A", 1.0, 1.0, 0.0), ("B", 2.0, 1.0, 0.0)]);
}

#[test]
fn a_bad_row_among_scripts_is_refused_and_not_taken_for_one() {
    let last = "name;realtime;%cpu;script\nA;1s;1;a\nb\nB;soon;1;a\nb\n";
    refused(last, "line 4: `realtime` is \"soon\"");
    let cut = "name;script;realtime;%cpu\nA;a\nb;1s;1\nB;a\nb\n";
    refused(cut, "line 4: it has 2 fields");
    let between = "name;script;realtime;env\nA;a\nb;1s;X=1\nY=2\n";
    refused(between, "`realtime` lies between");
}

#[test]
fn a_summary_is_no_job_but_a_process_may_have_its_name() {
    let expected = [("A", 1.0, 1.0, 1.0), ("SUM", 2.0, 1.0, 1.0)];
    let jobs = "name;status;realtime;%cpu;peak_rss\nA;COMPLETED;1s;100;1\nSUM;COMPLETED;2s;100;1\n";
    for (row, label) in [
        ("Total;;3s;200;2", "Total"),
        ("TOTALS:;;3.000,0", "TOTALS:"),
        (";Grand total;3s;;", "Grand total"),
        ("Average;-;1.5s;100;1", "Average"),
    ] {
        let file = format!("{jobs};;;;\n{row}\n");
        check(&file, &expected);
        remarks(
            &file,
            &[&format!("line 5, {label:?}, is a summary and no job")],
        );
    }
    let scripts = "name;realtime;script\nA;1s;a\nb\nTotal;1s;\n";
    check(scripts, &[("A", 1.0, 1.0, 0.0)]);
    let scripts = "name;script;realtime\nA;a\nb;1s\n\nTotal;;1s\n";
    check(scripts, &[("A", 1.0, 1.0, 0.0)]);
}

#[test]
fn a_bad_trace_is_refused_with_its_cause() {
    refused("name\t%cpu\nA\t1\n", "no column `realtime`");
    refused("a,b\n1,2\n", "no column `process` or `name`, no `realtime`");
    refused("\n", "no jobs");
    let with = |rows: &str| format!("name;realtime;%cpu;peak_rss\n{rows}");
    refused(&with(""), "no jobs");
    refused(&with("A;-;1;1"), "a value for `realtime`");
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
fn a_workflow_without_memory_or_cpu_use_is_replayed() {
    let file = workflow(&[("a", &[])]).replace("memoryInBytes", "other");
    check(&file, &[("a", 3.0, 0.5, 0.0)]);
    let no_memory = "no job has `memoryInBytes`, so memory plays no part";
    remarks(&file, &[no_memory]);
    let cores = "no job has `avgCPU`, so `coreCount` stands in for it";
    remarks(&file.replace("avgCPU", "coreCount"), &[cores, no_memory]);
    check(file.replace("avgCPU", "more"), &[("a", 3.0, 1.0, 0.0)]);
}

#[test]
fn a_json_error_is_told_once() {
    let error = Workload::parse(b"{").unwrap_err();
    assert!(error.to_string().contains("line 1"), "{error}");
    assert!(std::error::Error::source(&error).is_none());
}

#[test]
fn a_bad_workflow_is_refused_with_its_cause() {
    refused(&workflow(&[("a", &["b"])]), "unknown parent \"b\"");
    refused(&workflow(&[("a", &["b"]), ("b", &["a"])]), "cycle");
    refused(&workflow(&[("a", &[]), ("a", &[])]), "listed twice");
    let unmeasured = workflow(&[("a", &[])]).replace("runtimeInSeconds", "other");
    refused(&unmeasured, "`runtimeInSeconds`");
    refused(r#"{"workflow": {"tasks": []}}"#, "`specification`");
}
