//! Faults that a test injects into chosen pods, without changing their template.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::sync::watch;

/// What is wrong with a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodFault {
    /// It runs, but fails its readiness probe.
    Unready,
    /// Its process is killed, and keeps crashing.
    Killed,
}

pub(super) struct Rule {
    namespace: String,
    app: String,
    version: Option<String>,
    pod_fault: PodFault,
}

#[derive(Clone, Default)]
pub(super) struct Faults(watch::Sender<Vec<Arc<Rule>>>);

impl Faults {
    pub fn add(&self, namespace: &str, app: &str, version: Option<&str>, pod_fault: PodFault) -> ActiveFault {
        let (namespace, app, version) = (namespace.into(), app.into(), version.map(Into::into));
        let rule = Arc::new(Rule {
            namespace,
            app,
            version,
            pod_fault,
        });
        self.0.send_modify(|rules| rules.push(rule.clone()));
        ActiveFault {
            faults: self.clone(),
            rule,
        }
    }

    pub fn changes(&self) -> watch::Receiver<Vec<Arc<Rule>>> {
        self.0.subscribe()
    }

    /// The worst fault that applies to `pod`, which runs `version` with the values in `config`.
    pub fn of(&self, pod: &Pod, version: &str, config: &str) -> Option<PodFault> {
        let applies = |rule: &&Arc<Rule>| {
            pod.metadata.namespace.as_ref() == Some(&rule.namespace)
                && pod.labels().get("app") == Some(&rule.app)
                && rule
                    .version
                    .as_ref()
                    .is_none_or(|chosen| chosen == version || config.split(' ').any(|it| it == chosen))
        };
        self.0.borrow().iter().filter(applies).map(|rule| rule.pod_fault).max()
    }
}

/// A fault in force. The pods recover when it is dropped.
#[must_use = "the pods recover when this is dropped"]
pub struct ActiveFault {
    faults: Faults,
    rule: Arc<Rule>,
}

impl Drop for ActiveFault {
    fn drop(&mut self) {
        self.faults
            .0
            .send_modify(|rules| rules.retain(|rule| !Arc::ptr_eq(rule, &self.rule)));
    }
}
