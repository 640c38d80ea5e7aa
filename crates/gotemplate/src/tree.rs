//! A query once it is parsed. Chains are lists, so the tree is no deeper than the source's nesting.

use super::{functions::Function, value::Value};

/// A `$variable`, by its position among those in scope. The first is `$`.
pub(super) type Slot = usize;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Node {
    pub line: usize,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    Text(String),
    /// Prints the value, unless it goes to a variable.
    Evaluate(Binding),
    /// `if`, or `with`, which binds the dot. There is one more arm for each `else if` or `else with`.
    Branch {
        binds_dot: bool,
        arms: Vec<(Binding, Vec<Node>)>,
        otherwise: Vec<Node>,
    },
    Range {
        over: Binding,
        body: Vec<Node>,
        otherwise: Vec<Node>,
    },
    Break,
    Continue,
    Include {
        name: String,
        dot: Option<Binding>,
    },
}

/// A pipeline, and the variables that it declares or assigns.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Binding {
    /// The first of a range's two variables.
    pub key: Option<Slot>,
    pub value: Option<Slot>,
    pub pipeline: Pipeline,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pipeline {
    pub first: Operand,
    pub rest: Vec<Call>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Call {
    pub line: usize,
    pub function: Function,
    pub arguments: Vec<Operand>,
}

/// A term, and the `.keys` that follow it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Operand {
    pub line: usize,
    pub term: Term,
    pub keys: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Term {
    Literal(Value<'static>),
    Dot,
    Variable(Slot),
    Call(Call),
    Group(Box<Pipeline>),
}
