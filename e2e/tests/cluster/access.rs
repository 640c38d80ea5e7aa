//! The chart's admission policies, as they apply to users with few permissions.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Api, kind},
    chart::RenderedChart,
    cluster::kubectl,
    fixtures::{self, WEB},
    sandbox::scratch,
    wait,
};

use crate::runner::ensure_eq;

const MOST_REFERENCES: usize = 24;
const OTHER: &str = "kube-public";
const SECRET_DENIED: &str = "needs the right to get that Secret";

/// Someone who may write Flagger's kinds at a site, and read only what they are granted.
struct Author<'a> {
    site: &'a Site,
    name: String,
}

impl<'a> Author<'a> {
    async fn new(site: &'a Site) -> Result<Self> {
        let author = Self {
            site,
            name: format!("author-{}", site.name),
        };
        author
            .grant(
                &site.api,
                "writes",
                json!({"apiGroups": ["flagger.app"], "resources": ["*"], "verbs": ["*"]}),
            )
            .await?;
        Ok(author)
    }

    async fn grant(&self, api: &Api, role: &str, rule: Value) -> Result<()> {
        let (group, name) = ("rbac.authorization.k8s.io", format!("{}-{role}", self.name));
        let object = |kind, mut body: Value| {
            fixtures::merge(
                &mut body,
                json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": name}}),
            );
            body
        };
        api.apply(&object("Role", json!({"rules": [rule]}))).await?;
        let role = json!({"apiGroup": group, "kind": "Role", "name": name});
        let binding = json!({"roleRef": role, "subjects": [{"kind": "User", "name": self.name}]});
        api.apply(&object("RoleBinding", binding)).await.map(drop)
    }

    /// Why the server would deny this command, or "" if it would not.
    async fn denial_of(&self, command: &[&str]) -> String {
        let options = ["--as", &self.name, "-n", &self.site.name, "--dry-run=server"];
        kubectl(&[command, &options].concat())
            .await
            .err()
            .map(|error| format!("{error:#}"))
            .unwrap_or_default()
    }

    async fn denial_of_create(&self, object: &Value) -> Result<String> {
        let file = scratch(&format!("{}.json", self.name));
        fs::write(&file, object.to_string())?;
        Ok(self.denial_of(&["create", "-f", &file.to_string_lossy()]).await)
    }

    async fn denial_of_patch(&self, kind: &str, patch: &Value) -> String {
        self.denial_of(&["patch", kind, WEB, "--type=merge", "-p", &patch.to_string()])
            .await
    }

    /// Roles and policies take a moment to come into force.
    async fn wait_until_admitted(&self, object: &Value) -> Result<()> {
        wait::until("it to be admitted", async || {
            Ok(self.denial_of_create(object).await?.is_empty())
        })
        .await
    }

    async fn wait_until_denied(&self, object: &Value, words: &str) -> Result<()> {
        wait::until(words, async || Ok(self.denial_of_create(object).await?.contains(words))).await
    }
}

async fn install_policies(site: &mut Site) -> Result<()> {
    site.operator.set(json!({"accessPolicy": {"enabled": true}}));
    site.operator.install().await.map(drop)
}

fn named(name: &str, mut object: Value) -> Value {
    object["metadata"] = json!({"name": name});
    object
}

pub async fn only_a_secrets_reader_decides_where_it_is_sent(site: &mut Site) -> Result<()> {
    let object = |kind, spec| named(WEB, json!({"apiVersion": kind::CANARY.0, "kind": kind, "spec": spec}));
    let provider =
        |secret| json!({"type": "prometheus", "address": "http://metrics.invalid", "secretRef": {"name": secret}});
    let template = |secret| object("MetricTemplate", json!({"provider": provider(secret), "query": "up"}));
    let alerts = |secret| object("AlertProvider", json!({"type": "slack", "secretRef": {"name": secret}}));
    site.api.apply(&template("theirs")).await?;
    site.api.apply(&alerts("theirs")).await?;
    install_policies(site).await?;
    let author = Author::new(site).await?;
    let own = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["own"], "verbs": ["get"]});
    author.grant(&site.api, "reads", own).await?;
    for (theirs, own) in [(template("theirs"), template("own")), (alerts("theirs"), alerts("own"))] {
        author.wait_until_denied(&named("new", theirs), SECRET_DENIED).await?;
        author.wait_until_admitted(&named("new", own)).await?;
    }

    let of_provider = |fields| ("metrictemplate", json!({"spec": {"provider": fields}}));
    for (kind, patch) in [
        of_provider(json!({"address": "http://elsewhere.invalid"})),
        of_provider(json!({"address": null})),
        of_provider(json!({"type": "datadog"})),
        of_provider(json!({"insecureSkipVerify": true})),
        of_provider(json!({"headers": {"Host": ["elsewhere.invalid"]}})),
        of_provider(json!({"secretRef": {"name": "another"}})),
        ("alertprovider", json!({"spec": {"proxy": "http://elsewhere.invalid"}})),
    ] {
        let denial = author.denial_of_patch(kind, &patch).await;
        ensure!(denial.contains(SECRET_DENIED), "{patch}: {denial}");
    }
    for (kind, patch) in [
        of_provider(json!({"address": "http://elsewhere.invalid", "secretRef": null})),
        (
            "metrictemplate",
            json!({"metadata": {"labels": {"team": "shop"}}, "spec": {"query": "down"}}),
        ),
        (
            "alertprovider",
            json!({"metadata": {"finalizers": ["example.com/keep"]}, "spec": {"channel": "news"}}),
        ),
    ] {
        ensure_eq!(author.denial_of_patch(kind, &patch).await, "");
    }
    Ok(())
}

fn metrics(names: impl IntoIterator<Item = impl ToString>) -> Value {
    let metric =
        |name: String| json!({"name": name, "threshold": 1, "templateRef": {"name": name, "namespace": OTHER}});
    Value::from_iter(names.into_iter().map(|name| metric(name.to_string())))
}

pub async fn only_its_reader_refers_to_an_object_in_another_namespace(site: &mut Site) -> Result<()> {
    let canary = |analysis| fixtures::canary(json!({"analysis": analysis})).map(|it| named("new", it));
    site.api
        .apply(&named(WEB, canary(json!({"metrics": metrics(["theirs"])}))?))
        .await?;
    install_policies(site).await?;
    let author = Author::new(site).await?;
    let shared = Vec::from_iter((0..=MOST_REFERENCES).map(|number| format!("shared-{number}")));
    let rule = json!({"apiGroups": ["flagger.app"], "resources": ["metrictemplates"], "resourceNames": shared, "verbs": ["get"]});
    author.grant(&site.api.within(OTHER), "reads", rule).await?;

    let denied = |resource: &str| format!("needs the right to get {resource}/{OTHER}/theirs");
    let (template, theirs) = (
        denied("flagger.app/metrictemplates"),
        json!({"name": "theirs", "namespace": OTHER}),
    );
    author
        .wait_until_denied(&canary(json!({"metrics": metrics(["theirs"])}))?, &template)
        .await?;
    author
        .wait_until_admitted(&canary(json!({"metrics": metrics(&shared[1..])}))?)
        .await?;
    let last = metrics(shared[2..].iter().map(String::as_str).chain(["theirs"]));
    author
        .wait_until_denied(&canary(json!({"metrics": last}))?, &template)
        .await?;
    let too_many = canary(json!({"metrics": metrics(&shared)}))?;
    author
        .wait_until_denied(&too_many, &format!("at most {MOST_REFERENCES} references"))
        .await?;
    site.api.dry_run(&too_many).await?;

    let mut with_variables = metrics(["theirs"]);
    with_variables[0]["templateVariables"] = json!({"team": "other"});
    let alerts = json!([{"name": "chat", "providerRef": theirs}]);
    let upstream = json!({"apiVersion": "gloo.solo.io/v1", "kind": "Upstream", "name": "theirs", "namespace": OTHER});
    for (spec, words) in [
        (json!({"analysis": {"metrics": with_variables}}), template),
        (
            json!({"analysis": {"alerts": alerts}}),
            denied("flagger.app/alertproviders"),
        ),
        (
            json!({"analysis": null, "canaryAnalysis": {"interval": "1m", "iterations": 1, "alerts": alerts}}),
            denied("flagger.app/alertproviders"),
        ),
        (json!({"upstreamRef": upstream}), denied("gloo.solo.io/upstreams")),
    ] {
        let denial = author.denial_of_patch("canary", &json!({"spec": spec})).await;
        ensure!(denial.contains(&words), "{spec}: {denial}");
    }
    let in_own_namespace = json!([{"name": "a", "providerRef": {"name": "a"}}, {"name": "b", "providerRef": {"name": "b", "namespace": site.name}}]);
    for patch in [
        json!({"metadata": {"labels": {"team": "shop"}, "finalizers": ["example.com/keep"]}, "spec": {"suspend": true}}),
        json!({"spec": {"analysis": {"metrics": metrics(["shared-0", "theirs"]), "alerts": in_own_namespace}}}),
    ] {
        ensure_eq!(author.denial_of_patch("canary", &patch).await, "");
    }
    Ok(())
}

pub async fn the_policies_are_left_out_only_for_an_installer_with_no_cluster_rights(site: &mut Site) -> Result<()> {
    for (values, expected) in [
        (json!({"crd": {"skip": true}}), 2),
        (json!({"namespace": "shop"}), 2),
        (json!({"namespace": "shop", "accessPolicy": null}), 2),
        (json!({"namespace": "shop", "crd": {"skip": true}}), 0),
        (json!({"accessPolicy": {"enabled": false}}), 0),
    ] {
        let rendered = RenderedChart::new("serin", &site.name, &values).await?;
        let policies = rendered
            .all("ValidatingAdmissionPolicy")
            .filter(|it| it.to_string().contains("authorizer"));
        ensure!(
            policies.count() == expected,
            "{values} does not give {expected} policies"
        );
    }
    Ok(())
}
