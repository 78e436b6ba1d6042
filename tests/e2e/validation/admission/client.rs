//! Writing as someone else, and checking the API server's answers.

use anyhow::{Result, bail, ensure};
use fencepost_lab::Lab;
use kube::config::{AuthInfo, Kubeconfig};
use kube::{Client, Config};

/// Has the rights that RBAC gives to `user` and to `groups`.
pub async fn client_of(lab: &Lab, user: &str, groups: &[&str]) -> Result<Client> {
    client_with(lab, |login| {
        login.impersonate = Some(user.to_owned());
        login.impersonate_groups = Some(groups.iter().map(|group| (*group).to_owned()).collect());
    })
    .await
}

/// A client whose credentials are the admin's, after `change`.
pub async fn client_with(lab: &Lab, change: impl FnOnce(&mut AuthInfo)) -> Result<Client> {
    let mut config =
        Config::from_custom_kubeconfig(Kubeconfig::read_from(lab.kubeconfig())?, &Default::default()).await?;
    change(&mut config.auth_info);
    config.proxy_url = None;
    Ok(config.try_into()?)
}

/// A policy must have refused the request with these words. `None`: it must have passed.
pub fn check<T>(answer: kube::Result<T>, refusal: Option<&str>) -> Result<()> {
    match (answer, refusal) {
        (Ok(_), None) => Ok(()),
        (Ok(_), Some(words)) => bail!("accepted, though {words:?} was expected"),
        (Err(kube::Error::Api(status)), Some(words)) => {
            ensure!(
                status.code == 403 && status.message.contains(words),
                "not {words:?}: {}",
                status.message
            );
            Ok(())
        }
        (Err(error), _) => Err(error.into()),
    }
}

/// Collects the cases of a table that fail, so that one run shows them all.
#[derive(Default)]
pub struct Failures(Vec<String>);

impl Failures {
    pub fn check<T>(&mut self, case: impl ToString, answer: kube::Result<T>, refusal: Option<&str>) {
        self.0.extend(check(answer, refusal).err().map(|error| format!("{}: {error}", case.to_string())));
    }

    pub fn into_result(self) -> Result<()> {
        ensure!(self.0.is_empty(), "{}", self.0.join("\n"));
        Ok(())
    }
}
