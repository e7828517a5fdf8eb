//! `/debug/pprof/`, as far as it makes sense outside Go.

use std::time::Duration;

use http::header::CONTENT_DISPOSITION;
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};
use tokio_util::sync::CancellationToken;

use super::respond;
use crate::net::{self, Body};
use crate::telemetry::profile::{self, ProfileError};

const DEFAULT_SECONDS: u64 = 30;
const MOST_SECONDS: u64 = 300;

const GO_ONLY: [&str; 9] =
    ["allocs", "block", "cmdline", "goroutine", "heap", "mutex", "symbol", "threadcreate", "trace"];

/// What follows `/debug/pprof/` in the path.
pub(super) fn page_at(path: &str) -> Option<&str> {
    match path.strip_prefix("/debug/pprof")? {
        "" => Some(""),
        rest => rest.strip_prefix('/'),
    }
}

pub(super) async fn serve(page: &str, request: &Parts, stop: &CancellationToken) -> Response<Body> {
    match page {
        "" => respond::line(StatusCode::OK, index()),
        "profile" => match respond::refuse_other_methods(&request.method, "GET") {
            Some(refusal) => refusal,
            None => cpu_profile(request.uri.query().unwrap_or_default(), stop).await,
        },
        _ if GO_ONLY.contains(&page) => refuse(
            StatusCode::NOT_IMPLEMENTED,
            format!(
                "only Go programs have /debug/pprof/{page}; quorate serves a CPU profile at \
                 /debug/pprof/profile"
            ),
        ),
        _ => respond::not_found(),
    }
}

fn index() -> String {
    format!(
        "/debug/pprof/profile?seconds=N\n    A CPU profile, for `go tool pprof`. N is from 1 to \
         {MOST_SECONDS}, and {DEFAULT_SECONDS} by default.\n\nOnly Go programs have: {}.",
        GO_ONLY.join(", ")
    )
}

async fn cpu_profile(query: &str, stop: &CancellationToken) -> Response<Body> {
    let seconds = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "seconds");
    let seconds = seconds.map_or(Ok(DEFAULT_SECONDS), |(_, text)| text.parse());
    let Ok(seconds @ 1..=MOST_SECONDS) = seconds else {
        let advice = format!("seconds must be a whole number from 1 to {MOST_SECONDS}");
        return refuse(StatusCode::BAD_REQUEST, advice);
    };
    let taken = stop.run_until_cancelled(profile::take(Duration::from_secs(seconds))).await;
    match taken.unwrap_or(Err(ProfileError::Stopping)) {
        Ok(profile) => {
            let (kind, body) = ("application/octet-stream", net::full(profile));
            let mut response = respond::with_body(StatusCode::OK, kind, body);
            let file = HeaderValue::from_static("attachment; filename=\"profile\"");
            response.headers_mut().insert(CONTENT_DISPOSITION, file);
            response
        }
        Err(error @ ProfileError::Busy) => refuse(StatusCode::CONFLICT, error.to_string()),
        Err(error @ ProfileError::Stopping) => {
            refuse(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
        }
        Err(error) => refuse(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}

/// `go tool pprof` shows the text of an error only if it has this header.
fn refuse(status: StatusCode, reason: String) -> Response<Body> {
    let mut response = respond::line(status, reason);
    response.headers_mut().insert("x-go-pprof", HeaderValue::from_static("1"));
    response
}
