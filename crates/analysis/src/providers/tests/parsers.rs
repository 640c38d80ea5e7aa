//! Seeded searches over the parsers that are written here.

use std::env;

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed, TestRunner},
};

use super::{
    super::{externalmetrics, influxdb, keptn, quantity, splunk::Splunk, sse},
    *,
};

fn for_all<S: Strategy>(inputs: S, test: impl Fn(S::Value)) {
    let mut config = Config {
        failure_persistence: None,
        ..Config::default()
    };
    if env::var_os("PROPTEST_RNG_SEED").is_none() {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        test(input);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

/// Strings of the pieces that a parser cares about.
fn strings_from(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    vec(select(pieces), 0..8).prop_map(|pieces| pieces.concat())
}

#[test]
fn a_quantity_has_the_value_of_its_digits_and_suffix() {
    for_all((-999_999..999_999i32, 0..6usize), |(number, power)| {
        let parse = |suffix: &str| quantity::parse(&format!("{number}{suffix}")).unwrap();
        let (number, thousands) = (f64::from(number), 1000u64.pow(power as u32 + 1) as f64);
        assert_eq!(parse(["k", "M", "G", "T", "P", "E"][power]), number * thousands);
        assert_eq!(
            parse(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power]),
            number * (1024u64 << (10 * power)) as f64
        );
        assert_eq!(
            [parse("m"), parse("u"), parse("n")],
            [number / 1e3, number / 1e6, number / 1e9]
        );
        assert_eq!(
            [parse(""), parse(".0"), parse("e2"), parse("E-2")],
            [number, number, number * 1e2, number / 1e2]
        );
    });
}

#[test]
fn only_a_finite_number_is_a_quantity() {
    for text in [
        "", "m", ".", "1K", "1mi", "1e", "1e1.5", "1e3m", "--1", "1.2.3", " 1", "NaN", "inf", "1e999", "0x1",
    ] {
        assert_eq!(quantity::parse(text), None, "{text}");
    }
    for_all(
        strings_from(&["1", "999", "-", "+", ".", "e", "E", "i", "K", "m", "NaN", "inf", "é"]),
        |text| {
            assert!(quantity::parse(&text).is_none_or(|value| value.is_finite() && text.contains(['1', '9'])));
        },
    );
}

#[test]
fn events_come_back_as_they_were_written_with_any_line_ending() {
    let events = vec(
        (
            select(&["data", "a: b", "é"][..]),
            vec(strings_from(&[" ", ":", "data", "é", "{"]), 1..4),
        ),
        0..4,
    );
    for_all((events, select(&["\n", "\r\n", "\r"][..])), |(events, end)| {
        let mut stream = format!("\u{feff}event: lost{end}{end}");
        for (name, lines) in &events {
            let data: String = lines
                .iter()
                .map(|line| format!("data: {line}{end}: a comment{end}"))
                .collect();
            stream += &format!("id: 1{end}event:{name}{end}{data}{end}");
        }
        stream += &format!("data: cut short{end}");
        let written = events.iter().map(|(name, lines)| sse::Event {
            name,
            data: lines.join("\n"),
        });
        assert_eq!(Vec::from_iter(sse::events(&stream)), Vec::from_iter(written));
    });
}

#[test]
fn a_csv_value_is_found_whatever_the_cells_around_it_hold() {
    let cells = || {
        vec(
            strings_from(&[",", "\"", "\r\n", "#datatype", "_value", "7", "é"]),
            0..3,
        )
    };
    for_all((cells(), cells(), any::<f64>()), |(before, after, value)| {
        let row = |start: &str, middle: &str, cell: &dyn Fn(&String) -> String| {
            let [before, after] = [&before, &after].map(|cells| String::from_iter(cells.iter().map(cell)));
            format!("{start}{before},{middle}{after}\r\n")
        };
        let table = row("#datatype", "double", &|_| ",string".into())
            + &row("", "_value", &|_| ",tag".into())
            + &row("", &value.to_string(), &|cell| {
                format!(",\"{}\"", cell.replace('"', "\"\""))
            });
        assert_eq!(
            values(influxdb::Flux.read(table.as_bytes(), &question("")).unwrap()),
            [value]
        );
    });
}

#[test]
fn no_part_of_a_stream_or_table_gives_a_value_other_than_the_whole() {
    let dialects: [(Type, &dyn Dialect); 2] = [(Type::Splunk, &Splunk), (Type::InfluxDb, &influxdb::Flux)];
    for_all((any::<Index>(), any::<u8>()), |(place, byte)| {
        for (r#type, dialect) in dialects {
            let read = |body: &[u8]| {
                dialect
                    .read(body, &question(""))
                    .ok()
                    .and_then(|reading| values(reading).pop())
            };
            let mut body = vendors::of(r#type).reply("123.5").into_bytes();
            let place = place.index(body.len());
            assert_eq!(read(&body[..place]), None);
            body[place] = byte;
            assert!(read(&body).is_none_or(f64::is_finite));
        }
    });
}

#[test]
fn no_query_reaches_a_path_outside_its_namespace() {
    let tail = strings_from(&[
        "/",
        "..",
        ".",
        "%2f",
        "%2e",
        "%",
        "?",
        "#",
        "\\",
        "a",
        "bank",
        ";",
        "labelSelector=",
        " ",
        "é",
    ]);
    for_all((select(&["", "shop/", "shop/a"][..]), tail), |(start, tail)| {
        let confined = |kind| Question {
            allowed_namespace: Some("shop".into()),
            ..question(&format!("{kind}{start}{tail}"))
        };
        let keptn = ["keptnmetric/", "analysis/"].map(|kind| match keptn::parse(&confined(kind)) {
            Ok(keptn::Query::Metric { path }) => Some((path, 7)),
            Ok(keptn::Query::Analysis(analysis)) => Some((format!("{}/{}", analysis.collection, analysis.name), 7)),
            Err(_) => None,
        });
        let external = externalmetrics::path(&confined("")).ok().map(|path| (path, 6));
        for (path, length) in keptn.into_iter().chain([external]).flatten() {
            let url = Url::parse(&format!("http://a.test{path}")).unwrap();
            let segments = Vec::from_iter(url.path_segments().unwrap());
            assert_eq!(
                (segments.len(), segments[4], url.fragment()),
                (length, "shop", None),
                "{path}"
            );
            assert!(!url.path().to_lowercase().contains("%2f"), "{path}");
        }
    });
}
