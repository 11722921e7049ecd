//! Encodings, patterns and formats are read as the standards say, or refused.

use plimsoll_tests::{Cluster, Process, plimsoll};
use serde_json::json;

const SERVICES: &str = r#"
[services.binary]
command = ["cat"]
inputs.x = { type = "binary", stdin = true }

[services.string]
command = ["cat"]
inputs.x = { type = "string", stdin = true }

[services.plot]
command = ["sh", "-c", "echo 1 | tee plot.png"]
outputs.plot = { file = "plot.png" }
"#;

#[tokio::test]
async fn an_input_is_decoded_as_its_encoding_says_or_refused() {
    let cluster = Cluster::start(1).await;
    let web = cluster.add_gateway("gateway", SERVICES, &[]).await;
    for service in ["binary", "string"] {
        let call = async |x| web.call(service, json!({"x": x})).await;
        for (encoding, text) in [("utf-8", "aGk="), ("UTF-8", "aGk="), ("BASE64", "hi")] {
            let x = json!({"value": "aGk=", "encoding": encoding, "mediaType": "text/plain"});
            assert_eq!(call(x).await.is(200).text(), text, "{service} {encoding}");
        }
        for (x, cause) in [
            (json!({"value": "abcd", "encoding": "hex"}), "`encoding`"),
            (json!({"value": "abcd", "encoding": "binary"}), "`encoding`"),
            (
                json!({"href": "/jobs/a/results/b", "encoding": "base64"}),
                "`encoding`",
            ),
            (
                json!({"value": "abcd", "format": {"encoding": "hex"}}),
                "`encoding`",
            ),
        ] {
            assert_eq!(call(x).await.is(400).says(cause).json()["input"], "x");
        }
    }
}

fn with_pattern(name: &str, pattern: &str) -> String {
    format!(
        "[services.{name}]\ncommand = ['cat']\n\
         inputs.x = {{ type = 'string', stdin = true, pattern = '{pattern}' }}\n"
    )
}

#[tokio::test]
async fn a_pattern_means_what_it_means_in_json_schema() {
    // Each pattern, a value that it matches, and one that it does not.
    let cases = [
        (r"\d+", "34", "٣٤"),
        (r"[\d.]+", "3.4", "３.４"),
        (r"\D", "٣", "3"),
        (r"\w+", "a_1", "é"),
        (r"[^\W]", "a", "é"),
        (r"\s", "\u{feff}", "\u{85}"),
        (r"\S", "\u{85}", "\u{2003}"),
        (r".+", "é😀", "a\r"),
        (r"(?s:.).", "\na", "a\u{2028}"),
        (r"a\b.", "aé", "ab"),
        (r"a\B.", "ab", "aé"),
        (r"\p{L}\/\u0041", "é/A", "1/A"),
        (r"(?i)a", "A", "b"),
        (r"\A[[:alpha:]]\pL\x{41}", "aéA", "1éA"),
        (r"[\w&&[^a]]", "b", "é"),
    ];
    let numbered = || (0..).map(|n| format!("s{n}")).zip(cases);
    let services = numbered().map(|(name, (pattern, ..))| with_pattern(&name, pattern));
    let (cluster, services) = (Cluster::start(1).await, String::from_iter(services));
    let web = cluster.add_gateway("gateway", &services, &[]).await;
    for (name, (pattern, good, bad)) in numbered() {
        for (x, status) in [(good, 200), (bad, 400)] {
            let answer = web.call(&name, json!({"x": x})).await;
            assert_eq!(answer.status, status, "{x:?} for {pattern}");
        }
        let described = web.get(&format!("/processes/{name}")).await.json();
        let published = &described["inputs"]["x"]["schema"]["pattern"];
        assert_eq!(*published, format!("^(?:{pattern})$"));
    }
}

#[tokio::test]
async fn a_pattern_that_callers_would_read_otherwise_is_a_mistake() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for pattern in ["[a-z&&b]", "a)|(b", "(?=a)a"] {
        std::fs::write(&file, with_pattern("s", pattern)).unwrap();
        let mut gateway = plimsoll();
        gateway
            .args(["gateway", "--check", "--services"])
            .arg(file.path());
        Process::spawn(gateway)
            .wait()
            .await
            .code(1)
            .says("line 3: ");
    }
}

#[tokio::test]
async fn an_output_comes_in_the_format_asked_for_or_the_call_is_refused() {
    let cluster = Cluster::start(1).await;
    let web = cluster.add_gateway("gateway", SERVICES, &[]).await;
    for (output, format, response, status) in [
        ("plot", json!({"mediaType": "image/jpeg"}), "raw", 400),
        ("plot", json!({"mediaType": "Image/PNG"}), "raw", 200),
        ("plot", json!({"mediaType": "image/*"}), "raw", 200),
        ("plot", json!({"encoding": "base64"}), "document", 200),
        ("plot", json!({"encoding": "base64"}), "raw", 400),
        ("plot", json!({"encoding": "utf-8"}), "document", 400),
        ("plot", json!({"schema": {"type": "object"}}), "raw", 400),
        ("plot", json!({"mimeType": "image/jpeg"}), "raw", 400),
        (
            "stdout",
            json!({"mediaType": "text/plain", "encoding": "UTF-8"}),
            "raw",
            200,
        ),
        (
            "stdout",
            json!({"mediaType": "text/plain;charset=\"UTF-8\""}),
            "raw",
            200,
        ),
        (
            "stdout",
            json!({"mediaType": "text/plain; charset=utf-16"}),
            "raw",
            400,
        ),
        ("stdout", json!({"encoding": "base64"}), "document", 400),
    ] {
        let request = json!({"outputs": {output: {"format": format}}, "response": response});
        let answer = web.execute("plot", request.clone(), &[]).await;
        assert_eq!(answer.status, status, "{request}: {answer:?}");
    }
}
