//! What brokers, controllers and load balancers have alike: an address, a login, faults and a log.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::net::TcpSocket;

use super::certificate::{Authority, Certificate};
use super::fault::{Fault, On};
use super::front::{Front, Login, Resources};
use super::log::Request;
use super::server::{self, Server};

/// How long a test waits for a request before it fails.
const PATIENCE: Duration = Duration::from_secs(120);

/// A simulated server as the network sees it.
pub struct Endpoint {
    front: Arc<Front>,
    address: Mutex<SocketAddr>,
    server: Mutex<Option<Server>>,
}

impl Endpoint {
    pub(super) fn start(socket: TcpSocket, resources: Arc<dyn Resources>) -> Self {
        let front = Arc::new(Front {
            state: Mutex::default(),
            resources,
        });
        Self {
            address: Mutex::new(socket.local_addr().expect("a bound socket")),
            server: Mutex::new(Some(Server::start(socket, front.clone()))),
            front,
        }
    }

    /// Where it listens, or last listened.
    pub fn address(&self) -> SocketAddr {
        *self.address.lock()
    }

    /// Its loopback address.
    pub fn ip(&self) -> IpAddr {
        self.address().ip()
    }

    /// Its port: 8099 for a broker and 9000 for a controller, as in Pinot's chart.
    pub fn port(&self) -> u16 {
        self.address().port()
    }

    /// Its base URL, with no trailing slash.
    pub fn url(&self) -> String {
        let state = self.front.state.lock();
        let scheme = if state.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}{}", self.address(), state.prefix)
    }

    /// Whether it is listening.
    pub fn is_running(&self) -> bool {
        self.server.lock().is_some()
    }

    /// Closes its connections and refuses new ones.
    pub fn stop(&self) {
        let server = self.server.lock().take();
        drop(server);
    }

    /// Stops, if it is running, and starts anew at the same address.
    pub fn restart(&self) {
        self.stop();
        self.front.resources.restarted();
        self.resume();
    }

    /// Listens again after a [`stop`](Self::stop), as the same process: only the network was away.
    pub fn resume(&self) {
        // A child process that was forked a moment ago holds the old socket until it execs.
        let started = Instant::now();
        loop {
            let listening = std::net::TcpStream::connect(self.address()).is_ok();
            match server::bind(self.address()) {
                Ok(socket) if !listening => return self.listen(socket),
                _ => assert!(started.elapsed() < PATIENCE, "{} is taken", self.address()),
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Stops, if it is running, and starts anew at a new address, with the same port.
    pub fn restart_elsewhere(&self) {
        self.stop();
        self.front.resources.restarted();
        self.listen(server::bind_anew(self.port()));
    }

    fn listen(&self, socket: TcpSocket) {
        *self.address.lock() = socket.local_addr().expect("a bound socket");
        let server = Server::start(socket, self.front.clone());
        *self.server.lock() = Some(server);
    }

    /// Answers 401 to requests without these credentials.
    pub fn require(&self, login: Login) {
        self.front.state.lock().login = Some(login);
    }

    /// Speaks TLS on new connections.
    pub fn serve_tls(&self, certificate: &Certificate) {
        self.secure(certificate, None);
    }

    /// Speaks TLS on new connections, and only to clients that `clients` has certified.
    pub fn serve_mutual_tls(&self, certificate: &Certificate, clients: &Authority) {
        self.secure(certificate, Some(clients));
    }

    fn secure(&self, certificate: &Certificate, clients: Option<&Authority>) {
        let mut state = self.front.state.lock();
        let versions = match state.quiet_about_tls {
            true => &[&rustls::version::TLS12],
            false => rustls::DEFAULT_VERSIONS,
        };
        state.tls = Some(certificate.acceptor(clients, versions));
    }

    /// Treats TLS as Pinot does, where a proxy would say what is wrong: a plain port never answers
    /// a hello, and a TLS port speaks only 1.2 and closes without an alert. Call it first.
    pub fn keep_quiet_about_tls(&self) {
        self.front.state.lock().quiet_about_tls = true;
    }

    /// Answers only under a path such as `/pinot`, as behind an ingress.
    pub fn serve_under(&self, prefix: &str) {
        self.front.state.lock().prefix = prefix.into();
    }

    /// Strikes every such request until [`heal`](Self::heal). The earliest matching fault wins.
    pub fn fail(&self, on: On, fault: Fault) {
        self.fail_times(usize::MAX, on, fault);
    }

    /// Strikes the next `times` such requests.
    pub fn fail_times(&self, times: usize, on: On, fault: Fault) {
        self.front.state.lock().faults.push((on, fault, times));
    }

    /// Closes the next `times` connections as soon as they are made.
    pub fn drop_connections(&self, times: usize) {
        self.front.state.lock().connections_to_drop = times;
    }

    /// Removes all faults. Requests that hang already go on hanging.
    pub fn heal(&self) {
        let mut state = self.front.state.lock();
        state.faults.clear();
        state.connections_to_drop = 0;
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.front.state.lock().connections
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.requests_that(|_| true)
    }

    /// Every DELETE so far, whatever came of it.
    pub fn deletes(&self) -> Vec<Request> {
        self.requests_that(Request::is_delete)
    }

    /// Every request for a list so far, whatever came of it.
    pub fn lists(&self) -> Vec<Request> {
        self.requests_that(Request::is_list)
    }

    /// The requests so far that `wanted` picks.
    pub fn requests_that(&self, wanted: impl Fn(&Request) -> bool) -> Vec<Request> {
        let state = self.front.state.lock();
        state.log.iter().filter(|r| wanted(r)).cloned().collect()
    }

    /// Waits until `count` such requests have arrived in all. Panics if they never do.
    pub async fn until_asked(&self, count: usize, on: On) {
        let asked = || self.requests_that(|request| on.matches(request)).len() >= count;
        self.until(&format!("{count} requests ({on:?})"), asked)
            .await;
    }

    pub(super) async fn until(&self, what: &str, holds: impl Fn() -> bool) {
        let started = Instant::now();
        while !holds() {
            let address = self.address();
            assert!(started.elapsed() < PATIENCE, "{address} never saw {what}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
