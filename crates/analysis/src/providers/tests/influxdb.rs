//! A real InfluxDB 1, which is the only one that Debian has.

use super::*;

#[path = "../../../tests/judge/server.rs"]
mod server;

#[tokio::test]
async fn a_real_influxdb_gives_rows_with_their_times_and_aggregates_without() {
    let influx = server::Server::start("influxd", |command, folder, address| {
        let folders = ["META_DIR", "DATA_DIR", "DATA_WAL_DIR"].map(|it| (format!("INFLUXDB_{it}"), folder.join(it)));
        command
            .args(["-config", "/dev/null"])
            .envs(folders)
            .env("INFLUXDB_HTTP_BIND_ADDRESS", address);
        command
            .env("INFLUXDB_BIND_ADDRESS", "127.0.0.1:0")
            .env("INFLUXDB_REPORTING_DISABLED", "true");
    });
    let mut fixture = Fixture::new(&vendors::influxql(), []).await;
    (fixture.source.provider.address, fixture.source.secret) = (Some(influx.url.to_string()), None);
    // Just after it starts, it can answer 200 and yet have no such database.
    for tries_left in (0..50).rev() {
        influx.post("query?q=CREATE+DATABASE+shop", Vec::new()).await;
        let Err(error) = fixture.ping().await else { break };
        assert!(tries_left > 0, "{error}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let rows = [("a", 0, 50), ("a", 40, 30), ("a", 90, 10), ("b", 2, 10)];
    let rows = rows
        .map(|(pod, value, age)| format!("errors,pod={pod} value={value} {}\n", NOW - age))
        .concat();
    influx.post("write?db=shop&precision=s", rows.into()).await;

    let within = format!("FROM errors WHERE time >= {}s AND time < {NOW}s", NOW - 60);
    for (query, points) in [
        (
            format!("SELECT value {within} AND pod = 'a'"),
            "0 at 50; 40 at 30; 90 at 10",
        ),
        (format!("SELECT last(value) {within} AND pod = 'b'"), "2 at 10"),
        (
            format!("SELECT sum(value) {within} GROUP BY pod"),
            "pod=a 130 asked; pod=b 2 asked",
        ),
        (
            format!("SELECT max(value) {within} GROUP BY time(40s)"),
            "0 80 to 40; 90 40 to 0",
        ),
        (format!("SELECT value {within} AND pod = 'c'"), ""),
    ] {
        fixture.question = question(&query);
        assert_eq!(fixture.points().await, points, "{query}");
    }
    fixture.source.provider.database = Some("other".into());
    assert_eq!(fixture.points().await, "database not found: other");
}
