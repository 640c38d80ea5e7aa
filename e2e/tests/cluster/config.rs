//! ConfigMaps and Secrets, which are released and rolled back with the code.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, kind, text},
    config::{CONFIG_MAP, SECRET, base64, config_map, secret, source_of},
    fixtures::{self, App, PRIMARY, WEB},
    receiver::{Receiver, Reply},
    site::Status,
    wait,
};

use crate::{hooks::with_hooks, runner::ensure_eq};

/// The copies of this kind, from any source.
async fn copies(site: &Site, kind: Kind<'_>) -> Result<Vec<Value>> {
    let mut objects = site.api.list(kind, "").await?;
    objects.retain(|object| source_of(text(&object["metadata"]["name"])).is_some());
    Ok(objects)
}

/// Waits until one side answers users with these values.
async fn answers_with(site: &Site, from_primary: bool, config: &str) -> Result<()> {
    wait::until(&format!("an answer with {config}"), async || {
        let mut answers = site
            .user_traffic()?
            .next(5)
            .await?
            .into_iter()
            .flat_map(|sent| sent.outcome);
        Ok(answers.any(|answer| answer.from_primary == from_primary && answer.config == config))
    })
    .await
}

pub async fn code_and_config_roll_back_together(site: &mut Site) -> Result<()> {
    site.operator.behind_proxy().await?;
    let app = |version| App::version(version).config_map("settings").secret("keys", "token");
    let hooks = Receiver::start().await?;
    hooks.set("confirm-promotion", Reply::No);
    site.api.apply(&config_map("settings", "mode", "a")).await?;
    site.api.apply(&secret("keys", "token", "1")).await?;
    site.initialized_as(&app("v1"), with_hooks(hooks.hooks(&["rollout", "confirm-promotion"])))
        .await?;
    let promoted = [copies(site, CONFIG_MAP).await?, copies(site, SECRET).await?];

    // Kubernetes has no transaction, so the three writes are one change only if the operator is down meanwhile.
    site.operator.kill().await?;
    site.api.apply(&config_map("settings", "mode", "b")).await?;
    site.api.apply(&secret("keys", "token", "2")).await?;
    site.release(&app("v2")).await?;
    site.operator.start().await?;
    answers_with(site, false, "mode=b token=2").await?;
    ensure_eq!(
        [copies(site, CONFIG_MAP).await?.len(), copies(site, SECRET).await?.len()],
        [2, 2]
    );
    hooks.set("rollout", Reply::No);
    site.ends_in("Failed").await?;

    ensure_eq!(site.replace_pod(PRIMARY).await?, "v1 mode=a token=1");
    ensure_eq!(site.versions_started_by(PRIMARY)?, ["v1 mode=a token=1"]);
    ensure_eq!(
        site.versions_started_by(WEB)?,
        ["v1 mode=a token=1", "v2 mode=b token=2"]
    );
    wait::until("only the promoted copies to be left", async || {
        Ok([copies(site, CONFIG_MAP).await?, copies(site, SECRET).await?] == promoted)
    })
    .await?;
    site.rests_on("v1").await
}

pub async fn shared_config_is_promoted_per_workload(site: &mut Site) -> Result<()> {
    let app = App::version("v1").config_map("common");
    let hooks = Receiver::start().await?;
    hooks.set("rollout", Reply::No);
    site.api.apply(&config_map("common", "limit", "1")).await?;
    let (mut api, labels) = (fixtures::deployment(&app, site.strategy)?, json!({"app": "api"}));
    let spec =
        json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    fixtures::merge(&mut api, json!({"metadata": {"name": "api"}, "spec": spec}));
    site.api.apply(&api).await?;
    let mut canary = fixtures::one_step(with_hooks(hooks.hooks(&["rollout"])))?;
    fixtures::merge(
        &mut canary,
        json!({"metadata": {"name": "api"}, "spec": {"targetRef": {"name": "api"}}}),
    );
    site.api.apply(&canary).await?;
    site.initialized_as(&app, json!({})).await?;
    let api_is = async |site: &Site, phase: &str| {
        let is = async || Ok(site.statuses("api")?.last().is_some_and(|it| it.phase() == phase));
        wait::until(&format!("api to be {phase}"), is).await
    };
    api_is(site, "Initialized").await?;

    site.apply(&config_map("common", "limit", "2")).await?;
    site.runs_to("Succeeded").await?;
    api_is(site, "Failed").await?;
    ensure_eq!(site.versions_started_by("api")?, ["v1 limit=1", "v1 limit=2"]);
    ensure_eq!(site.replace_pod("api-primary").await?, "v1 limit=1");
    ensure_eq!(site.versions_started_by("api-primary")?, ["v1 limit=1"]);
    ensure_eq!(site.replace_pod(PRIMARY).await?, "v1 limit=2");
    answers_with(site, true, "limit=2").await
}

pub async fn each_change_is_analysed_on_pods_that_hold_it(site: &mut Site) -> Result<()> {
    let settings = |mode, logo: u8| {
        let mut settings = config_map("settings", "mode", mode);
        settings["binaryData"] = json!({"logo": base64([logo])});
        settings
    };
    let hooks = Receiver::start().await?;
    hooks.set("confirm-promotion", Reply::No);
    site.api.apply(&settings("a", 0xfe)).await?;
    let app = App::version("v1").config_map("settings");
    site.initialized_as(&app, with_hooks(hooks.hooks(&["confirm-promotion"])))
        .await?;

    site.apply(&settings("b", 0xfe)).await?;
    answers_with(site, false, r"logo=\xfe mode=b").await?;
    let first = hooks.nth("confirm-promotion", 1).await?;

    // In mid-run, and to `binaryData` alone.
    site.apply(&settings("b", 0xff)).await?;
    answers_with(site, false, r"logo=\xff mode=b").await?;
    let second = hooks.more("confirm-promotion", 1).await?;
    ensure!(
        second.payload["checksum"] != first.payload["checksum"],
        "the checksum ignores config"
    );
    hooks.set("confirm-promotion", Reply::Yes);
    site.ends_in("Succeeded").await?;

    ensure_eq!(site.timeline()?.shares(), [0, 50, 0, 50, 0]);
    ensure_eq!(
        site.versions_started_by(PRIMARY)?,
        [r"v1 logo=\xfe mode=a", r"v1 logo=\xff mode=b"]
    );
    let answers = site
        .user_traffic()?
        .requests()
        .into_iter()
        .flat_map(|sent| sent.outcome);
    let mut analysed: Vec<_> = answers.filter(|it| !it.from_primary).map(|it| it.config).collect();
    analysed.dedup();
    ensure!(
        analysed.ends_with(&[r"logo=\xfe mode=b".into(), r"logo=\xff mode=b".into()]),
        "{analysed:?}"
    );
    Ok(())
}

pub async fn a_missing_source_blocks_but_hides_no_failure(site: &mut Site) -> Result<()> {
    // One use of `settings` is required, and the later one is not. There never is an `extras`.
    let app = |version| {
        App::version(version)
            .config_map("settings")
            .optional_config_map("settings")
            .optional_config_map("extras")
    };
    let settings = config_map("settings", "mode", "a");
    let hooks = Receiver::start().await?;
    hooks.set("confirm-promotion", Reply::No);
    site.api.apply(&settings).await?;
    let start = site
        .initialized_as(&app("v1"), with_hooks(hooks.hooks(&["rollout", "confirm-promotion"])))
        .await?;
    ensure!(!start.is("Blocked"), "{start}");

    site.api.delete(CONFIG_MAP, "settings").await?;
    let blocked = site
        .status("the ConfigMap to be missed", |it| it.blocked_by("ConfigMap settings"))
        .await?;
    ensure_eq!(blocked.condition("Blocked")["reason"], "ReferenceNotFound");
    ensure_eq!(site.replace_pod(PRIMARY).await?, "v1 mode=a");
    site.apply(&settings).await?;
    site.status("the block to end", |it| !it.is("Blocked")).await?;
    site.serve_for(1).await?;
    let at_rest = |it: &Status| it.phase().starts_with("Initializ");
    ensure!(
        site.statuses(WEB)?.iter().all(at_rest),
        "its absence or its return was taken for a change"
    );

    site.release(&app("v2")).await?;
    site.phase("WaitingPromotion").await?;
    site.api.delete(CONFIG_MAP, "settings").await?;
    site.status("the ConfigMap to be missed", |it| it.blocked_by("ConfigMap settings"))
        .await?;
    hooks.set("rollout", Reply::No);
    let failed = site.ends_in("Failed").await?;
    ensure!(text(&failed.condition("Promoted")["message"]).contains("failed checks") && failed.is("Blocked"));

    hooks.set("rollout", Reply::Yes);
    hooks.set("confirm-promotion", Reply::Yes);
    site.release(&app("v3")).await?;
    site.phase("Waiting").await?.says(&["ConfigMap settings"])?;
    site.apply(&settings).await?;
    ensure!(!site.runs_to("Succeeded").await?.is("Blocked"));
    ensure_eq!(site.versions_started_by(PRIMARY)?, ["v1 mode=a", "v3 mode=a"]);
    Ok(())
}

pub async fn a_pod_waits_for_the_config_that_it_requires(site: &mut Site) -> Result<()> {
    site.apply(&fixtures::deployment(
        &App::version("v1").secret("keys", "token"),
        site.strategy,
    )?)
    .await?;
    wait::until("a pod to say what it lacks", async || {
        let reason = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"].clone();
        Ok(site
            .api
            .list(kind::POD, "")
            .await?
            .iter()
            .any(|pod| reason(pod) == "CreateContainerConfigError"))
    })
    .await?;
    site.api.apply(&secret("keys", "token", "1")).await?;
    site.until("the pods to start", |state| state.candidate.ready == 4)
        .await?;
    ensure_eq!(site.versions_started_by(WEB)?, ["v1 token=1"]);
    Ok(())
}

/// Waits for the gauge of stale config to show `count`, and returns the whole page.
async fn stale_gauge_shows(site: &Site, count: u8) -> Result<String> {
    wait::until_some(&format!("serin_canary_stale_configs to be {count}"), async || {
        let page = site.operator.get("/metrics").await?;
        let shows =
            |line: &str| line.starts_with("serin_canary_stale_configs{") && line.ends_with(&format!(" {count}"));
        Ok(page.lines().any(shows).then_some(page))
    })
    .await
}

pub async fn a_rotated_secret_is_reported_and_never_shown(site: &mut Site) -> Result<()> {
    let values = ["planted-walrus-1", "planted-narwhal-2"];
    // As `kubectl apply` leaves it.
    let keys = |value, tracking: &str| {
        let mut keys = secret("keys", "token", value);
        let last_applied = json!({"data": keys["data"], "stringData": {"token": value}}).to_string();
        keys["metadata"]["annotations"] = json!({
            "kubectl.kubernetes.io/last-applied-configuration": last_applied,
            "flagger.app/config-tracking": tracking,
        });
        keys
    };
    let hooks = Receiver::start().await?;
    hooks.set("rollout", Reply::No);
    site.api.apply(&keys(values[0], "enabled")).await?;
    site.initialized_as(
        &App::version("v1").secret("keys", "token"),
        with_hooks(hooks.hooks(&["rollout", "event"])),
    )
    .await?;
    stale_gauge_shows(site, 0).await?;

    site.apply(&keys(values[1], "enabled")).await?;
    let failed = site.runs_to("Failed").await?;
    ensure_eq!(*failed.field("staleConfigs"), json!(["secret/keys"]));
    failed.says(&["older copy of secret/keys"])?;
    let metrics = stale_gauge_shows(site, 1).await?;
    let copied = copies(site, SECRET).await?;

    hooks.set("rollout", Reply::Yes);
    site.apply(&keys(values[1], "disabled")).await?;
    ensure_eq!(*site.runs_to("Succeeded").await?.field("staleConfigs"), Value::Null);
    stale_gauge_shows(site, 0).await?;
    let primary = site.api.get(kind::DEPLOYMENT, PRIMARY).await?;
    ensure_eq!(
        primary["spec"]["template"]["spec"]["containers"][0]["env"][0]["valueFrom"]["secretKeyRef"]["name"],
        "keys"
    );
    answers_with(site, true, &format!("token={}", values[1])).await?;

    let statuses: Vec<_> = site.statuses(WEB)?.iter().map(|it| it.0.object.clone()).collect();
    let lists = [
        ("a status", statuses),
        ("an Event", site.events().await?),
        ("a ControllerRevision", site.api.list(kind::REVISION, "").await?),
        ("a Deployment", site.api.list(kind::DEPLOYMENT, "").await?),
        (
            "a copy's metadata",
            copied.iter().map(|copy| copy["metadata"].clone()).collect(),
        ),
        (
            "a hook's payload",
            hooks.all().into_iter().map(|it| it.payload).collect(),
        ),
    ];
    let lists = lists.map(|(place, list)| (place, list.iter().map(Value::to_string).collect::<String>()));
    for (place, content) in lists
        .into_iter()
        .chain([("the log", site.operator.output()), ("/metrics", metrics)])
    {
        ensure!(!content.is_empty(), "{place} was not searched");
        for value in values {
            ensure!(
                !content.contains(value) && !content.contains(text(&base64(value))),
                "{place} holds {value}"
            );
        }
    }
    Ok(())
}

pub async fn metadata_reaches_the_copies_but_gitops_keys_never_do(site: &mut Site) -> Result<()> {
    let metadata = |team: &str| {
        json!({
            "labels": {"example.com/team": team, "tier": "front", "kustomize.toolkit.fluxcd.io/name": "from-git"},
            "annotations": {
                "example.com/team": team,
                "argocd.argoproj.io/tracking-id": "from-git",
                "helm.toolkit.fluxcd.io/name": "from-git",
            },
        })
    };
    let services = |team: &str| {
        let own = json!({"labels": {"example.com/team": team}, "annotations": {"example.com/team": team}});
        json!({"service": {"primary": own, "canary": own}})
    };
    let app = |version| App::version(version).config_map("settings");
    site.operator
        .flags
        .push("--include-label-prefix=example.com/,kustomize.");
    site.api.apply(&config_map("settings", "mode", "a")).await?;
    site.api
        .patch(CONFIG_MAP, "settings", json!({"metadata": metadata("red")}))
        .await?;
    site.deploy(&app("v1")).await?;
    site.api
        .patch(kind::DEPLOYMENT, WEB, json!({"metadata": metadata("red")}))
        .await?;
    site.initialized_as(&app("v1"), services("red")).await?;

    let copy = copies(site, CONFIG_MAP).await?.pop().context("there is no copy")?;
    let (name, labels) = (text(&copy["metadata"]["name"]), &copy["metadata"]["labels"]);
    ensure!(name.starts_with("settings-web-") && copy["immutable"] == true, "{copy}");
    ensure!(
        labels["example.com/team"] == "red" && labels["tier"].is_null(),
        "{labels}"
    );
    ensure!(!copy["metadata"].to_string().contains("from-git"), "{copy}");
    site.api.delete(CONFIG_MAP, name).await?;
    let made_again = async || Ok(site.api.get(CONFIG_MAP, name).await?["data"] == copy["data"]);
    wait::until("the copy to be made again", made_again).await?;

    site.api
        .patch(
            kind::DEPLOYMENT,
            PRIMARY,
            json!({"metadata": {"annotations": {"scanned": "yes"}}}),
        )
        .await?;
    site.release(&app("v2")).await?;
    site.runs_to("Succeeded").await?;
    let promoted = site.api.get(kind::DEPLOYMENT, PRIMARY).await?;
    ensure_eq!(promoted["metadata"]["annotations"]["example.com/team"], "red");

    site.api
        .patch(kind::DEPLOYMENT, WEB, json!({"metadata": metadata("blue")}))
        .await?;
    site.apply(&fixtures::one_step(services("blue"))?).await?;
    site.release(&app("v3")).await?;
    site.runs_to("Succeeded").await?;
    for (kind, name) in [
        (kind::DEPLOYMENT, PRIMARY),
        (kind::SERVICE, PRIMARY),
        (kind::SERVICE, "web-canary"),
    ] {
        let found = site.api.get(kind, name).await?["metadata"].take();
        let follows = ["labels", "annotations"]
            .iter()
            .all(|map| found[map]["example.com/team"] == "blue");
        ensure!(
            follows && found["labels"]["tier"].is_null(),
            "{} {name} has {found}",
            kind.1
        );
    }
    ensure_eq!(
        site.api.get(kind::DEPLOYMENT, PRIMARY).await?["metadata"]["annotations"]["scanned"],
        "yes"
    );
    for write in site
        .cluster
        .audit
        .writes(&site.name)?
        .iter()
        .filter(|it| it.name.starts_with("web-"))
    {
        ensure!(
            !write.object.to_string().contains("from-git"),
            "{} got a GitOps key: {}",
            write.name,
            write.object
        );
    }
    Ok(())
}

pub async fn unused_config_costs_no_memory_and_no_call(site: &mut Site) -> Result<()> {
    site.operator.behind_proxy().await?;
    const ALLOWED_GROWTH_KB: u64 = 8_000;
    let app = App::version("v1").config_map("settings").secret("keys", "token");
    site.api.apply(&config_map("settings", "mode", "a")).await?;
    site.api.apply(&secret("keys", "token", "1")).await?;
    site.initialized_as(&app, json!({})).await?;
    site.wait_for_events(&["Initialization done!"]).await?;
    site.rests_on("v1").await?;
    let (calls, before) = (site.operator_calls()?.len(), site.operator.resident_kb()?);

    // 50 MB in all, and 20 MB of that in annotations, where `kubectl apply` repeats the data.
    let (data, annotation) = ("x".repeat(300_000), "x".repeat(200_000));
    for template in [config_map("", "blob", &data), secret("", "blob", &data)] {
        for number in 0..50 {
            let mut unused = template.clone();
            unused["metadata"] = json!({"name": format!("unused-{number}"), "annotations": {"blob": annotation}});
            site.api.apply(&unused).await?;
        }
    }
    site.serve_for(3).await?;
    let made: Vec<_> = site
        .operator_calls()?
        .split_off(calls)
        .iter()
        .map(|call| call.uri.clone())
        .collect();
    ensure!(made.is_empty(), "an idle Canary caused {made:?}");

    // Each watch delivers in order, so an operator that reports a tracked object as missing has seen all earlier
    // events.
    let catch_up = async |site: &mut Site, kind, object: Value| {
        let name = text(&object["metadata"]["name"]);
        site.api.delete(kind, name).await?;
        site.status("the object to be missed", |it| it.blocked_by(name)).await?;
        site.apply(&object).await?;
        site.status("the block to end", |it| !it.is("Blocked")).await
    };
    catch_up(site, CONFIG_MAP, config_map("settings", "mode", "a")).await?;
    catch_up(site, SECRET, secret("keys", "token", "1")).await?;
    let watched = site.operator.resident_kb()?;
    site.operator.kill().await?;
    site.operator.start().await?;
    catch_up(site, SECRET, secret("keys", "token", "1")).await?;
    let listed = site.operator.resident_kb()?;

    let read = site
        .operator_calls()?
        .into_iter()
        .find(|call| call.name.starts_with("unused-"));
    site.operator.kill().await?;
    for number in 0..50 {
        site.api.delete(CONFIG_MAP, &format!("unused-{number}")).await?;
        site.api.delete(SECRET, &format!("unused-{number}")).await?;
    }
    ensure!(read.is_none(), "{read:?}");
    let sizes = format!("{before} kB before, {watched} kB after watching them and {listed} kB after listing them");
    ensure!(
        watched.max(listed) < before + ALLOWED_GROWTH_KB,
        "the operator held {sizes}"
    );
    Ok(())
}
