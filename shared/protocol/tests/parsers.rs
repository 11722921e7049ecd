//! Whatever reads users' text: ids, units, jobs and output.

use std::time::Duration;

use plimsoll_protocol::{
    Command, Data, JobId, JobSpec, NodeName, Output, Seconds, Size, Timestamp, api::State,
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

fn through_json<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

fn read<T: DeserializeOwned>(value: Value) -> Option<T> {
    serde_json::from_value(value).ok()
}

#[test]
fn durations_are_read_as_people_write_them() {
    let millis = |value| read::<Seconds>(value).map(|s| s.0.as_millis());
    for text in [
        json!(90),
        json!(90.0),
        json!("90"),
        json!(" 90s "),
        json!("1m 30s"),
        json!("1.5m"),
    ] {
        assert_eq!(millis(text.clone()), Some(90_000), "{text}");
    }
    for bad in [
        json!(-1),
        json!(""),
        json!("NaN"),
        json!("inf"),
        json!(1e30),
        json!("1,5"),
        json!("01:30"),
        json!(true),
    ] {
        assert_eq!(millis(bad.clone()), None, "{bad}");
    }
}

#[test]
fn sizes_are_read_as_people_write_them() {
    for (text, bytes) in [
        (json!(7), 7),
        (json!(1e3), 1000),
        (json!("512MiB"), 512 << 20),
        (json!("2 gb"), 2_000_000_000),
        (json!("1.5KiB"), 1536),
    ] {
        assert_eq!(read(text.clone()), Some(Size(bytes)), "{text}");
    }
    for bad in [
        json!(-1),
        json!("-1KB"),
        json!(""),
        json!("MiB"),
        json!("1,5GB"),
        json!("2 lots"),
        json!("99999999999TB"),
        json!(1e30),
    ] {
        assert_eq!(read::<Size>(bad.clone()), None, "{bad}");
    }
}

#[test]
fn a_bad_job_names_its_field() {
    for (field, value) in [
        ("command", json!([])),
        ("command", json!(["a\u{0}"])),
        ("id", json!("j7")),
        ("id", json!("a.b")),
        ("kind", json!("")),
        ("size", json!(-1)),
        ("needs", json!({"gpus": 1})),
        ("needs", json!([1, 2, 3])),
        ("work", json!("")),
        ("env", json!({"A=B": "c"})),
        ("cwd", json!("relative")),
        ("stdin", json!({"base64": "!"})),
        ("timeout", json!(0)),
        ("retries", json!(-1)),
        ("priority", json!(0.5)),
        ("batch", json!("b".repeat(201))),
        ("after", json!(["*"])),
        ("after", json!(["me"])),
        ("after", json!(vec!["a"; 10_001])),
        ("after_batch", json!("")),
        ("meta", json!("m".repeat(1024))),
        ("comand", json!("true")),
    ] {
        let mut job = json!({"command": "true", "id": "me"});
        job[field] = value;
        let error = JobSpec::parse(job.to_string().as_bytes())
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(&format!("`{field}")), "{field}: {error}");
    }
}

#[test]
fn a_job_may_come_from_a_data_frame() {
    let exported =
        br#"{"command": "a", "retries": 2.0, "priority": null, "env": null, "id": null}"#;
    assert_eq!(
        JobSpec::parse(exported),
        JobSpec::parse(br#"{"command": "a", "retries": 2}"#)
    );
    assert_eq!(JobSpec::parse(exported).unwrap().retries, 2);
}

#[test]
fn a_digest_follows_the_work_and_not_its_limits() {
    let digest = |job: Value| read::<JobSpec>(job).unwrap().digest();
    let plain = digest(json!({"command": ["a", "b"]}));
    assert_eq!(
        plain,
        digest(json!({"command": ["a", "b"], "id": "x", "timeout": 5, "retries": 1}))
    );
    assert_ne!(plain, digest(json!({"command": ["ab"]})));
    assert_ne!(
        plain,
        digest(json!({"command": ["a", "b"], "env": {"N": "1"}}))
    );
    assert_ne!(plain, digest(json!({"command": ["a", "b"], "stdin": "x"})));
    let with_input = |object| digest(json!({"command": "a", "inputs": {"in": object}}));
    assert_ne!(with_input("x"), with_input("y"));

    let name = JobSpec::new(Command::argv(["a", "b"])).work_name();
    assert_eq!(plain, digest(json!({"command": "mended", "work": name})));
    // Stored events contain digests.
    assert_eq!(
        format!("{name} {plain:016x}"),
        "01bde62d6a981d2c 61ab16edd6dc859f"
    );
}

#[test]
fn a_summary_quotes_as_a_shell_would() {
    assert_eq!(
        Command::argv(["gzip", "it's é", ""]).summary(),
        r"gzip 'it'\''s é' ''"
    );
    assert_eq!(Command::shell("a | b").summary(), "a | b");
}

#[test]
fn a_state_is_spelled_the_same_everywhere() {
    for word in [
        "queued",
        "running",
        "succeeded",
        "failed",
        "cancelled",
        "timed_out",
    ] {
        let state: State = word.parse().unwrap();
        assert_eq!(
            (state.to_string(), json!(state)),
            (word.into(), json!(word))
        );
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = prop_oneof![".{0,12}", "[0-9.]{1,6}(s|m|h|KiB|GB)?", "/?[a-z]{1,5}"];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (-3..100).prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text.prop_map(Value::from),
    ];
    leaf.prop_recursive(2, 8, 3, |inner| {
        let fields = prop::collection::vec(("cpus|memory|base64|.{0,3}", inner.clone()), 0..3);
        prop_oneof![
            prop::collection::vec(inner, 0..3).prop_map(Value::from),
            fields.prop_map(Value::from_iter),
        ]
    })
}

const FIELD: &str = "command|id|kind|size|needs|requires|priority|env|cwd|stdin|timeout|deadline|retries|max_losses|exclusive|batch|after|after_batch|meta";

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn an_id_is_always_one_token_of_a_subject(text in "[ -~é]{0,4}|[a-z_-]{60,70}") {
        let token = !text.is_empty() && text.len() <= 64
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
        prop_assert_eq!(text.parse::<JobId>().is_ok(), token);
        prop_assert!(NodeName::from_host_name(&text).as_str().parse::<NodeName>().is_ok());
    }

    #[test]
    fn only_the_id_of_a_sequence_has_one(seq in 1..=u64::MAX, text in "j[0-9a-]{0,22}") {
        prop_assert_eq!(JobId::from_seq(seq).seq(), Some(seq));
        let id: JobId = text.parse().unwrap();
        prop_assert!(id.seq().is_none_or(|seq| JobId::from_seq(seq) == id));
    }

    #[test]
    fn units_survive_json(millis in 0..1_u64 << 32, bytes: u64, time in 0..1_u64 << 47) {
        let seconds = Seconds(Duration::from_millis(millis));
        prop_assert_eq!(through_json(&seconds), seconds);
        prop_assert_eq!(seconds.to_string().parse(), Ok(seconds));
        prop_assert_eq!(through_json(&Size(bytes)), Size(bytes));
        let time = Timestamp::from_unix_millis(time);
        prop_assert_eq!(through_json(&time), time);
    }

    #[test]
    fn a_unit_is_read_or_refused_by_name(text in "[0-9.eé+ -]{0,24}[a-zA-Z]{0,3}") {
        let errors = [text.parse::<Seconds>().err(), text.parse::<Size>().err(), text.parse::<Timestamp>().err()];
        prop_assert!(errors.into_iter().flatten().all(|error| error.to_string().contains(&text)));
    }

    #[test]
    fn any_bytes_survive_json(data in prop_oneof![any::<Vec<u8>>(), "[\\x00-\\x7fé]*".prop_map(Vec::from)], missing in 0..3_u64) {
        prop_assert_eq!(through_json(&Data(data.clone())), Data(data.clone()));
        let output = Output::new(data.clone(), data.len() as u64 + missing);
        prop_assert_eq!(output.truncated, missing > 0);
        prop_assert_eq!(through_json(&output), output);
    }

    /// A job that is accepted is stored as JSON, so it must be accepted again from that.
    #[test]
    fn a_job_is_refused_by_field_or_can_be_read_back(field in FIELD, value in any_json()) {
        let mut job = json!({"command": "true"});
        job[&field] = value;
        match JobSpec::parse(job.to_string().as_bytes()) {
            Ok(job) => prop_assert_eq!(JobSpec::parse(&serde_json::to_vec(&job).unwrap()), Ok(job)),
            Err(error) => prop_assert!(error.to_string().starts_with(&format!("`{field}")), "{}", error),
        }
    }

    #[test]
    fn a_job_that_is_cut_short_is_refused(words in prop::collection::vec("[a-zé\"]{1,300}", 1..3), cut: prop::sample::Index) {
        let job = JobSpec::new(Command::argv(words));
        prop_assert!(job.command.summary().chars().count() <= 201);
        let json = serde_json::to_vec(&job).unwrap();
        prop_assert!(JobSpec::parse(&json[..cut.index(json.len())]).is_err());
    }
}
