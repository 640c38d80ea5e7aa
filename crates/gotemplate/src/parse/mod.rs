//! Builds the tree from tokens. This file parses actions and their blocks.

mod pipeline;

use std::{collections::BTreeMap, mem};

use super::{
    MAX_NESTING, Template, TemplateError,
    error::Problem,
    lex::{Kind, Token},
    tree::{Action, Node},
    value::Value,
};

type Parsed<T> = Result<T, TemplateError>;

pub(super) fn template(tokens: Vec<Token>) -> Parsed<Template> {
    let (variables, definitions) = (vec!["$"], BTreeMap::new());
    let mut parser = Parser {
        rest: &tokens,
        line: 1,
        nesting: 0,
        in_loop: false,
        variables,
        definitions,
    };
    let body = parser.nodes()?;
    match parser.rest.first() {
        Some(extra) => Err(Problem::Unexpected(extra.text.into()).at(extra.line)),
        None => Ok(Template {
            body,
            definitions: parser.definitions,
        }),
    }
}

struct Parser<'a> {
    rest: &'a [Token<'a>],
    /// The line of the last token taken.
    line: usize,
    nesting: usize,
    in_loop: bool,
    /// The variables in scope, oldest first.
    variables: Vec<&'a str>,
    definitions: BTreeMap<String, Vec<Node>>,
}

impl<'a> Parser<'a> {
    fn take_if(&mut self, wanted: impl Fn(&Token) -> bool) -> Option<&'a Token<'a>> {
        let (token, rest) = self.rest.split_first().filter(|(token, _)| wanted(token))?;
        (self.rest, self.line) = (rest, token.line);
        Some(token)
    }

    /// Whether one of these keywords or symbols comes next.
    fn next_is(&self, texts: &[&str]) -> bool {
        self.rest
            .first()
            .is_some_and(|token| token.kind != Kind::Text && texts.contains(&token.text))
    }

    fn eat(&mut self, text: &str) -> bool {
        self.take_if(|token| token.kind != Kind::Text && token.text == text)
            .is_some()
    }

    fn expect(&mut self, text: &'static str) -> Parsed<()> {
        if self.eat(text) {
            Ok(())
        } else {
            Err(self.expected(text))
        }
    }

    fn expected(&self, expected: &'static str) -> TemplateError {
        let (found, line) = self
            .rest
            .first()
            .map_or(("", self.line), |token| (token.text, token.line));
        Problem::Expected {
            expected,
            found: found.into(),
        }
        .at(line)
    }

    /// Parses one level down. The variables declared there end with it.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.nesting == MAX_NESTING {
            return Err(Problem::TooNested.at(self.line));
        }
        let outer = self.variables.len();
        self.nesting += 1;
        let parsed = parse(self)?;
        self.nesting -= 1;
        self.variables.truncate(outer);
        Ok(parsed)
    }

    /// Reads up to an `else` or `end`, which is left to the caller, or to the end of the source.
    fn nodes(&mut self) -> Parsed<Vec<Node>> {
        let (mut nodes, outer) = (Vec::new(), self.variables.len());
        // Outside an action, a token is either text or `{{`.
        while let Some(token) = self.take_if(|_| true) {
            let line = token.line;
            if token.kind == Kind::Text {
                nodes.push(Node {
                    line,
                    action: Action::Text(token.text.into()),
                });
            } else if self.next_is(&["else", "end"]) {
                break;
            } else if self.nesting == 0 && self.eat("define") {
                let name = self.name()?;
                self.define(name, "define", line)?;
            } else {
                nodes.push(Node {
                    line,
                    action: self.action(line)?,
                });
            }
        }
        self.variables.truncate(outer);
        Ok(nodes)
    }

    fn action(&mut self, line: usize) -> Parsed<Action> {
        let action = if self.eat("if") {
            return self.nested(|parser| parser.branch("if", line));
        } else if self.eat("with") {
            return self.nested(|parser| parser.branch("with", line));
        } else if self.eat("range") {
            return self.nested(|parser| parser.range(line));
        } else if self.eat("block") {
            let (name, dot) = (self.name()?, Some(self.expression(false)?));
            self.define(name.clone(), "block", line)?;
            return Ok(Action::Include { name, dot });
        } else if self.eat("template") {
            let name = self.name()?;
            Action::Include {
                name,
                dot: if self.next_is(&["}}"]) {
                    None
                } else {
                    Some(self.expression(false)?)
                },
            }
        } else if self.eat("break") {
            self.in_loop
                .then_some(Action::Break)
                .ok_or(Problem::OutsideLoop("break").at(line))?
        } else if self.eat("continue") {
            self.in_loop
                .then_some(Action::Continue)
                .ok_or(Problem::OutsideLoop("continue").at(line))?
        } else {
            Action::Evaluate(self.expression(false)?)
        };
        self.expect("}}")?;
        Ok(action)
    }

    /// Closes the action that opens a block, and reads the block.
    fn body(&mut self) -> Parsed<Vec<Node>> {
        self.expect("}}")?;
        self.nodes()
    }

    fn end(&mut self, keyword: &'static str, opened: usize) -> Parsed<()> {
        if self.rest.is_empty() {
            return Err(Problem::NoEnd(keyword).at(opened));
        }
        self.expect("end")?;
        self.expect("}}")
    }

    fn branch(&mut self, keyword: &'static str, line: usize) -> Parsed<Action> {
        let mut arms = Vec::new();
        let otherwise = loop {
            arms.push((self.expression(false)?, self.body()?));
            if !self.eat("else") {
                break Vec::new();
            } else if !self.eat(keyword) {
                break self.body()?;
            }
        };
        self.end(keyword, line)?;
        Ok(Action::Branch {
            binds_dot: keyword == "with",
            arms,
            otherwise,
        })
    }

    fn range(&mut self, line: usize) -> Parsed<Action> {
        let over = self.expression(true)?;
        let outer = mem::replace(&mut self.in_loop, true);
        let body = self.body()?;
        // In the `else` of an inner range, Go's `break` and `continue` disagree on which loop they mean.
        self.in_loop = false;
        let otherwise = if self.eat("else") { self.body()? } else { Vec::new() };
        self.in_loop = outer;
        self.end("range", line)?;
        Ok(Action::Range { over, body, otherwise })
    }

    fn name(&mut self) -> Parsed<String> {
        match self
            .take_if(|token| matches!(token.kind, Kind::Literal(Value::Text(_))))
            .map(|token| &token.kind)
        {
            Some(Kind::Literal(Value::Text(name))) => Ok(name.clone()),
            _ => Err(self.expected("a template's name in quotes")),
        }
    }

    /// Reads the body of a named template, which sees no variable or loop around it.
    fn define(&mut self, name: String, keyword: &'static str, line: usize) -> Parsed<()> {
        let outer = (
            mem::replace(&mut self.variables, vec!["$"]),
            mem::take(&mut self.in_loop),
        );
        let body = self.nested(Self::body)?;
        (self.variables, self.in_loop) = outer;
        self.end(keyword, line)?;
        // Flagger calls the query itself `tmpl`, so there this definition could replace it.
        if name == "tmpl" || self.definitions.contains_key(&name) {
            return Err(Problem::Redefined(name).at(line));
        }
        self.definitions.insert(name, body);
        Ok(())
    }
}
