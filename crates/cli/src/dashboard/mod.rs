//! `dashboard`: the releases as a web page, made here with the user's own credentials.
//!
//! Pages are rendered whole, by templates that escape all text. The script only fetches them again, and posts requests.

mod guard;
mod pages;
mod plot;
mod store;

use std::{net::Ipv4Addr, sync::Arc};

use axum::{
    Router,
    extract::{Path, State},
    http::{StatusCode, header::CONTENT_TYPE},
    middleware,
    response::{Html, IntoResponse, Response},
    routing::{get, post},
};
use futures::future::join3;
use kube::api::ListParams;
use serde_json::Value;
use serin_api::{Action, Kind, Request, Revision, crd};
use tokio::net::TcpListener;

use self::{guard::Guard, store::Store};
use crate::{
    canary::Canary,
    cluster::{Cluster, text},
    error::{Error, Result},
    operator,
    output::{self, plain},
    rollout::Rollout,
    view::{Freeze, Release, RolloutDetails, RolloutSummary, Summary, if_allowed},
};

struct Dashboard {
    cluster: Cluster,
    canaries: Store<Summary>,
    rollouts: Store<RolloutSummary>,
    freezes: Store<Freeze>,
    /// The path of the first page, which holds the token.
    root: String,
}

type DashboardState = State<Arc<Dashboard>>;

pub async fn serve(cluster: Cluster, labels: &str, port: u16) -> Result<()> {
    let canaries = Store::read(&cluster, crd::CANARY, labels, |json| Summary::of(&Canary::new(json))).await?;
    let rollouts = Store::read(&cluster, crd::ROLLOUT, labels, |json| {
        RolloutSummary::of(&Rollout::new(json))
    })
    .await?;
    let freezes = Store::read(&cluster, crd::FREEZE, "", |json| Freeze::of(&json)).await?;
    let cannot_serve = |error| Error::Unavailable(format!("cannot serve on port {port}: {error}"));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .map_err(cannot_serve)?;
    let address = listener.local_addr().map_err(cannot_serve)?;
    let guard = Guard::new(address.port())?;
    let dashboard = Arc::new(Dashboard {
        cluster,
        canaries,
        rollouts,
        freezes,
        root: format!("/{}/", guard.token),
    });
    let pages = Router::new()
        .route("/{token}/", get(overview))
        .route(
            "/{token}/app.js",
            get(([(CONTENT_TYPE, "text/javascript")], include_str!("app.js"))),
        )
        .route(
            "/{token}/style.css",
            get(([(CONTENT_TYPE, "text/css")], include_str!("style.css"))),
        )
        .route("/{token}/{namespace}/{name}", get(release))
        .route("/{token}/{namespace}/rollouts/{name}", get(rollout))
        .route("/{token}/{namespace}/{name}/{action}/{revision}", post(post_request))
        .layer(middleware::from_fn_with_state(guard, guard::check_request))
        .with_state(dashboard.clone());

    output::print(&format!("http://{address}{}\n", dashboard.root))?;
    output::print_stderr([plain(
        "Whoever has that address on this machine acts as you. Ctrl-C stops it.",
    )]);
    let Dashboard {
        cluster,
        canaries,
        rollouts,
        freezes,
        ..
    } = &*dashboard;
    tokio::select! {
        served = axum::serve(listener, pages) => served.map_err(cannot_serve),
        _ = join3(
            canaries.keep_current(cluster),
            rollouts.keep_current(cluster),
            freezes.keep_current(cluster),
        ) => Ok(()),
    }
}

async fn overview(State(dashboard): DashboardState) -> Html<String> {
    let (mut canaries, mut rollouts) = (dashboard.canaries.rows(), dashboard.rollouts.rows());
    // The most urgent come first.
    canaries.sort_by_key(Summary::tone);
    rollouts.sort_by_key(RolloutSummary::tone);
    let problem = dashboard
        .canaries
        .problem()
        .or(dashboard.rollouts.problem())
        .or(dashboard.freezes.problem());
    let notices = [
        problem.map(|why| format!("This is out of date: {why}")),
        Freeze::notice(&dashboard.freezes.rows()),
    ];
    let notices = Vec::from_iter(notices.into_iter().flatten());
    Html(
        pages::overview(
            &dashboard.root,
            &dashboard.cluster.scope_phrase(),
            &canaries,
            &rollouts,
            &notices,
        )
        .into_string(),
    )
}

async fn release(
    State(dashboard): DashboardState,
    Path((_, namespace, name)): Path<(String, String, String)>,
) -> Result<Html<String>> {
    let (cluster, canary) = dashboard.read_canary(&namespace, &name).await?;
    let (release, events) = tokio::join!(Release::read(&cluster, &canary), events_of(&cluster, &canary.json));
    let mut release = release?;
    let events = if_allowed(events, &mut release.unread)?;
    Ok(Html(pages::release(&dashboard.root, &release, events).into_string()))
}

async fn rollout(
    State(dashboard): DashboardState,
    Path([_, namespace, name]): Path<[String; 3]>,
) -> Result<Html<String>> {
    let cluster = dashboard.in_namespace(&namespace)?;
    let rollout = Rollout::named(&cluster, &name).await?;
    let (details, events) = tokio::join!(
        RolloutDetails::read(&cluster, &rollout),
        events_of(&cluster, &rollout.json)
    );
    Ok(Html(
        pages::rollout(&dashboard.root, &details?, if_allowed(events, &mut Vec::new())?).into_string(),
    ))
}

async fn events_of(cluster: &Cluster, object: &Value) -> Result<Vec<Value>> {
    let about_it = format!("involvedObject.uid={}", text(&object["metadata"]["uid"]));
    cluster
        .list_by(Kind::EVENT, ListParams::default().fields(&about_it))
        .await
}

/// A button names the revision that its page showed, so it cannot act on a later one.
async fn post_request(
    State(dashboard): DashboardState,
    Path([_, namespace, name, action, revision]): Path<[String; 5]>,
) -> Result<String> {
    let action = Action::named(&action).ok_or_else(|| Error::Missing("there is no such request".into()))?;
    let (cluster, canary) = dashboard.read_canary(&namespace, &name).await?;
    let answer = operator::request(
        &cluster,
        &canary,
        &Request {
            action,
            revision: Revision::stored(revision),
        },
    )
    .await?;
    if answer.accepted {
        Ok(answer.message)
    } else {
        Err(Error::Failed(answer.message))
    }
}

impl Dashboard {
    fn in_namespace(&self, namespace: &str) -> Result<Cluster> {
        if self.cluster.namespace.as_ref().is_some_and(|only| only != namespace) {
            return Err(Error::Missing(format!(
                "this dashboard shows only the Canaries {}",
                self.cluster.scope_phrase()
            )));
        }
        Ok(self.cluster.in_namespace(namespace))
    }

    async fn read_canary(&self, namespace: &str, name: &str) -> Result<(Cluster, Canary)> {
        let cluster = self.in_namespace(namespace)?;
        let canary = Canary::named(&cluster, name).await?;
        Ok((cluster, canary))
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Failed(_) => StatusCode::CONFLICT,
            Self::Missing(_) => StatusCode::NOT_FOUND,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::Unavailable(_) => StatusCode::BAD_GATEWAY,
            Self::Unanswered(_) => StatusCode::GATEWAY_TIMEOUT,
        };
        (status, self.to_string()).into_response()
    }
}
