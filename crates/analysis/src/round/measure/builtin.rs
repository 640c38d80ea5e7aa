//! Counting both sides' requests in Prometheus.

use std::time::Duration;

use futures::future::{try_join, try_join_all};
use jiff::Timestamp;
use serin_api::{BuiltinMeasure, Check, Criterion, Finding, RunningTotals, Side};

use super::{Measurement, Measurer, Traffic};
use crate::{
    Blame, CheckError, Period, Pod, Source,
    builtin::{Counter, LayoutSearch, PeriodCounts, RequiredData},
    compare::{InvalidCounts, Slice},
};

/// How much of the primary's past is its baseline, if the sides have never served together.
const BASELINE: Duration = Duration::from_secs(300);
const USUAL_SCRAPE_INTERVAL: Duration = Duration::from_secs(15);

impl Measurer<'_> {
    pub(super) async fn count_requests(
        &self,
        check: &Check,
        measure: &BuiltinMeasure,
        earlier: &Finding,
    ) -> Result<Measurement, CheckError> {
        let mut periods = self.round.slices(check, measure, earlier);
        let Some((first, last)) = periods.first().zip(periods.last()) else {
            return Ok(Measurement::TooEarly);
        };
        let unjudged = Period {
            from: first.from,
            to: last.to,
        };
        let before = self.earlier_period(check, measure, unjudged, earlier.gathered.as_ref());
        periods.extend(before);

        let server = self.sources.server().await?;
        let required_data = RequiredData::of(measure.metric, matches!(check.criterion, Criterion::Comparison(_)));
        let ([canary, primary], pods) = self.counters(&server, measure, required_data, unjudged.to).await?;
        let (canary, primary) = try_join(
            self.period_counts(&server, canary.as_ref(), &periods),
            self.period_counts(&server, primary.as_ref(), &periods),
        )
        .await?;

        let sides = [&canary, &primary];
        let scraped_at = sides.map(|side| side.iter().filter_map(|counts| counts.scraped_at).max());
        let probes_per_second =
            self.probes_per_pod(&pods, sides.into_iter().flatten().any(|counts| counts.lacks_paths));
        let slice = |((period, canary), primary): ((Period, PeriodCounts), PeriodCounts)| Slice {
            period,
            scraped_at: canary.all_scraped_at,
            canary: canary.counts,
            primary: primary.counts,
        };
        let mut slices = Vec::from_iter(periods.into_iter().zip(canary).zip(primary).map(slice));
        let before = if before.is_some() { slices.pop() } else { None };
        let probes = [pods.len() as f64, self.round.pods[1].into()].map(|pods| pods * probes_per_second);
        Ok(Measurement::Traffic(Traffic {
            slices,
            before,
            scraped_at,
            probes,
        }))
    }

    /// The period of [`Traffic::before`].
    fn earlier_period(
        &self,
        check: &Check,
        measure: &BuiltinMeasure,
        unjudged: Period,
        earlier: Option<&RunningTotals>,
    ) -> Option<Period> {
        let step = self.round.step;
        match check.criterion {
            Criterion::Bounds(_) => {
                let from = self.round.lengthened(unjudged, measure.window, earlier).from;
                (from < unjudged.from).then_some(Period {
                    from,
                    to: unjudged.from,
                })
            }
            Criterion::Comparison(_) => {
                let has_baseline = earlier
                    .iter()
                    .flat_map(|it| &it.evidence.tallies)
                    .any(|it| it.baseline[0] > 0);
                (!step.primary_serves && !has_baseline).then(|| Period::ending(step.split_since, BASELINE))
            }
            Criterion::Traffic(_) => None,
        }
    }

    /// The counters of the judged side and of the other, and the judged side's pods if kubelet probes may be counted.
    async fn counters<'a>(
        &self,
        server: &Source,
        measure: &'a BuiltinMeasure,
        required_data: RequiredData,
        at: Timestamp,
    ) -> Result<([Option<Counter<'a>>; 2], Vec<Pod>), CheckError> {
        let measured_canary = &self.round.measured_canary;
        let (own, others) = match LayoutSearch::needs_addresses(measured_canary) {
            true => try_join(self.sources.pods(measured_canary.side), self.sources.pods(Side::Stable)).await?,
            false => Default::default(),
        };
        let search = LayoutSearch::new(measured_canary, measure, required_data, [&own, &others])
            .map_err(CheckError::permanent)?;
        let found = self.providers.vector(server, &search.query(), at).await?;
        let counters = search.choose_counters(&found).map_err(CheckError::permanent)?;
        let pods = match counters.iter().flatten().any(Counter::may_count_probes) {
            true => self.sources.pods(measured_canary.side).await?,
            false => Vec::new(),
        };
        Ok((counters.map(|counter| counter.map(|it| it.without_probes(&pods))), pods))
    }

    /// One for each of `periods`. A side with no series has had no requests.
    async fn period_counts(
        &self,
        server: &Source,
        counter: Option<&Counter<'_>>,
        periods: &[Period],
    ) -> Result<Vec<PeriodCounts>, CheckError> {
        let Some(counter) = counter else {
            return Ok(vec![PeriodCounts::default(); periods.len()]);
        };
        let ask = async |period: &Period| {
            let mut result = Vec::new();
            for query in counter.queries(period.length()) {
                result.extend(query.with_part_label(self.providers.vector(server, &query.text, period.to).await?));
            }
            Ok::<_, CheckError>(result)
        };
        let results = try_join_all(periods.iter().map(ask)).await?;
        let read = |result: &Vec<_>| match counter.read(result) {
            // A counter's reset can spoil one slice, which is then left out.
            Err(InvalidCounts::Histogram) => Ok(PeriodCounts::default()),
            counts => counts.map_err(|error| CheckError::new(Blame::Backend, error)),
        };
        results.iter().map(read).collect()
    }

    /// The kubelet probes and scrapes a second that one of `pods` gets and that cannot be told from traffic.
    fn probes_per_pod(&self, pods: &[Pod], lacks_paths: bool) -> f64 {
        let probes = pods
            .iter()
            .flat_map(|pod| &pod.probes)
            .filter(|probe| lacks_paths || probe.path == "/");
        let probes = probes.map(|it| 1.0 / it.period.as_secs_f64().max(1.0)).sum::<f64>() / pods.len().max(1) as f64;
        let scrapes = 1.0 / self.round.scrape_interval.max(USUAL_SCRAPE_INTERVAL).as_secs_f64();
        if lacks_paths && probes > 0.0 {
            probes + scrapes
        } else {
            probes
        }
    }
}
