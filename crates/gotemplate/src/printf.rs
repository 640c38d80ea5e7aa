//! Reads `printf`'s format, and hands each verb its argument.

use std::mem;

use super::{
    MAX_WIDTH,
    error::Problem,
    value::{Buffer, Value},
    verb::Spec,
};

pub(super) fn format(format: &str, arguments: &[Value]) -> Result<String, Problem> {
    let (mut out, mut reader) = (
        Buffer::default(),
        Reader {
            rest: format,
            arguments,
            next: 0,
            indexed: false,
        },
    );
    while let Some((text, rest)) = reader.rest.split_once('%') {
        out.push(text)?;
        reader.rest = rest;
        match reader.spec()? {
            Spec { verb: '%', .. } => out.push("%")?,
            spec => spec.write(&mut out, reader.argument()?)?,
        }
    }
    if !reader.indexed && reader.next < arguments.len() {
        return Err(Problem::Format("more arguments than verbs"));
    }
    out.push(reader.rest)?;
    Ok(out.finish())
}

struct Reader<'a> {
    rest: &'a str,
    arguments: &'a [Value<'a>],
    next: usize,
    /// After a `[n]`, arguments may go unused.
    indexed: bool,
}

impl<'a> Reader<'a> {
    fn eat(&mut self, c: char) -> bool {
        let Some(rest) = self.rest.strip_prefix(c) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn take_any_of(&mut self, of: &str) -> &'a str {
        let rest = self.rest.trim_start_matches(|c| of.contains(c));
        mem::replace(&mut self.rest, rest)
            .strip_suffix(rest)
            .unwrap_or_default()
    }

    fn number(&mut self) -> Option<usize> {
        Some(self.take_any_of("0123456789"))
            .filter(|digits| !digits.is_empty())
            .map(|n| n.parse().unwrap_or(usize::MAX))
    }

    fn argument(&mut self) -> Result<&'a Value<'a>, Problem> {
        let argument = self
            .arguments
            .get(self.next)
            .ok_or(Problem::Format("more verbs than arguments"))?;
        self.next += 1;
        Ok(argument)
    }

    fn index(&mut self) -> Result<(), Problem> {
        if self.eat('[') {
            let bad_index = || Problem::Format("a bad argument index");
            let index = self.number().ok_or_else(bad_index)?;
            if !(1..=self.arguments.len()).contains(&index) || !self.eat(']') {
                return Err(bad_index());
            }
            self.next = index - 1;
            self.indexed = true;
        }
        Ok(())
    }

    /// A width or precision, and whether it was negative.
    fn width_or_precision(&mut self) -> Result<(Option<usize>, bool), Problem> {
        // An index belongs to the verb, unless a `*` follows it.
        if self
            .rest
            .trim_start_matches(|c: char| c == '[' || c.is_ascii_digit())
            .starts_with("]*")
        {
            self.index()?;
        }
        let (amount, negative) = match self.eat('*').then(|| self.argument()).transpose()? {
            Some(Value::Int(n)) => (Some(n.unsigned_abs().try_into().unwrap_or(usize::MAX)), *n < 0),
            Some(_) => return Err(Problem::Format("a `*` that is not given an integer")),
            None => (self.number(), false),
        };
        if amount > Some(MAX_WIDTH) {
            Err(Problem::TooWide)
        } else {
            Ok((amount, negative))
        }
    }

    fn spec(&mut self) -> Result<Spec, Problem> {
        let flags = self.take_any_of("+- 0#");
        if flags.contains('#') {
            return Err(Problem::Unsupported("printf's flag #".into()));
        }
        let (width, negative) = self.width_or_precision()?;
        let precision = match self.eat('.').then(|| self.width_or_precision()).transpose()? {
            Some((_, true)) => return Err(Problem::Format("a negative precision")),
            amount => amount.map(|(precision, _)| precision.unwrap_or(0)),
        };
        self.index()?;
        let verb = self
            .rest
            .chars()
            .next()
            .ok_or(Problem::Format("a % with no verb: write %% for the sign"))?;
        self.eat(verb);
        Ok(Spec {
            verb,
            width: width.unwrap_or(0),
            precision,
            left: negative || flags.contains('-'),
            zeros: flags.contains('0'),
            // `%+v` is about field names, not signs.
            plus: flags.contains('+') && verb != 'v',
            space: flags.contains(' '),
        })
    }
}
