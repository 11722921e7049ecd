//! Sweeps, from the command line and its files to the jobs.

use std::fs;

use clap::Parser;
use serde_json::{Value, json};

use super::{JobFlags, Sources, file, sweep};

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Line {
    #[arg(long)]
    file: bool,
    #[arg(long)]
    commands: bool,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    flags: JobFlags,
    words: Vec<String>,
}

struct Made {
    jobs: Vec<Value>,
    remarks: String,
}

impl Made {
    fn commands(&self) -> Value {
        self.jobs.iter().map(|job| job["command"].clone()).collect()
    }
}

/// `FILE` in the line, and in what comes back, is a file with these bytes.
fn make(line: &str, bytes: impl AsRef<[u8]>) -> Result<Made, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let path = file.path().to_str().unwrap();
    let words = shlex::split(&line.replace("FILE", path)).unwrap();
    let line = Line::try_parse_from(words).map_err(|error| error.to_string())?;
    let jobs = sweep(&line.flags, &line.words, &line.sources);
    let jobs = jobs.map_err(|error| format!("{error:#}").replace(path, "FILE"))?;
    Ok(Made {
        jobs: jobs.iter().map(|job| json!(job)).collect(),
        remarks: jobs.remarks.join("\n").replace(path, "FILE"),
    })
}

#[track_caller]
fn refused(line: &str, bytes: impl AsRef<[u8]>, why: &str) {
    let error = make(line, bytes)
        .err()
        .unwrap_or_else(|| panic!("{line} is taken"));
    assert!(error.contains(why), "{line}: {error}");
}

#[test]
fn sources_of_every_sort_make_their_product_in_the_order_of_the_command_line() {
    let line = "--array 1-2 --each-row FILE --each c=x,y -- p {#}:{}{a}{b}{c}";
    let words = "1:1ABx 2:1ABy 3:1CDx 4:1CDy 5:2ABx 6:2ABy 7:2CDx 8:2CDy".split(' ');
    let expected = json!(Vec::from_iter(words.map(|word| ["p", word])));
    assert_eq!(make(line, "a,b\nA,B\nC,D").unwrap().commands(), expected);
    let made = make("--each c=x,y --each-line FILE -- p {c}", "1\n2").unwrap();
    let expected = json!([
        ["p", "x", "1"],
        ["p", "x", "2"],
        ["p", "y", "1"],
        ["p", "y", "2"]
    ]);
    assert_eq!(made.commands(), expected);
    refused(
        "--array 1-500001 --each c=x,y -- p {}{c}",
        "",
        "500001 × 2 values",
    );
}

#[test]
fn the_flags_are_filled_too_and_a_dry_run_gives_the_same_jobs_again() {
    let line = "--each-row FILE --id j-{s} --work {s} --after a-{s} --kind k{s} --size {n} --cpus {n} \
                --memory {n}KiB --disk {n} --gpus {n} --priority {n} --timeout {t} --batch b{s} \
                --after-batch c{s} --requires site={s} --checkpoint {s}.ck -e O={s}.x --stdin {s}! \
                -o {s}.out -i in={f} --meta '{\"s\": \"{s}\"}' -- p";
    let made = make(line, "key,s,n,t,f,private\nK,A,2,,/dev/null,x").unwrap();
    let expected = json!({
        "command": ["p"], "id": "j-A", "work": "A", "after": ["a-A"], "kind": "kA", "size": 2.0,
        "needs": {"cpus": 2.0, "memory": 2048, "disk": 2}, "resources": {"gpu": 2}, "priority": 2,
        "batch": "bA", "after_batch": "cA", "requires": {"site": "A"}, "checkpoint": "A.ck",
        "env": {"O": "A.x"}, "stdin": "A!", "outputs": ["A.out"], "inputs": {"in": "file:/dev/null"},
        "meta": {"s": "{s}", "values": {"key": "K", "s": "A", "n": "2", "t": "", "f": "/dev/null"}},
    });
    assert_eq!(made.jobs, std::slice::from_ref(&expected));
    let again = file(&JobFlags::default(), expected.to_string()).unwrap();
    assert_eq!(json!(again.iter().next()), expected);
    refused(
        "--each n=1,x --size {n} p",
        "",
        "n=x: --size cannot be \"x\"",
    );
}

#[test]
fn without_a_name_only_the_first_releases_places_are_filled() {
    let line = "--each-line FILE --kind {} --stdin {} -e A={} -e B={}b -- p ${} {.} {#} {a}";
    let made = make(line, "a.b").unwrap();
    let expected = json!({
        "command": ["p", "$a.b", "{.}", "{#}", "{a}"], "kind": "{}", "stdin": "{}",
        "env": {"A": "a.b", "B": "{}b"},
    });
    assert_eq!(made.jobs, [expected]);
    assert!(
        made.remarks
            .ends_with("--each f=@FILE, and write {f} and {f.}")
    );
}

#[test]
fn a_source_that_fills_nothing_is_refused_with_the_likely_cause() {
    for (line, why) in [
        (
            "--each seed=1 -- p {sead}",
            "--each seed fills nothing: is {sead} meant to be {seed}?",
        ),
        (
            "--each a=1 --each b=2 -- p {a} {#}",
            "write {b} in the command",
        ),
        ("--each a=1 -- sh -c 'p ${a}'", "after a `$`"),
        ("--each a=1 --array 1-2 -- p {a}", "--array fills nothing"),
        (
            "--each-row FILE -- p {smaple/}",
            "is {smaple/} meant to be {sample}?",
        ),
        (
            "--each-row FILE -- p {reads} {Sample}",
            "is {Sample} meant to be {sample}?",
        ),
        ("--each-row FILE -- p", "names ({sample}, {reads})"),
        (
            "--each-row FILE --each reads=1 -- p {reads}",
            "both FILE and --each reads fill {reads}",
        ),
        ("--each a=@/dev/null -- p {a}", "has no values"),
        ("--each a= -- p {a}", "has no values"),
        ("--each a,b -- p", "write NAME=A,B,C"),
        (
            "--each a=@- --each-row - -- p {a}",
            "only one source can be stdin",
        ),
    ] {
        refused(line, "Run 7\nsample;reads\nA;1", why);
    }
    for (place, remark) in [
        ("{smaple}", "is {smaple} meant to be {sample}?"),
        ("--lane={lane}", "{lane} stays as it is"),
    ] {
        let made = make(
            &format!("--each-row FILE -- p {{reads}} {place}"),
            "sample,reads\nA,1",
        );
        assert!(made.unwrap().remarks.contains(remark), "{place}");
    }
}

#[test]
fn a_value_is_one_argument_and_never_code() {
    let odd = ["a b", "$(id)", "'\"", "{f}", "x\ny\r\n", " ", "\u{feff}"];
    let made = make(
        "--null --each f=@FILE -- sh -c 'p \"$1\"' sh {f}",
        odd.join("\0"),
    )
    .unwrap();
    assert_eq!(
        made.commands(),
        json!(odd.map(|f| ["sh", "-c", "p \"$1\"", "sh", f]))
    );
    for shell in ["sh -c", "env bash -ec", "bash -c -o pipefail"] {
        refused(
            &format!("--each f=@FILE -- {shell} 'p \"{{f}}\"'"),
            "a\n$(id)",
            "line 2: the shell",
        );
    }
    refused("--each f=@FILE -- sh -c 'p {f}'", "a b", "would split");
    let made = make("--each f=@FILE -- sh -c 'p \"{f/}\"'", "$(id)/a b").unwrap();
    assert_eq!(made.commands(), json!([["sh", "-c", "p \"a b\""]]));
    refused("--each f=@FILE -- p {f}", "a\0b\0", "give --null");
    refused(
        "--null --each f=@FILE -- p {f}",
        "a\nb\n",
        "leave out --null",
    );
    refused(
        "--null --each f=@FILE -- p {f}",
        b"a\0\xff",
        "item 2 is not UTF-8",
    );
}

#[test]
fn a_worker_gets_the_values_as_stdin_and_keeps_its_code() {
    let made = make(
        "--warm --each a=1 --each b=2 --stdin '[{a},{b}]' -- w 'f({a})'",
        "",
    )
    .unwrap();
    assert_eq!(made.commands(), json!([["w", "f({a})"]]));
    assert_eq!(made.jobs[0]["stdin"], "[1,2]");
    assert_eq!(
        make("--warm --each a=x -- w", "").unwrap().jobs[0]["stdin"],
        "x"
    );
    refused(
        "--warm --each a=1 --each b=2 -- w",
        "",
        "write {a} in --stdin",
    );
    refused(
        "--warm --each a=1 -- w --seed={a}",
        "",
        "a worker of its own",
    );
    refused(
        "--warm --each a=1 -e A=x{a} -- w",
        "",
        "a worker of its own",
    );
}

const ROWS: &str = "--each-row FILE -- p {sample} '{read file}'";

#[test]
fn however_a_table_is_saved_it_gives_the_same_jobs() {
    let clean = make(ROWS, "sample,read file,n\nA,\"a,;\n\"\"é\",1\nB,b,2\n").unwrap();
    assert_eq!(
        clean.commands(),
        json!([["p", "A", "a,;\n\"é"], ["p", "B", "b"]])
    );
    let saved = [
        "\u{feff}sample;read file;n\r\nA;Q;1,5\r\nB;b;2",
        "sample\tread file\tn\nA\tQ\t1\nB\tb\t2\n",
        "sep=;\nsample;read file\nA;Q\nB;b",
        "\n;;;\nsample;read file;;\n;;;\nA;Q;;\n\n ; ;\nB;b;;;;\n;;;\n",
        " sample , read file\n A ,Q\nB, b",
        "\"sample\",\"read file\",n,n\n\"A\",Q,,\n\"B\",\"b\",,",
        ",sample,read file\n0,A,Q\n1,B,b",
        "sample,read file\nA,Q\n\u{feff}sample,read file\nB,b",
        "Samples, May; lane 2\n\nsample;read file\nA;Q\nB;b",
        "sample,,\nby,Kim,2027\nsample,read file,n\nA,Q,1\nB,b,2",
    ];
    for (at, text) in saved.iter().enumerate() {
        let text = text.replace('Q', "\"a,;\n\"\"é\"");
        let wide = format!(
            "\u{feff}{}",
            text.replace("\r\n", "\n").replace('\n', "\r\n")
        );
        let wide: Vec<_> = wide.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for made in [make(ROWS, &text), make(ROWS, wide)].map(Result::unwrap) {
            assert_eq!(made.jobs, clean.jobs, "{text}");
            let title = "FILE: line 3 is the header, and what is above it is left out";
            assert_eq!(made.remarks, if at < 8 { "" } else { title }, "{text}");
        }
    }
}

#[test]
fn a_table_that_is_ambiguous_is_refused_with_its_line() {
    let header = "sample,read file\n";
    for (rows, why) in [
        (
            "A,\"a\nb\"\n\n\nB\n",
            "FILE: line 6 has 1 cell, and the header on line 1 has 2",
        ),
        ("A,0,5\n", "line 2 has 3 cells"),
        (
            "A,a\nB,\"b\nC,c\n",
            "line 3 opens a quote that is never closed",
        ),
        ("A, \"a\"\n", "line 2 has a space before a quote"),
        ("", "FILE has no values"),
    ] {
        refused(ROWS, format!("{header}{rows}"), why);
    }
    refused(
        ROWS,
        "sample,read file,sample\n1,2,3",
        "two columns for {sample}",
    );
    refused(ROWS, b"sample,read file\nA,caf\xe9", "line 2 is not UTF-8");
    refused(ROWS, b"PK\x03\x04\x14\0", "save the sheet as CSV");
    refused(
        "--each-row FILE -- p {1} {2}",
        "a,1\nb,2",
        "not by their positions",
    );
    refused(ROWS, " \n", "the table is empty");
}

#[test]
fn a_cell_that_is_seldom_meant_is_kept_and_gets_a_remark() {
    for (rows, last, remark) in [
        (
            "A;1\nB;0,5",
            ["B", "0,5"],
            "line 3 has 0,5, which keeps its comma",
        ),
        (
            "A;1\nB;b ",
            ["B", "b "],
            "\"read file\" on line 3 starts or ends with white space",
        ),
        ("A;\nB;", ["B", ""], "\"read file\" on line 2 is empty"),
        ("A;1\nTotal;1", ["Total", "1"], "line 3 looks like a total"),
    ] {
        let made = make(ROWS, format!("sample;read file\n{rows}")).unwrap();
        assert_eq!(made.commands()[1], json!(["p", last[0], last[1]]));
        assert!(made.remarks.contains(remark), "{}", made.remarks);
    }
    let made = make(
        "--decimal-comma --each-row FILE p {x}",
        "x\n0,5\n-1.234,5\na,b\n1.5",
    )
    .unwrap();
    let expected = ["0.5", "-1234.5", "a,b", "1.5"].map(|x| ["p", x]);
    assert_eq!((made.commands(), &*made.remarks), (json!(expected), ""));
}
