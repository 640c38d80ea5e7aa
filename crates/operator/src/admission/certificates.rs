//! The certificates that serin issues to itself, and when each is trusted, served and dropped.
//!
//! Each is self-signed, so there is no CA key to keep. A successor is trusted for weeks before it is served, and its
//! predecessor for weeks after, so replicas need not agree on the moment.

use std::collections::BTreeMap;

use jiff::{ToSpan, civil::Date};
use k8s_openapi::ByteString;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair, date_time_ymd};
use serde_json::{Value, json};

use super::tls;
use crate::references::data_of;

const LIFETIME_DAYS: i32 = 90;
/// With this many days left, a certificate gets a successor.
const DAYS_LEFT_AT_RENEWAL: i32 = 30;
/// With this many days left, it is no longer served, and its successor is.
const DAYS_LEFT_AT_RETIREMENT: i32 = 15;

/// A certificate and its key, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Pair {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

/// By the day on which each expires. In a Secret they are `<day>.crt` and `<day>.key`, which is a stored format.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Certificates(BTreeMap<Date, Pair>);

impl Certificates {
    /// The certificates in `secret` that are for `host` and match their keys.
    pub fn read(secret: &Value, host: &str) -> Self {
        let data = data_of(secret);
        let pairs = data.iter().filter_map(|(name, certificate)| {
            let day = name.strip_suffix(".crt")?;
            let pair = Pair {
                certificate: certificate.clone(),
                key: data.get(&format!("{day}.key"))?.clone(),
            };
            let expiry = day.parse().ok()?;
            tls::serves(&pair.certificate, &pair.key, host).then_some((expiry, pair))
        });
        Self(pairs.collect())
    }

    /// A copy without the certificates that have expired, and with a successor if one is due.
    pub fn renewed(&self, today: Date, host: &str) -> Result<Self, rcgen::Error> {
        let mut pairs = self.0.clone();
        pairs.retain(|expiry, _| *expiry > today);
        if self.needs_successor(today) {
            let expiry = today.saturating_add(LIFETIME_DAYS.days());
            // The API server's clock may be behind ours.
            pairs.insert(expiry, issue(host, today.saturating_sub(1.day()), expiry)?);
        }
        Ok(Self(pairs))
    }

    /// Whether [`Self::renewed`] would change anything.
    pub fn is_due(&self, today: Date) -> bool {
        self.needs_successor(today) || self.0.keys().any(|expiry| *expiry <= today)
    }

    fn needs_successor(&self, today: Date) -> bool {
        self.0
            .keys()
            .all(|expiry| *expiry <= today.saturating_add(DAYS_LEFT_AT_RENEWAL.days()))
    }

    /// The certificate to serve: the oldest that is not retired.
    pub fn current(&self, today: Date) -> Option<&Pair> {
        self.0
            .iter()
            .find(|(expiry, _)| **expiry > today.saturating_add(DAYS_LEFT_AT_RETIREMENT.days()))
            .map(|(_, pair)| pair)
    }

    /// All that the API server should trust, as a `caBundle`.
    pub fn bundle(&self) -> Value {
        json!(ByteString(
            self.0.values().flat_map(|pair| pair.certificate.clone()).collect()
        ))
    }

    /// The `data` of their Secret.
    pub fn data(&self) -> Value {
        let files = self
            .0
            .iter()
            .flat_map(|(day, pair)| [(day, "crt", &pair.certificate), (day, "key", &pair.key)]);
        files
            .map(|(day, kind, pem)| (format!("{day}.{kind}"), json!(ByteString(pem.clone()))))
            .collect()
    }
}

fn issue(host: &str, from: Date, until: Date) -> Result<Pair, rcgen::Error> {
    let midnight = |day: Date| date_time_ymd(day.year().into(), day.month().unsigned_abs(), day.day().unsigned_abs());
    let mut params = CertificateParams::new([host.to_owned()])?;
    params
        .distinguished_name
        .push(DnType::CommonName, format!("serin until {until}"));
    (params.not_before, params.not_after) = (midnight(from), midnight(until));
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate()?;
    Ok(Pair {
        certificate: params.self_signed(&key)?.pem().into(),
        key: key.serialize_pem().into(),
    })
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    const HOST: &str = "serin-webhook.system.svc";

    #[test]
    fn what_is_served_has_been_trusted_for_two_weeks_and_stays_so_for_two_more() {
        let (mut stored, mut days) = (Certificates::default(), Vec::new());
        for today in date(2030, 1, 1).series(1.day()).take(400) {
            stored = Certificates::read(&json!({"data": stored.renewed(today, HOST).unwrap().data()}), HOST);
            days.push((stored.current(today).unwrap().clone(), stored.clone()));
        }
        for window in days.windows(29) {
            let (served, _) = &window[14];
            assert!(
                window
                    .iter()
                    .all(|(_, trusted)| trusted.0.values().any(|it| it == served) && trusted.0.len() <= 2)
            );
        }
        days.dedup_by(|(a, _), (b, _)| a == b);
        assert_eq!(days.len(), 7);
    }

    #[test]
    fn one_that_is_damaged_expired_or_for_another_host_is_replaced() {
        let today = date(2030, 1, 1);
        let issued = Certificates::default().renewed(today, HOST).unwrap();
        let mut secret = json!({"data": issued.data()});
        assert!(Certificates::read(&secret, HOST) == issued && issued.renewed(today, HOST).unwrap() == issued);
        assert!(Certificates::read(&secret, "other.system.svc").0.is_empty());

        let later = date(2031, 1, 1);
        let renewed = issued.renewed(later, HOST).unwrap();
        assert!(renewed.0.len() == 1 && renewed.current(later).is_some());
        secret["data"]["2030-04-01.key"] = renewed.data()["2031-04-01.key"].clone();
        assert!(Certificates::read(&secret, HOST).0.is_empty());
    }
}
