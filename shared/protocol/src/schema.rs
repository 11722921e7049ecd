//! JSON Schemas of the public messages, generated from their types.

use std::collections::BTreeMap;

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::Value;

use crate::{
    Data, Incarnation, JobEvent, JobId, JobSpec, NodeEvent, NodeName, Output, OwnerName, Seconds,
    Size, Timestamp, api::*,
};

/// The schema of a type that reads and writes its own JSON.
macro_rules! by_hand {
    ($name:ident, $schema:tt) => {
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(crate) use by_hand;

const NAME: &str = "^[A-Za-z0-9_-]{1,64}$";

by_hand!(JobId, {"type": "string", "pattern": NAME});
by_hand!(NodeName, {"type": "string", "pattern": NAME});
by_hand!(Incarnation, {"type": "string", "pattern": NAME});
by_hand!(OwnerName, {"type": "string", "pattern": "^[A-Za-z0-9_.@-]{1,64}$"});
by_hand!(Timestamp, {"type": "string", "format": "date-time"});
by_hand!(Seconds, {
    "description": "Seconds. Only callers write it as text.",
    "type": ["number", "string"],
    "minimum": 0,
    "examples": [90, "5m"],
});
by_hand!(Size, {
    "description": "Bytes. Only callers write it as text.",
    "type": ["integer", "string"],
    "minimum": 0,
    "examples": [1048576, "512MiB"],
});
by_hand!(Data, {
    "description": "Text, or any bytes in base64.",
    "type": ["string", "object"],
    "properties": {"base64": {"type": "string"}},
    "required": ["base64"],
    "additionalProperties": false,
});
by_hand!(Output, {
    "description": "All of an output, or its start and its end. `bytes` is the full length.",
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "base64": {"type": "string"},
        "bytes": {"type": "integer", "minimum": 0},
        "truncated": {"type": "boolean"},
    },
    "required": ["bytes", "truncated"],
    "oneOf": [{"required": ["text"]}, {"required": ["base64"]}],
});

/// Bytes that a message carries in either its `text` or its `base64` field.
pub(crate) enum TextOrBase64 {}

by_hand!(TextOrBase64, {
    "type": "object",
    "properties": {"text": {"type": "string"}, "base64": {"type": "string"}},
});

enum Empty {}
by_hand!(Empty, {"type": "object"});

/// The reply of any query that failed.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct Failure {
    error: ApiError,
}

/// The reply of `job.cancel`: a job, or for a batch or a kind, a count.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum CancelReply {
    One(Box<Job>),
    Many(Cancelled),
}

fn of<T: JsonSchema>(name: impl Into<String>) -> (String, Value) {
    let generator = SchemaSettings::draft2020_12().into_generator();
    (
        name.into(),
        generator.into_root_schema_for::<T>().to_value(),
    )
}

fn query<Request: JsonSchema, Reply: JsonSchema>(name: &str) -> [(String, Value); 2] {
    [
        of::<Request>(format!("{name}.request")),
        of::<Reply>(format!("{name}.reply")),
    ]
}

/// Every schema by its name, such as `job`, `job-event` or `jobs.list.reply`.
pub fn all() -> BTreeMap<String, Value> {
    let messages = [
        of::<JobSpec>("job"),
        of::<JobEvent>("job-event"),
        of::<NodeEvent>("node-event"),
        of::<Failure>("error"),
    ];
    let queries = [
        query::<Empty, Status>("status"),
        query::<Empty, Troubles>("troubles"),
        query::<Empty, Queue>("queue"),
        query::<Empty, Counters>("counters"),
        query::<NodesRequest, Nodes>("nodes"),
        query::<DrainRequest, Drained>("node.drain"),
        query::<JobRequest, Job>("job.get"),
        query::<WaitRequest, Job>("job.wait"),
        query::<LogRequest, LogPiece>("job.logs"),
        query::<CancelRequest, CancelReply>("job.cancel"),
        query::<ListRequest, Jobs>("jobs.list"),
        query::<BatchesRequest, Batches>("batches"),
        query::<BatchChange, Batch>("batch.update"),
        query::<KindsRequest, Kinds>("kinds"),
        query::<ForgetKind, ForgetKind>("kinds.forget"),
        query::<Cap, Cap>("kinds.cap"),
        query::<OwnersRequest, Owners>("owners"),
        query::<OwnerChange, Owner>("owners.set"),
        query::<UsageRequest, UsageReport>("usage"),
        query::<Empty, ResourcePools>("resources"),
        query::<ResourceCap, ResourceCap>("resources.cap"),
        query::<JobSpec, Job>("call"),
        query::<JobRequest, Job>("call.get"),
        query::<WorkersRequest, Workers>("workers"),
        query::<KeepWorkers, KeptWorkers>("workers.keep"),
    ];
    messages
        .into_iter()
        .chain(queries.into_iter().flatten())
        .collect()
}
