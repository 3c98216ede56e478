//! What a handler answers with.

use packet_codec::wire::{Label, Status};

use crate::{AppError, Message};

/// An answer to a request. Anything that makes a [`Message`] makes one, and so do an [`AppError`]
/// and a `Result` of the two.
#[derive(Debug)]
pub struct Reply<'a> {
    pub(crate) label: Label,
    pub(crate) message: Message<'a>,
}

impl Reply<'_> {
    /// Says that no such method is served. The caller takes it that nothing ran.
    pub fn no_such_method() -> Self {
        Self::bare(Status::NO_SUCH_METHOD)
    }

    /// Says that there is no room for the request now. The caller takes it that nothing ran.
    pub fn overloaded() -> Self {
        Self::bare(Status::OVERLOADED)
    }

    /// Says why the request cannot be understood. The caller takes it that nothing ran.
    pub fn bad_request(why: impl Into<String>) -> Self {
        Self { message: why.into().into(), ..Self::bare(Status::BAD_REQUEST) }
    }

    /// The handler's answer is a stream that cannot begin. Only a caller that takes no streams shows
    /// the text.
    #[cfg(feature = "tokio")]
    pub(crate) fn no_stream() -> Self {
        let why = "it is a stream, and this caller takes none: upgrade it";
        Self { label: Label::NO_REPLY_STREAM, message: why.into() }
    }

    pub(crate) fn bare(status: Status) -> Self {
        Self { label: Label { status, code: 0 }, message: Message::default() }
    }

    pub(crate) fn into_owned(self) -> Reply<'static> {
        let reply =
            self.message.try_into_owned().map(|message| Reply { label: self.label, message });
        reply.unwrap_or_else(|| Reply::bare(Status::UNANSWERED))
    }
}

impl<'a, M: Into<Message<'a>>> From<M> for Reply<'a> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn from(message: M) -> Self {
        Self { label: Label::default(), message: message.into() }
    }
}

/// An empty reply.
impl From<()> for Reply<'_> {
    fn from((): ()) -> Self {
        Self::bare(Status::OK)
    }
}

impl From<AppError> for Reply<'_> {
    fn from(error: AppError) -> Self {
        let label = Label { status: Status::APPLICATION, code: error.code() };
        Self { label, message: error.into_detail().into() }
    }
}

impl<'a, M: Into<Message<'a>>> From<Result<M, AppError>> for Reply<'a> {
    #[inline]
    fn from(result: Result<M, AppError>) -> Self {
        result.map_or_else(Self::from, |message| Self::from(message.into()))
    }
}
