//! The real binary's `sidecar` command, beside a real or a simulated broker.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::cluster::{Process, eventually, operator_binary, scratch};
use crate::http::Client;
use crate::pinot::{Broker, Login};

/// The token that a sidecar has until it is given another.
pub const TOKEN: &str = "s1decar-t0ken";

/// A sidecar on port 8199 of its broker's address. Dropping it kills the process.
pub struct Sidecar {
    /// Its process.
    pub process: Process,
    address: SocketAddr,
    token_file: PathBuf,
}

impl Sidecar {
    /// Starts one with more flags, and does not wait for it.
    pub fn spawn(ip: IpAddr, data: &Path, temporary: &Path, flags: &[&str]) -> Self {
        let (address, folder) = (SocketAddr::new(ip, 8199), scratch());
        let token_file = folder.join("token");
        fs::write(&token_file, format!("{TOKEN}\n")).expect("a writable folder");
        let mut command = Command::new(operator_binary());
        command
            .args(["sidecar", "--listen", &address.to_string()])
            .args(flags);
        command
            .arg("--data-dir")
            .arg(data)
            .arg("--temp-dir")
            .arg(temporary);
        command.arg("--token-file").arg(&token_file);
        Self {
            process: Process::start(&mut command, &folder.join("log")),
            address,
            token_file,
        }
    }

    /// Starts one, and waits until it has read the store.
    pub async fn start(ip: IpAddr, data: &Path, temporary: &Path) -> Self {
        let sidecar = Self::spawn(ip, data, temporary, &[]);
        sidecar.until_it_holds(|_| true).await;
        sidecar
    }

    /// The same, for a simulated broker.
    pub async fn beside(broker: &Broker) -> Self {
        let root = broker.on_disk();
        Self::start(
            broker.address().ip(),
            &root.join("data"),
            &root.join("temp"),
        )
        .await
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Replaces the content of its token's file.
    pub fn set_token(&self, token: &str) {
        fs::write(&self.token_file, token).expect("a writable folder");
    }

    /// The ids of the responses that it takes for paged.
    pub async fn paged(&self) -> Vec<String> {
        let mut client = Client::of(self.address).with(Some(Login::bearer(TOKEN)));
        let body = client.get("/v1/responses").await.body;
        let lines = body.lines().flat_map(serde_json::from_str::<Value>);
        let paged = lines.filter(|line| line["response"]["readMs"].is_number());
        paged
            .filter_map(|line| Some(line["response"]["id"].as_str()?.to_owned()))
            .collect()
    }

    /// Waits until the number of responses that it knows is `wanted`.
    pub async fn until_it_holds(&self, wanted: impl Fn(u64) -> bool) {
        Self::until_one_holds(self.address, wanted).await;
    }

    /// The same for the sidecar at an address.
    pub async fn until_one_holds(address: SocketAddr, wanted: impl Fn(u64) -> bool) {
        eventually("the sidecar to read the store", || async {
            let mut client = Client::of(address).with(Some(Login::bearer(TOKEN)));
            let answer = client.send("GET", "/v1/responses?limit=1", "").await;
            let body = answer.map_err(|error| error.to_string())?.body;
            let first = serde_json::from_str(body.lines().next().unwrap_or_default());
            let first: Value = first.unwrap_or_default();
            let responses = first["overview"]["responses"].as_u64();
            responses
                .filter(|&count| wanted(count))
                .map(drop)
                .ok_or(first.to_string())
        })
        .await;
    }
}
