//! `rondo kv`: one operation on a server's store.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;

use rondo::Message;
use rondo_kv::{ClientError, Operation, decode};
use serde::Serialize;
use serde_json::{Value, json};

use crate::call::read_input;
use crate::link::{Callee, Remote, Servers};
use crate::output::{self, Format, usage};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Verb {
    /// Print the key's value; fail if it has none
    Get,
    /// Set the key to VALUE, or else to standard input
    Put,
    /// Remove the key
    #[value(alias = "delete")]
    Del,
    /// Add VALUE, or else 1, to the key's counter, and print the sum
    Incr,
    /// Print the values of KEY and of each VALUE taken as a key, one on a line
    Mget,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rondo kv 127.0.0.1:7400 put colour green
  rondo kv 127.0.0.1:7400 get colour
  rondo kv 127.0.0.1:7400 put photo < photo.jpg
  rondo kv 127.0.0.1:7400 incr visits -5")]
pub(crate) struct Args {
    /// The server, as host:port; or several, with commas, of which one is asked
    #[arg(value_name = "ADDR")]
    server: Servers,
    operation: Verb,
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    #[arg(allow_negative_numbers = true)]
    value: Vec<OsString>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: Remote,
}

enum Question<'a> {
    Get(&'a [u8]),
    Put(&'a [u8], Vec<u8>),
    Delete(&'a [u8]),
    Incr(&'a [u8], i64),
    MultiGet(Vec<&'a [u8]>),
}

enum Answer {
    Value(Option<Vec<u8>>),
    Stored,
    Deleted(bool),
    Count(i64),
    Values(Vec<Option<Vec<u8>>>),
}

impl Args {
    fn question(&self) -> anyhow::Result<Question<'_>> {
        let key = self.key.as_bytes();
        Ok(match (self.operation, &self.value[..]) {
            (Verb::Get, []) => Question::Get(key),
            (Verb::Del, []) => Question::Delete(key),
            (Verb::Put, []) if std::io::stdin().is_terminal() => {
                return Err(usage("put needs a VALUE, or a file or pipe on standard input"));
            }
            (Verb::Put, []) => Question::Put(key, read_input(self.remote.link.max_message)?),
            (Verb::Put, [value]) => Question::Put(key, value.as_bytes().into()),
            (Verb::Incr, []) => Question::Incr(key, 1),
            (Verb::Incr, [amount]) => match amount.to_string_lossy().parse() {
                Ok(amount) => Question::Incr(key, amount),
                Err(_) => return Err(usage(format!("{amount:?} is not a 64-bit integer"))),
            },
            (Verb::Mget, more) => Question::MultiGet(
                [&self.key].into_iter().chain(more).map(|k| k.as_bytes()).collect(),
            ),
            (_, [.., extra]) => return Err(usage(format!("unexpected argument {extra:?}"))),
        })
    }
}

impl Question<'_> {
    async fn ask(self, callee: Callee) -> Result<Answer, ClientError> {
        let call = async |operation: Operation<'_>| {
            let (method, request) = operation.to_request()?;
            Ok::<_, ClientError>(callee.call(method, request).await)
        };
        Ok(match self {
            Self::Get(key) => {
                Answer::Value(decode::get(call(Operation::Get(key)).await?)?.map(Message::into_vec))
            }
            Self::Put(key, value) => {
                decode::put(call(Operation::Put(key, &value)).await?).map(|()| Answer::Stored)?
            }
            Self::Delete(key) => {
                Answer::Deleted(decode::delete(call(Operation::Delete(key)).await?)?)
            }
            Self::Incr(key, amount) => {
                Answer::Count(decode::incr(call(Operation::Incr(key, amount)).await?)?)
            }
            Self::MultiGet(keys) => {
                let values = decode::multi_get(call(Operation::MultiGet(&keys)).await?)?;
                Answer::Values(
                    Some(values)
                        .filter(|all| all.len() == keys.len())
                        .ok_or(ClientError::BadReply)?,
                )
            }
        })
    }
}

/// A value in JSON: text, or else an array of its bytes.
#[derive(Serialize)]
#[serde(untagged)]
enum Shown<'a> {
    Text(&'a str),
    Bytes(Option<&'a [u8]>),
    Count(i64),
}

impl<'a> Shown<'a> {
    fn of(value: &'a Option<Vec<u8>>) -> Self {
        match value.as_deref().map(str::from_utf8) {
            Some(Ok(text)) => Self::Text(text),
            _ => Self::Bytes(value.as_deref()),
        }
    }
}

/// The field that holds an answer.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Field<'a> {
    Value(Shown<'a>),
    Stored(bool),
    Deleted(bool),
    Values(Vec<Shown<'a>>),
}

#[derive(Serialize)]
struct Report<'a> {
    settings: Value,
    #[serde(flatten)]
    answer: Field<'a>,
}

impl Answer {
    fn field(&self) -> Field<'_> {
        match self {
            Self::Value(value) => Field::Value(Shown::of(value)),
            Self::Stored => Field::Stored(true),
            Self::Deleted(existed) => Field::Deleted(*existed),
            Self::Count(sum) => Field::Value(Shown::Count(*sum)),
            Self::Values(values) => Field::Values(values.iter().map(Shown::of).collect()),
        }
    }

    fn print(&self) -> anyhow::Result<()> {
        let line = |value: &[u8]| output::write(value).and_then(|()| output::write(b"\n"));
        match self {
            Self::Value(Some(value)) if std::io::stdout().is_terminal() => line(value),
            Self::Value(Some(value)) => output::write(value),
            Self::Count(sum) => output::line(sum),
            Self::Values(values) => {
                values.iter().try_for_each(|v| line(v.as_deref().unwrap_or_default()))
            }
            Self::Value(None) | Self::Stored | Self::Deleted(_) => Ok(()),
        }
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let question = args.question()?;
    let answer =
        args.remote.visit(&args.server, async |callee| Ok(question.ask(callee).await?))?;
    if args.format.json {
        let mut settings = serde_json::to_value(&args.remote)?;
        settings["server"] = json!(args.server);
        settings["operation"] = json!(args.operation);
        settings["key"] = json!(args.key.to_string_lossy());
        output::json_line(&Report { settings, answer: answer.field() })?;
    } else {
        answer.print()?;
    }
    anyhow::ensure!(!matches!(answer, Answer::Value(None)), "the key {:?} was not found", args.key);
    Ok(())
}
