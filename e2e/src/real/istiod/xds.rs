//! Reading Envoy's configuration.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::api::{items, text};

/// A proxy's listeners, routes, clusters and endpoints.
pub struct Xds(pub(super) Value);

/// An HTTP route, or a TCP proxy.
#[derive(Debug)]
pub struct Route {
    /// As Envoy would get it.
    pub json: Value,
    /// The clusters that it leads to, each with its weight.
    pub clusters: Vec<(String, u64)>,
}

impl Route {
    fn of(json: &Value, action: &Value) -> Self {
        let weighted = items(&action["weightedClusters"]["clusters"]).iter();
        let weighted = weighted.map(|it| (text(&it["name"]).to_owned(), it["weight"].as_u64().unwrap_or(0)));
        let lone = action["cluster"].as_str().map(|name| (name.to_owned(), 100));
        Self {
            json: json.clone(),
            clusters: lone.into_iter().chain(weighted).collect(),
        }
    }
}

impl Xds {
    /// The resource of a `kind` such as `Cluster`, by its name.
    pub fn resource(&self, kind: &str, name: &str) -> Result<&Value> {
        let is_it = |it: &&Value| {
            text(&it["@type"]).ends_with(&format!(".{kind}")) && (it["name"] == name || it["clusterName"] == name)
        };
        items(&self.0["configs"])
            .iter()
            .find(is_it)
            .with_context(|| format!("there is no {kind} {name}"))
    }

    /// The routes for `host` in the table `name`, which may be inside a listener.
    pub fn routes(&self, name: &str, host: &str) -> Result<Vec<Route>> {
        let tables = within(&self.0, &|it| it["name"] == name && it["virtualHosts"].is_array());
        let mut hosts = tables.into_iter().flat_map(|table| items(&table["virtualHosts"]));
        let found = hosts.find(|it| {
            items(&it["domains"])
                .iter()
                .any(|domain| domain == host || domain == "*")
        });
        let routes = items(&found.with_context(|| format!("{name} has no host {host}"))?["routes"]);
        Ok(routes.iter().map(|route| Route::of(route, &route["route"])).collect())
    }

    /// The TCP proxies of the listener `name`.
    pub fn tcp_routes(&self, name: &str) -> Result<Vec<Route>> {
        Ok(self
            .filters(name, "TcpProxy")?
            .into_iter()
            .map(|proxy| Route::of(proxy, proxy))
            .collect())
    }

    /// The settings of the filters of a `kind` such as `RBAC`, in the listener `name`.
    pub fn filters(&self, name: &str, kind: &str) -> Result<Vec<&Value>> {
        Ok(within(self.resource("Listener", name)?, &|it| {
            text(&it["@type"]).ends_with(&format!(".{kind}"))
        }))
    }
}

fn within<'a>(value: &'a Value, is_wanted: &dyn Fn(&Value) -> bool) -> Vec<&'a Value> {
    match value {
        Value::Object(_) if is_wanted(value) => vec![value],
        Value::Object(fields) => fields.values().flat_map(|field| within(field, is_wanted)).collect(),
        Value::Array(list) => list.iter().flat_map(|item| within(item, is_wanted)).collect(),
        _ => Vec::new(),
    }
}
