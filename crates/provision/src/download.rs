//! Fetches the few files that uv does not: uv itself, extensions' sources, and a bundle's wheels.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::thread;
use std::time::Duration;

use regex::Regex;
use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder, Response};
use torchup_base::{Error, ErrorKind, IoContext, Log, Result, digest, files, text};
use url::Url;

use crate::address::{file_name, local_path};
use crate::events::StepReporter;
use crate::network;
use crate::retry::{Cause, DEFAULT_RETRIES, Failure};
use crate::sources::{SHORT_TIMEOUT_SECONDS, Sources};

const MAX_PAGE_BYTES: u64 = 64 << 20;
const NETWORK_FIX: &str = "check the network, the proxy and the index settings (UV_DEFAULT_INDEX), \
                           or use `--offline --wheelhouse DIR`";

type Attempt<T> = std::result::Result<T, Failure>;

pub(crate) struct Downloader<'a> {
    pub(crate) sources: Sources,
    timeout: Duration,
    retries: u32,
    log: &'a Log,
    reporter: &'a StepReporter<'a>,
}

pub(crate) struct Page {
    /// The page's address after redirects, to which its links are relative.
    pub(crate) url: Url,
    pub(crate) text: String,
}

impl Page {
    /// Returns the links on an index's page, without those of yanked files.
    pub(crate) fn links(&self) -> Vec<Url> {
        let anchor = Regex::new(r#"<a\s[^>]*?href\s*=\s*["']([^"']+)["'](?:"[^"]*"|[^>])*>"#)
            .expect("a valid pattern");
        let mut urls = Vec::new();
        for link in anchor.captures_iter(&self.text) {
            if !link[0].contains("data-yanked")
                && let Ok(url) = self.url.join(&link[1].replace("&amp;", "&"))
            {
                urls.push(url);
            }
        }
        urls
    }
}

impl<'a> Downloader<'a> {
    pub(crate) fn new(sources: Sources, log: &'a Log, reporter: &'a StepReporter<'a>) -> Self {
        // uv itself reports a value that is no number.
        let seconds = match sources.settings.text("UV_HTTP_TIMEOUT").map(str::parse) {
            Some(Ok(seconds)) => seconds,
            _ => SHORT_TIMEOUT_SECONDS,
        };
        let retries = match sources.settings.text("UV_HTTP_RETRIES").map(str::parse) {
            Some(Ok(retries)) => retries,
            _ => DEFAULT_RETRIES,
        };
        Self {
            sources,
            retries,
            timeout: Duration::from_secs(seconds),
            log,
            reporter,
        }
    }

    /// Returns a downloader for something that is worth having only if it comes at once.
    pub(crate) fn without_waiting(self) -> Self {
        Self {
            retries: 0,
            timeout: Duration::from_secs(2),
            ..self
        }
    }

    /// Says whether the server begins to send a file.
    pub(crate) fn can_fetch(&self, url: &Url) -> bool {
        self.get(url, 0).is_ok()
    }

    pub(crate) fn page(&self, url: &Url) -> Result<Page> {
        let mut retries = 0;
        loop {
            match self.try_page(url) {
                Ok(page) => return Ok(page),
                Err(failure) => self.wait_to_retry(failure, retries)?,
            }
            retries += 1;
        }
    }

    fn try_page(&self, url: &Url) -> Attempt<Page> {
        let response = self.get(url, 0)?;
        let address = response.url().clone();
        let mut bytes = Vec::new();
        response
            .take(MAX_PAGE_BYTES)
            .read_to_end(&mut bytes)
            .map_err(|cause| failure(url, &cause, Cause::Cut))?;
        Ok(Page {
            url: address,
            text: String::from_utf8_lossy(&bytes).into_owned(),
        })
    }

    /// Returns `None` where the server answers that it has no such page.
    pub(crate) fn page_if_there(&self, url: &Url) -> Result<Option<Page>> {
        match self.page(url) {
            Ok(page) => Ok(Some(page)),
            Err(error) if error.message.contains("client error (404 ") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Waits before another attempt, or returns the failure's error if there is to be none.
    fn wait_to_retry(&self, failure: Failure, retries: u32) -> Result<()> {
        let Some(wait) = failure.cause.wait(retries, self.retries) else {
            return Err(failure.error);
        };
        let seconds = wait.as_secs_f64();
        let text = format!("trying again in {seconds:.1} s: {}", failure.error.message);
        self.log.line(&text);
        self.reporter.progress(&text, None);
        thread::sleep(wait);
        Ok(())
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
        let mut retries = 0;
        let mut most_bytes = size_of_file(path);
        while let Err(failure) = self.try_save(url, path) {
            // A large file may be cut many times, so an attempt that got further starts a new count.
            if size_of_file(path) > most_bytes {
                most_bytes = size_of_file(path);
                retries = 0;
            }
            self.wait_to_retry(failure, retries)?;
            retries += 1;
        }
        Ok(())
    }

    fn try_save(&self, url: &Url, path: &Path) -> Attempt<()> {
        // Starting one byte early leaves a range to ask for, even if the file is whole.
        let start = size_of_file(path).saturating_sub(1);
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
                .map_err(|cause| failure(url, &cause, Cause::Cut))?;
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
            self.reporter.progress(&text, done);
        }
    }

    /// `start` is the first byte that is wanted. A server may send them all.
    fn get(&self, url: &Url, start: u64) -> Attempt<Response> {
        if self.sources.offline {
            return Err(Error::new(
                ErrorKind::PackageNotFound,
                format!("offline, {url} cannot be fetched"),
                "add that file to the wheelhouse",
            )
            .into());
        }
        self.log.line(&format!("GET {url}"));
        let indexes = &self.sources.indexes;
        let client = self.client(url).map_err(|cause| fetch_error(url, &cause))?;
        let new_request = |address: &Url| {
            let request = client
                .get(address.clone())
                .header("Accept", "text/html, */*;q=0.1");
            if start > 0 {
                request.header("Range", format!("bytes={start}-"))
            } else {
                request
            }
        };
        let address = indexes.with_index_credentials(url);
        let mut request = new_request(&address);
        if let Some(login) = indexes.stored_login(url) {
            request = request.basic_auth(login.user, Some(login.password));
        }
        let mut response = send(request, url)?;
        // These logins go only to a server that has asked for one, as they do with uv.
        if response.status() == StatusCode::UNAUTHORIZED {
            let mut bare = url.clone();
            let _ = bare.set_username("");
            let _ = bare.set_password(None);
            if let Some(request) =
                network::with_stored_login(new_request(&bare), &self.sources.settings, &address)
            {
                response = send(request, url)?;
            } else if let Some(login) = indexes.netrc_login("default") {
                response = send(
                    new_request(&bare).basic_auth(login.user, Some(login.password)),
                    url,
                )?;
            }
        }
        // The part that is here is longer than the file, so it belongs to another one.
        if start > 0 && response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
            return self.get(url, 0);
        }
        let cause = Cause::from_response(response.status(), response.headers());
        response
            .error_for_status()
            .map_err(|error| failure(url, &error.without_url(), cause))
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
        network::configure(builder, &self.sources.settings, url)?.build()
    }
}

fn send(request: RequestBuilder, url: &Url) -> Attempt<Response> {
    request.send().map_err(|error| {
        let cause = Cause::from_request(&error);
        failure(url, &error.without_url(), cause)
    })
}

fn size_of_file(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

fn failure(url: &Url, error: &dyn std::error::Error, cause: Cause) -> Failure {
    Failure {
        error: fetch_error(url, error),
        cause,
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
