//! An application as one of its routers sees it.

use std::ops::Deref;

use jiff::Timestamp;
use serin_api::{Routing, Split};

use crate::{App, Object, Router};

/// An [`App`], with what its Canary asks of one router. A router sees nothing of the others.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RoutedApp<'a> {
    app: &'a App<'a>,
    pub routing: &'a Routing,
    pub router: &'static Router,
}

impl<'a> RoutedApp<'a> {
    pub fn new(app: &'a App<'a>, routing: &'a Routing) -> Self {
        Self {
            app,
            routing,
            router: Router::of(routing.choice),
        }
    }

    pub fn side_objects(self) -> impl Iterator<Item = Object> {
        self.as_its_own((self.router.side_objects)(&self))
    }

    pub fn render(self, split: Split) -> impl Iterator<Item = Object> {
        self.as_its_own((self.router.render)(&self, split))
    }

    pub fn next_overlap_change(&self, split: Split) -> Option<Timestamp> {
        (self.router.next_overlap_change)(self, split)
    }

    /// Only the router that rendered an object can read its status.
    fn as_its_own(self, objects: Vec<Object>) -> impl Iterator<Item = Object> {
        let router = Some(self.routing.choice);
        objects.into_iter().map(move |object| Object { router, ..object })
    }
}

impl<'a> Deref for RoutedApp<'a> {
    type Target = App<'a>;

    fn deref(&self) -> &App<'a> {
        self.app
    }
}
