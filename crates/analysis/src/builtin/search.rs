//! Finds which of a provider's layouts Prometheus has series in, under which labels.

use serin_api::{Builtin, BuiltinMeasure, Side};

use super::{
    Pod,
    counter::{Counter, LOOKBACK, PART, SeriesKind, part},
    layouts::{self, Layout, SideSelector},
    outcome::{self, OutcomeLabels, OutcomeSettings},
    selectors::Unmeasurable,
};
use crate::{MeasuredCanary, promql, providers::Series};

/// What a check needs of the series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RequiredData {
    /// What became of each request.
    Outcomes,
    /// The statistic of their durations that bounds apply to.
    DurationStatistic,
    /// The distribution of their durations.
    Buckets,
}

impl RequiredData {
    pub fn of(metric: Builtin, is_compared: bool) -> Self {
        match metric {
            Builtin::SuccessRate => Self::Outcomes,
            Builtin::RequestDuration if is_compared => Self::Buckets,
            Builtin::RequestDuration => Self::DurationStatistic,
        }
    }
}

/// The series that a side might have, best first.
pub(crate) struct LayoutSearch<'a> {
    measure: &'a BuiltinMeasure,
    /// The judged side's counter, and the other's if it can be selected.
    counter_pairs: Vec<[Option<Counter<'a>>; 2]>,
}

/// Why the series that were found cannot be used.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum NoUsableStatus {
    #[error("{series} has no label with the status of its requests, such as {}", .labels.join(" or "))]
    Label {
        series: &'static str,
        labels: &'static [&'static str],
    },
    #[error(
        "Traefik records this server's good gRPC calls as UNKNOWN, like its failed ones; \
         have Prometheus scrape grpc_server_handled_total from its pods, or use a MetricTemplate"
    )]
    TraefiksGrpc,
}

impl<'a> LayoutSearch<'a> {
    /// Whether it needs the pods of both sides.
    pub fn needs_addresses(measured_canary: &MeasuredCanary) -> bool {
        layouts::of(measured_canary.provider)
            .iter()
            .any(|layout| matches!(layout.sides, SideSelector::ByAddress(_)))
    }

    /// `pods` are those of the judged side and of the other.
    pub fn new(
        measured_canary: &MeasuredCanary,
        measure: &'a BuiltinMeasure,
        required_data: RequiredData,
        pods: [&[Pod]; 2],
    ) -> Result<Self, Unmeasurable> {
        let (mut counter_pairs, mut first_error) = (Vec::new(), None);
        for layout in layouts::of(measured_canary.provider) {
            let others = match measured_canary.side {
                Side::Candidate => selectors(measured_canary, &layout, Side::Stable, pods[1]),
                Side::Stable => Ok(Vec::new()),
            };
            let (own, others) = match (
                selectors(measured_canary, &layout, measured_canary.side, pods[0]),
                others,
            ) {
                (Ok(own), Ok(others)) => (own, others),
                // A check with fixed bounds does not need the primary's series.
                (Ok(own), Err(_)) if required_data != RequiredData::Buckets => (own, Vec::new()),
                (Err(why), _) | (_, Err(why)) => {
                    first_error.get_or_insert(why);
                    continue;
                }
            };
            for series_kind in SeriesKind::all(&layout, required_data) {
                let counter = |selector: Option<&String>| Some(Counter::new(layout, series_kind, selector?, measure));
                counter_pairs.extend((0..own.len()).map(|index| [counter(own.get(index)), counter(others.get(index))]));
            }
        }
        match first_error {
            Some(first_error) if counter_pairs.is_empty() => Err(first_error),
            _ => Ok(Self { measure, counter_pairs }),
        }
    }

    /// The query for the current total of each possible counter that has had a sample lately.
    pub fn query(&self) -> String {
        let parts = self.counter_pairs.iter().enumerate().flat_map(|(index, sides)| {
            let counters = sides
                .iter()
                .enumerate()
                .filter_map(|(side, counter)| Some((side, counter.as_ref()?)));
            counters.map(move |(side, counter)| part(&format!("{index}.{side}"), &counter.totals_query(LOOKBACK)))
        });
        Vec::from_iter(parts).join(" or ")
    }

    /// The counters of the judged side and of the other, given the `result` of the query. Both are of the same layout
    /// if they can be. A side that has no series yet gets those of the layout in which the other has.
    pub fn choose_counters(self, result: &[Series]) -> Result<[Option<Counter<'a>>; 2], NoUsableStatus> {
        let series_of = |index: usize, side: usize| {
            let name = format!("{index}.{side}");
            result
                .iter()
                .filter(move |series| series.labels.get(PART) == Some(&name))
        };
        let settings = OutcomeSettings {
            codes: &self.measure.failure_codes,
            unknown_is_success: false,
        };
        let counter = |index: usize, side: usize| self.counter_pairs.get(index)?.get(side)?.as_ref();
        let counted = |index, side| series_of(index, side).map(|it| (&it.labels, it.value));
        // The primary is the better guide, since it is known to work.
        let unknown_means_success =
            |index| outcome::unknown_is_success(counted(index, 1)).or(outcome::unknown_is_success(counted(index, 0)));
        let hides_errors = |index| {
            unknown_means_success(index) == Some(true)
                && [0, 1]
                    .into_iter()
                    .any(|side| outcome::is_mostly_unknown(counted(index, side)))
        };
        let needs_grpc_series = (0..self.counter_pairs.len()).any(hides_errors);
        let is_eligible = |counter: &&Counter| !needs_grpc_series || counter.layout.outcomes == OutcomeLabels::Grpc;
        let counter = |index: usize, side: usize| counter(index, side).filter(is_eligible);
        let is_usable = |index: usize, side: usize| {
            counter(index, side)
                .is_some_and(|it| series_of(index, side).any(|series| it.can_read(&series.labels, settings)))
        };
        let first_usable = |side: usize| (0..self.counter_pairs.len()).find(|index| is_usable(*index, side));

        let unusable =
            (0..self.counter_pairs.len()).find_map(|index| series_of(index, 0).next().and(counter(index, 0)));
        if let (None, Some(Counter { layout, .. })) = (first_usable(0), unusable) {
            return Err(NoUsableStatus::Label {
                series: layout.requests,
                labels: layout.outcomes.labels(),
            });
        }
        let Some(own) = first_usable(0).or(first_usable(1)) else {
            return if needs_grpc_series {
                Err(NoUsableStatus::TraefiksGrpc)
            } else {
                Ok([None, None])
            };
        };
        let other = if is_usable(own, 1) {
            own
        } else {
            first_usable(1).unwrap_or(own)
        };
        let unknown_is_success = unknown_means_success(other).unwrap_or_default();
        Ok([(own, 0), (other, 1)].map(|(index, side)| {
            Some(Counter {
                unknown_is_success,
                ..counter(index, side)?.clone()
            })
        }))
    }
}

fn selectors(
    measured_canary: &MeasuredCanary,
    layout: &Layout,
    side: Side,
    pods: &[Pod],
) -> Result<Vec<String>, Unmeasurable> {
    let alternatives = match layout.sides {
        SideSelector::ByName(select) => select(measured_canary, side)?,
        SideSelector::ByAddress(select) => {
            let service = &measured_canary.service_addresses[side];
            let addresses = pods.iter().map(|pod| &pod.address).chain([service]);
            select(&Vec::from_iter(addresses.filter_map(Option::as_deref)))
        }
    };
    let shared = measured_canary
        .matchers
        .iter()
        .map(|(label, value)| format!(",{label}={}", promql::string(value)));
    let shared = String::from_iter(shared);
    Ok(alternatives.into_iter().map(|selector| selector + &shared).collect())
}
