//! The logins of a cluster that was started with [`Builder::logins`](crate::Builder::logins).
//!
//! A login goes by its NATS user: `user-NAME`, `admin-NAME`, `node-NAME`, `client` or `service`.

use std::{fs, process::Command};

use async_nats::ConnectOptions;
use plimsoll_client::{Client, Options};

use crate::{Cluster, Ended, PATIENCE, Process, Signal, plimsoll, until};

impl Cluster {
    /// The variables that make `plimsoll`, or the Python package, use a login.
    pub fn env_as(&self, login: &str) -> Vec<(String, String)> {
        let text = fs::read_to_string(self.path(format!("logins/{login}.env")));
        let text = text.unwrap_or_else(|_| panic!("the cluster has no login {login}"));
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        pairs.map(|(n, value)| (n.into(), value.into())).collect()
    }

    pub fn password_of(&self, login: &str) -> String {
        let mut variables = self.env_as(login).into_iter();
        let password = variables.find(|(name, _)| name == "NATS_PASSWORD");
        password.expect("a login has a password").1
    }

    pub async fn client_as(&self, login: &str) -> Client {
        let options = Options::new(self.url()).patience(PATIENCE);
        let options = options.user(login).password(self.password_of(login));
        Client::connect(options).await.unwrap()
    }

    /// A plain connection.
    pub async fn nats_as(&self, login: &str) -> async_nats::Client {
        let options = ConnectOptions::with_user_and_password(login.into(), self.password_of(login));
        let options = options.request_timeout(Some(PATIENCE));
        options.connect(self.url()).await.unwrap()
    }

    pub fn command_as(&self, login: &str, arguments: &[&str]) -> Command {
        let mut command = self.command(arguments);
        command.envs(self.env_as(login));
        command
    }

    /// Runs `plimsoll` to its end.
    pub async fn cli_as(&self, login: &str, arguments: &[&str]) -> Ended {
        let command = self.command_as(login, arguments);
        Process::spawn(command).wait().await
    }

    /// Runs `nats-config` with flags such as `--users=ann`, and has NATS take them up.
    pub async fn change_logins(&self, flags: &[&str]) {
        self.write_logins(flags).await;
        let nats = self.process("nats");
        let reloads = || nats.stderr().matches("Reloaded server").count();
        // The imports of a new account begin to work at its second reload.
        for _ in 0..2 {
            let before = reloads();
            nats.signal(Signal::HUP);
            until("NATS to reload", async || reloads() > before).await;
        }
    }

    pub(crate) async fn write_logins(&self, flags: &[&str]) {
        let mut command = plimsoll();
        command.arg("nats-config").arg(self.path("logins"));
        command.args(["--server", &self.url()]).args(flags);
        Process::spawn(command).wait().await.code(0);
    }
}
