//! The files that a job brings and leaves, which travel through the object store.

use std::{collections::BTreeSet, ops::Bound};

use serde::{Deserialize, Serialize};

use crate::{Command, JobId, JobSpec, Size, extensible::fields, job::MAX_NAME_BYTES};

/// The most outputs that `finished` lists. A job with more has an [`OUTPUT_ARCHIVE`].
pub const MAX_FILES: usize = 256;
/// The most bytes in all the names of a job's outputs, which `finished` lists too.
pub const MAX_FILE_NAMES_BYTES: usize = 16 << 10;
/// The name of the output that holds, as a tar archive, those that `finished` has no room to list.
pub const OUTPUT_ARCHIVE: &str = "plimsoll-outputs.tar";
/// Linux allows no longer name within one folder.
const MAX_PART_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 1024;
/// An object's name goes into a subject as base64, which makes it a third longer.
const MAX_OBJECT_BYTES: usize = 1200;

fields! {
    /// A file that was kept from a job's folder.
    OutputFile {
        /// Its path within the folder.
        name: String,
        /// Its name in the object store.
        object: String,
        bytes: Size,
    }
}

/// A folder of code or reference data, which each node unpacks and sets up once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(
    deny_unknown_fields,
    expecting = "an object with `object`, and perhaps `setup`"
)]
#[non_exhaustive]
pub struct Bundle {
    /// A tar archive in the store, named as in `inputs`.
    pub object: String,
    /// Runs in the unpacked folder, before any job does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<Command>,
}

impl Bundle {
    pub fn new(object: String) -> Self {
        let setup = None;
        Self { object, setup }
    }
}

/// Checks that a path stays inside whichever folder it is joined to. The error says why not.
pub fn check_file_name(name: &str) -> Result<(), &'static str> {
    let parts = || name.split('/');
    if name.starts_with('/') || parts().any(|part| part == "..") {
        Err("would leave the job's folder: give a relative path without `..`")
    } else if name.contains('\0') {
        Err("contains a NUL character")
    } else if parts().any(|part| part.is_empty() || part == ".") {
        Err("has an empty part or a `.`: write it as `file` or `folder/file`")
    } else if name.len() > MAX_PATH_BYTES || parts().any(|part| part.len() > MAX_PART_BYTES) {
        Err("is too long: a path may have 1024 bytes, and each part 255")
    } else {
        Ok(())
    }
}

/// The job and the path that an input of the form `job:<id>/<path>` stands for. For `job:<id>`,
/// which is all its outputs, the path is empty.
pub fn output_named_by(source: &str) -> Option<(JobId, &str)> {
    let named = source.strip_prefix("job:")?;
    let (id, path) = named.split_once('/').unwrap_or((named, ""));
    Some((id.parse().ok()?, path))
}

/// The batch that an input of the form `job:batch:<name>` stands for.
///
/// No job's id has a colon, and any source that does not begin with `job:` is an object's name.
pub fn batch_named_by(source: &str) -> Option<&str> {
    source.strip_prefix("job:batch:")
}

/// The object that an input of the form `job:tar:<object>` has unpacked in the job's folder.
pub fn archive_named_by(source: &str) -> Option<&str> {
    source.strip_prefix("job:tar:")
}

impl JobSpec {
    /// Where its inputs, its `stdin_file` and its bundle come from.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        let bundle = self.bundle.as_ref().map(|bundle| &bundle.object);
        let sources = self.inputs.values().chain(&self.stdin_file).chain(bundle);
        sources.map(String::as_str)
    }

    /// As [`Self::sources`], for changing them.
    pub fn sources_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let bundle = self.bundle.as_mut().map(|bundle| &mut bundle.object);
        (self.inputs.values_mut().chain(&mut self.stdin_file)).chain(bundle)
    }

    pub(crate) fn check_files(&self) -> Result<(), String> {
        check_names("inputs", self.inputs.keys())?;
        check_names("outputs", self.outputs.iter())?;
        if self.outputs.iter().map(String::len).sum::<usize>() > MAX_FILE_NAMES_BYTES {
            return Err("`outputs` is larger than 16 KiB: name a folder or a pattern".into());
        }
        if self.cwd.is_some() && !(self.inputs.is_empty() && self.outputs.is_empty()) {
            let advice = "a job with a folder of its own reads and writes its files there";
            return Err(format!(
                "`inputs` and `outputs` cannot go with `cwd`: {advice}"
            ));
        }
        if self.cwd.is_some() && self.bundle.is_some() {
            let advice = "its files appear in the job's scratch folder";
            return Err(format!("`bundle` cannot go with `cwd`: {advice}"));
        }
        check_names("checkpoint", self.checkpoint.iter())?;
        if self.cwd.is_some() && self.checkpoint.is_some() {
            let advice =
                "what a job leaves in a folder of its own is still there for its next attempt";
            return Err(format!("`checkpoint` cannot go with `cwd`: {advice}"));
        }
        if self.stdin_file.is_some() && !self.stdin.is_empty() {
            return Err("`stdin_file` cannot go with `stdin`".into());
        }
        let inputs = self.inputs.values().map(|source| ("inputs", source));
        let stdin = self.stdin_file.iter().map(|source| ("stdin_file", source));
        let bundle = self.bundle.iter().map(|b| ("bundle.object", &b.object));
        for (field, source) in inputs.chain(stdin).chain(bundle) {
            if !(1..=MAX_OBJECT_BYTES).contains(&source.len()) {
                return Err(format!(
                    "`{field}` must name an object, in 1 to {MAX_OBJECT_BYTES} bytes"
                ));
            }
            let batch = batch_named_by(source);
            let is_many = match output_named_by(source) {
                Some((_, path)) => path.is_empty(),
                None => batch.or(archive_named_by(source)).is_some(),
            };
            if source.starts_with("job:") && !is_many && output_named_by(source).is_none() {
                return Err(format!(
                    "`{field}` has {source:?}: write another job's output as job:<id>/<name>"
                ));
            }
            if batch.is_some_and(|name| !(1..=MAX_NAME_BYTES).contains(&name.len())) {
                return Err(format!("`{field}`: a batch's name has 1 to 200 bytes"));
            }
            if field != "inputs" && is_many {
                return Err(format!("`{field}` takes one file, and {source:?} is many"));
            }
        }
        Ok(())
    }
}

fn check_names<'a>(field: &str, names: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for name in names {
        check_file_name(name).map_err(|why| format!("`{field}`: {name:?} {why}"))?;
        if !seen.insert(name.as_str()) {
            return Err(format!("`{field}` names {name:?} twice"));
        }
    }
    for name in &seen {
        let folder = format!("{name}/");
        let mut later = seen.range::<str, _>((Bound::Included(&*folder), Bound::Unbounded));
        if let Some(inside) = later.next().filter(|next| next.starts_with(&folder)) {
            return Err(format!("`{field}` names {inside:?} inside {name:?}"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #[test]
        fn an_accepted_name_only_ever_goes_down(name in "[a./\0 ]{0,8}") {
            if check_file_name(&name).is_ok() {
                let parts: Vec<_> = Path::new(&name).components().collect();
                prop_assert!(parts.iter().all(|part| matches!(part, Component::Normal(_))));
                prop_assert_eq!(parts.len(), name.split('/').count());
            }
        }
    }

    #[test]
    fn a_mistake_names_its_field_and_its_cause() {
        for (mut job, expected) in [
            (json!({"inputs": {"../a": "x"}}), "`inputs`: \"../a\" would"),
            (
                json!({"outputs": ["/etc/x"]}),
                "`outputs`: \"/etc/x\" would",
            ),
            (
                json!({"outputs": ["a", "a"]}),
                "`outputs` names \"a\" twice",
            ),
            (json!({"outputs": ["a", "a.b", "a/b"]}), "\"a/b\" inside"),
            (json!({"inputs": {"a": ""}}), "`inputs` must name an object"),
            (json!({"inputs": {"a": "job:/a"}}), "job:<id>/<name>"),
            (json!({"inputs": {"a": "job:batch:"}}), "a batch's name has"),
            (json!({"stdin_file": "job:a"}), "takes one file"),
            (json!({"stdin_file": "job:tar:a"}), "takes one file"),
            (json!({"outputs": ["a"], "cwd": "/"}), "with `cwd`"),
            (json!({"stdin": "a", "stdin_file": "b"}), "with `stdin`"),
            (
                json!({"checkpoint": "../a"}),
                "`checkpoint`: \"../a\" would",
            ),
            (json!({"checkpoint": "a", "cwd": "/"}), "with `cwd`"),
            (json!({"bundle": "src"}), "`bundle`: invalid type: string"),
            (json!({"bundle": {"setup": "a"}}), "missing field `object`"),
            (json!({"bundle": {"object": ""}}), "`bundle.object` must"),
            (
                json!({"bundle": {"object": "a", "setup": " "}}),
                "`bundle.setup` is empty",
            ),
            (
                json!({"bundle": {"object": "a"}, "cwd": "/"}),
                "`bundle` cannot go with `cwd`",
            ),
        ] {
            job["command"] = "true".into();
            let error = JobSpec::parse(job.to_string().as_bytes()).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
}
