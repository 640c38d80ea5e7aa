//! Renders the tree, and counts the evaluation steps against their limit.

use std::mem;

use super::{
    BYTES_PER_STEP, MAX_BYTES, MAX_DEPTH, MAX_STEPS, Scope, Template, TemplateError,
    error::Problem,
    functions::wrong_arguments,
    tree::{Action, Call, Expression, Node, Operand, Pipeline, Term, VariableIndex},
    value::{Buffer, Value},
    verb,
};

pub(super) fn render(template: &Template, scope: &Scope) -> Result<String, TemplateError> {
    let (out, variables) = (Buffer::default(), Vec::new());
    let mut evaluator = Evaluator {
        template,
        scope,
        out,
        variables,
        line: 1,
        depth: 0,
        steps_left: MAX_STEPS,
    };
    evaluator
        .nodes(&template.body, &Value::Nil)
        .map_err(|problem| problem.at(evaluator.line))?;
    Ok(evaluator.out.finish())
}

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

struct Evaluator<'a> {
    template: &'a Template,
    scope: &'a Scope,
    out: Buffer,
    /// The variables of the template being rendered, by index. One that was never set is nil.
    variables: Vec<Value<'a>>,
    /// Where an error would be reported.
    line: usize,
    depth: usize,
    steps_left: usize,
}

impl<'a> Evaluator<'a> {
    fn step(&mut self, bytes: usize) -> Result<(), Problem> {
        self.steps_left = self
            .steps_left
            .checked_sub(1 + bytes / BYTES_PER_STEP)
            .ok_or(Problem::TooManySteps)?;
        Ok(())
    }

    /// Counts the steps that `value` costs. Every value that is made or copied passes through here.
    fn charge(&mut self, value: Value<'a>) -> Result<Value<'a>, Problem> {
        match &value {
            Value::Text(text) if text.len() > MAX_BYTES => return Err(Problem::TooLong("value")),
            Value::Text(text) => self.step(text.len())?,
            _ => self.step(0)?,
        }
        Ok(value)
    }

    fn nodes(&mut self, nodes: &'a [Node], dot: &Value<'a>) -> Result<Flow, Problem> {
        if self.depth > MAX_DEPTH {
            return Err(Problem::TooDeep);
        }
        self.depth += 1;
        let mut flow = Flow::Next;
        for node in nodes {
            self.line = node.line;
            self.step(0)?;
            flow = self.action(&node.action, dot)?;
            if flow != Flow::Next {
                break;
            }
        }
        self.depth -= 1;
        Ok(flow)
    }

    fn action(&mut self, action: &'a Action, dot: &Value<'a>) -> Result<Flow, Problem> {
        match action {
            Action::Text(text) => self.out.push(text)?,
            Action::Evaluate(expression) => {
                let value = self.expression(expression, dot)?;
                if expression.value.is_none() {
                    verb::print(&mut self.out, &value)?;
                }
            }
            Action::Branch {
                binds_dot,
                arms,
                otherwise,
            } => {
                for (condition, body) in arms {
                    let value = self.expression(condition, dot)?;
                    if value.is_true() {
                        return self.nodes(body, if *binds_dot { &value } else { dot });
                    }
                }
                return self.nodes(otherwise, dot);
            }
            Action::Range { over, body, otherwise } => {
                if !self.range(over, body, dot)? {
                    return self.nodes(otherwise, dot);
                }
            }
            Action::Break => return Ok(Flow::Break),
            Action::Continue => return Ok(Flow::Continue),
            Action::Include { name, dot: argument } => {
                self.step(name.len())?;
                let body = self
                    .template
                    .definitions
                    .get(name)
                    .ok_or_else(|| Problem::UndefinedTemplate(name.clone()))?;
                let dot = argument
                    .as_ref()
                    .map_or(Ok(Value::Nil), |argument| self.expression(argument, dot))?;
                let outer = mem::take(&mut self.variables);
                self.set(Some(0), &dot)?;
                self.nodes(body, &dot)?;
                self.variables = outer;
            }
        }
        Ok(Flow::Next)
    }

    /// Runs a `range`, and returns whether there was anything to range over.
    fn range(&mut self, over: &'a Expression, body: &'a [Node], dot: &Value<'a>) -> Result<bool, Problem> {
        let text = |text: &String| Value::Text(text.clone());
        let entries: Box<dyn Iterator<Item = (Value, Value)>> = match self.expression(over, dot)? {
            Value::Nil => return Ok(false),
            Value::Map(map) => Box::new(map.iter().map(|(key, value)| (text(key), text(value)))),
            Value::Int(count) if over.key.is_none() => Box::new((0..count).map(|n| (Value::Nil, Value::Int(n)))),
            Value::Int(_) => {
                return Err(Problem::Arguments(
                    "range".into(),
                    "two variables for an integer".into(),
                ));
            }
            other => return Err(wrong_arguments("range", &[other])),
        };
        let mut any = false;
        for (key, value) in entries {
            any = true;
            let (key, value) = (self.charge(key)?, self.charge(value)?);
            self.set(over.key, &key)?;
            self.set(over.value, &value)?;
            if self.nodes(body, &value)? == Flow::Break {
                break;
            }
        }
        Ok(any)
    }

    fn set(&mut self, variable_index: Option<VariableIndex>, value: &Value<'a>) -> Result<(), Problem> {
        let Some(variable_index) = variable_index else {
            return Ok(());
        };
        let value = self.charge(value.clone())?;
        match self.variables.get_mut(variable_index) {
            Some(variable) => *variable = value,
            None => {
                self.variables.resize(variable_index, Value::Nil);
                self.variables.push(value);
            }
        }
        Ok(())
    }

    fn expression(&mut self, expression: &'a Expression, dot: &Value<'a>) -> Result<Value<'a>, Problem> {
        let value = self.pipeline(&expression.pipeline, dot)?;
        self.set(expression.key, &value)?;
        self.set(expression.value, &value)?;
        Ok(value)
    }

    fn pipeline(&mut self, pipeline: &'a Pipeline, dot: &Value<'a>) -> Result<Value<'a>, Problem> {
        let first = self.operand(&pipeline.first, dot)?;
        pipeline
            .rest
            .iter()
            .try_fold(first, |piped, call| self.call(call, Some(piped), dot))
    }

    fn operand(&mut self, operand: &'a Operand, dot: &Value<'a>) -> Result<Value<'a>, Problem> {
        self.line = operand.line;
        let value = match &operand.term {
            Term::Literal(value) => self.charge(value.clone())?,
            Term::Dot => self.charge(dot.clone())?,
            Term::Variable(variable_index) => {
                self.charge(self.variables.get(*variable_index).cloned().unwrap_or(Value::Nil))?
            }
            Term::Call(call) => self.call(call, None, dot)?,
            Term::Parenthesized(pipeline) => self.step(0).and_then(|()| self.pipeline(pipeline, dot))?,
        };
        operand.keys.iter().try_fold(value, |value, key| {
            self.step(key.len())?;
            match value {
                Value::Map(map) => self.charge(Value::Text(
                    map.get(key).cloned().ok_or_else(|| Problem::MissingKey(key.clone()))?,
                )),
                Value::Nil => Err(Problem::NoData(key.clone())),
                other => Err(Problem::NotAMap {
                    kind: other.kind(),
                    key: key.clone(),
                }),
            }
        })
    }

    fn call(&mut self, call: &'a Call, piped: Option<Value<'a>>, dot: &Value<'a>) -> Result<Value<'a>, Problem> {
        let mut arguments = Vec::new();
        for argument in &call.arguments {
            let value = self.operand(argument, dot)?;
            if call.function.stops_at(&value) {
                return self.charge(value);
            }
            arguments.push(value);
        }
        arguments.extend(piped);
        self.line = call.line;
        self.charge(call.function.apply(self.scope, &arguments)?)
    }
}
