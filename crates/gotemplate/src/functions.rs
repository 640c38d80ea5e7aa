//! The scope's functions, and Go's standard ones.

use std::cmp::Ordering;

use super::{
    Scope,
    error::Problem,
    escape, printf,
    value::{
        Buffer,
        Value::{self, Bool, Float, Int, Map, Nil, Text},
    },
    verb,
};

const NAMES: &str = "name namespace target service ingress route pods side interval variables \
    and or not eq ne lt le gt ge len index slice print printf println urlquery html js call";

/// A function that exists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Function(&'static str);

impl Function {
    pub(super) fn named(name: &str) -> Option<Self> {
        NAMES.split(' ').find(|known| *known == name).map(Self)
    }

    /// Whether `argument` is the result, so that those after it are not evaluated.
    pub(super) fn stops_at(self, argument: &Value) -> bool {
        self.0 == if argument.is_true() { "or" } else { "and" }
    }

    pub(super) fn apply<'a>(self, scope: &'a Scope, arguments: &[Value<'a>]) -> Result<Value<'a>, Problem> {
        let arguments_error = || wrong_arguments(self.0, arguments);
        let ordered =
            |a, b, predicate: fn(Ordering) -> bool| order(a, b).map(predicate).map(Bool).ok_or_else(arguments_error);
        let count = |count: usize| Int(count.try_into().unwrap_or(i64::MAX));
        Ok(match (self.0, arguments) {
            ("name", []) => Text(scope.name.clone()),
            ("namespace", []) => Text(scope.namespace.clone()),
            ("target", []) => Text(scope.target.clone()),
            ("service", []) => Text(scope.service.clone()),
            ("ingress", []) => Text(scope.ingress.clone()),
            ("route", []) => Text(scope.route.clone()),
            ("pods", []) => Text(scope.pods.clone()),
            ("side", []) => Text(scope.side.clone()),
            ("interval", []) => Text(scope.interval.clone()),
            ("variables", []) => Map(&scope.variables),

            ("and" | "or", [.., last]) => last.clone(),
            ("not", [value]) => Bool(!value.is_true()),
            ("eq", [value, candidates @ ..]) if !candidates.is_empty() => {
                // The first match or the first mismatch of types decides.
                let decisive = candidates
                    .iter()
                    .map(|other| equal(value, other))
                    .find(|same| *same != Some(false));
                Bool(decisive.unwrap_or(Some(false)).ok_or_else(arguments_error)?)
            }
            ("ne", [a, b]) => Bool(!equal(a, b).ok_or_else(arguments_error)?),
            ("lt", [a, b]) => ordered(a, b, Ordering::is_lt)?,
            ("le", [a, b]) => ordered(a, b, Ordering::is_le)?,
            ("gt", [a, b]) => ordered(a, b, Ordering::is_gt)?,
            ("ge", [a, b]) => ordered(a, b, Ordering::is_ge)?,

            ("len", [Text(text)]) => count(text.len()),
            ("len", [Map(map)]) => count(map.len()),
            ("index", [value]) if *value != Nil => value.clone(),
            ("index", [Map(map), Text(key)]) => Text(map.get(key).cloned().unwrap_or_default()),
            ("index", [Map(map), Text(key), Int(at)]) => byte(map.get(key).map_or("", String::as_str), *at)?,
            ("index", [Text(text), Int(at)]) => byte(text, *at)?,
            ("slice", [Text(text)]) => Text(text.clone()),
            ("slice", [Text(text), Int(from)]) => slice(text, *from, None)?,
            ("slice", [Text(text), Int(from), Int(to)]) => slice(text, *from, Some(*to))?,

            ("print", _) => Text(join(arguments, false)?),
            ("println", _) => Text(join(arguments, true)?),
            ("printf", [Text(format), arguments @ ..]) => Text(printf::format(format, arguments)?),
            ("urlquery", _) => Text(escape::each(&join(arguments, false)?, escape::url_query)?),
            ("html", _) => Text(escape::each(&join(arguments, false)?, escape::html)?),
            ("js", _) => Text(escape::each(&join(arguments, false)?, escape::js)?),
            // `call` always ends here, as in Flagger: no value is a function.
            _ => return Err(arguments_error()),
        })
    }
}

/// The error when `name` is given the wrong number or kinds of arguments.
pub(super) fn wrong_arguments(name: &str, arguments: &[Value]) -> Problem {
    let kinds: Vec<_> = arguments.iter().map(Value::kind).collect();
    let kinds = match kinds.len() {
        1..=4 => kinds.join(" and "),
        count => format!("these {count} arguments"),
    };
    Problem::Arguments(
        name.into(),
        if arguments.is_empty() {
            "zero arguments".into()
        } else {
            kinds
        },
    )
}

fn equal(a: &Value, b: &Value) -> Option<bool> {
    match (a, b) {
        (Map(_), _) | (_, Map(_)) => None,
        (Nil, _) | (_, Nil) | (Bool(_), Bool(_)) => Some(a == b),
        _ => order(a, b).map(Ordering::is_eq),
    }
}

fn order(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Int(a), Int(b)) => a.partial_cmp(b),
        (Float(a), Float(b)) => a.partial_cmp(b),
        (Text(a), Text(b)) => a.partial_cmp(b),
        _ => None,
    }
}

fn byte(text: &str, at: i64) -> Result<Value<'static>, Problem> {
    let byte = usize::try_from(at).ok().and_then(|at| text.as_bytes().get(at));
    byte.map(|&byte| Int(byte.into()))
        .ok_or(Problem::OutOfRange("index", text.len()))
}

fn slice(text: &str, from: i64, to: Option<i64>) -> Result<Value<'static>, Problem> {
    let bounds = usize::try_from(from)
        .ok()
        .zip(to.map_or(Ok(text.len()), usize::try_from).ok());
    let bytes = bounds.and_then(|(from, to)| text.as_bytes().get(from..to));
    let part = str::from_utf8(bytes.ok_or(Problem::OutOfRange("slice", text.len()))?);
    Ok(Text(
        part.map_err(|_| Problem::Unsupported("a slice that splits a character".into()))?
            .into(),
    ))
}

/// Go's `print`, which puts a space between two values that are not strings. With `line` it is `println`, which puts
/// one between all values.
fn join(values: &[Value], line: bool) -> Result<String, Problem> {
    let (mut out, mut previous) = (Buffer::default(), None);
    for value in values {
        let is_text = matches!(value, Text(_));
        if previous
            .replace(is_text)
            .is_some_and(|was_text| line || !(was_text || is_text))
        {
            out.push(" ")?;
        }
        verb::print(&mut out, value)?;
    }
    out.push(if line { "\n" } else { "" })?;
    Ok(out.finish())
}
