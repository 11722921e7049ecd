//! A node's requests for its attempts' files and logs, which the distributor's depot answers.
//!
//! Each is a line of JSON followed by raw bytes. Any may be repeated, also to another leader.

use plimsoll_protocol::{JobId, api::Stream};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{AttemptId, Seq};

/// The default limit on what is kept of one attempt's stdout, and again of its stderr.
pub const MAX_LOG_BYTES: u64 = 256 << 20;

/// The most files and folders in one archive. Each takes an inode and a block, however little of the
/// archive it takes.
pub const MAX_ENTRIES: u64 = 200_000;

/// The `index` of the output that is an attempt's checkpoint, as a tar archive. No file has it.
pub const CHECKPOINT: usize = plimsoll_protocol::MAX_FILES;

/// The refusal of a request that the depot cannot read, as that of the first release words it too.
pub const MALFORMED: &str = "the request is malformed";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DepotRequest {
    pub v: u32,
    pub attempt: AttemptId,
    #[serde(rename = "errand")]
    pub transfer: Transfer,
}

/// `after` comes from the last receipt for the same block or file, and is 0 at first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transfer {
    /// Store bytes of output, within one block. If they start the block, they replace its pieces.
    Log {
        stream: Stream,
        offset: u64,
        after: u64,
    },
    /// Send the next chunk of one of the job's inputs.
    Input {
        source: String,
        after: u64,
        /// Of a larger file only the facts are wanted, since the node may have it already.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        up_to: Option<u64>,
    },
    /// List the outputs of a job that the job's inputs name, or whose batch they name.
    Outputs { id: JobId },
    /// List the next jobs of a batch that the job's inputs name.
    Members { batch: String, after: Seq },
    /// Store the next chunk of an output file. The last comes with the digest.
    Output {
        index: usize,
        file: FileFacts,
        offset: u64,
        after: u64,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FileFacts {
    pub size: u64,
    pub executable: bool,
    pub digest: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Receipt {
    Stored {
        after: u64,
    },
    /// The chunk follows. It is empty past the end.
    Chunk {
        file: FileFacts,
        after: u64,
    },
    Outputs {
        files: Vec<KeptFile>,
        empty_folders: Vec<String>,
    },
    /// The ids of each job's first run and of its latest, with `after` if more follow.
    Members {
        ids: Vec<(JobId, JobId)>,
        after: Option<Seq>,
    },
    /// The earlier bytes of this block or file are gone: send it from its start.
    Gap,
    /// The depot is busy, cannot reach the store, or does not know that the node has the attempt.
    Later,
    /// The job has ended, so nothing of this attempt is wanted.
    Over,
    /// A permanent failure, with a reason for the job's owner.
    Refused(String),
}

/// One of an attempt's output files. Its place in the list is its `index`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeptFile {
    pub name: String,
    pub bytes: u64,
}

/// The name of an output file in the object store. Each attempt has its own.
pub fn output_object(id: &JobId, attempt: AttemptId, index: usize) -> String {
    format!("out/{id}/{attempt}/{index}")
}

/// The checksum in which an upload's name ends. Each upload of one file has a name of its own before it.
pub fn upload_checksum(object: &str) -> Option<&str> {
    Some(object.strip_prefix("in/")?.split_once('=')?.1)
}

pub fn pack(head: &impl Serialize, bytes: &[u8]) -> Vec<u8> {
    let mut message = serde_json::to_vec(head).expect("messages are plain data");
    message.push(b'\n');
    message.extend_from_slice(bytes);
    message
}

pub fn unpack<T: DeserializeOwned>(message: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = message.split_at(message.iter().position(|byte| *byte == b'\n')?);
    Some((serde_json::from_slice(head).ok()?, &rest[1..]))
}
