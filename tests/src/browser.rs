//! Headless Chromium, driven through its debugging pipe.

use std::{os::fd::OwnedFd, path::Path, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

use crate::{Process, until, until_some, within};

/// A browser with one tab.
pub struct Browser {
    pipe: BufReader<UnixStream>,
    session: Option<Value>,
    calls: u64,
    /// Uncaught exceptions, and what the content security policy has blocked.
    pub faults: Vec<Value>,
    process: Process,
    _profile: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        // It reads descriptor 3 and writes 4. Its sandbox refuses to run as root, as CI does.
        let script = r#"exec chromium --headless --no-sandbox --disable-gpu --no-first-run \
            --disable-background-networking --disable-component-update --disable-dev-shm-usage \
            --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --no-proxy-server \
            --remote-debugging-pipe --user-data-dir="$0" 3<&0 4>&0 </dev/null"#;
        command.args(["-c", script]).arg(profile.path());
        command.env("HOME", profile.path());
        let mut browser = Self {
            pipe: BufReader::new(UnixStream::from_std(ours).unwrap()),
            session: None,
            calls: 0,
            faults: Vec::new(),
            process: Process::spawn_with_stdin(command, OwnedFd::from(theirs)),
            _profile: profile,
        };
        let blank = json!({"url": "about:blank"});
        let mut tab = browser.call("Target.createTarget", blank).await;
        tab["flatten"] = true.into();
        let attached = browser.call("Target.attachToTarget", tab).await;
        browser.session = Some(attached["sessionId"].clone());
        browser.call("Runtime.enable", json!({})).await;
        browser.call("Log.enable", json!({})).await;
        browser
    }

    pub async fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url})).await;
    }

    /// The value of an expression, once any promise has settled.
    pub async fn eval(&mut self, expression: &str) -> Value {
        let request =
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        self.call("Runtime.evaluate", request).await["result"]["value"].take()
    }

    /// Waits until some visible element that a selector matches has all these texts.
    pub async fn until_it_shows(&mut self, selector: &str, texts: &[&str]) {
        let found = format!(
            "[...document.querySelectorAll({})].some(e => \
             e.checkVisibility() && {}.every(text => e.textContent.includes(text)))",
            json!(selector),
            json!(texts)
        );
        let what = format!("{texts:?} in {selector}");
        until(&what, async || self.eval(&found).await == true).await;
    }

    /// Clicks the first element that a selector matches, once one is visible.
    pub async fn click(&mut self, selector: &str) {
        self.on(selector, "e.click()").await;
    }

    /// Gives a field a value, as if it had been typed or chosen.
    pub async fn fill(&mut self, selector: &str, value: &str) {
        let announce = "e.dispatchEvent(new Event(type, {bubbles: true}))";
        let value = json!(value);
        let action =
            format!("e.value = {value}; for (const type of ['input', 'change']) {announce}");
        self.on(selector, &action).await;
    }

    pub async fn choose_file(&mut self, selector: &str, file: &Path) {
        self.until_it_shows(selector, &[]).await;
        let find = json!({"expression": format!("document.querySelector({})", json!(selector))});
        let found = self.call("Runtime.evaluate", find).await;
        let request = json!({"objectId": found["result"]["objectId"], "files": [file]});
        self.call("DOM.setFileInputFiles", request).await;
    }

    /// The text of the first element that a selector matches, once one is visible.
    pub async fn text(&mut self, selector: &str) -> String {
        let text = self.on(selector, "return e.textContent").await;
        text.as_str().expect("an element's text").into()
    }

    /// Runs statements on the element `e`.
    async fn on(&mut self, selector: &str, statements: &str) -> Value {
        let script = format!(
            "[...document.querySelectorAll({})].filter(e => e.checkVisibility()).slice(0, 1)\
             .map(e => {{ {statements} }})",
            json!(selector)
        );
        until_some(selector, async || self.eval(&script).await.get(0).cloned()).await
    }

    async fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        let request = format!("{request}\0");
        self.pipe.write_all(request.as_bytes()).await.unwrap();
        loop {
            let mut message = Vec::new();
            let read = within(method, self.pipe.read_until(0, &mut message)).await;
            let ended = read.is_err() || message.pop() != Some(0);
            assert!(!ended, "Chromium ended: {}", self.process.stderr());
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            if message["id"] == self.calls {
                return message["result"].take();
            }
            let blocked = message["params"]["entry"]["source"] == "security";
            if blocked || message["method"] == "Runtime.exceptionThrown" {
                self.faults.push(message);
            }
        }
    }
}
