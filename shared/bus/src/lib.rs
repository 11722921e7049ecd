//! The services' NATS connection, the setup of their streams and buckets, and the leader lease.
//!
//! What the client needs too is in `plimsoll_client::internal`. Services take it from here.

pub mod allocator;
pub mod clock;
mod connection;
pub mod lease;
mod parts;
mod stores;
mod troubles;
mod writes;

pub use connection::{Bus, Queries};
pub use lease::{Ended, Leadership, Service};
pub use parts::Messages;
pub use plimsoll_client::internal::{
    DEFAULT_SERVER, Digest, Error, Extent, FileLimits, LEAST_PAYLOAD, OLDEST_SERVER, Object,
    PIECE_BYTES, Record, Role, STORE_FORMAT, Secret, Settings, Store, StoreError, StreamInfo,
    Token,
};
pub use stores::{Account, AccountLimits, StoreSettings, submit_subjects};
pub use writes::Guard;
