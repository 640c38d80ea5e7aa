//! Why a query could not be parsed or rendered.

use super::{MAX_BYTES, MAX_DEPTH, MAX_NESTING, MAX_STEPS, MAX_VARIABLES, MAX_WIDTH};

/// A message may repeat part of the query, and ends up in Events and in the status, which have little room.
const MAX_MESSAGE_CHARS: usize = 160;

/// An error in a query. It displays as one short line, which starts with the line's number.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {}", .problem.one_line())]
pub struct TemplateError {
    line: usize,
    problem: Problem,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Problem {
    #[error("unclosed {0}")]
    Unclosed(&'static str),
    #[error("`{0}` has no {{{{ end }}}}")]
    NoEnd(&'static str),
    #[error("unexpected `{0}`")]
    Unexpected(String),
    #[error("expected {expected}, found `{found}`")]
    Expected { expected: &'static str, found: String },
    #[error("invalid {kind} {text}")]
    Literal { kind: &'static str, text: String },
    #[error("not supported: {0}")]
    Unsupported(String),
    #[error("only a function takes arguments, and `{0}` is not one")]
    NotAFunction(String),
    #[error("`{0}` outside the body of a range")]
    OutsideLoop(&'static str),
    #[error("unknown function `{0}`")]
    UnknownFunction(String),
    #[error("undefined variable `{0}`")]
    UndefinedVariable(String),
    #[error("undefined template `{0}`")]
    UndefinedTemplate(String),
    #[error("a second definition of template `{0}`")]
    Redefined(String),
    #[error("a key with `-` needs index: write (index variables \"{0}\")")]
    DashedKey(String),
    #[error("templateVariables has no key `{0}`")]
    MissingKey(String),
    #[error("there is no data to read `.{0}` from: write values without a dot, as in {{{{ target }}}}")]
    NoData(String),
    #[error("{kind} has no key `{key}`")]
    NotAMap { kind: &'static str, key: String },
    #[error("there is no value to print")]
    NoValue,
    #[error("`{0}` cannot take {1}")]
    Arguments(String, String),
    #[error("`{0}` is out of range for a string of {1} bytes")]
    OutOfRange(&'static str, usize),
    #[error("printf has {0}")]
    Format(&'static str),
    #[error("the {0} is longer than {MAX_BYTES} bytes")]
    TooLong(&'static str),
    #[error("blocks and parentheses nest more than {MAX_NESTING} deep")]
    TooNested,
    #[error("blocks and template calls nest more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("more than {MAX_VARIABLES} variables are in scope")]
    TooManyVariables,
    #[error("rendering takes more than {MAX_STEPS} steps")]
    TooManySteps,
    #[error("printf has a width or precision above {MAX_WIDTH}")]
    TooWide,
}

impl Problem {
    pub(super) fn at(self, line: usize) -> TemplateError {
        TemplateError { line, problem: self }
    }

    fn one_line(&self) -> String {
        let message = self.to_string().replace(char::is_control, " ");
        let mut line = message.split_whitespace().collect::<Vec<_>>().join(" ");
        if let Some((end, _)) = line.char_indices().nth(MAX_MESSAGE_CHARS) {
            line.replace_range(end.., "...");
        }
        line
    }
}
