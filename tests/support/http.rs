//! A blocking HTTP client that keeps its connections.

use std::{
    io::{BufRead, BufReader},
    time::Duration,
};

use serde_json::Value;
use ureq::{
    Agent,
    http::Request,
    tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig, TlsConfigBuilder},
};

#[derive(Clone)]
pub struct Http(Agent);

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub body: String,
    pub warnings: Vec<String>,
}

impl Reply {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

impl Http {
    /// For plain HTTP, and for our own API server, whose certificate is its own CA.
    pub fn unverified() -> Self {
        Self::with(TlsConfig::builder().disable_verification(true))
    }

    /// `identity` is a client certificate and its key.
    pub fn trusting(ca: &str, identity: Option<(&str, &str)>) -> Self {
        let certificate = |pem: &str| [Certificate::from_pem(pem.as_bytes()).unwrap()];
        let identity = identity.map(|(own, key)| {
            ClientCert::new_with_certs(&certificate(own), PrivateKey::from_pem(key.as_bytes()).unwrap())
        });
        Self::with(TlsConfig::builder().root_certs(RootCerts::new_with_certs(&certificate(ca))).client_cert(identity))
    }

    fn with(tls: TlsConfigBuilder) -> Self {
        let config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(Duration::from_secs(60)));
        Self(config.max_idle_connections(128).max_idle_connections_per_host(128).tls_config(tls.build()).build().into())
    }

    pub fn send(&self, method: &str, url: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<Reply, ureq::Error> {
        let request = headers
            .iter()
            .fold(Request::builder().method(method).uri(url), |request, (name, value)| request.header(*name, *value));
        let mut response =
            if method == "GET" { self.0.run(request.body(())?) } else { self.0.run(request.body(body)?) }?;
        let warnings = response
            .headers()
            .get_all("warning")
            .iter()
            .map(|warning| String::from_utf8_lossy(warning.as_bytes()).into())
            .collect();
        Ok(Reply {
            code: response.status().as_u16(),
            warnings,
            body: response.body_mut().with_config().limit(1 << 30).read_to_string()?,
        })
    }

    /// The lines of an answer, each as it arrives.
    pub fn lines(&self, url: &str, authorization: &str) -> Result<impl Iterator<Item = String> + use<>, ureq::Error> {
        let response = self.0.get(url).header("authorization", authorization).call()?;
        Ok(BufReader::new(response.into_body().into_reader()).lines().map_while(Result::ok))
    }

    pub fn get(&self, url: &str) -> Result<Reply, ureq::Error> {
        self.send("GET", url, &[], &[])
    }
}
