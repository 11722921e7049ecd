//! What a server keeps beside its jobs, and the NATS configuration that follows from it.
//!
//! `server` and `invite` change it only while they hold the folder's [lock](secrets::lock).

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use plimsoll_bus::{Bus, Role, Settings, Token};
use plimsoll_protocol::Namespace;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    address::{Address, urls},
    authority::Authority,
};
use crate::{
    nats_config::{Holder, accounts},
    secrets,
};

/// The folder's files. NATS runs in the folder, so its configuration needs no path.
pub(super) const STATE: &str = "server.json";
pub(super) const NATS_CONF: &str = "nats.conf";
pub(super) const STORE: &str = "store";
const CERTIFICATE: &str = "certificate.pem";
const RUNNING: &str = "server.lock";

const FORMAT: u32 = 1;
/// The NATS user that may have the configuration read again, and do nothing else.
const RELOADER: &str = "reloader";
/// NATS's own 2 s are too few when a thousand nodes come back at once.
const HANDSHAKE_SECONDS: u32 = 10;

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    v: u32,
    pub namespace: String,
    pub listen: Address,
    pub advertise: Option<Address>,
    /// What new tokens give.
    pub public: Vec<Address>,
    /// Every host that a token has ever given. Each certificate is for all of them.
    hosts: BTreeSet<String>,
    authority: Authority,
    /// By NATS user.
    passwords: BTreeMap<String, String>,
}

impl State {
    pub(super) fn new(namespace: &Namespace) -> Result<Self> {
        let mut state = Self {
            v: FORMAT,
            namespace: namespace.to_string(),
            listen: Address::everywhere(),
            advertise: None,
            public: Vec::new(),
            hosts: BTreeSet::new(),
            authority: Authority::new()?,
            passwords: BTreeMap::new(),
        };
        state.admit(&Holder::Service)?;
        state.admit(&Holder::Client)?;
        (state.passwords).insert(RELOADER.into(), secrets::new_password()?);
        Ok(state)
    }

    /// `None` if no server has used the folder.
    pub(super) fn load(folder: &Path) -> Result<Option<Self>> {
        let (path, advice) = (folder.join(STATE), "restore it from a backup");
        let shown = path.display();
        let json = match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {shown}"))?,
        };
        // The parser's own words could quote a secret.
        let damaged = |_| anyhow!("{shown} is damaged: {advice}");
        let json: Value = serde_json::from_slice(&json).map_err(damaged)?;
        ensure!(
            json["v"].as_u64() <= Some(FORMAT.into()),
            "{shown} is of a later release: upgrade Plimsoll"
        );
        serde_json::from_value(json).map(Some).map_err(damaged)
    }

    pub(super) fn save(&self, folder: &Path) -> Result<()> {
        secrets::write(&folder.join(STATE), &serde_json::to_string_pretty(self)?)?;
        secrets::write(&folder.join(NATS_CONF), &self.nats_conf()?)
    }

    /// Works out the addresses for new tokens.
    pub(super) fn locate(&mut self) {
        self.public = self.listen.public(self.advertise.as_ref());
        let all = self.public.iter().cloned().chain([self.listen.local()]);
        self.hosts.extend(all.map(|address| address.host));
    }

    pub(super) fn certify(&self, folder: &Path, life: Duration) -> Result<()> {
        let hosts = self.hosts.iter().cloned().collect();
        let certificate = self.authority.certify(hosts, life)?;
        secrets::write(&folder.join(CERTIFICATE), &certificate)
    }

    /// A login that exists keeps its password.
    pub(super) fn admit(&mut self, holder: &Holder) -> Result<()> {
        let password = secrets::new_password()?;
        self.passwords.entry(holder.to_string()).or_insert(password);
        Ok(())
    }

    pub(super) fn knows(&self, holder: &Holder) -> bool {
        self.passwords.contains_key(&holder.to_string())
    }

    /// Says whether there was such a login.
    pub(super) fn revoke(&mut self, holder: &Holder) -> bool {
        self.passwords.remove(&holder.to_string()).is_some()
    }

    /// The token for other machines.
    pub(super) fn token(&self, user: &impl ToString) -> Token {
        let user = user.to_string();
        Token {
            url: urls(&self.public),
            ca: self.authority.certificate.clone(),
            password: self.passwords.get(&user).cloned().unwrap_or_default(),
            user,
            namespace: self.namespace.clone(),
        }
    }

    /// The token for the server's own processes, which need not leave the machine.
    pub(super) fn local_token(&self, user: &impl ToString) -> Token {
        let url = urls(&[self.listen.local()]);
        Token {
            url,
            ..self.token(user)
        }
    }

    fn nats_conf(&self) -> Result<String> {
        let logins = self.passwords.iter();
        let logins = logins.filter_map(|(user, key)| Some((Holder::of_user(user)?, key.clone())));
        let mut accounts = accounts::describe(&self.namespace.parse()?, &logins.collect());
        accounts["$SYS"] = json!({"users": [{
            "user": RELOADER,
            "password": self.passwords.get(RELOADER),
            "permissions": {"publish": [reload_subject("*")], "subscribe": ["_INBOX.>"]},
        }]});
        let conf = json!({
            "listen": self.listen.to_string(),
            "tls": {"cert_file": CERTIFICATE, "key_file": CERTIFICATE, "timeout": HANDSHAKE_SECONDS},
            "jetstream": {"store_dir": STORE},
            "accounts": accounts,
        });
        Ok(format!(
            "# `plimsoll server` and `plimsoll invite` rewrite this file.\n{conf:#}\n"
        ))
    }

    /// Returns once NATS has taken up its configuration and its certificate as they are now.
    ///
    /// The imports of a new account begin to work at its second reload. None is done without need,
    /// since a subscription that arrives in the middle of one can crash NATS.
    pub(super) async fn reload_nats(&self, has_new_account: bool) -> Result<()> {
        let settings = Settings::join(self.local_token(&RELOADER))?;
        let bus = Bus::connect(&settings, Role::Client).await?;
        let subject = reload_subject(&bus.client().server_info().server_id);
        for _ in 0..=u8::from(has_new_account) {
            let reply = bus.client().request(subject.clone(), "".into()).await?;
            let reply: Value = serde_json::from_slice(&reply.payload)?;
            if let Some(error) = reply.get("error") {
                bail!("NATS says: {}", error["description"]);
            }
        }
        Ok(())
    }
}

fn reload_subject(server: &str) -> String {
    format!("$SYS.REQ.SERVER.{server}.RELOAD")
}

/// The lock that a server holds for as long as it runs. `None` if one does.
pub(super) fn claim(folder: &Path) -> Result<Option<File>> {
    let path = folder.join(RUNNING);
    let cannot = || format!("cannot lock {}", path.display());
    let file = secrets::open_lock(&path).with_context(cannot)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(cause)) => Err(cause).with_context(cannot),
    }
}
