//! The one way in which a condition is set.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serin_api::resources::Condition;

/// A status's conditions. Their order is stable, and other people's are left alone.
pub(super) struct Conditions<'a> {
    pub list: &'a mut Vec<Condition>,
    pub generation: i64,
    pub now: &'a Time,
}

impl Conditions<'_> {
    pub fn has(&self, kind: &str) -> bool {
        self.list.iter().any(|condition| condition.r#type == kind)
    }

    pub fn remove(&mut self, kind: &str) {
        self.list.retain(|condition| condition.r#type != kind);
    }

    /// `holds` is `None` for `Unknown`. The times move only when what they date has changed.
    pub fn set(&mut self, kind: &str, holds: Option<bool>, reason: &str, message: &str) {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        if !self.has(kind) {
            self.list.push(Condition { r#type: kind.to_owned(), ..Condition::default() });
        }
        for condition in self.list.iter_mut().filter(|condition| condition.r#type == kind) {
            if condition.status != status {
                condition.last_transition_time = Some(self.now.clone());
            }
            if condition.status != status || condition.reason != reason {
                condition.last_update_time = Some(self.now.clone());
            }
            (condition.status, condition.reason) = (status.to_owned(), reason.to_owned());
            condition.message = Some(super::capped(message.to_owned()));
            condition.observed_generation = Some(self.generation);
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn a_new_reason_moves_the_update_time_and_only_a_new_status_moves_the_transition_time() {
        let mut list = Vec::new();
        let mut set = |second, holds, reason, message| {
            let now = Time(Timestamp::from_second(second).unwrap());
            Conditions { list: &mut list, generation: 1, now: &now }.set("Promoted", holds, reason, message);
            [&list[0].last_update_time, &list[0].last_transition_time].map(|time| time.as_ref().unwrap().0.as_second())
        };
        assert_eq!(set(1, None, "Progressing", "a"), [1, 1]);
        assert_eq!(set(2, None, "Progressing", "b"), [1, 1]);
        assert_eq!(set(3, None, "Promoting", "b"), [3, 1]);
        assert_eq!(set(4, Some(true), "Succeeded", "b"), [4, 4]);
    }
}
