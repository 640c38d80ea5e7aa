//! One value over the rounds of a release, as SVG.

use maud::{Markup, html};
use serin_api::{Bounds, resources::RoundStatus};

use crate::view::Check;

const LEFT: f64 = 48.0;
const RIGHT: f64 = 310.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 100.0;

pub fn weight(rounds: &[RoundStatus]) -> Markup {
    plot(
        rounds,
        |round| Some(round.weight as f64),
        Bounds::default(),
        &[0.0, 100.0],
    )
}

pub fn check(check: &Check, rounds: &[RoundStatus]) -> Markup {
    let value = |round: &RoundStatus| {
        round
            .values
            .get(&check.name)?
            .parse()
            .ok()
            .filter(|it: &f64| it.is_finite())
    };
    plot(
        rounds,
        value,
        Bounds {
            min: check.min,
            max: check.max,
        },
        &[],
    )
}

/// The y axis covers every value, the bounds and `extent`.
fn plot(rounds: &[RoundStatus], value: impl Fn(&RoundStatus) -> Option<f64>, bounds: Bounds, extent: &[f64]) -> Markup {
    let limits = Vec::from_iter(bounds.min.into_iter().chain(bounds.max));
    let all = Vec::from_iter(
        rounds
            .iter()
            .filter_map(&value)
            .chain(limits.clone())
            .chain(extent.iter().copied()),
    );
    let [low, high] = [f64::min, f64::max].map(|pick| all.iter().copied().reduce(pick).unwrap_or(0.0));
    let y = |value: f64| {
        round_to_tenths(BOTTOM - (BOTTOM - TOP) * if high > low { (value - low) / (high - low) } else { 0.5 })
    };
    let x = |index: usize| round_to_tenths(LEFT + (RIGHT - LEFT) * (index as f64 + 0.5) / rounds.len().max(4) as f64);
    let points = Vec::from_iter(
        rounds
            .iter()
            .enumerate()
            .filter_map(|(index, round)| Some((x(index), value(round)?, round))),
    );
    let line = Vec::from_iter(points.iter().map(|(x, value, _)| format!("{x},{}", y(*value)))).join(" ");
    let grid_values = if all.is_empty() { Vec::new() } else { vec![low, high] };
    html! {
        svg viewBox="0 0 320 122" role="img" {
            @for grid_value in grid_values {
                line.grid x1=(LEFT) x2=(RIGHT) y1=(y(grid_value)) y2=(y(grid_value)) {}
                text x=(LEFT - 6.0) y=(y(grid_value) + 3.0) text-anchor="end" { (axis_label(grid_value)) }
            }
            @for limit in limits { line.bound x1=(LEFT) x2=(RIGHT) y1=(y(limit)) y2=(y(limit)) {} }
            polyline points=(line) {}
            @for (x, value, round) in points {
                circle.bad[bounds.crossed_by(value).is_some()] cx=(x) cy=(y(value)) r="3" { title { "Round " (round.number) ": " (value) } }
            }
            text x=(LEFT) y="118" {
                @if let Some((first, last)) = rounds.first().zip(rounds.last()) { "rounds " (first.number) " to " (last.number) }
                @else { "no round of checks yet" }
            }
        }
    }
}

fn round_to_tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

/// At most three significant digits, which is what the margin has room for.
fn axis_label(value: f64) -> String {
    let scientific = format!("{value:.2e}");
    let rounded = scientific.parse::<f64>().unwrap_or(value).to_string();
    if rounded.len() <= 7 { rounded } else { scientific }
}
