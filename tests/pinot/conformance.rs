//! What the simulator claims of Pinot. Each story is told of a real broker and of a simulated one.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testkit::cluster::{assert_has, text, time};
use testkit::http::{Answer, Client};
use testkit::pinot::{Broker, Controller, Damage, Login, Response};
use testkit::real::{Options, RealBroker};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::shared::{self, AUTHORITY, PASSWORD, USERNAME, cluster, own_broker};

const LIST: &str = "/responseStore";

#[derive(Clone, Copy)]
enum Subject<'a> {
    Real(&'a RealBroker),
    Simulated(&'a Broker),
}

/// Calls a verb that both kinds of broker have.
macro_rules! either {
    ($subject:expr, $($call:tt)*) => {
        match $subject {
            Subject::Real(broker) => broker.$($call)*,
            Subject::Simulated(broker) => broker.$($call)*,
        }
    };
}

impl<'a> Subject<'a> {
    /// Says which is next, for the output of a test that fails.
    fn both(real: &'a RealBroker, simulated: &'a Broker) -> impl Iterator<Item = Self> {
        let subjects = [Self::Real(real), Self::Simulated(simulated)];
        let named = ["real", "simulated"].into_iter().zip(subjects);
        named.map(|(name, subject)| (println!("the {name} broker:"), subject).1)
    }

    fn client(self) -> Client {
        Client::of(either!(self, address()))
    }

    fn add(self, count: usize, response: Response) -> Vec<String> {
        either!(self, add(count, response))
    }

    async fn listed(self) -> Vec<Value> {
        serde_json::from_value(self.client().get(LIST).await.json()).expect("an array")
    }
}

async fn of_both(story: impl AsyncFn(Subject<'_>)) {
    let (cluster, simulated) = (cluster().await, Broker::start());
    for broker in Subject::both(&cluster.brokers[0], &simulated) {
        story(broker).await;
    }
}

fn path(id: &str) -> String {
    format!("{LIST}/{id}")
}

#[track_caller]
fn assert_says(answer: Answer, status: u16, body: &str) {
    assert_eq!((answer.status, answer.body.as_str()), (status, body));
    assert_eq!(answer.header("content-type"), "application/json");
}

/// Asserts a 500 that closes the connection, and whose body ends in these words.
#[track_caller]
fn assert_fails(answer: Answer, ending: &str) {
    assert_eq!((answer.status, answer.header("connection")), (500, "close"));
    assert!(answer.body.ends_with(ending), "{}", answer.body);
}

fn missing(id: &str) -> String {
    format!("/data/{id}/response.json (No such file or directory)")
}

#[tokio::test]
async fn a_cursor_is_listed_and_can_be_read_until_it_is_deleted() {
    of_both(async |broker| {
        let mut client = broker.client();
        let (query, sql) = ("/query/sql?getCursor=true", r#"{"sql": "select 1"}"#);
        let result = client.ask("POST", query, sql).await.json();
        let id = text(&result["requestId"]);
        let (path, page) = (path(id), path(id) + "/results?offset=0&numRows=1");

        let listed = broker.listed().await;
        let address = either!(broker, address());
        let entry = json!({
            "requestId": id,
            "brokerId": either!(broker, instance_name()),
            "brokerHost": address.ip(),
            "brokerPort": address.port(),
        });
        assert_has(&listed[0], entry);
        assert_eq!(listed, [client.get(&path).await.json()]);
        assert_eq!(client.get(&page).await.status, 200);

        let deleted = format!("Query Results for {id} deleted.");
        assert_says(client.delete(&path).await, 200, &deleted);
        let gone = format!("Query results for {id} not found.");
        assert_says(client.delete(&path).await, 404, &gone);
        assert_says(client.get(&path).await, 404, &gone);
        assert_says(client.get(&page).await, 404, &gone);
        assert_says(client.get(LIST).await, 200, "[]");
    })
    .await;
}

#[tokio::test]
async fn an_entry_has_the_same_fields_of_the_same_types_and_about_the_same_size() {
    let (real, simulated) = (&cluster().await.brokers[0], Broker::holding(0, 1));
    real.cursor(Some("clicks"), 1000).await;

    let real = Subject::Real(real).listed().await.remove(0);
    let simulated = Subject::Simulated(&simulated).listed().await.remove(0);

    let shape = |entry: &Value| -> Vec<_> {
        let fields = entry.as_object().unwrap().iter();
        let mut fields: Vec<_> = fields
            .map(|(k, v)| (k.clone(), std::mem::discriminant(v)))
            .collect();
        fields.sort_by(|a, b| a.0.cmp(&b.0));
        fields
    };
    assert_eq!(shape(&real), shape(&simulated));
    let sizes = [real, simulated].map(|entry| entry.to_string().len());
    assert!(sizes[0].abs_diff(sizes[1]) < 100, "{sizes:?}");
}

#[tokio::test]
async fn an_expired_response_is_served_and_takes_whole_blocks() {
    of_both(async |broker| {
        let id = broker.add(1, Response::expired().bytes(5000)).remove(0);

        let page = broker
            .client()
            .get(&(path(&id) + "/results?offset=0"))
            .await;

        assert_has(&page.json(), json!({"bytesWritten": 5000}));
        // The directory itself takes a block on ext4, and none on tmpfs or XFS.
        let blocks = either!(broker, disk_bytes()) / 4096;
        assert!((3..=4).contains(&blocks), "{blocks}");
    })
    .await;
}

#[tokio::test]
async fn there_is_no_batch_delete_and_an_unknown_path_is_an_error_in_json() {
    of_both(async |broker| {
        let mut client = broker.client();
        let refusal = r#"{"code":405,"error":"HTTP 405 Method Not Allowed"}"#;
        for batch in ["/responseStore/", "/responseStore?expiredBefore=1"] {
            assert_says(client.delete(batch).await, 405, refusal);
        }
        let options = client.ask("OPTIONS", LIST, "").await;
        assert_eq!(options.header("allow"), "HEAD,GET,OPTIONS");
        let unknown = r#"{"code":404,"error":"HTTP 404 Not Found"}"#;
        assert_says(client.get("/nothing").await, 404, unknown);
    })
    .await;
}

#[tokio::test]
async fn a_response_with_damaged_metadata_is_not_listed_and_cannot_be_deleted() {
    of_both(async |broker| {
        let ids = broker.add(3, Response::expired());
        either!(broker, damage(&ids[0], Damage::CorruptMetadata));
        either!(broker, damage(&ids[1], Damage::MissingMetadata));

        assert_eq!(broker.listed().await.len(), 1);
        let mut client = broker.client();
        for method in ["DELETE", "GET"] {
            let corrupt = "disabled); line: 1, column: 10]";
            assert_fails(client.ask(method, &path(&ids[0]), "").await, corrupt);
            assert_fails(
                client.ask(method, &path(&ids[1]), "").await,
                &missing(&ids[1]),
            );
        }
        assert_eq!(either!(broker, ids()), ids);
    })
    .await;
}

#[tokio::test]
async fn every_list_fails_when_a_directory_is_misnamed_or_the_whole_is_gone() {
    of_both(async |broker| {
        let ids = broker.add(3, Response::expired());

        either!(broker, damage(&ids[1], Damage::Misnamed));
        assert_fails(broker.client().get(LIST).await, &missing(&ids[1]));
        assert_fails(broker.client().get(LIST).await, &missing(&ids[1]));

        either!(broker, remove_directory());
        assert_fails(broker.client().get(LIST).await, "/data");
    })
    .await;
}

/// Lists on one broker while `ids` are deleted on another, or the same, until a list fails.
async fn lose_a_race(listing: Subject<'_>, deleting: Subject<'_>, ids: &[String]) {
    let is_deleting = Cell::new(true);
    let lists = async {
        // A list can outlast all of the deletes.
        while is_deleting.get() {
            let answer = listing.client().get(LIST).await;
            if answer.status != 200 {
                return answer;
            }
        }
        panic!("no list failed");
    };
    let deletes = async {
        let mut client = deleting.client();
        for id in ids {
            client.delete(&path(id)).await;
        }
        is_deleting.set(false);
        std::future::pending().await
    };
    let failed = tokio::select! {
        failed = lists => failed,
        never = deletes => never,
    };

    let words = ["(No such file or directory)", "NoSuchFileException"];
    assert_eq!(failed.status, 500);
    assert!(words.iter().any(|w| failed.body.contains(w)), "{failed:?}");
    assert!(ids.iter().any(|id| failed.body.contains(id)), "{failed:?}");
}

#[tokio::test]
async fn a_list_fails_when_a_response_is_deleted_beside_it() {
    of_both(async |broker| {
        if let Subject::Simulated(broker) = broker {
            broker.set_list_cost(Broker::LIST_COST);
        }
        let ids = broker.add(3000, Response::live());
        lose_a_race(broker, broker, &ids).await;
    })
    .await;
}

#[tokio::test]
async fn on_a_shared_directory_each_lists_its_own_and_gets_and_deletes_any() {
    let (real, first) = (shared::sharing_a_directory().await, Broker::start());
    let second = first.sharing_its_store();
    second.set_list_cost(Broker::LIST_COST);
    for (writer, other) in Subject::both(&real[0], &first).zip(Subject::both(&real[1], &second)) {
        let ids = writer.add(3000, Response::live());
        other.add(1, Response::live());

        assert_eq!(other.listed().await.len(), 1);
        let entry = other.client().get(&path(&ids[0])).await.json();
        assert_eq!(entry["brokerId"], either!(writer, instance_name()));
        assert_eq!(other.client().delete(&path(&ids[0])).await.status, 200);
        assert_eq!(writer.client().get(&path(&ids[0])).await.status, 404);
        lose_a_race(other, writer, &ids[1..]).await;
    }
}

#[tokio::test]
async fn a_list_that_outgrows_the_heap_says_so() {
    let (real, simulated) = (
        own_broker(Options::default().heap(64)).await,
        Broker::start(),
    );
    simulated.set_heap(50);
    // A hundred entries of a megabyte are quicker to write than as much in small ones.
    let large = Response::expired().tables(&[&"x".repeat(1 << 20)]);
    for broker in Subject::both(&real, &simulated) {
        broker.add(100, large.clone());

        let answer = broker.client().get(LIST).await;

        assert_says(answer, 500, r#"{"code":500,"error":"Java heap space"}"#);
    }
}

#[tokio::test]
async fn the_start_time_changes_only_with_a_restart_which_keeps_the_directory() {
    let (real, simulated) = (own_broker(Options::default()).await, Broker::start());
    for broker in Subject::both(&real, &simulated) {
        let started = async || {
            let answer = broker.client().get("/start-time").await;
            assert_eq!(answer.header("content-type"), "text/plain");
            time(&answer.body.into())
        };
        broker.add(5, Response::live());
        let before = started().await;
        assert_eq!(started().await, before);

        match broker {
            Subject::Real(broker) => broker.restart().await,
            Subject::Simulated(broker) => broker.restart(),
        }

        assert!(started().await > before);
        assert_eq!(broker.listed().await.len(), 5);
    }
}

/// Asserts that the start time plus the uptime is the clock by which a new cursor is dated.
/// Returns that date, in milliseconds.
async fn clock_of(broker: Subject<'_>) -> i64 {
    let mut client = broker.client();
    let started: jiff::Timestamp = client.get("/start-time").await.body.parse().unwrap();
    let clock = async || {
        let uptime = broker.client().get("/uptime").await;
        assert_eq!(uptime.header("content-type"), "text/plain");
        started.as_millisecond() + uptime.body.parse::<i64>().unwrap() * 1000
    };

    let before = clock().await;
    let (query, sql) = ("/query/sql?getCursor=true", r#"{"sql": "select 1"}"#);
    client.ask("POST", query, sql).await.json();
    let after = clock().await;

    let submitted = broker.listed().await[0]["submissionTimeMs"].as_i64();
    let submitted = submitted.unwrap();
    // The uptime is rounded down to whole seconds.
    assert!((before..=after + 1000).contains(&submitted), "{submitted}");
    submitted
}

#[tokio::test]
async fn the_start_time_plus_the_uptime_is_the_clock_that_dates_responses() {
    of_both(async |broker| {
        clock_of(broker).await;
    })
    .await;

    let (ahead, behind) = (Broker::start(), Broker::start());
    ahead.set_clock_ahead(Duration::from_secs(7200));
    behind.set_clock_behind(Duration::from_secs(7200));
    for (broker, hours) in [(ahead, 2.0), (behind, -2.0)] {
        let clock = clock_of(Subject::Simulated(&broker)).await;
        let skew = clock - jiff::Timestamp::now().as_millisecond();
        assert_eq!((skew as f64 / 3.6e6).round(), hours);
        assert_eq!(broker.live(), 1);
    }
}

#[tokio::test]
async fn a_connection_is_closed_with_notice_at_its_257th_request() {
    of_both(async |broker| {
        let (mut client, mut closing) = (broker.client(), Vec::new());
        for number in 1..=600 {
            if client.delete(&path("1")).await.header("connection") == "close" {
                closing.push(number);
            }
        }
        assert_eq!(closing, [257, 514]);
    })
    .await;
}

/// All that a server sends to these bytes before it closes, if it closes in time.
async fn hear(server: SocketAddr, bytes: &[u8], time: Duration) -> Option<Vec<u8>> {
    let mut stream = TcpStream::connect(server).await.unwrap();
    stream.write_all(bytes).await.unwrap();
    let mut heard = Vec::new();
    // A reset is a way to close too.
    let closed = timeout(time, stream.read_to_end(&mut heard)).await.is_ok();
    (closed || !heard.is_empty()).then_some(heard)
}

const PLAIN_REQUEST: &[u8] = b"GET /start-time HTTP/1.1\r\nHost: broker\r\n\r\n";
const PATIENCE: Duration = Duration::from_secs(120);

#[tokio::test]
async fn an_idle_connection_is_closed_without_notice_after_half_a_minute() {
    let (real, simulated) = (cluster().await.brokers[2].address(), Broker::start());
    let idle = async |broker| {
        let asked = Instant::now();
        let heard = hear(broker, PLAIN_REQUEST, PATIENCE).await.unwrap();
        let heard = String::from_utf8(heard).unwrap().to_lowercase();
        assert!(heard.starts_with("http/1.1 200") && !heard.contains("close"));
        assert!((29..PATIENCE.as_secs()).contains(&asked.elapsed().as_secs()));
    };

    tokio::join!(idle(real), idle(simulated.address()));
}

#[tokio::test]
async fn without_the_password_everything_is_401_with_no_challenge() {
    let (real, simulated) = (shared::secured().await, Broker::start());
    simulated.require(Login::basic(USERNAME, PASSWORD));
    for broker in Subject::both(&real, &simulated) {
        let response = path(&broker.add(1, Response::expired())[0]);
        for (method, path) in [("GET", LIST), ("GET", "/start-time"), ("DELETE", &response)] {
            for login in [None, Some(Login::basic(USERNAME, "guess"))] {
                let answer = broker.client().with(login).ask(method, path, "").await;
                assert_eq!(answer.header("www-authenticate"), "");
                assert_says(
                    answer,
                    401,
                    r#"{"code":401,"error":"HTTP 401 Unauthorized"}"#,
                );
            }
            let mut client = broker.client().with(Some(Login::basic(USERNAME, PASSWORD)));
            assert_eq!(client.ask(method, path, "").await.status, 200);
        }
    }
}

#[tokio::test]
async fn a_port_says_nothing_to_the_wrong_scheme() {
    let (real, plain, secure) = (shared::secured().await, Broker::start(), Broker::start());
    plain.keep_quiet_about_tls();
    secure.keep_quiet_about_tls();
    secure.serve_tls(&AUTHORITY.certify(secure.ip()));
    let start_of_a_hello = [22, 3, 1, 0, 200, 1, 0, 0, 196, 3, 3];

    for port in [real.address(), plain.address()] {
        let heard = hear(port, &start_of_a_hello, Duration::from_secs(1)).await;
        assert_eq!(heard, None, "{port}");
    }
    for port in [real.tls_address(), secure.address()] {
        let heard = hear(port, PLAIN_REQUEST, PATIENCE).await;
        assert_eq!(heard, Some(Vec::new()), "{port}");
    }
}

#[tokio::test]
async fn a_controller_names_the_online_brokers_of_each_tenant() {
    let (real, broker) = (cluster().await, Broker::start());
    let simulated = Controller::of([&broker]);
    let controllers = [real.pinot.address(), simulated.address()];
    for (broker, controller) in Subject::both(&real.brokers[0], &broker).zip(controllers) {
        let (mut client, address) = (Client::of(controller), either!(broker, address()));
        let instance = json!({
            "instanceName": either!(broker, instance_name()),
            "host": address.ip(),
            "port": address.port(),
            "grpcPort": -1,
        });

        let all = client.get(Controller::BROKERS).await.json();
        assert_has(&all, json!({"DefaultTenant": [instance]}));
        let one = client.get("/v2/brokers/tenants/DefaultTenant?state=ONLINE");
        assert_has(&one.await.json(), json!([instance]));
        let unknown = r#"{"code":404,"error":"Tenant 'other' not found."}"#;
        assert_says(client.get("/v2/brokers/tenants/other").await, 404, unknown);
    }
}
