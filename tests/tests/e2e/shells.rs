//! Which shell runs a list's lines, and lines that `sh` may misread.

use plimsoll_tests::{Cluster, Ended};

async fn submit(cluster: &Cluster, flags: &[&str], list: &str, lines: &str) -> Ended {
    let file = cluster.path("list");
    std::fs::write(&file, lines).unwrap();
    let list = [list, file.to_str().unwrap()];
    cluster.cli(&[&["submit"], flags, &list].concat()).await
}

#[tokio::test]
async fn the_named_shell_runs_each_line_however_long() {
    let (cluster, bash) = (Cluster::start(1).await, ["--shell", "bash", "--print"]);
    let long = format!("x={}; echo {{1..2}} ${{#x}}", "a".repeat(200_000));
    let lines = format!("echo {{a,b}}\n{long}\n(sleep 0.1; exit 3) &> /dev/null");
    let ended = submit(&cluster, &bash, "--commands", &lines).await.code(1);
    assert_eq!(ended.stdout, "a b\n1 2 200000\n");
    assert!(!ended.says("2 of 3").stderr.contains("dash"));

    submit(&cluster, &bash, "--file", "").await.code(2);
    let with_option = submit(&cluster, &["--shell", "bash -e"], "--commands", "true").await;
    with_option.code(2).says("only the program");
    cluster
        .cli(&["submit", "--shell", "bash", "true"])
        .await
        .code(2);
}

#[tokio::test]
async fn a_line_that_dash_would_misread_gets_a_warning() {
    let cluster = Cluster::start(0).await;
    for (line, part) in [
        ("(sleep 1; exit 3) &> log", "&>"),
        ("a &>> log", "&>>"),
        ("a >& log", ">&"),
        ("a |& b", "|&"),
        ("if [[ -f a ]]; then b; fi", "[["),
        ("[ \"$a\" == b ] || c", "=="),
        ("((n > 3)) && a", "(("),
        ("for i in {1..5}; do a; done", "{1..5}"),
        ("cp a.{x,y} 'é'", "{x,y}"),
        ("cut -d $'\\t' a", "$'"),
        ("a --seed \"$RANDOM\"", "RANDOM"),
        ("sleep $((RANDOM % 9))", "RANDOM"),
        ("a | b; exit ${PIPESTATUS[0]}", "${PIPESTATUS["),
        ("a \"${f/x/y}\"", "${f/"),
        ("echo -e 'a\\tb'", "echo -e"),
        ("cd a; source env.sh; b", "source"),
        ("echo \"$(diff <(a) b)\"", "<("),
        ("a <<< b", "<<<"),
        ("set -o pipefail; a | b", "pipefail"),
    ] {
        let lines = format!("# A comment\ntrue\n{line}\n{line}");
        let ended = submit(&cluster, &[], "--commands", &lines).await.code(0);
        let ended = ended.says("line 3 (and 1 more)").says("--shell bash");
        ended.says(&format!("`{part}`"));
    }
    let json = submit(&cluster, &[], "--file", r#"{"command": "a &> log"}"#).await;
    json.code(0).says("job 1 needs bash");
    let single = cluster.cli(&["submit", "--", "sh", "-c", "a &> log"]).await;
    single.code(0).says("`bash -c`");
}

#[tokio::test]
async fn quoted_text_and_portable_lines_get_none() {
    let lines = r#"
        echo '&> [[ {a,b} $RANDOM' "&> <(a) {1..3} $'" \&\> \$RANDOM # &> log
        bash -c 'a &> log'; echo "$(echo "a &> b")" "it's &> a"
        a > log 2>&1 && b >&2 & c &&> empty
        awk '{print $1,$2}' a | grep '[[:digit:]]\{1,2\}' | grep "a$" | tr -d [[:space:]]
        find . -exec rm {} \; ; { a; b; }; ( (a) | (b) ); ((a); (b))
        echo ${a:-1,2} "${a%.*}" "${a##*/}/${b}:1" ${#a} $# $((a>(b) && 1<<2)) $((i+=1))
        echo source let -e a == b; [ a = b ]; echo -n a
        SECONDS=5; sleep $SECONDS $RANDOM_SEED $UID
    "#;
    let cluster = Cluster::start(0).await;
    let flags = ["--batch", "b", "--env", "UID=1"];
    assert_eq!(
        submit(&cluster, &flags, "--commands", lines)
            .await
            .code(0)
            .stderr,
        ""
    );
}
