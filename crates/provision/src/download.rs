//! Fetches the few files that uv does not: uv itself, extensions' sources, and a bundle's wheels.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::blocking::{Client, Response};
use torchup_base::{Error, ErrorKind, IoContext, Result, digest, files, text};
use url::Url;

use crate::address::{file_name, local_path};
use crate::runner::ToolRunner;
use crate::sources::{SHORT_TIMEOUT_SECONDS, Sources};

const MAX_PAGE_BYTES: u64 = 64 << 20;
const NETWORK_FIX: &str = "check the network, the proxy and the index settings (UV_DEFAULT_INDEX), \
                           or use `--offline --wheelhouse DIR`";

pub(crate) struct Downloader<'a> {
    pub(crate) sources: Sources,
    timeout: Duration,
    runner: ToolRunner<'a>,
}

pub(crate) struct Page {
    /// The page's address after redirects, to which its links are relative.
    pub(crate) url: Url,
    pub(crate) text: String,
}

impl<'a> Downloader<'a> {
    pub(crate) fn new(sources: Sources, runner: ToolRunner<'a>) -> Self {
        // uv itself reports a value that is no number.
        let seconds = match sources.settings.text("UV_HTTP_TIMEOUT").map(str::parse) {
            Some(Ok(seconds)) => seconds,
            _ => SHORT_TIMEOUT_SECONDS,
        };
        Self {
            sources,
            timeout: Duration::from_secs(seconds),
            runner,
        }
    }

    pub(crate) fn page(&self, url: &Url) -> Result<Page> {
        let response = self.get(url, 0)?;
        let mut page = Page {
            url: response.url().clone(),
            text: String::new(),
        };
        response
            .take(MAX_PAGE_BYTES)
            .read_to_string(&mut page.text)
            .map_err(|cause| fetch_error(url, &cause))?;
        Ok(page)
    }

    /// Copies a `file:` or `http(s):` address to `path`, and checks it against `sha256` if given.
    pub(crate) fn fetch(&self, url: &Url, sha256: Option<&str>, path: &Path) -> Result<()> {
        match local_path(url) {
            Some(local) => {
                fs::copy(&local, path).or_could_not("copy", &local)?;
            }
            None => self.save(url, path)?,
        }
        let found = digest::hex_of_file(path)?;
        match sha256 {
            Some(expected) if !expected.eq_ignore_ascii_case(&found) => Err(Error::new(
                ErrorKind::ChecksumMismatch,
                format!("{url} has the checksum {found}, not {expected}"),
                "run the command again; if it repeats, that server or a proxy alters the file",
            )),
            _ => Ok(()),
        }
    }

    /// Works like [`Self::fetch`], but `path` appears only once it is whole, and a download that
    /// was cut off goes on from where it ended.
    pub(crate) fn fetch_resumably(&self, url: &Url, sha256: &str, path: &Path) -> Result<()> {
        let part = path.with_file_name(format!("{}.part", files::name_of(path)));
        let is_resumed = part.exists();
        match self.fetch(url, Some(sha256), &part) {
            // The beginning that an earlier run left may be the wrong part.
            Err(error) if is_resumed && error.kind == ErrorKind::ChecksumMismatch => {
                files::remove(&part)?;
                self.fetch(url, Some(sha256), &part)?;
            }
            outcome => outcome?,
        }
        files::rename(&part, path)
    }

    fn save(&self, url: &Url, path: &Path) -> Result<()> {
        // Starting one byte early leaves a range to ask for, even if the file is whole.
        let start = path
            .metadata()
            .map_or(0, |metadata| metadata.len().saturating_sub(1));
        let mut response = self.get(url, start)?;
        let mut received = if response.status() == StatusCode::PARTIAL_CONTENT {
            start
        } else {
            0
        };
        let total = match response.content_length() {
            Some(bytes) if bytes > 0 => Some(received + bytes),
            _ => None,
        };
        let mut file = File::options()
            .append(true)
            .create(true)
            .open(path)
            .or_could_not("write", path)?;
        file.set_len(received).or_could_not("write", path)?;

        let mut buffer = vec![0; 1 << 18];
        loop {
            let read = response
                .read(&mut buffer)
                .map_err(|cause| fetch_error(url, &cause))?;
            if read == 0 {
                return Ok(());
            }
            file.write_all(&buffer[..read])
                .or_could_not("write", path)?;
            received += read as u64;
            let text = format!(
                "downloading {}: {}",
                file_name(url),
                text::human_bytes(received)
            );
            let done = total.map(|total| received as f64 / total as f64);
            self.runner.reporter.progress(&text, done);
        }
    }

    /// `start` is the first byte that is wanted. A server may send them all.
    fn get(&self, url: &Url, start: u64) -> Result<Response> {
        if self.sources.offline {
            return Err(Error::new(
                ErrorKind::PackageNotFound,
                format!("offline, {url} cannot be fetched"),
                "add that file to the wheelhouse",
            ));
        }
        self.runner.log.line(&format!("GET {url}"));
        let indexes = &self.sources.indexes;
        let client = self.client(url).map_err(|cause| fetch_error(url, &cause))?;
        let mut request = client
            .get(indexes.with_index_credentials(url))
            .header("Accept", "text/html, */*;q=0.1");
        if start > 0 {
            request = request.header("Range", format!("bytes={start}-"));
        }
        if let Some(login) = indexes.stored_login(url) {
            request = request.basic_auth(login.user, Some(login.password));
        }
        request
            .send()
            .and_then(Response::error_for_status)
            .map_err(|cause| fetch_error(url, &cause.without_url()))
    }

    fn client(&self, url: &Url) -> reqwest::Result<Client> {
        // ring lacks only post-quantum key exchange, and what is fetched here is checked against
        // its hash. Installing it fails only if it is installed already.
        #[allow(deprecated, reason = "it lacks only post-quantum key exchange")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder()
            .user_agent(concat!("torchup/", env!("CARGO_PKG_VERSION")))
            .timeout(self.timeout);
        if url.scheme() == "http" && !Path::new("/etc/ssl/certs").exists() {
            // A client cannot be made from an empty store of certificates, and a bare system may
            // have none.
            builder = builder.tls_certs_only([]);
        }
        builder.build()
    }
}

fn fetch_error(url: &Url, cause: &dyn std::error::Error) -> Error {
    let mut root = cause;
    while let Some(source) = root.source() {
        root = source;
    }
    let message = format!("could not fetch {url}: {root}");
    // reqwest has no type for a bad certificate, so rustls's own words must do.
    if root.to_string().contains("certificate") {
        let fix = "install ca-certificates, or point SSL_CERT_FILE at your proxy's certificate";
        return Error::new(ErrorKind::TlsCertificate, message, fix);
    }
    Error::new(ErrorKind::IndexUnreachable, message, NETWORK_FIX)
}
