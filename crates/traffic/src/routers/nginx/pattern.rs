//! Regular expressions in the few characters that ingress-nginx admits in an annotation. It ignores one with any other.

/// Beside letters and digits.
const ALLOWED_PUNCTUATION: &str = r"-._~/:^$[](){}*+?|&=\";

/// Each optional repetition becomes a group within the last, and PCRE allows 250 levels.
const MAX_OPTIONAL_REPETITIONS: usize = 100;
const LONGEST_PATTERN: usize = 8192;

/// An expression that matches what `regex` does, or else what it has that cannot be written.
pub(super) fn encode(regex: &str) -> Result<String, &'static str> {
    if !regex.is_ascii() {
        return Err("a character beyond ASCII");
    }
    let mut pattern = String::new();
    // Where in `pattern` each open group starts, and the last thing that can be repeated.
    let (mut groups, mut atom) = (Vec::new(), 0);
    let mut rest = regex;
    while let Some(first) = rest.chars().next() {
        let start = pattern.len();
        if let Some((least, most, after)) = range(rest) {
            let repeated = repeat(&pattern.split_off(atom), least, most)?;
            pattern += &repeated;
            // Whether a repetition is lazy does not change what matches.
            rest = after.strip_prefix('?').unwrap_or(after);
        } else if first == '(' {
            groups.push(start);
            rest = group(rest, &mut pattern)?;
        } else {
            atom = if first == ')' {
                groups.pop().unwrap_or(start)
            } else {
                start
            };
            rest = if first == '[' {
                class(rest, &mut pattern)?
            } else {
                character(rest, &mut pattern)?
            };
        }
        if pattern.len() > LONGEST_PATTERN {
            return Err("so long an expression");
        }
    }
    Ok(pattern)
}

/// Reads `{1,3}` or `{1,}`, whose comma is not admitted.
fn range(text: &str) -> Option<(usize, Option<usize>, &str)> {
    let (bounds, rest) = text.strip_prefix('{')?.split_once('}')?;
    let (least, most) = bounds.split_once(',')?;
    let most = if most.is_empty() {
        None
    } else {
        Some(most.parse().ok()?)
    };
    Some((least.parse().ok()?, most, rest))
}

fn repeat(atom: &str, least: usize, most: Option<usize>) -> Result<String, &'static str> {
    let Some(most) = most else {
        return Ok(format!("{atom}{{{least}}}{atom}*"));
    };
    let optional = most.checked_sub(least).ok_or("a range that ends before it starts")?;
    if optional > MAX_OPTIONAL_REPETITIONS {
        return Err("a range of more than 100 repetitions");
    }
    Ok(format!(
        "{atom}{{{least}}}{}{}",
        format!("(?:{atom}").repeat(optional),
        ")?".repeat(optional)
    ))
}

/// Writes the opening of a group, less any name. Like the two functions below, it returns the rest of `text`.
fn group<'a>(text: &'a str, pattern: &mut String) -> Result<&'a str, &'static str> {
    let Some(options) = text.strip_prefix("(?") else {
        pattern.push('(');
        return Ok(&text[1..]);
    };
    if ["!", "<!", "<=", "#", ">"].iter().any(|kind| options.starts_with(kind)) {
        return Err("a group that starts with (?!, (?<!, (?<=, (?# or (?>");
    }
    let named = options.strip_prefix("P<").or(options.strip_prefix('<'));
    if let Some((_, rest)) = named.and_then(|named| named.split_once('>')) {
        pattern.push('(');
        return Ok(rest);
    }
    if options
        .chars()
        .take_while(char::is_ascii_alphabetic)
        .any(|flag| flag == 'x')
    {
        return Err("the flag x");
    }
    *pattern += "(?";
    Ok(options)
}

/// Writes a class such as `[^,]`, in which brackets and braces are plain characters.
fn class<'a>(text: &'a str, pattern: &mut String) -> Result<&'a str, &'static str> {
    let opening = ["[^]", "[]", "["]
        .into_iter()
        .find(|opening| text.starts_with(opening))
        .unwrap_or_default();
    *pattern += opening;
    let mut rest = &text[opening.len()..];
    while !rest.starts_with(']') {
        if rest.starts_with("[:") {
            // Up to the bracket that ends a name such as `[:alpha:]`.
            while !rest.starts_with(']') {
                rest = character(rest, pattern)?;
            }
        }
        rest = character(rest, pattern)?;
    }
    character(rest, pattern)
}

/// Writes one character or one escape.
fn character<'a>(text: &'a str, pattern: &mut String) -> Result<&'a str, &'static str> {
    let escaped = text.strip_prefix('\\');
    let mut characters = escaped.unwrap_or(text).chars();
    let character = characters.next().ok_or("an unfinished class or escape")?;
    let mut rest = characters.as_str();
    if !character.is_ascii_alphanumeric() && !ALLOWED_PUNCTUATION.contains(character) {
        *pattern += &format!("\\x{:02x}", u32::from(character));
        return Ok(rest);
    }
    if escaped.is_some() {
        let argument = match character {
            'Q' => return Err(r"\Q"),
            'x' | 'p' | 'P' if rest.starts_with('{') => rest.find('}').map_or(0, |end| end + 1),
            'x' => rest.chars().take(2).take_while(char::is_ascii_hexdigit).count(),
            'p' | 'P' => rest.len().min(1),
            _ => 0,
        };
        rest = &rest[argument..];
    }
    let token = &text[..text.len() - rest.len()];
    if !token
        .chars()
        .all(|it| it.is_ascii_alphanumeric() || ALLOWED_PUNCTUATION.contains(it))
    {
        return Err("an unknown escape");
    }
    *pattern += token;
    Ok(rest)
}
