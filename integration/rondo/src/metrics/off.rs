//! The meter that counts nothing.

use packet_codec::wire::Status;

use super::Side;
use crate::{CallError, Method, StreamId};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stamp(());

impl Stamp {
    #[inline(always)]
    pub(crate) fn now(_: Method) -> Self {
        Self(())
    }
}

#[derive(Default)]
pub(crate) struct Meter(());

impl Meter {
    #[inline(always)]
    pub(crate) fn end_call(&mut self, _: Stamp, _: Option<&CallError>) {}

    #[inline(always)]
    pub(crate) fn begin_request(&mut self, _: Method) {}

    #[inline(always)]
    pub(crate) fn take_request(&mut self) -> Stamp {
        Stamp(())
    }

    #[inline(always)]
    pub(crate) fn end_request(&mut self, _: Stamp, _: Status) {}

    pub(crate) fn begin_stream(&mut self, _: StreamId, _: Side, _: Stamp) {}

    pub(crate) fn finish_stream(&mut self, _: StreamId, _: Status) {}

    pub(crate) fn end_stream(&mut self, _: StreamId, _: Option<&CallError>) {}
}
