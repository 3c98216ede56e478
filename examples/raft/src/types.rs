//! What the store tells openraft about itself, and how its values travel.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use bytes::Bytes;
use openraft::alias::{LogIdOf, VoteOf};
use openraft::raft::AppendError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tonic::Status;

use crate::pb;

openraft::declare_raft_types!(pub Types: D = Put, R = ());

pub type Raft = openraft::Raft<Types, crate::machine::Machine>;

/// All the pairs, as of one entry of the log.
pub type Table = Arc<BTreeMap<Bytes, Bytes>>;

/// About how many bytes of pairs go in one message.
const PART_BYTES: usize = 32 << 10;

/// The one command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Put {
    pub key: Bytes,
    pub value: Bytes,
}

impl fmt::Display for Put {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "put {:?}", self.key)
    }
}

/// Openraft's `AppendError`, which has no encoding of its own.
#[derive(Serialize, Deserialize)]
pub enum Rejection {
    Conflict(LogIdOf<Types>),
    HigherVote(VoteOf<Types>),
}

impl From<AppendError<Types>> for Rejection {
    fn from(error: AppendError<Types>) -> Self {
        match error {
            AppendError::Conflict { log_id, .. } => Self::Conflict(log_id),
            AppendError::HigherVote(vote) => Self::HigherVote(vote),
        }
    }
}

impl From<Rejection> for AppendError<Types> {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Conflict(log_id) => Self::Conflict { log_id, hint: None },
            Rejection::HigherVote(vote) => Self::HigherVote(vote),
        }
    }
}

pub fn encode(value: &impl Serialize) -> pb::Encoded {
    pb::Encoded {
        value: postcard::to_allocvec(value).expect("openraft's messages can be encoded").into(),
    }
}

pub fn decode<T: DeserializeOwned>(encoded: &pb::Encoded) -> Result<T, Status> {
    postcard::from_bytes(&encoded.value)
        .map_err(|error| Status::invalid_argument(error.to_string()))
}

/// A table's pairs, a message's worth at a time.
pub fn parts(table: Table) -> impl Iterator<Item = Vec<pb::Pair>> {
    let mut after = Unbounded;
    std::iter::from_fn(move || {
        let (mut part, mut bytes) = (Vec::new(), 0);
        for (key, value) in table.range::<Bytes, _>((after.clone(), Unbounded)) {
            bytes += key.len() + value.len();
            part.push(pb::Pair { key: key.clone(), value: value.clone() });
            if bytes >= PART_BYTES {
                break;
            }
        }
        after = Excluded(part.last()?.key.clone());
        Some(part)
    })
}
