//! Asks Pinot's controllers for their online brokers, failing over until one answers.

use std::collections::{BTreeMap, HashMap, HashSet};

use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::{Instant, timeout_at};
use url::{Host, Origin, Url};

use super::{
    Access, Class, Endpoint, Failure,
    classify::{Meaning, Request},
    connection::{Connection, timed_out},
};

const TENANTS: [&str; 3] = ["v2", "brokers", "tenants"];
const MAX_HOPS: usize = 10;
const MAX_REPLY: usize = 4 << 20;
const MAX_REMEMBERED: usize = 4096;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub instance_name: String,
    pub host: Option<String>,
    pub port: Option<i64>,
}

/// Remembers when each controller last answered, so that the next scan starts with it.
#[derive(Debug, Default)]
pub struct Controllers {
    answered: Mutex<HashMap<Url, Instant>>,
}

type Tenants = BTreeMap<String, Vec<Instance>>;

#[derive(Deserialize)]
struct Live {
    instances: Vec<String>,
}

enum Answer<T> {
    Found(T),
    Redirect(String),
}

/// One pass over the configured controllers.
struct Scan<'a> {
    configured: &'a [Url],
    tenant: Option<&'a str>,
    access: &'a Access,
    /// So that a hung controller costs one timeout, however many redirects lead to it.
    hung: HashSet<Origin>,
}

impl Controllers {
    /// Tries each controller once. The failure may pass if that of any one controller may.
    pub async fn brokers(
        &self,
        configured: &[Url],
        tenant: Option<&str>,
        access: &Access,
    ) -> Result<Vec<Instance>, Failure> {
        let mut scan = Scan::new(configured, tenant, access);
        let mut failures = Vec::new();
        for url in self.in_turn(configured) {
            match scan.brokers(url).await {
                Ok((instances, origin)) => {
                    let answerer = std::iter::once(url)
                        .chain(configured)
                        .find(|url| url.origin() == origin)
                        .unwrap_or(url);
                    self.remember(answerer);
                    return Ok(instances);
                }
                Err(failure) => failures.push((url, failure)),
            }
        }
        Err(summarise(&failures))
    }

    /// The live brokers that are in no tenant, and so in no answer of [`Self::brokers`].
    ///
    /// Only the controller that answered last is asked, once. It may refuse: users have not been
    /// told to grant the action `GetInstance`.
    pub async fn untagged(&self, configured: &[Url], access: &Access) -> Option<Vec<String>> {
        let controller = self.in_turn(configured).next()?;
        let mut scan = Scan::new(configured, None, access);
        // In this order, and with offline brokers, one that comes or goes meanwhile is not named.
        let (Live { mut instances }, _) = scan
            .follow(route(controller, ["liveinstances"]))
            .await
            .ok()?;
        let (tenants, _) = scan
            .follow::<Tenants>(route(controller, TENANTS))
            .await
            .ok()?;
        let tagged: HashSet<_> = tenants
            .into_values()
            .flatten()
            .map(|broker| broker.instance_name)
            .collect();
        instances.retain(|name| name.starts_with("Broker_") && !tagged.contains(name));
        instances.sort();
        Some(instances)
    }

    /// Each controller, from the one that answered last.
    fn in_turn<'a>(&self, configured: &'a [Url]) -> impl Iterator<Item = &'a Url> + use<'a> {
        let answered = self.answered.lock();
        let first = (0..configured.len())
            .rev()
            .max_by_key(|&index| answered.get(&configured[index]));
        configured
            .iter()
            .cycle()
            .skip(first.unwrap_or(0))
            .take(configured.len())
    }

    fn remember(&self, url: &Url) {
        let mut answered = self.answered.lock();
        if answered.len() >= MAX_REMEMBERED {
            answered.clear();
        }
        answered.insert(url.clone(), Instant::now());
    }
}

impl<'a> Scan<'a> {
    fn new(configured: &'a [Url], tenant: Option<&'a str>, access: &'a Access) -> Self {
        Self {
            configured,
            tenant,
            access,
            hung: HashSet::new(),
        }
    }

    /// One controller's online brokers, and who named them.
    async fn brokers(&mut self, controller: &Url) -> Result<(Vec<Instance>, Origin), Failure> {
        let mut url = route(controller, TENANTS.into_iter().chain(self.tenant));
        url.set_query(Some("state=ONLINE"));
        if self.tenant.is_some() {
            return self.follow(url).await;
        }
        let (tenants, origin) = self.follow::<Tenants>(url).await?;
        Ok((tenants.into_values().flatten().collect(), origin))
    }

    /// Follows redirects. Returns the answer, and who gave it.
    async fn follow<T: DeserializeOwned>(&mut self, mut url: Url) -> Result<(T, Origin), Failure> {
        let mut visited = Vec::new();
        loop {
            let location = match self.ask(&url).await {
                Ok(Answer::Found(answer)) => return Ok((answer, url.origin())),
                Ok(Answer::Redirect(location)) => location,
                Err(failure) if visited.is_empty() => return Err(failure),
                Err(failure) => {
                    let target = self.access.quote(&url.origin().ascii_serialization());
                    return Err(Failure {
                        message: format!("redirected to {target}: {failure}"),
                        ..failure
                    });
                }
            };
            let next = next_hop(&url, &location, &visited)?;
            visited.push(std::mem::replace(&mut url, next));
        }
    }

    async fn ask<T: DeserializeOwned>(&mut self, url: &Url) -> Result<Answer<T>, Failure> {
        let limit = self.access.request_timeout;
        let late = || Err(timed_out("the request", limit));
        if self.hung.contains(&url.origin()) {
            return late();
        }
        let (access, deadline) = (self.access_to(url), Instant::now() + limit);
        let endpoint = Endpoint {
            url: url.clone(),
            address: None,
        };
        // Opening has the same limit, and says more when it is reached.
        let answer = match Connection::open(&endpoint, &access).await {
            Ok(connection) => timeout_at(deadline, self.request(connection, url, &access))
                .await
                .unwrap_or_else(|_| late()),
            Err(failure) => Err(failure),
        };
        if answer.is_err() && Instant::now() >= deadline {
            self.hung.insert(url.origin());
        }
        answer
    }

    fn access_to(&self, url: &Url) -> Access {
        let mut access = self.access.clone();
        if !self
            .configured
            .iter()
            .any(|configured| configured.origin() == url.origin())
        {
            (access.login, access.tls) = (None, access.tls.anonymous());
            access.login_advice =
                "credentials are sent only to configured controllers, so add this one to the URLs"
                    .into();
        }
        // serverName is the brokers'. It also serves a controller that has no name of its own.
        access.server_name = access
            .server_name
            .filter(|_| !matches!(url.host(), Some(Host::Domain(_))));
        access
    }

    async fn request<T: DeserializeOwned>(
        &self,
        mut connection: Connection,
        url: &Url,
        access: &Access,
    ) -> Result<Answer<T>, Failure> {
        let response = connection.send(Method::GET, url, access).await?;
        if response.status() == StatusCode::OK {
            let json = connection
                .read(&mut response.into_body(), MAX_REPLY)
                .await?;
            return decode(&json).map(Answer::Found);
        }
        match connection.reply(response, self.access).await?.meaning(
            Request::Brokers {
                tenant: self.tenant,
            },
            &access.login_advice,
        ) {
            Meaning::Redirect(location) => Ok(Answer::Redirect(location)),
            Meaning::Failed(failure) => Err(failure),
            other => Err(Failure::new(
                Class::Unknown,
                format!("the question was answered with {other:?}"),
            )),
        }
    }
}

fn route<'a>(controller: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let endpoint = Endpoint {
        url: controller.clone(),
        address: None,
    };
    endpoint.join(&Vec::from_iter(segments))
}

fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, Failure> {
    if json.len() > MAX_REPLY {
        return Err(Failure::new(Class::Fatal, "the reply is larger than 4 MiB"));
    }
    serde_json::from_slice(json).map_err(|error| match error.is_eof() {
        true => Failure::new(Class::ServerError, "the reply was cut off"),
        false => Failure::new(Class::Fatal, "the reply is not Pinot's JSON list of brokers: check that the URL is a Pinot controller's"),
    })
}

/// Where a redirect leads, if it may be followed. A loop may pass: gateways loop during a failover.
fn next_hop(from: &Url, location: &str, visited: &[Url]) -> Result<Url, Failure> {
    let refuse = |class, why: &str| Err(Failure::new(class, why));
    match from.join(location) {
        Err(_) => refuse(Class::Unreachable, "a redirect whose Location is not a URL"),
        Ok(next) if !next.username().is_empty() || next.password().is_some() => refuse(
            Class::Fatal,
            "a redirect to a URL with a user or password is not followed",
        ),
        Ok(next) if from.scheme() == "https" && next.scheme() == "http" => refuse(
            Class::Fatal,
            "a redirect from https to http is not followed",
        ),
        Ok(next) if !matches!(next.scheme(), "http" | "https") => refuse(
            Class::Fatal,
            "a redirect to neither http nor https is not followed",
        ),
        Ok(next) if next == *from || visited.contains(&next) => {
            refuse(Class::Unreachable, "a redirect cycle")
        }
        Ok(_) if visited.len() >= MAX_HOPS => refuse(Class::Unreachable, "more than 10 redirects"),
        Ok(next) => Ok(next),
    }
}

fn summarise(failures: &[(&Url, Failure)]) -> Failure {
    let classes = || failures.iter().map(|(_, failure)| failure.class);
    let class = match classes().find(|class| class.is_transient()) {
        Some(class) => class,
        None if classes().all(|class| class == Class::Unauthorized) => Class::Unauthorized,
        None => Class::Fatal,
    };
    let each: Vec<_> = failures
        .iter()
        .map(|(url, failure)| format!("{}: {failure}", url.as_str().trim_end_matches('/')))
        .collect();
    Failure {
        class,
        message: format!("no controller answered: {}", each.join("; ")),
        // One that is merely down may be back sooner than a busy one asks for, but that one is asked too.
        retry_after: failures
            .iter()
            .filter_map(|(_, failure)| failure.retry_after)
            .min(),
    }
}
