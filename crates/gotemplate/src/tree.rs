//! A query once it is parsed. Pipelines, keys and `else if` chains are stored as lists, so the tree is no deeper than
//! the source's nesting.

use super::{functions::Function, value::Value};

/// A `$variable`, by its position among those in scope. The first is `$`.
pub(super) type VariableIndex = usize;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Node {
    pub line: usize,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    Text(String),
    /// Prints the value, unless it goes to a variable.
    Evaluate(Expression),
    /// `if`, or `with`, which binds the dot. There is one more arm for each `else if` or `else with`.
    Branch {
        binds_dot: bool,
        arms: Vec<(Expression, Vec<Node>)>,
        otherwise: Vec<Node>,
    },
    Range {
        over: Expression,
        body: Vec<Node>,
        otherwise: Vec<Node>,
    },
    Break,
    Continue,
    Include {
        name: String,
        dot: Option<Expression>,
    },
}

/// A pipeline, and the variables that it declares or assigns.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Expression {
    /// The first of a range's two variables.
    pub key: Option<VariableIndex>,
    pub value: Option<VariableIndex>,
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
    Variable(VariableIndex),
    Call(Call),
    Parenthesized(Box<Pipeline>),
}
