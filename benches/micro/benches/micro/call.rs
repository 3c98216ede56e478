//! Whole calls between two endpoints on one thread, over the in-memory transport.

use criterion::{Criterion, Throughput};
use rondo::transport::memory::MemoryTransport;
use rondo::{App, CallError, Config, Context, Endpoint, Message, Method, Request};

const REQUEST: [u8; 32] = [7; 32];

#[derive(Default)]
struct Echo {
    completed: u64,
}

impl App for Echo {
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        cx.reply(request, body);
    }

    fn on_completion(&mut self, _: &mut Context, _: u64, result: Result<Message<'_>, CallError>) {
        assert!(result.is_ok_and(|reply| *reply == REQUEST));
        self.completed += 1;
    }
}

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("call");
    for (name, at_once, pack) in
        [("alone", 1, true), ("128 unpacked", 128, false), ("128 packed", 128, true)]
    {
        let mut config = Config::default();
        config.pack = pack;
        let (near, far) = MemoryTransport::pair();
        let mut client = Endpoint::new(near, config.clone()).expect("valid settings");
        let mut server = Endpoint::new(far, config).expect("valid settings");
        let session = client.connect(server.local_addr()).expect("room for a session");
        let mut echo = Echo::default();
        group.throughput(Throughput::Elements(at_once));
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                echo.completed = 0;
                for tag in 0..at_once {
                    client.call(session, Method(1), &REQUEST, tag).expect("a free slot");
                }
                client.poll(&mut echo);
                while echo.completed < at_once {
                    server.poll(&mut echo);
                    client.poll(&mut echo);
                }
            });
        });
    }
}
