//! The apps whose checks fail, and when the subject was first told so.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jiff::Timestamp;

use crate::{analysis::Times, apps::App};

#[derive(Clone, Default)]
pub struct Failures(Arc<Mutex<BTreeMap<App, Option<Timestamp>>>>);

impl Failures {
    /// Every request of these apps fails from now on.
    pub fn add(&self, apps: &[App]) {
        self.lock().extend(apps.iter().map(|app| (*app, None)));
    }

    pub fn clear(&self) {
        self.lock().clear();
    }

    /// When a query about each failing app was first answered.
    pub fn first_answers(&self) -> Times {
        self.lock()
            .iter()
            .filter_map(|(app, at)| Some((*app, (*at)?)))
            .collect()
    }

    /// Whether `query` is about a failing app. The first such query is noted.
    pub(super) fn answer(&self, query: &str) -> bool {
        let mut failing = self.lock();
        let Some(first_answer) = App::mentioned_in(query).and_then(|app| failing.get_mut(&app)) else {
            return false;
        };
        first_answer.get_or_insert_with(Timestamp::now);
        true
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<App, Option<Timestamp>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
