use proptest::{prelude::*, test_runner::RngSeed};

use super::{each::Array, source::Source, *};
use crate::jobs::input;

fn each_line<'a>(flags: &'a JobFlags, words: &[String], text: &str) -> anyhow::Result<List<'a>> {
    let mut lines = Source::list("line", "", input::lines(text));
    lines.file = Some("list".into());
    sweep::over(flags, words, vec![lines])
}

fn outcome(jobs: anyhow::Result<List>) -> String {
    match jobs {
        Ok(jobs) => json!(jobs.iter().map(|j| j.command).collect::<Vec<_>>()).to_string(),
        Err(error) => format!("{error:#}"),
    }
}

fn lines(words: &[&str], text: &str) -> String {
    let words: Vec<_> = words.iter().map(|word| word.to_string()).collect();
    outcome(each_line(&JobFlags::default(), &words, text))
}

#[test]
fn a_line_stays_inside_one_argument() {
    assert_eq!(lines(&["cp", "{}.in"], "a; {}"), r#"[["cp","a; {}.in"]]"#);
    assert_eq!(
        lines(&["gzip"], "a b\n\nc"),
        r#"[["gzip","a b"],["gzip","c"]]"#
    );
    assert!(lines(&["sh", "-c", "cat \"$1\"", "sh", "{}"], "$(id)").starts_with("[["));
    let refused = lines(&["env", "/bin/bash", "-ec", "cat {}"], "a\n$(id)");
    assert!(refused.starts_with("list: line 2: the shell"), "{refused}");
}

#[test]
fn a_workers_code_keeps_its_braces_and_a_place_for_the_line_is_refused() {
    let mut flags = JobFlags::default();
    flags.warm = true;
    let jobs = |word: &str| each_line(&flags, &["sh".into(), "-c".into(), word.into()], "$(id)");
    for code in [
        "worker",
        "seen = {}",
        "jq '. // {}'",
        "f({})",
        "--options={ }",
    ] {
        let job = jobs(code).unwrap().iter().next().unwrap();
        assert_eq!(job.command, Command::argv(["sh", "-c", code]));
        assert_eq!(job.stdin.0, b"$(id)");
    }
    for place in ["{}", "data/{}.csv", "--seed={}"] {
        assert!(
            outcome(jobs(place)).contains("a worker of its own"),
            "{place}"
        );
    }
}

#[test]
fn json_comes_as_lines_or_as_an_array_and_a_mistake_names_its_line() {
    let read = |text: &str| outcome(file(&JobFlags::default(), text.into()));
    let (a, b) = (r#"{"command": "a", "id": "x"}"#, "{\n\"command\": [\"b\"]}");
    assert_eq!(read(&format!("{a}\n\n{b}")), r#"["a",["b"]]"#);
    assert_eq!(read(&format!("\n[{a},\n{b}\n]\n")), r#"["a",["b"]]"#);
    for (text, start) in [
        (format!("{b}\n{{\"comand\": 1}}"), "line 3: `comand`"),
        (
            format!("[\n{b},\n7]"),
            "line 4: a job must be a JSON object",
        ),
        (
            format!("{a}\n{{\"command\"\n{b}"),
            "line 2: the job that starts",
        ),
        (format!("{a}\n{a}"), "line 2: line 1 has the id x too"),
        (format!("[{a}"), "not a valid JSON array"),
    ] {
        assert!(read(&text).starts_with(start), "{}", read(&text));
    }
}

#[test]
fn a_jobs_own_fields_are_laid_over_the_flags() {
    let mut job = json!({"retries": 2, "kind": "k", "env": {"A": "1", "B": "1"}});
    lay_over(&mut job, json!({"retries": 0, "env": {"B": "2"}}), true);
    let expected = json!({"retries": 0, "kind": "k", "env": {"A": "1", "B": "2"}});
    assert_eq!(job, expected);
}

#[test]
fn arrays_are_written_as_in_slurm() {
    assert_eq!(
        "1,3-4,10-30:10".parse::<Array>().unwrap().0,
        [1, 3, 4, 10, 20, 30]
    );
    for bad in [
        "",
        "5-1",
        "1-5:0",
        "-1",
        "1..5",
        "0-1000000",
        "0-18446744073709551615",
    ] {
        assert!(bad.parse::<Array>().is_err(), "{bad}");
    }
}

/// The jobs that a reader finds in a file with these bytes.
fn jobs_in<'a>(bytes: &[u8], read: impl Fn(&str) -> anyhow::Result<List<'a>>) -> String {
    outcome(input::decode(bytes).and_then(|text| read(&text)))
}

prop_compose! {
    /// A way in which editors save lines.
    fn saving()(
        mark in "\u{feff}?",
        ending in "\n|\r\n|\r",
        blanks in 0..3_usize,
        last: bool,
    ) -> (String, String, bool) {
        (mark, ending.repeat(1 + blanks), last)
    }
}

fn save(lines: &[String], (mark, ending, last): &(String, String, bool)) -> Vec<u8> {
    format!(
        "{mark}{}{}",
        lines.join(ending),
        if *last { ending } else { "" }
    )
    .into()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_reader_gives_each_line_back_however_it_was_saved(
        items in prop::collection::vec(" ?[a-zé$'\"{][ -~é画]{0,12}", 1..6),
        saving in saving(),
    ) {
        let flags = JobFlags::default();
        let each = jobs_in(&save(&items, &saving), |text| each_line(&flags, &["x".into()], text));
        let expected: Vec<_> = items.iter().map(|item| ["x", item]).collect();
        prop_assert_eq!(each, json!(expected).to_string());

        let expected = json!(items).to_string();
        prop_assert_eq!(&jobs_in(&save(&items, &saving), |text| commands(&flags, None, text, Ending::Line)), &expected);
        let jobs: Vec<_> = items.iter().map(|item| json!({"command": item})).collect();
        let one_a_line: Vec<_> = jobs.iter().map(Value::to_string).collect();
        let array = format!("{:#}", json!(jobs)).lines().map(String::from).collect();
        for lines in [one_a_line, array] {
            prop_assert_eq!(&jobs_in(&save(&lines, &saving), |text| file(&flags, text.into())), &expected);
        }
    }

    #[test]
    fn a_damaged_file_is_read_or_its_mistake_is_placed(at: prop::sample::Index, byte: u8, in_array: bool) {
        let job = r#"{"command": ["é", "b"], "env": {"A": "1"}}"#;
        let mut bytes = match in_array {
            true => format!("[\n{job},\n{job}\n]"),
            false => format!("{job}\n{job}\n"),
        }.into_bytes();
        *at.get_mut(&mut bytes) = byte;
        let read = jobs_in(&bytes, |text| file(&JobFlags::default(), text.into()));
        prop_assert!(read.starts_with("[[") || read.contains("line "), "{}", read);
    }
}
