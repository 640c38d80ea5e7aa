//! What is wrong with a spec, and in which field.

use std::fmt;

/// Why a spec cannot be carried out: a field has a value that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct SpecError {
    /// The field's path.
    pub field: String,
    /// What is wrong with it.
    pub problem: String,
}

impl SpecError {
    /// An error in `field`.
    pub fn invalid(field: impl Into<String>, problem: impl ToString) -> Self {
        Self {
            field: field.into(),
            problem: problem.to_string(),
        }
    }
}

/// Something in a spec that is ignored or adjusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// The field's path.
    pub field: String,
    /// A sentence for Events, which users may match on.
    pub message: String,
    /// Whether that sentence says which field it is about. Those that are kept from Flagger do not.
    pub names_field: bool,
}

impl Warning {
    /// A sentence that is the path of `field` followed by `rest`, which brings its own space or colon.
    pub fn about(field: impl Into<String>, rest: impl fmt::Display) -> Self {
        let field = field.into();
        Self {
            message: format!("{field}{rest}"),
            field,
            names_field: true,
        }
    }

    /// A sentence about `field` that stands by itself.
    pub fn worded(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            field: field.into(),
            message: message.into(),
            names_field: false,
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
