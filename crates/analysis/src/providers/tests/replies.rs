//! What is particular to one vendor's replies and addresses.

use super::{
    super::{
        graphite::Graphite,
        influxdb::{Flux, InfluxQl, Sql},
    },
    *,
};

async fn assert_points<T: ToString>(r#type: Type, cases: impl IntoIterator<Item = (T, &'static str)>) {
    assert_points_of(&vendors::of(r#type), cases).await;
}

async fn assert_points_of<T: ToString>(vendor: &Vendor, cases: impl IntoIterator<Item = (T, &'static str)>) {
    for (body, outcome) in cases {
        let body = body.to_string();
        assert_eq!(
            Fixture::new(vendor, [reply(200, &body)]).await.points().await,
            outcome,
            "{body}"
        );
    }
}

#[tokio::test]
async fn datadog_gives_every_bucket_of_every_series() {
    let series = |scope, points: &[(i64, Option<f64>)]| {
        let points: Vec<_> = points
            .iter()
            .map(|(age, value)| json!([(NOW - age) * 1000, value]))
            .collect();
        json!({ "scope": scope, "interval": 20, "pointlist": points })
    };
    let both = [
        series("pod:a", &[(60, Some(1.0)), (40, None), (20, Some(3.0))]),
        series("pod:b", &[(19, Some(9.0))]),
    ];
    let cases = [
        (
            json!({ "series": both }),
            "pod:a 1 60 to 40; pod:a 3 20 to 0; pod:b 9 19 to -1",
        ),
        (
            json!({ "status": "error", "error": "Error parsing query", "series": [] }),
            "Error parsing query",
        ),
    ];
    assert_points(Type::Datadog, cases).await;
}

#[tokio::test]
async fn datadogs_second_api_gives_a_value_for_each_group() {
    let columns = json!([{"type": "group", "name": "pod", "values": [["a"], ["b"], ["c"]]}, {"type": "number", "values": [1, null, 3]}]);
    let cases = [
        (
            json!({"data": {"attributes": {"columns": columns}}}),
            "pod=a 1 asked; pod=c 3 asked",
        ),
        (
            json!({"data": {"attributes": {"columns": []}}, "errors": "no such formula"}),
            "no such formula",
        ),
    ];
    assert_points_of(&vendors::datadog_v2(), cases).await;
}

#[test]
fn a_count_is_known_in_each_language() {
    for (vendor, count, other) in [
        (
            vendors::of(Type::Datadog),
            "sum:a{path:/b}.as_count()",
            "sum:a{*}.as_count() / sum:b{*}.as_count()",
        ),
        (
            vendors::of(Type::Datadog),
            "sum:a{*}.as_count().rollup(sum)",
            "sum:a{*}.as_count().rollup(sum, 60)",
        ),
        (
            vendors::datadog_v2(),
            "sum:a{*}.as_count()",
            vendors::datadog_v2().query,
        ),
        (
            vendors::nerdgraph(),
            "SELECT count(*) FROM A",
            "SELECT count(*) FROM A TIMESERIES",
        ),
        (
            vendors::of(Type::Dynatrace),
            "builtin:service.errors.server.count",
            "builtin:service.errors.server.rate:avg",
        ),
        (
            vendors::of(Type::InfluxDb),
            "from(a) |> range(b) |> count()",
            "from(a) |> range(b) |> last() |> sum()",
        ),
        (
            vendors::influxql(),
            "SELECT sum(a) FROM b WHERE time > now() - 1m",
            "SELECT sum(a) FROM b GROUP BY time(1m)",
        ),
    ] {
        let mut source = source(vendor.r#type, None, vendor.secret);
        source.provider.api = vendor.api;
        assert_eq!(
            [count, other].map(|query| source.is_count(query)),
            [true, false],
            "{count}"
        );
    }
}

#[tokio::test]
async fn datadogs_rate_limit_header_counts_only_on_429() {
    let replies = [429, 500].map(|status| reply_with(status, "x-ratelimit-reset", "9"));
    let fixture = Fixture::new(&vendors::of(Type::Datadog), replies).await;
    for wait in [Some(Duration::from_secs(9)), None] {
        assert_eq!(fixture.query().await.unwrap_err().retry_after(), wait);
    }
}

#[tokio::test]
async fn dynatrace_gives_every_minute_of_every_series() {
    let series =
        |name, values| json!({ "dimensions": [name], "timestamps": [(NOW - 60) * 1000, NOW * 1000], "values": values });
    let result = json!([{ "data": [series("a", json!([1, 2]))] }, { "data": [series("b", json!([null, 3]))] }]);
    assert_points(
        Type::Dynatrace,
        [(json!({ "result": result }), "a 1 120 to 60; a 2 60 to 0; b 3 60 to 0")],
    )
    .await;
}

#[tokio::test]
async fn dynatraces_truncated_result_is_an_error() {
    let partial = "the reply is partial: the query matches more than Dynatrace will read";
    let with = |ratio: f64, key: Value| json!({ "result": [{ "data": [], "dimensionCountRatio": ratio }], "nextPageKey": key });
    let cases = [
        (with(1.0, Value::Null), ""),
        (with(1.1, Value::Null), partial),
        (with(0.1, json!("k")), partial),
    ];
    assert_points(Type::Dynatrace, cases).await;
}

/// `onNoData: pass` would pass these if they were taken for empty.
#[tokio::test]
async fn a_reply_of_the_wrong_shape_is_an_error_and_not_an_empty_answer() {
    for (r#type, body) in [
        (Type::Datadog, "{}"),
        (Type::Datadog, r#"{"errors":["Forbidden"],"series":[]}"#),
        (Type::Graphite, r#"[{"error":"no"}]"#),
        (Type::Dynatrace, r#"{"result":[{}]}"#),
        (Type::Dynatrace, r#"{"result":[{"data":[{}]}]}"#),
        (Type::InfluxDb, "#datatype,string,long,double\r\n"),
        (Type::ExternalMetrics, "{}"),
        (Type::NewRelic, "{}"),
        (Type::CloudWatch, "{}"),
        (Type::Prometheus, "{}"),
    ] {
        assert!(
            Fixture::answering(r#type, body).await.query().await.is_err(),
            "{type:?} {body}"
        );
    }
}

#[tokio::test]
async fn new_relic_gives_a_single_number_under_any_key_for_each_facet_and_bucket() {
    let several = "the result is several values, not a number";
    let bucket = json!({ "beginTimeSeconds": NOW - 30, "endTimeSeconds": NOW, "results": [{ "count": 2 }] });
    let cases = [
        (json!({ "results": [{ "count": 3 }] }), "3 asked"),
        (json!({ "results": [{ "percentiles": { "99": 0.25 } }] }), "0.25 asked"),
        (json!({ "results": [{ "average": null }] }), ""),
        (json!({ "results": [] }), ""),
        (
            json!({ "results": [{ "percentiles": { "50": 0.1, "99": 0.25 } }] }),
            several,
        ),
        (json!({ "results": [{ "count": 3 }, { "sum": 4 }] }), several),
        (
            json!({ "results": [{ "events": [] }] }),
            "the result is a list, not a number",
        ),
        (
            json!({ "facets": [{ "name": "a", "results": [{ "count": 1 }] }, { "name": "b", "timeSeries": [bucket] }] }),
            "a 1 asked; b 2 at 0",
        ),
    ];
    assert_points(Type::NewRelic, cases).await;
}

#[tokio::test]
async fn nerdgraph_gives_the_same_and_its_errors_under_200() {
    let with = |rows: Value| json!({"data": {"actor": {"account": {"nrql": {"results": rows, "metadata": {"facets": ["status"]}}}}}});
    let cases = [
        (with(json!([{"percentile.duration": {"95": 0.3}}])), "0.3 asked"),
        (
            with(json!([{"facet": 500, "status": 500, "count": 3}, {"facet": 502, "status": 502, "count": 1}])),
            "500 3 asked; 502 1 asked",
        ),
        (
            with(json!([{"beginTimeSeconds": NOW - 90, "endTimeSeconds": NOW - 30, "count": 2}])),
            "2 at 30",
        ),
        (
            json!({"data": {"actor": {"account": {"nrql": null}}}, "errors": [{"message": "NRQL Syntax Error"}]}),
            "NRQL Syntax Error",
        ),
    ];
    assert_points_of(&vendors::nerdgraph(), cases).await;
}

#[tokio::test]
async fn graphite_gives_every_bucket_of_every_target() {
    let points = json!([[1, NOW - 120], ["2.5", NOW - 60], [null, NOW]]);
    let targets = json!([{ "target": "a", "datapoints": points }, { "target": "b", "datapoints": [[7, NOW]] }]);
    assert_points(Type::Graphite, [(targets, "a 1 120 to 60; a 2.5 60 to 0; b 7 0 to 0")]).await;
}

#[tokio::test]
async fn stackdriver_gives_every_point_of_either_numeric_type_from_a_whole_reply() {
    let point = |value, end| json!({ "values": [value], "timeInterval": { "endTime": end } });
    let with = |value| {
        let points = [
            point(json!({ "doubleValue": 9 }), "2023-11-14T22:12:20Z"),
            point(value, "2023-11-14T22:13:20Z"),
        ];
        json!({ "timeSeriesData": [{ "labelValues": [{ "stringValue": "a" }], "pointData": points }] })
    };
    let (mut partial, mut paged) = (with(json!({ "doubleValue": 1 })), with(json!({ "doubleValue": 1 })));
    partial["partialErrors"] = json!([{ "code": 14, "message": "a zone is down" }]);
    paged["nextPageToken"] = "more".into();
    let cases = [
        (with(json!({ "int64Value": "7" })), "a 9 at 60; a 7 at 0"),
        (with(json!({ "doubleValue": "Infinity" })), "a 9 at 60; a inf at 0"),
        (
            with(json!({ "distributionValue": {} })),
            "the result is a distribution, not a number",
        ),
        (
            with(json!({ "stringValue": "1" })),
            "the result is of another type, not a number",
        ),
        (partial, "the reply is partial: a zone is down"),
        (
            paged,
            "the reply is partial: the query gives more series than fit in one reply",
        ),
    ];
    assert_points(Type::Stackdriver, cases).await;
    assert_eq!(
        Fixture::new(&vendors::of(Type::Stackdriver), [reply(400, "")])
            .await
            .ping()
            .await,
        Ok(())
    );
}

#[tokio::test]
async fn flux_gives_every_record_unless_the_query_fails_later() {
    let table = |kind: &str, rows: &str| format!("#datatype,string,long,{kind}\r\n,result,table,_value\r\n{rows}\r\n");
    let timed = "#datatype,dateTime:RFC3339,string,long\r\n,_time,pod,_value\r\n,2023-11-14T22:13:00Z,a,90\r\n";
    let failure = "#datatype,string,string\r\n,error,reference\r\n,\"out of memory, sorry\",576\r\n";
    let cases = [
        (
            table("long", ",a,0,7\r\n,a,1,9\r\n") + timed,
            "7 asked; 9 asked; pod=a 90 at 20",
        ),
        (table("double", "") + &table("unsignedLong", ",a,1,7\r\n"), "7 asked"),
        (table("double", ",a,0,\r\n,a,0,+Inf\r\n"), "inf asked"),
        (
            table("string", ",a,0,7\r\n"),
            "the result is of another type, not a number",
        ),
        (table("double", ",a,0,7\r\n") + failure, "out of memory, sorry"),
    ];
    assert_points(Type::InfluxDb, cases).await;
}

#[tokio::test]
async fn sql_gives_the_one_number_of_each_row() {
    let cases = [
        (
            json!([{"pod": "a", "time": "2023-11-14T22:13:00.123456789", "errors": 2}, {"pod": "b", "errors": 0.5}]),
            "pod=a 2 at 20; pod=b 0.5 asked",
        ),
        (json!([{}]), ""),
        (
            json!([{"errors": 2, "requests": 3}]),
            "the result is several values, not a number",
        ),
    ];
    assert_points_of(&vendors::sql(), cases).await;
}

#[tokio::test]
async fn keptn_and_external_metrics_give_the_time_at_which_each_value_was_made() {
    let made = |value, second: u8| json!({"value": value, "lastUpdated": format!("2023-11-14T22:13:{second}Z")});
    let cases = [
        (json!({"status": made("1", 10)}), "1 produced 10"),
        (json!({"status": {"value": "1"}}), ""),
        (
            json!({"status": {"value": "1", "intervalResults": [made("2", 10), made("3", 15)]}}),
            "2 produced 10; 3 produced 5",
        ),
    ];
    assert_points(Type::Keptn, cases).await;
    let item = json!({"metricLabels": {"queue": "a"}, "timestamp": "2023-11-14T22:13:00Z", "value": "4"});
    assert_points(
        Type::ExternalMetrics,
        [(json!({"items": [item]}), "queue=a 4 produced 20")],
    )
    .await;
}

#[tokio::test]
async fn cloudwatch_gives_every_period_of_a_whole_result() {
    let with = |status: &str, codes: &[&str]| {
        let messages = Vec::from_iter(codes.iter().map(|code| json!({ "Code": code, "Value": "why" })));
        let times = [NOW - 60, NOW - 120];
        json!({ "MetricDataResults": [{ "Id": "m", "StatusCode": status, "Timestamps": times, "Values": [1, 2], "Messages": messages }] })
    };
    let mut capped = with("Complete", &[]);
    capped["Messages"] = json!([{ "Code": "MaxMetricsExceeded", "Value": "why" }]);
    let cases = [
        (with("Complete", &[]), "m 1 60 to 0; m 2 120 to 60"),
        (with("PartialData", &["ArithmeticError"]), "m 1 60 to 0; m 2 120 to 60"),
        (with("PartialData", &[]), "the reply is partial: PartialData"),
        (with("Forbidden", &["Forbidden"]), "Forbidden: why"),
        (capped, "the reply is partial: MaxMetricsExceeded: why"),
    ];
    assert_points(Type::CloudWatch, cases).await;
}

#[tokio::test]
async fn the_operands_of_a_cloudwatch_expression_are_not_judged() {
    let query =
        r#"[{"Id":"rate","Expression":"m1/m2"},{"Id":"m1","MetricStat":{"Period":300}},{"Id":"m2"},{"Id":"m"}]"#;
    let results = ["rate", "m1", "m2", "m"].map(|id| json!({"Id": id, "Timestamps": [NOW - 100], "Values": [1]}));
    let cases = [(
        json!({"MetricDataResults": results}),
        "rate 1 100 to -200; m 1 100 to -200",
    )];
    assert_points_of(
        &Vendor {
            query,
            ..vendors::of(Type::CloudWatch)
        },
        cases,
    )
    .await;
}

#[tokio::test]
async fn cloudwatch_is_asked_three_more_times_when_it_throttles() {
    let vendor = vendors::of(Type::CloudWatch);
    let throttled = || {
        reply(
            400,
            r#"{"__type":"com.amazon.coral.availability#ThrottlingException","message":"Slow"}"#,
        )
    };
    let mut fixture = Fixture::new(
        &vendor,
        (0..5).map(|_| throttled()).chain([reply(200, &vendor.reply("1"))]),
    )
    .await;
    fixture.providers.retries = &[Duration::ZERO; 3];
    let error = fixture.query().await.unwrap_err();
    assert!(
        error.to_string().ends_with("ThrottlingException: Slow") && !error.is_misconfigured(),
        "{error}"
    );
    assert_eq!(fixture.mock.requests().len(), 4);
    assert_eq!(fixture.outcome().await, "[1.0]");
}

fn event(name: &str, data: Value) -> String {
    format!("event: {name}\ndata: {data}\n\n")
}

#[tokio::test]
async fn splunk_gives_every_point_of_every_series_once_the_program_has_ended() {
    let point = |id, value: Option<i64>| {
        event(
            "data",
            json!({ "logicalTimestampMs": NOW * 1000, "data": [{ "tsId": id, "value": value }] }),
        )
    };
    let control = |name| event("control-message", json!({ "event": name, "abortInfo": "stopped" }));
    let (one, end) = (point("a", Some(1)), control("END_OF_CHANNEL"));
    let named = event(
        "metadata",
        json!({ "tsId": "b", "properties": { "pod": "x", "sf_metric": "m" } }),
    );
    let limited = event(
        "message",
        json!({ "message": { "messageCode": "FIND_LIMITED_RESULT_SET" } }),
    );
    let cases = [
        (
            format!(
                "{one}{}{}{}{end}",
                point("a", Some(2)),
                point("a", None),
                point("b", None)
            ),
            "a 1 at 0; a 2 at 0",
        ),
        (
            format!("{one}{named}{}{end}", point("b", Some(2))),
            "a 1 at 0; pod=x 2 at 0",
        ),
        (
            format!("{one}{}", control("CHANNEL_ABORT")),
            r#"the program failed: "stopped""#,
        ),
        (
            event("error", json!({ "errors": [{ "code": "X" }] })),
            r#"the program failed: [{"code":"X"}]"#,
        ),
        (
            format!("{limited}{one}{end}"),
            "the reply is partial: the program matches more series than Splunk will read",
        ),
        (one, "the reply ended before the program did"),
    ];
    assert_points(Type::Splunk, cases).await;
}

#[tokio::test]
async fn splunks_stream_need_not_be_closed() {
    use futures::{StreamExt, stream};
    let vendor = vendors::of(Type::Splunk);
    let stream = stream::iter([Ok::<_, std::io::Error>(vendor.reply("1"))]).chain(stream::pending());
    let fixture = Fixture::new(&vendor, [Response::new(axum::body::Body::from_stream(stream))]).await;
    assert_eq!(fixture.outcome().await, "[1.0]");
}

/// Where a query and a probe would go. Nothing is sent.
fn destinations(r#type: Type, address: Option<&str>, region: &str) -> Result<[String; 2], CallError> {
    let vendor = vendors::of(r#type);
    let mut source = source(r#type, address, vendor.secret);
    source.provider.region = Some(region.into());
    let Backend::Http(dialect) = Backend::of(&source)? else {
        panic!("not over HTTP")
    };
    let requests = [
        dialect.request(&source, &question(vendor.query))?,
        dialect.ping_request(&source)?,
    ];
    Ok(requests.map(|request| request.url[..url::Position::AfterPath].into()))
}

#[test]
fn only_the_scheme_and_first_label_of_splunks_address_are_rewritten() {
    for address in ["https://api.aws-api.test/", "wss://stream.aws-api.test"] {
        let expected = [
            "https://stream.aws-api.test/v2/signalflow/execute",
            "https://api.aws-api.test/v2/metric",
        ];
        assert_eq!(destinations(Type::Splunk, Some(address), "").unwrap(), expected);
    }
    assert_eq!(
        destinations(Type::Splunk, Some("ws://apis.test/api"), "").unwrap()[1],
        "http://apis.test/api/v2/metric"
    );
}

#[test]
fn hosted_backends_have_default_addresses_and_the_clouds_have_no_others() {
    let other = Some("https://a.test");
    for (r#type, address, region, expected) in [
        (Type::Datadog, None, "", "https://api.datadoghq.com/api/v1/query"),
        (
            Type::NewRelic,
            Some(""),
            "",
            "https://insights-api.newrelic.com/v1/accounts/1234/query",
        ),
        (
            Type::Stackdriver,
            other,
            "",
            "https://monitoring.googleapis.com/v3/projects/shop-1/timeSeries:query",
        ),
        (
            Type::CloudWatch,
            other,
            "us-gov-west-1",
            "https://monitoring.us-gov-west-1.amazonaws.com/",
        ),
        (
            Type::CloudWatch,
            None,
            "cn-north-1",
            "https://monitoring.cn-north-1.amazonaws.com.cn/",
        ),
    ] {
        assert_eq!(destinations(r#type, address, region).unwrap()[0], expected);
    }
    for region in [
        "a.test/eu-west-1",
        "eu-west-1.a.test#",
        "s3",
        "s3-us-west-2",
        "eu-west-",
        "eu--1",
    ] {
        assert!(
            matches!(destinations(Type::CloudWatch, None, region), Err(CallError::Setup(_))),
            "{region}"
        );
    }
}

fn read(dialect: &dyn Dialect, query: &str, body: impl ToString) -> String {
    dialect
        .read(body.to_string().as_bytes(), &question(query))
        .map_or_else(|cause| cause.to_string(), describe_points)
}

#[test]
fn a_reply_of_too_many_values_is_refused_however_long_their_name() {
    let name = "n".repeat(500_000);
    for (count, outcome) in [
        (10_000, Ok(10_000)),
        (
            10_001,
            Err("the reply has over 10000 values: aggregate them in the query"),
        ),
    ] {
        let columns = json!([{"type": "group", "name": name, "values": vec![["a"]; count]}, {"type": "number", "values": vec![1; count]}]);
        let cases: [(&dyn Dialect, String); 5] = [
            (
                &Graphite,
                json!([{"target": name, "datapoints": vec![[1, 1]; count]}]).to_string(),
            ),
            (
                &datadog::Scalar,
                json!({"data": {"attributes": {"columns": columns}}}).to_string(),
            ),
            (
                &Flux,
                format!("#datatype,string,long\n,{name},_value\n{}", ",a,1\n".repeat(count)),
            ),
            (
                &InfluxQl,
                json!({"results": [{"series": [{"tags": {"a": name}, "values": vec![[1, 1]; count]}]}]}).to_string(),
            ),
            (
                &newrelic::Insights,
                json!({"facets": [{"name": name, "timeSeries": vec![json!({"results": [1]}); count]}]}).to_string(),
            ),
        ];
        for (dialect, body) in cases {
            let reading = dialect.read(body.as_bytes(), &question("q"));
            assert_eq!(
                reading.map(|it| it.points.len()).map_err(|it| it.to_string()),
                outcome.map_err(str::to_owned)
            );
        }
    }
}

#[test]
fn cloudwatchs_metrics_function_uses_only_the_metrics_that_it_matches() {
    let query = r#"[{"Id":"e1","Expression":"SUM(METRICS(\"req\"))"},{"Id":"req_rate","Expression":"100*m1/e1"},
        {"Id":"m1","MetricStat":{"Period":60}},{"Id":"req1","MetricStat":{}},{"Id":"other","MetricStat":{}}]"#;
    let results =
        ["e1", "req_rate", "m1", "req1", "other"].map(|id| json!({"Id": id, "Timestamps": [NOW - 60], "Values": [1]}));
    let body = json!({"MetricDataResults": results});
    assert_eq!(
        read(&cloudwatch::CloudWatch, query, &body),
        "req_rate 1 60 to 0; other 1 60 to 0"
    );
    assert_eq!(
        read(&cloudwatch::CloudWatch, &query.replace(r#"\"req\""#, ""), &body),
        "req_rate 1 60 to 0"
    );
}

#[test]
fn a_flux_row_that_is_picked_by_its_value_covers_the_whole_range() {
    let body = "#datatype,dateTime:RFC3339,long\r\n,_time,_value\r\n,2023-11-14T22:13:00Z,9\r\n";
    for (pipeline, points) in [
        ("max()", "9 asked"),
        ("aggregateWindow(every: 10s, fn: mean) |> min() |> yield()", "9 asked"),
        ("aggregateWindow(every: 10s, fn: max)", "9 at 20"),
        ("window(every: 10s) |> max()", "9 at 20"),
        ("last() |> group() |> max()", "9 at 20"),
    ] {
        let query = format!("from(bucket: \"a\") |> range(start: -1m) |> {pipeline}");
        assert_eq!(read(&Flux, &query, body), points, "{pipeline}");
    }
}

#[tokio::test]
async fn dynatrace_is_asked_only_about_minutes_that_have_ended() {
    for (seconds, range) in [
        (10, "from=1699999920000 to=1699999980000"),
        (300, "from=1699999700000 to=1699999980000"),
    ] {
        let mut fixture = Fixture::answering(Type::Dynatrace, vendors::of(Type::Dynatrace).empty).await;
        fixture.question.period = Period::ending(fixture.question.period.to, Duration::from_secs(seconds));
        fixture.query().await.unwrap();
        assert!(fixture.request_line(0).ends_with(range), "{}", fixture.request_line(0));
    }
}

#[test]
fn a_dynatrace_selector_is_a_count_only_beyond_doubt() {
    for (selector, is_count) in [
        (
            r#"builtin:service.errors.fivexx.count:filter(eq("a","b:avg)/")):splitBy():sum"#,
            true,
        ),
        ("builtin:service.requestCount.total", true),
        ("builtin:service.response.time:count", true),
        ("builtin:service.response.time:sum", false),
        ("builtin:tech.jvm.threads.count", false),
        ("queue.depth:splitBy():sum", false),
        ("builtin:service.errors.total.count:fold(sum)", false),
        (
            "builtin:service.errors.total.count / (builtin:service.requestCount.total)",
            false,
        ),
    ] {
        assert_eq!(dynatrace::Dynatrace.is_count(selector), is_count, "{selector}");
    }
}

#[tokio::test]
async fn a_graphite_query_that_depends_on_its_range_keeps_its_own_from() {
    for (query, from, points) in [
        ("target=a&from=-1min&maxDataPoints=1", "-1min", "a 1 50 to 0"),
        ("target=integral(a)&from=-2min", "-2min", "a 1 50 to 0"),
        ("target=summarize(a,'1h','sum',true)", "1699999940", "a 1 50 to 0"),
        ("target=summarize(a,'1min')&from=-1min", "1699999340", "a 1 50 to 50"),
    ] {
        let mut fixture =
            Fixture::answering(Type::Graphite, json!([{"target": "a", "datapoints": [[1, NOW - 50]]}])).await;
        fixture.question = question(query);
        assert_eq!(fixture.points().await, points, "{query}");
        assert!(
            fixture.request_line(0).ends_with(&format!(" from={from} format=json")),
            "{}",
            fixture.request_line(0)
        );
    }
}

#[test]
fn a_binned_sql_row_is_a_bucket_as_wide_as_the_query_says() {
    let sql = &Sql;
    for (bin, column, end) in [
        ("DATE_BIN(INTERVAL '30 seconds', time)", "time", 50),
        ("date_bin_gapfill (interval '1' minute, time)", "_time", 20),
        ("date_bin('10s'::interval, time)", "time", 70),
        ("date_trunc('minute', time)", "time", 20),
    ] {
        let query = format!("SELECT {bin} AS {column}, count(a) FROM b GROUP BY 1");
        assert_eq!(
            read(sql, &query, json!([{column: "2023-11-14T22:12:00", "a": 2}])),
            format!("2 80 to {end}"),
            "{bin}"
        );
        assert!(!sql.is_count(&query));
    }
    let rows = ["22:12:00", "22:12:30"].map(|time| json!({"time": format!("2023-11-14T{time}"), "a": 2}));
    assert_eq!(
        read(sql, "SELECT date_bin($width, time) AS time, avg(a) FROM b", json!(rows)),
        "2 80 to 50; 2 50 to 20"
    );
}
