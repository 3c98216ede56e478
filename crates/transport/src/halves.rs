//! Lets each half of a wrapper reach the matching half of the transport that it wraps.
//!
//! [`Transport::split`] only lends its halves, so a wrapper's own halves must point into the wrapped
//! transport. Safe code can `mem::swap` a half out of its wrapper. So each half shares ownership of
//! the transport, and the whole is touched only by whoever shows both halves.
#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::Transport;

/// The half `H` of a wrapped transport `T`.
pub(crate) struct Half<T, H> {
    whole: Arc<UnsafeCell<T>>,
    /// From the latest `split`, and cleared by any other use of the whole.
    half: Cell<Option<NonNull<H>>>,
}

pub(crate) type RxHalf<T> = Half<T, <T as Transport>::Rx>;
pub(crate) type TxHalf<T> = Half<T, <T as Transport>::Tx>;

// SAFETY: a `Half` acts as a `&mut H`. It may also drop the `T` or, with its twin, use it.
unsafe impl<T: Send, H: Send> Send for Half<T, H> {}

impl<T, H> Half<T, H> {
    #[inline]
    fn pointer(&self) -> NonNull<H> {
        self.half.get().expect("a wrapper lends its halves only after `renew`")
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut H {
        // SAFETY: the pointer came from `split`, `whole` keeps its target alive and in place, and
        // the whole has not been used since. It cannot be while `self` is borrowed mutably.
        unsafe { self.pointer().as_mut() }
    }

    #[inline]
    pub(crate) fn with<R>(&self, read: impl FnOnce(&H) -> R) -> R {
        // SAFETY: as in `get_mut`. No caller touches the whole from within `read`.
        read(unsafe { self.pointer().as_ref() })
    }
}

/// Takes a transport apart. Call [`renew`] before using a half.
pub(crate) fn divide<T: Transport>(transport: T) -> (RxHalf<T>, TxHalf<T>) {
    let whole = Arc::new(UnsafeCell::new(transport));
    (Half { whole: whole.clone(), half: Cell::new(None) }, Half { whole, half: Cell::new(None) })
}

/// Points both halves into the transport again.
#[inline]
pub(crate) fn renew<T: Transport>(rx: &mut RxHalf<T>, tx: &mut TxHalf<T>) {
    let (inner_rx, inner_tx) = whole_mut(rx, tx).split();
    let pointers = (NonNull::from(inner_rx), NonNull::from(inner_tx));
    rx.half.set(Some(pointers.0));
    tx.half.set(Some(pointers.1));
}

#[inline]
pub(crate) fn whole<'a, T: Transport>(rx: &'a RxHalf<T>, tx: &'a TxHalf<T>) -> &'a T {
    // SAFETY: only these two halves can reach the transport, and both are borrowed for `'a`.
    unsafe { &*reunite(rx, tx) }
}

#[inline]
pub(crate) fn whole_mut<'a, T: Transport>(
    rx: &'a mut RxHalf<T>,
    tx: &'a mut TxHalf<T>,
) -> &'a mut T {
    // SAFETY: only these two halves can reach the transport, and both are borrowed mutably for `'a`.
    unsafe { &mut *reunite(rx, tx) }
}

#[inline]
fn reunite<T: Transport>(rx: &RxHalf<T>, tx: &TxHalf<T>) -> *mut T {
    assert!(Arc::ptr_eq(&rx.whole, &tx.whole), "a half was swapped with another transport's");
    rx.half.set(None);
    tx.half.set(None);
    rx.whole.get()
}
