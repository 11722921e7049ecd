//! Users' objects that are named by their content, on which other users may come to rely.
//!
//! The depot checks the bytes as it copies them to chunks of its own, which no user can change.

use async_nats::HeaderMap;
use plimsoll_bus::{Digest, Object, Record, Store, StoreError};
use plimsoll_protocol::OwnerName;
use plimsoll_wire::ContentId;

use super::{
    Depot,
    holdings::{Description, Failure, forbid},
    quotas::{Amount, Holding},
};

pub(super) const PREFIX: &str = "sha256/";
pub(super) const NUID_PREFIX: &str = "shared-";

impl Depot {
    /// If the store has the content already, its life starts anew. The user's chunks go either way.
    pub(super) async fn put_shared(
        &self,
        user: &OwnerName,
        offered: &Object,
    ) -> Result<u64, Failure> {
        let subject = self.description_subject(&offered.name);
        let found = self.bus.read_last(Store::Files, &subject).await?;
        let after = found.as_ref().map_or(0, |found| found.seq);
        // One that another login has stored under a false name is replaced.
        let stored = match found.filter(is_true_to_its_name) {
            Some(found) => {
                (self.store_description(Description::renewal(&found)).await).map_err(Failure::from)
            }
            None => self.store_copy(user, offered, after).await,
        };
        let is_over = stored.as_ref().err().is_none_or(Failure::is_for_room);
        if is_over && self.chunks_for(user, offered).await.is_ok() {
            // Should this fail, they expire by themselves.
            let _ = self.purge(&self.bus.chunks_of(&offered.nuid)).await;
        }
        stored.map_err(Failure::without_conflict)
    }

    async fn store_copy(
        &self,
        user: &OwnerName,
        offered: &Object,
        after: u64,
    ) -> Result<u64, Failure> {
        self.chunks_for(user, offered).await?;
        // The Python package marks a file that may be run so.
        let bare = offered.name.strip_suffix('x');
        let nuid = format!("{NUID_PREFIX}{:032x}", fastrand::u128(..));
        let subject = self.bus.chunks_of(&nuid);
        let mut copy = Object::new(offered.name.clone(), nuid, bare.is_some());
        let copied = async {
            let (mut held, mut digest) = (Holding::new(user, Amount::default()), Digest::default());
            let mut from = 0;
            while copy.size < offered.size
                && let Some((bytes, seq)) = self.bus.chunk(&offered.nuid, from).await?
            {
                digest.update(&bytes);
                (copy.size, copy.chunks) = (copy.size + bytes.len() as u64, copy.chunks + 1);
                self.add_chunk(&subject, &mut held, HeaderMap::new(), bytes)?
                    .await?;
                from = seq;
            }
            if bare.unwrap_or(&offered.name) != format!("{PREFIX}{}", digest.hex()) {
                return forbid("under sha256/ a name must be the SHA-256 of the object's bytes");
            }
            copy.digest = Some(digest.text());
            Ok(held)
        };
        let (stored, may_have_landed) = match copied.await {
            Ok(held) => {
                let mut description = self.description_of(&copy, held);
                description.after = Some(after);
                let stored = self.add_description(description).await;
                let is_open = matches!(stored, Err(Failure::Store(StoreError::NoAnswer(_))));
                (stored, is_open)
            }
            Err(failure) => (Err(failure), false),
        };
        if stored.is_err() && !may_have_landed {
            let _ = self.purge(&subject).await;
        }
        stored
    }
}

fn is_true_to_its_name(found: &Record) -> bool {
    Object::decode(&found.payload).is_some_and(|object| {
        let named = ContentId::named_by(object.name.trim_end_matches('x'));
        named.is_some() && named == object.digest.as_deref().and_then(ContentId::of_checksum)
    })
}
