//! The calls that have started, and that a channel may repeat.

use crate::tokio::desk::{Call, Ticket};
use crate::tokio::parcel::Parcel;

/// By ticket.
#[derive(Default)]
pub(super) struct Kept(Vec<Entry>);

#[derive(Default)]
struct Entry {
    call: Option<Call>,
    /// Stands for the batch of a call whose request is short. Hardly any call is repeated, so that gets
    /// no buffer of its own until then.
    bytes: Vec<u8>,
}

impl Kept {
    /// `batch` has the bytes of the call's batch.
    #[inline]
    pub(super) fn insert(&mut self, call: Call, batch: &[u8]) {
        let index = call.ticket.0 as usize;
        if self.0.len() <= index {
            self.0.resize_with(index + 1, Entry::default);
        }
        let entry = &mut self.0[index];
        let call = entry.call.insert(call);
        if let Some(request) = call.request.in_batch(batch) {
            entry.bytes.clear();
            entry.bytes.reserve_exact(request.len());
            entry.bytes.extend_from_slice(request);
            call.request = Parcel::InBatch(0..request.len() as u32);
        }
    }

    #[inline]
    pub(super) fn forget(&mut self, ticket: Ticket) {
        if let Some(entry) = self.0.get_mut(ticket.0 as usize) {
            entry.call = None;
        }
    }

    pub(super) fn take(&mut self, ticket: Ticket) -> Option<Call> {
        let entry = self.0.get_mut(ticket.0 as usize)?;
        let mut call = entry.call.take()?;
        call.request.keep(&entry.bytes);
        Some(call)
    }
}
