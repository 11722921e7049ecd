//! The values that a job of a sweep was made from, which it keeps in `meta.values`.

use plimsoll_protocol::JobSpec;
use serde_json::{Value, json};

use super::places::Values;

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
