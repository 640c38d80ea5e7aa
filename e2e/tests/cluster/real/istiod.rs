//! serin beside a real istiod. Each test begins by seeing its webhook refuse a bad object.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, items, kind, text},
    fixtures::{self, App, PRIMARY, Strategy, WEB},
    real::istiod::{GATEWAY_PORT, GrpcClient, Istiod, Proxy, ROOT, Route, WeightGate, Xds, object},
    receiver::Reply,
    site::RouterSample,
    wait,
};

use crate::{
    routers::delete_canary,
    runner::{Skipped, Test, ensure_eq, tests},
};

const CANARY: &str = "web-canary";
/// A second port of the main Service, which speaks gRPC.
const ADMIN: u16 = 9090;

pub fn table() -> Vec<Test> {
    use super::istiod;
    let weighted = ["istio", "istio-existing", "istio-mirror", "istio-tcp"].map(|name| {
        Test::new(
            &format!("istiod::each_step_is_admitted_and_served::{name}"),
            move |site| Box::pin(each_step_is_admitted_and_served(site, name)),
        )
    });
    let others = tests![
        istiod::an_ab_test_reaches_only_those_who_match,
        istiod::the_sides_have_the_traffic_policy_of_the_main_service,
        istiod::the_primary_has_the_targets_policies,
        istiod::a_setting_that_the_webhook_refuses_is_reported,
        istiod::a_route_that_istio_does_not_follow_fails_the_release,
        istiod::a_waypoint_splits_traffic_and_gateways_go_through_it,
        istiod::grpc_calls_follow_the_weights_and_reach_only_live_pods,
    ];
    let cluster_wide = tests![istiod::a_namespaces_waypoint_refuses_a_match_on_the_caller].map(Test::alone);
    weighted.into_iter().chain(others).chain(cluster_wide).collect()
}

async fn join(site: &Site) -> Result<Arc<Istiod>> {
    Istiod::join(site).await?.context(Skipped("SERIN_ISTIOD is not set"))
}

/// The sample `name`, with a main Service of two ports.
async fn sample(site: &Site, name: &str) -> Result<RouterSample> {
    let (mut sample, mut service) = (site.sample(name).await?, fixtures::service()?);
    let main = if name == "istio-tcp" { "tcp" } else { "http" };
    service["spec"]["ports"] = json!([{"name": main, "port": 80, "targetPort": 9898}, {"name": "grpc-admin", "port": ADMIN, "targetPort": ADMIN}]);
    sample.objects.push(service);
    Ok(sample)
}

/// A sample with no settings of Istio's.
async fn plain_sample(site: &Site) -> Result<RouterSample> {
    Ok(sample(site, "istio-mirror").await?.with(json!({
        "service": {"delegation": null},
        "analysis": {"mirror": null, "mirrorWeight": null},
    })))
}

async fn add_weight_gate(site: &Site, sample: &mut RouterSample) -> Result<WeightGate> {
    let weight_gate = WeightGate::start(site).await?;
    sample.canary["spec"]["analysis"]["webhooks"]
        .as_array_mut()
        .context("no hooks")?
        .push(weight_gate.hook.clone());
    Ok(weight_gate)
}

fn host(site: &Site, service: &str) -> String {
    format!("{service}.{}.svc.cluster.local", site.name)
}

fn cluster(site: &Site, service: &str, port: u16) -> String {
    format!("outbound|{port}||{}", host(site, service))
}

/// The Services that have any weight while the candidate has `share`.
fn sides(share: u8) -> Vec<(&'static str, u64)> {
    let weights = [(PRIMARY, 100 - share), (CANARY, share)]
        .into_iter()
        .filter(|(_, weight)| *weight > 0);
    weights.map(|(service, weight)| (service, weight.into())).collect()
}

/// Where some callers' requests are routed, and the port that they should reach.
struct RequestPath<'a> {
    proxy: &'a Proxy,
    /// The name of the route table, or for TCP of the listener.
    table: String,
    /// None for TCP.
    host: Option<String>,
    port: u16,
}

impl<'a> RequestPath<'a> {
    fn from_mesh(site: &Site, proxy: &'a Proxy, port: u16) -> Self {
        Self {
            proxy,
            table: port.to_string(),
            host: Some(host(site, WEB)),
            port,
        }
    }

    fn from_gateway(sample: &RouterSample, proxy: &'a Proxy) -> Self {
        Self {
            proxy,
            table: format!("http.{GATEWAY_PORT}"),
            host: Some(sample.host.clone()),
            port: 80,
        }
    }

    fn routes(&self, xds: &Xds) -> Result<Vec<Route>> {
        self.host
            .as_ref()
            .map_or_else(|| xds.tcp_routes(&self.table), |host| xds.routes(&self.table, host))
    }

    /// The first route that asks for no header is the one for a plain request, but for the sample's `/help` and `/pay`.
    fn plain_route(&self, xds: &Xds) -> Result<Route> {
        let is_plain = |route: &Route| {
            route.json["match"]["headers"].is_null() && !["help", "payments"].contains(&text(&route.json["name"]))
        };
        self.routes(xds)?.into_iter().find(is_plain).context("no route")
    }

    /// Waits until a plain request goes to these Services, which the proxy must know.
    async fn leads_to(&self, site: &Site, services: &[(&str, u64)]) -> Result<()> {
        let expected = Vec::from_iter(
            services
                .iter()
                .map(|(name, weight)| (cluster(site, name, self.port), *weight)),
        );
        let check = |xds: &Xds| {
            ensure_eq!(self.plain_route(xds)?.clusters, expected);
            expected
                .iter()
                .try_for_each(|(name, _)| xds.resource("Cluster", name).map(drop))
        };
        self.proxy.wait_for_xds(check).await
    }
}

async fn all_lead_to(site: &Site, paths: &[RequestPath<'_>], services: &[(&str, u64)]) -> Result<()> {
    for path in paths {
        path.leads_to(site, services).await?;
    }
    Ok(())
}

fn nothing_was_refused(site: &Site) -> Result<()> {
    for call in site
        .operator_calls()?
        .iter()
        .filter(|call| call.is_write() && call.group.ends_with("istio.io"))
    {
        ensure!(
            call.code < 400 || [404, 409].contains(&call.code),
            "{} got {}",
            call.uri,
            call.code
        );
    }
    Ok(())
}

async fn each_step_is_admitted_and_served(site: &mut Site, name: &str) -> Result<()> {
    let istiod = join(site).await?;
    // So that the promotion moves all traffic to the canary.
    site.strategy = Strategy::Recreate;
    let mut sample = sample(site, name).await?;
    let weight_gate = add_weight_gate(site, &mut sample).await?;
    if name == "istio-mirror" {
        let root = json!({"hosts": [sample.host], "gateways": [format!("{ROOT}/public")], "http": [{"delegate": {"name": WEB}}]});
        sample
            .objects
            .push(object("networking", "VirtualService", "root", root));
    }
    site.initialized_from(&sample).await?;
    let (sidecar, gateway) = (
        istiod.sidecar(&site.name, json!({}), &[80, ADMIN]).await?,
        istiod.gateway().await?,
    );
    let address = site.api.get(kind::SERVICE, WEB).await?["spec"]["clusterIP"].take();
    let paths = match name {
        "istio" => vec![
            RequestPath::from_gateway(&sample, &gateway),
            RequestPath::from_mesh(site, &sidecar, 80),
            RequestPath::from_mesh(site, &sidecar, ADMIN),
        ],
        "istio-tcp" => vec![RequestPath {
            proxy: &sidecar,
            table: format!("{}_80", text(&address)),
            host: None,
            port: 80,
        }],
        _ => vec![RequestPath::from_gateway(&sample, &gateway)],
    };
    let at_rest = if name == "istio-existing" {
        vec![(WEB, 100)]
    } else {
        sides(0)
    };
    all_lead_to(site, &paths, &at_rest).await?;
    let speaks_http2 = |xds: &Xds, side, port| {
        anyhow::Ok(
            xds.resource("Cluster", &cluster(site, side, port))?
                .to_string()
                .contains("http2ProtocolOptions"),
        )
    };
    for side in [PRIMARY, CANARY] {
        let check = |xds: &Xds| {
            ensure_eq!(
                (speaks_http2(xds, side, 80)?, speaks_http2(xds, side, ADMIN)?),
                (false, true)
            );
            Ok(())
        };
        sidecar.wait_for_xds(check).await?;
    }

    site.release_image(&sample, "demo:v2").await?;
    if name == "istio-mirror" {
        weight_gate.allow(1);
        half_is_mirrored(site, &paths[0]).await?;
    }
    for weight in [20, 40, 60] {
        weight_gate.allow(weight);
        all_lead_to(site, &paths, &sides(weight)).await?;
    }
    if name == "istio" {
        for path in &paths {
            cookies_pin_clients(site, path).await?;
        }
    }
    sample.gate(Reply::Yes);
    site.ends_in("Succeeded").await?;
    ensure!(
        site.candidate_shares()?.contains(&100),
        "the canary never had all traffic"
    );
    all_lead_to(site, &paths, &at_rest).await?;

    delete_canary(site).await?;
    all_lead_to(site, &paths, &[(WEB, 100)]).await?;
    nothing_was_refused(site)
}

async fn half_is_mirrored(site: &Site, path: &RequestPath<'_>) -> Result<()> {
    let check = |xds: &Xds| {
        let mirror = &path.plain_route(xds)?.json["route"]["requestMirrorPolicies"][0];
        ensure_eq!(mirror["cluster"], cluster(site, CANARY, 80));
        ensure_eq!(
            mirror["runtimeFraction"]["defaultValue"],
            json!({"numerator": 500_000, "denominator": "MILLION"})
        );
        Ok(())
    };
    path.proxy.wait_for_xds(check).await
}

async fn cookies_pin_clients(site: &Site, path: &RequestPath<'_>) -> Result<()> {
    let check = |xds: &Xds| {
        let routes = path.routes(xds)?;
        for (cookie, side) in [("canary=", CANARY), ("primary=", PRIMARY)] {
            let pinned = routes
                .iter()
                .find(|it| it.json["match"]["headers"].to_string().contains(cookie));
            ensure_eq!(
                pinned.context("no route for the cookie")?.clusters,
                [(cluster(site, side, path.port), 100)]
            );
            ensure!(
                path.plain_route(xds)?.json["route"].to_string().contains(cookie),
                "{cookie} is not set"
            );
        }
        Ok(())
    };
    path.proxy.wait_for_xds(check).await
}

/// The Canary also names a gateway, so that there are separate routes for each port.
async fn an_ab_test_reaches_only_those_who_match(site: &mut Site) -> Result<()> {
    let istiod = join(site).await?;
    let sample = sample(site, "istio-ab").await?;
    let service = json!({"hosts": [sample.host], "gateways": ["mesh", format!("{ROOT}/public")]});
    let sample = sample.with(json!({"service": service}));
    site.initialized_from(&sample).await?;
    let (other, gateway) = (
        istiod.sidecar(&site.name, json!({}), &[80, ADMIN]).await?,
        istiod.gateway().await?,
    );
    let scheduler = istiod
        .sidecar(&site.name, json!({"app": "scheduler"}), &[80, ADMIN])
        .await?;
    let chosen = [80, ADMIN].map(|port| RequestPath::from_mesh(site, &scheduler, port));
    let rest = [
        RequestPath::from_mesh(site, &other, 80),
        RequestPath::from_mesh(site, &other, ADMIN),
        RequestPath::from_gateway(&sample, &gateway),
    ];
    let browsers_reach = async |site: &Site, side| {
        for path in &rest {
            let check = |xds: &Xds| {
                let routes = path.routes(xds)?;
                let first = routes.first().context("no route")?;
                ensure!(
                    first.json["match"]["headers"].to_string().contains("Firefox"),
                    "{first:?}"
                );
                ensure_eq!(first.clusters, [(cluster(site, side, path.port), 100)]);
                Ok(())
            };
            path.proxy.wait_for_xds(check).await?;
        }
        all_lead_to(site, &chosen, &[(side, 100)]).await?;
        all_lead_to(site, &rest, &sides(0)).await
    };
    browsers_reach(site, PRIMARY).await?;
    site.release_image(&sample, "demo:v2").await?;
    site.phase("WaitingPromotion").await?;
    browsers_reach(site, CANARY).await?;
    sample.fail_checks();
    site.ends_in("Failed").await?;
    browsers_reach(site, PRIMARY).await?;
    delete_canary(site).await?;
    nothing_was_refused(site)
}

async fn the_sides_have_the_traffic_policy_of_the_main_service(site: &mut Site) -> Result<()> {
    let istiod = join(site).await?;
    let rule = |name: &str, spec| object("networking", "DestinationRule", name, spec);
    let pool = |connections: u32| json!({"connectionPool": {"tcp": {"maxConnections": connections}}});
    let mesh_wide = rule(&site.name, json!({"host": host(site, "*"), "trafficPolicy": pool(1)}));
    site.cluster.api.within(ROOT).apply(&mesh_wide).await?;
    let sample = plain_sample(site).await?;
    site.initialized_from(&sample).await?;
    let (local, gateway) = (
        istiod.sidecar(&site.name, json!({}), &[]).await?,
        istiod.gateway().await?,
    );
    let batch = istiod.sidecar(&site.name, json!({"app": "batch"}), &[]).await?;
    // The limits of the three callers, and how they balance.
    let sides_have = async |site: &Site, limits: [u32; 3], balancer: &str| {
        for (proxy, limit) in [&gateway, &local, &batch].into_iter().zip(limits) {
            let check = |xds: &Xds| {
                // The Canary's own policy is not for the main Service.
                let main = (balancer != "RANDOM").then_some(WEB);
                for side in main.into_iter().chain([PRIMARY, CANARY]) {
                    let cluster = xds.resource("Cluster", &cluster(site, side, 80))?;
                    ensure_eq!(cluster["circuitBreakers"]["thresholds"][0]["maxConnections"], limit);
                    ensure_eq!(cluster["lbPolicy"], balancer);
                }
                Ok(())
            };
            proxy.wait_for_xds(check).await?;
        }
        anyhow::Ok(())
    };
    sides_have(site, [1, 1, 1], "LEAST_REQUEST").await?;

    site.api
        .apply(&rule(WEB, json!({"host": WEB, "trafficPolicy": pool(2)})))
        .await?;
    sides_have(site, [2, 2, 2], "LEAST_REQUEST").await?;

    site.api
        .apply(&rule(
            WEB,
            json!({"host": WEB, "exportTo": [site.name], "trafficPolicy": pool(3)}),
        ))
        .await?;
    let selector = json!({"matchLabels": {"app": "batch"}});
    site.api
        .apply(&rule(
            "batch",
            json!({"host": WEB, "workloadSelector": selector, "trafficPolicy": pool(4)}),
        ))
        .await?;
    sides_have(site, [1, 3, 4], "LEAST_REQUEST").await?;

    site.api
        .apply(&rule("all", json!({"host": host(site, "*"), "trafficPolicy": pool(5)})))
        .await?;
    site.apply(
        &sample
            .with(json!({"service": {"trafficPolicy": {"loadBalancer": {"simple": "RANDOM"}}}}))
            .canary,
    )
    .await?;
    sides_have(site, [5, 3, 4], "RANDOM").await?;

    delete_canary(site).await?;
    let rules = site.api.list(Kind::of(&mesh_wide), "").await?;
    ensure_eq!(
        Vec::from_iter(rules.iter().map(|it| text(&it["metadata"]["name"]))),
        ["all", "batch", WEB]
    );
    nothing_was_refused(site)
}

async fn first_pod(site: &Site, labels: &str) -> Result<Value> {
    let has_address = |pod: &Value| pod["status"]["podIP"].is_string();
    wait::until_some("a pod", async || {
        Ok(site.api.list(kind::POD, labels).await?.into_iter().find(has_address))
    })
    .await
}

fn only_staff(attachment: Value) -> Value {
    let mut spec = json!({"rules": [{"from": [{"source": {"namespaces": ["staff"]}}]}]});
    fixtures::merge(&mut spec, attachment);
    object("security", "AuthorizationPolicy", "staff", spec)
}

async fn the_primary_has_the_targets_policies(site: &mut Site) -> Result<()> {
    let istiod = join(site).await?;
    let (selector, labels) = (json!({"matchLabels": {"app": WEB}}), json!({"labels": {"app": WEB}}));
    let patch = json!({"applyTo": "CLUSTER", "patch": {"operation": "MERGE", "value": {"connect_timeout": "7s"}}});
    let policies = [
        only_staff(json!({"selector": selector})),
        object(
            "security",
            "PeerAuthentication",
            "strict",
            json!({"selector": selector, "mtls": {"mode": "STRICT"}}),
        ),
        object(
            "security",
            "RequestAuthentication",
            "tokens",
            json!({"selector": selector}),
        ),
        object(
            "networking",
            "Sidecar",
            "near",
            json!({"workloadSelector": labels, "egress": [{"hosts": ["./*"]}]}),
        ),
        object(
            "networking",
            "EnvoyFilter",
            "slow",
            json!({"workloadSelector": labels, "configPatches": [patch]}),
        ),
        object(
            "networking",
            "ProxyConfig",
            "small",
            json!({"selector": selector, "concurrency": 1}),
        ),
        object(
            "telemetry",
            "Telemetry",
            "quiet",
            json!({"selector": selector, "accessLogging": [{"disabled": true}]}),
        ),
        object(
            "extensions",
            "WasmPlugin",
            "local",
            json!({"selector": selector, "url": "file:///plugin.wasm"}),
        ),
    ];
    let mut sample = plain_sample(site).await?;
    sample.objects.extend(policies.clone());
    site.initialized_from(&sample).await?;
    for policy in &policies {
        let name = format!("{}-{PRIMARY}", text(&policy["metadata"]["name"]));
        ensure!(
            !site.api.get(Kind::of(policy), &name).await?.is_null(),
            "there is no {name}"
        );
    }

    let sidecar = istiod
        .connect("sidecar", &first_pod(site, "app=web-primary").await?, &[])
        .await?;
    let is_guarded = async |site: &Site, expected: bool| {
        let check = |xds: &Xds| {
            let filters = xds.filters("virtualInbound", "RBAC")?;
            ensure_eq!(
                filters.iter().any(|it| it["rules"].to_string().contains("/ns/staff/")),
                expected
            );
            for chain in items(&xds.resource("Listener", "virtualInbound")?["filterChains"]) {
                let is_the_apps = chain["filterChainMatch"]["destinationPort"] == 9898;
                ensure!(
                    !is_the_apps || chain["transportSocket"].is_object(),
                    "plain text is admitted"
                );
            }
            ensure_eq!(
                xds.resource("Cluster", &cluster(site, WEB, 80))?["connectTimeout"],
                "7s"
            );
            Ok(())
        };
        sidecar.wait_for_xds(check).await
    };
    is_guarded(site, true).await?;
    site.api.delete(Kind::of(&policies[0]), "staff").await?;
    is_guarded(site, false).await?;
    nothing_was_refused(site)
}

async fn a_setting_that_the_webhook_refuses_is_reported(site: &mut Site) -> Result<()> {
    let istiod = join(site).await?;
    let sample = plain_sample(site).await?;
    site.initialized_from(&sample).await?;
    site.release_image(&sample, "demo:v2").await?;
    site.phase("WaitingPromotion").await?;
    let sidecar = istiod.sidecar(&site.name, json!({}), &[80]).await?;
    let path = RequestPath::from_mesh(site, &sidecar, 80);
    path.leads_to(site, &sides(60)).await?;
    let sample = sample.with(json!({"service": {"retries": {"attempts": 1, "retryOn": "whim"}}}));
    site.apply(&sample.canary).await?;
    site.status("the webhook's words", |it| it.message().contains("not a valid retryOn"))
        .await?;
    path.leads_to(site, &sides(0)).await
}

/// Sidecars follow only the oldest VirtualService of a host.
async fn a_route_that_istio_does_not_follow_fails_the_release(site: &mut Site) -> Result<()> {
    let _istiod = join(site).await?;
    let mut sample = plain_sample(site).await?.with(json!({"progressDeadlineSeconds": 15}));
    let older = json!({"hosts": [WEB], "http": [{"route": [{"destination": {"host": WEB, "port": {"number": 80}}}]}]});
    sample
        .objects
        .push(object("networking", "VirtualService", "older", older));
    // Longer than istiod takes to look at each step's route.
    let sample = sample.with(json!({"analysis": {"interval": "20s"}}));
    site.initialized_from(&sample).await?;
    site.release_image(&sample, "demo:v2").await?;
    site.runs_to("Failed")
        .await?
        .says(&["VirtualService web has Istio's error IST0109"])?;
    delete_canary(site).await
}

/// Makes what Istio's deployment controller would, and returns the waypoint's pod.
async fn deploy_waypoint(site: &Site) -> Result<Value> {
    const NAME: &str = "waypoint";
    let mut deployment = fixtures::deployment_named(NAME, &App::version("v1"))?;
    let labels =
        json!({"gateway.networking.k8s.io/gateway-name": NAME, "gateway.istio.io/managed": "istio.io-mesh-controller"});
    fixtures::merge(
        &mut deployment["spec"],
        json!({"replicas": 1, "template": {"metadata": {"labels": labels}}}),
    );
    site.api.apply(&deployment).await?;
    let spec = json!({"selector": {"app": NAME}, "ports": [{"name": "mesh", "port": 15008}]});
    site.api
        .apply(
            &json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": NAME, "labels": labels}, "spec": spec}),
        )
        .await?;
    let listener = json!({"name": "mesh", "port": 15008, "protocol": "HBONE"});
    let spec = json!({"gatewayClassName": "istio-waypoint", "listeners": [listener]});
    site.api
        .apply(&json!({"apiVersion": kind::GATEWAY.0, "kind": "Gateway", "metadata": {"name": NAME}, "spec": spec}))
        .await?;
    let address = json!({"type": "Hostname", "value": host(site, NAME)});
    site.api
        .patch_status(kind::GATEWAY, NAME, json!({"addresses": [address]}))
        .await?;
    first_pod(site, "app=waypoint").await
}

async fn a_waypoint_splits_traffic_and_gateways_go_through_it(site: &mut Site) -> Result<()> {
    let istiod = join(site).await?;
    let pod = deploy_waypoint(site).await?;
    let mut sample = plain_sample(site).await?;
    let labels = json!({"istio.io/use-waypoint": "waypoint", "istio.io/ingress-use-waypoint": "true"});
    sample.objects[0]["metadata"]["labels"] = labels;
    let policy = |services: &[&str]| {
        let targets = Vec::from_iter(
            services
                .iter()
                .map(|name| json!({"group": "", "kind": "Service", "name": name})),
        );
        only_staff(json!({"targetRefs": targets}))
    };
    sample.objects.push(policy(&[WEB]));
    let service = json!({"hosts": [sample.host], "gateways": [format!("{ROOT}/public"), "mesh"]});
    let sample = sample.with(json!({"service": service}));
    site.start_with_sample(&sample).await?;
    site.status("the refusal", |it| {
        it.blocked_by("AuthorizationPolicy staff targets Service web")
    })
    .await?;
    ensure!(
        site.api.get(kind::DEPLOYMENT, PRIMARY).await?.is_null(),
        "the primary was made"
    );
    site.api.apply(&policy(&[WEB, PRIMARY, CANARY])).await?;
    site.phase("Initialized").await?;
    site.release_image(&sample, "demo:v2").await?;
    site.phase("WaitingPromotion").await?;

    let waypoint = istiod.connect("waypoint", &pod, &[]).await?;
    let inbound = |service, port| format!("inbound-vip|{port}|http|{}", host(site, service));
    for port in [80, ADMIN] {
        let check = |xds: &Xds| {
            let expected = Vec::from_iter(
                sides(60)
                    .into_iter()
                    .map(|(side, weight)| (inbound(side, port), weight)),
            );
            ensure_eq!(
                xds.routes(&inbound(WEB, port), &host(site, WEB))?
                    .first()
                    .context("no route")?
                    .clusters,
                expected
            );
            Ok(())
        };
        waypoint.wait_for_xds(check).await?;
    }
    let (mut gateway, clusters) = (
        istiod.gateway().await?,
        [PRIMARY, CANARY].map(|side| cluster(site, side, 80)),
    );
    gateway.watch_endpoints(&clusters)?;
    let check = |xds: &Xds| {
        for name in &clusters {
            let endpoints = xds.resource("ClusterLoadAssignment", name)?.to_string();
            ensure!(
                endpoints.contains(&format!("{}:15008", text(&pod["status"]["podIP"]))),
                "no waypoint in {endpoints}"
            );
        }
        Ok(())
    };
    gateway.wait_for_xds(check).await?;

    let by_caller = json!({"service": {"match": [{"sourceLabels": {"app": "a"}}]}});
    sample.gate(Reply::Yes);
    site.ends_in("Succeeded").await?;
    site.apply(&sample.with(by_caller).canary).await?;
    site.status("the refusal", |it| {
        it.blocked_by("cannot be tested behind waypoint waypoint")
    })
    .await?;
    delete_canary(site).await?;
    nothing_was_refused(site)
}

async fn a_namespaces_waypoint_refuses_a_match_on_the_caller(site: &mut Site) -> Result<()> {
    let _istiod = join(site).await?;
    let enrol = async |site: &Site, waypoint: Value| {
        let labels = json!({"metadata": {"labels": {"istio.io/use-waypoint": waypoint}}});
        site.cluster
            .api
            .patch(Kind("v1", "Namespace"), &site.name, labels)
            .await
    };
    enrol(site, json!("shared")).await?;
    let sample = sample(site, "istio-ab").await?;
    site.operator.start_cluster_wide().await?;
    site.apply_sample(&sample).await?;
    site.status("the refusal", |it| {
        it.blocked_by("sourceLabels.app cannot be tested behind waypoint shared")
    })
    .await?;
    ensure_eq!(site.routes()?.len(), 0);
    ensure_eq!(
        site.api.get(kind::SERVICE, WEB).await?["spec"]["selector"],
        json!({"app": WEB})
    );
    enrol(site, Value::Null).await?;
    site.phase("Initialized").await.map(drop)
}

async fn grpc_calls_follow_the_weights_and_reach_only_live_pods(site: &mut Site) -> Result<()> {
    let program = GrpcClient::program().context(Skipped("SERIN_XDS_CLIENT is not set"))?;
    let istiod = join(site).await?;
    let mut deployment = fixtures::deployment(&App::version("v1").grpc(0), site.strategy)?;
    deployment["spec"]["replicas"] = 2.into();
    let mut service = fixtures::service()?;
    service["spec"]["ports"][0]["name"] = "grpc".into();
    site.api.apply(&deployment).await?;
    site.api.apply(&service).await?;
    site.until("the app's pods", |state| state.candidate.ready == 2).await?;
    let mut sidecar = istiod.sidecar(&site.name, json!({}), &[]).await?;
    let main = [cluster(site, WEB, 80)];
    sidecar.watch_endpoints(&main)?;
    sidecar
        .wait_for_xds(|xds| {
            xds.resource("ClusterLoadAssignment", &main[0])?
                .get("endpoints")
                .map(drop)
                .context("no pods")
        })
        .await?;
    let client = GrpcClient::start(program, &istiod, &site.name)?;
    ensure_eq!(client.answered_by("v1", 20).await?, 20);

    let mut sample = plain_sample(site).await?;
    sample.objects.clear();
    let weight_gate = add_weight_gate(site, &mut sample).await?;
    site.initialized_from(&sample).await?;
    // This client speaks HTTP/2 anyway, and a sidecar only if the port says so.
    for side in [PRIMARY, CANARY] {
        let speaks_http2 = |xds: &Xds| {
            ensure!(
                xds.resource("Cluster", &cluster(site, side, 80))?
                    .to_string()
                    .contains("http2ProtocolOptions")
            );
            Ok(())
        };
        sidecar.wait_for_xds(speaks_http2).await?;
    }
    // 400 calls miss their share by 10 points less than once in 10,000 times.
    let has_share = async |version: &str, share: usize| {
        let is_near = async || Ok((client.answered_by(version, 400).await? / 4).abs_diff(share) < 10);
        wait::until(&format!("{version} to answer {share}%"), is_near).await
    };
    site.release_image(&sample, "demo:v2").await?;
    for weight in [20, 40, 60] {
        weight_gate.allow(weight);
        has_share("v2", weight.into()).await?;
    }
    sample.gate(Reply::Yes);
    site.ends_in("Succeeded").await?;
    ensure_eq!(client.answered_by("v2", 100).await?, 100);

    weight_gate.allow(20);
    site.release_image(&sample, "demo:v3").await?;
    has_share("v3", 20).await?;
    sample.fail_checks();
    site.ends_in("Failed").await?;
    ensure_eq!(client.answered_by("v2", 100).await?, 100);
    delete_canary(site).await?;
    ensure_eq!(client.answered_by("v2", 100).await?, 100);

    let calls = client.calls()?;
    let failed = calls.iter().filter(|line| !line.starts_with("ok "));
    // grpc-go follows a new route a moment before its balancer has that route's cluster, and drops calls in between.
    let (raced, failed): (Vec<_>, Vec<_>) = failed.partition(|line| line.contains("unknown cluster selected for RPC"));
    ensure!(
        failed.is_empty(),
        "{} of {} calls failed: {:?}",
        failed.len(),
        calls.len(),
        failed.first()
    );
    ensure!(
        raced.len() * 100 < calls.len(),
        "{} of {} calls found no cluster",
        raced.len(),
        calls.len()
    );
    Ok(())
}
