//! serin beside KEDA's own code.

use crate::runner::Test;

pub fn table() -> Vec<Test> {
    Vec::new()
}
