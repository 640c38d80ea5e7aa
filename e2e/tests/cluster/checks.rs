//! Metric checks beyond a built-in bound, against a real Prometheus and Traefik.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{items, kind, text},
    config::secret,
    fixtures::{self, App, WEB},
    prometheus_gateway::{PrometheusGateway, RETRY_AFTER},
    site::Status,
    traffic::Traffic,
};

use crate::runner::ensure_eq;

const TOKEN: &str = "hunter2-hunter2";

/// The canary's errors a second, by the app's own series.
const ERRORS: &str = r#"sum(rate(http_request_duration_seconds_count{kubernetes_namespace="{{ namespace }}",
    kubernetes_pod_name!~"{{ target }}-primary-.*", status=~"{{ variables.code }}"}[{{ interval }}]))"#;

fn template(provider: Value, query: &str) -> Value {
    let spec = json!({"provider": provider, "query": query});
    json!({"apiVersion": "flagger.app/v1beta1", "kind": "MetricTemplate", "metadata": {"name": "errors"}, "spec": spec})
}

fn templated() -> Value {
    let (reference, variables) = (json!({"name": "errors"}), json!({"code": "5.."}));
    json!({"name": "errors", "templateRef": reference, "templateVariables": variables, "interval": "3s", "threshold": 0.5})
}

fn check<'a>(status: &'a Status, name: &str) -> Result<&'a Value> {
    items(status.field("checks"))
        .iter()
        .find(|it| it["name"] == name)
        .with_context(|| format!("no {name} in {status}"))
}

fn most_failed_checks(site: &Site) -> Result<Option<u64>> {
    Ok(site
        .statuses(WEB)?
        .iter()
        .filter_map(|it| it.field("failedChecks").as_u64())
        .max())
}

async fn token_was_never_shown(site: &Site) -> Result<()> {
    let statuses = site.statuses(WEB)?.iter().map(|it| it.0.object.to_string()).collect();
    for (place, said) in [
        ("the log", site.operator.output()),
        ("an Event", json!(site.events().await?).to_string()),
        ("the status", statuses),
    ] {
        ensure!(!said.contains(TOKEN), "the token is in {place}");
    }
    Ok(())
}

/// Rounds of two slices of a second each.
async fn compare_5_percent_of_errors_with(site: &mut Site, primarys: u8) -> Result<Status> {
    let metrics = json!([{"name": "request-success-rate", "compare": {"limit": "4s"}}]);
    let analysis = json!({"interval": "2s", "stepWeight": null, "maxWeight": null, "stepWeights": Vec::from_iter(20..32), "threshold": 1, "metrics": metrics});
    site.operator.flags = vec!["--metrics-scrape-interval", "1s", "--metrics-delay", "500ms"];
    site.initialized_as(&App::version("v1").errors(primarys), json!({"analysis": analysis}))
        .await?;
    let host = site.expose(WEB, json!({"kind": "TraefikService", "name": WEB})).await?;
    for _ in 0..2 {
        site.traffic
            .push(Traffic::once_served(&site.cluster.http, &host).await?);
    }
    site.release(&App::version("v2").errors(5)).await?;
    site.status("a verdict", |it| matches!(it.phase(), "Succeeded" | "Failed"))
        .await
}

pub async fn compare_rolls_back_errors_that_the_primary_does_not_have(site: &mut Site) -> Result<()> {
    let end = compare_5_percent_of_errors_with(site, 0).await?;
    end.says(&["Rolled back", "worse than the primary", "against the primary's 0"])?;
    ensure_eq!(most_failed_checks(site)?, Some(1));
    println!("{}", end.message());
    site.rests_on("v1").await
}

pub async fn compare_promotes_errors_that_the_primary_has_too(site: &mut Site) -> Result<()> {
    let end = compare_5_percent_of_errors_with(site, 5).await?;
    let comparison = text(&check(&end, "request-success-rate against the primary")?["message"]);
    ensure!(
        end.phase() == "Succeeded" && comparison.contains("against the primary's"),
        "{end}"
    );
    // So few requests cannot rule out a small harm among so many errors.
    end.says(&["was not ruled out within the limit of 4s"])?;
    site.wait_for_events(&["was not ruled out"]).await?;
    println!("{comparison}");
    Ok(())
}

pub async fn a_template_decides_and_a_dry_run_only_reports(site: &mut Site) -> Result<()> {
    let gateway = PrometheusGateway::start(&site.cluster.http).await?;
    site.api
        .apply(&secret("prometheus", "token", &format!("{TOKEN}\n")))
        .await?;
    let provider = json!({"type": "prometheus", "address": gateway.url, "secretRef": {"name": "prometheus"}});
    site.api.apply(&template(provider, ERRORS)).await?;
    let inline = json!({"name": "five", "query": "vector({{ len target }} + 2)", "threshold": 1, "dryRun": true});
    let analysis = json!({"interval": "3s", "metrics": [templated(), inline]});
    site.initialized_as(&App::version("v1"), json!({"analysis": analysis}))
        .await?;

    site.release(&App::version("v2").errors(50)).await?;
    let end = site.runs_to("Failed").await?;
    end.says(&["last: errors", "> 0.5"])?;
    ensure_eq!(check(&end, "errors")?["verdict"], "Failed");
    site.release(&App::version("v3")).await?;
    let end = site.runs_to("Succeeded").await?;
    ensure_eq!(
        *check(&end, "errors")?,
        json!({"name": "errors", "verdict": "Passed", "value": "0"})
    );
    ensure_eq!(
        *check(&end, "five")?,
        json!({"name": "five", "verdict": "Failed", "value": "5", "message": "five 5.00 > 1", "dryRun": true})
    );
    site.wait_for_events(&[
        "all the metrics providers are available",
        "Dry run, so the release goes on: five",
    ])
    .await?;
    ensure!(
        site.operator
            .get("/metrics")
            .await?
            .contains(r#"flagger_canary_metric_analysis{metric="five""#)
    );
    ensure!(
        gateway
            .requests()
            .iter()
            .all(|request| request.headers["authorization"] == format!("Bearer {TOKEN}"))
    );
    token_was_never_shown(site).await
}

pub async fn no_data_is_waited_for_and_then_fails_by_name(site: &mut Site) -> Result<()> {
    let metric =
        json!({"name": "orders", "query": "no_such_series", "threshold": 1, "onNoData": "wait", "maxWait": "3s"});
    let analysis = json!({"metrics": [metric]});
    site.operator.start().await?;
    site.apply(&fixtures::deployment(&App::version("v1"), site.strategy)?)
        .await?;
    site.apply(&fixtures::one_step(json!({"analysis": analysis}))?).await?;
    site.phase("Initialized").await?;
    site.release(&App::version("v2")).await?;
    site.status("the grace", |it| {
        it.message().contains("for orders: too early for new samples")
    })
    .await?;
    let waiting = site
        .slow_status("the wait", |it| it.message().contains("for orders: no data"))
        .await?;
    ensure_eq!(
        (waiting.weight(), waiting.field("failedChecks").as_u64()),
        (50, Some(0))
    );
    let end = site.phase("Failed").await?;
    ensure_eq!(
        *check(&end, "orders")?,
        json!({"name": "orders", "verdict": "NoData", "message": "no data"})
    );
    end.says(&["no values found for metric orders"])
}

pub async fn a_throttled_backend_holds_a_release_until_its_tolerance_runs_out(site: &mut Site) -> Result<()> {
    let gateway = PrometheusGateway::start(&site.cluster.http).await?;
    let mut credentials = secret("prometheus", "token", TOKEN);
    site.api.apply(&credentials).await?;
    let metrics = json!([{"name": "one", "query": "vector(1)", "threshold": 1}]);
    let analysis =
        json!({"stepWeight": 20, "maxWeight": 40, "threshold": 5, "tolerateErrorsFor": "12s", "metrics": metrics});
    let spec = json!({"metricsServer": gateway.url, "metricsAccess": {"secretRef": {"name": "prometheus"}}, "analysis": analysis});
    site.initialized_as(&App::version("v1"), spec).await?;
    site.wait_for_events(&["Secret prometheus does not list web in its annotation serin.dev/canaries"])
        .await?;
    ensure_eq!(gateway.requests().len(), 0);
    credentials["metadata"]["annotations"] = json!({"serin.dev/canaries": WEB});
    site.api.apply(&credentials).await?;

    gateway.throttle(true);
    site.release(&App::version("v2")).await?;
    let waiting = site.status("the wait", |it| it.message().contains("HTTP 429")).await?;
    gateway.throttle(false);
    let throttled = Vec::from_iter(gateway.requests().into_iter().filter(|it| it.was_throttled));
    let honours_retry_after = throttled
        .windows(2)
        .all(|it| it[1].at.duration_since(it[0].at).as_secs() >= RETRY_AFTER);
    ensure!(throttled.len() >= 3 && honours_retry_after, "{throttled:?}");
    ensure_eq!(waiting.weight(), 20);
    site.ends_in("Succeeded").await?;
    ensure_eq!(most_failed_checks(site)?, Some(0));

    gateway.throttle(true);
    site.release(&App::version("v3")).await?;
    site.runs_to("Failed")
        .await?
        .says(&["the backend has failed for over 12s", &gateway.url, "HTTP 429"])?;
    token_was_never_shown(site).await
}

pub async fn the_operators_credentials_go_only_to_its_own_server(site: &mut Site) -> Result<()> {
    let (ours, theirs) = (
        PrometheusGateway::start(&site.cluster.http).await?,
        PrometheusGateway::start(&site.cluster.http).await?,
    );
    let folder = site.operator.log.with_extension("credentials");
    fs::create_dir(&folder)?;
    fs::write(folder.join("token"), TOKEN)?;
    let (server, credentials) = (
        ours.url.replace("//", "//operator:password@").leak(),
        folder.display().to_string().leak(),
    );
    site.operator.flags = vec!["--metrics-server", server, "--metrics-credentials", credentials];
    site.operator.flags.extend([
        "--metrics-header",
        "X-Scope-OrgID=shop",
        "--metrics-label",
        "job=traefik",
    ]);
    let metrics = json!([{"name": "request-success-rate", "threshold": 99, "minRequests": 10}]);
    site.initialized_as(
        &App::version("v1"),
        json!({"analysis": {"metrics": metrics, "warmUp": "2s"}}),
    )
    .await?;
    site.release(&App::version("v2")).await?;
    site.status("the warm-up", |it| it.message().contains("warm-up"))
        .await?;
    site.phase("Succeeded").await?;
    let request = ours.requests().pop().context("no query")?;
    ensure!(
        request.headers["authorization"] == format!("Bearer {TOKEN}") && request.headers["x-scope-orgid"] == "shop"
    );
    ensure!(request.query.contains("job%3D%22traefik%22"), "{request:?}");

    let other_tenant = json!({"metricsServer": null, "metricsAccess": {"headers": {"X-Scope-OrgID": ["bank"]}}});
    for (version, spec, gateway) in [
        ("v3", json!({"metricsServer": theirs.url}), &theirs),
        ("v4", other_tenant, &ours),
    ] {
        site.api.patch(kind::CANARY, WEB, json!({"spec": spec})).await?;
        site.release(&App::version(version)).await?;
        site.runs_to("Succeeded").await?;
        let headers = gateway.requests().pop().context("no query")?.headers;
        ensure!(
            !headers.contains_key("authorization") && headers.get_all("x-scope-orgid").iter().all(|it| it == "bank")
        );
    }
    Ok(())
}

pub async fn references_to_other_namespaces_can_be_forbidden(site: &mut Site) -> Result<()> {
    site.operator.flags = vec!["--no-cross-namespace-refs"];
    site.initialized_as(&App::version("v1"), json!({"analysis": {"metrics": [templated()]}}))
        .await?;
    site.release(&App::version("v2")).await?;
    site.runs_to("Failed")
        .await?
        .says(&["MetricTemplate errors", "does not exist"])?;

    // The operator's own call reaches the API server, which has no such adapter.
    for (version, namespace, words) in [
        ("v3", "kube-system", "namespace"),
        ("v4", &site.name.clone(), "HTTP 404"),
    ] {
        site.api
            .apply(&template(
                json!({"type": "externalmetrics"}),
                &format!("{namespace}/depth"),
            ))
            .await?;
        site.release(&App::version(version)).await?;
        site.runs_to("Failed")
            .await?
            .says(&["Metric query failed for errors", words])?;
    }

    let mut elsewhere = templated();
    elsewhere["templateRef"]["namespace"] = "kube-system".into();
    site.apply(&fixtures::one_step(json!({"analysis": {"metrics": [elsewhere]}}))?)
        .await?;
    site.status("the reference to be refused", |it| {
        it.blocked_by("templateRef: is in another namespace")
    })
    .await
    .map(drop)
}
