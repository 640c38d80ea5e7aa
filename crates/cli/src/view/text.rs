//! Releases as a terminal shows them.

use std::iter::once;

use jiff::Timestamp;
use serin_api::resources::Phase;

use super::{Release, RolloutDetails, RolloutSummary, Summary, history::Entry};
use crate::output::{Cell, Page, Tone, plain, titles};

const MAX_CHANGES_SHOWN: usize = 12;
const LONGEST_CHANGE: usize = 160;

pub fn list(rows: &[Summary], with_namespace: bool, now: Timestamp) -> Page {
    let row = |it: &Summary| {
        // At rest the message only repeats the phase.
        let message = if it.tone() == Tone::Good {
            Tone::Faint
        } else {
            Tone::Plain
        }
        .of(&it.message);
        let (status_word, weight) = (it.tone().of(it.status_word()), plain(format_args!("{}%", it.weight)));
        vec![
            plain(&it.namespace),
            plain(&it.name),
            status_word,
            plain(it.progress()),
            weight,
            age(it.changed_at, now),
            message,
        ]
    };
    listing(
        "NAMESPACE NAME PHASE STEP WEIGHT CHANGED MESSAGE",
        rows.iter().map(row),
        with_namespace,
    )
}

pub fn list_rollouts(rows: &[RolloutSummary], with_namespace: bool, now: Timestamp) -> Page {
    let row = |it: &RolloutSummary| {
        let (name, status_word) = (
            plain(format_args!("rollout/{}", it.name)),
            it.tone().of(it.status_word()),
        );
        vec![
            plain(&it.namespace),
            name,
            status_word,
            plain(it.progress()),
            age(it.changed_at, now),
            plain(&it.message),
        ]
    };
    listing(
        "NAMESPACE NAME PHASE WAVE CHANGED MESSAGE",
        rows.iter().map(row),
        with_namespace,
    )
}

/// The first column is the namespace.
fn listing(column_titles: &str, rows: impl Iterator<Item = Vec<Cell>>, with_namespace: bool) -> Page {
    let mut page = Page::default();
    page.table(
        once(titles(column_titles))
            .chain(rows)
            .map(|mut row| row.split_off(usize::from(!with_namespace))),
    );
    page
}

pub fn rollout(RolloutDetails { summary: it, members }: &RolloutDetails) -> Page {
    let name = Tone::Strong.of(format_args!("{}/rollout/{}   ", it.namespace, it.name));
    let mut page = Page::of([name, it.tone().of(it.status_word())]);
    page.line([plain(&it.message)]);
    page.section(
        once(titles("WAVE CANARY STATE STEP WEIGHT MESSAGE")).chain(members.iter().map(|member| {
            let first_cells = [plain(member.wave), plain(&member.name), member.tone().of(member.state)];
            first_cells.into_iter().chain(member.details().map(plain)).collect()
        })),
    );
    page
}

pub fn release(release: &Release) -> Page {
    let it = &release.summary;
    let mut page = Page::of([
        Tone::Strong.of(format_args!("{}/{}   ", it.namespace, it.name)),
        it.tone().of(it.status_word()),
        Tone::Faint.of(format_args!("   {}", subtitle(it))),
    ]);
    page.line([plain(&it.message)]);

    if !release.steps.is_empty() {
        page.section(once(titles("STEPS")).chain(release.steps.iter().map(|step| {
            let (symbol, tone) = step.symbol();
            vec![tone.of(format_args!("{symbol} {}", step.name))]
        })));
    }
    page.section(
        once(titles("SIDE TRAFFIC READY REVISION IMAGES")).chain(release.sides.iter().map(|side| {
            let revision = side.revision.as_deref().unwrap_or("-");
            [
                side.side,
                &side.traffic,
                &side.count(),
                revision,
                &side.images.join(", "),
            ]
            .map(plain)
            .into()
        })),
    );
    if !release.checks.is_empty() {
        page.section(
            once(titles("CHECK VALUE BOUND RESULT")).chain(release.checks.iter().map(|check| {
                let (result, tone) = check.result();
                let why = if check.value.is_none() {
                    check.message.as_deref()
                } else {
                    None
                };
                let why = Tone::Faint.of(why.unwrap_or_default());
                vec![
                    plain(&check.name),
                    plain(check.reading()),
                    plain(&check.bound),
                    tone.of(result),
                    why,
                ]
            })),
        );
    }
    if !release.changes.is_empty() {
        let shown = release.changes.iter().take(MAX_CHANGES_SHOWN);
        page.section(
            once(titles("CHANGED")).chain(shown.map(|it| vec![plain(&it.field), plain(truncated(it.description()))])),
        );
        if let more @ 1.. = release.changes.len().saturating_sub(MAX_CHANGES_SHOWN) {
            page.line([Tone::Faint.of(format_args!("and {more} more, which -o yaml shows"))]);
        }
    }
    release
        .unread
        .iter()
        .for_each(|why| page.section([vec![Tone::Held.of(format_args!("Left out: {why}"))]]));
    page
}

/// The target, the run and its failed checks.
pub fn subtitle(it: &Summary) -> String {
    // The status starts its count again when a release fails.
    let is_counting = it.step.is_some() && it.phase != Some(Phase::Failed);
    let run = it.run.map(|run| format!("release {run}"));
    let failed = match it.threshold {
        Some(most) if is_counting => Some(format!("{} of {most} failed checks", it.failed_checks)),
        _ => None,
    };
    Vec::from_iter(once(it.target.clone()).chain(run).chain(failed)).join(" · ")
}

pub fn history(entries: &[Entry], now: Timestamp) -> Page {
    let mut page = Page::default();
    page.table(
        once(titles("NUMBER REVISION OUTCOME AGE IMAGES CONFIG")).chain(entries.iter().map(|entry| {
            let (status_word, tone) = entry.status_word();
            let config = entry
                .config
                .iter()
                .map(|(source, checksum)| format!("{source}@{checksum:.6}"));
            let (images, config) = (plain(entry.images.join(", ")), plain(Vec::from_iter(config).join(", ")));
            vec![
                plain(entry.number),
                plain(&entry.revision),
                tone.of(status_word),
                age(entry.first_seen, now),
                images,
                config,
            ]
        })),
    );
    page
}

fn truncated(text: String) -> String {
    if text.chars().count() > LONGEST_CHANGE {
        format!("{text:.LONGEST_CHANGE$}…")
    } else {
        text
    }
}

fn age(then: Option<Timestamp>, now: Timestamp) -> Cell {
    plain(match then.map(|then| now.duration_since(then).as_secs().max(0)) {
        None => "-".into(),
        Some(seconds @ ..120) => format!("{seconds}s"),
        Some(seconds @ ..7200) => format!("{}m", seconds / 60),
        Some(seconds @ ..172_800) => format!("{}h", seconds / 3600),
        Some(seconds) => format!("{}d", seconds / 86_400),
    })
}
