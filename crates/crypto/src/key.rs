//! The handle that a backend returns for installed keys.

use std::any::Any;
use std::sync::Arc;

/// A handle on installed keys. A batch holds a clone, so the keys outlive their last job.
#[derive(Clone)]
pub struct Key {
    backend: &'static str,
    state: Arc<dyn Any + Send + Sync>,
}

impl Key {
    /// Wraps `state`, which is the backend's own form of the keys.
    pub fn new(backend: &'static str, state: impl Any + Send + Sync) -> Self {
        Self { backend, state: Arc::new(state) }
    }

    /// The backend that processes this key's jobs. It differs from the installing backend if that lacks the suite.
    pub fn backend(&self) -> &'static str {
        self.backend
    }

    /// The backend's own form of the keys, or `None` if it is not a `T`.
    pub fn state<T: Any>(&self) -> Option<&T> {
        self.state.downcast_ref()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }
}
