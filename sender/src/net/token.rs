//! A bearer token that all of a provider's sends share: made once, and renewed by its own age.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::Mutex;

use crate::model::Outcome;

/// How long a failure stands for everyone who was waiting, so that they do not each ask again.
const FAILURE_LIFETIME: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct SharedToken(Mutex<State>);

#[derive(Default)]
struct State {
    current: Option<Minted>,
    discarded_at: Option<SystemTime>,
}

struct Minted {
    token: Result<Arc<str>, Outcome>,
    at: SystemTime,
    lifetime: Duration,
}

/// By the wall clock, which is what the token's own claims go by. If that has been set back, nothing is recent.
fn is_within(moment: SystemTime, span: Duration) -> bool {
    moment.elapsed().is_ok_and(|age| age < span)
}

impl SharedToken {
    /// The current token. If there is none, `mint` makes one and says how long to use it.
    pub async fn get(
        &self,
        mint: impl Future<Output = Result<(String, Duration), Outcome>>,
    ) -> Result<Arc<str>, Outcome> {
        let mut state = self.0.lock().await;
        if let Some(minted) = state.current.as_ref().filter(|minted| is_within(minted.at, minted.lifetime)) {
            return minted.token.clone();
        }
        let (token, lifetime) = match mint.await {
            Ok((token, lifetime)) => (Ok(token.into()), lifetime),
            Err(outcome) => (Err(outcome), FAILURE_LIFETIME),
        };
        state.current.insert(Minted { token, at: SystemTime::now(), lifetime }).token.clone()
    }

    /// Drops a token that was refused, but not more than once in `at_most_every`. Returns whether
    /// `get` will now give another.
    pub async fn discard(&self, refused: &Arc<str>, at_most_every: Duration) -> bool {
        let mut state = self.0.lock().await;
        if !matches!(&state.current, Some(Minted { token: Ok(token), .. }) if Arc::ptr_eq(token, refused)) {
            return true;
        }
        if state.discarded_at.is_some_and(|at| is_within(at, at_most_every)) {
            return false;
        }
        *state = State { current: None, discarded_at: Some(SystemTime::now()) };
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_token_is_kept_for_its_lifetime_and_no_longer() {
        let shared = SharedToken::default();
        let get =
            async |name: &str| shared.get(async { Ok((name.to_owned(), Duration::from_secs(45 * 60))) }).await.unwrap();
        let age = async |minutes: u64| {
            shared.0.lock().await.current.as_mut().unwrap().at -= Duration::from_secs(minutes * 60)
        };

        assert_eq!(&*get("first").await, "first");
        age(44).await;
        assert_eq!(&*get("second").await, "first");
        age(2).await;
        assert_eq!(&*get("third").await, "third");
    }
}
