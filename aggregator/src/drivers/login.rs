//! Backs off after a rejected login, since BMCs and vCenter lock an account after a few.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use fencepost_core::time::{HumanDuration, backoff};
use parking_lot::Mutex;

use super::Fault;
use super::secrets::Credentials;

const SHORTEST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15 * 60);

/// One record for each BMC and credentials, however many systems and devices share them.
#[derive(Default)]
pub struct LoginBackoffs(Mutex<HashMap<Account, Weak<Mutex<LoginBackoff>>>>);

/// The BMC's origin, and what is presented to it.
type Account = (String, Credentials);

impl LoginBackoffs {
    pub(super) fn of(&self, account: Account) -> Arc<Mutex<LoginBackoff>> {
        let mut logins = self.0.lock();
        if let Some(login) = logins.get(&account).and_then(Weak::upgrade) {
            return login;
        }
        logins.retain(|_, login| login.strong_count() > 0);
        let login = LoginBackoff { hint: account.1.white_space_hint(), ..LoginBackoff::default() };
        let login = Arc::new(Mutex::new(login));
        logins.insert(account, Arc::downgrade(&login));
        login
    }
}

#[derive(Default)]
pub struct LoginBackoff {
    pub has_worked: bool,
    /// It has worked for an earlier leader, unless the Secret has changed since.
    pub is_expected: bool,
    rejections: u32,
    /// What the device last said.
    refusal: String,
    /// What may be wrong with the credentials.
    hint: String,
    paused_until: Option<Instant>,
}

impl LoginBackoff {
    pub fn may_try(&self, now: Instant) -> Result<(), Fault> {
        if self.is_paused(now) { Err(self.fault()) } else { Ok(()) }
    }

    pub fn accepted(&mut self) {
        *self = Self { has_worked: true, hint: std::mem::take(&mut self.hint), ..Self::default() };
    }

    /// HPE's answer 401 to good credentials now and then.
    pub fn may_be_stray(&self) -> bool {
        (self.has_worked || self.is_expected) && self.rejections == 0
    }

    pub fn rejected(&mut self, refusal: &str, now: Instant) -> Fault {
        refusal.clone_into(&mut self.refusal);
        // Requests that were in flight together count once.
        if !self.is_paused(now) {
            self.rejections = self.rejections.saturating_add(1);
            self.paused_until = Some(now + self.pause());
        }
        self.fault()
    }

    fn is_paused(&self, now: Instant) -> bool {
        self.paused_until.is_some_and(|until| now < until)
    }

    fn pause(&self) -> Duration {
        backoff(self.rejections, SHORTEST_BACKOFF, LONGEST_BACKOFF)
    }

    /// Names the whole pause, not what is left of it, so that the device's status does not change with each check.
    fn fault(&self) -> Fault {
        let message = format!(
            "the device rejected the login, which is not repeated for {} so that the account is not locked; check the \
             credentialsSecret{}. It said: {}",
            HumanDuration(self.pause()),
            self.hint,
            self.refusal
        );
        Fault::new("LoginRejected", message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_to_a_quarter_of_an_hour_and_starts_over_after_a_good_login() {
        let (mut login, mut now) = (LoginBackoff::default(), Instant::now());
        for round in [&[1, 2, 4, 8, 15, 15][..], &[1]] {
            for minutes in round {
                login.rejected("401", now);
                login.rejected("401", now);
                now += Duration::from_secs(minutes * 60);
                assert!(login.may_try(now - Duration::from_secs(1)).is_err());
                assert!(login.may_try(now).is_ok());
            }
            login.accepted();
        }
    }
}
