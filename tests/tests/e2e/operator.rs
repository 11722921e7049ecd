//! NATS as others run it: with an operator's signed accounts.

use std::{fs, path::Path};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use nkeys::KeyPair;
use serde_json::{Value, json};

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
