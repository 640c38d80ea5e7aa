//! A pod's status, as a kubelet would report it.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Container;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    ImagePullBackOff,
    ConfigMissing,
    OomKilled,
    Killed,
    Starting,
    Unready,
    Ready,
    Exited(u64),
}

pub fn patch(state: State, container: &Container, address: Ipv4Addr) -> Value {
    let now = Timestamp::now().strftime("%FT%TZ").to_string();
    let image = container.image.as_deref().unwrap_or_default();
    let waiting = |reason, message| json!({"waiting": {"reason": reason, "message": message}});
    let crash = |reason| {
        let message = format!("back-off 10s restarting failed container={}", container.name);
        let last = json!({"terminated": {"reason": reason, "exitCode": 137, "finishedAt": now}});
        ("Running", waiting("CrashLoopBackOff", message), last, 1)
    };
    let (phase, current, last, restarts) = match state {
        State::ImagePullBackOff => {
            let message = format!("Back-off pulling image \"{image}\"");
            ("Pending", waiting("ImagePullBackOff", message), json!({}), 0)
        }
        State::ConfigMissing => {
            let message = "a required ConfigMap or Secret was not found".to_owned();
            ("Pending", waiting("CreateContainerConfigError", message), json!({}), 0)
        }
        State::OomKilled => crash("OOMKilled"),
        State::Killed => crash("Error"),
        State::Exited(code) => {
            let (phase, reason) = if code == 0 {
                ("Succeeded", "Completed")
            } else {
                ("Failed", "Error")
            };
            (
                phase,
                json!({"terminated": {"reason": reason, "exitCode": code, "finishedAt": now}}),
                json!({}),
                0,
            )
        }
        State::Starting | State::Unready | State::Ready => {
            ("Running", json!({"running": {"startedAt": now}}), json!({}), 0)
        }
    };
    let ready = state == State::Ready;
    let condition = |kind, is_true| {
        let status = if is_true { "True" } else { "False" };
        json!({"type": kind, "status": status, "lastTransitionTime": now})
    };
    json!({"status": {
        "phase": phase,
        "hostIP": super::ADDRESS,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": [
            condition("PodScheduled", true),
            condition("Initialized", true),
            condition("ContainersReady", ready),
            condition("Ready", ready),
        ],
        "containerStatuses": [{
            "name": container.name,
            "image": image,
            "imageID": "",
            "ready": ready,
            "restartCount": restarts,
            "state": current,
            "lastState": last,
        }],
    }})
}
