//! The objects of `config/samples`, and the variations that tests make of them.

use anyhow::{Context, Result};
use serde_json::{Value, json};

/// The name of the sample's Deployment, Service, route and Canary.
pub const WEB: &str = "web";
/// The name of its primary.
pub const PRIMARY: &str = "web-primary";
/// The name of the sample Rollout.
pub const SHOP: &str = "shop";

const CANARY: &str = include_str!("../../config/samples/canary.yaml");
const DEPLOYMENT: &str = include_str!("../../config/samples/deployment.yaml");
const INGRESS_ROUTE: &str = include_str!("../../config/samples/ingressroute.yaml");
const ROLLOUT: &str = include_str!("../../config/samples/rollout.yaml");
const SERVICE: &str = include_str!("../../config/samples/service.yaml");
const STATEFUL_SET: &str = include_str!("../../config/samples/pods/statefulset.yaml");

/// How a Deployment replaces its pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    /// A few at a time. The pods sleep before they stop, as they must.
    #[default]
    RollingUpdate,
    /// All at once. The pods stop at once too, so only the operator's drain protects requests.
    Recreate,
}

/// A version of the demo app.
#[derive(Clone, Debug)]
pub struct App {
    image: String,
    env: Vec<Value>,
    env_from: Vec<Value>,
    volumes: Vec<Value>,
}

impl App {
    /// A healthy version.
    pub fn version(version: &str) -> Self {
        Self {
            image: format!("demo:{version}"),
            env: Vec::new(),
            env_from: Vec::new(),
            volumes: Vec::new(),
        }
    }

    /// A version whose image cannot be pulled.
    pub fn unpullable() -> Self {
        Self {
            image: "no-such-image:v2".into(),
            ..Self::version("v2")
        }
    }

    /// Answers this percentage of requests with 500.
    pub fn errors(self, percent: u8) -> Self {
        self.env("ERROR_PERCENT", percent)
    }

    /// Takes this long to answer.
    pub fn latency_ms(self, latency: u32) -> Self {
        self.env("LATENCY_MS", latency)
    }

    /// Fails every request while a pod gets more than so many a second.
    pub fn capacity(self, requests: u32) -> Self {
        self.env("CAPACITY", requests)
    }

    /// Speaks gRPC, and ends every call with this status.
    pub fn grpc(self, status: u8) -> Self {
        self.env("GRPC_STATUS", status)
    }

    /// Takes this long to become ready.
    pub fn startup_ms(self, startup: u32) -> Self {
        self.env("STARTUP_MS", startup)
    }

    /// Is OOMKilled whenever it starts.
    pub fn out_of_memory(self) -> Self {
        self.env("OUT_OF_MEMORY", 1)
    }

    /// Mounts a ConfigMap.
    pub fn config_map(mut self, name: &str) -> Self {
        self.volumes.push(json!({"name": name, "configMap": {"name": name}}));
        self
    }

    /// Takes its environment from a ConfigMap, if there is one.
    pub fn optional_config_map(mut self, name: &str) -> Self {
        self.env_from
            .push(json!({"configMapRef": {"name": name, "optional": true}}));
        self
    }

    /// Takes one variable from a Secret.
    pub fn secret(mut self, name: &str, key: &str) -> Self {
        self.env
            .push(json!({"name": key, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}));
        self
    }

    /// Sets any variable.
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push(json!({"name": name, "value": value.to_string()}));
        self
    }
}

/// The sample Deployment, running `app`.
pub fn deployment(app: &App, strategy: Strategy) -> Result<Value> {
    let mut deployment: Value = serde_saphyr::from_str(DEPLOYMENT)?;
    deployment["spec"]["strategy"] = json!({"type": format!("{strategy:?}")});
    deployment["spec"]["template"]["spec"]["volumes"] = json!(app.volumes);
    let container = &mut deployment["spec"]["template"]["spec"]["containers"][0];
    merge(
        container,
        json!({"image": app.image, "env": app.env, "envFrom": app.env_from}),
    );
    if strategy == Strategy::Recreate {
        merge(container, json!({"lifecycle": null}));
    }
    Ok(deployment)
}

/// The same under another name, which is also its pods' label.
pub fn deployment_named(name: &str, app: &App) -> Result<Value> {
    let mut deployment = deployment(app, Strategy::RollingUpdate)?;
    let labels = json!({"app": name});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    merge(&mut deployment, json!({"metadata": {"name": name}, "spec": spec}));
    Ok(deployment)
}

/// The sample StatefulSet, running `app`, and its Canary.
pub fn stateful_set(app: &App) -> Result<[Value; 2]> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(STATEFUL_SET)?;
    let [mut set, canary] = objects.try_into().ok().context("the sample is not two objects")?;
    merge(
        &mut set["spec"]["template"]["spec"]["containers"][0],
        json!({"image": app.image, "env": app.env}),
    );
    Ok([set, canary])
}

/// The sample Service.
pub fn service() -> Result<Value> {
    Ok(serde_saphyr::from_str(SERVICE)?)
}

/// The sample Canary with a shorter interval, and with `spec` merged into its own.
pub fn canary(spec: Value) -> Result<Value> {
    let mut canary: Value = serde_saphyr::from_str(CANARY)?;
    canary["spec"]["analysis"]["interval"] = "2s".into();
    for metric in canary["spec"]["analysis"]["metrics"]
        .as_array_mut()
        .into_iter()
        .flatten()
    {
        merge(metric, json!({"minRequests": 10, "compare": null}));
    }
    merge(&mut canary["spec"], spec);
    Ok(canary)
}

/// The shortest analysis, with `spec` merged in: one second at 50%, judged by hooks alone.
pub fn one_step(spec: Value) -> Result<Value> {
    let analysis = json!({"interval": "1s", "stepWeight": 50, "maxWeight": 50, "threshold": 1, "metrics": null});
    let mut canary = canary(json!({"analysis": analysis}))?;
    merge(&mut canary["spec"], spec);
    Ok(canary)
}

/// The sample Rollout, of `api` and then `web`, with a shorter `settle` and with `spec` merged into its own.
pub fn rollout(spec: Value) -> Result<Value> {
    let mut rollout: Value = serde_saphyr::from_str(ROLLOUT)?;
    rollout["spec"]["settle"] = "2s".into();
    merge(&mut rollout["spec"], spec);
    Ok(rollout)
}

/// An IngressRoute called `name`, from `host` to `backend`.
pub fn ingress_route(name: &str, host: &str, backend: Value) -> Result<Value> {
    let mut route: Value = serde_saphyr::from_str(INGRESS_ROUTE)?;
    route["metadata"]["name"] = name.into();
    let rule = json!({"match": format!("Host(`{host}`)"), "services": [backend]});
    merge(&mut route["spec"]["routes"][0], rule);
    Ok(route)
}

/// Applies a JSON merge patch: `null` removes a field, and lists are replaced whole.
pub fn merge(target: &mut Value, patch: Value) {
    json_patch::merge(target, &patch);
}
