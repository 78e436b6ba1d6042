//! Telling a virtual machine from a physical one.

use std::fs;
use std::path::Path;

/// How a guest's firmware begins its vendor or its product. Only x86 has a CPU flag for it.
const GUEST_FIRMWARE: [&str; 14] = [
    "Alibaba Cloud",
    "Amazon EC2",
    "Apple Virtualization",
    "BHYVE",
    "Cloud Hypervisor",
    "Google Compute Engine",
    "KVM",
    "KubeVirt",
    "OpenStack",
    "Parallels",
    "QEMU",
    "VMware",
    // Hyper-V's "Virtual Machine", and VirtualBox.
    "Virtual",
    "Xen",
];
/// The byte and the bit by which SMBIOS' BIOS Information says that it describes a virtual machine.
const SMBIOS_GUEST: (usize, u8) = (0x13, 1 << 4);

/// What shows that this kernel is a guest, if anything does. `root` holds `proc` and `sys`.
pub fn sign_of_hypervisor(root: &Path) -> Option<&'static str> {
    let bytes = |path: &str| fs::read(root.join(path)).unwrap_or_default();
    let text = |path: &str| String::from_utf8_lossy(&bytes(path)).into_owned();
    let exists = |path: &str| root.join(path).exists();

    let cpus = text("proc/cpuinfo");
    let mut flags = cpus.lines().filter(|line| line.starts_with("flags")).flat_map(str::split_whitespace);
    let (vendor, product) = (text("sys/class/dmi/id/sys_vendor"), text("sys/class/dmi/id/product_name"));
    let is_named = GUEST_FIRMWARE.iter().any(|name| vendor.starts_with(name) || product.starts_with(name));
    let (bios, (byte, bit)) = (bytes("sys/firmware/dmi/entries/0-0/raw"), SMBIOS_GUEST);
    let has_byte = bios.get(1).is_some_and(|length| usize::from(*length) > byte);
    let board = text("sys/firmware/devicetree/base/compatible");
    let signs = [
        (flags.any(|flag| flag == "hypervisor"), "the CPU has the flag hypervisor"),
        // IBM Z always runs under one.
        (exists("sys/hypervisor/type") || exists("proc/sysinfo"), "the kernel names its hypervisor"),
        // EC2's physical machines have its vendor too.
        (is_named && !product.contains(".metal"), "the firmware names its hypervisor"),
        (has_byte && bios.get(byte).is_some_and(|bits| bits & bit != 0), "the firmware says so"),
        (
            ["dummy-virt", "qemu"].iter().any(|name| board.contains(name))
                || exists("sys/firmware/devicetree/base/hypervisor")
                || exists("sys/firmware/devicetree/base/ibm,partition-name"),
            "the device tree says so",
        ),
    ];
    signs.into_iter().find_map(|(shows, sign)| shows.then_some(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VENDOR: &str = "sys/class/dmi/id/sys_vendor";
    const PRODUCT: &str = "sys/class/dmi/id/product_name";
    const BIOS: &str = "sys/firmware/dmi/entries/0-0/raw";

    fn is_guest(files: &[(&str, &str)]) -> bool {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        sign_of_hypervisor(root.path()).is_some()
    }

    #[test]
    fn a_guest_is_told_from_a_server_on_any_architecture() {
        let bios = |length: char, bits: char| format!("\0{length}{}{bits}", "\0".repeat(17));
        assert!(is_guest(&[("proc/cpuinfo", "flags\t: fpu hypervisor lahf_lm\n")]));
        assert!(is_guest(&[(VENDOR, "Amazon EC2\n"), (PRODUCT, "m7g.large\n")]));
        assert!(is_guest(&[(VENDOR, "Microsoft Corporation\n"), (PRODUCT, "Virtual Machine\n")]));
        assert!(is_guest(&[(BIOS, &bios('\x18', '\x1c'))]));
        assert!(is_guest(&[("sys/firmware/devicetree/base/compatible", "linux,dummy-virt\0")]));

        assert!(!is_guest(&[("proc/cpuinfo", "flags\t: fpu vmx\n"), (VENDOR, "Dell Inc.\n")]));
        assert!(!is_guest(&[(VENDOR, "Amazon EC2\n"), (PRODUCT, "m7g.metal\n")]));
        assert!(!is_guest(&[(BIOS, &bios('\x18', '\x0c'))]));
        assert!(!is_guest(&[(BIOS, &bios('\x12', 'P'))]), "an old table's strings begin sooner");
    }
}
