//! A digest of all that the operator writes in a scenario, which shows that a refactoring has changed no behaviour.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use serin_runtime::Call;

#[derive(Clone, Default)]
pub(crate) struct WriteLog {
    count: u32,
    digest: DefaultHasher,
}

impl WriteLog {
    /// Hashes `call`, with the time at which it reached the API server. A read is left out.
    pub fn add(&mut self, at: Duration, call: &Call) {
        let (object, body) = match call {
            Call::Create(to, body) | Call::Patch(to, body) | Call::PutStatus(to, body) => (to, Some(body)),
            Call::Delete(to, ..) | Call::Evict { pod: to, .. } => (to, None),
            Call::Get(_) | Call::List { .. } | Call::ListEvents { .. } => return,
        };
        self.count += 1;
        (at, call.verb(), object.to_string(), body).hash(&mut self.digest);
    }
}

impl fmt::Display for WriteLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} writes, {:016x}", self.count, self.digest.finish())
    }
}
