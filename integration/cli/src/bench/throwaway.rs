//! The certificates of `bench --local --tls`.

use std::ffi::OsString;
use std::io::Write;

use anyhow::Context;
use rondo_tls::Tls;
use rondo_tls::throwaway::{Authority, Issued};
use tempfile::NamedTempFile;

const SERVER_NAME: &str = "server.invalid";

/// A CA, and the files of a server that it has signed. They are deleted when this is dropped.
pub(super) struct Throwaway {
    authority: Authority,
    identity: NamedTempFile,
    trust: NamedTempFile,
}

impl Throwaway {
    pub(super) fn new() -> anyhow::Result<Self> {
        let authority = Authority::new()?;
        let Issued { certificate, key, .. } = authority.issue(&[SERVER_NAME])?;
        let file_of = |text: String| {
            let file = NamedTempFile::new()
                .and_then(|mut file| file.write_all(text.as_bytes()).map(|()| file));
            file.context("cannot write the server's certificates to a temporary file")
        };
        Ok(Self {
            identity: file_of(certificate + &key)?,
            trust: file_of(authority.certificate())?,
            authority,
        })
    }

    pub(super) fn client(&self) -> anyhow::Result<Tls> {
        Ok(self.authority.member(&["client.invalid"])?.server_name(SERVER_NAME).build()?)
    }

    pub(super) fn server_flags(&self) -> impl Iterator<Item = OsString> {
        let files = [
            ("--tls-cert", &self.identity),
            ("--tls-key", &self.identity),
            ("--tls-ca", &self.trust),
        ];
        files.into_iter().flat_map(|(flag, file)| [flag.into(), file.path().into()])
    }
}
