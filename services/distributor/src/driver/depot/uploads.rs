//! What a user's login may write to the file store, and remove from it.

use async_nats::{HeaderMap, Message, header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE};
use plimsoll_bus::{Object, Record, Store, StoreError};
use plimsoll_protocol::{OwnerName, Size};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::Mutex;

use super::{
    Depot,
    holdings::{Description, Failure, forbid},
    quotas::Holding,
    shared,
};

/// The depot chooses the `nuid`s that begin so. Users could guess some before they are used.
const RESERVED_NUIDS: [&str; 2] = ["out-", shared::NUID_PREFIX];
const OUTPUTS: &str = "out/";
/// The headers of a chunk that are passed on, each a number. Others could roll up the whole
/// stream, or have another's write dropped as a duplicate.
const CHUNK_HEADERS: [&str; 2] = ["Nats-Expected-Last-Subject-Sequence", "Plimsoll-Offset"];
/// What the depot's headers may add to a message.
const HEADER_BYTES: usize = 512;
/// The fields of a description that are stored. Some readers would take a `NUID`, or follow a link.
const FIELDS: [&str; 10] = [
    "name",
    "description",
    "headers",
    "metadata",
    "bucket",
    "nuid",
    "size",
    "chunks",
    "mtime",
    "digest",
];
/// Each sweep reads every description.
const MAX_DESCRIPTION_BYTES: usize = 8 << 10;
/// Of a name in base64. NATS drops a connection that sends a subject of 4 KiB.
const MAX_TOKEN: usize = 1400;

fn is_token(text: &str) -> bool {
    let is_plain = |b: u8| b.is_ascii_alphanumeric() || b"-_=".contains(&b);
    (1..=MAX_TOKEN).contains(&text.len()) && text.bytes().all(is_plain)
}

fn number(message: &Message, header: &str) -> Result<Option<u64>, Failure> {
    let value = message.headers.as_ref().and_then(|all| all.get(header));
    let number = value.map(|value| value.as_str().parse()).transpose();
    number.or_else(|_| forbid(format!("the header {header} takes a number")))
}

fn check_nuid(nuid: &str) -> Result<(), Failure> {
    if !is_token(nuid) || nuid.len() > 64 {
        return forbid("a nuid is 1 to 64 letters, digits, `_` or `-`");
    }
    match RESERVED_NUIDS.iter().any(|start| nuid.starts_with(start)) {
        true => forbid("those chunks are Plimsoll's"),
        false => Ok(()),
    }
}

/// Whether a user may replace or remove a description.
fn check_own(user: &OwnerName, found: &Record) -> Result<(), Failure> {
    let object = Object::decode(&found.payload);
    let name = object.map_or_else(|| "that name".into(), |it| format!("{:?}", it.name));
    match Holding::of(found).map(|holding| holding.user) {
        Some(holder) if holder == *user => Ok(()),
        Some(holder) => forbid(format!("{name} is {holder}'s, and not {user}'s")),
        None => forbid(format!("{name} is not {user}'s")),
    }
}

impl Depot {
    /// Returns the write, which has yet to be sent.
    pub(super) async fn put_chunk(
        &self,
        user: &OwnerName,
        nuid: &str,
        message: Message,
    ) -> Result<impl Future<Output = Result<u64, Failure>> + use<'_>, Failure> {
        check_nuid(nuid)?;
        self.check_fits(&message, usize::MAX, "a chunk")?;
        let mut headers = HeaderMap::new();
        for name in CHUNK_HEADERS {
            if let Some(value) = number(&message, name)? {
                headers.insert(name, value.to_string());
            }
        }
        self.prepare_quotas().await?;
        let subject = self.bus.chunks_of(nuid);
        let mut held = self.own_chunks(user, &subject).await?;
        let (first, bytes) = (headers.clone(), message.payload);
        match self.add_chunk(&subject, &mut held.clone(), first, bytes.clone()) {
            Err(Failure::OverShare(_)) if self.remove_delivered(true).await? => {
                self.measure_free_room().await?;
                self.add_chunk(&subject, &mut held, headers, bytes)
            }
            begun => begun,
        }
    }

    pub(super) async fn put_description(
        &self,
        user: &OwnerName,
        token: String,
        message: Message,
        copying: &Mutex<()>,
    ) -> Result<u64, Failure> {
        self.check_fits(&message, MAX_DESCRIPTION_BYTES, "a description")?;
        let mut fields: Map<String, Value> = serde_json::from_slice(&message.payload)
            .or_else(|cause| forbid(format!("a description is a JSON object: {cause}")))?;
        let name = fields.get("name").and_then(Value::as_str).unwrap_or("");
        let subject = self.description_subject(name);
        if !is_token(&token) || subject != self.bus.all_objects().replace('>', &token) {
            return forbid("a description's subject ends in its name, of up to 1 KiB, in base64");
        }
        if fields.get("deleted") == Some(&Value::Bool(true)) {
            // This is how NATS's libraries remove an object. The marker itself would take up room.
            return Ok(self.remove_own(user, &subject).await?.unwrap_or(0));
        }
        fields.retain(|name, _| FIELDS.contains(&name.as_str()));
        let json = Value::Object(fields).to_string();
        let Some(object) = Object::decode(json.as_bytes()) else {
            return forbid("it describes no file: a user's login can store no link");
        };
        if object.name.starts_with(OUTPUTS) {
            return forbid("names under out/ are Plimsoll's");
        }
        self.prepare_quotas().await?;
        if object.name.starts_with(shared::PREFIX) {
            let _turn = copying.lock().await;
            return self.put_shared(user, &object).await;
        }
        let found = self.bus.read_last(Store::Files, &subject).await?;
        let after = found.as_ref().map_or(0, |found| found.seq);
        // The marker of an object that a library has removed is nobody's.
        if let Some(found) = found.filter(|found| !is_marker(found)) {
            check_own(user, &found)?;
        }
        let expected = number(&message, NATS_EXPECTED_LAST_SUBJECT_SEQUENCE.as_ref())?;
        if expected.is_some_and(|expected| expected != after) {
            return Err(StoreError::Conflict.into());
        }
        let description = Description {
            chunks: Some(self.chunks_for(user, &object).await?),
            json: json.into(),
            after: Some(after),
            subject,
        };
        match self.add_description(description).await {
            Err(failure) if expected.is_none() => Err(failure.without_conflict()),
            stored => stored,
        }
    }

    /// The chunks that a user describes as an object.
    pub(super) async fn chunks_for(
        &self,
        user: &OwnerName,
        object: &Object,
    ) -> Result<Holding, Failure> {
        check_nuid(&object.nuid)?;
        let subject = self.bus.chunks_of(&object.nuid);
        let held = self.own_chunks(user, &subject).await?;
        match held.amount.messages >= object.chunks && held.amount.bytes >= object.size {
            true => Ok(held),
            false => forbid("some of its chunks were not stored, perhaps for a full share"),
        }
    }

    /// Answers JetStream's `STREAM.PURGE`, with the number of messages that went.
    pub(super) async fn purge_own(&self, user: &OwnerName, request: &[u8]) -> Result<u64, Failure> {
        #[derive(Deserialize)]
        struct Purge {
            filter: String,
            seq: Option<u64>,
            keep: Option<u64>,
        }
        let request = serde_json::from_slice::<Purge>(request).ok();
        let is_whole = |purge: &Purge| purge.seq.max(purge.keep).unwrap_or(0) == 0;
        let subject = request
            .filter(is_whole)
            .map_or_else(String::new, |it| it.filter);
        let token = subject.rsplit('.').next().filter(|token| is_token(token));
        match token {
            Some(nuid) if subject == self.bus.chunks_of(nuid) => {
                let held = self.own_chunks(user, &subject).await?.amount.messages;
                if held > 0 {
                    check_nuid(nuid)?;
                    self.purge_chunks(&subject, held).await?;
                }
                Ok(held)
            }
            Some(name) if subject == self.bus.all_objects().replace('>', name) => {
                Ok(self.remove_own(user, &subject).await?.is_some().into())
            }
            _ => forbid("a user's login purges only all of one description, or of one nuid"),
        }
    }

    /// Removes a description, and returns its sequence.
    async fn remove_own(&self, user: &OwnerName, subject: &str) -> Result<Option<u64>, Failure> {
        let Some(found) = self.bus.read_last(Store::Files, subject).await? else {
            return Ok(None);
        };
        let object = Object::decode(&found.payload);
        if (object.as_ref()).is_some_and(|object| object.name.starts_with(shared::PREFIX)) {
            return forbid("others may use an object under sha256/ too: it goes by itself");
        }
        check_own(user, &found)?;
        match object {
            // Only its description says whose an output's chunks are.
            Some(output) if output.name.starts_with(OUTPUTS) => self.remove(&output).await?,
            _ => self.purge(subject).await?,
        }
        Ok(Some(found.seq))
    }

    fn check_fits(&self, message: &Message, most: usize, what: &str) -> Result<(), Failure> {
        let most = most.min(self.bus.client().max_payload().saturating_sub(HEADER_BYTES));
        match message.payload.len() <= most {
            true => Ok(()),
            false => forbid(format!("{what} may have at most {}", Size(most as u64))),
        }
    }
}

fn is_marker(found: &Record) -> bool {
    serde_json::from_slice::<Value>(&found.payload).is_ok_and(|json| json["deleted"] == true)
}
