//! `kubectl serin`: see and steer releases.
//!
//! ```text
//! cluster -> Canary -> view -> terminal, JSON, YAML or the dashboard
//!    ^-- requests, and edits of the user's own objects      files -> lint
//! ```
//!
//! It has no authority but the user's own credentials, and reaches the operator only through the Canary.

mod args;
mod canary;
mod cluster;
mod commands;
mod dashboard;
mod error;
mod lint;
mod operator;
mod output;
mod rollout;
mod spelling;
mod view;

use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match commands::run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::print_message(output::Level::Error, &error);
            error.exit_code().into()
        }
    }
}
