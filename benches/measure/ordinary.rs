//! A client that sends ordinary reviews and probes beside a load. It is a process of its own, so that it does not
//! wait for the load's threads, locks or allocator.

use std::{
    io::{BufRead, Read, Write, stdin},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::*;

/// Makes this program the client.
pub const FLAG: &str = "--ordinary-client";

#[derive(Deserialize, Serialize)]
struct Orders {
    url: String,
    probe: String,
    reviews: Vec<Value>,
}

pub struct OrdinaryClient(Child);

impl OrdinaryClient {
    pub fn start(server: &Server, path: &str, reviews: &[Value]) -> Self {
        let mut client = Command::new(std::env::current_exe().unwrap());
        let client = client.arg(FLAG).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let orders = Orders {
            url: format!("https://{}{path}", server.address()),
            probe: format!("http://{}/readyz", server.ops_address()),
            reviews: reviews.to_vec(),
        };
        writeln!(client.stdin.as_ref().unwrap(), "{}", json!(orders)).unwrap();
        Self(client)
    }

    /// The milliseconds that each review took, with its probe.
    pub fn stop(self) -> Vec<f64> {
        let output = self.0.wait_with_output().unwrap();
        assert!(output.status.success());
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

/// Runs until its standard input ends.
pub fn run() {
    let orders: Orders = serde_json::from_str(&stdin().lock().lines().next().unwrap().unwrap()).unwrap();
    let input = thread::spawn(|| stdin().read_to_end(&mut Vec::new()));
    let http = Http::unverified();
    let mut times = Vec::new();
    for review in orders.reviews.iter().cycle().take_while(|_| !input.is_finished()) {
        let started = Instant::now();
        let answer = http.send("POST", &orders.url, &[], review.to_string().as_bytes()).unwrap().json();
        assert_eq!(answer["response"]["allowed"], true, "{answer}");
        assert_eq!(http.get(&orders.probe).unwrap().code, 200);
        times.push(started.elapsed().as_secs_f64() * 1e3);
        thread::sleep(Duration::from_millis(2));
    }
    println!("{}", json!(times));
}
