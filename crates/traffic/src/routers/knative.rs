//! Knative Serving: the traffic list of the user's own Service, whose entries name revisions.

use serde_json::{Value, json};
use serin_api::{Kind, Objection, Percent, Revision, Side, Split, items};

use super::{PLAIN, Router};
use crate::{App, Object, Reference, Revisions, acceptance, object::Body};

pub(super) const ROUTER: Router =
    Router { references: |app| vec![target(app)], render, objection, edits_in_place: true, ..PLAIN };

/// On a Knative Service: the revision that is its stable side.
pub const PRIMARY_REVISION: &str = "flagger.app/primary-revision";

fn target(app: &App) -> Reference {
    app.reference(Kind::KNATIVE_SERVICE, &app.plan.binding.target)
}

fn render(app: &App, split: Split) -> Vec<Object> {
    let edit = |body| app.object(Kind::KNATIVE_SERVICE, &app.plan.binding.target, body);
    let (Ok(service), Some(mut traffic)) = (app.find(&target(app), "targetRef"), entries(app.revisions, split)) else {
        return vec![edit(Body::edit([]))];
    };
    // A tag gives a revision an address of its own, which stays.
    for tagged in
        items(&service["spec"]["traffic"]).filter(|entry| entry["tag"].as_str().is_some_and(|it| !it.is_empty()))
    {
        let mut tagged = tagged.clone();
        tagged["percent"] = json!(0);
        traffic.push(tagged);
    }
    let object = edit(Body::edit([("traffic", traffic.into())]));
    vec![if split == Split::HandedBack { object.steered(PRIMARY_REVISION, ()) } else { object }]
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
        // By name, or an edit would send its unanalysed revision this share.
        (_, stable) => vec![named(candidate?, share), named(stable, share.rest())],
    })
}

fn objection(app: &App, split: Split, report: &Value) -> Option<Objection> {
    let (status, generation) = (&report["status"], &report["generation"]);
    let wanted = entries(app.revisions, split)?;
    let share_of = |entries: &mut dyn Iterator<Item = &Value>, name: &Value| -> u64 {
        entries.filter(|entry| entry["revisionName"] == *name).filter_map(|entry| entry["percent"].as_u64()).sum()
    };
    let mut names = wanted.iter().filter_map(|entry| entry.get("revisionName"));
    let differs =
        names.any(|name| share_of(&mut wanted.iter(), name) != share_of(&mut items(&status["traffic"]), name));
    let is_unseen = differs || acceptance::is_behind(&status["observedGeneration"], generation);
    acceptance::condition(&status["conditions"], "RoutesReady", generation).or(is_unseen.then(acceptance::unseen))
}
