//! `logs`: what the pods of a side print.

mod container;
mod pods;

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use kube::api::LogParams;
use serde_json::Value;
use serin_api::Side;

use self::container::{Activity, Container};
use super::{CommandContext, waiter::Waiter};
use crate::{
    args::{Logs, Sides},
    canary::Canary,
    cluster::{Cluster, name_of},
    error::{Error, Result},
    output::{Level, print_message},
};

/// How often to look for new pods.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

type Pods = Vec<(Side, Value)>;

pub(super) async fn run(context: CommandContext, options: &Logs) -> Result<()> {
    let CommandContext { cluster, canary, .. } = &context;
    let sides: &[Side] = match options.side {
        Some(Sides::Primary) => &[Side::Stable],
        Some(Sides::Canary) => &[Side::Candidate],
        Some(Sides::Both) => &[Side::Stable, Side::Candidate],
        None if pods::of(cluster, canary, Side::Candidate).await?.is_empty() => &[Side::Stable],
        None => &[Side::Candidate],
    };
    let pods = pods_of(cluster, canary, sides).await?;
    if pods.is_empty() {
        let sides = Vec::from_iter(sides.iter().copied().map(name)).join(" or ");
        let none = format!("{} has no {sides} pods", canary.name());
        if !options.follow {
            return Err(Error::Missing(none));
        }
        print_message(Level::Note, format_args!("{none} yet"));
    }
    if options.follow {
        follow(&context, options, sides, pods).await
    } else {
        print_each(&context, options, pods).await
    }
}

async fn pods_of(cluster: &Cluster, canary: &Canary, sides: &[Side]) -> Result<Pods> {
    let mut all = Vec::new();
    for side in sides {
        all.extend(
            pods::of(cluster, canary, *side)
                .await?
                .into_iter()
                .map(|pod| (*side, pod)),
        );
    }
    Ok(all)
}

/// Prints each pod's log. One that cannot be read is a warning, and the command fails only if none can.
async fn print_each(context: &CommandContext, options: &Logs, pods: Pods) -> Result<()> {
    let params = LogParams {
        previous: options.previous,
        tail_lines: options.tail.map(Into::into),
        ..LogParams::default()
    };
    let mut failures = Vec::new();
    for (side, pod) in &pods {
        let print = async {
            let (container, _) = Container::of(pod, *side, options.container.as_deref())?;
            container
                .print(&context.cluster, &mut params.clone(), context.format)
                .await
        };
        match print.await {
            Ok(()) => {}
            Err(error @ Error::Forbidden(_)) => return Err(error),
            Err(error) => failures.push((name_of(pod), error)),
        }
    }
    let last = if failures.len() == pods.len() {
        failures.pop()
    } else {
        None
    };
    for (pod, error) in failures {
        print_message(Level::Warning, format_args!("{pod}: {error}"));
    }
    last.map_or(Ok(()), |(_, error)| Err(error))
}

/// How far a container's log has been followed.
enum Stream {
    Open,
    /// If the container still runs, as after a restart of the API server, these parameters ask for the rest.
    Closed(LogParams),
}

/// Ends only with an error, such as the Canary's deletion.
async fn follow(context: &CommandContext, options: &Logs, sides: &[Side], mut pods: Pods) -> Result<()> {
    let CommandContext {
        cluster,
        canary,
        format,
    } = context;
    let (mut streams, mut warned) = (HashMap::new(), HashSet::new());
    let mut printing = FuturesUnordered::new();
    // Pods that start later are printed from their first line.
    let mut tail = options.tail.map(i64::from);
    loop {
        let found = pods
            .iter()
            .map(|(side, pod)| Container::of(pod, *side, options.container.as_deref()));
        let found = Vec::from_iter(found);
        if let Some(Err(error)) = found.first()
            && found.iter().all(Result::is_err)
        {
            return Err(error.clone());
        }
        let found = Vec::from_iter(found.into_iter().flatten());
        streams.retain(|known, stream| matches!(stream, Stream::Open) || found.iter().any(|(it, _)| it == known));
        for (container, activity) in found {
            let params = match (streams.get(&container), activity) {
                (None, Activity::Running | Activity::Ended) => LogParams {
                    tail_lines: tail,
                    ..LogParams::default()
                },
                (Some(Stream::Closed(rest)), Activity::Running) => LogParams::clone(rest),
                _ => continue,
            };
            streams.insert(container.clone(), Stream::Open);
            printing.push(async move {
                let mut params = LogParams { follow: true, ..params };
                let ended = container.print(cluster, &mut params, *format).await;
                (container, params, ended)
            });
        }
        tail = None;

        let mut next_poll = pin!(async {
            tokio::time::sleep(POLL_INTERVAL).await;
            Waiter::read_again(async || pods_of(cluster, &canary.reload(cluster).await?, sides).await).await
        });
        pods = loop {
            let (container, rest, ended) = tokio::select! {
                pods = &mut next_poll => break pods?,
                Some(closed) = printing.next() => closed,
            };
            match ended {
                Err(error @ Error::Forbidden(_)) => return Err(error),
                Err(error) if warned.insert(container.clone()) => {
                    print_message(Level::Warning, format_args!("{}: {error}", container.pod));
                }
                _ => {}
            }
            streams.insert(container, Stream::Closed(rest));
        };
    }
}

fn name(side: Side) -> &'static str {
    match side {
        Side::Stable => "primary",
        Side::Candidate => "canary",
    }
}
