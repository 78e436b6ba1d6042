//! What can be learnt about a watchdog without opening it, which would start it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

const SOFTDOG_IDENTITY: &str = "Software Watchdog";
const MAX_LOG_LINES: usize = 100_000;

pub struct Inspection {
    /// The device's folder in sysfs. A kernel may have none, or an empty one.
    class: PathBuf,
    softdog: PathBuf,
    kernel_log: PathBuf,
}

impl Inspection {
    pub fn of(device: &Path, sysfs: &Path) -> Result<Self, String> {
        let device = device.canonicalize().map_err(|error| match error.kind() {
            ErrorKind::NotFound => "does not exist: is its driver loaded?".to_owned(),
            _ => format!("cannot be found: {error}"),
        })?;
        // `watchdog` is the old name of the first.
        let name = device.file_name().filter(|name| *name != "watchdog").unwrap_or("watchdog0".as_ref());
        Ok(Self {
            class: sysfs.join("class/watchdog").join(name),
            softdog: sysfs.join("module/softdog"),
            kernel_log: device.with_file_name("kmsg"),
        })
    }

    pub fn check(&self) -> Result<(), String> {
        if self.is_nowayout() {
            return Err("is nowayout: once started, it could not be stopped for an upgrade".to_owned());
        }
        if self.softdog_has("soft_noboot") {
            return Err("is a softdog with soft_noboot, which resets nothing".to_owned());
        }
        Ok(())
    }

    pub fn is_nowayout(&self) -> bool {
        match read(&self.class.join("nowayout")) {
            Some(value) => is_on(&value),
            None => self.softdog_has("nowayout"),
        }
    }

    pub fn is_running(&self) -> bool {
        read(&self.class.join("state")).is_some_and(|state| state == "active")
    }

    fn softdog_has(&self, parameter: &str) -> bool {
        let is_another = read(&self.class.join("identity")).is_some_and(|name| name != SOFTDOG_IDENTITY);
        if is_another || !self.softdog.exists() {
            return false;
        }
        let value = read(&self.softdog.join("parameters").join(parameter)).or_else(|| self.logged(parameter));
        value.is_some_and(|value| is_on(&value))
    }

    /// Mainline kernels keep softdog's parameters out of sysfs, but it logs them when it is loaded.
    fn logged(&self, parameter: &str) -> Option<String> {
        let unblocked = OFlags::NONBLOCK.bits().cast_signed();
        let log = File::options().read(true).custom_flags(unblocked).open(&self.kernel_log).ok()?;
        let lines = BufReader::new(log).lines().map_while(Result::ok).take(MAX_LOG_LINES);
        let loaded = lines.filter(|line| line.contains(";softdog: initialized.")).last()?;
        let (_, rest) = loaded.split_once(&format!("{parameter}="))?;
        Some(rest.chars().take_while(char::is_ascii_alphanumeric).collect())
    }
}

fn read(file: &Path) -> Option<String> {
    fs::read_to_string(file).ok().map(|text| text.trim().to_owned())
}

fn is_on(value: &str) -> bool {
    !matches!(value, "0" | "N")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(device: &str, files: &[(&str, &str)]) -> Result<(), String> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("dev/watchdog", ""), ("dev/watchdog1", "")].iter().chain(files) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        Inspection::of(&root.path().join("dev").join(device), root.path())?.check()
    }

    #[test]
    fn a_device_must_exist_but_sysfs_need_not() {
        assert_eq!(check("watchdog", &[]), Ok(()));
        assert!(check("watchdog7", &[]).unwrap_err().contains("does not exist"));
    }

    #[test]
    fn nowayout_rules_out_its_own_device_only() {
        let files = [("class/watchdog/watchdog0/nowayout", "1"), ("class/watchdog/watchdog1/nowayout", "0")];
        assert!(check("watchdog", &files).unwrap_err().contains("nowayout"));
        assert_eq!(check("watchdog1", &files), Ok(()));
        let softdog = [("module/softdog/parameters/nowayout", "Y")];
        assert!(check("watchdog", &softdog).unwrap_err().contains("nowayout"));
    }

    #[test]
    fn soft_noboot_rules_out_whatever_may_be_the_softdog() {
        let noboot = ("module/softdog/parameters/soft_noboot", "1");
        let identity = |name| ("class/watchdog/watchdog0/identity", name);
        assert!(check("watchdog", &[noboot]).unwrap_err().contains("soft_noboot"));
        assert!(check("watchdog", &[noboot, identity(SOFTDOG_IDENTITY)]).is_err());
        assert_eq!(check("watchdog", &[noboot, identity("iTCO_wdt")]), Ok(()));
    }

    #[test]
    fn the_kernel_log_tells_how_softdog_was_last_loaded() {
        let line = |noboot| format!("6,1,2,-;softdog: initialized. soft_noboot={noboot} (nowayout=0)\n");
        let loaded = |log: String| check("watchdog", &[("module/softdog/refcnt", "0"), ("dev/kmsg", &log)]);
        assert!(loaded(line(0) + &line(1)).unwrap_err().contains("soft_noboot"));
        assert_eq!(loaded(line(1) + &line(0)), Ok(()));
    }
}
