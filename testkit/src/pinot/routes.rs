//! A broker's REST resources, with Pinot's statuses and words.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::front::Resources;
use super::gate::{Gate, Gauge};
use super::list::{Template, Version};
use super::log::{Outcome, Request};
use super::reply::{self, Reply};
use super::response::{Damage, Response};
use super::store::{Owner, Store, Stored};

pub(super) const PORT: u16 = 8099;
const DATA: &str = "/tmp/broker/responseStore/data";
const MISSING: &str = "No such file or directory";
const CORRUPT: &str = "Unexpected end-of-input in field name\n at [Source: REDACTED \
    (`StreamReadFeature.INCLUDE_SOURCE_IN_LOCATION` disabled); line: 1, column: 10]";
const OUT_OF_HEAP: &str = r#"{"code":500,"error":"Java heap space"}"#;

#[derive(Clone)]
pub(super) struct Settings {
    pub version: Version,
    pub started: SystemTime,
    pub workers: Option<(Arc<Semaphore>, Duration)>,
    pub repeats_entries: bool,
    /// What a list takes for each response in the directory.
    pub list_cost: Duration,
    /// The longest list that fits in the heap.
    pub heap: usize,
}

pub(super) struct Routes {
    pub settings: Mutex<Settings>,
    pub store: Arc<Mutex<Store>>,
    pub owner: Owner,
    pub deletes: Gate,
    pub lists: Gate,
    /// Between a list's walk of the directory and its reading of the files.
    pub midway: Gate,
    pub in_flight: Gauge,
}

impl Resources for Routes {
    fn answer<'a>(
        &'a self,
        request: &'a Request,
        path: &'a str,
    ) -> BoxFuture<'a, (Outcome, Reply)> {
        Box::pin(async move {
            let _in_flight = self.in_flight.count();
            if request.is_delete() {
                self.deletes.pass().await;
            } else if request.is_list() {
                self.lists.pass().await;
            }
            let workers = self.settings.lock().workers.clone();
            if let Some((workers, time)) = workers.filter(|_| !request.is_about_time()) {
                let _worker = workers.acquire().await;
                sleep(time).await;
            }
            self.route(request.method.as_str(), path).await
        })
    }

    fn restarted(&self) {
        self.settings.lock().started = SystemTime::now();
    }
}

impl Routes {
    /// The resources of one more broker on `store`.
    pub(super) fn new(store: Arc<Mutex<Store>>, host: String) -> Self {
        let owner = {
            let hosts = &mut store.lock().hosts;
            hosts.push(host);
            hosts.len() - 1
        };
        Self {
            settings: Mutex::new(Settings {
                version: Version::V1_5,
                started: SystemTime::now(),
                workers: None,
                repeats_entries: false,
                list_cost: Duration::ZERO,
                heap: usize::MAX,
            }),
            store,
            owner,
            deletes: Gate::new(),
            lists: Gate::new(),
            midway: Gate::new(),
            in_flight: Gauge::default(),
        }
    }

    /// The time on this broker's clock.
    pub(super) fn now(&self) -> i64 {
        self.store.lock().now(self.owner)
    }

    async fn route(&self, method: &str, target: &str) -> (Outcome, Reply) {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let segments: Vec<&str> = path.trim_end_matches('/').split('/').skip(1).collect();
        let settings = self.settings.lock().clone();
        let version = settings.version;
        let reply = match (method, segments.as_slice()) {
            ("POST", ["query", "sql"]) => self.query(query),
            ("GET", ["start-time"]) => {
                let skew = self.store.lock().skew(self.owner);
                let by = Duration::from_millis(skew.unsigned_abs());
                let started = match skew {
                    0.. => settings.started + by,
                    _ => settings.started - by,
                };
                reply::plain(humantime::format_rfc3339_nanos(started).to_string())
            }
            ("GET", ["uptime"]) => {
                let uptime = settings.started.elapsed().unwrap_or_default();
                reply::plain(uptime.as_secs().to_string())
            }
            _ if version == Version::V1_2 => reply::error(404),
            ("GET", ["responseStore"]) => match self.list(&settings).await {
                Ok(list) => return (Outcome::Listed, list),
                Err(why) => reply::text(500, why),
            },
            ("DELETE", ["responseStore", id]) => return self.delete(version, id),
            ("DELETE", ["responseStore"]) if version >= Version::V1_6 => self.delete_expired(query),
            // A page is a response's metadata with some rows, and there are no rows here.
            ("GET", ["responseStore", id] | ["responseStore", id, "results"]) => {
                self.get(version, id)
            }
            ("OPTIONS", ["responseStore"]) => options(version),
            (_, ["responseStore"] | ["responseStore", _]) => reply::error(405),
            _ => reply::error(404),
        };
        (Outcome::Other, reply)
    }

    fn query(&self, query: &str) -> Reply {
        let mut result = json!({"numRowsResultSet": 0, "exceptions": []});
        if query.contains("getCursor=true") {
            let response = Response::live().age(Duration::ZERO);
            let ids = self.store.lock().add(self.owner, 1, &response);
            result["requestId"] = ids.start.to_string().into();
        }
        reply::text(200, result.to_string())
    }

    /// Pinot walks the whole directory, and then reads each of its own responses. It fails on one
    /// that has vanished meanwhile. Whether it notices is luck there, and certain here.
    async fn list(&self, settings: &Settings) -> Result<Reply, String> {
        let mut walked: Vec<Stored> = {
            let store = self.store.lock();
            if store.removed {
                return Err(DATA.into());
            }
            store.responses.values().cloned().collect()
        };
        let held = self.midway.pass().await;
        if !settings.list_cost.is_zero() {
            sleep(settings.list_cost.mul_f64(walked.len() as f64)).await;
        }

        let store = self.store.lock();
        // A list that takes no time loses no race, so that most tests need not think of one.
        let took_time = held || !settings.list_cost.is_zero();
        for stored in &walked {
            let (id, own) = (stored.id, stored.owner == self.owner);
            let vanished = took_time && !store.responses.contains_key(&id);
            if own && (vanished || stored.damage == Some(Damage::Misnamed)) {
                return Err(unreadable(id, MISSING));
            } else if vanished {
                return Err(format!("java.nio.file.NoSuchFileException: {DATA}/{id}"));
            }
        }
        walked.retain(|stored| stored.owner == self.owner && stored.damage.is_none());
        if walked.len() > settings.heap {
            return Err(OUT_OF_HEAP.into());
        }
        let template = Template::new(settings.version, &store.hosts[self.owner], PORT);
        let verbatim = store.verbatim.iter().map(ToString::to_string).collect();
        drop(store);

        if settings.repeats_entries {
            walked.extend_from_within(..);
        }
        // Pinot lists in directory order, which has nothing to do with age.
        fastrand::Rng::with_seed(0).shuffle(&mut walked);
        Ok(reply::streamed(200, template.list(walked, verbatim)))
    }

    fn get(&self, version: Version, id: &str) -> Reply {
        let store = self.store.lock();
        let Some(stored) = store.get(id) else {
            return not_found(id);
        };
        damaged(stored).unwrap_or_else(|| {
            let mut entry = Vec::new();
            Template::new(version, &store.hosts[stored.owner], PORT).write(stored, &mut entry);
            reply::text(200, entry)
        })
    }

    fn delete(&self, version: Version, id: &str) -> (Outcome, Reply) {
        let mut store = self.store.lock();
        if version < Version::V1_6
            && let Some(failure) = store.get(id).and_then(damaged)
        {
            return (Outcome::Undeletable, failure);
        }
        let outcome = store.delete(id);
        let reply = match outcome {
            Outcome::Deleted { .. } => reply::text(200, format!("Query Results for {id} deleted.")),
            Outcome::Raced => reply::text(500, unreadable(id, MISSING)),
            Outcome::Undeletable => reply::text(500, unreadable(id, "Permission denied")),
            _ => not_found(id),
        };
        (outcome, reply)
    }

    fn delete_expired(&self, query: &str) -> Reply {
        let cutoff = match query.strip_prefix("expiredBefore=") {
            None | Some("") => Ok(self.now()),
            Some(cutoff) => cutoff.parse(),
        };
        let Ok(cutoff) = cutoff else {
            return reply::error(404);
        };
        let count = self.store.lock().remove_expired(self.owner, cutoff);
        reply::text(200, format!("Deleted {count} expired response(s)."))
    }
}

fn options(version: Version) -> Reply {
    let allow = match version {
        Version::V1_6 => "HEAD,DELETE,GET,OPTIONS",
        _ => "HEAD,GET,OPTIONS",
    };
    let mut reply = reply::plain(allow.replace(',', ", "));
    let allow = http::HeaderValue::from_static(allow);
    reply.headers_mut().insert(http::header::ALLOW, allow);
    reply
}

/// What reading the metadata of a damaged response ends in.
fn damaged(stored: &Stored) -> Option<Reply> {
    Some(match stored.damage? {
        Damage::CorruptMetadata => reply::text(500, CORRUPT),
        _ => reply::text(500, unreadable(stored.id, MISSING)),
    })
}

fn unreadable(id: impl std::fmt::Display, why: &str) -> String {
    format!("{DATA}/{id}/response.json ({why})")
}

fn not_found(id: &str) -> Reply {
    reply::text(404, format!("Query results for {id} not found."))
}
