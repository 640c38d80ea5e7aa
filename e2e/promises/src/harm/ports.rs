//! The ports of a user's Service.

use serde_json::Value;

use super::{Harm, HarmMonitor, Write, objects::items};

impl HarmMonitor {
    /// What `write`, which has yet to be stored, takes from the user's ports.
    pub(super) fn changed_ports(&self, write: Write) -> Vec<Harm> {
        let Some(service) = self.services.get(write.name) else {
            return Vec::new();
        };
        if !write.by_serin || !self.is_users(write.name) {
            return Vec::new();
        }
        let mut harms = Vec::new();
        for users in &service.users_ports {
            let is_same = |port: &&Value| port["port"] == users["port"] && port["protocol"] == users["protocol"];
            let Some(before) = service.ports.iter().find(is_same) else {
                continue;
            };
            let number = users["port"].as_u64().unwrap_or(0);
            let harm = |field| Harm::PortChanged {
                service: write.name.to_owned(),
                port: number,
                field,
            };
            let Some(after) = items(&write.object["spec"]["ports"]).iter().find(is_same) else {
                harms.push(harm("place"));
                continue;
            };
            let mut fields = vec!["name", "nodePort"];
            // Later on, a new target port rightly waits for the pods that declare it.
            if !service.is_adopted && !self.sets_target_port(write.name, number) {
                fields.push("targetPort");
            }
            let is_lost =
                |field: &&str| !users[field].is_null() && before[field] == users[field] && after[field] != users[field];
            harms.extend(fields.into_iter().filter(is_lost).map(harm));
        }
        harms
    }

    fn sets_target_port(&self, service: &str, port: u64) -> bool {
        let mut canaries = self.canaries.values().filter(|canary| canary.service == service);
        canaries.any(|canary| canary.settings["port"] == port && !canary.settings["targetPort"].is_null())
    }
}
