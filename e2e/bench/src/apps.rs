//! The apps that fill the cluster: their names and manifests.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

/// The analysis interval, wherever subjects are compared.
pub const INTERVAL: Duration = Duration::from_secs(10);
/// The last step of `setup/canary.yaml`.
pub const MAX_WEIGHT: u64 = 50;
/// How many namespaces the apps are spread over. A prime, so that every tenth app is not in the same few.
pub const NAMESPACES: u32 = 47;

const PREFIX: &str = "app-";

/// One app, by number. The name of every object that is made for it starts with its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct App(pub u32);

impl App {
    /// The app that an object's name or a request's URI mentions.
    pub fn mentioned_in(text: &str) -> Option<Self> {
        let (_, rest) = text.split_once(PREFIX)?;
        rest.split(|it: char| !it.is_ascii_digit())
            .next()?
            .parse()
            .ok()
            .map(Self)
    }

    pub fn name(self) -> String {
        format!("{PREFIX}{:05}", self.0)
    }

    pub fn namespace(self) -> String {
        format!("team-{:02}", self.0 % NAMESPACES)
    }

    pub fn image(self, version: u32) -> String {
        format!("registry.example/shop/{}:v{version}", self.name())
    }
}

/// Every tenth of `count` apps, from number `offset` on.
pub fn tenth(count: u32, offset: u32) -> Vec<App> {
    (offset % 10..count).step_by(10).map(App).collect()
}

/// A manifest as JSON, with placeholders for an app's names.
pub struct Manifest(String);

impl Manifest {
    pub fn deployment() -> Result<Self> {
        Self::parse(include_str!("../setup/deployment.yaml"))
    }

    pub fn config_map() -> Result<Self> {
        Self::parse(include_str!("../setup/config-map.yaml"))
    }

    pub fn secret() -> Result<Self> {
        Self::parse(include_str!("../setup/secret.yaml"))
    }

    pub fn autoscaler() -> Result<Self> {
        Self::parse(include_str!("../setup/autoscaler.yaml"))
    }

    /// A Secret of 1 KB that no workload uses.
    pub fn unrelated_secret() -> Result<Self> {
        Self::parse(&include_str!("../setup/unrelated-secret.yaml").replace("CONTENT", &"x".repeat(1000)))
    }

    pub fn canary(interval: Duration) -> Result<Self> {
        Self::parse(&include_str!("../setup/canary.yaml").replace("INTERVAL", &format!("{}s", interval.as_secs())))
    }

    fn parse(yaml: &str) -> Result<Self> {
        Ok(Self(serde_saphyr::from_str::<Value>(yaml)?.to_string()))
    }

    pub fn of(&self, app: App) -> Result<Value> {
        let named = self
            .0
            .replace("NAMESPACE", &app.namespace())
            .replace("NAME", &app.name());
        Ok(serde_json::from_str(&named)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_app_is_found_in_the_names_of_its_objects_and_in_selectors() {
        for text in [
            "app-00042",
            "app-00042-primary",
            "app-00042.18a3f",
            "/pods?labelSelector=app%3Dapp-00042&x=1",
        ] {
            assert_eq!(App::mentioned_in(text), Some(App(42)), "{text}");
        }
        assert_eq!(App::mentioned_in("/apis/apps/v1/namespaces/team-07/deployments"), None);
    }

    #[test]
    fn the_manifests_agree_with_what_the_phases_assume() {
        let parse = |manifest: Manifest| manifest.of(App(7)).unwrap();
        let spec = &parse(Manifest::deployment().unwrap())["spec"];
        assert_eq!(spec["template"]["spec"]["containers"][0]["image"], App(7).image(0));
        assert!(
            (2500..3500).contains(&spec.to_string().len()),
            "{} bytes",
            spec.to_string().len()
        );
        assert_eq!(
            parse(Manifest::canary(INTERVAL).unwrap())["spec"]["analysis"]["maxWeight"],
            MAX_WEIGHT
        );
    }
}
