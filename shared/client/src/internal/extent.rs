//! Which messages a stream contains, according to its leader.

use plimsoll_protocol::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::{Connection, Store, StoreError};

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Extent {
    pub messages: u64,
    pub first_seq: u64,
    pub last_seq: u64,
}

/// JetStream's reply to `STREAM.INFO`.
#[derive(Debug, Deserialize)]
pub struct StreamInfo {
    pub created: String,
    /// When it answered.
    pub ts: Option<Timestamp>,
    #[serde(default)]
    pub config: serde_json::Value,
    pub state: Extent,
    cluster: Option<Group>,
}

#[derive(Debug, Deserialize)]
struct Group {
    #[serde(default)]
    leader: String,
}

impl StreamInfo {
    /// During an election any replica answers, and it may lack messages that were acknowledged.
    pub fn if_current(self) -> Result<Self, StoreError> {
        match &self.cluster {
            Some(group) if group.leader.is_empty() => {
                Err(StoreError::NoAnswer("the stream has no leader".into()))
            }
            _ => Ok(self),
        }
    }
}

impl Connection {
    pub async fn extent(&self, store: Store) -> Result<Extent, StoreError> {
        Ok(self.info(store).await?.state)
    }

    pub async fn info(&self, store: Store) -> Result<StreamInfo, StoreError> {
        let api = format!("STREAM.INFO.{}", store.stream(self.namespace()));
        let info: StreamInfo = self.api(&api, json!({})).await?;
        info.if_current()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_without_a_leader_is_not_believed() {
        for (cluster, believed) in [
            (json!(null), true),
            (json!({"name": "c", "leader": "nats2"}), true),
            (json!({"name": "c", "replicas": [{"name": "nats2"}]}), false),
        ] {
            let state = json!({"messages": 0, "first_seq": 8, "last_seq": 7});
            let reply = json!({"created": "", "state": state, "cluster": cluster});
            let info: StreamInfo = serde_json::from_value(reply).unwrap();
            assert_eq!(info.if_current().is_ok(), believed);
        }
    }
}
