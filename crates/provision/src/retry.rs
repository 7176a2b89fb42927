//! Decides whether a failed download is tried again, and after how long.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use torchup_base::Error;

pub(crate) const DEFAULT_RETRIES: u32 = 5;
/// The wait doubles with each further retry.
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// No wait is longer than this, whatever a server asks for.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// The failure of one attempt.
pub(crate) struct Failure {
    pub(crate) error: Error,
    pub(crate) cause: Cause,
}

#[derive(Clone, Copy)]
pub(crate) enum Cause {
    /// Another attempt would fail in the same way.
    Permanent,
    /// The server has not answered in time.
    Silence,
    /// The connection was cut.
    Cut,
    /// The server is overloaded or has a fault. It may have said how long to wait.
    Busy(Option<Duration>),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            error,
            cause: Cause::Permanent,
        }
    }
}

impl Cause {
    /// Classifies a request that got no response.
    pub(crate) fn from_request(error: &reqwest::Error) -> Self {
        if error.is_timeout() {
            Self::Silence
        } else if error.is_request() && !is_unreachable(error) {
            Self::Cut
        } else {
            Self::Permanent
        }
    }

    /// Classifies a response whose status is an error.
    pub(crate) fn from_response(status: StatusCode, headers: &HeaderMap) -> Self {
        let is_transient = status.is_server_error()
            || status == StatusCode::TOO_MANY_REQUESTS
            || status == StatusCode::REQUEST_TIMEOUT;
        if is_transient {
            Self::Busy(retry_after(headers))
        } else {
            Self::Permanent
        }
    }

    /// Returns the wait before the next attempt, or `None` to give up. `done` of the `allowed`
    /// retries have been made.
    pub(crate) fn wait(self, done: u32, allowed: u32) -> Option<Duration> {
        let backoff = FIRST_WAIT.saturating_mul(2u32.saturating_pow(done));
        let wait = match self {
            _ if done >= allowed => return None,
            Self::Permanent => return None,
            // Each such attempt takes a whole timeout, so there is only one more.
            Self::Silence if done > 0 => return None,
            Self::Busy(Some(asked)) => asked.max(backoff),
            Self::Silence | Self::Cut | Self::Busy(None) => backoff,
        };
        Some(wait.min(MAX_WAIT))
    }
}

/// Says whether no connection could be made, as with a wrong address or a bad certificate. One that
/// was reset during the handshake does not count.
fn is_unreachable(error: &reqwest::Error) -> bool {
    let mut source: Option<&dyn std::error::Error> = Some(error);
    while let Some(cause) = source {
        if let Some(cause) = cause.downcast_ref::<std::io::Error>()
            && cause.kind() == std::io::ErrorKind::ConnectionReset
        {
            return false;
        }
        source = cause.source();
    }
    error.is_connect()
}

/// Reads `Retry-After`, which holds a number of seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = httpdate::parse_http_date(value).ok()?;
    date.duration_since(SystemTime::now()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_wait(status: u16, retry_after: &str) -> Option<Duration> {
        let headers = HeaderMap::from_iter([(RETRY_AFTER, retry_after.parse().unwrap())]);
        Cause::from_response(StatusCode::from_u16(status).unwrap(), &headers).wait(0, 1)
    }

    #[test]
    fn a_server_may_ask_for_a_wait_within_bounds() {
        assert_eq!(first_wait(429, "7"), Some(Duration::from_secs(7)));
        assert_eq!(first_wait(503, "soon"), Some(FIRST_WAIT));
        assert_eq!(
            first_wait(503, "Fri, 01 Jan 2100 00:00:00 GMT"),
            Some(MAX_WAIT)
        );
        assert_eq!(first_wait(404, "7"), None);
    }

    #[test]
    fn retries_come_to_an_end() {
        assert_eq!(Cause::Cut.wait(2, 3), Some(FIRST_WAIT * 4));
        assert_eq!(Cause::Cut.wait(3, 3), None);
        assert_eq!(Cause::Silence.wait(1, 3), None);
    }
}
