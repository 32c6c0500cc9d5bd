//! Finds the cluster, the user and the namespace as kubectl does.
//!
//! kube's own search falls back to a pod's service account whenever a kubeconfig cannot be used.
//! That could delete on another cluster than the one that the user meant, so here it is an error.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Client, Config,
    config::{AuthInfo, KubeConfigOptions, Kubeconfig},
};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::apiserver;

/// `file` and `context` are kubectl's `--kubeconfig` and `--context`.
pub async fn find(file: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
    let variable = env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
    let is_chosen = file.is_some() || variable.is_some() || context.is_some();
    let paths: Vec<PathBuf> = match (file, &variable) {
        (Some(file), _) => vec![file.into()],
        (None, Some(paths)) => env::split_paths(paths).collect(),
        (None, None) => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    let mut merged = merge(paths.iter().filter(|path| file.is_some() || path.exists()))?;
    add_missing_schemes(&mut merged);
    let own_pod = Config::incluster().map(|mut config| {
        let namespace = env::var("POD_NAMESPACE")
            .ok()
            .filter(|name| !name.is_empty());
        config.default_namespace = namespace.unwrap_or(config.default_namespace);
        config
    });
    let Some(name) = context.map(Into::into).or(merged.current_context.clone()) else {
        ensure!(
            !is_chosen,
            "no cluster found: no kubeconfig in KUBECONFIG or --kubeconfig has a current context, so check the paths, or pass --context"
        );
        return own_pod.map(apiserver::prepared).map_err(|_| {
            anyhow!("no cluster found: set KUBECONFIG, or run in a pod with a service account")
        });
    };
    let Some(chosen) = merged.contexts.iter().find(|known| known.name == name) else {
        let known: Vec<_> = merged.contexts.iter().map(|known| &*known.name).collect();
        bail!(
            "the kubeconfig has no context {name:?}: it has {}",
            some_of(&known)
        );
    };
    let namespace = (chosen.context.as_ref().and_then(|it| it.namespace.clone()))
        .filter(|namespace| !namespace.is_empty())
        .or(own_pod.ok().map(|pod| pod.default_namespace));
    let options = KubeConfigOptions {
        context: Some(name),
        ..KubeConfigOptions::default()
    };
    let config = Config::from_custom_kubeconfig(merged, &options).await;
    let mut config = config.map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))?;
    config.default_namespace = namespace.unwrap_or("default".into());
    choose_credentials(&mut config).context("cannot use the kubeconfig")?;
    Ok(apiserver::prepared(config))
}

/// The first file to give a value decides it.
fn merge<'a>(mut paths: impl Iterator<Item = &'a PathBuf>) -> anyhow::Result<Kubeconfig> {
    paths.try_fold(Kubeconfig::default(), |merged, path| {
        // The lines after an error's first quote the file, tokens and all.
        let unusable = |error: kube::config::KubeconfigError| {
            let cause: String = error.to_string().lines().take(1).collect();
            anyhow!("cannot use the kubeconfig {}: {cause}", path.display())
        };
        let mut next = Kubeconfig::read_from(path).map_err(unusable)?;
        next.current_context.take_if(|name| name.is_empty());
        merged.merge(next).map_err(unusable)
    })
}

/// kubectl speaks plain HTTP to a server that has no scheme.
fn add_missing_schemes(kubeconfig: &mut Kubeconfig) {
    let clusters = kubeconfig.clusters.iter_mut();
    let servers = clusters.filter_map(|named| named.cluster.as_mut()?.server.as_mut());
    for server in servers.filter(|server| !server.contains("://")) {
        server.insert_str(0, "http://");
    }
}

/// A user may have several credentials, which kube ranks differently. This leaves only kubectl's choice.
fn choose_credentials(config: &mut Config) -> anyhow::Result<()> {
    let auth = &mut config.auth_info;
    if config.cluster_url.scheme_str() != Some("https") {
        // kubectl sends no credentials in the clear.
        (auth.token, auth.token_file, auth.password) = (None, None, None);
        (auth.exec, auth.auth_provider) = (None, None);
    }
    auth.token.take_if(|token| token.expose_secret().is_empty());
    auth.token_file.take_if(|path| path.is_empty());
    if let Some(path) = &auth.token_file {
        let text = fs::read_to_string(path).unwrap_or_default();
        if text.trim().is_empty() {
            ensure!(
                auth.token.is_some(),
                "its tokenFile {path} is empty, or cannot be read"
            );
        } else {
            // Left to itself, kube reads the file again every minute, but it cannot trim it.
            auth.token = (text.trim() != text).then(|| text.trim().into());
        }
    }
    let mut inline = auth
        .token
        .iter()
        .flat_map(|token| token.expose_secret().chars());
    ensure!(
        !inline.any(char::is_control),
        "its token has a line break in it"
    );
    let has_token = auth.token.is_some() || auth.token_file.is_some();
    ensure!(
        !has_token || auth.username.is_none() && auth.password.is_none(),
        "its user has both a token and a password: remove one"
    );
    let certificates = [&auth.client_certificate, &auth.client_certificate_data];
    let has_certificate = certificates.into_iter().flatten().any(|it| !it.is_empty());
    if has_token || has_certificate || auth.password.is_some() {
        auth.exec = None;
    }
    if let Some(provider) = auth.auth_provider.as_mut().filter(|it| it.name == "oidc") {
        // A public client has no secret, and kube refreshes no token without one.
        provider.config.entry("client-secret".into()).or_default();
    }
    Ok(())
}

/// A client whose credentials stay as the user's credential helper gives them now.
pub fn log_in(mut config: Config) -> anyhow::Result<Client> {
    run_helper(&mut config.auth_info)?;
    client(config)
}

/// Runs it once. kube would run it three times, and each may ask for a login.
fn run_helper(auth: &mut AuthInfo) -> anyhow::Result<()> {
    let Some(exec) = auth.exec.take() else {
        return Ok(());
    };
    let program = exec
        .command
        .context("the kubeconfig's exec has no command")?;
    let info = json!({
        "apiVersion": exec.api_version,
        "kind": "ExecCredential",
        "spec": {"interactive": std::io::IsTerminal::is_terminal(&std::io::stdin()), "cluster": exec.cluster},
    });
    let variables =
        (exec.env.iter().flatten()).filter_map(|it| it.get("name").zip(it.get("value")));
    let output = Command::new(&program)
        .args(exec.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if info["spec"]["interactive"] == true {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {program}, the kubeconfig's credential helper"))?;
    ensure!(
        output.status.success(),
        "{program}, the kubeconfig's credential helper, failed: {}",
        output.status
    );
    let reply: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let field = |name: &str| reply["status"][name].as_str();
    let encoded = |name| field(name).map(|pem| BASE64_STANDARD.encode(pem));
    ensure!(
        field("token").or(field("clientKeyData")).is_some(),
        "{program}, the kubeconfig's credential helper, printed no token and no certificate"
    );
    auth.token = field("token").map(Into::into);
    if let Some((certificate, key)) = encoded("clientCertificateData").zip(encoded("clientKeyData"))
    {
        (auth.client_certificate_data, auth.client_key_data) =
            (Some(certificate), Some(key.into()));
    }
    Ok(())
}

pub fn client(config: Config) -> anyhow::Result<Client> {
    Client::try_from(config).map_err(|error| match format!("{error:?}").contains("UnsupportedCertVersion") {
        true => anyhow!(
            "the kubeconfig's client certificate is of X.509 version 1, which this program cannot use: have it issued again as version 3, such as through a CertificateSigningRequest, or use a token"
        ),
        false => anyhow::Error::from(error).context("cannot use the cluster's configuration"),
    })
}

/// The first ten names, for an error.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    const MOST: usize = 10;
    let shown: Vec<_> = names.iter().take(MOST).map(AsRef::as_ref).collect();
    match names.len() {
        0 => "none".into(),
        1..=MOST => shown.join(", "),
        all => format!("{} and {} more", shown.join(", "), all - MOST),
    }
}
