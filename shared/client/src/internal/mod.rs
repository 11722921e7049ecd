//! Not part of this crate's API: anything here may change in any release.
//!
//! The connection and the file store, which Plimsoll's own services use too. The code lives here
//! because a published crate cannot depend on theirs.

mod connection;
mod error;
mod extent;
mod notices;
mod objects;
mod pieces;
mod records;
mod settings;
mod stores;
mod stranded;
mod token;
mod troubles;

pub use connection::{Connection, LEAST_PAYLOAD, OLDEST_SERVER, Role};
pub use error::Error;
pub use extent::{Extent, StreamInfo};
pub use objects::{Digest, Object};
pub use pieces::PIECE_BYTES;
pub use records::{Record, StoreError, explain_refusal};
pub use settings::{DEFAULT_SERVER, Secret, Settings};
pub use stores::{Described, FILES_AGE_KEY, FileLimits, LARGEST_FILE_KEY, STORE_FORMAT, Store};
pub use token::{Joined, Token};
pub use troubles::Troubles;
