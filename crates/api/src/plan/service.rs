//! `spec.service`: the names, port and metadata of the generated Services.

use std::num::NonZeroU16;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{SpecError, is_dns_label, non_empty};
use crate::{
    Metadata,
    resources::{CanarySpec, CustomMetadata, ServiceSpec},
};

/// A Service's name has at most 63 characters, and `-primary` takes 8.
const LONGEST_NAME: usize = 55;

/// What the three Services look like.
#[derive(Clone, Debug, PartialEq)]
pub struct ServicePlan {
    /// Where they come from, or `None` if the pods get their work without any.
    pub source: Option<ServiceSource>,
    /// Their main port.
    pub port: Port,
    /// Whether they also expose the pods' other ports.
    pub port_discovery: bool,
    /// Whether they are created without a cluster IP.
    pub headless: bool,
    /// Their `trafficDistribution`.
    pub traffic_distribution: Option<&'static str>,
    /// Metadata for the main Service and the route.
    pub apex: Metadata,
    /// Metadata for the primary's Service.
    pub primary: Metadata,
    /// Metadata for the canary's Service.
    pub canary: Metadata,
    /// Labels whose live values are left alone.
    pub unmanaged_labels: Vec<String>,
    /// Annotations whose live values are left alone.
    pub unmanaged_annotations: Vec<String>,
}

/// Where the Services of a release come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServiceSource {
    /// serin generates the main one, and one for each side.
    Generated,
    /// The target is the main one, and its two copies are the sides.
    Target,
    /// The workload's own controller makes one for each revision, under that revision's name.
    PerRevision,
}

/// A Service's TCP port.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    /// Its name, if the user chose one.
    pub name: Option<String>,
    /// Its number.
    pub number: NonZeroU16,
    /// The container port behind it, by number or name, if the user chose one.
    pub target: Option<IntOrString>,
    /// Its `appProtocol`.
    pub app_protocol: Option<String>,
}

impl ServicePlan {
    /// The main Service's name, if those of the sides can be named after it.
    pub fn main_name(spec: &CanarySpec, source: Option<ServiceSource>) -> Result<String, SpecError> {
        let target = spec.target_ref.name.as_str();
        let chosen = spec.service.as_ref().and_then(|service| non_empty(&service.name));
        let (field, name) = match (source, chosen) {
            (None | Some(ServiceSource::PerRevision), _) => return Ok(target.to_owned()),
            (Some(ServiceSource::Generated), Some(name)) => ("spec.service.name", name),
            (Some(ServiceSource::Generated | ServiceSource::Target), _) => ("spec.targetRef.name", target),
        };
        if is_dns_label(name) && name.len() <= LONGEST_NAME {
            return Ok(name.to_owned());
        }
        let advice = format!("set spec.service.name to at most {LONGEST_NAME} lower-case letters, digits and hyphens");
        Err(SpecError::invalid(
            field,
            format!("Services cannot be named after {name:?}; {advice}"),
        ))
    }

    /// Validates `spec.service`.
    pub fn new(spec: &CanarySpec, source: Option<ServiceSource>) -> Result<Self, SpecError> {
        // A controller's own Services listen on this port. Where there are none, nothing reads it.
        let is_not_ours = matches!(source, None | Some(ServiceSource::PerRevision));
        let placeholder = ServiceSpec {
            port: 80,
            ..ServiceSpec::default()
        };
        let service = match &spec.service {
            _ if is_not_ours => &placeholder,
            Some(service) if service.port != 0 => service,
            _ => return Err(SpecError::invalid("spec.service.port", "is required")),
        };
        let number = port_number("spec.service.port", service.port)?;
        let target = match &service.target_port {
            Some(IntOrString::String(name)) if !name.is_empty() => Some(IntOrString::String(name.clone())),
            Some(IntOrString::Int(port)) if *port != 0 => Some(IntOrString::Int(
                port_number("spec.service.targetPort", (*port).into())?.get().into(),
            )),
            _ => None,
        };
        let unmanaged = service.unmanaged_metadata.clone().unwrap_or_default();
        Ok(Self {
            source,
            port: Port {
                name: non_empty(&service.port_name).map(str::to_owned),
                number,
                target,
                app_protocol: non_empty(&service.app_protocol).map(str::to_owned),
            },
            port_discovery: service.port_discovery == Some(true),
            headless: service.headless == Some(true),
            traffic_distribution: service.traffic_distribution.map(|distribution| distribution.as_str()),
            apex: metadata("apex", &service.apex)?,
            primary: metadata("primary", &service.primary)?,
            canary: metadata("canary", &service.canary)?,
            unmanaged_labels: unmanaged.labels.unwrap_or_default(),
            unmanaged_annotations: unmanaged.annotations.unwrap_or_default(),
        })
    }
}

fn port_number(field: &str, port: i64) -> Result<NonZeroU16, SpecError> {
    let number = u16::try_from(port).ok().and_then(NonZeroU16::new);
    number.ok_or_else(|| SpecError::invalid(field, format!("must be from 1 to 65535, not {port}")))
}

fn metadata(field: &str, custom: &Option<CustomMetadata>) -> Result<Metadata, SpecError> {
    let CustomMetadata { labels, annotations } = custom.clone().unwrap_or_default();
    let metadata = Metadata {
        labels: labels.unwrap_or_default(),
        annotations: annotations.unwrap_or_default(),
    };
    // serin trusts its own keys to say who owns an object and what to restore, so a spec may not set them.
    match metadata
        .labels
        .keys()
        .chain(metadata.annotations.keys())
        .find(|key| key.starts_with("serin.dev/"))
    {
        Some(key) => Err(SpecError::invalid(
            format!("spec.service.{field}"),
            format!("the key {key} is reserved"),
        )),
        None => Ok(metadata),
    }
}
