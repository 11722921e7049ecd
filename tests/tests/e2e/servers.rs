//! NATS as others run it: with an operator's signed accounts, and as a cluster of three.

use std::{fs, path::Path};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use nkeys::KeyPair;
use plimsoll_tests::Port;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::credentials::Server;

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let claims =
        json!({"iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
    let signed = parts
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let signature = BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap());
    format!("{signed}.{signature}")
}

/// Writes the `.creds` file of a new user of an account.
pub(crate) fn write_creds(path: &Path, account: &KeyPair) {
    let user = KeyPair::new_user();
    let claims = json!({"type": "user", "subs": -1, "data": -1, "payload": -1});
    let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n");
    let token = block("NATS USER JWT", jwt(account, &user, claims));
    fs::write(path, token + &block("USER NKEY SEED", user.seed().unwrap())).unwrap();
}

/// The configuration of a server in operator mode, with one account that has these limits. The
/// login of a user of that account goes to `creds`.
pub(crate) fn operator_conf(creds: &Path, mut limits: Value) -> String {
    let operator = KeyPair::new_operator();
    let [system, account] = [(); 2].map(|()| KeyPair::new_account());
    write_creds(creds, &account);
    for name in ["subs", "data", "payload", "conn", "imports", "exports"] {
        let limits = limits.as_object_mut().unwrap();
        limits.entry(name).or_insert((-1).into());
    }
    let conf = json!({
        "operator": jwt(&operator, &operator, json!({"type": "operator"})),
        "system_account": system.public_key(),
        "resolver": "MEMORY",
        "resolver_preload": {
            system.public_key(): jwt(&operator, &system, json!({"type": "account"})),
            account.public_key(): jwt(&operator, &account, json!({"type": "account", "limits": limits})),
        },
    });
    let settings = conf.as_object().unwrap().iter();
    let lines = settings.map(|(name, value)| format!("{name}: {value:#}\n"));
    lines.collect()
}

/// Two servers of a cluster, and the configuration of the third.
pub(crate) struct Peers {
    pub(crate) third: String,
    pub(crate) servers: Vec<Server>,
    _routes: [Port; 3],
    _folder: TempDir,
}

impl Peers {
    pub(crate) async fn start(common: &str) -> Self {
        let (folder, routes) = (tempfile::tempdir().unwrap(), [(); 3].map(|()| Port::free()));
        let urls = json!(routes.each_ref().map(Port::url));
        let conf = |port: &Port| {
            let cluster = format!("name: c, listen: \"127.0.0.1:{port}\", routes: {urls}");
            format!("server_name: s{port}\ncluster {{ {cluster} }}\n{common}")
        };
        let mut servers = Vec::new();
        for port in &routes[..2] {
            let path = folder.path().join(format!("{port}.conf"));
            fs::write(
                &path,
                format!("jetstream {{ store_dir: $STORE }}\n{}", conf(port)),
            )
            .unwrap();
            servers.push(Server::start(&path).await);
        }
        Self {
            third: conf(&routes[2]),
            servers,
            _routes: routes,
            _folder: folder,
        }
    }
}
