//! The services' NATS connection, the setup of their streams and buckets, and the leader lease.
//!
//! What the client needs too is in `plimsoll_client::internal`. Services take it from here.

pub mod clock;
mod connection;
pub mod lease;
mod stores;
mod writes;

pub use connection::Bus;
pub use lease::{Leadership, Service};
pub use plimsoll_client::internal::{
    DEFAULT_SERVER, Digest, Error, Extent, FileLimits, OLDEST_SERVER, Object, PIECE_BYTES, Record,
    Role, STORE_FORMAT, Secret, Settings, Store, StoreError, StreamInfo,
};
pub use stores::StoreSettings;
pub use writes::Guard;
