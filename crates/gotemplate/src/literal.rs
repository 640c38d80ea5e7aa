//! Go's literals. Each reader returns the value and the rest of the source; quoted ones start after the quote.

use std::str::Chars;

use super::{error::Problem, value::Value};

type ValueAndRest<'a> = Result<(Value<'static>, &'a str), Problem>;

pub(super) fn raw_string(source: &str) -> ValueAndRest<'_> {
    let (text, rest) = source.split_once('`').ok_or(Problem::Unclosed("raw string"))?;
    Ok((Value::Text(text.replace('\r', "")), rest))
}

pub(super) fn string(source: &str) -> ValueAndRest<'_> {
    let (mut chars, mut bytes) = (source.chars(), Vec::new());
    while let Some(element) = next_char_or_byte(&mut chars, '"')? {
        match element {
            CharOrByte::Byte(byte) => bytes.push(byte),
            CharOrByte::Char(c) => bytes.extend(c.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    let text = String::from_utf8(bytes).map_err(|_| Problem::Unsupported("a string that is not UTF-8".into()))?;
    Ok((Value::Text(text), chars.as_str()))
}

pub(super) fn character(source: &str) -> ValueAndRest<'_> {
    let invalid = || Problem::Literal {
        kind: "character:",
        text: "a string needs double quotes".into(),
    };
    let mut chars = source.chars();
    let code = match next_char_or_byte(&mut chars, '\'')?.ok_or_else(invalid)? {
        CharOrByte::Byte(byte) => u32::from(byte),
        CharOrByte::Char(c) => u32::from(c),
    };
    Ok((
        Value::Int(code.into()),
        chars.as_str().strip_prefix('\'').ok_or_else(invalid)?,
    ))
}

enum CharOrByte {
    Byte(u8),
    Char(char),
}

/// The next character or escape, or `None` at the closing `quote`.
fn next_char_or_byte(chars: &mut Chars, quote: char) -> Result<Option<CharOrByte>, Problem> {
    match chars.next() {
        None | Some('\n') => Err(Problem::Unclosed("quote")),
        Some('\\') => {
            let text = || format!("\\{}", chars.clone().next().unwrap_or(' '));
            let invalid = Problem::Literal {
                kind: "escape",
                text: text(),
            };
            escape(chars, quote).map(Some).ok_or(invalid)
        }
        Some(c) => Ok((c != quote).then_some(CharOrByte::Char(c))),
    }
}

fn escape(chars: &mut Chars, quote: char) -> Option<CharOrByte> {
    let letter = chars.next()?;
    let mut code = |start: u32, digits: u8, radix: u32| {
        (0..digits).try_fold(start, |code, _| {
            code.checked_mul(radix)?.checked_add(chars.next()?.to_digit(radix)?)
        })
    };
    Some(match letter {
        'x' => CharOrByte::Byte(code(0, 2, 16)?.try_into().ok()?),
        '0'..='7' => CharOrByte::Byte(code(letter.to_digit(8)?, 2, 8)?.try_into().ok()?),
        'u' => CharOrByte::Char(char::from_u32(code(0, 4, 16)?)?),
        'U' => CharOrByte::Char(char::from_u32(code(0, 8, 16)?)?),
        _ if letter == quote => CharOrByte::Char(quote),
        _ => CharOrByte::Char(ESCAPES.iter().find(|(name, _)| *name == letter)?.1),
    })
}

/// The letter after a backslash, and the character that it stands for.
pub(super) const ESCAPES: [(char, char); 8] = [
    ('a', '\x07'),
    ('b', '\x08'),
    ('f', '\x0c'),
    ('n', '\n'),
    ('r', '\r'),
    ('t', '\t'),
    ('v', '\x0b'),
    ('\\', '\\'),
];

pub(super) fn number(source: &str) -> ValueAndRest<'_> {
    let rest = source.trim_start_matches(|c: char| c.is_alphanumeric() || "_.+-".contains(c));
    let text = source.strip_suffix(rest).unwrap_or_default();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    if unsigned.ends_with('i') {
        return Err(Problem::Unsupported(format!("the complex number {text}")));
    }
    // After a sign, Go's templates take the digit `e` for an exponent.
    let exponents: &[char] = if text.starts_with(['+', '-']) {
        &['p', 'e']
    } else {
        &['p']
    };
    if unsigned.starts_with("0x") && unsigned.contains(exponents) {
        return Err(Problem::Unsupported(format!("the hexadecimal float {text}")));
    }
    let value = signed(if text.starts_with('-') { "-" } else { "+" }, &unsigned);
    Ok((
        value.ok_or_else(|| Problem::Literal {
            kind: "number",
            text: text.into(),
        })?,
        rest,
    ))
}

fn signed(sign: &str, number: &str) -> Option<Value<'static>> {
    let (radix, digits) = match number.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits.strip_prefix('_').unwrap_or(digits)),
        Some(("0o", digits)) => (8, digits.strip_prefix('_').unwrap_or(digits)),
        Some(("0b", digits)) => (2, digits.strip_prefix('_').unwrap_or(digits)),
        _ => (10, number),
    };
    let is_digit = |c: char| c.is_digit(radix);
    let between_digits = |(at, _)| {
        digits.get(..at).is_some_and(|before| before.ends_with(is_digit))
            && digits.get(at + 1..).is_some_and(|after| after.starts_with(is_digit))
    };
    if !digits.match_indices('_').all(between_digits) {
        return None;
    }
    let plain = format!("{sign}{}", digits.replace('_', ""));
    if radix == 10 && digits.contains(['.', 'e']) {
        return plain
            .parse()
            .ok()
            .filter(|float: &f64| float.is_finite())
            .map(Value::Float);
    }
    let radix = if radix == 10 && digits.starts_with('0') {
        8
    } else {
        radix
    };
    i64::from_str_radix(&plain, radix).ok().map(Value::Int)
}
