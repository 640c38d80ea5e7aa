//! Parses the inside of an action: variables, pipelines and operands.

use super::{Parsed, Parser};
use crate::{
    MAX_VARIABLES,
    error::Problem,
    functions::Function,
    lex::{Kind, Token},
    tree::{Call, Expression, Operand, Pipeline, Term, VariableIndex},
    value::Value,
};

const KEYWORDS: [&str; 10] = [
    "block", "break", "continue", "define", "else", "end", "if", "range", "template", "with",
];

impl<'a> Parser<'a> {
    /// A pipeline, after an optional `$a :=` or `$a =`. Only a range may have a `pair` of variables.
    pub(super) fn expression(&mut self, pair: bool) -> Parsed<Expression> {
        let binds = |name: &Token, sign: &Token| name.kind == Kind::Variable && matches!(sign.text, ":=" | "=");
        let (key, value, sign, rest) = match self.rest {
            [value, sign, rest @ ..] if binds(value, sign) => (None, value, sign, rest),
            [key, comma, value, sign, rest @ ..]
                if pair && key.kind == Kind::Variable && comma.text == "," && binds(value, sign) =>
            {
                (Some(key), value, sign, rest)
            }
            _ => {
                return Ok(Expression {
                    key: None,
                    value: None,
                    pipeline: self.pipeline()?,
                });
            }
        };
        self.rest = rest;
        // The pipeline comes first, so that `$a := $a` reads the outer variable.
        let pipeline = self.pipeline()?;
        let mut variable_index = |name| {
            if sign.text == ":=" {
                self.declare(name)
            } else {
                self.find(name)
            }
        };
        Ok(Expression {
            key: key.map(&mut variable_index).transpose()?,
            value: Some(variable_index(value)?),
            pipeline,
        })
    }

    fn declare(&mut self, name: &Token<'a>) -> Parsed<VariableIndex> {
        let variable_index = self.variables.len();
        self.variables.push(name.text);
        if variable_index > MAX_VARIABLES {
            Err(Problem::TooManyVariables.at(name.line))
        } else {
            Ok(variable_index)
        }
    }

    fn find(&self, name: &Token) -> Parsed<VariableIndex> {
        let variable_index = self.variables.iter().rposition(|known| *known == name.text);
        variable_index.ok_or_else(|| Problem::UndefinedVariable(name.text.into()).at(name.line))
    }

    fn pipeline(&mut self) -> Parsed<Pipeline> {
        if self.next_is(&["nil"]) {
            return Err(self.expected("a value"));
        }
        let (first, mut rest) = (self.command(false)?, Vec::new());
        while self.eat("|") {
            if let Term::Call(call) = self.command(true)?.term {
                rest.push(call);
            }
        }
        Ok(Pipeline { first, rest })
    }

    /// An operand with its arguments. It is a call if it has any, or if a value is `piped` into it.
    fn command(&mut self, piped: bool) -> Parsed<Operand> {
        let start = self.rest;
        let mut head = self.operand()?;
        let taken = start.len() - self.rest.len();
        let mut arguments = Vec::new();
        while !self.next_is(&["|", ")", "}}"]) {
            if !self.rest.first().is_some_and(|token| token.spaced) {
                return Err(self.expected("a space"));
            }
            arguments.push(self.operand()?);
        }
        match &mut head.term {
            Term::Call(call) if head.keys.is_empty() => call.arguments = arguments,
            _ if arguments.is_empty() && !piped => {}
            _ => return Err(Problem::NotAFunction(start.iter().take(taken).map(|t| t.text).collect()).at(head.line)),
        }
        Ok(head)
    }

    fn operand(&mut self) -> Parsed<Operand> {
        let token = self.take_if(|token| token.kind != Kind::Symbol || matches!(token.text, "." | "("));
        let token = token.ok_or_else(|| self.expected("a value"))?;
        let (line, mut keys) = (token.line, Vec::new());
        let key = |token: &Token| token.text.trim_start_matches('.').to_owned();
        let term = match (&token.kind, token.text) {
            (Kind::Literal(value), _) => Term::Literal(value.clone()),
            (Kind::Variable, _) if self.next_is(&[":=", "="]) => {
                return Err(Problem::Unsupported("an assignment inside a pipeline".into()).at(line));
            }
            (Kind::Variable, _) => Term::Variable(self.find(token)?),
            (Kind::Key, _) => {
                keys.push(key(token));
                Term::Dot
            }
            (_, ".") => {
                return Ok(Operand {
                    line,
                    term: Term::Dot,
                    keys,
                });
            }
            (_, "(") => {
                let pipeline = self.nested(Self::pipeline)?;
                self.expect(")")?;
                Term::Parenthesized(Box::new(pipeline))
            }
            (_, "nil") => Term::Literal(Value::Nil),
            (_, word @ ("true" | "false")) => Term::Literal(Value::Bool(word == "true")),
            (_, word) if KEYWORDS.contains(&word) => return Err(Problem::Unexpected(word.into()).at(line)),
            (_, word) => {
                let function = Function::named(word).ok_or_else(|| Problem::UnknownFunction(word.into()).at(line))?;
                Term::Call(Call {
                    line,
                    function,
                    arguments: Vec::new(),
                })
            }
        };
        while let Some(token) = self.take_if(|token| token.kind == Kind::Key && !token.spaced) {
            keys.push(key(token));
        }
        Ok(Operand { line, term, keys })
    }
}
