//! Which direct reads are needed, and how soon. [`crate::direct_reads`] makes them.

use std::{collections::BTreeMap, time::Duration};

use serin_object::Kind;
use tokio::{sync::mpsc::UnboundedSender, time::Instant};

use super::{Dependency, Indexer, Part, State, Unknown, dependents::StoreId, wanted::Knowledge};
use crate::{ApiError, Name, Priority};

/// Most lists end sooner, and then cost no other call.
const GRACE: Duration = Duration::from_millis(500);

/// How out of date an urgent reader's object can be while its watch is behind.
pub(crate) const REFRESH: Duration = Duration::from_secs(5);

/// Part of a store, to be read from the API server.
#[derive(Debug)]
pub struct DirectRead {
    store: StoreId,
    pub(crate) kind: Kind,
    pub(crate) part: Part,
    pub(crate) reason: Reason,
}

/// Why a store cannot answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// Its watch is behind.
    Behind,
    /// It is partial, and may have dropped the object.
    Dropped,
}

/// When the next call of a [`DirectRead`] is to be made.
pub(crate) struct Due {
    pub at: Instant,
    pub priority: Priority,
}

pub(super) struct DirectReads {
    sender: UnboundedSender<DirectRead>,
    /// For each part that has no answer yet, the highest priority among the readers that wait for it.
    priorities: BTreeMap<Dependency, Priority>,
}

impl DirectReads {
    pub fn new(sender: UnboundedSender<DirectRead>) -> Self {
        Self {
            sender,
            priorities: BTreeMap::new(),
        }
    }

    fn ask(&self, store: StoreId, kind: Kind, part: Part, reason: Reason) {
        // The receiver is gone only when the process is stopping.
        let _ = self.sender.send(DirectRead {
            store,
            kind,
            part,
            reason,
        });
    }

    fn raise(&mut self, store: StoreId, part: &Part, priority: Priority) {
        let highest = self.priorities.entry(Dependency::new(store, part)).or_insert(priority);
        *highest = priority.min(*highest);
    }
}

impl DirectRead {
    fn dependency(&self) -> Dependency {
        Dependency::new(self.store, &self.part)
    }

    fn dropped_object(&self) -> Option<&Name> {
        match (&self.part, self.reason) {
            (Part::Object(name), Reason::Dropped) => Some(name),
            _ => None,
        }
    }
}

/// For readers.
impl<I: Indexer> State<I> {
    /// Has `part` read, and read again for as long as its store is behind.
    pub(super) fn read_while_behind(&mut self, id: StoreId, kind: Kind, part: &Part, priority: Priority) {
        if !self.stores[id].has_recent(part) {
            self.reads.raise(id, part, priority);
        }
        if self.stores[id].begin_direct_read(part) {
            self.reads.ask(id, kind, part.clone(), Reason::Behind);
        }
    }

    /// Asks for an object that [may have been dropped](Self::may_have_dropped), and says why it is unknown so far.
    pub(super) fn read_dropped(&mut self, id: StoreId, kind: Kind, name: &Name, priority: Priority) -> Unknown {
        let part = Part::Object(name.clone());
        self.reads.raise(id, &part, priority);
        match self.wanted.get(kind, name) {
            Some(Knowledge::Failed(reason)) => return Unknown::Blocked(reason.to_string()),
            Some(Knowledge::Awaited) => {}
            Some(Knowledge::None | Knowledge::Complete) | None => {
                self.wanted.set(kind, name, Knowledge::Awaited);
                self.reads.ask(id, kind, part, Reason::Dropped);
            }
        }
        Unknown::Listing
    }
}

/// For the task that makes the calls.
impl<I: Indexer> State<I> {
    pub(super) fn next_call(&mut self, read: &DirectRead) -> Option<Due> {
        let due = match read.dropped_object() {
            Some(name) => self.next_call_for_dropped(read, name),
            None => self.next_call_while_behind(read),
        };
        if due.is_none() {
            self.reads.priorities.remove(&read.dependency());
        }
        due
    }

    fn next_call_for_dropped(&mut self, read: &DirectRead, name: &Name) -> Option<Due> {
        let is_needed = match self.wanted.get(read.kind, name) {
            Some(Knowledge::Awaited) => true,
            Some(Knowledge::Failed(_)) if self.has_readers(read) => true,
            Some(Knowledge::Failed(_)) => {
                self.wanted.set(read.kind, name, Knowledge::None);
                false
            }
            // An event or another reply has come meanwhile, and may not have changed the store.
            Some(Knowledge::None | Knowledge::Complete) | None => {
                self.wake(self.dependents.of(read.dependency()));
                false
            }
        };
        is_needed.then(|| Due {
            at: Instant::now(),
            priority: self.priority_of(read),
        })
    }

    fn next_call_while_behind(&mut self, read: &DirectRead) -> Option<Due> {
        let store = &self.stores[read.store];
        let Some(behind_since) = store.behind_since().filter(|_| self.has_readers(read)) else {
            self.stores[read.store].end_direct_read(&read.part);
            return None;
        };
        let (wait, priority) = match self.priority_of(read) {
            // Nobody waits for a refresh, and many of them must not starve other work.
            _ if store.has_recent(&read.part) => (REFRESH, Priority::Fresh),
            Priority::Urgent => (Duration::ZERO, Priority::Urgent),
            priority => (GRACE, priority),
        };
        Some(Due {
            at: behind_since + wait,
            priority,
        })
    }

    fn has_readers(&self, read: &DirectRead) -> bool {
        self.dependents.of(read.dependency()).next().is_some()
    }

    fn priority_of(&self, read: &DirectRead) -> Priority {
        let asked = self.reads.priorities.get(&read.dependency());
        asked.copied().unwrap_or(Priority::Fresh)
    }

    pub(super) fn was_read(&mut self, read: &DirectRead, error: Option<&ApiError>) {
        match read.dropped_object() {
            Some(name) if self.may_have_dropped(read.kind, name) => {
                let knowledge = match error {
                    Some(error) => Knowledge::Failed(format!("{} cannot be read: {error}", name.at(read.kind)).into()),
                    // A list ended during the call, so the reply was not used. The reader will ask again.
                    None => Knowledge::None,
                };
                self.wanted.set(read.kind, name, knowledge);
            }
            Some(name) => self.wanted.set(read.kind, name, Knowledge::Complete),
            None => self.stores[read.store].note_direct_read(&read.part, error.is_none()),
        }
        if error.is_none() {
            self.reads.priorities.remove(&read.dependency());
        }
        self.wake(self.dependents.of(read.dependency()));
    }
}
