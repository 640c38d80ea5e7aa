//! A *neighbour* is an app of one pod beside the sample app, for tests with more than one Canary.
//!
//! No neighbour's name may begin with another app's, since that is how their objects are told apart.

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Site;
use crate::{
    api::{Kind, kind, text},
    fixtures::{self, App},
};

impl Site {
    /// Applies a Deployment of v1 and a Canary, both called `name`. `canary` is adapted to them.
    pub async fn add_neighbour(&self, name: &str, canary: Value) -> Result<()> {
        self.add_neighbour_sized(name, 1, canary).await
    }

    /// The same with a target of `pods` pods. With 0, the only pod that has to start is the primary's.
    pub async fn add_neighbour_sized(&self, name: &str, pods: u32, mut canary: Value) -> Result<()> {
        let mut target = fixtures::deployment_named(name, &App::version("v1"))?;
        target["spec"]["replicas"] = pods.into();
        fixtures::merge(
            &mut canary,
            json!({"metadata": {"name": name}, "spec": {"targetRef": {"name": name}}}),
        );
        self.api.apply(&target).await?;
        self.api.apply(&canary).await.map(drop)
    }

    /// Gives it v2, and returns a time just before that.
    pub async fn release_neighbour(&self, name: &str) -> Result<Timestamp> {
        self.release_neighbour_as(name, &App::version("v2")).await
    }

    /// The same for any version.
    pub async fn release_neighbour_as(&self, name: &str, app: &App) -> Result<Timestamp> {
        let target = fixtures::deployment_named(name, app)?;
        let patch = json!({"spec": {"template": target["spec"]["template"]}});
        let before = Timestamp::now();
        self.api.patch(kind::DEPLOYMENT, name, patch).await.map(|_| before)
    }

    /// Waits until the message of the Canary or Rollout `name` includes `words`, and returns the object.
    pub async fn says(&self, kind: Kind<'_>, name: &str, words: &str) -> Result<Value> {
        let says_it = |object: &Value| text(&object["status"]["message"]).contains(words);
        self.api
            .wait_for(kind, name, &format!("to say {words:?}"), says_it)
            .await
    }

    /// Waits until its Canary is in `phase`.
    pub async fn neighbour_is(&self, name: &str, phase: &str) -> Result<()> {
        let what = format!("to be {phase}");
        self.api
            .wait_for(kind::CANARY, name, &what, |canary| canary["status"]["phase"] == phase)
            .await
            .map(drop)
    }
}
