//! The HTTP request for each [`Call`].

use kube::{
    Resource,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::{Request, request::Error},
};
use serde_json::{Value, json};
use serin_object::{Kind, go_json};

use super::object::Object;
use crate::Call;

/// `kind` is that of `call`, at the version that the cluster serves.
pub(super) fn of(call: &Call, kind: Kind, field_manager: &str) -> Result<http::Request<Vec<u8>>, Error> {
    let mut request = plain(call, kind, field_manager)?;
    // An older CRD would otherwise drop a field that it lacks in silence, and with it perhaps a condition of a match.
    if (kind.in_mesh || kind.has_router_status || kind == Kind::INGRESS)
        && matches!(call, Call::Create(..) | Call::Patch(..))
    {
        let strict = format!("{}&fieldValidation=Strict", request.uri());
        *request.uri_mut() = strict
            .parse()
            .map_err(|error| Error::BuildRequest(http::Error::from(error)))?;
    }
    Ok(request)
}

/// For the objects of `kind` in `namespace`, or in all.
pub(super) fn within(kind: Kind, namespace: Option<&str>) -> Request {
    Request::new(Object::url_path(&kind, if kind.namespaced { namespace } else { None }))
}

fn plain(call: &Call, kind: Kind, field_manager: &str) -> Result<http::Request<Vec<u8>>, Error> {
    let within = |namespace: Option<&str>| within(kind, namespace);
    let field_manager = Some(field_manager.to_owned());
    match call {
        Call::Get(to) => within(Some(&to.name.namespace)).get(&to.name.name, &GetParams::default()),
        Call::List {
            namespace,
            labels,
            limit,
            ..
        } => within(namespace.as_deref()).list(&ListParams::default().labels(labels).limit(*limit)),
        Call::ListEvents { namespace, fields } => within(Some(namespace)).list(&ListParams::default().fields(fields)),
        Call::Create(to, object) => {
            let mut object = object.clone();
            object["apiVersion"] = kind.api_version().into();
            within(Some(&to.name.namespace)).create(
                &PostParams {
                    field_manager,
                    dry_run: false,
                },
                encode(&object),
            )
        }
        Call::Patch(to, patch) => {
            let params = PatchParams {
                field_manager,
                ..PatchParams::default()
            };
            within(Some(&to.name.namespace)).patch(&to.name.name, &params, &Patch::Merge(patch))
        }
        Call::PutStatus(to, object) => {
            let params = PostParams {
                field_manager,
                dry_run: false,
            };
            within(Some(&to.name.namespace)).replace_subresource("status", &to.name.name, &params, encode(object))
        }
        Call::Evict { pod, uid } => {
            let options = uid.as_ref().map(|uid| json!({"preconditions": {"uid": uid}}));
            let eviction = json!({
                "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name.name}, "deleteOptions": options,
            });
            let params = PostParams {
                field_manager,
                dry_run: uid.is_none(),
            };
            within(Some(&pod.name.namespace)).create_subresource("eviction", &pod.name.name, &params, encode(&eviction))
        }
        Call::Delete(to, uid, version) => {
            let only = Preconditions {
                uid: Some(uid.clone()),
                resource_version: Some(version.as_str().to_owned()),
            };
            // A Job's pods would otherwise be orphaned, and run on.
            let how = if kind == Kind::JOB {
                DeleteParams::background()
            } else {
                DeleteParams::default()
            };
            within(Some(&to.name.namespace)).delete(&to.name.name, &how.preconditions(only))
        }
    }
}

/// JSON as Go writes it. The server compares a ControllerRevision's data byte for byte with its own
/// re-encoding, so one stored in any other spelling could never be annotated.
fn encode(object: &Value) -> Vec<u8> {
    go_json(object).into_bytes()
}
