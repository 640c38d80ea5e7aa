//! Runs each test at a site of its own, a few at a time.

use std::{
    env, fmt,
    process::ExitCode,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};
use futures::future::LocalBoxFuture;
use libtest_mimic::{Arguments, Completion, Trial};
use serin_e2e::{Cluster, Site, cluster::crds, fixtures::Strategy, sandbox};
use tokio::{
    runtime::Runtime,
    sync::{OnceCell, Semaphore},
};

/// Tests mostly wait, but they share one control plane, and their timings are short. So the costs of the tests that run
/// at once add up to at most this.
const CAPACITY: u8 = 16;

/// How many of the slowest tests are named at the end.
const SLOWEST: usize = 10;

type Body = Arc<dyn for<'a> Fn(&'a mut Site) -> LocalBoxFuture<'a, Result<()>> + Send + Sync>;

#[derive(Clone)]
pub struct Test {
    name: String,
    body: Body,
    strategy: Strategy,
    cost: u8,
    is_long: bool,
}

macro_rules! tests {
    ($($module:ident::$name:ident),* $(,)?) => {
        [$(Test::new(concat!(stringify!($module), "::", stringify!($name)), |site| {
            Box::pin($module::$name(site))
        })),*]
    };
}
pub(crate) use tests;

impl Test {
    pub fn new(
        name: &str,
        body: impl for<'a> Fn(&'a mut Site) -> LocalBoxFuture<'a, Result<()>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            body: Arc::new(body),
            strategy: Strategy::default(),
            cost: 2,
            is_long: false,
        }
    }

    /// For a test that affects the whole cluster.
    pub fn alone(self) -> Self {
        Self { cost: CAPACITY, ..self }
    }

    /// For a test that sends no traffic.
    pub fn low_cost(self) -> Self {
        Self { cost: 1, ..self }
    }

    /// For a test that takes minutes, and is left to `make soak`.
    pub fn long(self) -> Self {
        Self { is_long: true, ..self }
    }

    pub fn within(self, module: &str) -> Self {
        Self {
            name: format!("{module}::{}", self.name),
            ..self
        }
    }

    pub fn under_both_strategies(self) -> [Self; 2] {
        [(Strategy::RollingUpdate, "rolling"), (Strategy::Recreate, "recreate")].map(|(strategy, suffix)| Self {
            name: format!("{}::{suffix}", self.name),
            strategy,
            ..self.clone()
        })
    }
}

/// The error of a test that lacks its data.
#[derive(Debug)]
pub struct Skipped(pub &'static str);

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "skipped: {}", self.0)
    }
}

struct Shared {
    runtime: Runtime,
    /// Started by the first test, so that a filter which matches none starts nothing.
    cluster: OnceCell<Result<Arc<Cluster>>>,
    capacity: Semaphore,
    times: Mutex<Vec<(Duration, String)>>,
}

/// Whether `SERIN_E2E` asks for `test`. Those that run `alone` mostly wait, so `make test` runs other work beside them.
fn is_chosen(test: &Test) -> Result<bool> {
    Ok(match env::var("SERIN_E2E").unwrap_or_default().as_str() {
        "" => true,
        "alone" => test.cost == CAPACITY,
        "together" => test.cost < CAPACITY,
        "none" => false,
        other => bail!("SERIN_E2E is alone, together or none, and not {other}"),
    })
}

pub fn run(tests: Vec<Test>) -> Result<ExitCode> {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(CAPACITY.into());
    let mut chosen = Vec::new();
    for (index, test) in tests.into_iter().enumerate() {
        if is_chosen(&test)? {
            chosen.push((index, test));
        }
    }
    if !arguments.list && !chosen.is_empty() {
        sandbox::enter()?;
        crds::disclaimer(&crds::ROUTERS)
            .into_iter()
            .for_each(|notice| eprintln!("{notice}"));
    }
    let shared = Arc::new(Shared {
        runtime: Runtime::new()?,
        cluster: OnceCell::new(),
        capacity: Semaphore::new(CAPACITY.into()),
        times: Mutex::default(),
    });
    let trials = chosen.into_iter().map(|(index, test)| {
        let (shared, is_long) = (shared.clone(), test.is_long);
        Trial::ignorable_test(test.name.clone(), move || {
            // Not the test's name: messages quote the namespace, and tests search those for words.
            let namespace = format!("site-{index:02}");
            match shared.runtime.block_on(shared.run(&test, &namespace)) {
                Ok(()) => Ok(Completion::Completed),
                Err(error) if error.is::<Skipped>() => Ok(Completion::ignored_with(error)),
                Err(error) => Err(format!("{error:#}").into()),
            }
        })
        .with_ignored_flag(is_long)
    });
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    let mut times = shared.times.lock().unwrap_or_else(PoisonError::into_inner);
    times.sort();
    for (time, name) in times.iter().rev().take(SLOWEST) {
        println!("{:>4} s  {name}", time.as_secs());
    }
    Ok(conclusion.exit_code())
}

impl Shared {
    async fn run(&self, test: &Test, namespace: &str) -> Result<()> {
        let _reserved = self.capacity.acquire_many(test.cost.into()).await?;
        let cluster = self.cluster.get_or_init(Cluster::start).await;
        let cluster = cluster.as_ref().map_err(|error| anyhow!("no cluster: {error:#}"))?;
        let began = Instant::now();
        let mut site = Site::open(cluster, namespace).await?;
        site.strategy = test.strategy;
        let outcome = async {
            (test.body)(&mut site).await?;
            site.verify().await
        };
        let outcome = match outcome.await {
            Err(error) if !error.is::<Skipped>() => {
                // The full report comes only at the end of a long run.
                eprintln!("{}: {error:#}", test.name);
                let failure_report = site.failure_report().await.unwrap_or_else(|why| format!("{why:#}"));
                Err(anyhow!("{error:#}\n{failure_report}"))
            }
            other => other,
        };
        self.times
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push((began.elapsed(), test.name.clone()));
        outcome.and(site.close().await)
    }
}

/// Like `assert_eq!`, but returns an error, so that the site's failure report is printed.
macro_rules! ensure_eq {
    ($found:expr, $expected:expr $(,)?) => {
        match (&$found, &$expected) {
            (found, expected) => anyhow::ensure!(
                *found == *expected,
                "{}:{}: {} is {found:?}, not {expected:?}",
                file!(),
                line!(),
                stringify!($found),
            ),
        }
    };
}
pub(crate) use ensure_eq;
