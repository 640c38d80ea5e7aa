//! Go's flag syntax, which existing manifests depend on, translated for clap.

use std::ffi::OsString;

use clap::Command;

/// Gives each long flag two dashes, and joins it to its value, which may itself begin with a dash.
pub(super) fn translate(command: &Command, args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut args = args.into_iter();
    let mut translated: Vec<_> = args.next().into_iter().collect();
    while let Some(arg) = args.next() {
        let Some(flag) = arg
            .to_str()
            .and_then(|arg| arg.strip_prefix("--").or(arg.strip_prefix('-')))
            .filter(|it| *it != "h")
        else {
            translated.push(arg);
            continue;
        };
        let known = command.get_arguments().find(|known| known.get_long() == Some(flag));
        let mut joined = OsString::from(format!("--{flag}"));
        // A boolean never takes the next argument.
        if known.is_some_and(|known| known.get_action().takes_values() && !known.is_require_equals_set())
            && let Some(value) = args.next()
        {
            joined.push("=");
            joined.push(value);
        }
        translated.push(joined);
    }
    translated
}

pub(super) fn boolean(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("must be true or false"),
    }
}
