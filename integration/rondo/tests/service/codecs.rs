//! The codec that lets types change.

use rondo::codec::{Decode, Encode, MessagePack};
use rondo::{CallError, Router, Typed};
use serde::{Deserialize, Serialize};

use crate::common::{Client, Server};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Old {
    id: u64,
    name: String,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct New {
    name: String,
    note: Option<String>,
    id: i64,
    #[serde(default)]
    tags: Vec<u8>,
}

#[test]
fn fields_can_be_added_and_moved_and_numbers_keep_their_values_or_fail() {
    const OLD: Typed<Old, Old, MessagePack> = Typed::with_codec(1);
    const NEW: Typed<New, New, MessagePack> = Typed::with_codec(1);
    let server = Server::new(
        Router::new().typed(NEW, |new| Ok(New { id: new.id + 1, tags: vec![1], ..new })),
    );
    let Client { mut endpoint, session, .. } = Client::new(server.address);
    let mut call = |id| endpoint.call_typed(&mut (), session, OLD, &Old { id, name: "n".into() });
    assert_eq!(call(1000), Ok(Old { id: 1001, name: "n".into() }));
    let error = call(u64::MAX).unwrap_err();
    assert!(
        matches!(&error, CallError::BadRequest(why) if why.contains("expected i64")),
        "{error}"
    );
}

#[derive(Debug, Serialize, Deserialize)]
enum Tree {
    Leaf,
    Node(Box<Tree>),
}

#[test]
fn hostile_bytes_are_errors() {
    fn error<T: std::fmt::Debug + for<'a> Deserialize<'a>>(bytes: &[u8]) -> String {
        <MessagePack as Decode<T>>::decode(bytes).unwrap_err().to_string()
    }
    assert!(error::<Tree>(&b"\x81\xa4Node".repeat(1_000_000)).contains("nested too deeply"));
    // Arrays within arrays, in a field that is to be ignored.
    error::<Old>(&[&b"\x81\xa1x"[..], &[0x91; 1_000_000]].concat());
    // Lengths of 4 GiB, with nothing behind them.
    error::<String>(b"\xdb\xff\xff\xff\xff");
    error::<Vec<()>>(b"\xdd\xff\xff\xff\xff");

    let mut bytes = Vec::new();
    MessagePack::encode(&7_u8, &mut bytes).unwrap();
    assert_eq!(error::<u8>(&bytes.repeat(3)), "2 left over");
}
