//! What each backend must be sent, and its replies in the shapes that its vendor documents.

use super::{QueryApi, Type};

pub const TOKEN: &str = "s3cret-t0ken";

pub struct Vendor {
    pub r#type: Type,
    pub api: Option<QueryApi>,
    /// Whether the source has an address.
    pub has_address: bool,
    pub secret: &'static [(&'static str, &'static str)],
    pub query: &'static str,
    /// The method, path and query that `query` must be sent with.
    pub request_line: &'static str,
    pub body: &'static str,
    /// The header that carries the credential.
    pub header: (&'static str, &'static str),
    /// How a ping's request line must start.
    pub ping_line: &'static str,
    /// `@` stands for the value, as bare JSON unless it is in quotes here.
    pub reply: &'static str,
    pub empty: &'static str,
    /// `@` stands for the server's message.
    pub error: &'static str,
}

impl Vendor {
    pub fn reply(&self, value: &str) -> String {
        self.reply.replace('@', value)
    }

    pub fn is_in_cluster(&self) -> bool {
        matches!(self.r#type, Type::Keptn | Type::ExternalMetrics) && !self.has_address
    }

    pub fn is_cloud(&self) -> bool {
        matches!(self.r#type, Type::CloudWatch | Type::Stackdriver)
    }
}

/// Every type in each of its APIs, but for Azure Monitor, which is a Prometheus that needs signing in to.
pub fn all() -> impl Iterator<Item = Vendor> {
    let types = Type::ALL.into_iter().filter(|it| *it != Type::AzureMonitor).map(of);
    let adapter = Vendor {
        has_address: true,
        ..of(Type::ExternalMetrics)
    };
    types.chain([adapter, datadog_v2(), nerdgraph(), influxql(), sql(), cloud_promql()])
}

pub fn datadog_v2() -> Vendor {
    Vendor {
        api: Some(QueryApi::V2),
        query: r#"{"queries": {"bad": "sum:errors{app:web}.as_count()", "pods": "max:pods{*}"}, "formula": "bad / pods"}"#,
        request_line: "POST /api/v2/query/scalar",
        body: r#"{"data":{"type":"scalar_request","attributes":{"from":1699999940000,"to":1700000000000,"queries":[
            {"data_source":"metrics","name":"bad","query":"sum:errors{app:web}.as_count()","aggregator":"sum"},
            {"data_source":"metrics","name":"pods","query":"max:pods{*}","aggregator":"avg"}],
            "formulas":[{"formula":"bad / pods"}]}}}"#,
        ping_line: "POST /api/v2/query/scalar",
        reply: r#"{"data":{"type":"scalar_response","attributes":{"columns":[{"type":"number","name":"a","values":[@]}]}}}"#,
        empty: r#"{"data":{"type":"scalar_response","attributes":{"columns":[]}}}"#,
        ..of(Type::Datadog)
    }
}

pub fn nerdgraph() -> Vendor {
    Vendor {
        secret: &[("newrelic_account_id", "1234"), ("newrelic_api_key", TOKEN)],
        request_line: "POST /graphql",
        body: r#"{"query":"query($id: Int!, $nrql: Nrql!) { actor { account(id: $id) { nrql(query: $nrql) { results metadata { facets } } } } }",
            "variables":{"id":1234,"nrql":"SELECT sum(a) / sum(b) FROM Metric SINCE 1699999940000 UNTIL 1700000000000"}}"#,
        header: ("api-key", TOKEN),
        ping_line: "POST /graphql",
        reply: r#"{"data":{"actor":{"account":{"nrql":{"results":[{"sum(a) / sum(b)":@}],"metadata":{"facets":null}}}}}}"#,
        empty: r#"{"data":{"actor":{"account":{"nrql":{"results":[],"metadata":{"facets":null}}}}}}"#,
        error: r#"{"errors":[{"message":"@"}]}"#,
        ..of(Type::NewRelic)
    }
}

pub fn influxql() -> Vendor {
    Vendor {
        api: Some(QueryApi::InfluxQl),
        query: "SELECT mean(a) FROM b",
        request_line: "GET /query db=shop q=SELECT mean(a) FROM b epoch=ms",
        body: "",
        ping_line: "GET /query db=shop q=SHOW RETENTION POLICIES epoch=ms",
        reply: r#"{"results":[{"statement_id":0,"series":[{"name":"b","columns":["time","mean"],"values":[[0,@]]}]}]}"#,
        empty: r#"{"results":[{"statement_id":0}]}"#,
        error: r#"{"error":"@"}"#,
        ..of(Type::InfluxDb)
    }
}

pub fn sql() -> Vendor {
    Vendor {
        api: Some(QueryApi::Sql),
        query: "SELECT avg(a) FROM b",
        request_line: "GET /api/v3/query_sql db=shop q=SELECT avg(a) FROM b format=json",
        ping_line: "GET /api/v3/query_sql db=shop q=SELECT 1 format=json",
        reply: r#"[{"avg(b.a)":@}]"#,
        empty: "[]",
        ..influxql()
    }
}

fn cloud_promql() -> Vendor {
    const REQUEST_LINE: &str = "POST /v1/projects/shop-1/location/global/prometheus/api/v1/query";
    let (Vendor { reply, empty, .. }, api) = (of(Type::Prometheus), Some(QueryApi::PromQl));
    Vendor {
        api,
        query: "up",
        request_line: REQUEST_LINE,
        body: "query=up&time=1700000000.000",
        ping_line: REQUEST_LINE,
        reply,
        empty,
        ..of(Type::Stackdriver)
    }
}

const STATUS: &str = r#"{"kind":"Status","apiVersion":"v1","status":"Failure","message":"@"}"#;

pub fn of(r#type: Type) -> Vendor {
    match r#type {
        Type::Prometheus | Type::AzureMonitor => Vendor {
            r#type,
            api: None,
            has_address: true,
            secret: &[("token", TOKEN)],
            query: "sum(\n  up{a=\"b&c\"}\n)",
            request_line: r#"GET /api/v1/query query=sum( up{a="b&c"} ) time=1700000000.000 partial_response=false nocache=1"#,
            body: "",
            header: ("authorization", "Bearer s3cret-t0ken"),
            ping_line: "GET /api/v1/query query=vector(1) partial_response=false nocache=1",
            reply: r#"{"status":"success","data":{"resultType":"vector","result":[{"metric":{},"value":[1.5,"@"]}]}}"#,
            empty: r#"{"status":"success","data":{"resultType":"vector","result":[]}}"#,
            error: r#"{"status":"error","errorType":"bad_data","error":"@"}"#,
        },
        Type::Datadog => Vendor {
            r#type,
            api: None,
            has_address: true,
            secret: &[("datadog_api_key", "another-key"), ("datadog_application_key", TOKEN)],
            query: "avg:errors{app:web}",
            request_line: "GET /api/v1/query query=avg:errors{app:web} from=1699999400 to=1700000000",
            body: "",
            header: ("dd-application-key", TOKEN),
            ping_line: "GET /api/v1/query query=avg:datadog.agent.running{*} from=",
            reply: r#"{"status":"ok","res_type":"time_series","series":[{"interval":20,"pointlist":[[1699999960000.0,@]]}]}"#,
            empty: r#"{"status":"ok","res_type":"time_series","series":[]}"#,
            error: r#"{"errors":["@"]}"#,
        },
        Type::CloudWatch => Vendor {
            r#type,
            api: None,
            has_address: false,
            secret: &[],
            query: r#"[{"id":"m","label":null,"other":1,"metricStat":{"METRIC":{"dimensions":[{"name":"id","value":"B"}]}}}]"#,
            request_line: "POST /",
            body: r#"{"StartTime":1699999400,"EndTime":1700000000,"ScanBy":"TimestampDescending","MetricDataQueries":
                [{"Id":"m","MetricStat":{"Metric":{"Dimensions":[{"Name":"id","Value":"B"}]}}}]}"#,
            header: ("x-amz-security-token", TOKEN),
            ping_line: "POST /",
            reply: r#"{"MetricDataResults":[{"Id":"m","StatusCode":"Complete","Timestamps":[1.69999998E9],"Values":[@]}],"Messages":[]}"#,
            empty: r#"{"MetricDataResults":[{"Id":"m","StatusCode":"Complete","Timestamps":[],"Values":[]}],"Messages":[]}"#,
            error: r#"{"__type":"com.amazon.coral.service#AccessDeniedException","Message":"@"}"#,
        },
        Type::NewRelic => Vendor {
            r#type,
            api: None,
            has_address: true,
            secret: &[("newrelic_account_id", "1234"), ("newrelic_query_key", TOKEN)],
            query: "SELECT sum(a) / sum(b) FROM Metric",
            request_line: "GET /v1/accounts/1234/query nrql=SELECT sum(a) / sum(b) FROM Metric SINCE 1699999940000 UNTIL 1700000000000",
            body: "",
            header: ("x-query-key", TOKEN),
            ping_line: "GET /v1/accounts/1234/query nrql=SELECT count(*) FROM Metric SINCE ",
            reply: r#"{"results":[{"result":@}],"metadata":{"eventType":"Metric"}}"#,
            empty: r#"{"results":[{"result":null}],"metadata":{"eventType":"Metric"}}"#,
            error: r#"{"error":"@"}"#,
        },
        Type::Graphite => Vendor {
            r#type,
            api: None,
            has_address: true,
            secret: &[("username", "me"), ("password", TOKEN)],
            query: "target=sum(a.*,\n  b;c=d)&format=png&from=-5min",
            request_line: "GET /render target=sum(a.*, b;c=d) from=1699999340 format=json",
            body: "",
            header: ("authorization", "Basic bWU6czNjcmV0LXQwa2Vu"),
            ping_line: "GET /render target=test format=json",
            reply: r#"[{"target":"a","tags":{},"datapoints":[[@,1699999940],[null,1700000000]]}]"#,
            empty: "[]",
            error: "@",
        },
        Type::Stackdriver => Vendor {
            r#type,
            api: None,
            has_address: false,
            secret: &[("project", "shop-1"), ("serviceAccountKey", "a key")],
            query: "fetch k8s_container | metric 'a'",
            request_line: "POST /v3/projects/shop-1/timeSeries:query",
            body: r#"{"query":"fetch k8s_container | metric 'a'"}"#,
            header: ("authorization", "Bearer s3cret-t0ken"),
            ping_line: "POST /v3/projects/shop-1/timeSeries:query",
            reply: r#"{"timeSeriesDescriptor":{},"timeSeriesData":[{"pointData":[{"values":[{"doubleValue":@}],"timeInterval":{"endTime":"2023-11-14T22:13:00Z"}}]}]}"#,
            empty: r#"{"timeSeriesDescriptor":{}}"#,
            error: r#"{"error":{"code":403,"message":"@","status":"PERMISSION_DENIED"}}"#,
        },
        Type::InfluxDb => Vendor {
            r#type,
            api: None,
            has_address: true,
            secret: &[("token", TOKEN), ("org", "my org")],
            query: r#"from(bucket: "a")"#,
            request_line: "POST /api/v2/query org=my org",
            body: r#"{"query":"from(bucket: \"a\")","type":"flux","dialect":{"header":true,"annotations":["datatype"]},"now":"2023-11-14T22:13:20Z"}"#,
            header: ("authorization", "Token s3cret-t0ken"),
            ping_line: "POST /api/v2/query org=my org",
            reply: "#datatype,string,long,double\r\n,result,table,_value\r\n,_result,0,@\r\n",
            empty: "\r\n",
            error: r#"{"code":"forbidden","message":"@"}"#,
        },
        Type::Dynatrace => Vendor {
            r#type,
            api: None,
            has_address: true,
            secret: &[("dynatrace_token", TOKEN)],
            query: "builtin:service.errors:avg",
            request_line: "GET /api/v2/metrics/query metricSelector=builtin:service.errors:avg resolution=1m \
                   from=1699999920000 to=1699999980000",
            body: "",
            header: ("authorization", "Api-Token s3cret-t0ken"),
            ping_line: "GET /api/v2/metrics pageSize=1",
            reply: r#"{"totalCount":1,"result":[{"metricId":"a","data":[{"dimensions":[],"timestamps":[1700000000000],"values":[@]}]}]}"#,
            empty: r#"{"totalCount":0,"result":[{"metricId":"a","data":[]}]}"#,
            error: r#"{"error":{"code":403,"message":"@"}}"#,
        },
        Type::Splunk => Vendor {
            r#type,
            api: None,
            has_address: true,
            secret: &[("sf_token_key", TOKEN)],
            query: "data('errors').sum().publish()",
            request_line: "POST /v2/signalflow/execute start=1699999400000 stop=1700000000000 immediate=true",
            body: "data('errors').sum().publish()",
            header: ("x-sf-token", TOKEN),
            ping_line: "GET /v2/metric limit=1",
            reply: "event: control-message\ndata: {\ndata:   \"event\" : \"STREAM_START\"\ndata: }\n\n\
                    event: metadata\ndata: {\"properties\":{},\"tsId\":\"AAAA\"}\n\n\
                    event: data\nid: data-1\ndata: {\"data\":[{\"tsId\":\"AAAA\",\"value\":@}],\"logicalTimestampMs\":1}\n\n\
                    event: control-message\ndata: {\"event\":\"END_OF_CHANNEL\",\"timestampMs\":2}\n\n",
            empty: "event: data\ndata: {\"data\":[],\"logicalTimestampMs\":1}\n\n\
                    event: control-message\ndata: {\"event\":\"END_OF_CHANNEL\",\"timestampMs\":2}\n\n",
            error: r#"{"code":403,"message":"@"}"#,
        },
        Type::Keptn => Vendor {
            r#type,
            api: None,
            has_address: false,
            secret: &[("token", TOKEN)],
            query: "KeptnMetric/Shop/Errors",
            request_line: "GET /apis/metrics.keptn.sh/v1beta1/namespaces/shop/keptnmetrics/errors",
            body: "",
            header: ("authorization", "Bearer operator"),
            ping_line: "GET /apis/metrics.keptn.sh/v1beta1",
            reply: r#"{"kind":"KeptnMetric","status":{"value":"@","lastUpdated":"2023-11-14T22:13:00Z"}}"#,
            empty: r#"{"kind":"KeptnMetric"}"#,
            error: STATUS,
        },
        Type::ExternalMetrics => Vendor {
            r#type,
            api: None,
            has_address: false,
            secret: &[("token", TOKEN)],
            query: "shop/queue|depth?labelSelector=app%3Dweb,tier+in+(a)",
            request_line: "GET /apis/external.metrics.k8s.io/v1beta1/namespaces/shop/queue%7Cdepth \
                   labelSelector=app=web,tier in (a)",
            body: "",
            header: ("authorization", "Bearer s3cret-t0ken"),
            ping_line: "GET /apis/external.metrics.k8s.io/v1beta1",
            reply: r#"{"kind":"ExternalMetricValueList","items":[{"metricName":"a","metricLabels":null,"value":"@"}]}"#,
            empty: r#"{"kind":"ExternalMetricValueList","items":[]}"#,
            error: STATUS,
        },
    }
}
