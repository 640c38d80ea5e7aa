//! The one place where errors are classified. The class decides the retry, the log level, the Event and the metric label.

use std::error::Error;

use kube::core::Status;
use serin_object::Kind;

use crate::Address;

const TERMINATING: &str = "because it is being terminated";

/// What to do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// The decision was made on an old version. Decide again at once, and report nothing.
    Conflict,
    /// It may go away by itself. Back off, and try again.
    Retriable,
    /// This write will never be accepted.
    Terminal,
    /// A person must put something right, such as a role or a quota.
    Blocked,
}

impl ErrorClass {
    /// Every class.
    pub const ALL: [Self; 4] = [Self::Conflict, Self::Retriable, Self::Terminal, Self::Blocked];

    /// Its name in metrics.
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
pub struct ApiError {
    /// What to do about it.
    pub class: ErrorClass,
    /// The API server's message, or why it gave none.
    pub message: String,
    /// The object does not exist, which some callers expect.
    pub not_found: bool,
}

impl ApiError {
    /// An error that is not about a missing object.
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self {
            class,
            message: message.into(),
            not_found: false,
        }
    }

    /// An error that may go away by itself.
    pub fn retriable(message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Retriable, message)
    }

    /// The object is no longer as it was decided on.
    pub fn overtaken(address: &Address) -> Self {
        Self::new(ErrorClass::Conflict, format!("{address} has changed"))
    }

    /// The kind's CRD is missing, or lacks this version.
    pub fn not_served(kind: Kind) -> Self {
        Self::new(
            ErrorClass::Blocked,
            format!(
                "the cluster does not serve {} {}; install its CRD",
                kind.resource(),
                kind.version
            ),
        )
    }

    /// Whether nothing more can be created in this namespace.
    pub fn is_namespace_terminating(&self) -> bool {
        self.message.contains(TERMINATING)
    }

    /// Classifies the error of a call about `kind`.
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

    /// The message counts for more than the code: a webhook chooses the code of its own denial, and may pick 409 or 500.
    pub fn of_status(kind: Kind, status: &Status) -> Self {
        let says = |text| status.message.contains(text);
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
        Self {
            class,
            message: status.message.clone(),
            not_found: status.code == 404 && class == ErrorClass::Conflict,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn classified(code: u16, message: &str) -> ApiError {
        let status = json!({"code": code, "message": message, "details": {"name": "web"}});
        ApiError::of_status(Kind::DEPLOYMENT, &serde_json::from_value(status).unwrap())
    }

    #[test]
    fn a_denial_is_terminal_whatever_its_code() {
        for code in [400, 403, 404, 409, 500] {
            let error = classified(code, r#"admission webhook "x" denied the request: no"#);
            assert_eq!((error.class, error.not_found), (ErrorClass::Terminal, false));
        }
        assert_eq!(
            classified(422, "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no").class,
            ErrorClass::Terminal
        );
    }

    #[test]
    fn other_errors_are_classified_by_what_can_mend_them() {
        let cases = [
            (409, "the object has been modified", ErrorClass::Conflict),
            (404, r#"deployments.apps "web" not found"#, ErrorClass::Conflict),
            (
                500,
                r#"Internal error occurred: failed calling webhook "x": connection refused"#,
                ErrorClass::Retriable,
            ),
            (429, "too many requests", ErrorClass::Retriable),
            (401, "Unauthorized", ErrorClass::Retriable),
            (
                403,
                r#"deployments.apps "web" is forbidden: User "serin" cannot patch resource"#,
                ErrorClass::Blocked,
            ),
            (
                403,
                r#"services "web" is forbidden: exceeded quota: q"#,
                ErrorClass::Blocked,
            ),
            (422, "spec.selector: field is immutable", ErrorClass::Terminal),
        ];
        for (code, message, class) in cases {
            assert_eq!(classified(code, message).class, class, "{message}");
        }
    }

    #[test]
    fn a_missing_crd_is_named() {
        let error = ApiError::of_status(
            Kind::SCALED_OBJECT,
            &Status::failure("404 page not found", "").with_code(404),
        );
        assert_eq!(error.class, ErrorClass::Blocked);
        assert_eq!(
            error.message,
            "the cluster does not serve scaledobjects.keda.sh v1alpha1; install its CRD"
        );
    }
}
