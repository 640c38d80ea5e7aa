//! Go's `fmt` verbs, for the values that a query can hold.

use super::{
    MAX_BYTES,
    error::Problem,
    escape,
    value::{Buffer, Value},
};

/// Writes `value` as `%v` would.
pub(super) fn print(out: &mut Buffer, value: &Value) -> Result<(), Problem> {
    Spec {
        verb: 'v',
        ..Spec::default()
    }
    .write(out, value)
}

/// A verb with its flags.
#[derive(Default)]
pub(super) struct Spec {
    pub verb: char,
    pub width: usize,
    pub precision: Option<usize>,
    pub left: bool,
    pub zeros: bool,
    pub plus: bool,
    pub space: bool,
}

impl Spec {
    pub(super) fn write(&self, out: &mut Buffer, value: &Value) -> Result<(), Problem> {
        match (value, self.verb) {
            (Value::Nil, _) => Err(Problem::NoValue),
            (Value::Bool(value), 'v' | 't') => self.pad(out, "", &value.to_string(), self.zeros),
            (Value::Int(code), 'c') => {
                let c = u32::try_from(*code)
                    .ok()
                    .and_then(char::from_u32)
                    .unwrap_or(char::REPLACEMENT_CHARACTER);
                self.pad(out, "", &c.to_string(), self.zeros)
            }
            (Value::Int(value), 'v' | 'd' | 'b' | 'o' | 'x' | 'X') => self.integer(out, *value),
            (Value::Float(value), 'v' | 'e' | 'E' | 'f' | 'F' | 'g' | 'G') => {
                let digits = match self.verb {
                    'f' | 'F' => format!("{:.*}", self.precision.unwrap_or(6), value.abs()),
                    'e' | 'E' => with_exponent(scientific(value.abs(), self.precision.or(Some(6)))),
                    _ => general(value.abs(), self.precision),
                };
                self.pad(
                    out,
                    self.sign(value.is_sign_negative()),
                    &self.cased(digits),
                    self.zeros,
                )
            }
            (Value::Text(text), 'v' | 's' | 'q' | 'x' | 'X') => self.text(out, text),
            (Value::Map(map), 'v' | 's' | 'q' | 'x' | 'X') => {
                out.push("map[")?;
                for (position, (key, value)) in map.iter().enumerate() {
                    out.push(if position == 0 { "" } else { " " })?;
                    self.text(out, key)?;
                    out.push(":")?;
                    self.text(out, value)?;
                }
                out.push("]")
            }
            (_, verb) => Err(Problem::Unsupported(format!("printf's %{verb} for {}", value.kind()))),
        }
    }

    fn integer(&self, out: &mut Buffer, value: i64) -> Result<(), Problem> {
        let (size, least) = (value.unsigned_abs(), self.precision.unwrap_or(1));
        let digits = match self.verb {
            _ if size == 0 && least == 0 => return self.pad(out, "", "", false),
            'b' => format!("{size:0least$b}"),
            'o' => format!("{size:0least$o}"),
            'x' | 'X' => self.cased(format!("{size:0least$x}")),
            _ => format!("{size:0least$}"),
        };
        self.pad(
            out,
            self.sign(value < 0),
            &digits,
            self.zeros && self.precision.is_none(),
        )
    }

    fn text(&self, out: &mut Buffer, text: &str) -> Result<(), Problem> {
        // Text longer than the limit fails anyway, so the rest is not read.
        let most = self.precision.unwrap_or(MAX_BYTES + 1);
        let kept = || text.chars().take(most).collect::<String>();
        let text = match self.verb {
            'x' | 'X' => {
                let pairs: Vec<_> = text.bytes().take(most).map(|byte| format!("{byte:02x}")).collect();
                self.cased(pairs.join(if self.space { " " } else { "" }))
            }
            'q' => format!("\"{}\"", escape::each(&kept(), |c| escape::quoted(c, self.plus))?),
            _ => kept(),
        };
        self.pad(out, "", &text, self.zeros)
    }

    fn cased(&self, digits: String) -> String {
        if self.verb.is_ascii_uppercase() {
            digits.to_ascii_uppercase()
        } else {
            digits
        }
    }

    fn sign(&self, negative: bool) -> &'static str {
        match (negative, self.plus, self.space) {
            (true, ..) => "-",
            (_, true, _) => "+",
            (.., true) => " ",
            _ => "",
        }
    }

    fn pad(&self, out: &mut Buffer, sign: &str, text: &str, zeros: bool) -> Result<(), Problem> {
        let missing = self.width.saturating_sub(sign.len() + text.chars().count());
        let parts = match (self.left, zeros) {
            (true, _) => [sign, text, &" ".repeat(missing)],
            (_, true) => [sign, &"0".repeat(missing), text],
            _ => [&" ".repeat(missing), sign, text],
        };
        parts.into_iter().try_for_each(|part| out.push(part))
    }
}

/// The mantissa and the exponent. Without `decimals`, the mantissa is the shortest that identifies `value`.
fn scientific(value: f64, decimals: Option<usize>) -> (String, isize) {
    let text = decimals.map_or_else(|| format!("{value:e}"), |decimals| format!("{value:.decimals$e}"));
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    (mantissa.into(), exponent.parse().unwrap_or(0))
}

fn with_exponent((mantissa, exponent): (String, isize)) -> String {
    format!("{mantissa}e{exponent:+03}")
}

/// `%g`: an exponent only for the very large or small, and no trailing zeros.
fn general(value: f64, precision: Option<usize>) -> String {
    let asked = precision.map(|digits| digits.saturating_sub(1));
    let decimals = asked.or_else(|| shortest(value));
    let (mantissa, exponent) = scientific(value, decimals);
    let trim = |n: String| {
        if n.contains('.') {
            n.trim_end_matches('0').trim_end_matches('.').into()
        } else {
            n
        }
    };
    if exponent < -4 || exponent > asked.unwrap_or(5).cast_signed() {
        return with_exponent((trim(mantissa), exponent));
    }
    let decimals = decimals.map(|decimals| decimals.saturating_add_signed(-exponent));
    decimals.map_or_else(|| value.to_string(), |decimals| trim(format!("{value:.decimals$}")))
}

/// The decimals of the shortest mantissa, if rounding to them keeps `value`. Rounding takes a tie to the even digit,
/// as Go does, where Rust's own shortest form takes it up.
fn shortest(value: f64) -> Option<usize> {
    let decimals = scientific(value, None).0.len().saturating_sub("0.".len());
    (format!("{value:.decimals$e}").parse() == Ok(value)).then_some(decimals)
}
