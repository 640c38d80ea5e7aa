//! A real Prometheus or VictoriaMetrics, filled with made-up scrapes by remote write.

use super::{server::Server, *};

/// The seconds of a run for which there are samples.
const SECONDS: std::ops::RangeInclusive<i64> = -120..=1500;

pub struct MetricsDatabase {
    server: Arc<Server>,
    /// When the runs' first traffic is.
    start: Timestamp,
    /// The seconds between two samples.
    pub scrape_interval: i64,
    /// The second of a run at which the first is taken.
    pub scrape_offset: i64,
    request: Vec<u8>,
}

impl MetricsDatabase {
    pub fn prometheus() -> Self {
        let server = Server::start("prometheus", |command, _, address| {
            command.args([
                "--config.file=/dev/null",
                "--storage.tsdb.path=data",
                "--web.listen-address",
                &address,
            ]);
            command.args([
                "--web.enable-remote-write-receiver",
                "--enable-feature=native-histograms",
            ]);
        });
        Self {
            server: server.into(),
            start: round(&[]).horizon,
            scrape_interval: 15,
            scrape_offset: 7,
            request: Vec::new(),
        }
    }

    /// VictoriaMetrics treats the last half minute differently, so to test that, its runs began only `seconds` ago.
    pub fn victoria_metrics(seconds: i64) -> Self {
        let server = Server::start("victoria-metrics", |command, _, address| {
            command.args(["-storageDataPath=data", &format!("-httpListenAddr={address}")]);
        });
        let start = Timestamp::from_second(Timestamp::now().as_second() - seconds).unwrap();
        Self {
            server: server.into(),
            start,
            scrape_interval: 15,
            scrape_offset: 7,
            request: Vec::new(),
        }
    }

    /// Adds a counter, written as `name label=value ...`, that grows by `rate` in each second. It exists once it is
    /// above zero.
    pub fn counter(&mut self, series: &str, rate: impl Fn(i64) -> f64) -> &mut Self {
        let total = |until| (*SECONDS.start()..until).map(&rate).sum::<f64>();
        self.gauge(series, |second| {
            Some((total(second) + 1e-6).floor()).filter(|total| *total > 0.0)
        })
    }

    /// The same, at one rate from the first traffic on.
    pub fn steady_counter(&mut self, series: &str, rate: f64) -> &mut Self {
        self.counter(series, during(0.., rate))
    }

    pub fn gauge(&mut self, series: &str, value: impl Fn(i64) -> Option<f64>) -> &mut Self {
        let sample = |second, millis| Some(field(2, [double(1, value(second)?), integer(2, millis)].concat()));
        self.add(series, sample)
    }

    /// Adds a native histogram that has `rate` observations a second, all up to `2^exponent` and over half of that.
    pub fn native(&mut self, series: &str, exponent: i64, rate: i64) -> &mut Self {
        let signed = |number: i64| (number << 1) ^ (number >> 63);
        self.add(series, |second, millis| {
            let count = Some(second * rate).filter(|count| *count > 0)?;
            let span = field(11, [integer(1, signed(exponent)), integer(2, 1)].concat());
            let sum = double(3, count as f64 * (exponent as f64).exp2());
            Some(field(
                4,
                [
                    integer(1, count),
                    sum,
                    integer(6, 0),
                    span,
                    integer(12, signed(count)),
                    integer(15, millis),
                ]
                .concat(),
            ))
        })
    }

    fn add(&mut self, series: &str, sample: impl Fn(i64, i64) -> Option<Vec<u8>>) -> &mut Self {
        let mut labels = Vec::from_iter(
            series
                .split_whitespace()
                .map(|it| it.split_once('=').unwrap_or(("__name__", it))),
        );
        labels.sort();
        let labels = labels
            .iter()
            .map(|(name, value)| field(1, [field(1, *name), field(2, *value)].concat()));
        let seconds = SECONDS.filter(|second| second.rem_euclid(self.scrape_interval) == self.scrape_offset);
        let samples = seconds.filter_map(|second| sample(second, self.start.as_millisecond() + 1000 * second));
        self.request
            .extend(field(1, Vec::from_iter(labels.chain(samples)).concat()));
        self
    }

    /// Stores what has been added, and starts a run at a weight of 50.
    pub async fn run(&mut self, checks: &[Check]) -> Run {
        let request = std::mem::take(&mut self.request);
        // Snappy's format, with nothing compressed.
        let literal = |chunk: &[u8]| [&[61 << 2], &(chunk.len() as u16 - 1).to_le_bytes()[..], chunk].concat();
        let body = [
            varint(request.len() as u64),
            request.chunks(1 << 15).flat_map(literal).collect(),
        ]
        .concat();
        self.server.post("api/v1/write", body).await;
        let mut run = Run::new(&self.server.url, checks);
        (run.round.horizon, run.server) = (self.start, Some(self.server.clone()));
        run.step(0, 50, false);
        run
    }

    /// Has VictoriaMetrics make what it has stored searchable.
    pub async fn flush(&self) {
        self.server.post("internal/force_flush", Vec::new()).await;
    }
}

/// A rate that holds only in these `seconds`.
pub fn during(seconds: impl std::ops::RangeBounds<i64>, rate: f64) -> impl Fn(i64) -> f64 {
    move |second| if seconds.contains(&second) { rate } else { 0.0 }
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

fn integer(tag: u8, number: i64) -> Vec<u8> {
    [vec![tag << 3], varint(number as u64)].concat()
}

fn double(tag: u8, number: f64) -> Vec<u8> {
    [&[tag << 3 | 1], &number.to_le_bytes()[..]].concat()
}

fn field(tag: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [
        &[tag << 3 | 2],
        &varint(bytes.as_ref().len() as u64)[..],
        bytes.as_ref(),
    ]
    .concat()
}
