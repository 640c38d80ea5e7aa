//! `init`, `lint`, `doctor`, completion, and what a user is told when nothing can work.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, kind},
    autoscaling::hpa,
    cluster::pki::kubeconfig_of,
    fixtures::{self, App, Strategy, WEB},
    sandbox::scratch,
    tools, wait,
};
use tokio::process::Command;

use crate::runner::ensure_eq;

fn object(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn without_pods() -> Result<Value> {
    let mut deployment = fixtures::deployment(&App::version("v1"), Strategy::default())?;
    deployment["spec"]["replicas"] = json!(0);
    Ok(deployment)
}

pub async fn init_prints_a_canary_that_works_and_doctor_finds_what_does_not(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    site.deploy(&App::version("v1")).await?;
    let plugin = site.plugin();
    let printed = plugin
        .says(
            "init web",
            0,
            &[
                "provider: traefik",
                "revertOnDeletion: true",
                "IngressRoute direct",
                "compare:",
            ],
        )
        .await?
        .out;
    let file = scratch(&format!("{}-canary.yaml", site.name));
    std::fs::write(&file, &printed)?;
    plugin
        .says(
            &format!("lint --strict {}", file.display()),
            0,
            &["0 errors and 0 warnings in 1 object"],
        )
        .await?;
    site.apply(&serde_saphyr::from_str(&printed)?).await?;
    site.finish_initialization().await?;
    plugin.says("init web", 1, &["already belongs to Canary web"]).await?;

    std::fs::write(&file, printed.replace("provider: traefik", "provider: kubernetes"))?;
    plugin
        .says(&format!("lint {}", file.display()), 0, &["stepWeights: has no effect"])
        .await?;
    plugin
        .says(&format!("lint --strict {}", file.display()), 1, &[])
        .await?;
    plugin
        .says(
            "lint no-such-file.yaml",
            1,
            &["no-such-file.yaml: error: cannot be read"],
        )
        .await?;

    wait::until("the primary's traffic to be scraped", async || {
        Ok(plugin
            .says("doctor", 0, &["ok CRDs", "an operator looks after it"])
            .await?
            .out
            .contains("request-success-rate has data: 100"))
    })
    .await?;
    let budget = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": WEB}}});
    site.api
        .apply(&object("policy/v1", "PodDisruptionBudget", "keep", budget))
        .await?;
    site.status("the budget to be copied", |it| it.is("Protected")).await?;
    let metric = |name, query| json!({"name": name, "query": query, "thresholdRange": {"max": 1}});
    site.patch(
        kind::CANARY,
        json!({"spec": {"analysis": {"metrics": [metric("empty", "no_such_series"), metric("broken", "sum(")]}}}),
    )
    .await?;
    let found = [
        "empty has no data",
        "broken cannot be measured",
        "PodDisruptionBudget/keep-web-primary",
    ];
    plugin.says("doctor web", 1, &found).await.map(drop)
}

pub async fn init_finds_the_router_by_its_route_or_its_mesh(site: &mut Site) -> Result<()> {
    let plugin = site.plugin();
    let spec = async || {
        let canary = plugin.json("init deployment/web").await?;
        anyhow::Ok(site.api.dry_run(&canary).await?["spec"].take())
    };
    let mut worker = without_pods()?;
    fixtures::merge(
        &mut worker["spec"]["template"]["spec"]["containers"][0],
        json!({"ports": null}),
    );
    site.api.apply(&worker).await?;
    let found = spec().await?;
    ensure_eq!(
        (&found["analysis"]["split"], &found["service"]),
        (&json!("pods"), &Value::Null)
    );

    site.api.apply(&fixtures::service()?).await?;
    site.api.apply(&hpa(1, 2)).await?;
    let found = spec().await?;
    ensure_eq!(
        (&found["analysis"]["split"], &found["autoscalerRef"]["name"]),
        (&json!("pods"), &json!(WEB))
    );
    ensure_eq!(
        found["service"],
        json!({"port": 80, "portName": "http", "targetPort": 9898})
    );

    site.cluster
        .api
        .patch(
            Kind("v1", "Namespace"),
            &site.name,
            json!({"metadata": {"labels": {"istio-injection": "enabled"}}}),
        )
        .await?;
    ensure_eq!(spec().await?["provider"], "istio");

    let backend = json!({"service": {"name": WEB, "port": {"number": 80}}});
    let rule =
        json!({"host": "init.localhost", "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}});
    site.api
        .apply(&object(
            kind::INGRESS.0,
            "Ingress",
            "front",
            json!({"ingressClassName": "nginx", "rules": [rule]}),
        ))
        .await?;
    let found = spec().await?;
    ensure_eq!(
        (&found["provider"], &found["ingressRef"]["name"]),
        (&json!("nginx"), &json!("front"))
    );

    let rules = json!({"rules": [{"backendRefs": [{"name": WEB, "port": 80}]}]});
    site.api
        .apply(&object(kind::HTTP_ROUTE.0, "HTTPRoute", "public", rules))
        .await?;
    ensure_eq!(
        spec().await?["existingRoutes"],
        json!([{"kind": "HTTPRoute", "name": "public"}])
    );
    plugin
        .says("init web --provider nginx", 0, &["ingressRef"])
        .await
        .map(drop)
}

pub async fn a_wrong_name_no_permission_or_no_operator_is_one_line(site: &mut Site) -> Result<()> {
    const NAMED: &str = "get status abort retry approve promote suspend resume history undo restart eject";
    site.operator.start().await?;
    site.api
        .apply(&fixtures::deployment(&App::version("v1"), site.strategy)?)
        .await?;
    site.apply(&fixtures::one_step(json!({}))?).await?;
    site.phase("Initialized").await?;
    site.operator.terminate().await?;

    let (admin, mut stranger) = (site.plugin(), site.plugin());
    // Another release of the chart, whose role is confined to a namespace that holds nothing.
    let mut elsewhere = site.operator.another_instance(&site.cluster);
    elsewhere.set(json!({"namespace": "kube-public"}));
    elsewhere.install().await?;
    stranger.kubeconfig = kubeconfig_of(&elsewhere.user);
    let one_line = async |plugin: &serin_e2e::plugin::Plugin, words: &str, code, text| {
        let result = plugin
            .says(&format!("{words} --request-timeout 2s"), code, &[text])
            .await?;
        ensure!(
            result.out.is_empty() && result.err.lines().count() == 1,
            "`{words}`: {result:?}"
        );
        Ok(())
    };
    for command in NAMED.split(' ') {
        one_line(&admin, &format!("{command} wweb"), 3, "did you mean web?").await?;
        one_line(&stranger, &format!("{command} web"), 3, "cannot get resource").await?;
    }
    for words in ["list", "list -A", "dashboard", "init web"] {
        one_line(&stranger, words, 3, "is forbidden").await?;
    }
    one_line(&admin, "get ../secrets/x", 3, "nothing can have the name").await?;
    one_line(&admin, "list --context none", 3, "found no cluster").await?;
    one_line(&admin, "list --kubeconfig /no/such/file", 3, "found no cluster").await?;
    for command in ["undo", "eject", "resume", "promote"] {
        one_line(
            &admin,
            &format!("{command} web"),
            4,
            "no operator answered for web within 2s",
        )
        .await?;
    }
    let canary = site.api.get(kind::CANARY, WEB).await?;
    ensure_eq!(
        (
            &canary["metadata"]["annotations"]["serin.dev/request"],
            &canary["metadata"]["generation"]
        ),
        (&Value::Null, &json!(1))
    );
    one_line(&admin, "abort web", 4, "the request stands").await?;
    one_line(&admin, "retry web", 4, "an earlier abort stands").await?;
    admin
        .says("doctor --request-timeout 2s", 1, &["no operator answered"])
        .await?;
    site.release(&App::version("v2")).await?;
    admin
        .says("status web --request-timeout 2s", 4, &["Is serin running?"])
        .await?;
    // Its generation is then below the one that the status recorded at its last success.
    site.api.delete(kind::DEPLOYMENT, WEB).await?;
    site.api.apply(&without_pods()?).await?;
    admin
        .says("status web --request-timeout 2s", 4, &["Is serin running?"])
        .await?;

    admin.says("completion bash", 0, &["kubectl-serin"]).await?;
    let completer = scratch("kubectl_complete-serin");
    std::os::unix::fs::symlink(tools::built("kubectl-serin")?, &completer)?;
    let offered = Command::new(completer)
        .args(["abort", "-n", &site.name, "w"])
        .env("KUBECONFIG", &admin.kubeconfig)
        .output()
        .await?;
    ensure_eq!(String::from_utf8(offered.stdout)?, "web\n:4\n");
    Ok(())
}
