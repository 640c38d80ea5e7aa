//! Go's `text/template`, in which users write metric queries. The operator renders them, and `kubectl serin lint`
//! parses them.
//!
//! ```text
//! source -> lex -> parse -> Template -> eval, with a Scope -> the query
//! ```
//!
//! What Go would render as an error text, such as `<no value>` or `%!d(MISSING)`, is an error here, and so is whatever
//! is not supported. Tenants write these, so the limits below bound the time, stack and memory that one can take.
//!
//! The `gtmpl` crates do not fit: their functions cannot capture a scope, and a missing key must be an error.

mod error;
mod escape;
mod eval;
mod functions;
mod lex;
mod literal;
mod parse;
mod printf;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
mod tree;
mod value;
mod verb;

use std::collections::BTreeMap;

pub use error::TemplateError;

/// The most bytes in the source, in any string along the way, and in the output.
const MAX_BYTES: usize = 64 * 1024;
/// How deep blocks and parentheses may nest in the source.
const MAX_NESTING: usize = 32;
/// How deep blocks and `template` calls may nest while rendering.
const MAX_DEPTH: usize = 64;
/// The most `$variables` in scope at once.
const MAX_VARIABLES: usize = 256;
/// The most steps in one rendering. Each action, operand, call and iteration is a step.
const MAX_STEPS: usize = 100_000;
/// Handling this many bytes is a step too, so that steps bound memory as well as time.
const BYTES_PER_STEP: usize = 16;
/// The largest width or precision in `printf`.
const MAX_WIDTH: usize = 100;

/// What a query can ask for. Each field is a function of the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// The Canary's name.
    pub name: String,
    /// The Canary's namespace.
    pub namespace: String,
    /// The target's name.
    pub target: String,
    /// The name of the main Service.
    pub service: String,
    /// The name of the user's Ingress.
    pub ingress: String,
    /// The name of the user's route, or the candidate's Knative revision.
    pub route: String,
    /// A regular expression for the names of the canary's pods.
    pub pods: String,
    /// `canary`, or `primary` when a comparison asks about that.
    pub side: String,
    /// The check's window, as it should appear in the query.
    pub interval: String,
    /// The check's `templateVariables`.
    pub variables: BTreeMap<String, String>,
}

/// A parsed query.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    body: Vec<tree::Node>,
    definitions: BTreeMap<String, Vec<tree::Node>>,
}

impl Template {
    /// Parses `source`. An unknown function or an undefined `$variable` fails here, even in a branch never taken.
    pub fn parse(source: &str) -> Result<Self, TemplateError> {
        parse::template(lex::tokens(source)?)
    }

    /// The query for `scope`. Values are inserted as they are: neither escaped nor rendered again.
    pub fn render(&self, scope: &Scope) -> Result<String, TemplateError> {
        eval::render(self, scope)
    }
}
