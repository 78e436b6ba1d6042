//! Debian's Pacemaker. It is only unpacked: installing it would add a user and two daemons to the host.

use std::path::PathBuf;

use anyhow::Result;

use super::{corosync, debian, provide};

const PACKAGES: [&str; 15] = [
    "corosync",
    "fence-agents",
    "libcib27",
    "libcrmcluster29",
    "libcrmcommon34",
    "libcrmservice28",
    "liblrmd28",
    "libpacemaker1",
    "libpe-rules26",
    "libpe-status28",
    "libpils2",
    "libstonithd26",
    "pacemaker",
    "pacemaker-cli-utils",
    "pacemaker-common",
];
/// What the daemons and `fence_redfish` load, beside Corosync's own.
const LIBRARIES: [&str; 13] = [
    "libcfg7",
    "libcmap4",
    "libcpg4",
    "libdbus-1-3",
    "libglib2.0-0",
    "libgnutls30",
    "libltdl7",
    "libquorum5",
    "libvotequorum8",
    "libxslt1.1",
    "python3-pexpect",
    "python3-pycurl",
    "python3-requests",
];

/// A folder whose `usr` a node lays over its own. Pacemaker finds its files only at their usual paths.
pub async fn pacemaker() -> Result<PathBuf> {
    corosync().await?;
    debian::install(&LIBRARIES).await?;
    provide("pacemaker-2.1", async |folder| debian::unpack(&PACKAGES, folder).await).await
}
