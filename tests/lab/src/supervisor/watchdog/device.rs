//! The watchdog's system calls, as a FUSE file system whose root is the one file.

use std::time::{Duration, Instant, UNIX_EPOCH};

use fuser::{
    Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, INodeNo, IoctlFlags, LockOwner, OpenFlags,
    ReplyAttr, ReplyEmpty, ReplyIoctl, ReplyOpen, ReplyWrite, Request, WriteFlags,
};
use rustix::ioctl::{Opcode, opcode};
use tokio::sync::watch;

use super::timer::Timer;

// From <linux/watchdog.h>.
const INFO_SIZE: usize = 40;
const WDIOC_GETSUPPORT: Opcode = opcode::read::<[u8; INFO_SIZE]>(b'W', 0);
const WDIOC_SETOPTIONS: Opcode = opcode::read::<i32>(b'W', 4);
const WDIOC_KEEPALIVE: Opcode = opcode::read::<i32>(b'W', 5);
const WDIOC_SETTIMEOUT: Opcode = opcode::read_write::<i32>(b'W', 6);
const WDIOC_GETTIMEOUT: Opcode = opcode::read::<i32>(b'W', 7);
const WDIOF_SETTIMEOUT: u32 = 0x0080;
const WDIOF_MAGICCLOSE: u32 = 0x0100;
const WDIOF_KEEPALIVEPING: u32 = 0x8000;

const IDENTITY: &[u8] = b"fencepost lab watchdog";

pub struct Device(pub watch::Sender<Timer>);

impl Device {
    fn change<T: Default>(&self, change: impl FnOnce(&mut Timer, Instant) -> T) -> T {
        let mut outcome = T::default();
        self.0.send_modify(|timer| outcome = change(timer, Instant::now()));
        outcome
    }

    fn control(&self, command: Opcode, input: &[u8]) -> Result<Vec<u8>, Errno> {
        let timeout = || (self.0.borrow().timeout().as_secs() as u32).to_ne_bytes().to_vec();
        match command {
            WDIOC_GETSUPPORT => {
                let options = WDIOF_SETTIMEOUT | WDIOF_MAGICCLOSE | WDIOF_KEEPALIVEPING;
                let firmware_version = 0_u32;
                let mut info = [&options.to_ne_bytes(), &firmware_version.to_ne_bytes(), IDENTITY].concat();
                info.resize(INFO_SIZE, 0);
                Ok(info)
            }
            // Its opcode says that it takes no input, so FUSE does not tell "enable" from "disable". Neither
            // changes the timer, which only a magic close stops, but `nowayout` is refused as the kernel would.
            WDIOC_SETOPTIONS => self.change(|timer, _| timer.can_stop()).then(Vec::new).ok_or(Errno::EBUSY),
            WDIOC_KEEPALIVE => {
                self.change(Timer::pet);
                Ok(Vec::new())
            }
            WDIOC_SETTIMEOUT => {
                let seconds = u32::from_ne_bytes(input.try_into().map_err(|_| Errno::EINVAL)?);
                let taken =
                    self.change(|timer, now| timer.set_timeout(Duration::from_secs(seconds.into()), now));
                if taken { Ok(timeout()) } else { Err(Errno::EINVAL) }
            }
            WDIOC_GETTIMEOUT => Ok(timeout()),
            _ => Err(Errno::ENOTTY),
        }
    }
}

impl Filesystem for Device {
    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attributes = FileAttr {
            ino,
            size: 0,
            blocks: 0,
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: FileType::RegularFile,
            perm: 0o600,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            flags: 0,
            blksize: 512,
        };
        reply.attr(&Duration::from_secs(3600), &attributes);
    }

    /// A shell's `>` truncates, which a device ignores.
    fn init(&mut self, _: &Request, config: &mut fuser::KernelConfig) -> std::io::Result<()> {
        config
            .add_capabilities(fuser::InitFlags::FUSE_ATOMIC_O_TRUNC)
            .map_err(|_| std::io::ErrorKind::Unsupported.into())
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        let uncached =
            FopenFlags::FOPEN_DIRECT_IO | FopenFlags::FOPEN_NONSEEKABLE | FopenFlags::FOPEN_NOFLUSH;
        match self.change(Timer::open) {
            Some(handle) => reply.opened(FileHandle(handle), uncached),
            None => reply.error(Errno::EBUSY),
        }
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        self.change(|timer, now| timer.write(data, now));
        reply.written(data.len() as u32);
    }

    fn ioctl(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        command: u32,
        input: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        match self.control(command, input) {
            Ok(output) => reply.ioctl(0, &output),
            Err(errno) => reply.error(errno),
        }
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.change(|timer, now| timer.close(handle.0, now));
        reply.ok();
    }
}
