//! Which permissions the operator lacks, and the commands that grant exactly those.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use serin_api::{Kind, crd, items, short_hash};
use serin_runtime::{ApiError, ApiServer, Call, Cluster, Name, Permit, Priority, RateLimiter};
use serin_traffic::Router;
use serin_workload::{is_revision_kind, is_target_kind};

use crate::{admission::Issuer, process::flags::Flags};

const RULES_REVIEW: Kind = Kind::cluster_scoped(
    "authorization.k8s.io",
    "SelfSubjectRulesReview",
    "selfsubjectrulesreviews",
);
const ACCESS_REVIEW: Kind = Kind::cluster_scoped(
    "authorization.k8s.io",
    "SelfSubjectAccessReview",
    "selfsubjectaccessreviews",
);
const IDENTITY_REVIEW: Kind = Kind::cluster_scoped("authentication.k8s.io", "SelfSubjectReview", "selfsubjectreviews");

/// No namespace can have this name, so the rules that hold in it are those that hold everywhere.
const NONEXISTENT_NAMESPACE: &str = "all.namespaces";

const MANAGE: &str = "get list watch create patch delete";
const WATCH_AND_PATCH: &str = "get list watch patch";

/// A kind, a subresource, and verbs.
type ResourceVerbs = (Kind, &'static str, &'static str);

/// What every release needs.
const REQUIRED: [ResourceVerbs; 11] = [
    (crd::CANARY, "", "get list watch patch"),
    (crd::CANARY, "status", "update"),
    (crd::ROLLOUT, "", WATCH_AND_PATCH),
    (crd::ROLLOUT, "status", "update"),
    (crd::FREEZE, "", "list watch"),
    (crd::METRIC_TEMPLATE, "", "get list"),
    (crd::ALERT_PROVIDER, "", "get list"),
    (Kind::DEPLOYMENT, "", MANAGE),
    (Kind::SERVICE, "", MANAGE),
    (Kind::CONTROLLER_REVISION, "", "get list create patch delete"),
    (Kind::EVENT, "", "create"),
];

/// What only some releases need. A Canary that needs another router's kinds says so in its status.
const OPTIONAL: [ResourceVerbs; 11] = [
    (crd::CANARY, "finalizers", "update"),
    (Kind::CONFIG_MAP, "", MANAGE),
    (Kind::SECRET, "", MANAGE),
    (Kind::HPA, "", MANAGE),
    (Kind::JOB, "", "get list watch create delete"),
    (Kind::CRON_JOB, "", "get list watch"),
    (Kind::EVENT, "", "list"),
    (Kind::POD, "", "list delete"),
    (Kind::POD, "eviction", "create"),
    (Kind::DISRUPTION_BUDGET, "", MANAGE),
    (Kind::NETWORK_POLICY, "", MANAGE),
];

#[derive(Clone, Debug, PartialEq, Eq)]
struct Permission {
    /// `None` means all namespaces.
    namespace: Option<String>,
    kind: Kind,
    subresource: &'static str,
    verb: &'static str,
    /// `None` means every object.
    name: Option<String>,
    is_required: bool,
}

/// Fails if a required permission is missing, and warns if another is.
pub(super) async fn check(server: &ApiServer, flags: &Flags, rate_limiter: &RateLimiter) -> Result<(), String> {
    let ask = async |kind: Kind, spec: Value| {
        Permit::waiting(Priority::Underway).acquire(rate_limiter).await;
        let review = serin_api::without_nulls(&json!({"kind": kind.name, "spec": spec}));
        server
            .call(Call::Create(Name::new("", "").at(kind), review))
            .await
            .map(|mut reply| reply["status"].take())
    };
    let missing = match missing(
        needed_permissions(flags, server.has_remote_mesh, server.own_namespace()),
        &ask,
    )
    .await
    {
        Ok(missing) if missing.is_empty() => return Ok(()),
        Ok(missing) => missing,
        Err(api_error) => {
            tracing::warn!("serin's permissions were not checked: {api_error}");
            return Ok(());
        }
    };
    let identity = ask(IDENTITY_REVIEW, Value::Null).await.unwrap_or_default();
    let message = describe(identity["userInfo"]["username"].as_str().unwrap_or("USER"), &missing);
    if missing.iter().any(|permission| permission.is_required) {
        return Err(message);
    }
    tracing::warn!("some features will not work: {message}");
    Ok(())
}

/// What each kind of workload needs, beyond what every release does.
fn for_workloads() -> impl Iterator<Item = ResourceVerbs> {
    let rows = serin_workload::with_pod_template().flat_map(|kind| {
        let properties = serin_workload::of(kind).properties();
        let verbs = if properties.is_copied() {
            MANAGE
        } else {
            WATCH_AND_PATCH
        };
        let history = properties.rollout_history.map(|kind| (kind, "", "list"));
        history.into_iter().chain([(kind.object_kind(), "", verbs)])
    });
    rows.filter(|(kind, ..)| REQUIRED.iter().all(|(required, ..)| required != kind))
}

fn needed_permissions(flags: &Flags, has_remote_mesh: bool, own_namespace: &str) -> Vec<Permission> {
    let scope = flags.scope();
    let routers = Router::kinds_of(flags.provider())
        .iter()
        .filter(|kind| !(kind.in_mesh && has_remote_mesh));
    // A router that is part of a workload has no objects for serin to make.
    let routers = routers
        .filter(|kind| !is_target_kind(**kind) && !is_revision_kind(**kind))
        .map(|kind| (*kind, "", MANAGE));
    let optional = OPTIONAL.into_iter().chain(for_workloads()).chain(routers);
    let rows = REQUIRED
        .map(|row| (row, true))
        .into_iter()
        .chain(optional.map(|row| (row, false)));
    let per_namespace = rows.flat_map(|(row, is_required)| {
        scope.watch_keys(row.0).map(move |watch_key| {
            let namespace = if row.0.namespaced { watch_key.namespace } else { None };
            (namespace, row, is_required)
        })
    });
    let lease = flags.lease().map(|lease| {
        (
            Some(lease.namespace.into()),
            (Kind::LEASE, "", "get create patch"),
            true,
        )
    });
    let mut needed = Vec::new();
    let mut add =
        |namespace: Option<String>, (kind, subresource, verbs): ResourceVerbs, name: Option<String>, is_required| {
            let permission = |verb| Permission {
                namespace: namespace.clone(),
                kind,
                subresource,
                verb,
                name: name.clone(),
                is_required,
            };
            needed.extend(verbs.split(' ').map(permission));
        };
    per_namespace
        .chain(lease)
        .for_each(|(namespace, row, is_required)| add(namespace, row, None, is_required));
    if scope.namespaces.is_empty() {
        for kind in [Kind::CRD, Kind::NAMESPACE] {
            add(None, (kind, "", "list watch"), None, false);
        }
    }
    if let Some((_, Issuer::Own(name))) = flags.webhook.settings() {
        for registration in [Kind::VALIDATING_WEBHOOKS, Kind::MUTATING_WEBHOOKS] {
            add(None, (registration, "", WATCH_AND_PATCH), Some(name.clone()), false);
        }
        add(
            Some(own_namespace.to_owned()),
            (Kind::SECRET, "", WATCH_AND_PATCH),
            Some(name),
            false,
        );
    }
    needed
}

/// Those of `needed` that are not granted. A SelfSubjectRulesReview lists a namespace's rules in one call, but leaves
/// out what a cloud's authorizer grants. So each permission that no rule grants gets a SelfSubjectAccessReview.
async fn missing(
    needed: Vec<Permission>,
    ask: &impl AsyncFn(Kind, Value) -> Result<Value, ApiError>,
) -> Result<Vec<Permission>, ApiError> {
    let (mut rules, mut missing) = (BTreeMap::new(), Vec::new());
    for namespace in BTreeSet::from_iter(needed.iter().map(|permission| &permission.namespace)) {
        let spec = json!({"namespace": namespace.as_deref().unwrap_or(NONEXISTENT_NAMESPACE)});
        rules.insert(namespace, ask(RULES_REVIEW, spec).await?["resourceRules"].take());
    }
    for permission in &needed {
        if rules
            .get(&permission.namespace)
            .into_iter()
            .flat_map(items)
            .any(|rule| permission.is_met_by(rule))
        {
            continue;
        }
        let Permission {
            namespace,
            kind: Kind { group, plural, .. },
            subresource,
            verb,
            name,
            ..
        } = permission;
        let attributes = json!({"namespace": namespace, "group": group, "resource": plural, "subresource": subresource, "verb": verb, "name": name});
        if ask(ACCESS_REVIEW, json!({"resourceAttributes": attributes})).await?["allowed"] != true {
            missing.push(permission.clone());
        }
    }
    Ok(missing)
}

impl Permission {
    fn is_met_by(&self, rule: &Value) -> bool {
        let allows = |list: &str, word: &str| items(&rule[list]).any(|item| item == word || item == "*");
        // A role may well name the one Lease.
        let is_named = self.kind == Kind::LEASE || self.name.as_ref().is_some_and(|it| allows("resourceNames", it));
        allows("apiGroups", self.kind.group)
            && allows("resources", &self.with_subresource(self.kind.plural))
            && allows("verbs", self.verb)
            && (items(&rule["resourceNames"]).count() == 0 || is_named)
    }

    fn with_subresource(&self, resource: &str) -> String {
        if self.subresource.is_empty() {
            resource.to_owned()
        } else {
            format!("{resource}/{}", self.subresource)
        }
    }
}

fn describe(user: &str, missing: &[Permission]) -> String {
    let mut verbs = BTreeMap::<_, BTreeSet<_>>::new();
    for permission in missing {
        // kubectl refuses a kind that is not served, so a router's come last.
        let place = (permission.kind.in_mesh, &permission.namespace, &permission.name);
        verbs
            .entry((place, permission.with_subresource(&permission.kind.resource())))
            .or_default()
            .insert(permission.verb);
    }
    // `kubectl create role` grants each of its verbs on each of its resources.
    let mut roles = BTreeMap::<_, Vec<_>>::new();
    for ((place, resource), verbs) in verbs {
        roles
            .entry((place, Vec::from_iter(verbs).join(",")))
            .or_default()
            .push(resource);
    }
    let quoted = format!("'{}'", user.replace('\'', r"'\''"));
    let (mut not_granted, mut commands) = (Vec::new(), Vec::new());
    for (((_, namespace, object), verbs), resources) in roles {
        let (role, place, within) = match namespace {
            Some(namespace) => ("role", format!("in namespace {namespace}"), format!(" -n {namespace}")),
            None => ("clusterrole", "cluster-wide".to_owned(), String::new()),
        };
        let resources = resources.join(",");
        let [named, only] =
            [" ", " --resource-name="].map(|lead| object.iter().map(|it| format!("{lead}{it}")).collect::<String>());
        let name = format!("serin-{}", short_hash(&format!("{user} {verbs} {resources}{named}")));
        not_granted.push(format!("{verbs} {resources}{named} {place}"));
        commands.push(format!(
            "kubectl create {role} {name}{within} --verb={verbs} --resource={resources}{only}"
        ));
        commands.push(format!(
            "kubectl create {role}binding {name}{within} --{role}={name} --user={quoted}"
        ));
    }
    format!(
        "{user} may not {}; apply this version's role, or run `{}`",
        not_granted.join(", nor "),
        commands.join(" && ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_what_no_rule_and_no_other_authorizer_grants_is_missing() {
        let flags = Flags::read(
            "serin -namespace=shop -enable-leader-election"
                .split(' ')
                .map(Into::into),
            |_| None,
        );
        let rules = json!([
            {"apiGroups": ["", "flagger.app", "autoscaling", "policy"], "resources": ["*"], "verbs": ["*"]},
            {"apiGroups": ["apps"], "resources": ["deployments", "daemonsets", "replicasets", "statefulsets"], "verbs": ["*"]},
            {"apiGroups": ["apps"], "resources": ["controllerrevisions"], "verbs": ["get", "list", "create"]},
            {"apiGroups": ["apps"], "resources": ["controllerrevisions"], "verbs": ["*"], "resourceNames": ["one"]},
        ]);
        let ask = async |_, spec: Value| {
            Ok(json!({"resourceRules": rules, "allowed": spec["resourceAttributes"]["group"] != "apps"}))
        };
        let missing = missing(needed_permissions(&flags.unwrap(), false, "system"), &ask)
            .await
            .unwrap();
        let message = describe("o'neil", &missing);
        assert!(
            message.starts_with("o'neil may not delete,patch controllerrevisions.apps in namespace shop; "),
            "{message}"
        );
        assert!(
            message.ends_with(r"--user='o'\''neil'`") && missing.iter().all(|permission| permission.is_required),
            "{message}"
        );
    }
}
