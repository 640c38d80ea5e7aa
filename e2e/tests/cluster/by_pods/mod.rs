//! Releases in which a share is a number of pods: StatefulSets, queue workers, and Services with no router.

mod deployments;
mod scenario;
mod stateful_sets;

use anyhow::Result;
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::kind,
    fixtures::{self, App, Strategy, WEB, merge},
    receiver::{Receiver, Reply},
    traffic::Traffic,
    wait,
};

use crate::runner::{Test, tests};

pub fn table() -> impl Iterator<Item = Test> {
    let with_traffic = tests![
        deployments::under_an_autoscaler_the_share_follows_the_load,
        stateful_sets::without_the_webhook_it_warns_and_judges_the_new_pods_by_their_own_metrics,
    ];
    let without = tests![
        deployments::workers_whose_scaler_wants_them_all_are_not_fought_over,
        deployments::workers_that_are_handed_back_mid_release_keep_their_number,
        stateful_sets::a_pod_that_never_becomes_ready_is_put_back,
        stateful_sets::an_update_under_way_is_not_taken_back_and_a_scale_to_zero_promotes_nothing,
        stateful_sets::evicted_and_added_pods_get_the_revision_of_their_ordinal,
        stateful_sets::each_pod_waits_for_its_budget_and_for_the_last_to_be_available,
        stateful_sets::a_suspended_one_holds_edits_and_a_deleted_canary_hands_the_strategy_back,
        stateful_sets::setups_that_cannot_work_are_refused_with_the_reason,
    ];
    scenario::table()
        .chain(with_traffic)
        .chain(without.map(Test::low_cost))
        .map(|test| test.within("by_pods"))
}

/// What is released, and how its pods get their share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrafficMode {
    /// A StatefulSet of 4.
    InPlace,
    /// A Deployment of 10 with no port.
    Workers,
    /// A Deployment of 5 behind a plain Service.
    Endpoints,
}

impl TrafficMode {
    fn size(self) -> usize {
        match self {
            Self::InPlace => 4,
            Self::Workers => 10,
            Self::Endpoints => 5,
        }
    }

    /// For each step its weight, the pods that this comes to, and their share.
    fn steps(self) -> [(u64, usize, u64); 2] {
        match self {
            Self::InPlace => [(25, 1, 25), (50, 2, 50)],
            Self::Workers => [(10, 1, 10), (30, 3, 30)],
            Self::Endpoints => [(20, 1, 20), (50, 2, 40)],
        }
    }
}

/// A workload, and the hooks by which a test advances its releases. At first they fail, which keeps a release at its
/// first step.
pub struct Fixture {
    mode: TrafficMode,
    /// Merged into the workload's spec.
    spec: Value,
    hooks: Receiver,
}

impl Fixture {
    pub async fn new(mode: TrafficMode, spec: Value) -> Result<Self> {
        let hooks = Receiver::start().await?;
        ["rollout", "confirm-promotion", "rollback"]
            .into_iter()
            .for_each(|hook| hooks.set(hook, Reply::No));
        Ok(Self { mode, spec, hooks })
    }

    /// The manifest, as its user would apply it.
    pub fn workload(&self, app: &App) -> Result<Value> {
        let mut workload = match self.mode {
            TrafficMode::InPlace => fixtures::stateful_set(app)?[0].take(),
            TrafficMode::Workers | TrafficMode::Endpoints => fixtures::deployment(app, Strategy::RollingUpdate)?,
        };
        if self.mode == TrafficMode::Workers {
            let container = &mut workload["spec"]["template"]["spec"]["containers"][0];
            merge(
                container,
                json!({"ports": null, "readinessProbe": null, "lifecycle": null}),
            );
        }
        workload["spec"]["replicas"] = self.mode.size().into();
        merge(&mut workload["spec"], self.spec.clone());
        Ok(workload)
    }

    pub fn canary(&self, spec: Value) -> Result<Value> {
        let mut canary = match self.mode {
            TrafficMode::InPlace => fixtures::stateful_set(&App::version("v1"))?[1].take(),
            TrafficMode::Workers => fixtures::canary(json!({"provider": null, "service": null}))?,
            TrafficMode::Endpoints => fixtures::canary(json!({"provider": "kubernetes"}))?,
        };
        canary["spec"]["analysis"] = json!({
            "interval": "1s",
            "threshold": 1000,
            "stepWeights": self.mode.steps().map(|(weight, ..)| weight),
            "webhooks": self.hooks.hooks(&["rollout", "confirm-promotion", "rollback"]),
        });
        if self.mode != TrafficMode::InPlace {
            canary["spec"]["analysis"]["split"] = "pods".into();
        }
        merge(&mut canary["spec"], spec);
        Ok(canary)
    }

    /// Starts the operator, and v1 with no Canary.
    pub async fn deploy(&self, site: &mut Site) -> Result<()> {
        site.operator.set(json!({"webhook": {"enabled": true}}));
        site.operator.start().await?;
        crate::webhook::until_it_denies(site).await?;
        site.apply(&self.workload(&App::version("v1"))?).await?;
        site.has_pods(&[("v1", self.mode.size())]).await?;
        if self.mode == TrafficMode::Endpoints {
            site.api.apply(&fixtures::service()?).await?;
            let host = site.expose("direct", json!({"name": WEB, "port": 80})).await?;
            site.traffic
                .push(Traffic::once_served(&site.cluster.http, &host).await?);
        }
        Ok(())
    }

    /// Gives it its Canary, with `spec` merged in, and waits until that is at rest.
    pub async fn initialize(&self, site: &mut Site, spec: Value) -> Result<()> {
        site.apply(&self.canary(spec)?).await?;
        site.phase("Initialized").await?;
        site.has_pods(&[("v1", self.mode.size())]).await
    }

    /// Applies a new template, and again for as long as the admission webhook is down.
    pub async fn release(&self, site: &mut Site, app: &App) -> Result<()> {
        let workload = self.workload(app)?;
        let edit = async |site: &mut Site| match self.mode {
            TrafficMode::InPlace => site.apply(&workload).await,
            _ => {
                site.patch(
                    kind::DEPLOYMENT,
                    json!({"spec": {"template": workload["spec"]["template"]}}),
                )
                .await
            }
        };
        wait::until("the edit to be admitted", async || match edit(site).await {
            Err(error) if format!("{error:#}").contains("failed calling webhook") => Ok(false),
            other => other.map(|_| true),
        })
        .await
    }

    pub fn make_hook_pass(&self, hook: &str) {
        self.hooks.set(hook, Reply::Yes);
    }

    pub fn make_hook_fail(&self, hook: &str) {
        self.hooks.set(hook, Reply::No);
    }

    /// Has the release under way rolled back.
    pub async fn abort(&self, site: &mut Site) -> Result<()> {
        self.make_hook_pass("rollback");
        site.phase("Failed").await?;
        self.make_hook_fail("rollback");
        Ok(())
    }
}

/// Waits for the status to show `share`.
async fn status_shows_share(site: &Site, share: u64) -> Result<()> {
    let what = format!("to show {share}%");
    site.api
        .wait_for(kind::CANARY, WEB, &what, |it| it["status"]["canaryWeight"] == share)
        .await
        .map(drop)
}
