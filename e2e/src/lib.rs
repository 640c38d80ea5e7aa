//! A real control plane to test serin on.
//!
//! ```text
//! traffic -> Traefik -> demo app on each pod's address <- node (the only stand-in)
//!               |                                          |
//!          Prometheus <- operator -> kube-apiserver, etcd, kube-controller-manager
//!                                          \-> audit log -> history -> promise monitors
//! ```
//!
//! A program calls [`sandbox::enter`], starts one [`Cluster`], and opens a [`Site`] per test.

pub mod admission;
pub mod api;
pub mod audit;
pub mod autoscaling;
pub mod browser;
pub mod census;
pub mod chart;
pub mod cluster;
pub mod config;
pub mod fixtures;
pub mod flagger;
pub mod harm;
pub mod ingresses;
pub mod knative;
pub mod node;
pub mod operator;
pub mod oracle;
pub mod pace;
pub mod plugin;
pub mod process;
pub mod prometheus_gateway;
pub mod proxy;
pub mod real;
pub mod receiver;
pub mod recording;
pub mod relay;
pub mod routes;
pub mod sandbox;
pub mod site;
pub mod timeline;
pub mod tools;
pub mod traffic;
pub mod wait;
pub mod watch;

pub use cluster::Cluster;
pub use site::Site;
