//! The few files that uv does not fetch: uv itself and extensions' source packages.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::blocking::{Client, Response};
use torchup_base::{Error, ErrorKind, IoContext, Result, digest, dirs, files, text};
use url::Url;

use crate::job::Job;
use crate::uv::PATIENCE_SECONDS;

const MAX_PAGE_BYTES: u64 = 64 << 20;

/// A page's text, and its address after redirects.
pub(crate) fn page(job: &Job, url: &Url) -> Result<(Url, String)> {
    let response = get(job, url, 0)?;
    let address = response.url().clone();
    let mut text = String::new();
    response
        .take(MAX_PAGE_BYTES)
        .read_to_string(&mut text)
        .map_err(|cause| unreachable(url, &cause))?;
    Ok((address, text))
}

/// Copies a `file:` or `http(s):` address to `path`, and checks it against `sha256` where there is one.
pub(crate) fn to_file(job: &Job, url: &Url, sha256: Option<&str>, path: &Path) -> Result<()> {
    match url.to_file_path() {
        Ok(local) if url.scheme() == "file" => {
            std::fs::copy(&local, path).or_could_not("copy", &local)?;
        }
        _ => save(job, url, path)?,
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

/// Like [`to_file`], but `path` appears only once it is whole, and a download that was cut off goes on where it ended.
pub(crate) fn resumably(job: &Job, url: &Url, sha256: &str, path: &Path) -> Result<()> {
    let draft = path.with_file_name(format!("{}.part", files::name_of(path)));
    let is_resumed = draft.exists();
    let mut outcome = to_file(job, url, Some(sha256), &draft);
    if is_resumed
        && outcome
            .as_ref()
            .is_err_and(|error| error.kind == torchup_base::ErrorKind::ChecksumMismatch)
    {
        files::remove(&draft)?;
        outcome = to_file(job, url, Some(sha256), &draft);
    }
    outcome.and_then(|()| files::rename(&draft, path))
}

pub(crate) fn file_name(url: &Url) -> &str {
    url.path().rsplit('/').next().unwrap_or_default()
}

fn save(job: &Job, url: &Url, path: &Path) -> Result<()> {
    // One byte short, so that a file which is whole still leaves a range to ask for.
    let had = path
        .metadata()
        .map_or(0, |found| found.len().saturating_sub(1));
    let mut response = get(job, url, had)?;
    let mut received = if response.status() == StatusCode::PARTIAL_CONTENT {
        had
    } else {
        0
    };
    let total = response
        .content_length()
        .filter(|&bytes| bytes > 0)
        .map(|bytes| bytes + received);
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
            .map_err(|cause| unreachable(url, &cause))?;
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
        job.progress(&text, total.map(|total| received as f64 / total as f64));
    }
}

/// `from` is the first byte that is wanted. A server may send them all.
fn get(job: &Job, url: &Url, from: u64) -> Result<Response> {
    if job.request.offline {
        return Err(Error::new(
            ErrorKind::PackageNotFound,
            format!("offline, {url} cannot be fetched"),
            "add that file to the wheelhouse",
        ));
    }
    job.log.line(&format!("GET {url}"));
    let patience = dirs::env_text("UV_HTTP_TIMEOUT")
        .and_then(|seconds| seconds.parse().ok())
        .unwrap_or(PATIENCE_SECONDS);
    // What is fetched here is public, and is checked against its hash.
    #[allow(deprecated, reason = "it lacks only post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut client = Client::builder()
        .user_agent(concat!("torchup/", env!("CARGO_PKG_VERSION")))
        .timeout(Duration::from_secs(patience));
    if url.scheme() == "http" && !Path::new("/etc/ssl/certs").exists() {
        // A client cannot be made from an empty store, and a bare system may have none.
        client = client.tls_certs_only([]);
    }
    let client = client.build().map_err(|cause| unreachable(url, &cause))?;
    let mut request = client
        .get(job.indexes().with_credentials(url))
        .header("Accept", "text/html, */*;q=0.1");
    if from > 0 {
        request = request.header("Range", format!("bytes={from}-"));
    }
    if let Some((user, password)) = job.indexes().stored_login(url) {
        request = request.basic_auth(user, Some(password));
    }
    request
        .send()
        .and_then(Response::error_for_status)
        .map_err(|cause| unreachable(url, &cause.without_url()))
}

fn unreachable(url: &Url, cause: &dyn std::error::Error) -> Error {
    let root = std::iter::successors(Some(cause), |cause| cause.source())
        .last()
        .unwrap_or(cause)
        .to_string();
    let message = format!("could not fetch {url}: {root}");
    if root.contains("certificate") {
        return Error::new(
            ErrorKind::TlsCertificate,
            message,
            "install ca-certificates, or point SSL_CERT_FILE at your proxy's certificate",
        );
    }
    Error::new(ErrorKind::IndexUnreachable, message, crate::uv::NETWORK_FIX)
}
