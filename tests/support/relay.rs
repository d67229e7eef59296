//! A TCP relay on loopback: a Service's balancer, or a slow path to the API server.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use super::Http;

/// Bytes that come this long after the client last spoke are a watch's events, not an answer.
const UNASKED: Duration = Duration::from_millis(400);

#[derive(Default)]
struct State {
    /// An address, the address of its `/readyz`, and whether that passed when last asked.
    backends: Mutex<Vec<(String, Option<String>, bool)>>,
    turn: AtomicUsize,
    watch_delay: Mutex<Duration>,
    open: Mutex<Vec<Weak<TcpStream>>>,
}

pub struct Relay {
    pub port: u16,
    state: Arc<State>,
}

impl Relay {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let accepting = Arc::downgrade(&relay.state);
        let probing = Arc::downgrade(&relay.state);
        thread::spawn(move || {
            for (client, state) in
                listener.incoming().flatten().map_while(|client| Some((client, accepting.upgrade()?)))
            {
                thread::spawn(move || state.connect(client));
            }
        });
        thread::spawn(move || {
            let http = Http::unverified();
            while let Some(state) = probing.upgrade() {
                let probes: Vec<_> =
                    state.backends.lock().unwrap().iter().filter_map(|(_, probe, _)| probe.clone()).collect();
                for probe in probes {
                    let is_ready = http.get(&format!("http://{probe}/readyz")).is_ok_and(|reply| reply.code == 200);
                    state
                        .backends
                        .lock()
                        .unwrap()
                        .iter_mut()
                        .filter(|backend| backend.1.as_ref() == Some(&probe))
                        .for_each(|backend| backend.2 = is_ready);
                }
                drop(state);
                thread::sleep(Duration::from_millis(250));
            }
        });
        relay
    }

    pub fn add(&self, address: &str, probe: Option<&str>) {
        self.state.backends.lock().unwrap().push((address.into(), probe.map(Into::into), true));
    }

    pub fn remove(&self, address: &str) {
        self.state.backends.lock().unwrap().retain(|backend| backend.0 != address);
    }

    /// Breaks every connection that is open.
    pub fn cut(&self) {
        self.state
            .open
            .lock()
            .unwrap()
            .drain(..)
            .filter_map(|stream| stream.upgrade())
            .for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    pub fn delay_watches(&self, delay: Duration) {
        *self.state.watch_delay.lock().unwrap() = delay;
    }
}

impl Drop for Relay {
    /// Wakes the accepting thread, which then finds the state gone.
    fn drop(&mut self) {
        self.state = Arc::default();
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl State {
    /// One try at one backend, as kube-proxy makes: a refused connection is the client's to suffer.
    fn connect(self: Arc<Self>, client: TcpStream) {
        let ready: Vec<_> =
            self.backends.lock().unwrap().iter().filter(|backend| backend.2).map(|backend| backend.0.clone()).collect();
        let chosen = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(ready.len());
        let Some(server) = chosen.and_then(|index| TcpStream::connect(&ready[index]).ok()) else { return };
        let client = Arc::new(client);
        let spoke = Mutex::new(Instant::now());
        self.open.lock().unwrap().push(Arc::downgrade(&client));
        thread::scope(|scope| {
            scope.spawn(|| {
                pump(&client, &server, || {
                    *spoke.lock().unwrap() = Instant::now();
                    Duration::ZERO
                });
            });
            pump(&server, &client, || {
                if spoke.lock().unwrap().elapsed() > UNASKED {
                    *self.watch_delay.lock().unwrap()
                } else {
                    Duration::ZERO
                }
            });
        });
    }
}

fn pump(mut from: &TcpStream, mut to: &TcpStream, delay: impl Fn() -> Duration) {
    let _ = to.set_nodelay(true);
    let (queue, due) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = due.iter().try_for_each(|(at, bytes)| {
                thread::sleep(at.saturating_duration_since(Instant::now()));
                to.write_all(&bytes)
            });
            let _ = to.shutdown(Shutdown::Both);
        });
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let _ = queue.send((Instant::now() + delay(), buffer[..length].to_vec()));
        }
        drop(queue);
    });
}
