//! Rules that hold for every query. The tests are seeded: set `TEMPLATE_CASES` for a longer search.

use std::env;

use fastrand::Rng;

use super::{
    tests::{run, scope},
    *,
};

fn for_all(mut test: impl FnMut(&mut Rng)) {
    let cases = env::var("TEMPLATE_CASES").map_or(2000, |cases| cases.parse().unwrap());
    (0..cases).for_each(|seed| test(&mut Rng::with_seed(seed)));
}

/// One of the space-separated `words`.
fn pick(rng: &mut Rng, words: &'static str) -> &'static str {
    rng.choice(words.split(' ').collect::<Vec<_>>()).unwrap()
}

fn repeat_up_to(rng: &mut Rng, most: usize, mut part: impl FnMut(&mut Rng) -> String) -> String {
    (0..rng.usize(..=most)).map(|_| part(rng)).collect()
}

/// Any text, with many pieces of template syntax.
fn random_text(rng: &mut Rng) -> String {
    repeat_up_to(rng, 12, |rng| match rng.u8(..4) {
        0 => rng.char(..).into(),
        1 => rng.char('\0'..='\x7f').into(),
        _ => pick(
            rng,
            "{{ }} { } {{- -}} {{name}} /* */ \" ` ' \\ \\x \\u % %s $ . ( ) | := , 0x 1e _ é \n \t",
        )
        .into(),
    })
}

fn operand(rng: &mut Rng, depth: u8) -> String {
    match rng.u8(..4) {
        0 if depth > 0 => format!("({})", pipeline(rng, depth - 1)),
        0 | 1 => pick(
            rng,
            "0 1 3 -1 9223372036854775807 -9223372036854775808 0.5 1e308 5e-324 true . $ 'é'",
        )
        .into(),
        _ => pick(rng, "$a $a $a name variables variables.direction `` `né`").into(),
    }
}

fn pipeline(rng: &mut Rng, depth: u8) -> String {
    let (a, b) = (operand(rng, depth), operand(rng, depth));
    match rng.u8(..6) {
        0 => format!("{a} | {}", pick(rng, "not len html js urlquery println slice index")),
        1 => format!("{} {a} {b}", pick(rng, "and or eq ne lt ge index slice")),
        2 => format!("print {a} {b}"),
        3 => {
            let size = pick(rng, "  + - 0 07 .0 .100 100 101 [2]* .[2]*");
            format!("printf `%{size}[1]{}` {a} {b}", pick(rng, "v v v v s q d x c e f g"))
        }
        _ => a,
    }
}

fn nodes(rng: &mut Rng, depth: u8) -> String {
    repeat_up_to(rng, 3, |rng| {
        let value = pipeline(rng, 1);
        let head = match rng.u8(..if depth == 0 { 4 } else { 8 }) {
            0 => return pick(rng, "text } \n {{/**/}}").into(),
            1 => return format!("{{{{ {value} }}}}"),
            2 => return format!("{{{{ $a {} {value} }}}}", pick(rng, "= :=")),
            3 => {
                return pick(
                    rng,
                    "{{$a=print\t$a\t$a}} {{template`t`1}} {{range\t2}}{{break}}{{end}}",
                )
                .into();
            }
            4 | 5 => format!("{} {value}", pick(rng, "if with")),
            _ => format!("range {}", pick(rng, "0 2 20 5000 variables $k,$v:=variables")),
        };
        format!(
            "{{{{ {head} }}}}{}{{{{ else }}}}{}{{{{ end }}}}",
            nodes(rng, depth - 1),
            nodes(rng, depth - 1)
        )
    })
}

/// A query that parses, and may do anything when it is rendered.
fn query(rng: &mut Rng) -> String {
    let start = "{{ $a := name }}";
    format!(
        "{{{{ define `t` }}}}{start}{}{{{{ end }}}}{start}{}",
        nodes(rng, 1),
        nodes(rng, 3)
    )
}

fn run_within_limits(source: &str) -> Result<String, String> {
    let outcome = run(source, &scope());
    match &outcome {
        Ok(output) => assert!(output.len() <= MAX_BYTES, "{source:?}"),
        Err(error) => {
            let line: usize = error
                .strip_prefix("line ")
                .unwrap()
                .split(':')
                .next()
                .unwrap()
                .parse()
                .unwrap();
            assert!((1..=source.split('\n').count()).contains(&line), "{source:?}: {error}");
            assert!(
                error.chars().count() < 180 && !error.contains(char::is_control),
                "{source:?}: {error}"
            );
        }
    }
    outcome
}

#[test]
fn a_well_formed_query_parses_and_ends_within_the_limits() {
    let mut outcomes = Vec::new();
    for_all(|rng| {
        let source = query(rng);
        Template::parse(&source).expect(&source);
        outcomes.push(run_within_limits(&source).err());
    });
    assert!(outcomes.iter().filter(|error| error.is_none()).count() > outcomes.len() / 4);
    for limit in ["longer than", "steps", "deep", "width"] {
        assert!(
            outcomes.iter().flatten().any(|error| error.contains(limit)),
            "no query met the limit on {limit}"
        );
    }
}

#[test]
fn a_damaged_query_gives_a_bounded_result_or_one_short_line() {
    for_all(|rng| {
        let mut chars: Vec<_> = query(rng).chars().collect();
        let from = rng.usize(..chars.len());
        let to = (from + rng.usize(..8)).min(chars.len());
        chars.splice(from..to, random_text(rng).chars().take(rng.usize(..4)));
        let (format, word) = (
            random_text(rng).replace('`', ""),
            rng.alphabetic().to_string().repeat(300),
        );
        for source in [
            String::from_iter(chars),
            format!("{{{{ {} }}}}", random_text(rng)),
            format!("{{{{ printf `%{format}` 1 name }}}}"),
            format!("{{{{ template `{format}{word}` }}}}"),
        ] {
            run_within_limits(&source).ok();
        }
    });
}

#[test]
fn text_without_an_action_is_unchanged() {
    for_all(|rng| {
        let text = random_text(rng).replace('{', "{ ");
        assert_eq!(run(&text, &scope()), Ok(text));
    });
}

#[test]
fn values_are_neither_escaped_nor_rendered_again() {
    let source =
        "{{ name -}} {{ variables.a }}{{ printf `%s` name }}{{ block `t` index variables `a` }}{{ . }}{{ end }}";
    for_all(|rng| {
        let (name, value) = (random_text(rng), random_text(rng));
        let expected = format!("{name}{value}").repeat(2);
        assert_eq!(
            run(
                source,
                &Scope {
                    name,
                    variables: [("a".into(), value)].into(),
                    ..scope()
                }
            ),
            Ok(expected)
        );
    });
}

#[test]
fn a_quoted_value_reads_back_as_itself() {
    for_all(|rng| {
        let scope = Scope {
            name: random_text(rng),
            ..scope()
        };
        let literal = run(pick(rng, "{{printf\t`%q`\tname}} {{printf\t`%+q`\tname}}"), &scope).unwrap();
        assert_eq!(run(&format!("{{{{ {literal} }}}}"), &scope), Ok(scope.name.clone()));
        let pair = run("a={{ urlquery name }}", &scope).unwrap();
        assert_eq!(
            url::form_urlencoded::parse(pair.as_bytes()).collect::<Vec<_>>(),
            [("a".into(), scope.name.into())]
        );
    });
}

#[test]
fn a_printed_number_reads_back_as_itself() {
    for_all(|rng| {
        let (int, float) = (
            rng.i64(..) >> rng.u8(..64),
            (rng.f64() - 0.5) * 10f64.powi(rng.i32(-12..24)),
        );
        let sign = if int < 0 { "-" } else { "" };
        assert_eq!(
            run(&format!("{{{{ {sign}{:#o} }}}}", int.unsigned_abs()), &scope()),
            Ok(int.to_string())
        );
        let printed = run(
            &format!("{{{{ printf `%{}` {float:e} }}}}", pick(rng, "v g .17g .16e")),
            &scope(),
        )
        .unwrap();
        assert_eq!(printed.parse(), Ok(float));
    });
}
