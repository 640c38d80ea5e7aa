//! The objects that Flagger left at a site, kept in `e2e/recordings` so that a takeover can be tested without it.

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::USER_PREFIX;
use crate::{
    Site,
    api::{Api, Kind, kind},
    cluster::read_config,
    config::{CONFIG_MAP, SECRET},
    fixtures::{self, WEB},
    recording::{self, NAMESPACE},
};

/// Owners come before what they own, and config before the pods that read it.
const KINDS: [Kind; 6] = [
    kind::CANARY,
    CONFIG_MAP,
    SECRET,
    kind::DEPLOYMENT,
    kind::SERVICE,
    kind::ROUTE,
];

/// Writes the site's objects, less what a server assigns.
pub async fn save(site: &Site, name: &str) -> Result<()> {
    let mut objects = recording::objects(site, &KINDS).await?;
    for object in &mut objects {
        fixtures::merge(object, json!({"metadata": {"uid": null, "generation": null}}));
        if object["kind"] != kind::DEPLOYMENT.1 {
            fixtures::merge(object, json!({"metadata": {"managedFields": null}}));
        }
    }
    recording::write(name, &objects, &[(&site.name, NAMESPACE)])
}

/// Creates the recorded objects as Flagger's user, with `webhooks` in the place of those that it called.
pub async fn replay(site: &Site, name: &str, webhooks: Value) -> Result<()> {
    let kubeconfig = site.cluster.administrator(&format!("{USER_PREFIX}{}", site.name))?;
    let api = Api::new(read_config(&kubeconfig).await?.try_into()?).within(&site.name);
    let (mut uid, mut status) = (Value::Null, Value::Null);
    for mut object in recording::read(name, &[(&site.name, NAMESPACE)])? {
        let owners = object
            .pointer_mut("/metadata/ownerReferences")
            .and_then(Value::as_array_mut);
        owners
            .into_iter()
            .flatten()
            .for_each(|owner| owner["uid"] = uid.clone());
        if object["kind"] == kind::CANARY.1 {
            object["spec"]["analysis"]["webhooks"] = webhooks.clone();
            (uid, status) = (
                api.create(&object).await?["metadata"]["uid"].take(),
                object["status"].take(),
            );
        } else {
            api.create(&object).await?;
        }
        // A takeover reads from these who wrote a template, and when.
        recording::restore_managers(&api, &object).await?;
    }
    site.until("every pod", |state| {
        [&state.stable, &state.candidate].iter().all(|it| it.ready == it.wanted)
    })
    .await?;
    // Flagger wrote its status after those pods had started.
    status["lastTransitionTime"] = format!("{:.0}", Timestamp::now()).into();
    api.patch_status(kind::CANARY, WEB, status).await.map(drop)
}
