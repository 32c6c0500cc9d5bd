//! What an error or a reply means, for discovery, connecting, listing and deleting alike.
//!
//! The answer is what happens next. What is not recognised is a failure, never a success.

use std::{
    error::Error,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io,
    time::Duration,
};

use http::StatusCode;

use super::{ResponseId, clean, list::ListError, tls_errors};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// Not there, and perhaps restarting: no connection, or one that broke.
    Unreachable,
    /// A proxy says that it cannot reach the server.
    Gateway,
    /// There, but asking for a pause.
    Busy,
    /// The request was sent and not answered in time.
    TimedOut,
    /// A 500 or a cut-off reply: worth three attempts.
    ServerError,
    /// A list's 500 for a file that is not there, with a hash of the words that name it.
    MissingFile(u64),
    /// Asking again could kill the broker.
    OutOfHeap,
    /// An answer that is not understood. It fails the one response.
    Unknown,
    Unauthorized,
    /// A sidecar says that it has no permission to read the store.
    Unreadable,
    /// Trying again cannot help.
    Fatal,
}

impl Class {
    pub fn is_transient(self) -> bool {
        self.is_refusal() || matches!(self, Self::TimedOut | Self::ServerError)
    }

    pub fn is_unreachable(self) -> bool {
        matches!(self, Self::Unreachable | Self::Gateway)
    }

    /// Whether any other request might have met the same.
    pub fn is_refusal(self) -> bool {
        self.is_unreachable() || self == Self::Busy
    }
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub class: Class,
    pub message: String,
    pub retry_after: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Request<'a> {
    List,
    Delete(&'a ResponseId),
    Brokers { tenant: Option<&'a str> },
}

/// A reply other than a successful list, with the start of its body.
#[derive(Debug, Default)]
pub(super) struct Reply {
    pub status: StatusCode,
    pub location: Option<String>,
    pub retry_after: Option<Duration>,
    pub body: String,
    /// The body as it may be shown.
    pub quote: String,
}

#[derive(Debug, PartialEq)]
pub(super) enum Meaning {
    Deleted,
    Gone,
    /// A success, but not in Pinot's words. This is what was said.
    Doubtful(String),
    Redirect(String),
    Failed(Failure),
}

/// Causes as proxies and libraries word them, in lower case, when their type has been lost.
const WORDINGS: &[(&str, Class)] = &[
    ("certificate_verify_failed", Class::Fatal),
    ("certificate verify failed", Class::Fatal),
    ("invalid peer certificate", Class::Fatal),
    ("connection refused", Class::Unreachable),
    ("connection reset", Class::Unreachable),
    ("connection closed", Class::Unreachable),
    ("broken pipe", Class::Unreachable),
    ("no route to host", Class::Unreachable),
    ("no such host", Class::Unreachable),
    ("failed to lookup address", Class::Unreachable),
    ("upstream connect error", Class::Unreachable),
    ("no healthy upstream", Class::Unreachable),
];

/// How Java and Pinot's file systems say, in lower case, that a file is not there.
const MISSING: [&str; 5] = [
    "nosuch",
    "no such file",
    "filenotfound",
    "does not exist",
    "/response.",
];
const OUT_OF_HEAP: [&str; 3] = ["java heap space", "outofmemoryerror", "gc overhead limit"];

fn fingerprint(text: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(text)
}

fn class_by_wording(text: &str) -> Option<Class> {
    let text = text.to_lowercase();
    WORDINGS
        .iter()
        .find(|(wording, _)| text.contains(wording))
        .map(|&(_, class)| class)
}

impl Failure {
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        Self {
            class,
            message: message.into(),
            retry_after: None,
        }
    }

    /// Reads the whole chain. The innermost cause that is recognised decides.
    pub(super) fn from_error(error: &(dyn Error + 'static)) -> Self {
        let chain: Vec<_> = std::iter::successors(Some(error), |&error| cause_of(error)).collect();
        let by_text = || {
            chain.iter().rev().find_map(|error| {
                let text = error.to_string();
                Some(Self::new(class_by_wording(&text)?, clean(&text)))
            })
        };
        let unknown = || {
            Self::new(
                Class::Unknown,
                clean(&chain.last().unwrap_or(&error).to_string()),
            )
        };
        chain
            .iter()
            .rev()
            .find_map(|&error| by_type(error))
            .or_else(by_text)
            .unwrap_or_else(unknown)
    }
}

/// `io::Error::source` skips the error that it wraps.
fn cause_of<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error
        .downcast_ref::<io::Error>()
        .and_then(io::Error::get_ref)
    {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    }
}

fn by_type(error: &(dyn Error + 'static)) -> Option<Failure> {
    use io::ErrorKind::*;

    if let Some(error) = error.downcast_ref::<rustls::Error>() {
        return Some(Failure::new(Class::Fatal, tls_errors::explain(error)));
    }
    if let Some(error) = error.downcast_ref::<io::Error>() {
        let message = match error.kind() {
            UnexpectedEof => "connection closed".into(),
            kind @ (ConnectionRefused | ConnectionReset | ConnectionAborted | BrokenPipe
            | NotConnected | TimedOut | HostUnreachable | NetworkUnreachable
            | NetworkDown | AddrNotAvailable) => kind.to_string(),
            _ => return None,
        };
        return Some(Failure::new(Class::Unreachable, message));
    }
    let error = error.downcast_ref::<hyper::Error>()?;
    if error.is_parse() {
        return Some(Failure::new(
            Class::Fatal,
            "the reply is not HTTP: check the port, and whether the scheme should be https",
        ));
    }
    (error.is_incomplete_message() || error.is_closed() || error.is_canceled())
        .then(|| Failure::new(Class::Unreachable, "connection closed before the reply"))
}

impl From<ListError> for Failure {
    fn from(error: ListError) -> Self {
        match error {
            ListError::CutOff => Self::new(Class::ServerError, error.to_string()),
            ListError::EndlessEntry => Self::new(Class::Fatal, error.to_string()),
            ListError::Html | ListError::NotPinot => Self::new(
                Class::Fatal,
                format!("{error}: check that the address and port are a Pinot broker's"),
            ),
        }
    }
}

/// Pinot's ids have at least ten digits, and a status, a port or a line number has fewer.
const SHORTEST_ID: usize = 10;

/// An error can have the path of any response, in which a directory is named by its id. `known` is
/// the id that was asked for, which need not be a number.
fn without_ids(text: &str, known: Option<&ResponseId>) -> String {
    let mut text = text.to_owned();
    if let Some(id) = known {
        text = text.replace(&format!("/{id}"), "/<id>");
        text = text.replace(&format!("for {id}"), "for <id>");
    }
    let mut masked = String::new();
    for piece in text.split_inclusive(|it: char| !it.is_ascii_digit()) {
        let rest = piece.trim_start_matches(|it: char| it.is_ascii_digit());
        let digits = piece.len() - rest.len();
        let is_address = digits <= 3 && rest == ".";
        let is_in_path = digits > 0 && masked.ends_with('/') && !is_address;
        match is_in_path || digits >= SHORTEST_ID {
            true => masked.extend(["<id>", rest]),
            false => masked.push_str(piece),
        }
    }
    masked
}

pub(super) fn refused_login(advice: &str) -> Failure {
    Failure::new(
        Class::Unauthorized,
        format!("it refused the credentials (401): {advice}"),
    )
}

impl Reply {
    /// `login_advice` says what to do about a 401.
    pub fn meaning(self, request: Request<'_>, login_advice: &str) -> Meaning {
        let (code, mut said) = (self.status.as_u16(), self.said());
        // This may reach a status, and the id is enough to fetch a response that is still stored.
        match request {
            Request::Delete(id) => said = without_ids(&said, Some(id)),
            Request::List => said = without_ids(&said, None),
            Request::Brokers { .. } => {}
        }
        let fail = |class, message| {
            Meaning::Failed(Failure {
                class,
                message,
                retry_after: self.retry_after,
            })
        };
        // A proxy's page may hold the id too, as part of the path, but not in Pinot's words.
        let says = |id, words| self.body.contains(&format!(" {id} {words}"));
        let mentions = |words: &[&str]| {
            let body = self.body.to_lowercase();
            words.iter().any(|words| body.contains(words))
        };
        match (code, request) {
            (200, Request::Delete(id)) if says(id, "deleted") => Meaning::Deleted,
            (200..=299, Request::Delete(_)) => Meaning::Doubtful(said),
            (404, Request::Delete(id)) if says(id, "not found") => Meaning::Gone,
            (404, Request::Delete(_)) => fail(
                Class::Unknown,
                format!("{said} (not Pinot's answer: is a proxy in the way?)"),
            ),
            (300..=399, Request::Brokers { .. }) => match self.location {
                Some(location) => Meaning::Redirect(location),
                None => fail(
                    Class::Unreachable,
                    format!("a redirect ({code}) with no Location"),
                ),
            },
            (300..=399, _) => fail(
                Class::Fatal,
                format!(
                    "it sent a redirect ({code}), which is never followed for a broker: use the broker's own address"
                ),
            ),
            (401, _) => Meaning::Failed(refused_login(login_advice)),
            (403, _) => {
                let action = match request {
                    Request::List => "GetResponseStore",
                    Request::Delete(_) => "DeleteResponseStore",
                    Request::Brokers { .. } => "GetBroker",
                };
                fail(
                    Class::Unauthorized,
                    format!("it denied access (403): allow this user the action {action}"),
                )
            }
            (405, Request::Delete(_)) => fail(
                Class::Unauthorized,
                "it allows no deletes (405): let DELETE /responseStore/{id} through the proxy before it".into(),
            ),
            (404, Request::List) => fail(
                Class::Fatal,
                "it has no /responseStore (404): check the port, and that Pinot is 1.3 or later"
                    .into(),
            ),
            (
                404,
                Request::Brokers {
                    tenant: Some(tenant),
                },
            ) => fail(
                Class::Fatal,
                format!(
                    "it knows no broker tenant {:?} (404): check the tenant and the URL",
                    clean(tenant)
                ),
            ),
            (404, Request::Brokers { .. }) => fail(
                Class::Fatal,
                "it has no /v2/brokers (404): check that the URL is a Pinot controller's".into(),
            ),
            (408 | 429, _) => fail(Class::Busy, said),
            (502..=504, _) if class_by_wording(&self.body) == Some(Class::Fatal) => {
                fail(Class::Fatal, said)
            }
            (502..=504, _) => fail(Class::Gateway, said),
            (500, Request::List) if mentions(&OUT_OF_HEAP) => fail(
                Class::OutOfHeap,
                format!("it holds more responses than its heap can list ({said}): see the runbook"),
            ),
            (500, Request::List) if mentions(&MISSING) && !mentions(&["permission denied"]) => {
                fail(Class::MissingFile(fingerprint(&self.body)), said)
            }
            // The body is an exception's message: a "connection reset" in it is the storage's.
            (500, _) => fail(Class::ServerError, said),
            _ => fail(Class::Unknown, said),
        }
    }

    fn said(&self) -> String {
        match self.quote.as_str() {
            "" => format!("HTTP {}", self.status),
            quote => format!("HTTP {}: {quote}", self.status.as_u16()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meaning(request: Request<'_>, status: u16, body: &str) -> Result<Meaning, Class> {
        let reply = Reply {
            status: status.try_into().unwrap(),
            body: body.into(),
            ..Reply::default()
        };
        match reply.meaning(request, "") {
            Meaning::Failed(failure) => Err(failure.class),
            other => Ok(other),
        }
    }

    #[test]
    fn an_id_is_masked_wherever_a_path_ends_but_an_address_is_not() {
        let known = ResponseId::parse("a-7");
        for (said, masked) in [
            ("502 Bad Gateway", "502 Bad Gateway"),
            (
                "HTTP 500: 236490978000000006/response.json",
                "HTTP 500: <id>/response.json",
            ),
            ("236490978000000006 is corrupt", "<id> is corrupt"),
            ("/data/1224773396000000004: busy", "/data/<id>: busy"),
            (
                "cannot open /data/1224773396000000004.",
                "cannot open /data/<id>.",
            ),
            (
                "no response for a-7 in /data/a-7",
                "no response for <id> in /data/<id>",
            ),
            (
                "http://10.0.0.1:8099 is down",
                "http://10.0.0.1:8099 is down",
            ),
        ] {
            assert_eq!(without_ids(said, known.as_ref()), masked);
        }
    }

    #[test]
    fn the_failure_of_a_delete_does_not_name_the_response() {
        let id = ResponseId::parse("236490978000000006").unwrap();
        let reply = Reply {
            status: StatusCode::INTERNAL_SERVER_ERROR,
            quote: format!("/data/{id}/response.json (Permission denied)"),
            ..Reply::default()
        };
        let Meaning::Failed(failure) = reply.meaning(Request::Delete(&id), "") else {
            panic!("a 500 is a failure");
        };
        assert_eq!(
            failure.message,
            "HTTP 500: /data/<id>/response.json (Permission denied)"
        );
    }

    #[test]
    fn a_delete_succeeds_only_in_pinots_own_words() {
        let id = ResponseId::parse("42").unwrap();
        for (status, body, expected) in [
            (200, "Query Results for 42 deleted.", Ok(Meaning::Deleted)),
            (
                404,
                r#"{"code":404,"error":"Query results for 42 not found."}"#,
                Ok(Meaning::Gone),
            ),
            (404, "Query results for 142 not found.", Err(Class::Unknown)),
            (404, "/responseStore/42 not found", Err(Class::Unknown)),
            (404, "", Err(Class::Unknown)),
            (
                200,
                "<html>Sign in</html>",
                Ok(Meaning::Doubtful("HTTP 200 OK".into())),
            ),
            (204, "", Ok(Meaning::Doubtful("HTTP 204 No Content".into()))),
            (
                500,
                "Query results for 42 not found.",
                Err(Class::ServerError),
            ),
            (500, "S3: Connection reset", Err(Class::ServerError)),
            (
                503,
                "TLS error: CERTIFICATE_VERIFY_FAILED",
                Err(Class::Fatal),
            ),
            (503, "", Err(Class::Gateway)),
            (429, "", Err(Class::Busy)),
            (307, "", Err(Class::Fatal)),
            (403, "", Err(Class::Unauthorized)),
            (405, "", Err(Class::Unauthorized)),
            (418, "", Err(Class::Unknown)),
        ] {
            assert_eq!(
                meaning(Request::Delete(&id), status, body),
                expected,
                "{status} {body}"
            );
        }
    }

    #[test]
    fn a_list_that_is_404_is_fatal() {
        assert_eq!(
            meaning(Request::List, 404, "Query results for 42 not found."),
            Err(Class::Fatal)
        );
    }

    #[test]
    fn a_lists_500_tells_a_missing_file_from_a_full_heap() {
        let class = |body| meaning(Request::List, 500, body).unwrap_err();
        let [one, other] = [
            "/data/1/response.json (No such file or directory)",
            "java.nio.file.NoSuchFileException: /data/2",
        ]
        .map(class);
        assert!(matches!([one, other], [Class::MissingFile(a), Class::MissingFile(b)] if a != b));
        assert_eq!(
            class(r#"{"code":500,"error":"Java heap space"}"#),
            Class::OutOfHeap
        );
        assert_eq!(class("Connection reset"), Class::ServerError);
    }

    #[test]
    fn a_file_that_a_list_may_not_read_is_no_race_and_its_id_is_not_told() {
        let body =
            "FileNotFoundException: /data/1224773396000000004/response.json (Permission denied)";

        let reply = Reply {
            status: StatusCode::INTERNAL_SERVER_ERROR,
            body: body.into(),
            quote: body.into(),
            ..Reply::default()
        };

        let Meaning::Failed(failure) = reply.meaning(Request::List, "") else {
            panic!("a 500 is a failure");
        };

        assert_eq!(failure.class, Class::ServerError);
        assert!(failure.message.contains("/data/<id>/response.json"));
    }

    type Cause = Box<dyn Error + Send + Sync>;

    #[derive(Debug, thiserror::Error)]
    #[error("a layer")]
    struct Layer(#[source] Cause);

    #[test]
    fn a_cause_is_recognised_however_deeply_it_is_wrapped() {
        let causes: [(fn() -> Cause, _); 4] = [
            (
                || io::Error::from(io::ErrorKind::ConnectionRefused).into(),
                Class::Unreachable,
            ),
            (
                || rustls::Error::InvalidCertificate(rustls::CertificateError::Expired).into(),
                Class::Fatal,
            ),
            (
                || "proxy said: Connection reset by peer".into(),
                Class::Unreachable,
            ),
            (|| "something new".into(), Class::Unknown),
        ];
        for (cause, class) in causes {
            for depth in 0..6 {
                let wrapped = (0..depth).fold(cause(), |inner, n| {
                    if n % 2 == 0 {
                        io::Error::other(inner).into()
                    } else {
                        Layer(inner).into()
                    }
                });
                assert_eq!(Failure::from_error(&*wrapped).class, class, "{wrapped:?}");
            }
        }
    }
}
