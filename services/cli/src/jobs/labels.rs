//! The values that a job of a sweep was made from, which it keeps in `meta.values`.

use std::collections::HashMap;

use anyhow::{bail, ensure};
use plimsoll_protocol::{JobId, JobSpec, api::Job, check_file_name};
use serde_json::{Value, json};

use super::places::{Places, Values};
use crate::show;

const KEY: &str = "values";
/// What the protocol allows a job's `meta`.
const MAX_META_BYTES: usize = 1024;

/// Keeps as many as fit, the shortest first. A `meta` of the user's own is only added to, and only
/// if it is an object without that key.
pub(super) fn keep(job: &mut JobSpec, values: &Values) {
    let Value::Object(mut meta) = job.meta.clone().unwrap_or(json!({})) else {
        return;
    };
    if meta.insert(KEY.into(), json!({})).is_some() {
        return;
    }
    let mut meta = Value::Object(meta);
    let (mut bytes, mut pairs) = (meta.to_string().len(), values.pairs.to_vec());
    pairs.sort_by_key(|(name, value)| name.len() + value.len());
    let fitting = pairs.into_iter().take_while(|pair| {
        // As an array, a pair has two brackets where the object needs one comma.
        bytes += json!(pair).to_string().len() - 1;
        bytes <= MAX_META_BYTES
    });
    let fitting: serde_json::Map<_, _> = fitting.map(|(k, v)| (k.into(), v.into())).collect();
    if !fitting.is_empty() {
        meta[KEY] = fitting.into();
        job.meta = Some(meta);
    }
}

/// The folders of `fetch --by-job`, of which each is one job's.
#[derive(Default)]
pub(super) struct Folders(HashMap<String, JobId>);

impl Folders {
    /// A relative path that cannot leave its parent: anyone may have chosen the values.
    pub(super) fn name(&mut self, template: &str, job: &Job) -> anyhow::Result<String> {
        let id = &job.id;
        let kept = job.meta.as_ref().and_then(|meta| meta[KEY].as_object());
        let kept = kept.into_iter().flatten();
        let pairs: Vec<_> = kept
            .filter_map(|(k, v)| Some((&**k, v.as_str()?)))
            .collect();
        let names: Vec<_> = pairs.iter().map(|(name, _)| *name).collect();
        let places = Places::of([&template.to_owned()]);
        let number = template.contains("{#}").then_some("#");
        if let Some(missing) = places.without(&names).next().or(number) {
            let has = match names.is_empty() {
                true => "it has none, as it is from no --each or --each-row".into(),
                false => format!("it has {{{}}}", show::plain(&names.join("}, {"))),
            };
            bail!("--by-job: {id} has no value for {{{missing}}}: {has}");
        }
        let filled = Values {
            pairs: &pairs,
            number: None,
        }
        .fill(template);
        // As `find` prints a path.
        let folder = filled.trim_start_matches("./").trim_end_matches('/');
        ensure!(
            check_file_name(folder).is_ok(),
            "--by-job: {filled:?} cannot be the folder of {id}, which must have a name and be \
             inside --into: a place such as {{NAME/}} takes only a path's last part"
        );
        if let Some(other) = self.0.insert(folder.into(), id.clone()) {
            bail!(
                "--by-job: {other} and {id} would share the folder {folder:?}: add a value that differs"
            );
        }
        Ok(folder.into())
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_protocol::{Command, FinalState, Finished, api::JobState};

    use super::*;

    fn kept(meta: Option<Value>, pairs: &[(&str, &str)]) -> Option<Value> {
        let mut job = JobSpec::new(Command::argv(["true"]));
        job.meta = meta;
        keep(
            &mut job,
            &Values {
                pairs,
                number: None,
            },
        );
        job.validate().unwrap();
        job.meta
    }

    #[test]
    fn a_job_keeps_the_values_that_fit_and_all_of_its_own_meta() {
        let own = Some(json!({"user": 7}));
        let both = json!({"user": 7, "values": {"a": "1"}});
        assert_eq!(
            kept(own, &[("long", &"x".repeat(2000)), ("a", "1")]),
            Some(both)
        );
        for own in [json!([1]), json!({"values": 1})] {
            assert_eq!(kept(Some(own.clone()), &[("a", "1")]), Some(own));
        }
        let counts = (480..520).map(|length| {
            let meta = kept(None, &[("a", "1"), ("b", &"\"".repeat(length))]).unwrap();
            meta[KEY].as_object().unwrap().len()
        });
        assert_eq!(counts.filter(|count| *count == 2).count(), 19);
    }

    #[test]
    fn a_folder_is_one_jobs_and_stays_inside() {
        let mut folders = Folders::default();
        let mut name = |template, value: &str| {
            let done = Finished::new(1, String::new(), FinalState::Succeeded);
            let mut job = Job::new("j1".parse().unwrap(), JobState::Finished(done.into()));
            job.meta = kept(None, &[("f", value)]);
            (folders.name(template, &job)).unwrap_or_else(|error| error.to_string())
        };
        assert_eq!(name("{f}", "./a/b"), "a/b");
        assert_eq!(name("run-{f/.}/", "/x/a b.txt"), "run-a b");
        assert!(name("{f}", "a/b/").contains("would share the folder"));
        assert!(name("{g}", "c").ends_with("no value for {g}: it has {f}"));
        for value in ["..", "../x", "a/../../x", "/etc", ".//etc", "", ".", "a\0"] {
            assert!(
                name("{f}", value).contains("cannot be the folder"),
                "{value}"
            );
        }
    }
}
