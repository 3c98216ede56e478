use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rondo::{CallError, Config, Endpoint, Method};
use rondo_kv::{Client, ClientError, Error, Service, Store};

fn patient() -> Config {
    let mut config = Config::default();
    config.peer_timeout = Duration::from_secs(30);
    config
}

fn endpoint() -> Endpoint {
    Endpoint::bind_with("127.0.0.1:0", patient()).unwrap()
}

struct Server {
    address: SocketAddr,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Server {
    fn start(address: &str, threads: usize, limit: usize) -> Self {
        let endpoints = Endpoint::bind_group(address, threads, patient()).unwrap();
        let (address, stop) = (endpoints[0].local_addr(), Arc::<AtomicBool>::default());
        let service = Service::new(Arc::new(Store::new(limit)));
        let serve = |mut endpoint: Endpoint| {
            let (mut service, stop) = (service.clone(), stop.clone());
            thread::spawn(move || endpoint.run_until(&mut service, |_| stop.load(Relaxed)))
        };
        let threads = endpoints.into_iter().map(serve).collect();
        Self { address, stop, threads }
    }

    fn client(&self) -> Client {
        Client::connect(endpoint(), self.address).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
    }
}

#[test]
fn every_operation_carries_binary_keys_and_values() {
    let server = Server::start("127.0.0.1:0", 1, 64 << 20);
    let mut client = server.client();
    let large: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
    let pairs: [(&[u8], &[u8]); 4] =
        [(b"", b"empty key"), (b"\0\xff", b""), (b"large", &large), (&large[..65_535], b"\0")];
    for (key, value) in pairs {
        assert_eq!(client.get(key), Ok(None));
        client.put(key, value).unwrap();
        assert!(client.get(key).unwrap().unwrap() == value);
    }
    let values = client.multi_get(&[b"\0\xff", b"missing", b"large", b""]).unwrap();
    assert!(values == [Some(vec![]), None, Some(large), Some(b"empty key".to_vec())]);
    assert_eq!(client.multi_get(&[]), Ok(vec![]));
    assert_eq!((client.delete(b""), client.delete(b"")), (Ok(true), Ok(false)));
    assert_eq!((client.incr(b"n", 5), client.incr(b"n", -7)), (Ok(5), Ok(-2)));
}

#[test]
fn refusals_reach_the_client_by_name() {
    let server = Server::start("127.0.0.1:0", 1, 2 << 20);
    let mut client = server.client();
    client.put(b"large", &vec![1; 1 << 20]).unwrap();
    assert_eq!(client.put(b"second", &vec![1; 1 << 20]), Err(Error::Full.into()));
    assert_eq!(client.incr(b"large", 1), Err(Error::NotACounter.into()));
    assert_eq!(client.put(&[0; 65_536], b""), Err(Error::KeyTooLong.into()));
    assert_eq!(client.multi_get(&[&b"large"[..]; 64]), Err(Error::TooManyValues.into()));

    let mut raw = endpoint();
    let session = raw.connect(server.address).unwrap();
    let mut call =
        |method| raw.call_blocking(&mut (), session, Method(method), b"\x09\0k").unwrap_err();
    for method in [0x4b01, 0x4b03, 0x4b04] {
        assert_eq!(ClientError::from(call(method)), Error::Malformed.into());
    }
    assert_eq!(call(0x4b05), CallError::NoSuchMethod(Method(0x4b05)));
}

#[test]
fn server_threads_hand_out_each_count_once() {
    let server = Server::start("127.0.0.1:0", 3, 1 << 20);
    let count = |mut client: Client| {
        thread::spawn(move || (0..100).map(|_| client.incr(b"n", 1).unwrap()).collect::<Vec<_>>())
    };
    let clients: Vec<_> = (0..8).map(|_| count(server.client())).collect();
    let mut counts: Vec<i64> = clients.into_iter().flat_map(|c| c.join().unwrap()).collect();
    counts.sort_unstable();
    assert!(counts.into_iter().eq(1..=800));
}

#[test]
fn a_client_outlives_a_restart_of_its_server() {
    // An address of its own, so that no other test can take the port in between.
    let server = Server::start("127.0.0.2:0", 1, 1 << 20);
    let (address, mut client) = (server.address, server.client());
    assert_eq!(client.incr(b"n", 5), Ok(5));
    drop(server);
    let _server = Server::start(&address.to_string(), 1, 1 << 20);
    // The first try fails if the old server's farewell is still on its way.
    assert_eq!(client.incr(b"n", 1).or_else(|_| client.incr(b"n", 1)), Ok(1));
}
