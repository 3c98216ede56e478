//! The flags for TLS, and the settings that they give a server and a client.

use std::collections::HashMap;
use std::path::PathBuf;

use rondo_tls::{Builder, Tls};
use serde::Serialize;

use super::Servers;
use crate::output::usage;

#[derive(Clone, Debug, Serialize, clap::Args)]
#[command(next_help_heading = "TLS")]
pub(crate) struct TlsFlags {
    /// This side's certificate and its chain, in PEM. With it a server takes only TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The CAs to trust. With it a client speaks only TLS, and a server demands a certificate
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// The DNS name, IP address or URI that the server must prove [default: the host of ADDR]
    #[arg(long, value_name = "NAME", requires = "tls_ca")]
    tls_name: Option<String>,
}

impl TlsFlags {
    pub(crate) fn any(&self) -> bool {
        self.tls_cert.is_some() || self.tls_ca.is_some()
    }

    pub(crate) fn for_server(&self) -> anyhow::Result<Option<Tls>> {
        if self.tls_name.is_some() {
            return Err(usage(
                "--tls-name is for clients: a server takes any certificate of its --tls-ca",
            ));
        } else if self.any() && self.tls_cert.is_none() {
            return Err(usage("a server with --tls-ca needs --tls-cert and --tls-key too"));
        }
        Ok(self.any().then(|| self.builder().build()).transpose()?)
    }

    pub(crate) fn for_client(&self, servers: &Servers) -> anyhow::Result<Option<Tls>> {
        if self.any() && self.tls_ca.is_none() {
            return Err(usage("a client with --tls-cert needs --tls-ca too, to check the server"));
        }
        if !self.any() {
            return Ok(None);
        }
        let only = servers.iter().next().filter(|_| servers.is_single()).map(|only| only.host());
        let builder = match self.tls_name.as_deref().or(only) {
            Some(name) => self.builder().server_name(name),
            None => {
                // Each server must prove the name that it was found by.
                let mut names = HashMap::new();
                for server in servers.iter() {
                    let found = server.resolve().unwrap_or_default().into_iter();
                    names.extend(found.map(|address| (address, server.host().to_owned())));
                }
                self.builder().server_name_for(move |address| names.get(&address).cloned())
            }
        };
        Ok(Some(builder.build()?))
    }

    fn builder(&self) -> Builder {
        let builder = self.tls_ca.iter().fold(Tls::builder(), Builder::trust_file);
        match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((chain, key)) => builder.identity_files(chain, key),
            None => builder,
        }
    }
}
