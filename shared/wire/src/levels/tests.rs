//! The real table against the real fields, and the rules against a made-up table.

use std::collections::BTreeSet;

use plimsoll_protocol::{FinalState, Needs};
use serde::{Deserializer, de};
use serde_json::{Value, json};

use super::*;

/// Sets every field of the first release, to any value of its type. Never add to it.
fn first_release_job() -> Value {
    json!({
        "command": "true", "id": "a", "kind": "k", "size": 1.0,
        "needs": {"cpus": 1.0, "memory": 1, "disk": 1},
        "requires": {"a": "b"}, "priority": 1, "env": {"A": "b"}, "cwd": "/", "stdin": "a",
        "stdin_file": "a", "inputs": {"a": "b"}, "outputs": ["a"], "timeout": 1, "deadline": 1,
        "retries": 1, "max_losses": 1, "exclusive": true, "batch": "b", "work": "w",
        "after": ["b"], "after_batch": "c", "meta": 1,
    })
}

fn job(json: Value) -> JobSpec {
    serde_json::from_value(json).unwrap()
}

/// The names in a job's JSON, spelled as in the table.
fn names_in(job: &Value) -> BTreeSet<String> {
    let keys = |value: &Value| Vec::from_iter(value.as_object().unwrap().keys().cloned());
    let needs = keys(&job["needs"]).into_iter();
    let needs = needs.map(|name| format!("needs.{name}"));
    keys(job).into_iter().chain(needs).collect()
}

/// The fields that serde reads for a struct.
fn fields_of<T: de::DeserializeOwned>() -> &'static [&'static str] {
    struct Recorder<'a>(&'a mut &'static [&'static str]);

    impl<'de> Deserializer<'de> for Recorder<'_> {
        type Error = de::value::Error;

        fn deserialize_struct<V: de::Visitor<'de>>(
            self,
            _: &'static str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        fn deserialize_any<V: de::Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("there is no data"))
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut fields: &[&str] = &[];
    assert!(T::deserialize(Recorder(&mut fields)).is_err());
    fields
}

#[test]
fn every_field_is_from_the_first_release_or_has_a_row() {
    let needs = fields_of::<Needs>().iter();
    let mut fields: BTreeSet<_> = needs.map(|name| format!("needs.{name}")).collect();
    fields.extend(fields_of::<JobSpec>().iter().map(|name| name.to_string()));
    let first = names_in(&first_release_job());
    assert!(first.is_subset(&fields), "a released field is gone");

    let added: Vec<&str> = fields.difference(&first).map(String::as_str).collect();
    let mut rows: Vec<&str> = ADDED_FIELDS.iter().map(|field| field.name).collect();
    rows.sort_unstable();
    assert_eq!(added, rows, "each added field needs a row in ADDED_FIELDS");
    let misplaced = |field: &&AddedField| field.level <= FIRST_LEVEL || field.level > LEVEL;
    assert_eq!(ADDED_FIELDS.iter().find(misplaced).map(|f| f.name), None);
}

#[test]
fn a_job_of_the_first_release_keeps_its_level_and_gains_no_field() {
    let full = job(first_release_job());
    let first = Levels {
        job: FIRST_LEVEL,
        node: FIRST_LEVEL,
    };
    assert_eq!(Levels::of(&full), first);
    assert_eq!(names_in(&json!(full)), names_in(&first_release_job()));
}

#[test]
fn a_new_form_of_input_or_output_needs_an_agent_that_knows_it() {
    for (mut json, level) in [
        (
            json!({"inputs": {"a": "job:b/c[1]"}, "outputs": ["d[1]"]}),
            1,
        ),
        (json!({"inputs": {"a": "job:b"}}), 2),
        (json!({"inputs": {"a": "job:b/*"}}), 2),
        (json!({"inputs": {"a": "job:batch:b"}}), 2),
        (json!({"inputs": {"a": "job:tar:b"}}), 2),
        (json!({"inputs": {"a": "batch:b", "b": "tar:b"}}), 1),
        (json!({"outputs": ["a?"]}), 2),
    ] {
        json["command"] = "true".into();
        assert_eq!(Levels::of(&job(json.clone())).node, level, "{json}");
    }
}

/// As if three of today's fields had come later.
const MADE_UP: &[AddedField] = &[
    AddedField {
        name: "priority",
        level: 4,
        node_acts_on_it: false,
        is_set: |job| job.priority != 0,
    },
    AddedField {
        name: "timeout",
        level: 3,
        node_acts_on_it: true,
        is_set: |job| job.timeout.is_some(),
    },
    AddedField {
        name: "needs.disk",
        level: 2,
        node_acts_on_it: true,
        is_set: |job| job.needs.disk.is_some(),
    },
];

#[test]
fn a_job_needs_the_level_of_its_newest_field_and_a_node_only_of_those_it_acts_on() {
    for (mut json, expected) in [
        (json!({"retries": 1, "priority": 0}), (1, 1)),
        (json!({"priority": 1}), (4, 1)),
        (json!({"needs": {"disk": 1}}), (2, 2)),
        (json!({"needs": {"disk": 1}, "timeout": 1}), (3, 3)),
        (json!({"needs": {"disk": 1}, "priority": 1}), (4, 2)),
    ] {
        json["command"] = "true".into();
        let levels = Levels::by_table(MADE_UP, &job(json.clone()));
        assert_eq!((levels.job, levels.node), expected, "{json}");
    }
}

#[test]
fn a_job_with_an_added_field_is_attached_as_spec_and_any_other_as_job() {
    let mut finished = Finished::new(1, "true".into(), FinalState::Failed);
    for (json, present, absent) in [
        (json!({"command": "true", "retries": 1}), "job", "spec"),
        (json!({"command": "true", "priority": 1}), "spec", "job"),
    ] {
        attach_by_table(MADE_UP, &mut finished, &job(json.clone()));
        let event = json!(finished);
        assert_eq!((event.get(present), event.get(absent)), (Some(&json), None));
        assert_eq!(finished.submitted_job(), Ok(Some(job(json))));
    }
}
