//! A broker's REST resources, with Pinot's statuses and words.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::list::{Template, Version};
use super::log::Outcome;
use super::reply::{self, Reply};
use super::store::{Response, Store, now_ms};

pub(super) const PORT: u16 = 8099;
const DATA: &str = "/tmp/broker/responseStore/data";

#[derive(Clone)]
pub(super) struct Settings {
    pub version: Version,
    pub host: String,
    pub workers: Option<(Arc<Semaphore>, Duration)>,
    pub repeats_entries: bool,
}

impl Settings {
    fn template(&self) -> Template {
        Template::new(self.version, &self.host, PORT)
    }
}

pub(super) fn answer(
    store: &Mutex<Store>,
    settings: &Settings,
    method: &str,
    target: &str,
) -> (Outcome, Reply) {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let segments: Vec<&str> = path.trim_end_matches('/').split('/').skip(1).collect();
    let master = settings.version == Version::Master;
    let reply = match (method, segments.as_slice()) {
        ("POST", ["query", "sql"]) => {
            if query.contains("getCursor=true") {
                store.lock().add(1, &Response::live().age(Duration::ZERO));
            }
            reply::text(200, r#"{"numRowsResultSet":0,"exceptions":[]}"#)
        }
        _ if settings.version == Version::V1_2 => reply::error(404),
        ("GET", ["responseStore"]) => return (Outcome::Listed, list(store, settings)),
        ("DELETE", ["responseStore", id]) => return delete(store, id),
        ("DELETE", ["responseStore"]) if master => delete_expired(store, query),
        ("GET", ["responseStore", id]) => match store.lock().get(id) {
            Some(stored) => {
                let mut entry = Vec::new();
                settings.template().write(stored, &mut entry);
                reply::text(200, entry)
            }
            None => not_found(id),
        },
        ("OPTIONS", ["responseStore"]) => {
            let allow = if master {
                "HEAD,DELETE,GET,OPTIONS"
            } else {
                "HEAD,GET,OPTIONS"
            };
            let mut reply = reply::text(200, "");
            let allow = http::HeaderValue::from_static(allow);
            reply.headers_mut().insert(http::header::ALLOW, allow);
            reply
        }
        (_, ["responseStore"] | ["responseStore", _]) => reply::error(405),
        _ => reply::error(404),
    };
    (Outcome::Other, reply)
}

fn list(store: &Mutex<Store>, settings: &Settings) -> Reply {
    let (mut responses, verbatim): (Vec<_>, _) = {
        let store = store.lock();
        let verbatim = store.verbatim.iter().map(ToString::to_string).collect();
        (store.responses.values().cloned().collect(), verbatim)
    };
    if settings.repeats_entries {
        responses.extend_from_within(..);
    }
    // Pinot lists in directory order, which has nothing to do with age.
    fastrand::Rng::with_seed(0).shuffle(&mut responses);
    reply::streamed(200, settings.template().list(responses, verbatim))
}

fn delete(store: &Mutex<Store>, id: &str) -> (Outcome, Reply) {
    let outcome = store.lock().delete(id);
    let failure = |why| reply::text(500, format!("{DATA}/{id}/response.json ({why})"));
    let reply = match outcome {
        Outcome::Deleted { .. } => reply::text(200, format!("Query Results for {id} deleted.")),
        Outcome::Raced => failure("No such file or directory"),
        Outcome::Undeletable => failure("Permission denied"),
        _ => not_found(id),
    };
    (outcome, reply)
}

fn delete_expired(store: &Mutex<Store>, query: &str) -> Reply {
    let cutoff = match query.strip_prefix("expiredBefore=") {
        None | Some("") => Ok(now_ms()),
        Some(cutoff) => cutoff.parse(),
    };
    let Ok(cutoff) = cutoff else {
        return reply::error(404);
    };
    let count = store.lock().remove_expired(cutoff);
    reply::text(200, format!("Deleted {count} expired response(s)."))
}

fn not_found(id: &str) -> Reply {
    reply::text(404, format!("Query results for {id} not found."))
}
