use serde_json::{from_value, json};

use super::*;

const HOOK: &str = "https://chat.test/hook";
const WORKFLOW: &str = "https://a.environment.api.powerplatform.com/powerautomate/automations/direct/workflows/1/triggers/manual/paths/invoke?sig=x";

fn chat(service: ChatService, address: &str) -> Chat {
    Chat::new(
        service,
        ChatSettings {
            address,
            ..ChatSettings::default()
        },
    )
    .unwrap()
    .unwrap()
}

fn every_chat() -> impl Iterator<Item = Chat> {
    ChatService::ALL
        .into_iter()
        .map(|service| chat(service, HOOK))
        .chain([chat(ChatService::MsTeams, WORKFLOW)])
}

/// With `text` as its detail and as its one field.
fn alert(text: &str) -> Alert {
    Alert {
        namespace: "shop".into(),
        name: "web".into(),
        severity: Severity::Error,
        headline: "Failed",
        detail: Some(text.into()),
        fields: vec![("Cluster", text.into())],
    }
}

#[test]
fn slack_gets_an_attachment_with_its_control_characters_escaped() {
    let attachment = json!({
        "color": "danger",
        "author_name": "web.shop",
        "fallback": "web.\u{200B}shop: Failed",
        "text": "Failed: `9.5 &lt; 99 &amp; '*'`",
        "mrkdwn_in": ["text", "fields"],
        "fields": [{"title": "Cluster", "value": "`9.5 &lt; 99 &amp; '*'`", "short": false}],
    });
    assert_eq!(
        chat(ChatService::Slack, HOOK).payload(&alert("9.5 < 99 & `*`")),
        json!({"username": "flagger", "icon_emoji": ":rocket:", "attachments": [attachment]})
    );
}

#[test]
fn text_cannot_leave_its_code_span() {
    for service in [ChatService::Discord, ChatService::Rocket] {
        let payload = chat(service, HOOK).payload(&alert("` **a** < b\n\n```\r\n> c\u{202E}"));
        assert_eq!(payload["attachments"][0]["text"], "Failed: `' **a** < b ''' > c`");
        assert_eq!(payload["attachments"][0]["fields"][0]["value"], "`' **a** < b ''' > c`");
    }
}

#[test]
fn a_teams_connector_gets_a_message_card_with_neither_markdown_nor_html() {
    let section = json!({
        "activityTitle": "Failed: &#91;a&#93;(b) &#42;c&#42; &#60; &#38;",
        "activitySubtitle": "web.\u{200B}shop",
        "facts": [{"name": "Cluster", "value": "&#91;a&#93;(b) &#42;c&#42; &#60; &#38;"}],
        "markdown": false,
    });
    assert_eq!(
        chat(ChatService::MsTeams, "https://a.webhook.office.com/webhookb2/x").payload(&alert("[a](b) *c* < &")),
        json!({
            "@type": "MessageCard",
            "@context": "http://schema.org/extensions",
            "themeColor": "FF0000",
            "summary": "web.shop",
            "sections": [section],
        })
    );
}

#[test]
fn a_teams_workflow_gets_an_adaptive_card_of_text_runs() {
    for url in [
        WORKFLOW,
        "https://prod-1.westus.logic.azure.com:443/workflows/1/triggers/manual/paths/invoke",
    ] {
        let payload = chat(ChatService::MsTeams, url).payload(&alert("*a*"));
        let attachment = &payload["attachments"][0];
        assert_eq!(
            [&payload["type"], &attachment["contentType"]],
            ["message", "application/vnd.microsoft.card.adaptive"]
        );
        let blocks = attachment["content"]["body"].as_array().unwrap();
        let runs = blocks.iter().flat_map(|block| block["inlines"].as_array().unwrap());
        assert_eq!(
            Vec::from_iter(runs.filter(|run| run["type"] == "TextRun").map(|run| &run["text"])),
            ["web.\u{200B}shop", "Failed: *a*", "Cluster: ", "*a*"]
        );
    }
}

#[test]
fn google_chat_gets_a_card_with_html_escaped() {
    let section = |text: &str| json!({"widgets": [{"textParagraph": {"text": text}}]});
    let sections = [
        "<font color=\"#FF0000\"><b>Failed: &lt; b&gt;&amp;</b></font>",
        "Cluster<br><b>&lt; b&gt;&amp;</b>",
    ];
    let card = json!({"header": {"title": "serin", "subtitle": "web.shop"}, "sections": sections.map(section)});
    assert_eq!(
        chat(ChatService::GChat, HOOK).payload(&alert("< b>&")),
        json!({"cardsV2": [{"cardId": "alert", "card": card}]})
    );
}

#[test]
fn no_service_is_sent_a_mention_or_a_link() {
    let mentions_and_links = [
        "<!channel>",
        "<@U1>",
        "@everyone",
        "<users/all>",
        "<at>",
        "#ops",
        "ftp://",
        "lure.test",
        ":fire:",
        "{{DATE",
    ];
    for chat in every_chat() {
        let sent = chat.payload(&alert(&mentions_and_links.join(" "))).to_string();
        // A service may look for them after it has decoded the entities.
        let decoded = [
            ("&lt;", "<"),
            ("&gt;", ">"),
            ("&#60;", "<"),
            ("&#62;", ">"),
            ("&#35;", "#"),
        ]
        .into_iter()
        .fold(sent, |text, (entity, c)| text.replace(entity, c));
        for mention_or_link in mentions_and_links {
            assert!(!decoded.contains(mention_or_link), "{chat} is sent {mention_or_link}");
            assert!(
                decoded.replace('\u{200B}', "").contains(mention_or_link),
                "{chat} cannot read {mention_or_link}"
            );
        }
    }
}

#[test]
fn the_longest_alert_is_within_every_services_limits() {
    for filler in ["|", "&", "<", "😀", "語"] {
        let long = filler.repeat(10_000);
        let fields = vec![("Failed checks threshold", long.clone()); 5];
        let alert = Alert {
            name: "a".repeat(253),
            fields,
            ..alert(&long)
        };
        for chat in every_chat() {
            assert!(chat.payload(&alert).to_string().len() < 28_000, "{chat} with {filler}");
        }
        let discord = Chat {
            username: long,
            ..chat(ChatService::Discord, HOOK)
        }
        .payload(&alert);
        let units = |text: &Value| text.as_str().unwrap().encode_utf16().count();
        let embed = &discord["attachments"][0];
        let (author, text, value) = (
            units(&embed["author_name"]),
            units(&embed["text"]),
            units(&embed["fields"][0]["value"]),
        );
        assert!(units(&discord["username"]) <= 80 && author <= 256 && text <= 4096 && value <= 1024);
        assert!(author + text + 5 * (value + units(&embed["fields"][0]["title"])) <= 6000);
    }
}

#[test]
fn blank_text_is_left_out() {
    let payload = chat(ChatService::Discord, HOOK).payload(&alert(" \n"));
    assert_eq!(
        [&payload["attachments"][0]["text"], &payload["attachments"][0]["fields"]],
        [&json!("Failed"), &json!([])]
    );
}

#[test]
fn each_severity_looks_different_in_every_service() {
    for chat in every_chat() {
        let [info, warn, error] = Severity::ALL.map(|severity| chat.payload(&Alert { severity, ..alert("a") }));
        assert!(info != warn && warn != error && error != info, "{chat}");
    }
}

#[test]
fn discord_is_called_at_its_slack_endpoint_with_the_query_kept() {
    for path in ["/1/t", "/1/t/", "/1/t/slack", "/1/t/slack/"] {
        let url = chat(ChatService::Discord, &format!("https://d.test{path}?thread_id=2")).url;
        assert_eq!(url.as_str(), "https://d.test/1/t/slack?thread_id=2");
    }
}

#[test]
fn a_providers_values_are_trimmed_and_defaulted_and_only_slack_gets_the_token() {
    let of = |service: &str, address| {
        Chat::of_provider(
            &from_value(json!({"type": service, "username": ""})).unwrap(),
            address,
            "xoxb\n",
        )
        .unwrap()
    };
    let slack = of("slack", "https://chat.test/hook\n").unwrap();
    assert_eq!((slack.url.as_str(), slack.token.as_deref()), (HOOK, Some("xoxb")));
    let payload = slack.payload(&alert("a"));
    assert_eq!([&payload["channel"], &payload["username"]], ["general", "flagger"]);
    assert_eq!(of("rocket", HOOK).unwrap().token, None);
    assert!(of("slack", "\n").is_none());
}

#[test]
fn settings_are_named_but_never_shown() {
    let new = |address, proxy| {
        Chat::new(
            ChatService::Slack,
            ChatSettings {
                address,
                proxy,
                token: "secret",
                ..Default::default()
            },
        )
    };
    let problem = "must be a URL that starts with http:// or https://";
    assert_eq!(new("secret", "").unwrap_err().to_string(), format!("address {problem}"));
    assert_eq!(
        new(HOOK, "socks5://secret").unwrap_err().to_string(),
        format!("proxy {problem}")
    );
    let chat = new("https://a:secret@chat.test/secret?secret", "http://a:secret@proxy.test")
        .unwrap()
        .unwrap();
    assert_eq!(format!("{chat:?}"), "slack at https://chat.test");
}

#[test]
fn a_failure_under_status_200_is_a_failure() {
    let cases = [
        (ChatService::Slack, 200, "ok", true),
        (
            ChatService::Slack,
            200,
            r#"{"ok": true, "message": {"ok": false}}"#,
            true,
        ),
        (
            ChatService::Slack,
            200,
            r#"{"ok": false, "error": "channel_not_found"}"#,
            false,
        ),
        (
            ChatService::Slack,
            200,
            "\n<!DOCTYPE html><title>Sign in</title>",
            false,
        ),
        (ChatService::Slack, 404, "no_service", false),
        (ChatService::Rocket, 200, r#"{"success": true}"#, true),
        (ChatService::Rocket, 200, r#"{"success": false}"#, false),
        (ChatService::MsTeams, 200, "1", true),
        (ChatService::MsTeams, 202, "", true),
        (
            ChatService::MsTeams,
            200,
            "Microsoft Teams endpoint returned HTTP error 429",
            false,
        ),
        (ChatService::Discord, 204, "", true),
        (ChatService::GChat, 304, "", false),
    ];
    for (service, status, body, accepted) in cases {
        assert_eq!(
            chat(service, HOOK).is_accepted(&Answer {
                status,
                body: body.into(),
                retry_after: None
            }),
            accepted,
            "{service} {body}"
        );
    }
}

#[test]
fn rocket_chat_is_sent_a_channel_only_if_one_is_set() {
    for channel in [None, Some("releases")] {
        let spec = from_value(json!({"type": "rocket", "channel": channel})).unwrap();
        let chat = Chat::of_provider(&spec, "https://chat.test/hooks/a", "")
            .unwrap()
            .unwrap();
        assert_eq!(
            chat.payload(&alert("a")).get("channel").and_then(Value::as_str),
            channel
        );
    }
}
