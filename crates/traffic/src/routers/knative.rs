//! Knative Serving: the traffic list of the user's own Service, whose entries name revisions.
//!
//! Knative programs no change while any entry leads to a revision that is not ready, even an entry with no share. So
//! the list that takes traffic from a failed canary must not lead to that canary at all.
//!
//! `rollout-duration` spreads only a change of the revision behind a `latestRevision` entry that has a share. serin
//! gives shares by name.

use serde_json::{Value, json};
use serin_api::{Kind, Objection, PRIMARY_REVISION, Percent, Revision, Side, Split, items};

use super::{HeldKind, ROUTER_DEFAULTS, Router};
use crate::{Object, Reference, Revisions, RoutedApp, acceptance, object::Body};

pub(super) const ROUTER: Router = Router {
    references,
    render,
    objection,
    edits_users_objects: true,
    held_kind: Some(HeldKind {
        kind: Kind::KNATIVE_SERVICE,
        admit,
    }),
    ..ROUTER_DEFAULTS
};

/// On a Knative Service: the tagged entries that lead to the stable side for now. For each tag it has the user's entry
/// and ours. This is a stored format.
const MOVED_TAGS: &str = "serin.dev/moved-tags";

/// The reasons for which `RoutesReady` stays `False` until someone acts. Others, such as a revision that is not ready
/// or a certificate that is being issued, may be transient.
const PERMANENT_REASONS: [&str; 5] = [
    "DomainConflict",
    "ErrorConfig",
    "NotOwned",
    "RevisionNameTaken",
    "RevisionNotOwned",
];

fn target(app: &RoutedApp) -> Reference {
    app.reference(Kind::KNATIVE_SERVICE, &app.plan.binding.target)
}

fn revision(app: &RoutedApp, name: &Revision) -> Reference {
    app.reference(Kind::KNATIVE_REVISION, name.as_str())
}

fn references(app: &RoutedApp) -> Vec<Reference> {
    [target(app)]
        .into_iter()
        .chain(app.revisions.candidate.map(|name| revision(app, name)))
        .collect()
}

fn render(app: &RoutedApp, split: Split) -> Vec<Object> {
    let edit = |body| app.object(Kind::KNATIVE_SERVICE, &app.plan.binding.target, body);
    let (Ok(service), Some(mut traffic), Some(stable)) = (
        app.find(&target(app), "targetRef"),
        entries(app.revisions, split),
        app.revisions.stable,
    ) else {
        return vec![edit(Body::edit([]))];
    };
    let candidate_has_no_share = split == Split::HandedBack || split.share(Side::Candidate) == Percent::NONE;
    let blocks_route_update =
        |entry: &Value| candidate_has_no_share && entry["percent"] == 0 && may_be_unready(app, service, entry);
    traffic.retain(|entry| !blocks_route_update(entry));

    // A tag gives a revision an address of its own, which stays.
    let mut moved = serde_json::Map::new();
    for (tag, entry) in users_tags(service) {
        if blocks_route_update(&entry) {
            let ours = json!({"tag": tag, "latestRevision": false, "revisionName": stable, "percent": 0});
            moved.insert(tag.to_owned(), json!({"was": entry, "is": ours}));
            traffic.push(ours);
        } else {
            traffic.push(entry);
        }
    }
    let object = edit(Body::edit([("traffic", traffic.into())]));
    if split == Split::HandedBack {
        return vec![object.steered(PRIMARY_REVISION, ()).steered(MOVED_TAGS, ())];
    }
    vec![object.steered(MOVED_TAGS, (!moved.is_empty()).then(|| Value::from(moved).to_string()))]
}

/// Through someone else's edit, the revisions keep their shares. The tags are the user's.
fn admit(old: &Value, new: &Value) -> Value {
    let mut admitted = new.clone();
    let is_tagged = |entry: &&Value| entry["tag"].as_str().is_some_and(|tag| !tag.is_empty());
    let (was, asked) = (&old["spec"]["traffic"], &new["spec"]["traffic"]);
    if was == asked || !old["metadata"]["annotations"][PRIMARY_REVISION].is_string() {
        return admitted;
    }
    let mut traffic = Vec::from_iter(items(was).filter(|entry| !is_tagged(entry)).cloned());
    let share = |entries: &[Value]| {
        entries
            .iter()
            .filter_map(|entry| entry["percent"].as_u64())
            .sum::<u64>()
    };
    // serin gives tagged entries no share. If they have one, it has not written this list yet.
    if share(&traffic) != 100 {
        return admitted;
    }
    for entry in items(asked).filter(is_tagged) {
        let mut entry = entry.clone();
        entry["percent"] = 0.into();
        traffic.push(entry);
    }
    admitted["spec"]["traffic"] = traffic.into();
    admitted
}

/// The tagged entries as the user last wrote them, with no share.
fn users_tags(service: &Value) -> Vec<(&str, Value)> {
    let annotation = service["metadata"]["annotations"][MOVED_TAGS].as_str();
    let moved: Value = annotation
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    let mut tags = Vec::new();
    for live in items(&service["spec"]["traffic"]) {
        let Some(tag) = live["tag"].as_str().filter(|tag| !tag.is_empty()) else {
            continue;
        };
        let is_moved = moved[tag]["is"] == *live && moved[tag]["was"].is_object();
        let mut entry = if is_moved { &moved[tag]["was"] } else { live }.clone();
        entry["percent"] = json!(0);
        tags.push((tag, entry));
    }
    tags
}

/// Whether `entry` leads to a new revision that is not known to be ready. Any other revision that the user
/// names is their own responsibility.
fn may_be_unready(app: &RoutedApp, service: &Value, entry: &Value) -> bool {
    let named = entry["revisionName"].as_str();
    let Some(name) = named.or(service["status"]["latestReadyRevisionName"].as_str()) else {
        return false;
    };
    if app.revisions.stable.is_some_and(|stable| stable.as_str() == name) {
        return false;
    }
    // Knative goes on calling a revision the latest ready one after it has failed.
    let Some(candidate) = app.revisions.candidate.filter(|candidate| candidate.as_str() == name) else {
        return named.is_none();
    };
    let reference = revision(app, candidate);
    let conditions = app
        .find(&reference, "targetRef")
        .map_or(&Value::Null, |it| &it["status"]["conditions"]);
    !items(conditions).any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn entries(Revisions { stable, candidate }: Revisions, split: Split) -> Option<Vec<Value>> {
    let latest = |percent: Percent| json!({"latestRevision": true, "percent": percent});
    let named =
        |name: &Revision, percent: Percent| json!({"latestRevision": false, "revisionName": name, "percent": percent});
    let share = split.share(Side::Candidate);
    Some(match (split, stable?) {
        (Split::HandedBack, stable) if Some(stable) == candidate => vec![latest(Percent::ALL)],
        // Traffic is not handed to a revision that was never promoted.
        (Split::HandedBack, stable) => vec![named(stable, Percent::ALL)],
        (_, stable) if share == Percent::NONE => vec![latest(share), named(stable, share.rest())],
        // By name: with `latestRevision`, an edit would give this share to a new, unanalysed revision.
        (_, stable) => vec![named(candidate?, share), named(stable, share.rest())],
    })
}

fn objection(app: &RoutedApp, split: Split, report: &Value) -> Option<Objection> {
    let (status, generation) = (&report["status"], &report["generation"]);
    let wanted = entries(app.revisions, split)?;
    // Its conditions name no generation, so they are about whichever the status names.
    if acceptance::is_older_generation(&status["observedGeneration"], generation) {
        return Some(acceptance::not_yet_observed());
    }
    let routes = items(&status["conditions"]).find(|condition| condition["type"] == "RoutesReady");
    let is_permanent = routes.is_some_and(|routes| PERMANENT_REASONS.iter().any(|reason| routes["reason"] == *reason));
    match acceptance::condition(&status["conditions"], "RoutesReady", generation) {
        Some(objection) if is_permanent => return Some(objection),
        Some(objection) => return Some(Objection::Pending(objection.to_string())),
        None => {}
    }
    let share_of = |entries: &mut dyn Iterator<Item = &Value>, name: &Value| -> u64 {
        entries
            .filter(|entry| entry["revisionName"] == *name)
            .filter_map(|entry| entry["percent"].as_u64())
            .sum()
    };
    let mut names = wanted.iter().filter_map(|entry| entry.get("revisionName"));
    let differs =
        names.any(|name| share_of(&mut wanted.iter(), name) != share_of(&mut items(&status["traffic"]), name));
    differs.then(acceptance::not_yet_observed)
}
