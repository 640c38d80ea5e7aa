//! How often each thing happened, to show that the seeds which passed did exercise it.

use std::{collections::BTreeMap, fmt};

#[derive(Default)]
pub(crate) struct Coverage(BTreeMap<(&'static str, String), u64>);

impl Coverage {
    /// Counts `what` under its variant's name.
    pub fn count(&mut self, category: &'static str, what: impl fmt::Debug) {
        let mut name = format!("{what:?}");
        name.truncate(name.find(['(', '{']).unwrap_or(name.len()));
        self.count_named(category, name.trim_end());
    }

    pub fn count_named(&mut self, category: &'static str, name: &str) {
        *self.0.entry((category, name.to_owned())).or_default() += 1;
    }

    pub fn add(&mut self, other: Self) {
        other
            .0
            .into_iter()
            .for_each(|(key, times)| *self.0.entry(key).or_default() += times);
    }

    pub fn has(&self, category: &'static str, name: &str) -> bool {
        self.0.contains_key(&(category, name.to_owned()))
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut last = "";
        for ((category, name), times) in &self.0 {
            if std::mem::replace(&mut last, category) != *category {
                writeln!(f, "{category}")?;
            }
            writeln!(f, "{times:>12}  {name}")?;
        }
        Ok(())
    }
}
