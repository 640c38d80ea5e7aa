//! Why a command did not succeed, in one line.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A release failed, a request was refused, or a check found a problem.
    #[error("{0}")]
    Failed(String),
    /// The cluster lacks the object or the kind.
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Forbidden(String),
    /// The cluster could not be asked, or the call may go through another time.
    #[error("{0}")]
    Unavailable(String),
    /// No operator answered, or the time ran out.
    #[error("{0}")]
    Unanswered(String),
}

impl Error {
    /// 2 is clap's, for a wrong command line.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Failed(_) => 1,
            Self::Missing(_) | Self::Forbidden(_) | Self::Unavailable(_) => 3,
            Self::Unanswered(_) => 4,
        }
    }
}
