//! A package index on loopback. `/DIR/NAME/` lists the files of NAME in the folder DIR, and files have ETags.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use base64::Engine;
use sha2::{Digest, Sha256};
use tiny_http::{Header, Request, Response};
use torchup_base::files;

pub(crate) struct Server {
    pub(crate) url: String,
    server: Arc<tiny_http::Server>,
    requests: Arc<Mutex<Vec<String>>>,
}

/// The discard port, on which nothing listens.
pub(crate) fn closed_port() -> &'static str {
    "http://127.0.0.1:9"
}

impl Server {
    /// `login` is as in "user:password".
    pub(crate) fn new(root: &Path, login: Option<&str>) -> Self {
        let server = Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let authorization = login.map(|login| {
            format!(
                "Basic {}",
                base64::engine::general_purpose::STANDARD.encode(login)
            )
        });
        let (root, listener, seen) = (root.to_owned(), server.clone(), requests.clone());
        std::thread::spawn(move || {
            for request in listener.incoming_requests() {
                let range = header(&request, "Range")
                    .map(|range| format!(" {range}"))
                    .unwrap_or_default();
                seen.lock()
                    .unwrap()
                    .push(format!("{}{range}", request.url()));
                let response = match authorization {
                    Some(ref wanted)
                        if header(&request, "Authorization").as_ref() != Some(wanted) =>
                    {
                        Response::from_data([]).with_status_code(401)
                    }
                    _ => answer(&root, &request),
                };
                let _ = request.respond(
                    response
                        .with_chunked_threshold(usize::MAX)
                        .with_header(field("Connection: close")),
                );
            }
        });
        Self {
            url: format!("http://{}", server.server_addr()),
            server,
            requests,
        }
    }

    pub(crate) fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

fn header(request: &Request, name: &'static str) -> Option<String> {
    request
        .headers()
        .iter()
        .find(|header| header.field.equiv(name))
        .map(|header| header.value.to_string())
}

fn field(line: &str) -> Header {
    line.parse().unwrap()
}

fn answer(root: &Path, request: &Request) -> Response<std::io::Cursor<Vec<u8>>> {
    let path = root.join(request.url().trim_matches('/').replace("%2B", "+"));
    if let Ok(bytes) = std::fs::read(&path) {
        let tag = format!("\"{}\"", hex::encode(Sha256::digest(&bytes)));
        let is_unchanged = header(request, "If-None-Match").as_ref() == Some(&tag);
        let from = header(request, "Range").and_then(|range| {
            range
                .strip_prefix("bytes=")?
                .strip_suffix('-')?
                .parse::<usize>()
                .ok()
        });
        let response = match from {
            _ if is_unchanged => Response::from_data([]).with_status_code(304),
            Some(from) => Response::from_data(&bytes[from..]).with_status_code(206),
            None => Response::from_data(bytes),
        };
        let kind = if request.url().contains("/manifests/") {
            super::image::MANIFEST_TYPE
        } else {
            "application/octet-stream"
        };
        return response
            .with_header(field(&format!("ETag: {tag}")))
            .with_header(field(&format!("Content-Type: {kind}")));
    }
    // A container registry's greeting.
    if request.url() == "/v2/" {
        return Response::from_data("{}");
    }
    let start = format!("{}-", files::name_of(&path).replace('-', "_"));
    let link = |file: &PathBuf| {
        let (name, checksum) = (
            files::name_of(file),
            hex::encode(Sha256::digest(std::fs::read(file).unwrap())),
        );
        format!(
            "<a href=\"../{}#sha256={checksum}\" data-requires-python=\"&gt;=3.8\">{name}</a>\n",
            name.replace('+', "%2B")
        )
    };
    let page: String = files::list(path.parent().unwrap())
        .iter()
        .filter(|file| files::name_of(file).starts_with(&start))
        .map(link)
        .collect();
    let status = if page.is_empty() { 404 } else { 200 };
    Response::from_data(page)
        .with_status_code(status)
        .with_header(field("Content-Type: text/html"))
}
