//! Reading a finished job in one pass.
//!
//! `Job` and `JobEvent` flatten an enum, so serde would copy the whole message to a buffer, once for
//! each level, before it reads a field.

use std::fmt;

use plimsoll_protocol::{
    Finished, JobId, Timestamp,
    api::{Job, JobState},
};
use serde::{
    Deserialize, Deserializer,
    de::{
        DeserializeSeed, Error, MapAccess, Visitor,
        value::{BorrowedStrDeserializer, MapAccessDeserializer},
    },
};
use serde_json::Value;

/// The job in a `finished` event, or in a reply without `history`. `None` for any other message.
pub(crate) fn read(json: &[u8]) -> Option<Job> {
    let mut reader = serde_json::Deserializer::from_str(str::from_utf8(json).ok()?);
    reader.deserialize_map(FinishedJob).ok()
}

struct FinishedJob;

impl<'de> Visitor<'de> for FinishedJob {
    type Value = Job;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a finished job")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Job, A::Error> {
        let mut fields = Fields {
            map,
            id: None,
            time: None,
            meta: None,
        };
        let done = Finished::deserialize(MapAccessDeserializer::new(&mut fields))?;
        let id = fields.id.ok_or_else(|| Error::missing_field("id"))?;
        let mut job = Job::new(id, JobState::Finished(Box::new(done)));
        (job.time, job.meta) = (fields.time, fields.meta);
        Ok(job)
    }
}

/// Keeps the job's own fields, and passes on those of its outcome.
struct Fields<A> {
    map: A,
    id: Option<JobId>,
    time: Option<Timestamp>,
    meta: Option<Value>,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Fields<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.map.next_key()? {
            match key {
                "id" => self.id = self.map.next_value()?,
                "time" => self.time = self.map.next_value()?,
                "meta" => self.meta = self.map.next_value()?,
                _ => {
                    let key = BorrowedStrDeserializer::new(key);
                    return seed.deserialize(key).map(Some);
                }
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_reads_what_serde_reads_and_nothing_that_has_not_finished() {
        let event = json!({
            "v": 1, "type": "finished", "id": "a", "time": "2030-01-01T00:00:00Z", "meta": {"id": 7},
            "seq": 0, "kind": "k", "state": "failed", "exit_code": 3, "reason": "eclipse",
            "node": "n1", "attempts": 1, "later": [{"id": "b"}],
            "stdout": {"base64": "/w==", "bytes": 1, "truncated": false},
            "stderr": {"text": "é\n", "bytes": 9, "truncated": true},
            "usage": {"wall_seconds": 0.5, "cpu_seconds": 1, "peak_memory": 2},
        });
        let job = read(event.to_string().as_bytes()).unwrap();
        assert_eq!(job, Job::deserialize(&event).unwrap());
        assert_eq!(
            Some(job),
            Job::from_event(Deserialize::deserialize(&event).unwrap())
        );
        for other in [
            json!({"id": "a", "state": "running", "node": "n1", "attempt": 1}),
            json!({"error": {"code": "not_found", "message": "no such job"}}),
            json!([]),
        ] {
            assert_eq!(read(other.to_string().as_bytes()), None);
        }
    }
}
