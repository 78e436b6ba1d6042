//! The file of wards on the host: a checksum, and then the wards with their keys.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use fencepost_proto::names::{MAX_ASSIGNMENT_BYTES, sha256_hex};
use fencepost_proto::v1::{SavedWard, SavedWards};
use prost::Message;

const FILE: &str = "wards";
const UNFINISHED: &str = "wards.new";
const CHECKSUM_BYTES: usize = 64;

pub struct Store {
    path: PathBuf,
    node_name: String,
    /// Open and locked from the first write on, so that no write of an earlier process lands after one of ours.
    directory: Option<File>,
}

impl Store {
    pub fn new(path: PathBuf, node_name: String) -> Self {
        Self { path, node_name, directory: None }
    }

    pub fn read(&self) -> io::Result<Vec<SavedWard>> {
        let mut bytes = Vec::new();
        match File::open(self.path.join(FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            file => file?.take(MAX_ASSIGNMENT_BYTES as u64).read_to_end(&mut bytes)?,
        };
        let parts = bytes.split_at_checked(CHECKSUM_BYTES);
        let whole = parts.filter(|(checksum, body)| *checksum == sha256_hex(body).as_bytes());
        let (_, body) = whole.ok_or_else(|| io::Error::other("the file is damaged"))?;
        let saved = SavedWards::decode(body)?;
        if saved.node_name != self.node_name {
            return Err(io::Error::other("the file was copied from another node"));
        }
        Ok(saved.wards)
    }

    /// Replaces the file in one step, or removes it if there are no wards. Success survives a loss of power.
    pub fn write(&mut self, wards: &[SavedWard]) -> io::Result<()> {
        let directory = match &self.directory {
            Some(directory) => directory,
            None => {
                let directory = File::open(&self.path)?;
                directory.lock()?;
                self.directory.insert(directory)
            }
        };
        let (file, unfinished) = (self.path.join(FILE), self.path.join(UNFINISHED));
        if wards.is_empty() {
            remove(&file)?;
            // It is never read, so it matters only for the keys in it.
            let _ = remove(&unfinished);
        } else {
            let body =
                SavedWards { node_name: self.node_name.clone(), wards: wards.to_vec() }.encode_to_vec();
            remove(&unfinished)?;
            let mut new = File::options().write(true).create_new(true).mode(0o600).open(&unfinished)?;
            new.write_all(&[sha256_hex(&body).into_bytes(), body].concat())?;
            new.sync_all()?;
            fs::rename(unfinished, file)?;
        }
        directory.sync_all()
    }
}

/// Looks first, since a read-only disk refuses to remove even a file that is not there.
fn remove(file: &Path) -> io::Result<()> {
    if file.try_exists()? { fs::remove_file(file) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use fencepost_proto::v1::Ward;

    use super::*;

    #[test]
    fn the_file_is_private_and_is_read_only_whole_and_on_its_own_node() {
        let directory = tempfile::tempdir().unwrap();
        let (file, mut store) =
            (directory.path().join(FILE), Store::new(directory.path().into(), "n1".into()));
        let wards =
            vec![SavedWard { ward: Some(Ward { key: vec![7; 32], ..Ward::default() }), may_grant: true }; 2];
        fs::write(directory.path().join(UNFINISHED), "left by a crash").unwrap();
        store.write(&wards).unwrap();
        assert_eq!(store.read().unwrap(), wards);
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(Store::new(directory.path().into(), "n2".into()).read().is_err());

        let whole = fs::read(&file).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&whole[..at], &flipped] {
                fs::write(&file, damaged).unwrap();
                assert!(store.read().is_err(), "at byte {at}");
            }
        }

        store.write(&[]).unwrap();
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    }
}
