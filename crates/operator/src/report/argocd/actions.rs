//! The actions on a Canary.

use serde_json::{Value, json};
use serin_api::{Action, REQUEST, Request, Revision};

use super::{canary, patched, run, script};

/// The text that `action` leaves in the annotation, or its error.
fn ask(action: Action, canary: &Value, parameters: Value) -> Result<String, String> {
    let script = format!("local action = {:?}\n{}", action.as_str(), script("request"));
    let answer = run(&script, canary, &parameters);
    match answer["error"].as_str() {
        Some(error) => Err(error.to_owned()),
        None => Ok(answer["metadata"]["annotations"][REQUEST].as_str().unwrap().to_owned()),
    }
}

fn in_release(version: &str) -> Value {
    patched(
        &canary("mid_release"),
        json!({"metadata": {"resourceVersion": version, "annotations": null}}),
    )
}

#[test]
fn each_action_is_a_new_request_for_the_revision_in_the_status() {
    let revision = Revision::stored(in_release("7")["status"]["lastAppliedSpec"].as_str().unwrap());
    for action in Action::ALL {
        let [first, second] = ["7", "8"].map(|version| ask(action, &in_release(version), Value::Null).unwrap());
        assert_eq!(
            first.parse(),
            Ok(Request {
                action,
                revision: revision.clone()
            })
        );
        assert_ne!(first, second);
    }
}

#[test]
fn an_action_for_a_revision_that_has_been_replaced_is_not_made() {
    let canary = in_release("7");
    let promote = |revision: &Value| ask(Action::Promote, &canary, json!({"revision": revision}));
    assert!(
        promote(&json!("s1-earlier"))
            .unwrap_err()
            .contains("and not s1-earlier")
    );
    assert!(promote(&canary["status"]["lastAppliedSpec"]).is_ok());
    assert!(promote(&json!("")).is_ok());
}

#[test]
fn no_other_request_replaces_an_abort_that_has_yet_to_be_answered() {
    let abort = ask(Action::Abort, &in_release("7"), Value::Null).unwrap();
    let pending = patched(&in_release("8"), json!({"metadata": {"annotations": {REQUEST: abort}}}));
    assert!(
        ask(Action::Promote, &pending, Value::Null)
            .unwrap_err()
            .contains("earlier abort")
    );
    assert!(ask(Action::Abort, &pending, Value::Null).is_ok());
    let answered = patched(
        &pending,
        json!({"status": {"request": {"text": abort, "accepted": true}}}),
    );
    assert!(ask(Action::Retry, &answered, Value::Null).is_ok());
}

#[test]
fn a_refusal_shows_in_the_health_message() {
    let answer = json!({"text": "approve", "accepted": false, "message": "Nothing waits for approval."});
    let health = run(
        &script("canary"),
        &patched(&in_release("7"), json!({"status": {"request": answer}})),
        &Value::Null,
    );
    assert!(
        health["message"]
            .as_str()
            .unwrap()
            .ends_with("refused: Nothing waits for approval."),
        "{health}"
    );
}

#[test]
fn only_the_actions_that_fit_the_phase_are_offered() {
    let offered = |canary: Value| {
        let actions = run(&script("discovery"), &canary, &Value::Null);
        assert_eq!(actions.get("error"), None);
        Vec::from_iter(
            Action::ALL
                .map(Action::as_str)
                .into_iter()
                .filter(|name| actions[name]["disabled"] == false),
        )
    };
    assert_eq!(offered(canary("mid_release")), ["abort", "approve", "promote"]);
    assert_eq!(offered(canary("failed")), ["retry"]);
    assert_eq!(
        offered(patched(
            &canary("stateful_set"),
            json!({"status": {"phase": "Promoting"}})
        )),
        ["abort"]
    );
    for canary in [
        canary("at_rest"),
        canary("mid_promotion"),
        patched(&canary("failed"), json!({"status": null})),
    ] {
        assert_eq!(offered(canary), [""; 0]);
    }
}
