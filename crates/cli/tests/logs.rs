//! `kubectl serin logs`, against a mock API server. It ignores label selectors, but for Knative's and a Service's, so
//! that every pod in it looks like the workload's own.

#![cfg(test)]

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    net::Ipv4Addr,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, Uri},
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

/// By plural and name.
type Objects = Arc<Mutex<BTreeMap<(String, String), Value>>>;

struct Cluster {
    objects: Objects,
    kubeconfig: PathBuf,
    _runtime: Runtime,
}

/// A log is one line, which tells what was asked for.
async fn answer(State(objects): State<Objects>, uri: Uri) -> (StatusCode, String) {
    let objects = objects.lock().unwrap();
    let query = uri.query().unwrap_or_default().trim_start_matches('&');
    let error_reply = |code: StatusCode, message: &str| {
        (
            code,
            json!({"kind": "Status", "status": "Failure", "code": code.as_u16(), "message": message}).to_string(),
        )
    };
    let path = uri.path().split_once("/namespaces/shop/").unwrap().1;
    match Vec::from_iter(path.split('/'))[..] {
        ["pods", pod, "log"] if pod.ends_with("pending") => error_reply(StatusCode::BAD_REQUEST, "waiting to start"),
        ["pods", pod, "log"] if pod.ends_with("noisy") => (StatusCode::OK, "\x1b[31ma\tb\x1b[0m\rc\r\nend".into()),
        ["pods", _, "log"] => (StatusCode::OK, format!("{query}\n")),
        [plural, name] => match objects.get(&(plural.into(), name.into())) {
            Some(object) => (StatusCode::OK, object.to_string()),
            None => error_reply(StatusCode::NOT_FOUND, "not found"),
        },
        _ => {
            let revision = query
                .split_once("revision%3D")
                .and_then(|(_, rest)| rest.split('&').next());
            let is_selected = |it: &&Value| revision.is_none_or(|name| it["metadata"]["labels"]["revision"] == name);
            let listed = objects
                .iter()
                .filter(|((plural, _), _)| plural == path)
                .map(|(_, it)| it)
                .filter(is_selected);
            (StatusCode::OK, json!({"items": Vec::from_iter(listed)}).to_string())
        }
    }
}

impl Cluster {
    fn with_canary(kind: &str, provider: &str) -> Self {
        let (runtime, objects) = (Runtime::new().unwrap(), Objects::default());
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(axum::serve(listener, Router::new().fallback(answer).with_state(objects.clone())).into_future());
        let kubeconfig = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("logs-{}.json", address.port()));
        let config = json!({
            "current-context": "mock",
            "clusters": [{"name": "mock", "cluster": {"server": format!("http://{address}")}}],
            "contexts": [{"name": "mock", "context": {"cluster": "mock", "namespace": "shop"}}],
        });
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        let cluster = Self {
            objects,
            kubeconfig,
            _runtime: runtime,
        };
        let division = if kind == "StatefulSet" { "ordinals" } else { "routes" };
        let binding =
            json!({"kind": kind, "target": "web", "service": "web", "provider": provider, "division": division});
        let summary = json!({"promoted": "r1", "applied": "r2"});
        cluster.add(
            "canaries",
            "web",
            "",
            json!({"status": {"release": {"binding": binding, "summary": summary}}}),
        );
        cluster
    }

    /// The primary has one pod, and a sibling with the same labels has another.
    fn of_deployments() -> Self {
        let cluster = Self::with_canary("Deployment", "traefik");
        for name in ["web", "web-primary", "other-primary"] {
            cluster.add("deployments", name, "", json!({}));
            cluster.add("replicasets", &format!("{name}-set"), name, json!({}));
        }
        cluster.add_pod("old", "web-primary-set", "r1");
        cluster.add_pod("siblings", "other-primary-set", "r0");
        cluster
    }

    /// Its name is its uid too.
    fn add(&self, plural: &str, name: &str, owner: &str, mut object: Value) {
        let metadata = json!({"name": name, "namespace": "shop", "uid": name, "ownerReferences": [{"uid": owner}]});
        serin_api::apply_patch(&mut object, json!({"metadata": metadata}));
        self.objects
            .lock()
            .unwrap()
            .insert((plural.into(), name.into()), object);
    }

    fn add_pod(&self, name: &str, owner: &str, revision: &str) {
        self.add("pods", name, owner, pod(revision, json!({"state": {"running": {}}})));
    }

    fn command(&self, flags: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-serin"));
        command.env_clear().args(["logs", "web"]).args(flags.split_whitespace());
        command.arg("--kubeconfig").arg(&self.kubeconfig);
        command
    }

    /// The exit code, standard output and standard error.
    fn run(&self, flags: &str) -> (i32, String, String) {
        let ran = self.command(flags).output().unwrap();
        (
            ran.status.code().unwrap(),
            String::from_utf8(ran.stdout).unwrap(),
            String::from_utf8(ran.stderr).unwrap(),
        )
    }

    #[track_caller]
    fn prints(&self, flags: &str, lines: &[&str]) {
        let (code, out, err) = self.run(flags);
        assert_eq!((code, Vec::from_iter(out.lines())), (0, lines.to_vec()), "{err}");
    }
}

fn pod(revision: &str, mut status: Value) -> Value {
    status["name"] = json!("app");
    json!({
        "metadata": {
            "labels": {"controller-revision-hash": revision, "revision": revision},
            "annotations": {"kubectl.kubernetes.io/default-container": "app"},
        },
        "spec": {"containers": [{"name": "proxy"}, {"name": "app"}]},
        "status": {"containerStatuses": [status]},
    })
}

const OLD: &str = "[primary old] container=app";
const NEW: &str = "[canary new] container=app";

#[test]
fn the_default_is_the_canary_while_it_has_pods_and_a_siblings_pods_are_never_shown() {
    let cluster = Cluster::of_deployments();
    cluster.prints("", &[OLD]);
    assert_eq!(
        cluster.run("--side canary"),
        (3, String::new(), "error: web has no canary pods\n".into())
    );
    cluster.add_pod("new", "web-set", "r2");
    cluster.prints("", &[NEW]);
    cluster.prints("--side primary", &[OLD]);
    cluster.prints("--side both", &[OLD, NEW]);
}

#[test]
fn every_kind_of_target_has_its_two_sides() {
    let kinds = [
        ("DaemonSet", "traefik", "daemonsets", "web-primary"),
        ("StatefulSet", "kubernetes", "statefulsets", "web"),
        ("Service", "knative", "unused", ""),
        ("Service", "traefik", "services", ""),
    ];
    for (kind, provider, plural, primary) in kinds {
        let cluster = Cluster::with_canary(kind, provider);
        for (name, revision) in [("web", "r0"), ("web-primary", "r1"), ("web-canary", "r2")] {
            let object = json!({"spec": {"selector": {"revision": revision}}, "status": {"currentRevision": "r1"}});
            cluster.add(plural, name, "", object);
        }
        cluster.add_pod("old", primary, "r1");
        cluster.add_pod("new", "web", "r2");
        cluster.add_pod("siblings", "other", "r0");
        cluster.prints("--side both", &[OLD, NEW]);
    }
}

#[test]
fn the_container_the_tail_and_the_previous_run_are_asked_for() {
    let cluster = Cluster::of_deployments();
    cluster.prints(
        "-c proxy --tail 5 --previous",
        &["[primary old] container=proxy&previous=true&tailLines=5"],
    );
    cluster.prints(
        "-o json",
        &[r#"{"side":"primary","pod":"old","container":"app","line":"container=app"}"#],
    );
    for flags in ["-c ap", "-c ap --follow"] {
        assert_eq!(
            cluster.run(flags),
            (
                3,
                String::new(),
                "error: old has no container ap, only proxy, app\n".into()
            )
        );
    }
}

#[test]
fn a_pod_with_no_log_hides_no_others_and_no_line_moves_the_cursor() {
    let cluster = Cluster::of_deployments();
    cluster.add_pod("a-pending", "web-set", "r2");
    assert_eq!(cluster.run(""), (1, String::new(), "error: waiting to start\n".into()));
    cluster.add_pod("noisy", "web-set", "r2");
    let out = "[canary noisy] a\tb c\n[canary noisy] end\n";
    assert_eq!(
        cluster.run(""),
        (0, out.into(), "warning: a-pending: waiting to start\n".into())
    );
}

struct Following(Child);

impl Drop for Following {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

#[test]
fn following_takes_up_new_pods_restarted_containers_and_logs_that_were_cut_off() {
    let cluster = Cluster::of_deployments();
    let ended = |restarts: u8| pod("r2", json!({"restartCount": restarts, "lastState": {"terminated": {}}}));
    cluster.add("pods", "crashing", "web-set", ended(0));
    let mut child = Following(
        cluster
            .command("--follow --tail 1")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let (out, (sender, lines)) = (BufReader::new(child.0.stdout.take().unwrap()), mpsc::channel());
    thread::spawn(move || out.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let next = || lines.recv_timeout(Duration::from_secs(60)).unwrap();

    assert_eq!(next(), "[canary crashing] container=app&follow=true&tailLines=1");
    cluster.add("pods", "crashing", "web-set", ended(1));
    assert_eq!(next(), "[canary crashing] container=app&follow=true");
    cluster.add_pod("new", "web-set", "r2");
    assert_eq!(next(), "[canary new] container=app&follow=true");
    assert!(next().starts_with("[canary new] container=app&follow=true&sinceTime="));
}
