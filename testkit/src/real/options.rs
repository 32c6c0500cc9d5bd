//! How a broker differs from Pinot's defaults.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::directory::Directory;
use super::jvm::{self, Tuning};
use crate::cluster::{Output, scratch};
use crate::pinot::{Authority, Login};

pub(super) const PORT: u16 = 8099;
pub(super) const TLS_PORT: u16 = 8443;
pub(super) const MUTUAL_TLS_PORT: u16 = 8444;

const LISTENERS: &str = "pinot.broker.client.access.protocols";
const STORE: &str = "pinot.broker.cursor.response.store";
const PASSWORD: &str = "changeit";

/// The settings of a broker that has not started yet.
pub struct Options {
    pub(super) ip: Ipv4Addr,
    pub(super) data: PathBuf,
    pub(super) temporary: PathBuf,
    pub(super) login: Option<Login>,
    pub(super) heap: Option<String>,
    /// A folder of PEM files.
    keys: Option<PathBuf>,
    settings: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            ip: crate::cluster::unused_ip(),
            data: scratch().join("data"),
            temporary: scratch(),
            login: None,
            heap: None,
            keys: None,
            settings: Vec::new(),
        }
    }
}

impl Options {
    /// It keeps its responses in the same directory as `other`.
    pub fn sharing_with(mut self, other: &Directory) -> Self {
        self.data = other.path().into();
        self
    }

    /// It keeps its responses below this folder.
    pub fn data_in(mut self, folder: &Path) -> Self {
        self.data = folder.join("data");
        self
    }

    /// Its responses expire after this long, not after an hour.
    pub fn expiry(mut self, time: Duration) -> Self {
        let setting = format!("{STORE}.expiration={}s", time.as_secs());
        self.settings.push(setting);
        self
    }

    /// It has a heap of so many MiB.
    pub fn heap(mut self, mib: u32) -> Self {
        self.heap = Some(format!("-Xmx{mib}m"));
        self
    }

    /// It asks for this user's password.
    pub fn basic_auth(mut self, username: &str, password: &str) -> Self {
        let control = "pinot.broker.access.control";
        self.settings.extend([
            format!("{control}.class=org.apache.pinot.broker.broker.BasicAuthAccessControlFactory"),
            format!("{control}.principals={username}"),
            format!("{control}.principals.{username}.password={password}"),
        ]);
        self.login = Some(Login::basic(username, password));
        self
    }

    /// Beside its plain port it has one for TLS, and one for clients that `authority` has
    /// certified. Its own certificate is from the same authority, for its address.
    pub fn tls(mut self, authority: &Authority) -> Self {
        self.keys = Some(write_keys(authority, self.ip));
        self
    }

    /// All of it in Pinot's words.
    pub(super) async fn settings(&self) -> Vec<String> {
        let ip = self.ip;
        let mut settings = vec![
            format!("pinot.broker.hostname={ip}"),
            // Never opened, but without it Pinot looks for a free port on every address.
            "pinot.query.runner.port=8421".into(),
            format!("{STORE}.file.data.dir=file://{}", self.data.display()),
            format!("{STORE}.file.temp.dir={}", self.temporary.display()),
        ];
        let mut listeners = vec![("plain", "http", PORT)];
        if let Some(keys) = &self.keys {
            settings.extend(key_stores(keys).await);
            listeners.push(("secure", "https", TLS_PORT));
            listeners.push(("mutual", "https", MUTUAL_TLS_PORT));
            settings.push(format!("{LISTENERS}.mutual.tls.client.auth.enabled=true"));
        }
        // The plain `queryPort` would listen on every address.
        let names: Vec<_> = listeners.iter().map(|listener| listener.0).collect();
        settings.push(format!("{LISTENERS}={}", names.join(",")));
        for (name, protocol, port) in listeners {
            settings.extend([
                format!("{LISTENERS}.{name}.protocol={protocol}"),
                format!("{LISTENERS}.{name}.host={ip}"),
                format!("{LISTENERS}.{name}.port={port}"),
            ]);
        }
        [settings, self.settings.clone()].concat()
    }
}

/// A new folder with a certificate for `name`, its key and its authority, as PEM.
pub(crate) fn write_keys(authority: &Authority, name: impl ToString) -> PathBuf {
    let (folder, certificate) = (scratch(), authority.certify(name));
    for (name, pem) in [
        ("ca.crt", authority.pem()),
        ("tls.crt", certificate.pem),
        ("tls.key", certificate.key_pem),
    ] {
        fs::write(folder.join(name), pem).expect("a writable folder");
    }
    folder
}

/// Turns such a folder into Java's key stores, and returns the settings with which a broker uses them.
pub(crate) async fn key_stores(keys: &Path) -> Vec<String> {
    let mut settings = Vec::new();
    let mut java = jvm::java(Tuning::Quick);
    java.arg("KeyStores").arg(keys).arg(PASSWORD);
    Output::of(java).await.succeeded();
    for (store, file) in [("keystore", "keys.p12"), ("truststore", "trust.p12")] {
        settings.extend([
            format!("pinot.broker.tls.{store}.type=PKCS12"),
            format!("pinot.broker.tls.{store}.path={}/{file}", keys.display()),
            format!("pinot.broker.tls.{store}.password={PASSWORD}"),
        ]);
    }
    settings
}
