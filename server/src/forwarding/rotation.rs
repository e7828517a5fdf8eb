//! Picks the member for each of a gateway's connections.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{info, warn};

use super::addresses::Endpoint;
use crate::log_limiter::LogLimiter;
use crate::net::{Alpn, DialError, Dialer, Stream, Url};

/// Clients give up after two seconds, so a host that is gone must cost them less.
const DIAL_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Rotation {
    members: Vec<Member>,
    dialer: Dialer,
    retry_delay: Duration,
    turn: AtomicUsize,
    warnings: LogLimiter,
}

struct Member {
    endpoint: Endpoint,
    /// The client's own TLS passes through.
    plain: Url,
    failed_at: Mutex<Option<Instant>>,
    /// It has yet to show a certificate that the CAs vouch for.
    is_unproven: AtomicBool,
}

impl Rotation {
    /// With `checks_discovered`, an endpoint from SRV records gets no client before a TLS handshake
    /// with it has succeeded.
    pub(super) fn new(
        endpoints: Vec<Endpoint>,
        dialer: Dialer,
        retry_delay: Duration,
        checks_discovered: bool,
    ) -> Self {
        let member = |endpoint: Endpoint| Member {
            is_unproven: (checks_discovered && endpoint.rank.is_some()).into(),
            plain: without_tls(&endpoint.url),
            failed_at: Mutex::default(),
            endpoint,
        };
        Self {
            members: endpoints.into_iter().map(member).collect(),
            dialer: dialer.with_timeout(DIAL_TIMEOUT),
            retry_delay,
            turn: AtomicUsize::new(0),
            warnings: LogLimiter::default(),
        }
    }

    pub(super) async fn connect(&self) -> Option<Stream> {
        for member in self.in_order() {
            let url = &member.endpoint.url;
            match self.dial(member).await {
                Ok(stream) => {
                    if member.failed_at.lock().take().is_some() {
                        info!(%url, "an endpoint answers again");
                    }
                    return Some(stream);
                }
                Err(error) => {
                    *member.failed_at.lock() = Some(Instant::now());
                    if self.warnings.admit(url).is_some() {
                        warn!(%error, "an endpoint has failed, and is tried last for a while");
                    }
                }
            }
        }
        None
    }

    async fn dial(&self, member: &Member) -> Result<Stream, DialError> {
        let url = &member.endpoint.url;
        if member.is_unproven.load(Relaxed) {
            self.dialer.dial(url, Alpn::None).await?;
            member.is_unproven.store(false, Relaxed);
        }
        self.dialer.dial(&member.plain, Alpn::None).await
    }

    /// By priority; then by weight, or in turn among those that have none. Any that failed lately
    /// come last rather than not at all, so that the first member to return is used at once.
    fn in_order(&self) -> Vec<&Member> {
        let failure =
            |member: &Member| member.failed_at.lock().filter(|at| at.elapsed() < self.retry_delay);
        let mut ranked: Vec<_> = (self.members.iter())
            .map(|member| {
                let (priority, weight) = member.endpoint.rank.unwrap_or_default();
                // Of such draws, each is the least with a chance in proportion to its weight.
                let draw = (weight > 0)
                    .then(|| (-(1.0 - rand::random::<f64>()).ln() / f64::from(weight)).to_bits());
                ((failure(member), priority, draw.unwrap_or(u64::MAX)), member)
            })
            .collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        let best = ranked.iter().take_while(|(rank, _)| *rank == ranked[0].0).count();
        ranked[..best].rotate_left(self.turn.fetch_add(1, Relaxed) % best.max(1));
        ranked.into_iter().map(|(_, member)| member).collect()
    }
}

fn without_tls(url: &Url) -> Url {
    let text = if url.is_tls() { url.as_str().replacen("s:", ":", 1) } else { url.to_string() };
    text.parse().unwrap_or_else(|_| url.clone())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::{ClientTls, Resolver, TlsSettings};

    fn rotation(ranks: &[Option<(u16, u16)>]) -> Rotation {
        let endpoint = |(port, &rank)| Endpoint {
            url: format!("http://127.0.0.1:{port}").parse().unwrap(),
            rank,
        };
        let tls = ClientTls::load(&TlsSettings::default()).unwrap();
        let dialer = Dialer::new(Resolver::system(), tls);
        Rotation::new((1..).zip(ranks).map(endpoint).collect(), dialer, Duration::MAX, false)
    }

    fn ports(rotation: &Rotation) -> Vec<u16> {
        rotation.in_order().iter().map(|member| member.endpoint.url.port()).collect()
    }

    #[test]
    fn the_well_take_turns_and_the_failed_come_last() {
        let rotation = rotation(&[None; 3]);
        *rotation.members[0].failed_at.lock() = Some(Instant::now());
        assert_eq!([(); 3].map(|()| ports(&rotation)), [[2, 3, 1], [3, 2, 1], [2, 3, 1]]);
    }

    #[test]
    fn priority_comes_before_weight() {
        let rotation = rotation(&[Some((2, 100)), Some((1, 9)), Some((1, 1)), Some((1, 0))]);
        let orders: Vec<_> = (0..10_000).map(|_| ports(&rotation)).collect();
        assert!(orders.iter().all(|order| order[2..] == [4, 1]));
        let heavier_first = orders.iter().filter(|order| order[0] == 2).count();
        assert!((8_700..9_300).contains(&heavier_first), "{heavier_first}");
    }
}
