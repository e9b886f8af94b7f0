//! Who has a cursor open.

use std::any::Any;
use std::sync::{Arc, Weak};

/// The kind of reader that has a cursor open or, while it is closed, the kind that last did.
#[derive(Clone, Debug, Default)]
pub(crate) enum Holder {
    #[default]
    None,
    /// A caller of `Cursor::recv`.
    Library,
    /// Clients of the HTTP API, with the server's state for them.
    Http(HolderState),
    Processor,
}

/// Leads from a cursor's name to its holder's own state, whose type is defined in a folder that
/// `cursor/` does not import. The holder owns that state.
#[derive(Clone, Debug, Default)]
pub(crate) struct HolderState(Option<Weak<dyn Any + Send + Sync>>);

impl HolderState {
    pub fn of<T: Any + Send + Sync>(state: &Arc<T>) -> Self {
        Self(Some(Arc::<T>::downgrade(state)))
    }

    pub fn get<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0.as_ref()?.upgrade()?.downcast().ok()
    }

    pub(super) fn is_alive(&self) -> bool {
        self.0.as_ref().is_some_and(|state| state.strong_count() > 0)
    }
}

impl Holder {
    pub fn http<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        if let Self::Http(state) = self { state.get() } else { None }
    }
}
