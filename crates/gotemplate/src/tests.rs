use std::thread;

use super::*;

pub(super) fn scope() -> Scope {
    let variables = [("direction", "inbound"), ("my-key", "dashed"), ("empty", "")];
    Scope {
        name: "release".into(),
        namespace: "shop".into(),
        target: "cart".into(),
        service: "cart-api".into(),
        ingress: "front".into(),
        route: "cart-00002".into(),
        side: "canary".into(),
        pods: "cart-(2|3)".into(),
        interval: "1min".into(),
        variables: variables.map(|(key, value)| (key.into(), value.into())).into(),
    }
}

pub(super) fn run(source: &str, scope: &Scope) -> Result<String, String> {
    Template::parse(source)
        .and_then(|template| template.render(scope))
        .map_err(|error| error.to_string())
}

#[track_caller]
fn renders(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        assert_eq!(run(source, &scope()).as_deref(), Ok(*expected), "{source}");
    }
}

#[track_caller]
fn do_not_parse(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        assert_eq!(
            Template::parse(source).expect_err(source).to_string(),
            format!("line 1: {expected}"),
            "{source}"
        );
    }
}

#[track_caller]
fn do_not_render(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        let error = Template::parse(source)
            .expect(source)
            .render(&scope())
            .expect_err(source);
        assert_eq!(error.to_string(), format!("line 1: {expected}"), "{source}");
    }
}

#[test]
fn each_field_of_the_scope_is_a_function() {
    renders(&[
        (
            "{{name}} {{ namespace }} {{ target }} {{ service }}",
            "release shop cart cart-api",
        ),
        ("{{ ingress }} {{ route }} {{ interval }}", "front cart-00002 1min"),
        ("{{ variables }}", "map[direction:inbound empty: my-key:dashed]"),
    ]);
}

#[test]
fn single_braces_and_quotes_around_an_action_are_text() {
    renders(&[
        ("sum:hits{app:{{ target }}}.as_count()", "sum:hits{app:cart}.as_count()"),
        (
            r#"up{job="{{ printf "%s_%s" namespace service }}"}"#,
            r#"up{job="shop_cart-api"}"#,
        ),
        (r#"{"a":{"b":1}} {{ "{{" }}{{ "}}" }}"#, r#"{"a":{"b":1}} {{}}"#),
        ("{{ if true }}end{{ end }}else", "endelse"),
    ]);
}

#[test]
fn a_missing_key_is_an_error_after_a_dot_and_empty_through_index() {
    renders(&[
        (
            "{{ variables.direction }}/{{ (variables).direction }}/{{ variables.empty }}",
            "inbound/inbound/",
        ),
        (r#"{{ index variables "my-key" }}/{{ index variables "q" }}"#, "dashed/"),
        (
            "{{ $v := variables }}{{ $v.direction }}{{ with $v }}/{{ .direction }}{{ end }}",
            "inbound/inbound",
        ),
    ]);
    do_not_render(&[("{{ variables.q }}", "templateVariables has no key `q`")]);
    assert_eq!(
        run("{{ variables.q }}", &Scope::default()).unwrap_err(),
        "line 1: templateVariables has no key `q`"
    );
}

#[test]
fn trim_markers_need_their_space_and_take_only_ascii_white_space() {
    renders(&[
        ("a \t\r\n{{- 1 -}} \t\r\nb", "a1b"),
        ("a {{-1}} {{-\n2  -}} b", "a -12b"),
        ("a\u{a0}{{- 1 -}}\u{c}b", "a\u{a0}1\u{c}b"),
        ("a {{/* {{ x }}\n */}} b {{- /* y */ -}} c", "a  bc"),
        ("{{ printf\r\n  \"%s\"\r\n  target\r\n}}", "cart"),
    ]);
}

#[test]
fn a_variable_lives_until_the_end_of_its_block() {
    renders(&[
        ("{{- $r := printf \"kube_%s\" namespace }}\n{{- $r }}", "kube_shop"),
        ("{{ $a := 1 }}{{ if true }}{{ $a = 2 }}{{ end }}{{ $a }}", "2"),
        (
            "{{ $a := 1 }}{{ if true }}{{ $a := print $a `!` }}{{ $a }}{{ end }}{{ $a }}",
            "1!1",
        ),
        (
            "{{ $a := 1 }}{{ if false }}{{ $a := 2 }}{{ else }}{{ $a }}{{ end }}",
            "1",
        ),
        (
            "{{ if $a := 0 }}{{ else if $b := 7 }}{{ $a }}{{ $b }}{{ end }}{{ $c := 3 }}{{ $c }}",
            "073",
        ),
    ]);
    do_not_parse(&[
        ("{{ with $a := 1 }}{{ end }}{{ $a }}", "undefined variable `$a`"),
        ("{{ $a = 1 }}", "undefined variable `$a`"),
        ("{{ $a := $a }}", "undefined variable `$a`"),
        (
            r#"{{ $a := 1 }}{{ define "t" }}{{ $a }}{{ end }}"#,
            "undefined variable `$a`",
        ),
    ]);
}

#[test]
fn empty_values_are_false_and_only_with_binds_the_dot() {
    renders(&[
        (
            "{{ if `` }}a{{ else if 0 }}b{{ else if 0.0 }}c{{ else if . }}d{{ else }}e{{ end }}",
            "e",
        ),
        ("{{ with name }}{{ if target }}{{ . }}{{ end }}{{ end }}", "release"),
        (
            "{{ with 1 }}{{ with `` }}{{ else with route }}{{ . }}{{ end }}{{ end }}",
            "cart-00002",
        ),
        ("{{ with 1 }}{{ with false }}{{ else }}{{ . }}{{ end }}{{ end }}", "1"),
    ]);
    let source = "{{ if variables }}a{{ else }}b{{ end }}{{ range variables }}c{{ else }}d{{ end }}";
    assert_eq!(run(source, &Scope::default()).unwrap(), "bd");
}

#[test]
fn range_visits_keys_in_order_or_counts() {
    renders(&[
        (
            "{{ range $k, $v := variables }}{{ $k }}={{ $v }},{{ end }}",
            "direction=inbound,empty=,my-key=dashed,",
        ),
        (
            "{{ range $v := variables }}{{ $v }}{{ . }};{{ else }}none{{ end }}",
            "inboundinbound;;dasheddashed;",
        ),
        (
            "{{ range 3 }}{{ . }}{{ end }}{{ range -1 }}a{{ else }}b{{ end }}{{ range . }}c{{ end }}",
            "012b",
        ),
        ("{{ $last := 0 }}{{ range $last = 4 }}{{ end }}{{ $last }}", "3"),
    ]);
    do_not_render(&[
        ("{{ range name }}{{ end }}", "`range` cannot take a string"),
        (
            "{{ range $i, $n := 2 }}{{ end }}",
            "`range` cannot take two variables for an integer",
        ),
    ]);
}

#[test]
fn break_and_continue_mean_the_innermost_range() {
    renders(&[
        (
            "{{ range 2 }}{{ range 9 }}{{ if eq . 2 }}{{ break }}{{ end }}{{ . }}{{ end }};{{ end }}",
            "01;01;",
        ),
        (
            "{{ range 3 }}{{ with eq . 1 }}{{ continue }}{{ end }}{{ . }}{{ end }}",
            "02",
        ),
        (
            "{{ range 2 }}{{ range 0 }}{{ end }}a{{ break }}{{ else }}b{{ end }}",
            "a",
        ),
    ]);
    do_not_parse(&[
        ("{{ break }}", "`break` outside the body of a range"),
        (
            "{{ range 1 }}{{ range 0 }}{{ else }}{{ break }}{{ end }}{{ end }}",
            "`break` outside the body of a range",
        ),
        (
            "{{ range 1 }}{{ block `b` . }}{{ continue }}{{ end }}{{ end }}",
            "`continue` outside the body of a range",
        ),
    ]);
}

#[test]
fn a_named_template_gets_its_own_dot_and_variables() {
    renders(&[
        (
            "{{ template `t` target }}{{ define `t` }}{{ . }}/{{ $ }}/{{ namespace }}{{ end }}",
            "cart/cart/shop",
        ),
        (
            "{{ $a := 1 }}{{ block `t` 2 }}{{ $a := . }}{{ $a }}{{ end }}{{ $a }}{{ template `t` 3 }}",
            "213",
        ),
        (
            "{{ define `t` }}{{ or . `none` }}{{ end }}{{ with 1 }}{{ template `t` }}{{ end }}",
            "none",
        ),
        (
            "{{ block `t` `abc` }}{{ if . }}{{ template `t` slice . 1 }}{{ . }};{{ end }}{{ end }}",
            "c;bc;abc;",
        ),
    ]);
    do_not_parse(&[
        (
            "{{ define `t` }}a{{ end }}{{ block `t` . }}b{{ end }}",
            "a second definition of template `t`",
        ),
        (
            "{{ define `tmpl` }}a{{ end }}",
            "a second definition of template `tmpl`",
        ),
        ("{{ if 1 }}{{ define `t` }}{{ end }}{{ end }}", "unexpected `define`"),
        (
            "{{ template name }}",
            "expected a template's name in quotes, found `name`",
        ),
    ]);
    do_not_render(&[("{{ template `t` }}", "undefined template `t`")]);
}

#[test]
fn a_piped_value_is_the_last_argument() {
    renders(&[
        ("{{ target | printf `%s/%s` namespace | len }}", "9"),
        ("{{ `b`|print `a`|printf `%s%s` (print (1) `-`) }}", "1-ab"),
        ("{{ 5 | lt 3 }} {{ `x` | or `` }} {{ `x` | or `y` }}", "true x y"),
    ]);
}

#[test]
fn and_and_or_return_an_operand_and_stop_early() {
    renders(&[
        (
            r#"{{ or (index variables "q") "0.99" }} {{ or target variables.q }}"#,
            "0.99 cart",
        ),
        (
            "{{ and 1 0 variables.q }} {{ and 1 name }} {{ or 0 false }} {{ not `` }}",
            "0 release false true",
        ),
    ]);
    do_not_render(&[("{{ or variables.q 1 }}", "templateVariables has no key `q`")]);
}

#[test]
fn only_values_of_one_kind_compare() {
    renders(&[
        (
            "{{ eq target `a` `cart` }} {{ eq 1 2 3 }} {{ eq 1 1 `a` }} {{ ne true false }}",
            "true false true true",
        ),
        (
            "{{ lt 2 2 }} {{ le 2 2 }} {{ gt 2 2 }} {{ ge 2 2 }}",
            "false true false true",
        ),
        (
            "{{ lt `10` `9` }} {{ le 1.5 0.5 }} {{ gt 10 9 }} {{ ge -1 0 }}",
            "true false true false",
        ),
        (
            "{{ eq . nil }} {{ eq name nil }} {{ eq (index `a` 0) 'a' }}",
            "true false true",
        ),
    ]);
    do_not_render(&[
        ("{{ eq name 1 }}", "`eq` cannot take a string and an integer"),
        ("{{ eq 1 }}", "`eq` cannot take an integer"),
        ("{{ lt 1 1.5 }}", "`lt` cannot take an integer and a float"),
        ("{{ ge true true }}", "`ge` cannot take a boolean and a boolean"),
        ("{{ ne variables variables }}", "`ne` cannot take a map and a map"),
    ]);
}

#[test]
fn strings_are_measured_and_cut_in_bytes() {
    renders(&[
        (
            "{{ len `né` }} {{ len variables }} {{ index `né` 1 }} {{ index variables `my-key` 0 }}",
            "3 3 195 100",
        ),
        (
            "{{ slice service }} {{ slice service 5 }} {{ slice service 1 4 }}{{ slice `a` 1 }}",
            "cart-api api art",
        ),
    ]);
    do_not_render(&[
        (
            "{{ index target 4 }}",
            "`index` is out of range for a string of 4 bytes",
        ),
        (
            "{{ slice target -1 }}",
            "`slice` is out of range for a string of 4 bytes",
        ),
        (
            "{{ slice target 3 2 }}",
            "`slice` is out of range for a string of 4 bytes",
        ),
        ("{{ slice `né` 2 }}", "not supported: a slice that splits a character"),
    ]);
}

#[test]
fn literals_follow_go() {
    renders(&[
        (r#"{{ "\"\\\t\x41\101\u00e9\U0001F600\xc3\xa9" }}"#, "\"\\\tAAé😀é"),
        ("{{ `\\d\"\r\n` }}", "\\d\"\n"),
        (r"{{ print 'a' '\n' '\'' '\xff' 'é' }}", "97 10 39 255 233"),
        (
            "{{ print 1_000 +7 0x_fE 0o17 017 0b11 -9223372036854775808 }}",
            "1000 7 254 15 15 3 -9223372036854775808",
        ),
        (
            "{{ print 0.990 .5 -2. 1e3 09.5 1E-4 1e-5 }}",
            "0.99 0.5 -2 1000 9.5 0.0001 1e-05",
        ),
        ("{{ 800797032014153.25 }}", "8.007970320141532e+14"),
        ("{{ print 999999.0 1000000.0 1234567.5 }}", "999999 1e+06 1.2345675e+06"),
    ]);
    for number in [
        "08",
        "1__0",
        "1_",
        "1_.5",
        "0x",
        "1m",
        "1-2",
        "9223372036854775808",
        "1e999",
    ] {
        do_not_parse(&[(&format!("{{{{ {number} }}}}"), &format!("invalid number {number}"))]);
    }
    do_not_parse(&[
        (r#"{{ "\d" }}"#, r"invalid escape \d"),
        (r#"{{ "\400" }}"#, r"invalid escape \4"),
        (r#"{{ "\ud800" }}"#, r"invalid escape \u"),
        ("{{ 'ab' }}", "invalid character: a string needs double quotes"),
    ]);
}

#[test]
fn print_spaces_only_values_that_are_not_strings() {
    renders(&[
        ("{{ print 1 2 `a` 3 true `b` `c` }}", "1 2a3 truebc"),
        ("{{ println `a` `b` 1 }}", "a b 1\n"),
    ]);
}

#[test]
fn printf_follows_go() {
    let cases = [
        (
            "`%5s|%-5s|%05s|%.2s|%3.1v|100%%` `né` `né` `né` `néo` `no`",
            "   né|né   |000né|né|  n|100%",
        ),
        (
            "`%+d|% d|%05d|%-05d|%06.3d|%2.d|%+v` 1 1 -12 12 -7 0 3",
            "+1| 1|-0012|12   |  -007|  |3",
        ),
        (
            "`%b %o %x %X %c %c %t` 5 8 -255 255 233 -1 true",
            "101 10 -ff FF é \u{fffd} true",
        ),
        (
            "`%f %.1f %+08.2f %.0f %e %.1E` 0.5 0.25 1.005 2.5 1250.0 0.012",
            "0.500000 0.2 +0001.00 2 1.250000e+03 1.2E-02",
        ),
        (
            "`%g %.3g %.3g %.3g %.0g %G %g` 0.5 12.345 999.9 100.0 15.0 1e-7 0.0",
            "0.5 12.3 1e+03 100 2e+01 1E-07 0",
        ),
        ("`%x|% X|%.1x` `né` `né` `né`", "6ec3a9|6E C3 A9|6e"),
        (
            r#"`%q %+q` "\"\\\n\x00'é\u0301\u00a0\u200b" "é😀""#,
            "\"\\\"\\\\\\n\\x00'é\u{301}\\u00a0\\u200b\" \"\\u00e9\\U0001f600\"",
        ),
        ("`%[2]s %[1]s %s %[1]s` `a` `b` `c`", "b a b a"),
        ("`%*d|%*d|%.*f|%[1]*.[5]*[6]f` 4 7 -3 7 1 2.0", "   7|7  |2.0| 2.0"),
        ("`%.1q` variables", r#"map["d":"i" "e":"" "m":"d"]"#),
    ];
    for (arguments, expected) in cases {
        renders(&[(&format!("{{{{ printf {arguments} }}}}"), expected)]);
    }
}

#[test]
fn the_escaping_functions_follow_go() {
    renders(&[
        ("{{ urlquery `a b/é*~-_.+` 1 }}", "a+b%2F%C3%A9%2A~-_.%2B1"),
        (
            r#"{{ html "<a b='c'>&\"\x00" }}"#,
            "&lt;a b=&#39;c&#39;&gt;&amp;&#34;\u{fffd}",
        ),
        (
            r#"{{ js "\\'\"<>&=\né\u2028" }}"#,
            r#"\\\'\"\u003C\u003E\u0026\u003D\u000Aé\u2028"#,
        ),
    ]);
}

#[test]
fn what_go_would_print_as_a_complaint_is_an_error() {
    do_not_render(&[
        ("{{ . }}", "there is no value to print"),
        ("{{ print nil }}", "there is no value to print"),
        ("{{ printf `%d` name }}", "not supported: printf's %d for a string"),
        ("{{ printf `%s %s` name }}", "printf has more verbs than arguments"),
        ("{{ printf `%s` name name }}", "printf has more arguments than verbs"),
        ("{{ printf `%[2]s` name }}", "printf has a bad argument index"),
        ("{{ printf `%[1].2s` name }}", "not supported: printf's %. for a string"),
        (
            "{{ printf `%*s` name name }}",
            "printf has a `*` that is not given an integer",
        ),
        ("{{ printf `%.*s` -1 name }}", "printf has a negative precision"),
        (
            "{{ printf `99%` }}",
            "printf has a % with no verb: write %% for the sign",
        ),
    ]);
}

#[test]
fn what_is_not_supported_is_named() {
    do_not_parse(&[
        ("{{ 1+2i }}", "not supported: the complex number 1+2i"),
        ("{{ -0x1e }}", "not supported: the hexadecimal float -0x1e"),
        ("{{ 0x1p-2 }}", "not supported: the hexadecimal float 0x1p-2"),
        (r#"{{ "\xff" }}"#, "not supported: a string that is not UTF-8"),
        (
            "{{ $a := 1 }}{{ print ($a = 2) }}",
            "not supported: an assignment inside a pipeline",
        ),
        (
            "{{ print ($a := 2) }}",
            "not supported: an assignment inside a pipeline",
        ),
    ]);
    do_not_render(&[
        ("{{ printf `%T` 1 }}", "not supported: printf's %T for an integer"),
        ("{{ printf `%#x` 1 }}", "not supported: printf's flag #"),
    ]);
}

#[test]
fn a_common_mistake_is_named() {
    do_not_parse(&[
        ("{{ if false }}{{ args.name }}{{ end }}", "unknown function `args`"),
        ("{{ target | upper }}", "unknown function `upper`"),
        (
            "{{ variables.my-key }}",
            r#"a key with `-` needs index: write (index variables "my-key")"#,
        ),
        (
            "{{ variables.a 1 }}",
            "only a function takes arguments, and `variables.a` is not one",
        ),
        (
            "{{ name | `a` }}",
            "only a function takes arguments, and ``a`` is not one",
        ),
        ("{{ print(name) }}", "expected a space, found `(`"),
        ("{{ (name }}", "expected ), found `}}`"),
        ("{{ }}", "expected a value, found `}}`"),
        ("{{ nil }}", "expected a value, found `nil`"),
        ("up{{{ target }}}", "unexpected `{`"),
        ("{{\u{a0}name }}", r"unexpected `\u{a0}`"),
        ("{{ name", "unclosed action"),
        ("{{ \"a }}\n\" }}", "unclosed quote"),
        ("{{/* a */ }}", "unclosed comment: it must end with */}} or */ -}}"),
        ("{{ end }}", "unexpected `end`"),
        ("{{ if 1 }}{{ else }}{{ else }}{{ end }}", "expected end, found `else`"),
    ]);
    do_not_render(&[
        (
            "{{ .Name }}",
            "there is no data to read `.Name` from: write values without a dot, as in {{ target }}",
        ),
        ("{{ target.name }}", "a string has no key `name`"),
        ("{{ target name }}", "`target` cannot take a string"),
        ("{{ call name }}", "`call` cannot take a string"),
        ("{{ len }}", "`len` cannot take zero arguments"),
    ]);
}

#[test]
fn an_error_names_its_line() {
    for (source, expected) in [
        (
            "a\r\n{{- /* \n */ -}}\n{{ `\n` }}{{ nope }}",
            "line 5: unknown function `nope`",
        ),
        (
            "\n{{ range 2 }}\n{{ if 1 }}{{ end }}\n",
            "line 2: `range` has no {{ end }}",
        ),
        (
            "{{ print\n1\nvariables.q\n2 }}",
            "line 3: templateVariables has no key `q`",
        ),
        ("\n{{ len\n1 }}", "line 2: `len` cannot take an integer"),
        (
            "{{ define `t` }}\n{{ . }}{{ end }}\n{{ template `t` }}",
            "line 2: there is no value to print",
        ),
    ] {
        assert_eq!(run(source, &scope()).unwrap_err(), expected);
    }
}

#[test]
fn the_source_is_limited_in_size_nesting_and_variables() {
    let blocks = |n| "{{ if 1 }}".repeat(n) + &"{{ end }}".repeat(n);
    let groups = |n| format!("{{{{ {}1{} }}}}", "(".repeat(n), ")".repeat(n));
    let cases: [(&dyn Fn(usize) -> String, _, _); 4] = [
        (&|n| "a".repeat(n), 65_536, "the query is longer than 65536 bytes"),
        (&blocks, 32, "blocks and parentheses nest more than 32 deep"),
        (&groups, 32, "blocks and parentheses nest more than 32 deep"),
        (
            &|n| "{{ $a := 1 }}".repeat(n),
            256,
            "more than 256 variables are in scope",
        ),
    ];
    for (source, limit, error) in cases {
        run(&source(limit), &scope()).unwrap();
        do_not_parse(&[(&source(limit + 1), error)]);
    }
}

#[test]
fn no_string_outgrows_the_limit() {
    let (long, wide) = (
        "the result is longer than 65536 bytes",
        "printf has a width or precision above 100",
    );
    let doubled = |times| format!("{{{{ $a := `<` }}}}{{{{ range {times} }}}}{{{{ $a = print $a $a }}}}{{{{ end }}}}");
    renders(&[
        (&(doubled(16) + "{{ len $a }}"), "65536"),
        ("{{ printf `%100.100d` 1 | len }}", "100"),
    ]);
    do_not_render(&[
        (&doubled(17), long),
        (&(doubled(16) + "{{ $a }}!"), long),
        (&(doubled(15) + "{{ html $a | len }}"), long),
        (&(doubled(15) + "{{ printf `%[1]s%[1]x` $a | len }}"), long),
        ("{{ range 700 }}{{ printf `%100s` `` }}{{ end }}", long),
        ("{{ printf `%101s` `` }}", wide),
        ("{{ printf `%.99999999999999999999f` 1.0 }}", wide),
        ("{{ printf `%*s` -9223372036854775808 `` }}", wide),
    ]);
    let huge = Scope {
        variables: [("a".into(), "a".repeat(65_537))].into(),
        ..scope()
    };
    assert_eq!(
        run("{{ len variables.a }}", &huge).unwrap_err(),
        "line 1: the value is longer than 65536 bytes"
    );
    assert_eq!(run("{{ variables }}", &huge).unwrap_err(), format!("line 1: {long}"));
}

#[test]
fn work_that_prints_nothing_still_counts() {
    let steps = "rendering takes more than 100000 steps";
    let copies = |text: &str| format!("{{{{ range 100 }}}}{{{{ $a := `{text}` }}}}{{{{ end }}}}");
    let forks = "{{ block `t` printf `%25s` `` }}{{ with slice . 1 }}{{ template `t` . }}{{ template `t` . }}{{ end }}";
    renders(&[(&copies("a"), "")]);
    do_not_render(&[
        ("{{ range 9223372036854775807 }}{{ end }}", steps),
        (
            "{{ range 100 }}{{ range 100 }}{{ range 100 }}{{ end }}{{ end }}{{ end }}",
            steps,
        ),
        (&format!("{forks}{{{{ end }}}}"), steps),
        (&copies(&"a".repeat(60_000)), steps),
    ]);
}

#[test]
fn the_deepest_query_fits_in_half_of_a_threads_stack() {
    let deepest = || {
        let groups = format!("{}1{}", "(print ".repeat(30), ")".repeat(30));
        let endless =
            format!("{{{{ block `t` 1 }}}}{{{{ range 1 }}}}{{{{ template `t` {groups} }}}}{{{{ end }}}}{{{{ end }}}}");
        do_not_render(&[(&endless, "blocks and template calls nest more than 64 deep")]);
        do_not_render(&[(
            &format!("{{{{ name{} }}}}", ".a".repeat(30_000)),
            "a string has no key `a`",
        )]);
        renders(&[
            (&format!("{{{{ 1{} }}}}", "|or".repeat(20_000)), "1"),
            (
                &format!(
                    "{{{{ if 0 }}}}{}{{{{ else }}}}a{{{{ end }}}}",
                    "{{else if 0}}".repeat(5000)
                ),
                "a",
            ),
        ]);
    };
    thread::Builder::new()
        .stack_size(1024 * 1024)
        .spawn(deepest)
        .unwrap()
        .join()
        .unwrap();
}
