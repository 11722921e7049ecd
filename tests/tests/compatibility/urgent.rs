//! A gateway makes jobs urgent unasked, and a released distributor does not know that field.

use plimsoll_protocol::JobChange;
use plimsoll_tests::Build;
use serde_json::json;

use crate::start;

const SERVICES: &str = "
[services]
cat = { command = ['cat', 'data'], inputs.data = { type = 'string', file = 'data' } }
pressing = { command = ['true'], urgent = true }
warm = { command = ['true'], warm = true }
";

#[tokio::test]
async fn a_gateway_does_without_it_unless_the_service_asked_for_a_new_feature() {
    for release in Build::releases() {
        let cluster = start(1, |_| release).await;
        let web = cluster.add_gateway("gateway", SERVICES, &[]).await;
        for text in ["first", "second"] {
            let answer = web.call("cat", json!({"data": text})).await;
            assert_eq!(answer.is(200).text(), text);
        }
        let events = cluster.job_events().await.into_iter();
        let rejections = events.filter(|event| matches!(event.change, JobChange::Rejected(_)));
        assert_eq!(rejections.count(), 1);

        web.call("pressing", json!({}))
            .await
            .is(400)
            .says("`urgent`");
        web.call("warm", json!({}))
            .await
            .is(502)
            .says("must be upgraded");
        cluster
            .cli(&["workers"])
            .await
            .code(1)
            .says("must be upgraded");
        let overview = web.get("/ui/api/overview").await.is(200).json();
        assert_eq!(overview["workers"], json!([]));
    }
}
