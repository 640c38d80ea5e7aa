//! The values that a query computes with.

use std::collections::BTreeMap;

use super::{MAX_BYTES, error::Problem};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value<'a> {
    /// `nil`, and the dot until something binds it.
    Nil,
    Bool(bool),
    Int(i64),
    /// Always finite, since only literals make one.
    Float(f64),
    Text(String),
    Map(&'a BTreeMap<String, String>),
}

impl Value<'_> {
    pub(super) fn is_true(&self) -> bool {
        match self {
            Self::Nil => false,
            Self::Bool(value) => *value,
            Self::Int(value) => *value != 0,
            Self::Float(value) => *value != 0.0,
            Self::Text(text) => !text.is_empty(),
            Self::Map(map) => !map.is_empty(),
        }
    }

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Nil => "nil",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a float",
            Self::Text(_) => "a string",
            Self::Map(_) => "a map",
        }
    }
}

/// A string that refuses to outgrow the limit.
#[derive(Default)]
pub(super) struct Buffer(String);

impl Buffer {
    pub(super) fn push(&mut self, text: &str) -> Result<(), Problem> {
        if text.len() > MAX_BYTES - self.0.len() {
            return Err(Problem::TooLong("result"));
        }
        self.0.push_str(text);
        Ok(())
    }

    pub(super) fn finish(self) -> String {
        self.0
    }
}
