//! A gateway as its callers see it.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{HeaderMap, Request};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde_json::{Value, json};

use crate::{Cluster, Port, until, within};

/// An HTTP client for one gateway.
pub struct Web {
    pub port: Port,
    /// The `Authorization` header of every request.
    pub authorization: Option<String>,
    http: Client<HttpConnector, Full<Bytes>>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Cluster {
    /// Makes a key for an owner, and returns it as the value of an `Authorization` header.
    pub async fn add_key(&self, owner: &str) -> String {
        let added = self.cli(&["keys", "add", owner]).await.code(0);
        format!("Bearer {}", added.stdout.trim())
    }

    /// Starts a gateway with these services, as a part, and waits until it is healthy.
    pub async fn add_gateway(&self, name: &str, services: &str, flags: &[&str]) -> Web {
        let (web, file) = (Web::on(Port::free()), self.path(format!("{name}.toml")));
        std::fs::write(&file, services).unwrap();
        let own = [
            "gateway",
            "--listen",
            &web.address(),
            "--services",
            file.to_str().unwrap(),
        ];
        self.add(name, &[&own, flags].concat());
        self.process(name).until_it_says("listening").await;
        web.until_healthy().await;
        web
    }
}

impl Web {
    pub fn on(port: Port) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let http = Client::builder(TokioExecutor::new()).build(connector);
        Self {
            port,
            authorization: None,
            http,
        }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address())
    }

    pub async fn until_healthy(&self) {
        let healthy = async || self.get("/healthz").await.status == 200;
        until("a gateway to reach NATS", healthy).await;
    }

    /// `path` may also be a link that this gateway gave.
    pub async fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> Answer {
        let url = self.url(path.strip_prefix(&self.url("")).unwrap_or(path));
        let mut request = Request::builder().method(method).uri(url);
        if let Some(value) = &self.authorization {
            request = request.header("authorization", value);
        }
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let answer = async {
            let response = self.http.request(request.body(body.into()).unwrap()).await;
            let (head, body) = response.unwrap().into_parts();
            Answer {
                status: head.status.as_u16(),
                headers: head.headers,
                body: body.collect().await.unwrap().to_bytes(),
            }
        };
        within(path, answer).await
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send("GET", path, &[], String::new()).await
    }

    pub async fn execute(&self, service: &str, request: Value, headers: &[(&str, &str)]) -> Answer {
        let headers = [headers, &[("content-type", "application/json")]].concat();
        let path = format!("/processes/{service}/execution");
        self.send("POST", &path, &headers, request.to_string())
            .await
    }

    /// Calls a service, and waits for its answer.
    pub async fn call(&self, service: &str, inputs: Value) -> Answer {
        self.execute(service, json!({"inputs": inputs}), &[]).await
    }

    /// Starts a job without waiting, and returns its id.
    pub async fn start(&self, service: &str, request: Value) -> String {
        let answer = self.execute(service, request, &[("prefer", "respond-async")]);
        let answer = answer.await.is(201);
        let id = answer.json()["jobID"].as_str().unwrap().to_owned();
        assert!(answer.header("location").ends_with(&format!("/jobs/{id}")));
        id
    }

    pub async fn until_job_is(&self, id: &str, status: &str) {
        let path = format!("/jobs/{id}");
        let is = async || self.get(&path).await.json()["status"] == status;
        until(&format!("{id} to be {status}"), is).await;
    }
}

impl Answer {
    /// Asserts the status, and that a failure is a problem document.
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        if status >= 400 {
            assert_eq!(self.header("content-type"), "application/problem+json");
            assert_eq!(self.json()["status"], status);
        }
        assert_eq!(
            self.headers.contains_key("retry-after"),
            [429, 503].contains(&status)
        );
        self
    }

    /// Asserts that the body contains some text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "no {text:?} in {self:?}");
        self
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|e| panic!("{e}: {self:?}"))
    }
}
