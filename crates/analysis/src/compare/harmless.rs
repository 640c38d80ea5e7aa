//! The test for harmlessness: a bet that the canary has fewer bad requests than `limit` times the primary's plus
//! `harm`.
//!
//! With a stake `θ`, a slice multiplies wealth by `exp(θ·harm·N) · (1-θ)^c · (1 + θ·limit·N/M)^b`, where the canary has
//! `c` bad requests of `N` and the primary `b` of `M`. If requests fail independently and the canary does that harm or
//! more, this is at most 1 on average, whatever the primary's rate in that slice. So the mean wealth of several stakes
//! ever grows `1/β`-fold with a chance of at most `β`. No test could rule out a rare burst, so none is claimed.

use serin_api::Tally;

use super::{
    bet::{log_wealth, score},
    table::Table,
};

/// Adds one slice to `tally`. `harm` is a share of all requests.
pub(super) fn add_slice(tally: &mut Tally, table: Table, harm: f64) {
    for (it, stake) in tally.harmless.iter_mut().zip(Tally::STAKES) {
        *it = score(log_wealth(*it) + gain(table, harm, stake));
    }
}

/// The logarithm of the factor.
fn gain(table: Table, harm: f64, stake: f64) -> f64 {
    let primary_allowance = table.primary_bad * (stake * table.limit * table.canary / table.primary).ln_1p();
    stake * harm * table.canary + table.canary_bad * (-stake).ln_1p() + primary_allowance
}

/// About how many more requests the canary needs, if it is as good as the primary. None once the harm is ruled out, at
/// a chance `beta` of being wrong. `latest` gives the shares of traffic and the limit that are expected.
pub(super) fn missing_requests(tally: &Tally, latest: Table, harm: f64, beta: f64) -> Option<f64> {
    let wealth = tally.harmless.iter().map(|it| log_wealth(*it).exp()).sum::<f64>();
    let needed = Tally::STAKES.len() as f64 / beta;
    if wealth >= needed {
        return None;
    }
    let rate = tally.expected as f64 / 1000.0 / tally.canary.max(1) as f64;
    let primary = latest.primary / latest.canary;
    let each = Table {
        canary: 1.0,
        primary,
        canary_bad: rate,
        primary_bad: rate * primary,
        ..latest
    };
    let requests = tally.harmless.iter().zip(Tally::STAKES).filter_map(|(it, stake)| {
        let gain = gain(each, harm, stake);
        (gain > 0.0).then(|| (needed.ln() - log_wealth(*it)) / gain)
    });
    Some(requests.fold(f64::INFINITY, f64::min))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean of `of` over the number of bad requests among `requests`.
    fn binomial_mean(requests: u32, rate: f64, of: impl Fn(f64) -> f64) -> f64 {
        let (mut chance, mut mean) = ((1.0 - rate).powi(requests as i32), 0.0);
        for bad in 0..=requests {
            mean += chance * of(bad.into());
            chance *= f64::from(requests - bad) / f64::from(bad + 1) * rate / (1.0 - rate);
        }
        mean
    }

    #[test]
    fn no_stake_gains_on_average_on_a_canary_that_does_the_harm() {
        for (canary, primary, rate) in [(30, 270, 0.0), (30, 270, 0.001), (150, 150, 0.05), (180, 20, 0.3)] {
            for stake in Tally::STAKES {
                let mean = binomial_mean(canary, 1.25 * rate + 0.003, |canary_bad| {
                    binomial_mean(primary, rate, |primary_bad| {
                        let table = Table::of([canary.into(), canary_bad], [primary.into(), primary_bad]);
                        gain(Table { limit: 1.25, ..table }, 0.003, stake).exp()
                    })
                });
                assert!(mean <= 1.0 + 1e-9, "{mean} at {rate} with {stake}");
            }
        }
    }
}
