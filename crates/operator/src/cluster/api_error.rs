//! The one place where errors are sorted. The class decides the retry, the log level, the Event and the metric label.

use std::error::Error;

use kube::core::Status;
use serin_api::Kind;

use super::Address;

const TERMINATING: &str = "because it is being terminated";

/// What happens next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorClass {
    /// We decided on an old view. Decide again at once, and tell nobody.
    Conflict,
    /// It may pass. Back off, and hold the release where it is.
    Retriable,
    /// This write will never be accepted. The release fails safely.
    Terminal,
    /// A person must put something right, and then the release resumes by itself.
    Blocked,
}

impl ErrorClass {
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
pub(crate) struct ApiError {
    pub class: ErrorClass,
    pub message: String,
    /// The object does not exist, which some callers expect.
    pub not_found: bool,
}

impl ApiError {
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self { class, message: message.into(), not_found: false }
    }

    pub fn retriable(message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Retriable, message)
    }

    /// The object is no longer as it was decided on.
    pub fn overtaken(address: &Address) -> Self {
        Self::new(ErrorClass::Conflict, format!("{address} has changed"))
    }

    pub fn not_served(kind: Kind) -> Self {
        Self::new(
            ErrorClass::Blocked,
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
            kube::Error::BuildRequest(error) => Self::new(ErrorClass::Blocked, error.to_string()),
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
            _ if says("failed calling webhook") => ErrorClass::Retriable,
            // This is how a budget, or a webhook that stands in for one, says "not now" to an eviction.
            429 if kind == Kind::POD => ErrorClass::Retriable,
            _ if says("denied the request") || says("denied request") => ErrorClass::Terminal,
            404 if !names_object => return Self::not_served(kind),
            404 | 409 | 410 => ErrorClass::Conflict,
            403 if says(TERMINATING) || says("definition is terminating") => ErrorClass::Retriable,
            403 if says("is forbidden: User") || says("exceeded quota") || says("cannot set blockOwnerDeletion") => {
                ErrorClass::Blocked
            }
            400 | 403 | 413 | 422 => ErrorClass::Terminal,
            _ => ErrorClass::Retriable,
        };
        Self { class, message: status.message.clone(), not_found: status.code == 404 && class == ErrorClass::Conflict }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serin_api::crd;

    use super::*;

    fn sorted(code: u16, message: &str) -> ApiError {
        let status = json!({"code": code, "message": message, "details": {"name": "web"}});
        ApiError::of_status(Kind::DEPLOYMENT, &serde_json::from_value(status).unwrap())
    }

    #[test]
    fn a_denial_is_terminal_whatever_its_code() {
        for code in [400, 403, 404, 409, 500] {
            let sorted_error = sorted(code, r#"admission webhook "x" denied the request: no"#);
            assert_eq!((sorted_error.class, sorted_error.not_found), (ErrorClass::Terminal, false));
        }
        assert_eq!(
            sorted(422, "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no").class,
            ErrorClass::Terminal
        );
    }

    #[test]
    fn other_errors_are_sorted_by_what_can_mend_them() {
        let cases = [
            (409, "the object has been modified", ErrorClass::Conflict),
            (404, r#"deployments.apps "web" not found"#, ErrorClass::Conflict),
            (500, r#"Internal error occurred: failed calling webhook "x": connection refused"#, ErrorClass::Retriable),
            (429, "too many requests", ErrorClass::Retriable),
            (401, "Unauthorized", ErrorClass::Retriable),
            (403, r#"deployments.apps "web" is forbidden: User "serin" cannot patch resource"#, ErrorClass::Blocked),
            (403, r#"services "web" is forbidden: exceeded quota: q"#, ErrorClass::Blocked),
            (422, "spec.selector: field is immutable", ErrorClass::Terminal),
        ];
        for (code, message, class) in cases {
            assert_eq!(sorted(code, message).class, class, "{message}");
        }
    }

    #[test]
    fn a_missing_crd_is_named() {
        let sorted_error = ApiError::of_status(crd::CANARY, &Status::failure("404 page not found", "").with_code(404));
        assert_eq!(sorted_error.class, ErrorClass::Blocked);
        assert_eq!(sorted_error.message, "the cluster does not serve canaries.flagger.app v1beta1; install its CRD");
    }
}
