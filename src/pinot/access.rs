//! Where a server is, and how to get in.

use std::{net::IpAddr, sync::Arc, time::Duration};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use http::HeaderValue;
use url::Url;

use super::{AllowedHosts, Tls, Tunnel};
use crate::api::SourceKind;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// Gives the `Host` header, the default TLS name and the path prefix.
    pub url: Url,
    /// Dialled in place of the URL's host.
    pub address: Option<IpAddr>,
}

impl Endpoint {
    /// The URL with these segments after its prefix, each escaped.
    pub(super) fn join(&self, segments: &[&str]) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }
}

/// All that a request needs besides its address.
#[derive(Clone)]
pub struct Access {
    pub login: Option<Authorization>,
    pub tls: Tls,
    pub server_name: Option<String>,
    pub hosts: AllowedHosts,
    pub tunnel: Option<Arc<dyn Tunnel>>,
    pub user_agent: HeaderValue,
    pub request_timeout: Duration,
    /// What to do about a 401, such as `check Secret pinot-login`.
    pub login_advice: String,
    /// The source whose fields gave a broker its address. A controller has none.
    pub found_by: Option<SourceKind>,
}

/// Credentials. It has no `Debug`, so nothing that holds one can be logged.
#[derive(Clone)]
pub struct Authorization {
    pub header: HeaderValue,
    secrets: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum AuthorizationError {
    #[error("needs the keys username and password, or token")]
    Incomplete,
    #[error("has both a token and a username or password: keep one kind")]
    Ambiguous,
    #[error("has a token with a line break or a control character inside it")]
    Token,
}

impl Authorization {
    /// A line ending after a value is dropped: `echo` and editors add one.
    pub fn new(
        username: Option<&str>,
        password: Option<&str>,
        token: Option<&str>,
    ) -> Result<Self, AuthorizationError> {
        let [username, password, token] = [username, password, token].map(|value| {
            value
                .map(|value| value.trim_end_matches(['\r', '\n']))
                .filter(|value| !value.is_empty())
        });
        let (scheme, credentials) = match (username, password, token) {
            (Some(username), Some(password), None) => (
                "Basic",
                BASE64_STANDARD.encode(format!("{username}:{password}")),
            ),
            (None, None, Some(token)) => {
                // Pinot's own settings take a token with its scheme. A bare one has no space.
                let (scheme, token) = token
                    .trim()
                    .split_once(' ')
                    .unwrap_or(("Bearer", token.trim()));
                (scheme, token.trim_start().into())
            }
            (_, _, Some(_)) => return Err(AuthorizationError::Ambiguous),
            _ => return Err(AuthorizationError::Incomplete),
        };
        let mut header = HeaderValue::try_from(format!("{scheme} {credentials}"))
            .map_err(|_| AuthorizationError::Token)?;
        header.set_sensitive(true);
        // Pinot drops the padding of a token before it uses it.
        let secrets = [
            Some(credentials.trim_end_matches('=').into()),
            password_in(&credentials),
        ];
        let secrets = secrets
            .into_iter()
            .flatten()
            .filter(|secret| !secret.is_empty())
            .collect();
        Ok(Self { header, secrets })
    }
}

fn password_in(basic: &str) -> Option<String> {
    let pair = BASE64_STANDARD_NO_PAD
        .decode(basic.trim_end_matches('='))
        .ok()?;
    Some(str::from_utf8(&pair).ok()?.split_once(':')?.1.into())
}

impl Access {
    /// A piece of a reply that is fit for status and logs, even if the server echoes credentials.
    pub(super) fn quote(&self, text: &str) -> String {
        let secrets = self.login.iter().flat_map(|login| &login.secrets);
        super::clean(&secrets.fold(text.to_owned(), |text, secret| {
            text.replace(secret, "[redacted]")
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(text: &str) -> Authorization {
        Authorization::new(None, None, Some(text)).unwrap()
    }

    #[test]
    fn a_token_is_a_bearers_unless_it_names_its_scheme() {
        for (written, sent) in [
            ("t0ken", "Bearer t0ken"),
            ("Bearer t0ken\n", "Bearer t0ken"),
            ("Basic YTpi", "Basic YTpi"),
            (" basic YTpi ", "basic YTpi"),
            ("Negotiate YIIB", "Negotiate YIIB"),
        ] {
            assert_eq!(token(written).header, sent);
        }
    }

    #[test]
    fn the_secrets_of_a_basic_token_are_itself_and_its_password() {
        let encoded = BASE64_STANDARD.encode("admin:very:secret");
        let unpadded = encoded.strip_suffix('=').unwrap();
        for written in [&encoded, unpadded] {
            assert_eq!(
                token(&format!("Basic {written}")).secrets,
                [unpadded, "very:secret"]
            );
        }
    }
}
