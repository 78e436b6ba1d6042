//! What can be learnt about a watchdog without opening it, which would start it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

const SOFTDOG_IDENTITY: &str = "Software Watchdog";
const MAX_LOG_LINES: usize = 100_000;

pub struct Inspection {
    pub is_running: bool,
    pub is_nowayout: bool,
    resets_nothing: bool,
}

impl Inspection {
    pub fn check(&self) -> Result<(), String> {
        if self.is_nowayout {
            return Err("is nowayout: once started, it could not be stopped for an upgrade".to_owned());
        }
        if self.resets_nothing {
            return Err("is a softdog with soft_noboot, which resets nothing".to_owned());
        }
        Ok(())
    }
}

pub struct Inspector {
    sysfs: PathBuf,
    /// Mainline kernels keep softdog's parameters out of sysfs, but it logs them when it is loaded.
    /// The line is kept, since the log forgets.
    softdog_logged: Option<String>,
}

impl Inspector {
    pub fn new(sysfs: PathBuf) -> Self {
        Self { sysfs, softdog_logged: None }
    }

    pub fn inspect(&mut self, device: &Path) -> Result<Inspection, String> {
        let device = device.canonicalize().map_err(|error| match error.kind() {
            ErrorKind::NotFound => "does not exist: is its driver loaded?".to_owned(),
            _ => format!("cannot be found: {error}"),
        })?;
        // `watchdog` is the old name of the first.
        let name = device.file_name().filter(|name| *name != "watchdog").unwrap_or("watchdog0".as_ref());
        // A kernel may have no such folder, or an empty one.
        let class = self.sysfs.join("class/watchdog").join(name);
        let attribute = |name| read(&class.join(name));

        // A softdog that is built into the kernel has no folder as a module.
        let may_be_softdog = attribute("identity").is_none_or(|identity| identity == SOFTDOG_IDENTITY);
        if may_be_softdog && let Some(line) = last_softdog_line(&device.with_file_name("kmsg")) {
            self.softdog_logged = Some(line);
        }
        let softdog = |parameter| self.softdog_parameter(parameter).filter(|_| may_be_softdog);
        Ok(Inspection {
            is_running: attribute("state").is_some_and(|state| state == "active"),
            is_nowayout: is_on(attribute("nowayout").or_else(|| softdog("nowayout"))),
            resets_nothing: is_on(softdog("soft_noboot")),
        })
    }

    fn softdog_parameter(&self, name: &str) -> Option<String> {
        read(&self.sysfs.join("module/softdog/parameters").join(name)).or_else(|| {
            let (_, rest) = self.softdog_logged.as_ref()?.split_once(&format!("{name}="))?;
            Some(rest.chars().take_while(char::is_ascii_alphanumeric).collect())
        })
    }
}

fn last_softdog_line(kernel_log: &Path) -> Option<String> {
    let unblocked = OFlags::NONBLOCK.bits().cast_signed();
    let log = File::options().read(true).custom_flags(unblocked).open(kernel_log).ok()?;
    let lines = BufReader::new(log).lines().map_while(Result::ok).take(MAX_LOG_LINES);
    lines.filter(|line| line.contains(";softdog: initialized.")).last()
}

fn read(file: &Path) -> Option<String> {
    fs::read_to_string(file).ok().map(|text| text.trim().to_owned())
}

fn is_on(value: Option<String>) -> bool {
    value.is_some_and(|value| value != "0" && value != "N")
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn check(device: &str, files: &[(&str, &str)]) -> Result<(), String> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("dev/watchdog", ""), ("dev/watchdog1", "")].iter().chain(files) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        Inspector::new(root.path().into()).inspect(&root.path().join("dev").join(device))?.check()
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
    fn how_softdog_was_last_loaded_is_read_from_the_kernel_log_and_outlasts_it() {
        let dev = tempfile::tempdir().unwrap();
        fs::write(dev.path().join("watchdog"), "").unwrap();
        let mut inspector = Inspector::new("/nowhere".into());
        let mut logged = |log: String| {
            fs::write(dev.path().join("kmsg"), log).unwrap();
            inspector.inspect(&dev.path().join("watchdog"))?.check()
        };
        let line = |noboot| format!("6,1,2,-;softdog: initialized. soft_noboot={noboot} (nowayout=0)\n");
        assert!(logged(line(0) + &line(1)).unwrap_err().contains("soft_noboot"));
        assert!(logged("6,9,9,-;later news\n".into()).unwrap_err().contains("soft_noboot"));
        assert_eq!(logged(line(1) + &line(0)), Ok(()));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_logged_parameter_is_read_whatever_surrounds_it(before in r"[^=]{0,9}", value in "[01YN]", after in r"[ )]\PC{0,9}") {
            let mut inspector = Inspector::new("/nowhere".into());
            inspector.softdog_logged = Some(format!("{before}soft_noboot={value}{after}"));
            assert_eq!(inspector.softdog_parameter("soft_noboot"), Some(value));
        }
    }
}
