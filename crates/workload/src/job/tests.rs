use super::*;

fn request(when: JobTime) -> JobRequest {
    let selector = |labels: Value| labels.as_object().unwrap().clone();
    JobRequest {
        owner: Owner {
            namespace: "shop".into(),
            name: "web".into(),
            uid: "1".into(),
            by_label: true,
        },
        id: JobId {
            run: 2,
            job: Job {
                name: "smoke".into(),
                cron_job: "tests".into(),
                when,
            },
            succeeded: (when == JobTime::After).then_some(false),
        },
        revision: Revision::stored("$(TOKEN)"),
        address: "web-canary.shop:80".into(),
        deadline: Duration::from_secs(600),
        selectors: vec![
            selector(json!({"app": "web"})),
            selector(json!({"team": "red", "tier": "front"})),
        ],
    }
}

fn rendered(when: JobTime, spec: Value) -> Value {
    request(when).render(&json!({"spec": {"suspend": true, "jobTemplate": {"spec": spec}}}))
}

#[test]
fn only_the_canaries_that_a_cron_job_lists_may_run_it() {
    let lack = |list: Option<Value>| cron_job_problem(&request(JobTime::Before).id.job, list.as_ref(), "web");
    assert_eq!([lack(Some(json!("api, web"))), lack(Some(json!("*")))], [None, None]);
    for list in [Value::Null, json!(""), json!("web-2,we*")] {
        assert!(
            lack(Some(list))
                .unwrap()
                .ends_with("does not list web in its annotation serin.dev/canaries")
        );
    }
    assert_eq!(
        lack(None).unwrap(),
        "CronJob tests, named in spec.analysis.jobs, does not exist"
    );
}

#[test]
fn a_name_never_changes_fits_a_label_and_is_no_other_jobs() {
    let JobRequest { owner, id, .. } = request(JobTime::Before);
    assert_eq!(name(&owner, &id), "web-smoke-2-4d668acdd5");
    let long = |uid: &str, last| {
        let owner = Owner {
            name: "a.".repeat(100),
            uid: uid.into(),
            ..owner.clone()
        };
        let job = Job {
            name: format!("{}{last}", "b".repeat(62)),
            ..id.job.clone()
        };
        name(
            &owner,
            &JobId {
                run: u32::MAX,
                job,
                succeeded: None,
            },
        )
    };
    assert!(long("1", 'x').len() <= 63 && long("1", 'x') != long("1", 'y') && long("1", 'x') != long("2", 'x'));
}

#[test]
fn a_job_outlives_its_end_and_has_a_deadline_if_it_is_waited_for() {
    let spec = |when, spec| rendered(when, spec)["spec"].take();
    let template = json!({"ttlSecondsAfterFinished": 0, "unheardOf": 1});
    assert_eq!(spec(JobTime::During, template.clone()), json!({"unheardOf": 1}));
    assert_eq!(
        spec(JobTime::Before, template),
        json!({"unheardOf": 1, "activeDeadlineSeconds": 600})
    );
    assert_eq!(
        spec(JobTime::After, json!({"activeDeadlineSeconds": 5})),
        json!({"activeDeadlineSeconds": 5})
    );
}

#[test]
fn its_pods_lose_only_the_labels_by_which_a_service_would_select_them() {
    let labels = |labels| {
        let mut job = rendered(JobTime::Before, json!({"template": {"metadata": {"labels": labels}}}));
        job["spec"]["template"]["metadata"]["labels"].take()
    };
    assert_eq!(labels(json!({"app": "web", "team": "red"})), json!({"team": "red"}));
    assert_eq!(
        labels(json!({"app": "k6", "team": "red", "tier": "front"})),
        json!({"app": "k6"})
    );
}

#[test]
fn every_container_is_told_of_the_release_first_and_in_plain_text() {
    let env = json!([{"name": "URL", "value": "$(SERIN_CANARY_ADDRESS)"}, {"name": "SERIN_CANARY", "value": "theirs"}]);
    let pod = json!({"initContainers": [{"env": env}], "containers": [{"env": env}]});
    let job = rendered(JobTime::After, json!({"template": {"spec": pod}}));
    for list in ["initContainers", "containers"] {
        let env = items(&job["spec"]["template"]["spec"][list][0]["env"]);
        assert_eq!(
            Vec::from_iter(env.map(|it| format!("{}={}", it["name"], it["value"]).replace('"', ""))),
            [
                "SERIN_CANARY=web",
                "SERIN_NAMESPACE=shop",
                "SERIN_CANARY_ADDRESS=web-canary.shop:80",
                "SERIN_REVISION=$$(TOKEN)",
                "SERIN_OUTCOME=Failed",
                "URL=$(SERIN_CANARY_ADDRESS)",
            ]
        );
    }
}

#[test]
fn a_job_is_read_by_its_conditions() {
    let read = |status: Value| {
        let mut job = rendered(JobTime::Before, json!({}));
        (job["metadata"]["uid"], job["status"]) = (json!("7"), status);
        View::of(&job).map(|view| (view.state, view.lacks_pods)).unwrap()
    };
    let ended = |kind| json!({"conditions": [{"type": kind, "status": "True", "reason": "Why", "message": "so"}]});
    assert_eq!(read(json!({})), (state_before_first_status(), true));
    assert_eq!(
        read(json!({"active": 1, "failed": 1})),
        (JobState::Running(Some(Duration::from_secs(600))), false)
    );
    assert_eq!(read(ended("Complete")), (JobState::Succeeded, false));
    assert_eq!(
        read(ended("FailureTarget")),
        (JobState::Failed("Why: so".into()), false)
    );
    assert_eq!(
        View::of(&json!({"metadata": {"uid": "7", "labels": {"serin.dev/canary": "web"}}})),
        None
    );
}

#[test]
fn an_outage_is_not_a_refusal_of_pods() {
    let is_refusal = |message| pod_creation_denial(&json!([{"message": message}])).is_some();
    assert!(is_refusal(
        r#"Error creating: pods "a" is forbidden: exceeded quota: q"#
    ));
    assert!(is_refusal(
        r#"Error creating: admission webhook "x" denied the request: no"#
    ));
    assert!(!is_refusal(
        r#"Error creating: Internal error occurred: failed calling webhook "x": permission denied"#
    ));
    assert!(!is_refusal(
        r#"Error creating: Operation cannot be fulfilled on resourcequotas "q""#
    ));
}

#[test]
fn a_job_lacks_pods_while_it_has_fewer_than_it_wants() {
    let lacks_pods = |completions: Value, active: u32, succeeded: u32| {
        let mut job = rendered(JobTime::During, json!({}));
        (job["spec"]["parallelism"], job["spec"]["completions"]) = (json!(10), completions);
        (job["metadata"]["uid"], job["status"]) = (json!("7"), json!({"active": active, "succeeded": succeeded}));
        View::of(&job).unwrap().lacks_pods
    };
    assert!(lacks_pods(Value::Null, 1, 0) && lacks_pods(json!(12), 1, 10));
    assert!(!lacks_pods(Value::Null, 10, 0) && !lacks_pods(Value::Null, 1, 9) && !lacks_pods(json!(12), 2, 10));
}
