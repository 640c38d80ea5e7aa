//! Taking over what Flagger left. Each scenario runs from a recording, and against the real program where that is given.
//!
//! With `SERIN_RECORD` set, the runs against the real one rewrite the recordings.

use std::{collections::BTreeSet, env};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, kind, text},
    config::{self, CONFIG_MAP, SECRET},
    fixtures::{self, App, PRIMARY, WEB},
    flagger::{Flagger, recording},
    receiver::{Receiver, Reply},
    traffic::Traffic,
    wait,
};

use crate::{
    kinds,
    routers::delete_canary,
    runner::{Skipped, Test, ensure_eq},
};

const CHECK: &str = "rollout";
const STEP_GATE: &str = "confirm-traffic-increase";
const LAST_GATE: &str = "confirm-promotion";

/// Flagger reconciles a Canary as it starts, and again ten seconds later.
const SECONDS_FOR_TWO_RECONCILES: usize = 13;

/// Where Flagger stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum StopPoint {
    Initialized,
    Succeeded,
    Failed,
    At40,
    WaitingPromotion,
}

#[derive(Clone, Copy)]
enum Scenario {
    CarriesOn(StopPoint),
    /// Whether the Canary is then blocked for a while, or suspended, must make no difference.
    EditInBetween(StopPoint, Delay),
    OneIsHandedOver,
}

#[derive(Clone, Copy)]
enum Delay {
    None,
    Blocked,
    Suspended,
}

pub fn table() -> impl Iterator<Item = Test> {
    use StopPoint::*;
    let carried_on = [Initialized, Succeeded, Failed, At40, WaitingPromotion];
    let carried_on = carried_on.map(|stop_point| {
        (
            format!("{}_carries_on", stop_point.name()),
            Scenario::CarriesOn(stop_point),
        )
    });
    let others = [
        (
            "an_edit_in_between_is_released".to_owned(),
            Scenario::EditInBetween(Initialized, Delay::None),
        ),
        (
            "an_edit_restarts_a_run_that_is_blocked_first".to_owned(),
            Scenario::EditInBetween(At40, Delay::Blocked),
        ),
        (
            "a_fix_is_released_after_a_suspension".to_owned(),
            Scenario::EditInBetween(Failed, Delay::Suspended),
        ),
        ("one_canary_is_handed_over".to_owned(), Scenario::OneIsHandedOver),
    ];
    carried_on.into_iter().chain(others).flat_map(|(name, scenario)| {
        [("recorded", false), ("real", true)].map(|(source, is_real)| {
            Test::new(&format!("takeover::{source}::{name}"), move |site| {
                Box::pin(run_scenario(site, scenario, is_real))
            })
        })
    })
}

pub async fn start_flagger(site: &Site) -> Result<Flagger> {
    Flagger::start(site)
        .await?
        .ok_or_else(|| anyhow::Error::msg(Skipped("SERIN_FLAGGER is not set")))
}

fn app(version: &str) -> App {
    App::version(version).config_map("settings").secret("token", "TOKEN")
}

async fn run_scenario(site: &mut Site, scenario: Scenario, is_real: bool) -> Result<()> {
    let stop_point = if let Scenario::CarriesOn(stop_point) | Scenario::EditInBetween(stop_point, _) = scenario {
        stop_point
    } else {
        StopPoint::Initialized
    };
    let hooks = Receiver::start().await?;
    let webhooks = json!(hooks.hooks(&[CHECK, STEP_GATE, LAST_GATE]));
    let mut flagger = None;
    if is_real {
        flagger = Some(start_flagger(site).await?);
        stop_point.reach(site, &hooks, webhooks).await?;
        if env::var_os("SERIN_RECORD").is_some() && matches!(scenario, Scenario::CarriesOn(_)) {
            recording::save(site, stop_point.name()).await?;
        }
    } else {
        recording::replay(site, stop_point.name(), webhooks).await?;
    }
    stop_point.keep_waiting(&hooks);
    let backends = [
        ("direct", json!({"name": WEB, "port": 80})),
        (WEB, json!({"kind": "TraefikService", "name": WEB})),
    ];
    for (name, backend) in backends {
        let host = site.expose(name, backend).await?;
        site.traffic
            .push(Traffic::once_served(&site.cluster.http, &host).await?);
    }
    if let Some(flagger) = flagger.take_if(|_| !matches!(scenario, Scenario::OneIsHandedOver)) {
        flagger.stop().await?;
    }
    match scenario {
        Scenario::CarriesOn(stop_point) => carries_on(site, stop_point, &hooks, is_real).await,
        Scenario::EditInBetween(_, delay) => an_edit_in_between_is_released(site, delay, &hooks).await,
        Scenario::OneIsHandedOver => one_canary_is_handed_over(site, is_real).await,
    }
}

impl StopPoint {
    fn name(self) -> &'static str {
        match self {
            Self::Initialized => "initialized",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::At40 => "at_40_percent",
            Self::WaitingPromotion => "waiting_for_promotion",
        }
    }

    /// Closes the gate at which it waits.
    fn keep_waiting(self, hooks: &Receiver) {
        match self {
            Self::At40 => hooks.set(STEP_GATE, Reply::No),
            Self::WaitingPromotion => hooks.set(LAST_GATE, Reply::No),
            _ => hooks.set(CHECK, Reply::Yes),
        }
    }

    /// Has the running Flagger get there.
    async fn reach(self, site: &mut Site, hooks: &Receiver, webhooks: Value) -> Result<()> {
        site.api.apply(&config::config_map("settings", "mode", "a")).await?;
        site.api.apply(&config::secret("token", "TOKEN", "1")).await?;
        site.api
            .apply(&fixtures::deployment(&app("v1"), site.strategy)?)
            .await?;
        // Flagger gives a Service back as this annotation describes it.
        let mut service = fixtures::service()?;
        service["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] =
            service.to_string().into();
        site.api.apply(&service).await?;
        let analysis = json!({"interval": "1s", "threshold": 1, "metrics": null, "webhooks": webhooks});
        let spec = json!({"revertOnDeletion": self == Self::Initialized, "analysis": analysis});
        site.apply(&fixtures::canary(spec)?).await?;
        site.phase("Initialized").await?;
        if self != Self::Initialized {
            site.api.apply(&config::config_map("settings", "mode", "b")).await?;
            site.release(&app("v2")).await?;
            site.status("the first step", |it| it.weight() == 20).await?;
        }
        match self {
            Self::Initialized => {}
            Self::Succeeded => {
                site.phase("Promoting").await?;
                site.phase("Succeeded").await?;
            }
            Self::Failed => {
                hooks.set(CHECK, Reply::No);
                site.phase("Failed").await?;
            }
            Self::At40 => drop(site.status("the second step", |it| it.weight() == 40).await?),
            Self::WaitingPromotion => {
                self.keep_waiting(hooks);
                site.phase("WaitingPromotion").await?;
            }
        }
        self.keep_waiting(hooks);
        let wanted = if matches!(self, Self::At40 | Self::WaitingPromotion) {
            4
        } else {
            0
        };
        site.until("its pods to settle", |it| {
            (it.stable.ready, it.candidate.ready) == (4, wanted)
        })
        .await
    }
}

/// All that a switch of operators must leave as it is.
#[derive(Debug, PartialEq)]
struct Unchanged {
    pods: BTreeSet<String>,
    primary_generation: Value,
    share: Option<u8>,
    status: [Value; 3],
}

async fn unchanged(site: &Site) -> Result<Unchanged> {
    let mut pods = site.sample_app_objects(kind::POD).await?;
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    let status = site.api.get(kind::CANARY, WEB).await?["status"].take();
    Ok(Unchanged {
        pods: pods
            .iter()
            .map(|pod| text(&pod["metadata"]["name"]).to_owned())
            .collect(),
        primary_generation: site.api.get(kind::DEPLOYMENT, PRIMARY).await?["metadata"]["generation"].take(),
        share: site.timeline()?.shares().last().copied(),
        status: ["phase", "lastAppliedSpec", "trackedConfigs"].map(|field| status[field].clone()),
    })
}

async fn switch_to_serin(site: &mut Site) -> Result<()> {
    let before = unchanged(site).await?;
    site.operator.start().await?;
    site.api
        .wait_for(kind::CANARY, WEB, "to be serin's", |it| {
            it["status"]["release"].is_object()
        })
        .await?;
    site.serve_for(3).await?;
    ensure_eq!(unchanged(site).await?, before);
    Ok(())
}

async fn go_back_to_flagger(site: &mut Site) -> Result<()> {
    let before = unchanged(site).await?;
    site.operator.terminate().await?;
    let flagger = start_flagger(site).await?;
    site.serve_for(SECONDS_FOR_TWO_RECONCILES).await?;
    ensure!(
        flagger.metrics().await?.contains("flagger_canary_status{"),
        "Flagger has not looked"
    );
    ensure_eq!(unchanged(site).await?, before);
    flagger.stop().await
}

pub async fn a_dry_run_writes_nothing(site: &mut Site) -> Result<()> {
    let output = tokio::time::timeout(
        wait::DEFAULT_TIMEOUT,
        site.operator.command().await?.arg("--dry-run").output(),
    )
    .await??;
    let report = String::from_utf8(output.stdout)?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    ensure!(
        report.ends_with("Canaries that would change: 1. Blocked: 0. Workloads whose pods would be replaced: 0.\n"),
        "{report}"
    );
    let calls = site.operator_calls()?;
    ensure!(
        !calls.is_empty() && !calls.iter().any(|call| call.is_write()),
        "it made {calls:?}"
    );
    Ok(())
}

async fn carries_on(site: &mut Site, stop_point: StopPoint, hooks: &Receiver, is_real: bool) -> Result<()> {
    a_dry_run_writes_nothing(site).await?;
    switch_to_serin(site).await?;
    site.wait_for_events(&["Took {} over from Flagger"]).await?;
    if matches!(stop_point, StopPoint::At40 | StopPoint::WaitingPromotion) {
        let earlier = site.timeline()?.shares().len();
        [STEP_GATE, LAST_GATE]
            .into_iter()
            .for_each(|gate| hooks.set(gate, Reply::Yes));
        site.ends_in("Succeeded").await?;
        ensure_eq!(
            site.timeline()?.shares()[earlier - 1..],
            *if stop_point == StopPoint::At40 {
                &[40, 60, 0][..]
            } else {
                &[60, 0]
            }
        );
    }
    site.rests_on(if matches!(stop_point, StopPoint::Initialized | StopPoint::Failed) {
        "v1"
    } else {
        "v2"
    })
    .await?;
    if is_real {
        go_back_to_flagger(site).await?;
        switch_to_serin(site).await?;
    }

    match stop_point {
        StopPoint::Initialized => {
            delete_canary(site).await?;
            ensure_eq!(site.api.get(kind::SERVICE, WEB).await?["spec"]["selector"]["app"], WEB);
            site.until("the target to serve alone", |it| {
                (it.stable.wanted, it.candidate.ready) == (0, 4)
            })
            .await
        }
        StopPoint::Succeeded | StopPoint::Failed => {
            site.release(&app("v3")).await?;
            site.runs_to("Succeeded").await?;
            for (kind, copy) in [(CONFIG_MAP, "settings-primary"), (SECRET, "token-primary")] {
                site.api.wait_for(kind, copy, "to be dropped", Value::is_null).await?;
            }
            site.rests_on("v3").await
        }
        StopPoint::At40 | StopPoint::WaitingPromotion => Ok(()),
    }
}

async fn an_edit_in_between_is_released(site: &mut Site, delay: Delay, hooks: &Receiver) -> Result<()> {
    let (begin, end) = match delay {
        Delay::None => (json!({}), json!({})),
        Delay::Blocked => (
            json!({"service": {"targetPort": 70_000}}),
            json!({"service": {"targetPort": 9898}}),
        ),
        Delay::Suspended => (json!({"suspend": true}), json!({"suspend": null})),
    };
    site.release(&app("v3")).await?;
    site.api.patch(kind::CANARY, WEB, json!({"spec": begin})).await?;
    site.until("any pods of the target to be v3", |it| {
        it.candidate.ready == it.candidate.wanted
    })
    .await?;
    // Times are kept in whole seconds.
    site.serve_for(3).await?;
    hooks.set(STEP_GATE, Reply::Yes);
    site.operator.start().await?;
    site.status("serin to look", |it| !it.field("observedGeneration").is_null())
        .await?;
    if matches!(delay, Delay::Suspended) {
        let is_shown = async || Ok(site.operator.get("/metrics").await?.contains("flagger_canary_status{"));
        wait::until("a suspended Canary to have its series", is_shown).await?;
    }
    site.api.patch(kind::CANARY, WEB, json!({"spec": end})).await?;
    site.status("the first step", |it| it.weight() == 20).await?;
    site.ends_in("Succeeded").await?;
    ensure_eq!(site.timeline()?.primary_images(), ["demo:v1", "demo:v3"]);
    site.rests_on("v3").await
}

pub async fn a_daemon_set_stays_at_rest(site: &mut Site) -> Result<()> {
    stays_at_rest(site, kinds::daemon_set(&App::version("v1"))?).await
}

pub async fn a_service_stays_at_rest(site: &mut Site) -> Result<()> {
    // Flagger cannot copy a Service that has an address.
    let mut service = fixtures::service()?;
    fixtures::merge(
        &mut service["spec"],
        json!({"type": "ExternalName", "externalName": "v1.localhost", "selector": null}),
    );
    stays_at_rest(site, service).await
}

/// Only a comparison with the primary shows that such a target has not been edited.
async fn stays_at_rest(site: &mut Site, target: Value) -> Result<()> {
    let (flagger, kind) = (start_flagger(site).await?, Kind::of(&target));
    site.api.apply(&target).await?;
    site.apply(&kinds::canary(kind)?).await?;
    let hash = site.phase("Initialized").await?.field("lastAppliedSpec").clone();
    flagger.stop().await?;
    let primary = site.api.get(kind, PRIMARY).await?["spec"].take();
    a_dry_run_writes_nothing(site).await?;
    site.operator.start().await?;
    let status = site
        .status("serin's own status", |it| !it.field("observedGeneration").is_null())
        .await?;
    ensure_eq!(
        (status.phase(), status.field("lastAppliedSpec"), status.is("Blocked")),
        ("Initialized", &hash, false)
    );
    ensure_eq!(site.api.get(kind, PRIMARY).await?["spec"], primary);
    Ok(())
}

async fn one_canary_is_handed_over(site: &mut Site, is_real: bool) -> Result<()> {
    site.add_neighbour("shop", fixtures::one_step(json!({}))?).await?;
    let hand_over = json!({"metadata": {"labels": {"serin.dev/takeover": "true"}}, "spec": {"suspend": true}});
    site.api.patch(kind::CANARY, WEB, hand_over).await?;
    let since = Timestamp::now();
    site.operator.set(json!({"watchLabelSelector": "serin.dev/takeover"}));
    switch_to_serin(site).await?;
    site.release(&app("v2")).await?;
    site.runs_to("Succeeded").await?;
    if is_real {
        site.neighbour_is("shop", "Initialized").await?;
        site.release_neighbour("shop").await?;
        site.neighbour_is("shop", "Promoting").await?;
    }

    let mut writes = site.cluster.audit.writes(&site.name)?;
    writes.retain(|write| write.at > since && write.by_operator() && write.resource != "events");
    let by_wrong_operator = writes
        .iter()
        .find(|write| write.name.starts_with("shop") != write.by_flagger());
    ensure_eq!(by_wrong_operator.map(|write| (&write.user, &write.uri)), None);
    site.rests_on("v2").await
}
