//! Services files and inputs, and the commands or the complaints that they lead to.

use plimsoll_protocol::{Command, MAX_JOB_BYTES};

use super::*;

/// The arguments that a service with one input, `x`, makes of a JSON value.
fn call(command: &str, input: &str, json: &str) -> Result<Vec<String>, String> {
    let file = format!("[services.s]\ncommand = {command}\ninputs.x = {{ {input} }}");
    let given = [("x".to_owned(), Given::Json(json.into()))];
    match parse(file.as_bytes()).unwrap()["s"].order(given.into()) {
        Ok(order) => match order.job.command {
            Command::Argv(words) => Ok(words[1..].to_vec()),
            other => panic!("{other:?} would meet a shell"),
        },
        Err(refusal) => Err(refusal.to_string()),
    }
}

#[test]
fn a_service_sets_resources_an_owner_and_the_fields_of_long_jobs() {
    let service = |keys: &str| parse(format!("[services.s]\ncommand = ['x']\n{keys}").as_bytes());
    let keys = "resources.gpu = 1\ngrace = '1m'\ncheckpoint = 'c'\nmovable = false\nowner = 'lab'";
    let expected = serde_json::json!({
        "command": ["x"], "kind": "s", "resources": {"gpu": 1}, "grace": 60.0, "checkpoint": "c",
        "movable": false, "owner": "lab",
    });
    let mut base = serde_json::json!(service(keys).unwrap()["s"].base);
    base["kind"] = "s".into();
    assert_eq!(base, expected);
    for keys in [
        "resources.GPU = 1",
        "grace = '2h'",
        "checkpoint = '../c'",
        "owner = 'a b'",
    ] {
        let mistake = service(keys).unwrap_err().to_string();
        assert!(mistake.starts_with("line 3"), "{mistake}");
    }
}

#[test]
fn a_value_is_checked_by_its_type_and_limits() {
    let big = "170141183460469231731687303715884105727123";
    let near = "type = 'integer', maximum = 9007199254740992";
    let cases = [
        ("type = 'integer'", big, Ok(big)),
        ("type = 'integer'", "1e3", Ok("1000")),
        ("type = 'integer'", "1e30", Err("a whole number")),
        ("type = 'integer'", "2.5", Err("a whole number")),
        ("type = 'integer'", r#""5""#, Err("a whole number")),
        ("type = 'integer', minimum = 2", "1", Err("at least 2")),
        (near, "9007199254740993", Err("at most")),
        (near, big, Err("at most")),
        ("type = 'number', maximum = 0.5", "0.50", Ok("0.50")),
        ("type = 'number'", "1e999", Err("a number")),
        ("type = 'number', enum = [1, 2.5]", "1.0", Ok("1.0")),
        ("type = 'boolean'", "1", Err("true or false")),
        ("type = 'string'", "null", Err("a string")),
        ("type = 'string'", r#""a\u0000""#, Err("NUL")),
        ("type = 'string'", r#""""#, Ok("")),
        ("type = 'string', max_length = 2", r#""éé""#, Ok("éé")),
        (
            "type = 'string', max_length = 2",
            r#""abc""#,
            Err("at most 2"),
        ),
        (
            "type = 'string', pattern = 'a|b'",
            r#""a; b""#,
            Err("must match"),
        ),
        (
            "type = 'string', pattern = 'a'",
            r#""a\n""#,
            Err("must match"),
        ),
        ("type = 'string', enum = ['a']", r#""b""#, Err("one of")),
    ];
    for (input, json, expected) in cases {
        match (call("['p', '{x}']", input, json), expected) {
            (Ok(arguments), Ok(text)) => assert_eq!(arguments, [text]),
            (Err(why), Err(rule)) if why.contains(rule) && why.contains("`x`") => {}
            (outcome, _) => panic!("{input} made {outcome:?} of {json}"),
        }
    }
}

#[test]
fn a_value_cannot_become_an_option_unless_the_service_allows_it() {
    let (text, value) = ("type = 'string'", r#""-rf""#);
    assert!(call("['p', '{x}']", text, value).is_err());
    assert!(call("['p', '{x}.txt', '--']", text, value).is_err());
    assert!(call("['p', '{x}']", "type = 'integer'", "-1").is_err());
    assert!(call("['p', '{x}-rf']", text, r#""""#).is_err());
    assert!(call("['p', '--', '{x}']", text, value).is_ok());
    assert!(call("['p', '--name={x}']", text, value).is_ok());
    assert!(
        call(
            "['p', '{x}']",
            "type = 'string', leading_dash = true",
            value
        )
        .is_ok()
    );
    assert!(call("['p', '{x}']", "type = 'integer', minimum = -5", "-1").is_ok());
}

#[test]
fn only_declared_places_are_filled() {
    let command = r#"['p', '{x}{{x}}', '{"a": {x}}', '{}']"#;
    let arguments = call(command, "type = 'string'", r#""{x}""#).unwrap();
    assert_eq!(arguments, ["{x}{x}", r#"{"a": {x}}"#, "{}"]);
    let flag = |json| call("['p', '{x}']", "type = 'boolean', flag = '-v'", json).unwrap();
    assert_eq!((flag("true"), flag("false")), (vec!["-v".into()], vec![]));
}

#[test]
fn an_argument_that_no_message_could_carry_is_refused_by_name() {
    let json = format!("\"{}\"", "a".repeat(300_000));
    let refusal = call("['p', '{x}']", "type = 'string'", &json).unwrap_err();
    assert!(refusal.contains("`x` is too long"), "{refusal}");
    assert!(call("['p']", "type = 'string', stdin = true", &json).is_ok());
}

#[test]
fn a_mistake_names_its_line() {
    let x = "inputs.x = { type = 'string' }";
    let cat = "command = ['cat']";
    let cases = [
        (cat, "timeot = 3", "unknown field `timeot`"),
        (cat, "timeout = 'soon'", "not a duration"),
        (cat, "timeout = 0", "more than zero"),
        (cat, "size = 'n'", "is no input"),
        (cat, "timeout\u{a0}= 3", "U+00A0"),
        (cat, x, "exactly one place"),
        (cat, "inputs.x = { type = 'text' }", "unknown variant"),
        (
            cat,
            "inputs.x = { type = 'string', pattern = '(' }",
            "unclosed",
        ),
        (
            cat,
            "inputs.x = { type = 'string', minimum = 1 }",
            "only numbers",
        ),
        (
            cat,
            "inputs.x = { type = 'integer', default = 'a' }",
            "own value",
        ),
        (
            cat,
            "inputs.x = { type = 'binary', file = '../x' }",
            "would leave",
        ),
        (cat, "outputs.y = { file = '/etc/passwd' }", "would leave"),
        (cat, "outputs.'a b' = { file = 'y' }", "valid name"),
        (
            cat,
            "outputs.stdout.media_type = \"a/b\\r\\n\"",
            "media_type",
        ),
        (cat, "inputs.x = { stdin = true }", "a `type` or a `schema`"),
        (
            cat,
            "inputs.x = { type = 'object', items = 'number' }",
            "only arrays",
        ),
        (
            cat,
            "inputs.x = { type = 'array', items = 'float' }",
            "not valid JSON Schema",
        ),
        (cat, "inputs.x = { schema = '{' }", "not JSON"),
        (
            cat,
            "inputs.x = { type = 'array', items = 'number', default = ['a'] }",
            "at /0",
        ),
        (cat, "returns = ['plot']", "is no output"),
        (cat, "setup = 'make'", "at the top of the file"),
        (cat, "caller_errors = [0]", "from 1 to 255"),
        (cat, "secrets = ['KEY']", "plimsoll deploy"),
        ("", "command = []", "is empty"),
        (x, "command = 'echo {x}'", "expected a sequence"),
        (x, "command = ['echo', '{x}', '{y}']", "{y} is no input"),
        (x, "command = ['{x}']", "own code"),
        (x, "command = ['/bin/sh', '-c', 'echo {x}']", "own code"),
        (
            x,
            "command = ['bash', '-euo', 'pipefail', '-c', '{x}']",
            "own code",
        ),
        (
            x,
            "command = ['env', 'A=1', 'python3.12', '{x}']",
            "own code",
        ),
        (x, "command = ['xargs', 'sh', '-c', '{x}']", "own code"),
    ];
    for (before, line, cause) in cases {
        let file = format!("\u{feff}[services.s]\r\n{before}\r\n{line}\r\n");
        let mistake = parse(file.as_bytes()).unwrap_err().to_string();
        let named = mistake.starts_with("line 3: ") && mistake.contains(cause);
        assert!(named, "{line}: {mistake}");
    }
}

#[test]
fn a_file_without_services_is_a_mistake() {
    assert!(parse(b"").is_err() && parse(b"[services]").is_err());
}

#[test]
fn a_script_may_take_inputs_as_arguments() {
    for command in [
        "['sh', '-c', 'echo \"$1\"', 'sh', '{x}']",
        "['python3', '-u', 'tool.py', '-c', '{x}']",
        "['grep', 'python', '{x}']",
    ] {
        assert!(call(command, "type = 'string'", r#""a""#).is_ok());
    }
}

#[test]
fn the_largest_ticket_fits_in_a_job() {
    let name = |number: usize| format!("o{number:039}");
    let outputs = (0..17).map(|number| (name(number), Mode::Reference));
    let ticket = Ticket::new(Form::Document, outputs.collect());
    let mut job = plimsoll_protocol::JobSpec::new(Command::argv(["true"]));
    let id = Ticket::id(&name(0), u128::MAX);
    assert_eq!(Ticket::service(&id), Some(name(0).as_str()));
    (job.id, job.meta) = (Some(id), Some(ticket.meta()));
    job.validate().unwrap();
    assert_eq!(Ticket::read(job.meta.as_ref()), Some(ticket));
}

#[test]
fn a_ticket_keeps_the_outputs_and_as_much_of_the_inputs_as_fits() {
    let kept = |inputs: usize, length: usize| {
        let names = (0..inputs).map(|number| format!("i{number}"));
        let lines = names
            .clone()
            .map(|n| format!("inputs.{n} = {{ type = 'string', file = '{n}' }}\n"));
        let file = "[services.s]\ncommand = ['p']\noutputs.plot.file = 'a.png'\n".to_owned();
        let service = &parse((file + &String::from_iter(lines)).as_bytes()).unwrap()["s"];
        let given = names.map(|name| (name, Given::Bytes("é".repeat(length).into())));
        let Order { mut job, kept, .. } = service.order(given.collect()).unwrap();
        job.meta = Some(Ticket::new(Form::Raw, [].into()).complete(service, kept));
        job.validate().unwrap();
        let mut ticket = Ticket::read(job.meta.as_ref()).unwrap();
        assert_eq!(ticket.made().unwrap()["plot"].media_type, "image/png");
        ticket.inputs.remove("i0")
    };
    assert_eq!(kept(1, 300), Some(Kept::Whole("é".repeat(300))));
    let cut = Kept::Part {
        bytes: 600,
        start: Some("é".repeat(60)),
        at: Place::File("i0".into()),
    };
    assert_eq!(kept(2, 300), Some(cut));
    assert_eq!(kept(50, 300), None);
}

#[test]
fn a_warm_service_has_its_own_mistakes() {
    let warm = "warm = true\ncommand = ['w']";
    for (before, line, cause) in [
        (
            "warm = true\ninputs.x = { type = 'string' }",
            "command = ['w', '{x}']",
            "outlives",
        ),
        ("warm = true\n", "command = ['jq', '{id}']", "write {{id}}"),
        (
            warm,
            "inputs.x = { type = 'boolean', flag = '-v' }",
            "`flag`, since a worker",
        ),
        (
            warm,
            "inputs.x = { type = 'string', file = 'x', stdin = true }",
            "leave out `stdin`",
        ),
        (warm, "keep_warm = -1", "expected u32"),
        ("command = ['w']\n", "keep_warm = 1", "add `warm = true`"),
    ] {
        let file = format!("[services.s]\n{before}\n{line}");
        let mistake = parse(file.as_bytes()).unwrap_err().to_string();
        assert!(
            mistake.starts_with("line 4: ") && mistake.contains(cause),
            "{line}: {mistake}"
        );
    }
}

const WARM: &str = "
[services.s]
command = ['w', '{{n}}', '{}']
warm = true
inputs.n = { type = 'integer', default = 1 }
inputs.x = { type = 'number', default = 1, stdin = true }
inputs.on = { type = 'boolean', default = false }
inputs.data = { type = 'binary', default = '/w==' }
inputs.text = { type = 'string', stdin = true }
inputs.table = { type = 'string', file = 'table.csv', default = 'a,b' }
";

fn warm_order(inputs: &[(&str, &str)]) -> Order {
    let given = inputs
        .iter()
        .map(|(name, json)| (name.to_string(), Given::Json(json.to_string())));
    parse(WARM.as_bytes()).unwrap()["s"]
        .order(given.collect())
        .unwrap()
}

#[test]
fn a_worker_gets_one_object_of_the_inputs_that_have_no_file() {
    let inputs = [
        ("n", "18446744073709551617"),
        ("x", "0.10"),
        ("text", r#""-é\u0000\"""#),
    ];
    let Order { job, uploads, .. } = warm_order(&inputs);
    assert_eq!(job.command, Command::argv(["w", "{n}", "{}"]));
    assert_eq!(
        str::from_utf8(&job.stdin.0).unwrap(),
        r#"{"data":{"base64":"/w=="},"n":18446744073709551617,"on":false,"text":"-é\u0000\"","x":0.10}"#
    );
    let files: Vec<_> = uploads
        .iter()
        .map(|u| (u.file.as_deref(), &u.bytes[..]))
        .collect();
    assert_eq!(files, [(Some("table.csv"), &b"a,b"[..])]);
}

#[test]
fn the_largest_inline_object_fits_in_a_message() {
    for unit in ["a", r#"\""#, r"\u0001"] {
        let order = |count| warm_order(&[("text", &format!("\"{}\"", unit.repeat(count)))]);
        let counts = Vec::from_iter(0..MAX_JOB_BYTES);
        let too_many = counts.partition_point(|count| !order(*count).job.stdin.is_empty());
        assert!(
            order(too_many)
                .uploads
                .iter()
                .any(|upload| upload.file.is_none())
        );

        let mut job = order(too_many - 1).job;
        job.id = Some(Ticket::id(&"s".repeat(40), u128::MAX));
        job.meta = Some("m".repeat(1022).into());
        job.inputs.insert("table.csv".into(), "o".repeat(60));
        (job.deadline, job.urgent) = (Some("119.123456789".parse().unwrap()), Some(true));
        let spare = MAX_JOB_BYTES.checked_sub(serde_json::to_vec(&job).unwrap().len());
        assert!(spare.is_some_and(|spare| spare < 1024), "{spare:?}");
    }
}
