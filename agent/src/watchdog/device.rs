//! The kernel's watchdog interface. Dropping the file, as any crash does, leaves the timer running.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fencepost_core::watchdog::holder::Action;
use fencepost_proto::names::UNSTOPPABLE_WATCHDOG;
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

use super::fitness::{Inspection, Inspector};

// From <linux/watchdog.h>. `Info` is `struct watchdog_info`, whose first word holds the options.
type Info = [c_int; 10];
const WDIOC_GETSUPPORT: Opcode = opcode::read::<Info>(b'W', 0);
const WDIOC_SETOPTIONS: Opcode = opcode::read::<c_int>(b'W', 4);
const WDIOC_SETTIMEOUT: Opcode = opcode::read_write::<c_int>(b'W', 6);
const WDIOC_GETTIMEOUT: Opcode = opcode::read::<c_int>(b'W', 7);
const WDIOF_MAGICCLOSE: c_int = 0x0100;
const WDIOS_DISABLECARD: c_int = 0x0001;
const PET: &[u8] = b"\0";
const MAGIC_CLOSE: &[u8] = b"V";

/// Keeps a problem within what a report may carry, at four bytes a character.
const MAX_PATH_SHOWN: usize = 64;

pub struct Device {
    path: PathBuf,
    inspector: Inspector,
    file: Option<File>,
}

impl Device {
    pub fn new(path: PathBuf, sysfs: PathBuf) -> Self {
        Self { path, inspector: Inspector::new(sysfs), file: None }
    }

    /// A failure is a sentence about the device, for the node's operator.
    pub fn perform(&mut self, action: Action) -> Result<(), String> {
        let outcome = match action {
            Action::Check => self.inspect().and_then(|device| device.check()),
            Action::Open => self.open(),
            Action::SetTimeout(timeout) => self.set_timeout(timeout),
            Action::Pet => self.write(PET).map_err(|error| format!("cannot be petted: {error}")),
            Action::Rehearse | Action::Close => self.close(),
        };
        outcome.map_err(|problem| format!("{} {problem}", self.name()))
    }

    /// The path as the node knows it.
    fn name(&self) -> String {
        let on_node =
            self.path.strip_prefix("/host").map_or(self.path.clone(), |rest| Path::new("/").join(rest));
        on_node.to_string_lossy().chars().filter(|c| !c.is_control()).take(MAX_PATH_SHOWN).collect()
    }

    fn inspect(&mut self) -> Result<Inspection, String> {
        self.inspector.inspect(&self.path)
    }

    fn open(&mut self) -> Result<(), String> {
        let file = File::options().write(true).open(&self.path).map_err(|error| match error.kind() {
            ErrorKind::ResourceBusy => "is busy: another program holds it, perhaps systemd".to_owned(),
            _ => format!("cannot be opened: {error}"),
        })?;
        self.file = Some(file);
        Ok(())
    }

    /// Only the first call here pets the device, so that nothing delays it after the look at the lease.
    fn set_timeout(&self, timeout: Duration) -> Result<(), String> {
        let wanted = c_int::try_from(timeout.as_secs()).unwrap_or(c_int::MAX);
        let set = self.control::<WDIOC_SETTIMEOUT, _>(wanted);
        let given = self.control::<WDIOC_GETTIMEOUT, c_int>(0);
        match (set, given) {
            (Ok(_), Ok(given)) if given == wanted => {}
            (Ok(_), Ok(given)) => return Err(format!("gave a timeout of {given}s when asked for {wanted}s")),
            (Err(error), Ok(given)) => {
                return Err(format!("refused a timeout of {wanted}s and keeps {given}s: {error}"));
            }
            (_, Err(error)) => return Err(format!("does not tell its timeout: {error}")),
        }
        match self.control::<WDIOC_GETSUPPORT, _>(Info::default()) {
            Ok([options, ..]) if options & WDIOF_MAGICCLOSE != 0 => Ok(()),
            Ok(_) => Err("has no magic close, so it would stop if the agent crashed".to_owned()),
            Err(error) => Err(format!("does not tell what it supports: {error}")),
        }
    }

    fn close(&mut self) -> Result<(), String> {
        let inspection = self.inspect().ok();
        if self.file.is_none() {
            // Opening starts the timer, so an unfit device is left alone unless it runs already.
            let worth_opening = inspection.as_ref().is_some_and(|it| it.is_running || it.check().is_ok());
            if !worth_opening || self.open().is_err() {
                return Ok(());
            }
        }
        // A close does not say whether it stopped the timer. This request does, even without sysfs.
        let outcome = match self.control::<WDIOC_SETOPTIONS, _>(WDIOS_DISABLECARD) {
            _ if inspection.is_some_and(|device| device.is_nowayout) => Err("nowayout".to_owned()),
            Err(Errno::BUSY) => Err("nowayout".to_owned()),
            // The errors are those of a driver that does not know the request.
            Ok(_) | Err(Errno::NOTTY | Errno::OPNOTSUPP | Errno::INVAL) => {
                self.write(MAGIC_CLOSE).map_err(|error| error.to_string())
            }
            Err(error) => Err(error.to_string()),
        };
        outcome.map_err(|why| format!("cannot be stopped ({why}): {UNSTOPPABLE_WATCHDOG}"))?;
        self.file = None;
        Ok(())
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        self.file.as_ref().ok_or(Errno::BADF)?.write_all(bytes)
    }

    #[allow(unsafe_code, reason = "the watchdog's ioctls have no safe wrapper")]
    fn control<const OPCODE: Opcode, T>(&self, mut value: T) -> Result<T, Errno> {
        let file = self.file.as_ref().ok_or(Errno::BADF)?;
        // SAFETY: each caller passes the type that its opcode was made from, and all of those are plain
        // integers, valid whatever the kernel writes.
        unsafe { ioctl(file, Updater::<OPCODE, T>::new(&mut value)) }?;
        Ok(value)
    }
}
