//! The part of each session whose type the host chooses: its controller and its route.
//!
//! It lies apart from the rest of the session so that [`Sessions`](crate::hub::Sessions), and with
//! it every handler, is one type whatever the controller and the device.

use crate::congestion::Controller;
use crate::hub::host::{Host, ListOf, Owned};
use crate::hub::ids::SessionId;
use crate::storage::Table;

pub(super) struct Link<C, R> {
    pub(super) route: R,
    pub(super) controller: C,
}

type Place<H, C, R> = Option<Owned<H, Link<C, R>>>;

/// A session has a link from its first turn, or from being accepted, until it is removed.
pub(super) struct Links<H: Host, C, R> {
    by_index: ListOf<H, Place<H, C, R>>,
    /// What each session's controller is cloned from.
    pattern: C,
}

impl<H: Host, C: Controller, R> Links<H, C, R> {
    pub(super) fn new(pattern: C) -> Self {
        Self { by_index: Default::default(), pattern }
    }

    /// A link with a fresh controller.
    pub(super) fn make(&self, route: R) -> Link<C, R> {
        Link { route, controller: self.pattern.clone() }
    }

    pub(super) fn insert(&mut self, id: SessionId, link: Link<C, R>) {
        let index = id.index as usize;
        if self.by_index.len() <= index {
            self.by_index.set_len(index + 1);
        }
        self.by_index[index] = Some(link.into());
    }

    pub(super) fn remove(&mut self, id: SessionId) {
        if let Some(link) = self.by_index.get_mut(id.index as usize) {
            *link = None;
        }
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, id: SessionId) -> Option<&mut Link<C, R>> {
        self.by_index.get_mut(id.index as usize)?.as_deref_mut()
    }

    /// A live session's controller, or the one that it will start with.
    pub(super) fn controller(&self, id: SessionId) -> &C {
        let link = self.by_index.get(id.index as usize).and_then(Option::as_deref);
        link.map_or(&self.pattern, |link| &link.controller)
    }

    pub(super) fn reset_controller(&mut self, id: SessionId) {
        if let Some(Some(link)) = self.by_index.get_mut(id.index as usize) {
            link.controller = self.pattern.clone();
        }
    }
}
