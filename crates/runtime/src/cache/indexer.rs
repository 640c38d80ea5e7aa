//! What a controller tells the cache about its objects.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use serin_object::Kind;

use super::State;
use crate::{Name, WatchKey, work_queue::Key};

/// Labels by name. They need not be ones that an object has.
pub type Labels = BTreeMap<String, String>;

/// Says what to keep of each object, how to find it, and what follows from a change.
pub trait Indexer: Sized + Send + Sync + 'static {
    /// What is reconciled, and so what is woken.
    type Key: Key;
    /// What is kept of an object. A change that leaves it equal wakes nobody.
    type View: PartialEq + Send + Sync;
    /// The controller's own indexes. They are under the cache's lock, so they always agree with the stores.
    type Derived: Send;

    /// Reduces `object` to what the controller reads.
    fn view(&self, kind: Kind, object: &Value) -> Self::View;

    /// Whether the cache keeps only the objects of `kind` that are asked for by name, and those that it
    /// [always keeps](Self::always_keeps). The others then cost no memory, but the first to ask for one waits for a
    /// direct read.
    fn is_partial(_kind: Kind) -> bool {
        false
    }

    /// Whether an object of a partial kind is kept although nobody has asked for it.
    fn always_keeps(_view: &Self::View) -> bool {
        false
    }

    /// Whether the controller has [wanted](State::want) all that it can foresee of a partial kind. The list waits for that.
    fn has_wanted_all(_state: &State<Self>, _watch_key: &WatchKey) -> bool {
        true
    }

    /// The labels under which [`Reader::with_labels`](super::Reader::with_labels) finds an object.
    fn labels(_kind: Kind, _view: &Self::View) -> Labels {
        Labels::new()
    }

    /// Whether the label of this name finds objects whatever their namespace.
    fn spans_namespaces(_label: &str) -> bool {
        false
    }

    /// An object's view has changed. Its readers are woken already, and this wakes any others.
    fn changed(state: &mut State<Self>, change: Change<'_, Self::View>);

    /// A list of `kind` has ended.
    fn listed(_state: &mut State<Self>, _kind: Kind) {}

    /// The watch of `kind` has begun or ceased to [block](super::Store::blocked) its readers.
    fn blocked_changed(_state: &mut State<Self>, _kind: Kind) {}
}

/// One object, before and after.
pub struct Change<'a, View> {
    /// Its kind.
    pub kind: Kind,
    /// Its name.
    pub name: &'a Name,
    /// `None` if it is new, or if a list found it to be gone.
    pub before: Option<Arc<View>>,
    /// `None` if it is gone.
    pub after: Option<Arc<View>>,
    /// Whether the first list of its kind has ended.
    pub is_synced: bool,
}
