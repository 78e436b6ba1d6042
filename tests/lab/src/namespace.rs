//! Linux namespaces. A thread that has changed its namespaces is never used again.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::path::{Path, PathBuf};
use std::{panic, thread};

use anyhow::{Context, Result, ensure};
use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};
use tokio::process::Command;
use tokio::runtime::Handle;

use crate::process::flag;

/// A network namespace without a name: it lasts as long as something uses it.
#[derive(Debug)]
pub struct Network(File);

impl Network {
    pub fn create() -> Result<Self> {
        on_new_thread(|| {
            unshare(UnshareFlags::NEWNET)?;
            Self::current()
        })
    }

    pub fn current() -> Result<Self> {
        Self::open(Path::new("/proc/thread-self/ns/net"))
    }

    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(File::open(path).with_context(|| format!("opening {}", path.display()))?))
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// How another program can name it.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.descriptor()).into()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.arg(flag("net", self.path())).arg(program);
        nsenter
    }

    /// The sockets and processes that `work` makes belong to this network.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_new_thread(|| {
            rustix::thread::move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?;
            work()
        })
    }
}

/// The process that `spawn` starts is PID 1 of a new PID namespace, and takes all of it along when it ends.
pub fn spawn_as_init<T: Send>(spawn: impl FnOnce() -> std::io::Result<T> + Send) -> Result<T> {
    on_new_thread(|| {
        unshare(UnshareFlags::NEWPID)?;
        Ok(spawn()?)
    })
}

/// Gives a process from [`spawn_as_init`] mounts of its own, with its own `/proc` and an empty `/run`.
pub fn isolate() -> Result<()> {
    ensure!(std::process::id() == 1, "only the lab itself runs this command");
    unshare(UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC)?;
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    mount::mount("proc", "/proc", "proc", MountFlags::empty(), None).context("mounting /proc")?;
    mount_tmpfs(Path::new("/run"))
}

pub fn mount_tmpfs(at: &Path) -> Result<()> {
    std::fs::create_dir_all(at)?;
    mount::mount("tmpfs", at, "tmpfs", MountFlags::empty(), c"mode=755")
        .with_context(|| format!("mounting a tmpfs at {}", at.display()))
}

#[allow(unsafe_code, reason = "rustix has no safe unshare")]
pub fn unshare(flags: UnshareFlags) -> Result<()> {
    assert!(!flags.contains(UnshareFlags::FILES));
    // SAFETY: only FILES is hazardous, as it would part this thread's descriptors from the others'.
    unsafe { rustix::thread::unshare_unsafe(flags) }
        .context("creating a namespace, which takes CAP_SYS_ADMIN (in a container: --privileged)")
}

fn on_new_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let runtime = Handle::try_current().ok();
    thread::scope(|scope| {
        let thread = scope.spawn(|| {
            let _context = runtime.as_ref().map(Handle::enter);
            work()
        });
        thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}
