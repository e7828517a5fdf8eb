//! Whether a change of members would leave a working quorum.

use quorate_proto::{RpcError, error};

/// A voting member, as the member that judges the change sees it.
#[derive(Clone, Copy)]
pub(super) struct Voter {
    pub id: u64,
    pub has_started: bool,
    pub is_connected: bool,
    /// Connected for long enough to be relied on. A member in a crash loop never is.
    pub is_steady: bool,
}

fn quorum(voters: usize) -> usize {
    voters / 2 + 1
}

fn check_quorum(voters: &[Voter], extra: usize, needed: usize) -> Result<(), RpcError> {
    if voters.iter().filter(|voter| voter.has_started).count() + extra < needed {
        return Err(error::MEMBER_NOT_ENOUGH_STARTED);
    }
    if voters.iter().filter(|voter| voter.is_steady).count() + extra < needed {
        return Err(error::UNHEALTHY);
    }
    Ok(())
}

/// The new member has not started, so the others must make the larger quorum without it.
pub(super) fn check_add(voters: &[Voter], is_learner: bool) -> Result<(), RpcError> {
    // There is no other way to grow from one.
    if voters.len() == 1 {
        return Ok(());
    }
    match check_quorum(voters, 0, quorum(voters.len() + 1)) {
        Err(_) if is_learner => Err(error::UNHEALTHY),
        verdict => verdict,
    }
}

/// The learner is known to be running. etcd makes no promotion wait, so any connection counts.
pub(super) fn check_promote(voters: &[Voter]) -> Result<(), RpcError> {
    let trusted = |voter: &Voter| Voter { is_steady: voter.is_connected, ..*voter };
    check_quorum(&voters.iter().map(trusted).collect::<Vec<_>>(), 1, quorum(voters.len() + 1))
}

pub(super) fn check_remove(voters: &[Voter], id: u64) -> Result<(), RpcError> {
    let rest: Vec<_> = voters.iter().copied().filter(|voter| voter.id != id).collect();
    let was_working = voters.iter().any(|voter| voter.id == id && voter.is_connected);
    match check_quorum(&rest, 0, quorum(rest.len())) {
        // Removing a member that is down costs nothing.
        Err(refusal) if refusal == error::UNHEALTHY && !was_working => Ok(()),
        verdict => verdict,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `u`: up, `j`: just connected, `d`: down, `n`: never started. IDs count from 0.
    fn voters(states: &str) -> Vec<Voter> {
        let voter = |(id, state)| Voter {
            id,
            has_started: state != 'n',
            is_connected: "uj".contains(state),
            is_steady: state == 'u',
        };
        (0..).zip(states.chars()).map(voter).collect()
    }

    #[test]
    fn a_change_is_refused_if_it_would_cost_the_quorum() {
        assert_eq!(check_add(&voters("u"), false), Ok(()));
        assert_eq!(check_add(&voters("uuu"), false), Ok(()));
        assert_eq!(check_add(&voters("uud"), false), Err(error::UNHEALTHY));
        assert_eq!(check_add(&voters("uun"), false), Err(error::MEMBER_NOT_ENOUGH_STARTED));
        assert_eq!(check_remove(&voters("uud"), 2), Ok(()));
        assert_eq!(check_remove(&voters("uud"), 1), Err(error::UNHEALTHY));
        assert_eq!(check_remove(&voters("u"), 0), Err(error::MEMBER_NOT_ENOUGH_STARTED));
        assert_eq!(check_add(&voters("uuj"), true), Err(error::UNHEALTHY));
        assert_eq!(check_remove(&voters("ujj"), 2), Err(error::UNHEALTHY));
        assert_eq!(check_promote(&voters("ujd")), Ok(()));
        assert_eq!(check_promote(&voters("unn")), Err(error::MEMBER_NOT_ENOUGH_STARTED));
    }
}
