//! Headless Chromium, by the WebDriver protocol.

use std::{env, path::Path};

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{api::text, operator::free_port, process::Process, sandbox::scratch, wait};

/// Chromium's own sandbox refuses to run as root, and every process in the test sandbox is root.
const FLAGS: &str = "--headless --no-sandbox --disable-gpu --disable-quic --disable-dev-shm-usage --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync --hide-scrollbars --window-size=1200,1060";

/// One window.
pub struct Browser {
    http: reqwest::Client,
    session: String,
    _driver: Process,
}

impl Browser {
    /// It needs `chromedriver` on the PATH.
    pub async fn start(http: &reqwest::Client) -> Result<Self> {
        let found = Command::new("chromedriver").arg("--version").output().await;
        found.context("install chromium-driver, as .ci/run does")?;
        let port = free_port();
        let mut command = Command::new("chromedriver");
        command
            .arg(format!("--port={port}"))
            .env("HOME", scratch(""))
            .env("TMPDIR", scratch(""));
        let mut driver = Process::spawn(&mut command, scratch(&format!("chromedriver-{port}.log")))?;
        let root = format!("http://127.0.0.1:{port}");
        driver
            .until(async || http.get(format!("{root}/status")).send().await.is_ok())
            .await?;

        let mut browser = Self {
            http: http.clone(),
            session: format!("{root}/session"),
            _driver: driver,
        };
        let options = json!({"goog:chromeOptions": {"args": Vec::from_iter(FLAGS.split(' '))}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser
            .post("", json!({"capabilities": {"alwaysMatch": options}}))
            .await?;
        browser.session += &format!("/{}", text(&session["sessionId"]));
        Ok(browser)
    }

    /// Loads a page.
    pub async fn open(&self, url: &str) -> Result<()> {
        self.post("/url", json!({"url": url})).await.map(drop)
    }

    /// The text of each element that `selector` finds and that is shown.
    pub async fn texts(&self, selector: &str) -> Result<Vec<String>> {
        let script = "return [...document.querySelectorAll(arguments[0])].filter(it => it.checkVisibility()).map(it => it.textContent)";
        Ok(serde_json::from_value(
            self.post("/execute/sync", json!({"script": script, "args": [selector]}))
                .await?,
        )?)
    }

    /// Waits until such an element includes `content`.
    pub async fn shows(&self, selector: &str, content: &str) -> Result<()> {
        let what = format!("{selector} to show {content:?}");
        wait::until(&what, async || {
            Ok(self.texts(selector).await?.iter().any(|text| text.contains(content)))
        })
        .await
    }

    /// Clicks as a mouse would.
    pub async fn click(&self, selector: &str) -> Result<()> {
        self.interact(selector, "click", json!({})).await
    }

    /// Types into a field.
    pub async fn fill(&self, selector: &str, content: &str) -> Result<()> {
        self.interact(selector, "value", json!({"text": content})).await
    }

    /// Accepts or dismisses the page's confirmation dialog.
    pub async fn confirm(&self, agrees: bool) -> Result<()> {
        self.post(if agrees { "/alert/accept" } else { "/alert/dismiss" }, json!({}))
            .await
            .map(drop)
    }

    /// What the console has had since the last call: script errors, failed loads and Content Security Policy
    /// violations.
    pub async fn console_errors(&self) -> Result<Value> {
        self.post("/se/log", json!({"type": "browser"})).await
    }

    /// Saves a picture in the folder `SERIN_SCREENSHOTS`, if that is set.
    pub async fn screenshot(&self, name: &str) -> Result<()> {
        let Some(folder) = env::var_os("SERIN_SCREENSHOTS") else {
            return Ok(());
        };
        let ByteString(png) = serde_json::from_value(self.call(Method::GET, "/screenshot", Value::Null).await?)?;
        Ok(std::fs::write(Path::new(&folder).join(format!("{name}.png")), png)?)
    }

    /// Ends Chromium, which would outlive its driver.
    pub async fn close(self) -> Result<()> {
        self.call(Method::DELETE, "", Value::Null).await.map(drop)
    }

    /// A live page can replace the element between the search and the action.
    async fn interact(&self, selector: &str, action: &str, body: Value) -> Result<()> {
        wait::until(&format!("{selector} to hold still"), async || {
            let found = self
                .post("/element", json!({"using": "css selector", "value": selector}))
                .await?;
            let id = found
                .as_object()
                .and_then(|it| it.values().next())
                .map(text)
                .context("no element")?;
            match self.post(&format!("/element/{id}/{action}"), body.clone()).await {
                Err(error) if error.to_string().contains("stale element") => Ok(false),
                other => other.map(|_| true),
            }
        })
        .await
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.call(Method::POST, path, body).await
    }

    async fn call(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let request = self
            .http
            .request(method, format!("{}{path}", self.session))
            .timeout(wait::DEFAULT_TIMEOUT);
        let response = if body.is_null() {
            request
        } else {
            request.body(body.to_string())
        }
        .send()
        .await?;
        let is_success = response.status().is_success();
        let value = serde_json::from_str::<Value>(&response.text().await?)?["value"].take();
        ensure!(is_success, "WebDriver {path}: {}", value["message"]);
        Ok(value)
    }
}
