//! The flags and variables for alerts.

use std::ffi::OsString;

use clap::{Args, error::ErrorKind};
use serin_api::resources::AlertProviderType;
use serin_notify::{Chat, ChatSettings};

// URLs are plain strings here, since clap's errors would quote one that it refused.
#[derive(Debug, Args)]
pub(super) struct AlertFlags {
    /// The Slack webhook for Canaries that list no alerts; SLACK_URL overrides it
    #[arg(long, value_name = "URL")]
    slack_url: Option<String>,
    /// A bot token, for Slack's chat.postMessage; SLACK_TOKEN overrides it
    #[arg(long, value_name = "TOKEN")]
    slack_token: Option<String>,
    /// The proxy for Slack; SLACK_PROXY_URL overrides it
    #[arg(long, value_name = "URL")]
    slack_proxy_url: Option<String>,
    /// The sender's name in Slack
    #[arg(long, value_name = "NAME", default_value = "flagger")]
    slack_user: String,
    /// The channel in Slack [default: the webhook's own]
    #[arg(long, value_name = "CHANNEL", default_value = "", hide_default_value = true)]
    slack_channel: String,
    /// The Teams webhook, which takes the place of Slack; MSTEAMS_URL overrides it
    #[arg(long, value_name = "URL")]
    msteams_url: Option<String>,
    /// The proxy for Teams; MSTEAMS_PROXY_URL overrides it
    #[arg(long, value_name = "URL")]
    msteams_proxy_url: Option<String>,
    /// A name for this cluster, to show in every alert
    #[arg(long, value_name = "NAME")]
    pub cluster_name: Option<String>,
}

impl AlertFlags {
    /// The receiver for Canaries that list none.
    pub fn chat(&self, variable: impl Fn(&str) -> Option<OsString>) -> Result<Option<Chat>, clap::Error> {
        let value = |name, flag: &Option<String>| {
            let from_variable = variable(name)
                .and_then(|value| value.into_string().ok())
                .filter(|it| !it.trim().is_empty());
            from_variable.or(flag.clone()).unwrap_or_default()
        };
        let chat = |service, settings| {
            let invalid = |bad| clap::Error::raw(ErrorKind::InvalidValue, format!("the {service} {bad}\n"));
            Chat::new(service, settings).map_err(invalid)
        };
        let teams = ChatSettings {
            address: &value("MSTEAMS_URL", &self.msteams_url),
            proxy: &value("MSTEAMS_PROXY_URL", &self.msteams_proxy_url),
            ..ChatSettings::default()
        };
        let slack = ChatSettings {
            address: &value("SLACK_URL", &self.slack_url),
            token: &value("SLACK_TOKEN", &self.slack_token),
            proxy: &value("SLACK_PROXY_URL", &self.slack_proxy_url),
            channel: &self.slack_channel,
            username: &self.slack_user,
        };
        match chat(AlertProviderType::MsTeams, teams)? {
            Some(teams) => Ok(Some(teams)),
            None => chat(AlertProviderType::Slack, slack),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::process::flags::Flags;

    fn receiver(flags: &str, slack_url: &str) -> Result<Option<String>, String> {
        let args = ["serin"].into_iter().chain(flags.split_whitespace()).map(Into::into);
        let flags = Flags::read(args, |name| (name == "SLACK_URL").then(|| slack_url.into()));
        flags
            .map(|flags| flags.chat.map(|chat| chat.to_string()))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn a_variable_beats_its_flag_and_teams_beats_slack() {
        let is = |chat: &str| Ok(Some(chat.to_owned()));
        assert_eq!(
            receiver("-slack-url= -slack-channel=general -slack-user flagger", ""),
            Ok(None)
        );
        assert_eq!(receiver("-slack-url=http://flag", ""), is("slack at http://flag"));
        assert_eq!(
            receiver("-slack-url=http://flag", "http://variable\n"),
            is("slack at http://variable")
        );
        assert_eq!(
            receiver("-msteams-url http://teams", "http://variable"),
            is("msteams at http://teams")
        );
    }

    #[test]
    fn a_bad_url_stops_the_start_and_is_not_quoted() {
        let error = "error: the slack address must be a URL that starts with http:// or https://\n";
        assert_eq!(receiver("", "secret"), Err(error.into()));
    }
}
