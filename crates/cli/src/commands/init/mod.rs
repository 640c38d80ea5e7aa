//! `init`: a Canary for a Deployment as it runs today.

mod router;

use std::time::Duration;

use serde_json::{Value, json};
use serin_api::{
    Kind, KubeSelector, SelectorExt, WorkloadKind, apply_patch, crd, items, label_map, resources::Provider,
    without_nulls,
};
use serin_workload::{SELECTOR_LABELS, Settings, View};

use crate::{
    canary,
    cluster::{Cluster, name_of},
    error::{Error, Result},
    output::{self, Format, Level, Page, print_message},
};

pub async fn run(cluster: &Cluster, name: &str, provider: Option<Provider>, format: Option<Format>) -> Result<()> {
    let deployment = cluster.named(Kind::DEPLOYMENT, name).await?;
    let name = name_of(&deployment);
    let settings = Settings {
        selector_labels: SELECTOR_LABELS.split(',').map(Into::into).collect(),
        ..Settings::default()
    };
    let view = View::of(WorkloadKind::Deployment, &deployment, &settings);
    let targets_it =
        |reference: &Value| reference["name"] == name && reference["kind"].as_str().is_none_or(|it| it == "Deployment");
    let existing = list_if_available(cluster, crd::CANARY)
        .await?
        .into_iter()
        .find(|it| targets_it(&it["spec"]["targetRef"]));
    if let Some(canary) = existing
        .as_ref()
        .map(name_of)
        .or(view.claim.as_ref().map(|claim| claim.name()))
    {
        return Err(Error::Failed(format!(
            "Deployment {name} already belongs to Canary {canary}"
        )));
    }
    if !settings
        .selector_labels
        .iter()
        .any(|key| view.selects.contains_key(key))
    {
        print_message(
            Level::Warning,
            format_args!("it selects on none of {SELECTOR_LABELS}: add its label to the operator's --selector-labels"),
        );
    }

    let mut spec = json!({
        "targetRef": reference(Kind::DEPLOYMENT, name),
        "revertOnDeletion": true,
        "analysis": {"interval": "1m", "threshold": 3, "stepWeights": [10, 25, 50]},
    });
    // KEDA makes an autoscaler of its own, so it is looked for first.
    for kind in [Kind::SCALED_OBJECT, Kind::HPA] {
        if let Some(scaler) = list_if_available(cluster, kind)
            .await?
            .iter()
            .find(|it| targets_it(&it["spec"]["scaleTargetRef"]))
        {
            spec["autoscalerRef"] = reference(kind, name_of(scaler));
            break;
        }
    }
    match service(&deployment, &view, &cluster.list(Kind::SERVICE, "").await?) {
        Some(service) => {
            let main = service["name"].as_str().unwrap_or(name).to_owned();
            apply_patch(
                &mut spec,
                json!({"service": service, "analysis": {"metrics": [
                    {"name": "request-success-rate", "interval": "1m", "thresholdRange": {"min": 99}, "compare": {}},
                    {"name": "request-duration", "interval": "1m", "thresholdRange": {"max": 500}, "compare": {}},
                ]}}),
            );
            let routing = router::choose(cluster, &deployment, &main, provider).await?;
            apply_patch(&mut spec, routing.fields);
            print_message(Level::Note, routing.note);
        }
        None => {
            apply_patch(&mut spec, json!({"analysis": {"split": "pods"}}));
            print_message(
                Level::Note,
                "it has no port, so it is released as a worker; add metrics or Jobs to judge it by",
            );
        }
    }

    let spec = without_nulls(&spec);
    let plan = canary::plan(&spec, Provider::Kubernetes, Duration::ZERO);
    let plan = plan.map_err(|error| Error::Failed(format!("no sound Canary can be made: {error}")))?;
    plan.warnings
        .iter()
        .for_each(|warning| print_message(Level::Warning, warning));
    let metadata = json!({"name": name, "namespace": deployment["metadata"]["namespace"]});
    let canary =
        json!({"apiVersion": crd::CANARY.api_version(), "kind": crd::CANARY.name, "metadata": metadata, "spec": spec});
    output::show(format.or(Some(Format::Yaml)), &canary, |_| Page::default())
}

fn reference(kind: Kind, name: &str) -> Value {
    json!({"apiVersion": kind.api_version(), "kind": kind.name, "name": name})
}

/// The objects of a kind that the cluster may not have, or the user may not see.
async fn list_if_available(cluster: &Cluster, kind: Kind) -> Result<Vec<Value>> {
    match cluster.list(kind, "").await {
        Err(Error::Forbidden(_)) => print_message(
            Level::Warning,
            format_args!("you may not list {}, so none was considered", kind.resource()),
        ),
        Err(Error::Missing(_)) => {}
        objects => return objects,
    }
    Ok(Vec::new())
}

/// `spec.service`, from the Service that selects the pods, or else from their first port.
fn service(deployment: &Value, view: &View, services: &[Value]) -> Option<Value> {
    let labels = label_map(&deployment["spec"]["template"]["metadata"]["labels"]);
    let selects = |service: &&Value| {
        let selector = KubeSelector::from_iter(label_map(&service["spec"]["selector"]));
        // A Service with no selector has no pods.
        !selector.selects_all() && selector.matches(&labels)
    };
    let has_same_name = |service: &&Value| name_of(service) == name_of(deployment);
    let Some(service) = services.iter().filter(selects).max_by_key(has_same_name) else {
        let port = view.ports.first()?;
        return Some(json!({"port": port.number, "portDiscovery": (view.ports.len() > 1).then_some(true)}));
    };
    let mut ports = items(&service["spec"]["ports"]);
    let port = ports.next()?;
    Some(json!({
        "name": (!has_same_name(&service)).then(|| name_of(service)),
        "port": port["port"],
        "portName": port["name"],
        "targetPort": port["targetPort"],
        "appProtocol": port["appProtocol"],
        "headless": (service["spec"]["clusterIP"] == "None").then_some(true),
        "portDiscovery": ports.next().map(|_| true),
    }))
}
