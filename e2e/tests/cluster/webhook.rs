//! serin's own admission webhook, as the chart registers it, and the rules of the CRD.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    admission::Webhook,
    api::{Kind, kind},
    cluster::kubectl,
    config::{self, SECRET},
    fixtures::{self, App, WEB},
    sandbox::scratch,
    wait,
};

use crate::{
    by_pods::{Fixture, TrafficMode},
    election::LEASE,
    process::follow_advice,
    runner::ensure_eq,
};

const REGISTRATION: Kind = Kind("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
const OUTAGES: [(&str, &str); 4] = [("Ignore", "down"), ("Ignore", "503"), ("Fail", "down"), ("Fail", "503")];
const DENIAL: &str =
    r#"admission webhook "canaries.serin.dev" denied the request: spec.analysis.stepWeights: must be a rising"#;

fn name(site: &Site) -> String {
    format!("{}-webhook", site.operator.user)
}

/// A Canary that the CRD's rules admit, and only serin's webhook denies.
fn invalid() -> Result<Value> {
    fixtures::canary(json!({"analysis": {"stepWeight": null, "maxWeight": null, "stepWeights": [50, 20]}}))
}

pub async fn until_it_denies(site: &Site) -> Result<()> {
    let denies = async || {
        Ok(site
            .api
            .dry_run(&invalid()?)
            .await
            .is_err_and(|it| format!("{it:?}").contains("rising")))
    };
    wait::until("the webhook to deny", denies).await
}

/// Runs kubectl in the site's namespace, with `object` as its file.
async fn kubectl_with(site: &Site, object: &Value, args: &[&str]) -> Result<String> {
    let file = scratch(&format!("{}.json", site.name));
    fs::write(&file, object.to_string())?;
    kubectl(&[args, &["-n", &site.name, "-f", &file.to_string_lossy()]].concat()).await
}

pub async fn even_a_standby_denies_with_the_field_and_warns_of_what_is_ignored(site: &mut Site) -> Result<()> {
    let held = json!({"holderIdentity": "another", "leaseDurationSeconds": 3600});
    let lease = json!({"apiVersion": kind::LEASE.0, "kind": kind::LEASE.1, "metadata": {"name": LEASE}, "spec": held});
    site.api.apply(&lease).await?;
    site.operator.set(json!({"webhook": {"enabled": true}}));
    site.operator.enable_leader_election();
    site.operator.start().await?;
    until_it_denies(site).await?;

    let denial = kubectl_with(site, &invalid()?, &["apply"])
        .await
        .err()
        .context("it was admitted")?;
    ensure!(denial.to_string().contains(DENIAL), "{denial}");
    let logged = format!(
        "denied the creation of Canary web.{} by admin: spec.analysis.stepWeights",
        site.name
    );
    ensure!(site.operator.output().contains(&logged), "the denial was not logged");

    let mirrored = fixtures::canary(json!({"analysis": {"mirror": true}}))?;
    let warning = kubectl_with(site, &mirrored, &["apply", "--warnings-as-errors"])
        .await
        .err()
        .context("no warning")?;
    ensure!(
        warning
            .to_string()
            .contains("Warning: spec.analysis.mirror has no effect with provider traefik"),
        "{warning}"
    );
    ensure!(site.api.apply(&invalid()?).await.is_err(), "an update was not judged");
    let twice = fixtures::rollout(json!({"waves": [{"canaries": ["web"]}, {"canaries": ["web"]}]}))?;
    let denial = kubectl_with(site, &twice, &["apply"])
        .await
        .err()
        .context("the Rollout was admitted")?;
    ensure!(
        denial
            .to_string()
            .contains("spec.waves[1].canaries: names web, which spec.waves[0] has named"),
        "{denial}"
    );
    ensure!(
        !site.operator.output().contains("may not"),
        "the chart's roles lack something"
    );
    ensure!(!site.operator.output().contains("now leading"), "it was no standby");
    site.operator.terminate().await.map(drop)
}

pub async fn a_lost_certificate_or_bundle_is_replaced_and_rest_is_free(site: &mut Site) -> Result<()> {
    site.operator.set(json!({"webhook": {"enabled": true}}));
    site.operator.start().await?;
    until_it_denies(site).await?;
    let (cluster, name) = (&site.cluster.api, name(site));
    let bundle = |registration: &Value| registration["webhooks"][0]["clientConfig"]["caBundle"].clone();
    let mut registration = cluster.get(REGISTRATION, &name).await?;
    let first = registration["webhooks"][0]["clientConfig"]["caBundle"].take();
    cluster.replace(&registration).await?;
    cluster
        .wait_for(REGISTRATION, &name, "to trust serin again", |it| bundle(it) == first)
        .await?;

    site.api.patch(SECRET, &name, json!({"data": null})).await?;
    cluster
        .wait_for(REGISTRATION, &name, "to trust a new certificate", |it| {
            bundle(it) != first
        })
        .await?;
    until_it_denies(site).await?;

    // The app is deployed only because `serve_for` measures time in requests.
    site.deploy(&App::version("v1")).await?;
    site.serve_for(1).await?;
    let calls = site.operator_calls()?.len();
    until_it_denies(site).await?;
    site.serve_for(3).await?;
    let later = site.operator_calls()?.split_off(calls);
    ensure_eq!(
        Vec::from_iter(later.iter().map(|call| format!("{} {}", call.verb, call.uri))),
        [""; 0]
    );
    site.operator.terminate().await.map(drop)
}

pub async fn without_its_role_the_advice_in_the_log_brings_it_up(site: &mut Site) -> Result<()> {
    site.operator.set(json!({"webhook": {"enabled": true}}));
    site.operator.install().await?;
    kubectl(&["delete", "clusterrolebinding", &name(site)]).await?;
    let account = format!("--as=system:serviceaccount:{}:{}", site.name, site.operator.user);
    let registration = format!("validatingwebhookconfigurations/{}", name(site));
    wait::until("the role to lapse", async || {
        Ok(kubectl(&["get", &registration, &account]).await.is_err())
    })
    .await?;
    site.operator.start().await?;
    follow_advice(
        site.operator
            .output()
            .lines()
            .find(|line| line.contains("may not"))
            .context("no advice")?,
    )
    .await?;
    until_it_denies(site).await?;
    site.operator.terminate().await.map(drop)
}

/// The test stands in for cert-manager, and for the kubelet that mounts its Secret.
pub async fn a_mounted_certificate_is_served_and_followed(site: &mut Site) -> Result<()> {
    let (folder, name) = (scratch("mounted-certificate"), name(site));
    site.operator
        .set(json!({"webhook": {"enabled": true, "certManager": {"enabled": true}}}));
    site.operator
        .flags
        .push(format!("--webhook-cert-dir={}", folder.display()).leak());
    site.operator.install().await?;
    fs::create_dir(&folder)?;
    for is_first in [true, false] {
        let issued = rcgen::generate_simple_self_signed([format!("{name}.{}.svc", site.name)])?;
        fs::write(folder.join("tls.crt"), issued.cert.pem())?;
        fs::write(folder.join("tls.key"), issued.signing_key.serialize_pem())?;
        let mut registration = site.cluster.api.get(REGISTRATION, &name).await?;
        registration["webhooks"][0]["clientConfig"]["caBundle"] = config::base64(issued.cert.pem());
        // Only under the new bundle is a Canary with this label judged at all.
        registration["webhooks"][0]["objectSelector"] = json!({"matchLabels": {"first": is_first.to_string()}});
        site.cluster.api.replace(&registration).await?;
        if is_first {
            site.operator.start().await?;
        }
        let mut test_object = invalid()?;
        test_object["metadata"]["labels"] = json!({"first": is_first.to_string()});
        wait::until("the webhook to deny", async || {
            Ok(site.api.dry_run(&test_object).await.is_err())
        })
        .await?;
    }
    site.operator.terminate().await.map(drop)
}

pub async fn an_outage_refuses_only_new_specs_and_only_under_fail(site: &mut Site) -> Result<()> {
    let canary_of = |policy: &str, outage: &str| format!("{}-{outage}", policy.to_lowercase());
    for (policy, outage) in OUTAGES {
        let mut canary = fixtures::canary(json!({"suspend": true}))?;
        canary["metadata"] = json!({"name": canary_of(policy, outage), "finalizers": ["example.com/a"]});
        site.api.apply(&canary).await?;
    }
    site.operator
        .set(json!({"webhook": {"enabled": true}, "watchLabelSelector": "shard notin (other)"}));
    site.operator.start().await?;
    until_it_denies(site).await?;
    site.operator.terminate().await?;
    let [certificate, key] = identity(site).await?;

    for (policy, outage) in OUTAGES {
        site.operator.set(json!({"webhook": {"failurePolicy": policy}}));
        site.operator.install().await?;
        let stand_in = match outage {
            "503" => Some(Webhook::unavailable(site.operator.webhook_port, &certificate, &key).await?),
            _ => None,
        };
        let is_in_force = async || Ok(site.api.dry_run(&invalid()?).await.is_err() == (policy == "Fail"));
        wait::until("the policy to be in force", is_in_force).await?;
        let asked_before = stand_in.as_ref().map(Webhook::reviews);

        let refused = requests_that_need_the_webhook(site, &canary_of(policy, outage)).await?;
        println!("With the webhook {outage} under {policy}, these were refused: {refused:?}");
        let new_specs = ["create (dry run)", "create", "spec update (dry run)", "spec update"];
        ensure_eq!(refused, if policy == "Fail" { &new_specs[..] } else { &[] });
        if let Some((mut stand_in, before)) = stand_in.zip(asked_before) {
            ensure_eq!(stand_in.reviews() - before, new_specs.len());
            stand_in.stop().await?;
        }
    }
    Ok(())
}

pub async fn an_outage_refuses_only_a_held_stateful_sets_template_and_only_under_fail(site: &mut Site) -> Result<()> {
    let fixture = Fixture::new(TrafficMode::InPlace, json!({})).await?;
    fixture.deploy(site).await?;
    fixture.initialize(site, json!({})).await?;
    site.operator.terminate().await?;
    let mut other = fixture.workload(&App::version("v1"))?;
    other["metadata"]["name"] = "other".into();
    site.api.apply(&other).await?;
    let [certificate, key] = identity(site).await?;

    for (round, (policy, outage)) in OUTAGES.into_iter().enumerate() {
        site.operator
            .set(json!({"webhook": {"statefulSetFailurePolicy": policy}}));
        site.operator.install().await?;
        let stand_in = match outage {
            "503" => Some(Webhook::unavailable(site.operator.webhook_port, &certificate, &key).await?),
            _ => None,
        };
        let test_object = fixture.workload(&App::version("probe"))?;
        wait::until("the policy to be in force", async || {
            Ok(site.api.dry_run(&test_object).await.is_err() == (policy == "Fail"))
        })
        .await?;

        let labels = json!({"metadata": {"labels": {"round": round.to_string()}}});
        let edits = [
            ("scaling", json!({"spec": {"replicas": 3 + round % 2}})),
            ("labelling", labels.clone()),
            ("a template edit", json!({"spec": {"template": labels}})),
        ];
        let mut refused = Vec::new();
        for (name, (what, edit)) in ["other", WEB]
            .into_iter()
            .flat_map(|name| edits.iter().map(move |it| (name, it)))
        {
            match site.api.patch(kind::STATEFUL_SET, name, edit.clone()).await {
                Err(error) if format!("{error:#}").contains("failed calling webhook") => {
                    refused.push(format!("{what} of {name}"))
                }
                other => drop(other?),
            }
        }
        kubectl(&["scale", "statefulset", WEB, "-n", &site.name, "--replicas=4"]).await?;
        println!("With the webhook {outage} under {policy}, these were refused: {refused:?}");
        ensure_eq!(
            refused,
            if policy == "Fail" {
                &["a template edit of web"][..]
            } else {
                &[]
            }
        );

        // Between releases the partition itself holds an edit that gets through.
        let is_observed = |set: &Value| set["status"]["observedGeneration"] == set["metadata"]["generation"];
        let set = site
            .api
            .wait_for(kind::STATEFUL_SET, WEB, "to be observed", is_observed)
            .await?;
        ensure!(
            set["status"]["updateRevision"] != set["status"]["currentRevision"]
                && set["status"]["updatedReplicas"].is_null(),
            "{set}"
        );
        let mut resetting = test_object;
        resetting["spec"]["updateStrategy"] = json!({"rollingUpdate": {"partition": 0}});
        let stored = site.api.dry_run(&resetting).await.ok();
        let partition = stored.and_then(|set| set["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_u64());
        println!("An edit that also resets the partition would leave it at {partition:?}");
        ensure_eq!(partition, (policy == "Ignore").then_some(0));
        if let Some(mut stand_in) = stand_in {
            stand_in.stop().await?;
        }
    }
    Ok(())
}

/// The certificate and the key that serin has made for itself.
async fn identity(site: &Site) -> Result<[Vec<u8>; 2]> {
    let pem = Vec::from_iter(config::entries(&site.api.get(SECRET, &name(site)).await?)?.into_values());
    pem.try_into().ok().context("the Secret does not have two keys")
}

/// Makes every sort of request, and returns the names of those that failed for want of the webhook.
async fn requests_that_need_the_webhook(site: &Site, name: &str) -> Result<Vec<String>> {
    let named = |mut object: Value, name: &str| {
        object["metadata"] = json!({"name": name});
        object
    };
    let (old, new) = (
        named(fixtures::canary(json!({}))?, name),
        named(fixtures::canary(json!({}))?, &format!("{name}-new")),
    );
    let mut workload = fixtures::deployment_named(&format!("other-{name}"), &App::version("v1"))?;
    workload["spec"]["replicas"] = 0.into();
    let spec = json!({"provider": {"type": "prometheus"}, "query": "1"});
    let template = named(
        json!({"apiVersion": kind::CANARY.0, "kind": "MetricTemplate", "spec": spec}),
        name,
    );
    let mut elsewhere = named(fixtures::canary(json!({}))?, &format!("{name}-elsewhere"));
    elsewhere["metadata"]["labels"] = json!({"shard": "other"});
    let patch = |body| vec!["patch", "--type=merge", "-p", body];
    let requests = [
        ("create", &new, vec!["create"]),
        (
            "spec update",
            &old,
            patch(r#"{"spec": {"progressDeadlineSeconds": 7}}"#),
        ),
        (
            "metadata update",
            &old,
            patch(r#"{"metadata": {"labels": {"a": "b"}}}"#),
        ),
        (
            "status update",
            &old,
            [
                patch(r#"{"status": {"phase": "Failed"}}"#),
                vec!["--subresource=status"],
            ]
            .concat(),
        ),
        ("delete", &old, vec!["delete", "--wait=false"]),
        (
            "spec update in a deletion",
            &old,
            patch(r#"{"spec": {"revertOnDeletion": false}}"#),
        ),
        (
            "finalizer removal",
            &old,
            patch(r#"{"metadata": {"finalizers": null}}"#),
        ),
        ("create in another shard", &elsewhere, vec!["create"]),
        ("template create", &template, vec!["create"]),
        ("workload create", &workload, vec!["create"]),
        (
            "workload update",
            &workload,
            patch(r#"{"spec": {"minReadySeconds": 1}}"#),
        ),
        ("workload delete", &workload, vec!["delete", "--wait=false"]),
    ];
    let mut refused = Vec::new();
    for (what, object, args) in requests {
        for (mode, suffix) in [("--dry-run=server", " (dry run)"), ("--dry-run=none", "")] {
            match kubectl_with(site, object, &[&args[..], &[mode]].concat()).await {
                Err(error) if error.to_string().contains("failed calling webhook") => {
                    refused.push(format!("{what}{suffix}"))
                }
                other => drop(other?),
            }
        }
    }
    Ok(refused)
}

pub async fn the_crd_refuses_by_field_with_no_webhook(site: &mut Site) -> Result<()> {
    let knative = json!({"apiVersion": "serving.knative.dev/v1", "kind": "Service"});
    let scaler = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "name": "web"});
    let job = json!({"name": "a", "cronJob": "b"});
    let cookies = json!({"cookieName": "a", "primaryCookieName": "a"});
    for (field, spec) in [
        ("service.port", json!({"service": null})),
        ("service.port", json!({"service": {"port": 65_536}})),
        ("ingressRef", json!({"provider": "nginx"})),
        ("routeRef", json!({"provider": "apisix"})),
        ("provider", json!({"provider": "knative"})),
        ("provider", json!({"targetRef": knative})),
        (
            "autoscalerRef",
            json!({"provider": "knative", "targetRef": knative, "autoscalerRef": scaler}),
        ),
        (
            "existingRoutes",
            json!({"existingRoutes": [{"kind": "HTTPRoute", "name": "a"}]}),
        ),
        (
            "service.delegation",
            json!({"provider": "istio", "service": {"delegation": true, "hosts": ["a"]}}),
        ),
        ("analysis.jobs", json!({"analysis": {"jobs": [job, job]}})),
        (
            "analysis.sessionAffinity.primaryCookieName",
            json!({"analysis": {"sessionAffinity": cookies}}),
        ),
    ] {
        let denial = site.api.dry_run(&fixtures::canary(spec.clone())?).await.err();
        let denial = format!("{:#}", denial.with_context(|| format!("{spec} was admitted"))?);
        ensure!(
            denial.contains(&format!("is invalid: spec.{field}: Invalid value")),
            "{denial}"
        );
    }
    Ok(())
}
