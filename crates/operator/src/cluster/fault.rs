//! The one place where errors are sorted. The class decides the retry, the log level, the Event and the metric label.

use std::error::Error;

use kube::core::Status;
use serin_api::Kind;

use super::Address;

const TERMINATING: &str = "because it is being terminated";

/// What happens next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// We decided on an old view. Decide again at once, and tell nobody.
    Conflict,
    /// It may pass. Back off, and hold the release where it is.
    Retriable,
    /// This write will never be accepted. The release fails safely.
    Terminal,
    /// A person must put something right, and then the release resumes by itself.
    Blocked,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::Conflict, Self::Retriable, Self::Terminal, Self::Blocked];

    pub fn label(self) -> &'static str {
        match self {
            Self::Conflict => "conflict",
            Self::Retriable => "retriable",
            Self::Terminal => "terminal",
            Self::Blocked => "blocked",
        }
    }
}

/// A call that failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Fault {
    pub class: Class,
    pub message: String,
    /// The object does not exist, which some callers expect.
    pub not_found: bool,
}

impl Fault {
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        Self { class, message: message.into(), not_found: false }
    }

    pub fn retriable(message: impl Into<String>) -> Self {
        Self::new(Class::Retriable, message)
    }

    /// The object is no longer as it was decided on.
    pub fn overtaken(address: &Address) -> Self {
        Self::new(Class::Conflict, format!("{address} has changed"))
    }

    pub fn not_served(kind: Kind) -> Self {
        Self::new(
            Class::Blocked,
            format!("the cluster does not serve {} {}; install its CRD", kind.resource(), kind.version),
        )
    }

    /// Whether nothing more can be created in this namespace.
    pub fn is_namespace_terminating(&self) -> bool {
        self.message.contains(TERMINATING)
    }

    /// Sorts the error of a call about `kind`.
    pub fn of(kind: Kind, error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::of_status(kind, status),
            kube::Error::BuildRequest(error) => Self::new(Class::Blocked, error.to_string()),
            error => {
                let root = std::iter::successors(Some(error as &dyn Error), |error| (*error).source()).last();
                Self::retriable(format!("the API server cannot be reached: {}", root.unwrap_or(error)))
            }
        }
    }

    /// The words come before the code: a webhook chooses the code of its own denial, and may pick 409 or 500.
    pub fn of_status(kind: Kind, status: &Status) -> Self {
        let says = |words| status.message.contains(words);
        let names_object = status.details.as_ref().is_some_and(|details| !details.name.is_empty());
        let class = match status.code {
            _ if says("failed calling webhook") => Class::Retriable,
            // This is how a budget, or a webhook that stands in for one, says "not now" to an eviction.
            429 if kind == Kind::POD => Class::Retriable,
            _ if says("denied the request") || says("denied request") => Class::Terminal,
            404 if !names_object => return Self::not_served(kind),
            404 | 409 | 410 => Class::Conflict,
            403 if says(TERMINATING) || says("definition is terminating") => Class::Retriable,
            403 if says("is forbidden: User") || says("exceeded quota") || says("cannot set blockOwnerDeletion") => {
                Class::Blocked
            }
            400 | 403 | 413 | 422 => Class::Terminal,
            _ => Class::Retriable,
        };
        Self { class, message: status.message.clone(), not_found: status.code == 404 && class == Class::Conflict }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sorted(code: u16, message: &str) -> Fault {
        let status = json!({"code": code, "message": message, "details": {"name": "web"}});
        Fault::of_status(Kind::DEPLOYMENT, &serde_json::from_value(status).unwrap())
    }

    #[test]
    fn a_denial_is_terminal_whatever_its_code() {
        for code in [400, 403, 404, 409, 500] {
            let fault = sorted(code, r#"admission webhook "x" denied the request: no"#);
            assert_eq!((fault.class, fault.not_found), (Class::Terminal, false));
        }
        assert_eq!(
            sorted(422, "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no").class,
            Class::Terminal
        );
    }

    #[test]
    fn other_errors_are_sorted_by_what_can_mend_them() {
        let cases = [
            (409, "the object has been modified", Class::Conflict),
            (404, r#"deployments.apps "web" not found"#, Class::Conflict),
            (500, r#"Internal error occurred: failed calling webhook "x": connection refused"#, Class::Retriable),
            (429, "too many requests", Class::Retriable),
            (401, "Unauthorized", Class::Retriable),
            (403, r#"deployments.apps "web" is forbidden: User "serin" cannot patch resource"#, Class::Blocked),
            (403, r#"services "web" is forbidden: exceeded quota: q"#, Class::Blocked),
            (422, "spec.selector: field is immutable", Class::Terminal),
        ];
        for (code, message, class) in cases {
            assert_eq!(sorted(code, message).class, class, "{message}");
        }
    }

    #[test]
    fn a_missing_crd_is_named() {
        let fault = Fault::of_status(Kind::CANARY, &Status::failure("404 page not found", "").with_code(404));
        assert_eq!(fault.class, Class::Blocked);
        assert_eq!(fault.message, "the cluster does not serve canaries.flagger.app v1beta1; install its CRD");
    }
}
