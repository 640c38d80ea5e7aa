//! Splits a query into text and the tokens of its actions. Comments and trimmed white space are dropped.

use super::{MAX_BYTES, TemplateError, error::Problem, literal, value::Value};

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

#[derive(Debug, PartialEq)]
pub(super) enum Kind {
    Text,
    /// A keyword or a function.
    Word,
    /// Punctuation, or a delimiter without its trim marker.
    Symbol,
    Variable,
    Key,
    Literal(Value<'static>),
}

pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub line: usize,
    /// Whether white space precedes it: `variables.a` reads a key, and `variables .a` a call.
    pub spaced: bool,
}

pub(super) fn tokens(source: &str) -> Result<Vec<Token<'_>>, TemplateError> {
    if source.len() > MAX_BYTES {
        let line = 1 + source.bytes().take(MAX_BYTES).filter(|&byte| byte == b'\n').count();
        return Err(Problem::TooLong("query").at(line));
    }
    let mut lexer = Lexer {
        rest: source,
        line: 1,
        tokens: Vec::new(),
    };
    while let Some((text, inside)) = lexer.rest.split_once("{{") {
        let trimmed = inside.strip_prefix('-').and_then(|inside| inside.strip_prefix(SPACE));
        lexer.text(if trimmed.is_some() {
            text.trim_end_matches(SPACE)
        } else {
            text
        });
        lexer.skip_to(trimmed.unwrap_or(inside));
        match lexer.rest.strip_prefix("/*") {
            Some(comment) => lexer.comment(comment)?,
            None => lexer.action()?,
        }
    }
    lexer.text(lexer.rest);
    Ok(lexer.tokens)
}

struct Lexer<'a> {
    rest: &'a str,
    line: usize,
    tokens: Vec<Token<'a>>,
}

impl<'a> Lexer<'a> {
    /// Moves on to `rest`, a suffix of what is left, and returns what it passed.
    fn skip_to(&mut self, rest: &'a str) -> &'a str {
        let passed = self.rest.strip_suffix(rest).unwrap_or_default();
        self.line += passed.matches('\n').count();
        self.rest = rest;
        passed
    }

    fn push(&mut self, kind: Kind, text: &'a str, spaced: bool) {
        self.tokens.push(Token {
            kind,
            text,
            line: self.line,
            spaced,
        });
    }

    fn text(&mut self, text: &'a str) {
        if !text.is_empty() {
            self.push(Kind::Text, text, false);
        }
    }

    fn comment(&mut self, comment: &'a str) -> Result<(), TemplateError> {
        let rest = comment.split_once("*/").and_then(|(_, rest)| after_close(rest));
        self.skip_to(rest.ok_or(Problem::Unclosed("comment: it must end with */}} or */ -}}").at(self.line))?);
        Ok(())
    }

    fn action(&mut self) -> Result<(), TemplateError> {
        let (opened, mut spaced) = (self.line, false);
        self.push(Kind::Symbol, "{{", false);
        loop {
            if let Some(rest) = after_close(self.rest) {
                self.push(Kind::Symbol, "}}", spaced);
                self.skip_to(rest);
                return Ok(());
            } else if let Some(rest) = self.rest.strip_prefix(SPACE) {
                self.skip_to(rest);
                spaced = true;
            } else if self.rest.is_empty() {
                return Err(Problem::Unclosed("action").at(opened));
            } else {
                let line = self.line;
                let (kind, rest) = token(self.rest).map_err(|problem| problem.at(line))?;
                let text = self.skip_to(rest);
                self.tokens.push(Token {
                    kind,
                    text,
                    line,
                    spaced,
                });
                spaced = false;
            }
        }
    }
}

/// What follows the closing delimiter, if `source` starts with one.
fn after_close(source: &str) -> Option<&str> {
    let trimming = source.strip_prefix(SPACE).and_then(|rest| rest.strip_prefix("-}}"));
    trimming
        .map(|rest| rest.trim_start_matches(SPACE))
        .or_else(|| source.strip_prefix("}}"))
}

/// The token that `source` starts with, and what follows it.
fn token(source: &str) -> Result<(Kind, &str), Problem> {
    let in_name = |c: char| c.is_alphanumeric() || c == '_';
    let literal = |(value, rest)| (Kind::Literal(value), rest);
    let mut chars = source.chars();
    let (first, rest) = (chars.next().unwrap_or_default(), chars.as_str());
    let after_name = rest.trim_start_matches(in_name);
    Ok(match (first, chars.next()) {
        ('"', _) => literal(literal::string(rest)?),
        ('`', _) => literal(literal::raw_string(rest)?),
        ('\'', _) => literal(literal::character(rest)?),
        ('0'..='9', _) | ('+' | '-' | '.', Some('0'..='9')) | ('+' | '-', Some('.')) => {
            literal(literal::number(source)?)
        }
        ('$', _) => (Kind::Variable, after_name),
        ('.', Some(next)) if in_name(next) => {
            if after_name
                .strip_prefix('-')
                .is_some_and(|more| more.starts_with(in_name))
            {
                return Err(Problem::DashedKey(
                    rest.chars().take_while(|&c| in_name(c) || c == '-').collect(),
                ));
            }
            (Kind::Key, after_name)
        }
        (':', Some('=')) => (Kind::Symbol, chars.as_str()),
        ('.' | '|' | '(' | ')' | ',' | '=', _) => (Kind::Symbol, rest),
        _ if in_name(first) => (Kind::Word, after_name),
        // A pasted no-break space or curly quote is hard to see, so it is shown by its code.
        _ => return Err(Problem::Unexpected(first.escape_default().to_string())),
    })
}
