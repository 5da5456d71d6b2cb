//! Cells through which compiled functions call each other, so that a callee can be replaced or freed.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::memory::Executable;
use crate::{Code, Error, Signature};

/// What a [`Link`] calls while it has no code: an [`Entry`](crate::Entry) that also gets the link's `data`.
pub type Fallback = unsafe extern "C-unwind" fn(*mut c_void, *mut c_void, *mut u64, usize) -> u32;

/// Stands for one function in the code that calls it, with the arguments and results in registers.
///
/// [`Compiler::link`](crate::Compiler::link) makes one. Each call reads the link again, so a change
/// holds for every call that starts after it. A clone is the same link.
#[derive(Clone, Debug)]
pub struct Link(Arc<LinkData>);

#[derive(Debug)]
#[repr(C)]
pub(crate) struct LinkData {
    /// The address of the code, or of the stub. It is first, so machine code loads it with no offset.
    target: AtomicUsize,
    pub(crate) fallback: Fallback,
    pub(crate) data: usize,
    /// Calls `fallback`. All the links of one signature share it.
    stub: Arc<Executable>,
    signature: Signature,
}

impl Link {
    pub(crate) fn new(
        signature: Signature,
        stub: Arc<Executable>,
        fallback: Fallback,
        data: usize,
    ) -> Self {
        let target = AtomicUsize::new(stub.address());
        Self(Arc::new(LinkData { target, fallback, data, stub, signature }))
    }

    /// Sends calls to this code, until it is dropped. It must be [linkable](crate::Host::is_linkable),
    /// and have the link's signature.
    pub fn set(&self, code: &Code) -> Result<(), Error> {
        let callers =
            code.callers.as_ref().ok_or_else(|| Error::new("the code is not linkable"))?;
        if callers.signature != self.0.signature {
            return Err(Error::new("the code has another signature than the link"));
        }
        let mut links = callers.links.lock().unwrap_or_else(PoisonError::into_inner);
        links.retain(|link| link.strong_count() > 0 && link.as_ptr() != Arc::as_ptr(&self.0));
        links.push(Arc::downgrade(&self.0));
        self.0.target.store(callers.target, Ordering::Release);
        Ok(())
    }

    /// Sends calls to the fallback.
    pub fn clear(&self) {
        self.0.target.store(self.0.stub.address(), Ordering::Release);
    }

    /// Whether calls go to code, and not to the fallback.
    pub fn has_code(&self) -> bool {
        self.0.target.load(Ordering::Acquire) != self.0.stub.address()
    }

    /// The signature that its calls and its code have.
    pub fn signature(&self) -> &Signature {
        &self.0.signature
    }

    /// Its address, which [`Host::linked_callee`](crate::Host::linked_callee) gives to call through
    /// it. A host may keep this in its function objects, and load it for an indirect call, for as
    /// long as the link lives.
    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }
}

/// The links that have been set to one function's code. Dropping it clears those that still are.
#[derive(Debug)]
pub(crate) struct Callers {
    signature: Signature,
    target: usize,
    links: Mutex<Vec<Weak<LinkData>>>,
}

impl Callers {
    pub(crate) fn new(signature: Signature, code: &Executable) -> Self {
        Self { signature, target: code.address(), links: Mutex::default() }
    }
}

impl Drop for Callers {
    fn drop(&mut self) {
        let links = self.links.get_mut().unwrap_or_else(PoisonError::into_inner);
        for link in links.iter().filter_map(Weak::upgrade) {
            let (code, stub) = (self.target, link.stub.address());
            _ = link.target.compare_exchange(code, stub, Ordering::Release, Ordering::Relaxed);
        }
    }
}
