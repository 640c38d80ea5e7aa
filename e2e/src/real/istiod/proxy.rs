//! A connection to istiod in a proxy's name. It only subscribes: istiod's debug page then gives that proxy's xDS as JSON.

use std::{
    net::Ipv4Addr,
    sync::atomic::{AtomicU8, Ordering},
};

use anyhow::{Context, Result};
use axum::{body::Bytes, http::Request};
use serde_json::{Value, json};
use tokio::{net::TcpStream, task::JoinSet};

use super::{GATEWAY_PORT, Istiod, ROOT, Xds};
use crate::{api::text, cluster::fetch, wait};

const ADS: &str = "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";

/// One proxy's xDS subscription, which ends when dropped.
pub struct Proxy {
    id: String,
    url: String,
    http: reqwest::Client,
    requests: h2::SendStream<Bytes>,
    _tasks: JoinSet<Result<()>>,
}

impl Istiod {
    /// The sidecar of a caller with `labels`, which has the routes of `ports`.
    pub async fn sidecar(&self, namespace: &str, labels: Value, ports: &[u16]) -> Result<Proxy> {
        let pod = made_up_pod(namespace, labels);
        self.connect("sidecar", &pod, &Vec::from_iter(ports.iter().map(u16::to_string)))
            .await
    }

    /// A proxy of the Gateway that the samples name.
    pub async fn gateway(&self) -> Result<Proxy> {
        let pod = made_up_pod(ROOT, json!({"istio": "ingressgateway"}));
        self.connect("router", &pod, &[format!("http.{GATEWAY_PORT}")]).await
    }

    /// The proxy of `pod`, whose `role` is `sidecar`, `router` or `waypoint`, with the route tables of these names.
    pub async fn connect(&self, role: &str, pod: &Value, routes: &[String]) -> Result<Proxy> {
        let (name, namespace) = (text(&pod["metadata"]["name"]), text(&pod["metadata"]["namespace"]));
        let id = format!("{name}.{namespace}");
        let node_id = format!(
            "{role}~{}~{id}~{namespace}.svc.cluster.local",
            text(&pod["status"]["podIP"])
        );
        let metadata = json!({"NAMESPACE": namespace, "CLUSTER_ID": "Kubernetes", "LABELS": pod["metadata"]["labels"]});
        let node = [field(1, node_id), field(3, structure(&metadata))].concat();

        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.xds_port)).await?;
        let (client, connection) = h2::client::handshake(socket).await?;
        let mut tasks = JoinSet::new();
        tasks.spawn(async move { Ok(connection.await?) });
        let call = Request::post(format!("http://127.0.0.1:{}{ADS}", self.xds_port));
        let call = call
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(())?;
        let (reply, requests) = client.ready().await?.send_request(call, false)?;
        // istiod stalls on a proxy that does not read.
        tasks.spawn(async move {
            let mut pushes = reply.await?.into_body();
            while let Some(bytes) = pushes.data().await.transpose()? {
                pushes.flow_control().release_capacity(bytes.len())?;
            }
            Ok(())
        });

        let url = format!(
            "{}/debug/config_dump?proxyID={id}&types=cds,lds,rds,eds",
            self.debug_url
        );
        let mut proxy = Proxy {
            id,
            url,
            http: self.http.clone(),
            requests,
            _tasks: tasks,
        };
        proxy.subscribe(field(2, node), "cluster.v3.Cluster", &[])?;
        proxy.subscribe(Vec::new(), "listener.v3.Listener", &[])?;
        proxy.subscribe(Vec::new(), "route.v3.RouteConfiguration", routes)?;
        Ok(proxy)
    }
}

impl Proxy {
    /// Also asks for the endpoints of these clusters.
    pub fn watch_endpoints(&mut self, clusters: &[String]) -> Result<()> {
        self.subscribe(Vec::new(), "endpoint.v3.ClusterLoadAssignment", clusters)
    }

    /// Sends a `DiscoveryRequest` that begins with `request`.
    fn subscribe(&mut self, mut request: Vec<u8>, kind: &str, names: &[String]) -> Result<()> {
        request.extend(names.iter().flat_map(|name| field(3, name)));
        request.extend(field(4, format!("type.googleapis.com/envoy.config.{kind}")));
        let framed = [&[0][..], &u32::try_from(request.len())?.to_be_bytes(), &request].concat();
        Ok(self.requests.send_data(framed.into(), false)?)
    }

    /// Waits until `check` accepts its xDS, or else fails with the last error.
    pub async fn wait_for_xds(&self, check: impl Fn(&Xds) -> Result<()>) -> Result<()> {
        let (what, mut last) = (format!("the xDS of {}", self.id), String::new());
        let waited = wait::until(&what, async || {
            let checked = async { check(&Xds(serde_json::from_str(&fetch(&self.http, &self.url).await?)?)) };
            last = checked
                .await
                .err()
                .map(|error| format!("{error:#}"))
                .unwrap_or_default();
            Ok(last.is_empty())
        });
        waited.await.with_context(|| last.clone())
    }
}

fn made_up_pod(namespace: &str, labels: Value) -> Value {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    let metadata = json!({"name": format!("caller-{number}"), "namespace": namespace, "labels": labels});
    json!({"metadata": metadata, "status": {"podIP": format!("198.18.255.{number}")}})
}

/// A Protobuf field that holds text or a message.
fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let (mut bytes, mut length) = (vec![number << 3 | 2], content.as_ref().len());
    while length >= 0x80 {
        bytes.push(length.to_le_bytes()[0] | 0x80);
        length >>= 7;
    }
    bytes.push(length.to_le_bytes()[0]);
    bytes.extend(content.as_ref());
    bytes
}

/// A `google.protobuf.Struct` whose values are strings or nested structs.
fn structure(object: &Value) -> Vec<u8> {
    let entry = |(key, value): (&String, &Value)| {
        let value = value
            .as_str()
            .map_or_else(|| field(5, structure(value)), |text| field(3, text));
        field(1, [field(1, key), field(2, value)].concat())
    };
    object.as_object().into_iter().flatten().flat_map(entry).collect()
}
