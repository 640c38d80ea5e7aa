//! A real graphite-web.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use super::*;

#[tokio::test]
async fn a_real_graphite_answers_pings_values_gaps_and_errors() {
    assert!(
        Path::new("/usr/bin/graphite-manage").exists(),
        "install Debian's package graphite-web, as .ci/run does"
    );
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("/usr/bin/python3");
    command.args(["-c", include_str!("graphite.py")]).arg(folder.path());
    // It ends when its input closes, which a panic here does too.
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let port = BufReader::new(server.stdout.take().unwrap())
        .lines()
        .next()
        .expect("graphite-web did not start");

    let mut fixture = Fixture::new(&vendors::of(Type::Graphite), []).await;
    fixture.source = source(
        Type::Graphite,
        Some(&format!("http://127.0.0.1:{}/", port.unwrap())),
        &[],
    );
    // Django loads most of itself during the first request.
    fixture.providers.deadline = Some(Duration::from_secs(120));
    assert_eq!(fixture.ping().await, Ok(()));
    let question = |query| Question {
        period: Period::ending(Timestamp::now(), Duration::from_secs(60)),
        ..question(query)
    };
    for (query, outcome) in [
        ("target=web.a&from=-1min", "[2.0]"),
        ("target=web.*&format=png", "[2.0, 5.0]"),
        ("target=asPercent(\n  web.a,\n  web.b\n)&from=-10min\n", "[40.0]"),
        ("target=web.idle&from=-10min", "[]"),
        ("target=web.absent&from=-10min", "[]"),
    ] {
        fixture.question = question(query);
        assert_eq!(fixture.outcome().await, outcome, "{query}");
    }
    // The point is two minutes old, and so from before the time in question.
    fixture.question = question("target=web.a");
    let Time::Bucket(start, end) = fixture.query().await.unwrap().points[0].time else {
        panic!("no bucket")
    };
    assert!(
        end.duration_since(start).as_secs() == 60 && end <= fixture.question.period.from,
        "{start} to {end}"
    );
    fixture.question = question("target=web.a&from=-5min&maxDataPoints=1");
    let Time::Bucket(start, end) = fixture.query().await.unwrap().points[0].time else {
        panic!("no bucket")
    };
    assert!(
        (200..=300).contains(&end.duration_since(start).as_secs()) && end == fixture.question.period.to,
        "{start} to {end}"
    );
    fixture.question = question("target=noSuchFunction(web.a)");
    let error = fixture.query().await.unwrap_err();
    assert!(
        error.is_misconfigured() && error.to_string().contains("noSuchFunction"),
        "{error}"
    );
    server.wait().unwrap();
}
