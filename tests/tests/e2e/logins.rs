//! A user's login changes only what is its own, whatever it sends.

use plimsoll_tests::Cluster;

#[tokio::test]
async fn people_can_run_jobs() {
    let people = ["user-a.b@c", "admin-root"];
    let cluster = Cluster::builder().nodes(1).logins(&people).start().await;
    cluster.add_node("n2", &[]).await;
    cluster.change_logins(&["--users=late"]).await;
    for login in [people[0], people[1], "user-late"] {
        let ended = cluster.cli_as(login, &["run", "--", "echo", "hi"]).await;
        assert_eq!(ended.code(0).stdout, "hi\n");
    }
}
