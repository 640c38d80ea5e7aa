//! The pages. Each child of `main` has an id, by which the script replaces it when it has changed.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};
use serde_json::Value;
use serin_api::{Action, resources::Phase};

use super::plot;
use crate::{
    cluster::{name_of, text},
    output::Tone,
    view::{self, Release, RolloutDetails, RolloutSummary, Summary},
};

const MAX_EVENTS: usize = 30;

fn page(root: &str, title: &str, controls: Markup, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { (title) " · serin" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href={ (root) "style.css" };
                script type="module" src={ (root) "app.js" } {}
            }
            body {
                header { a.brand href=(root) { "serin" } span.faint { (title) } (controls) }
                p #stale.banner.held role="alert" {}
                p #answer.banner role="status" {}
                main { (content) }
            }
        }
    }
}

fn table(titles: &[&str], rows: Markup) -> Markup {
    html! { table { thead { tr { @for title in titles { th { (title) } } } } tbody { (rows) } } }
}

fn time(at: Option<Timestamp>) -> Markup {
    html! { td.faint.short { @if let Some(at) = at { (at.strftime("%b %-d %H:%M:%S")) } } }
}

pub fn overview(
    root: &str,
    scope_phrase: &str,
    rows: &[Summary],
    rollouts: &[RolloutSummary],
    notices: &[String],
) -> Markup {
    let counts = [
        (Tone::Bad, "failed or blocked"),
        (Tone::Held, "waiting"),
        (Tone::Busy, "under way"),
        (Tone::Good, "at rest"),
    ];
    let filter = html! { input #filter type="search" placeholder="Filter" aria-label="Filter"; };
    let list = html! {
        @for row in rows {
            tr {
                td.short { a href={ (root) (row.namespace) "/" (row.name) } { span.faint { (row.namespace) "/" } (row.name) } }
                td { span.pill.(row.tone()) { (row.status_word()) } }
                td { (row.progress()) }
                td.short { progress max="100" value=(row.weight) {} " " (row.weight) "%" }
                (time(row.changed_at))
                td { (row.message) }
            }
        }
    };
    page(
        root,
        &format!("Canaries {scope_phrase}"),
        filter,
        html! {
            div #counts.wide {
                @for (tone, label) in counts {
                    span.pill.(tone) { (rows.iter().filter(|row| row.tone() == tone).count()) " " (label) } " "
                }
                @for notice in notices { p.held { (notice) } }
            }
            section #rollouts.wide hidden[rollouts.is_empty()] {
                (table(&["Rollout", "Phase", "Wave", "Changed (UTC)", "Message"], html! { @for row in rollouts {
                    tr {
                        td.short { a href={ (root) (row.namespace) "/rollouts/" (row.name) } { span.faint { (row.namespace) "/" } (row.name) } }
                        td { span.pill.(row.tone()) { (row.status_word()) } }
                        td { (row.progress()) }
                        (time(row.changed_at))
                        td { (row.message) }
                    }
                } }))
            }
            section #canaries.wide { (table(&["Canary", "Phase", "Step", "Weight", "Changed (UTC)", "Message"], list)) }
        },
    )
}

pub fn release(root: &str, release: &Release, events: Vec<Value>) -> Markup {
    let it = &release.summary;
    page(
        root,
        &format!("{}/{}", it.namespace, it.name),
        html! {},
        html! {
            section #summary.wide {
                h1 { (it.name) " " span.pill.(it.tone()) { (it.status_word()) } }
                p.faint { (view::text::subtitle(it)) }
                p #message { (it.message) }
                @for why in &release.unread { p.held { "Left out: " (why) } }
            }
            div #requests.wide { @for action in Action::ALL { (button(root, it, action)) } }
            section #steps {
                h2 { "Steps" }
                ol { @for step in &release.steps {
                    @let (symbol, tone) = step.symbol();
                    li.(tone) aria-current=[step.is_current_or_failed().then_some("step")] { span.mark { (symbol) } (step.name) }
                } }
            }
            section #sides {
                h2 { "Traffic and pods" }
                (table(&["Side", "Traffic", "Ready", "Revision", "Images"], html! { @for side in &release.sides {
                    tr { td { (side.side) } td { (side.traffic) } td { (side.count()) }
                        td.short { code { (side.revision.as_deref().unwrap_or("-")) } } td { (side.images.join(", ")) } }
                } }))
                @if !release.changes.is_empty() {
                    h2 { "Changed in this release" }
                    table { @for change in &release.changes { tr { td { code { (change.field) } } td { (change.description()) } } } }
                }
            }
            section #plots.wide {
                figure { figcaption { b { "Weight" } span { (it.weight) "%" } } (plot::weight(&release.rounds)) }
                @for check in &release.checks {
                    @let (result, tone) = check.result();
                    figure {
                        figcaption { b { (check.name) } span.(tone) title=(result) { (check.reading()) } span.faint { (check.bound) } }
                        (plot::check(check, &release.rounds))
                        @if let (Some(why), None) = (&check.message, &check.value) { p.(tone) { (why) } }
                    }
                }
            }
            section #history {
                h2 { "History" }
                (table(&["#", "Outcome", "Images"], html! { @for entry in release.history.iter().rev() {
                    @let (status_word, tone) = entry.status_word();
                    tr title=(entry.revision) { td { (entry.number) } td.(tone) { (status_word) } td { (entry.images.join(", ")) } }
                } }))
            }
            section #events { (latest_events(events)) }
        },
    )
}

pub fn rollout(root: &str, details: &RolloutDetails, events: Vec<Value>) -> Markup {
    let it = &details.summary;
    let members = html! {
        @for member in &details.members {
            tr {
                td { (member.wave) }
                td.short { a href={ (root) (it.namespace) "/" (member.name) } { (member.name) } }
                td { span.pill.(member.tone()) { (member.state) } }
                @for detail in member.details() { td { (detail) } }
            }
        }
    };
    page(
        root,
        &format!("{}/rollout/{}", it.namespace, it.name),
        html! {},
        html! {
            section #summary.wide {
                h1 { (it.name) " " span.pill.(it.tone()) { (it.status_word()) } }
                p #message { (it.message) }
            }
            div #requests.wide {
                @for action in [Action::Abort, Action::Retry] { @for member in details.members_to_ask(action) { (button(root, member, action)) } }
            }
            section #members.wide { (table(&["Wave", "Canary", "State", "Step", "Weight", "Message"], members)) }
            section #events.wide { (latest_events(events)) }
        },
    )
}

fn latest_events(mut events: Vec<Value>) -> Markup {
    // serin's names for Events sort in the order in which they happened.
    events.sort_by(|a, b| name_of(b).cmp(name_of(a)));
    html! {
        h2 { "Events (UTC)" }
        table { @for event in events.iter().take(MAX_EVENTS) {
            tr { (time(text(&event["lastTimestamp"]).parse().ok())) td.held[event["type"] == "Warning"] { (text(&event["message"])) } }
        } }
    }
}

/// The operator decides on each request. This only greys out what it would surely refuse.
fn button(root: &str, it: &Summary, action: Action) -> Markup {
    let is_running = matches!(
        it.phase,
        Some(Phase::Waiting | Phase::Progressing | Phase::WaitingPromotion)
    );
    let (label, fits, question) = match action {
        Action::Abort => (
            "Abort",
            is_running || it.phase == Some(Phase::Promoting),
            Some("Roll this release back?"),
        ),
        Action::Retry => ("Retry", it.phase == Some(Phase::Failed), None),
        Action::Approve => ("Approve", it.awaits_approval, None),
        Action::Promote => (
            "Promote",
            is_running,
            Some("Promote it now, with no further check or gate?"),
        ),
    };
    let revision = it.revision.as_deref().unwrap_or_default();
    let address = format!("{root}{}/{}/{}/{revision}", it.namespace, it.name, action.as_str());
    html! { button id=(action.as_str()) disabled[!fits] data-post=(address) data-question=[question] { (label) } }
}
