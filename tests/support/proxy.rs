//! An HTTP proxy on loopback. Whatever host a CONNECT names, it leads to one address.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

pub struct Proxy {
    pub address: String,
    requests: Arc<Mutex<String>>,
}

impl Proxy {
    pub fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let target = target.to_owned();
        let requests = proxy.requests.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let target = target.clone();
                let requests = requests.clone();
                thread::spawn(move || tunnel(client, &target, &requests));
            }
        });
        proxy
    }

    /// The heads of the requests since this was last asked, in lower case.
    pub fn take_requests(&self) -> String {
        std::mem::take(&mut *self.requests.lock().unwrap()).to_lowercase()
    }
}

fn tunnel(mut client: TcpStream, target: &str, requests: &Mutex<String>) -> io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        let mut byte = [0];
        client.read_exact(&mut byte)?;
        head.push(byte[0].into());
    }
    requests.lock().unwrap().push_str(&head);
    let server = TcpStream::connect(target)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let pump = |mut from: &TcpStream, mut to: &TcpStream| io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both));
    thread::scope(|scope| {
        scope.spawn(|| pump(&client, &server));
        pump(&server, &client)
    })
}
