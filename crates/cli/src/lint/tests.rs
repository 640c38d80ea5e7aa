use std::{env, fs, time::Duration};

use serde_json::json;
use serin_api::resources::Provider;

use super::*;

const VALID: &str = "\
apiVersion: flagger.app/v1beta1
kind: Canary
metadata:
  name: web
spec:
  provider: traefik
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  service:
    port: 80
  analysis:
    interval: 1m
    threshold: 3
    stepWeight: 20
    metrics:
      - name: request-success-rate
        thresholdRange: {min: 99}
";

fn report(bytes: impl AsRef<[u8]>) -> Report {
    let options = Lint {
        files: vec![],
        strict: false,
        mesh_provider: Provider::Istio,
        min_interval: Duration::from_secs(10),
    };
    let mut report = Report::default();
    report.add_file("", Ok(bytes.as_ref()), &Schemas::new(), &options);
    report
}

fn lint(bytes: impl AsRef<[u8]>) -> Vec<String> {
    report(bytes)
        .findings
        .iter()
        .map(|it| format!("{}: {}: {}", it.line.unwrap_or(0), it.level, it.message))
        .collect()
}

#[test]
fn each_mistake_has_its_line_its_cause_and_a_guess() {
    assert_eq!(lint(VALID), [""; 0]);
    for (old, new, expected) in [
        (
            "traefik",
            "treafik",
            "6: error: spec.provider: \"treafik\" is not known; did you mean traefik?",
        ),
        (
            "    port: 80\n",
            "    port: 80\n  timeout: 5s\n",
            "10: error: spec.timeout: is not a known field; did you mean spec.service.timeout?",
        ),
        (
            "    threshold: 3\n",
            "    threshold: 3\n    suspend: true\n",
            "13: error: spec.analysis.suspend: is not a known field; did you mean spec.suspend?",
        ),
        (
            "port: 80",
            "port: http",
            "9: error: spec.service.port: must be a number, not \"http\"",
        ),
        (
            "1m",
            "2h",
            "11: error: spec.analysis.interval: \"2h\" must be in minutes or seconds; did you mean 120m?",
        ),
        (
            "20\n",
            "20\n    iterations: 3\n",
            "13: error: spec.analysis.stepWeight: cannot be used with iterations; keep one",
        ),
        (
            "    stepWeight: 20\n",
            "",
            "10: error: spec.analysis: needs one of iterations, stepWeight, stepWeights, steps",
        ),
        (
            "    interval: 1m\n",
            "",
            "10: error: spec.analysis.interval: is required",
        ),
        (
            "20\n",
            "20\n    threshold: 4\n",
            "14: error: spec.analysis.threshold: is given twice, first on line 12",
        ),
        (
            "v1beta1",
            "v1alpha3",
            "1: error: apiVersion: \"flagger.app/v1alpha3\" is not served; did you mean flagger.app/v1beta1?",
        ),
        (
            "flagger.app",
            "flager.app",
            "1: error: apiVersion: \"flager.app/v1beta1\" is not served; did you mean flagger.app/v1beta1?",
        ),
        (
            "flagger.app/",
            "",
            "1: error: apiVersion: \"v1beta1\" is not served; did you mean flagger.app/v1beta1?",
        ),
        (
            "  name: web\n",
            "  name: Web_App\n",
            "4: error: metadata.name: \"Web_App\" is no valid name: use lower-case letters and digits, with - between them",
        ),
        (
            "  name: web\n",
            "  name: web\n  labels: {a b: c}\n",
            "5: error: metadata.labels.a b: \"a b\" may have only letters and digits, with -, _ or . between them",
        ),
        (
            "kind: Canary",
            "kind: canary",
            "2: error: kind: \"canary\" is not known; did you mean Canary?",
        ),
        (
            "  name: web\n",
            "  name: web\n  labels: {on-call: yes}\n",
            "5: error: metadata.labels.on-call: must be text, not true; put it in quotes",
        ),
        (
            "traefik",
            "nginx",
            "5: error: spec.ingressRef: is required with provider nginx",
        ),
        (
            "{min: 99}",
            "{min: 99, max: 1}",
            "16: warning: spec.analysis.metrics[0].thresholdRange has min above max, so request-success-rate can never pass",
        ),
    ] {
        assert_eq!(lint(VALID.replacen(old, new, 1)), [expected], "{new}");
    }
}

#[test]
fn a_mistyped_list_of_metrics_also_leaves_the_release_unchecked() {
    let found = [
        "10: warning: spec.analysis has no metric, hook or Job that can fail, so each release is unchecked",
        "14: error: spec.analysis.metrcs: is not a known field; did you mean metrics?",
    ];
    assert_eq!(lint(VALID.replacen("  metrics:", "  metrcs:", 1)), found);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let wrong = VALID.replace("threshold: 3", "threshold: 3\n    maxWieght: 50 # é");
    let object: Value = serde_saphyr::from_str(&wrong).unwrap();
    let utf16 = |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(format!("\u{feff}{wrong}").encode_utf16().flat_map(bytes));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Service"}, object]});
    let anchored = wrong
        .replace("metadata:\n  name: web", "metadata: &named\n  name: &name web")
        .replace("name: web}", "<<: *named, name: *name}");
    let other = "apiVersion: example.com/v1\nkind: Canary\nspec: {a: 1, a: 2}\n";
    let same_lines = [
        wrong.replace('\n', "\r\n").into(),
        format!("\u{feff}{wrong}").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        anchored.into(),
    ];
    let message = "spec.analysis.maxWieght: is not a known field; did you mean maxWeight?";
    for bytes in same_lines {
        assert_eq!(lint(bytes), [format!("13: error: {message}")]);
    }
    for text in [
        format!("---\n---\n# nothing\n---\n{other}---\nplain words\n---\n{wrong}...\n---\n"),
        object.to_string(),
        format!("{object:#}").replace("  ", "\t"),
        list.to_string(),
        format!("{{\"kind\": \"Pod\"}}{{}}\n{object:#}\n{{}}\n"),
        format!("{other}---\n\u{feff}{wrong}"),
        serde_saphyr::to_string(&list).unwrap(),
    ] {
        let report = report(&text);
        assert_eq!(
            (
                report.objects,
                Vec::from_iter(report.findings.iter().map(|it| &*it.message))
            ),
            (1, vec![message]),
            "{text}"
        );
    }
}

#[test]
fn what_cannot_be_read_or_is_past_the_limits_is_one_error() {
    let level = |n: u32| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 10].join(", "));
    let expanding = format!("a0: &a0 x\n{}", String::from_iter((1..30).map(level)));
    for (bytes, expected) in [
        (vec![b'#'; (8 << 20) + 1], "0: error: is larger than 8 MiB"),
        (b"a: 1\nb: \xe9\n".into(), "2: error: is neither UTF-8"),
        ("a: 1\n b: [\n".into(), "2: error: cannot be parsed"),
        ("[".repeat(100_000).into(), "1: error: cannot be parsed"),
        ("- ".repeat(65).into(), "1: error: cannot be parsed"),
        (br#"[{"apiVersion": "v1"}]"#.into(), "1: error: is a bare list"),
        (expanding.into(), "error: cannot be parsed"),
    ] {
        let found = lint(bytes);
        assert!(
            found.len() == 1 && found[0].contains(expected),
            "{found:?} lacks {expected}"
        );
    }
}

#[test]
fn every_sample_is_free_of_errors() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config/samples");
    let files = ["", "pods", "routers"]
        .into_iter()
        .flat_map(|folder| fs::read_dir(samples.join(folder)).unwrap());
    let mut objects = 0;
    for path in files.map(|file| file.unwrap().path()).filter(|path| path.is_file()) {
        let report = report(fs::read(&path).unwrap());
        objects += report.objects;
        assert!(
            report.findings.iter().all(|it| it.level < Level::Error),
            "{path:?}: {:?}",
            lint(fs::read(&path).unwrap())
        );
    }
    assert!(objects > 25);
}

#[test]
#[ignore = "needs SERIN_MANIFESTS"]
fn outside_data_users_manifests_have_errors_only_where_their_authors_erred() {
    let folder = env::var_os("SERIN_MANIFESTS").expect("SERIN_MANIFESTS must name a folder of manifests");
    let mistakes: [&[&str]; 8] = [
        &["warning: spec.analysis.stepWeight: has no effect. Progressive traffic is not supported"],
        &[
            "error: spec.targetRef: is given twice",
            "error: spec.analysis: is given twice",
        ],
        &[
            "spec.thresholds: is not a known",
            "secretRef.key: is not a known",
            "address: is not a template",
            "args",
        ],
        &["error: spec.analysis.stepWeights: cannot be used with stepWeight"],
        &[
            "stepWeight: cannot be used with iterations",
            "metricsRef: is not a known field; did you mean metrics?",
        ],
        &["error: spec.analysis.webhooks[2].timeout: \"24h\" must be in minutes or seconds"],
        &[
            "primaryService: is not a known field; did you mean primary?",
            "spec.canaryAnalysis: is the old name",
        ],
        &["error: spec.targetRef: is required; if this is a Kustomize patch"],
    ];
    let mut seen = 0;
    for file in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let Ok(number) = file.file_name().to_string_lossy()[..2].parse::<usize>() else {
            continue;
        };
        let found = lint(fs::read(file.path()).unwrap()).join("\n");
        match number.checked_sub(23) {
            None => assert!(!found.contains(": error: "), "{number}: {found}"),
            Some(index) => mistakes[index]
                .iter()
                .for_each(|it| assert!(found.contains(it), "{number}: {found}")),
        }
        seen += 1;
    }
    assert_eq!(seen, 30);
}

#[test]
fn a_mirror_to_a_service_needs_its_port() {
    let mirrored = VALID
        .replace("traefik", "gatewayapi:v1")
        .replace("port: 80", "port: 80\n    mirror: [{backendRef: {name: x}}]");
    assert!(
        lint(mirrored)
            .iter()
            .any(|it| it.starts_with("10: error: spec.service.mirror[0].backendRef.port"))
    );
}

#[test]
fn a_rollout_is_linted_and_argos_is_ignored() {
    let sample = include_str!("../../../../config/samples/rollout.yaml");
    assert_eq!((lint(sample), report(sample).objects), (vec![], 1));
    let twice = "9: error: spec.waves[1].canaries: names api, which spec.waves[0] has named already";
    assert_eq!(lint(sample.replace("[web]", "[api]")), [twice]);
    let misplaced = "2: error: apiVersion: \"flagger.app/v1beta1\" is not served; did you mean serin.dev/v1alpha1?";
    assert_eq!(
        lint(sample.replace("serin.dev/v1alpha1", "flagger.app/v1beta1")),
        [misplaced]
    );
    assert_eq!(report(sample.replace("serin.dev", "argoproj.io")).objects, 0);
}

#[test]
fn a_retired_teams_connector_is_named() {
    let provider =
        "apiVersion: flagger.app/v1beta1\nkind: AlertProvider\nmetadata: {name: teams}\nspec:\n  type: msteams\n";
    let found = lint(format!(
        "{provider}  address: https://example.webhook.office.com/webhookb2/a\n"
    ));
    assert!(
        matches!(&found[..], [it] if it.starts_with("6: warning") && it.contains("has retired")),
        "{found:?}"
    );
}
