//! Opens devices in fake `/sys` and `/dev` trees. `tests/test_fpga_guest.py` does the same with a real kernel.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use tempfile::TempDir;

use super::files::read_text;
use super::huge_pages::get_page_len;
use super::*;

const CARD: &str = "sys/bus/pci/devices/0000:03:00.0";

struct FakeSysfs(TempDir);

impl FakeSysfs {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Returns the path of `name`, and creates its parent directories.
    fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn link(&self, name: &str, target: &str) {
        symlink(self.path(target), self.path(name)).unwrap();
    }

    /// Each element of `maps` is an address, a size and an offset.
    fn add_uio(&self, node: &str, name: &str, maps: &[[u64; 3]]) {
        self.write(&format!("dev/{node}"), "");
        self.write(&format!("sys/class/uio/{node}/name"), format!("{name}\n"));
        for (number, map) in maps.iter().enumerate() {
            for (file, value) in ["addr", "size", "offset"].iter().zip(map) {
                self.write(&format!("sys/class/uio/{node}/maps/map{number}/{file}"), format!("{value:#018x}\n"));
            }
        }
    }

    /// Adds a PCI card whose interrupt is masked and whose command register enables nothing.
    fn with_card(driver: Option<&str>, has_memory: bool) -> Self {
        let tree = Self::new();
        tree.write(&format!("{CARD}/config"), [0x34, 0x12, 0x50, 0x53, 0x40, 0x05]);
        tree.write(&format!("{CARD}/enable"), "0\n");
        tree.write(&format!("{CARD}/resource0"), [0; 4096]);
        tree.link(&format!("{CARD}/subsystem"), "sys/bus/pci");
        if has_memory {
            tree.write(&format!("{CARD}/resource2"), [0; 65536]);
        }
        if let Some(driver) = driver {
            tree.link(&format!("{CARD}/driver"), &format!("sys/bus/pci/drivers/{driver}"));
        }
        if driver == Some("uio_pci_generic") {
            let maps = [[0xfe00_0000, 4096, 0], [0xfd00_0000, 65536, 0]];
            tree.add_uio("uio0", "uio_pci_generic", &maps[..1 + usize::from(has_memory)]);
            tree.link("sys/class/uio/uio0/device", CARD);
        }
        tree
    }

    fn open_with(&self, device: &str, memory_file: Option<PathBuf>) -> Result<Opened, Fault> {
        open_under(&self.mount_points(), &Settings { device: device.parse().unwrap(), memory_file })
    }

    fn reserve(&self, device: &str) -> Result<Reservation, Fault> {
        Reservation::take_under(&self.mount_points(), &device.parse().unwrap(), std::time::Duration::ZERO)
    }

    fn mount_points(&self) -> MountPoints {
        let [sys, dev, proc] = ["sys", "dev", "proc"].map(|name| self.path(name));
        MountPoints { sys, dev, proc }
    }

    fn open(&self, device: &str) -> Opened {
        self.open_with(device, None).unwrap()
    }

    #[track_caller]
    fn assert_open_fails(&self, device: &str, expected: &str) {
        let Fault(text) = self.open_with(device, None).and_then(|opened| opened.claim).err().expect("a fault");
        assert!(text.contains(expected), "{text:?} lacks {expected:?}");
    }

    fn read_command_register(&self) -> Vec<u8> {
        fs::read(self.path(&format!("{CARD}/config"))).unwrap().split_off(4)
    }
}

#[test]
fn a_platform_device_is_found_by_name_number_or_path() {
    let tree = FakeSysfs::new();
    tree.add_uio("uio0", "other", &[]);
    tree.add_uio("uio1", "sprat", &[[0x4000_0000, 0x1000, 0x400], [0x1f00_0000, 0x80_0000, 0]]);
    tree.link("dev/by-udev", "dev/uio1");
    for device in ["uio:sprat", "uio:uio1", &format!("uio:{}", tree.path("dev/by-udev").display())] {
        let opened = tree.open(device);
        let Claim { memory, interrupt, bus_master, .. } = opened.claim.unwrap();
        assert_eq!((opened.registers.offset, opened.registers.len), (0x400, 0xc00));
        assert_eq!(
            (memory.window.offset, memory.window.len, memory.bus_address),
            (get_page_len(), 8 << 20, 0x1f00_0000)
        );
        assert!(bus_master.is_none());
        tree.write("dev/uio1", "");
        interrupt.unwrap().unmask().unwrap();
        assert_eq!(fs::read(tree.path("dev/uio1")).unwrap(), 1u32.to_ne_bytes());
        tree.assert_open_fails(device, "in use by another process");
    }
}

#[test]
fn load_excludes_owner_and_reader() {
    let (card, platform) = (FakeSysfs::with_card(Some("uio_pci_generic"), true), FakeSysfs::new());
    platform.add_uio("uio0", "sprat", &[[0x4000_0000, 0x1000, 0], [0x1f00_0000, 0x80_0000, 0]]);
    for (tree, device) in [(&card, "pci:03:00.0"), (&card, "uio:uio0"), (&platform, "uio:sprat")] {
        for user in [tree.open("uio:uio0"), tree.open("uio:uio0")] {
            assert!(tree.reserve(device).is_err_and(|fault| fault.0.contains("in use")));
            drop(user);
        }
        let _reservation = tree.reserve(device).unwrap();
        assert!(tree.open_with("uio:uio0", None).is_err_and(|fault| fault.0.contains("being loaded")));
        assert!(tree.reserve(device).is_err());
    }
    assert!(["uio:absent", "pci:04:00.0", "sim:/nonexistent"].iter().all(|device| card.reserve(device).is_ok()));
}

#[test]
fn invalid_uio_device_error_names_cause() {
    let tree = FakeSysfs::new();
    tree.assert_open_fails("uio:sprat", "uio:sprat: there is no UIO device");
    tree.add_uio("uio0", "twin", &[[0x4000_0000, 0x1000, 0]]);
    tree.add_uio("uio1", "twin", &[]);
    tree.write("dev/plain", "");
    tree.assert_open_fails("uio:sprat", "there are uio0 (twin), uio1 (twin)");
    tree.assert_open_fails("uio:twin", "several");
    tree.assert_open_fails("uio:uio0", "no map for packet memory");
    tree.assert_open_fails("uio:uio1", "no map for registers");
    tree.assert_open_fails(&format!("uio:{}", tree.path("dev/plain").display()), "is no UIO device");
    tree.write("sys/class/uio/uio0/maps/map0/size", "big");
    tree.assert_open_fails("uio:uio0", "no number");
}

#[test]
fn a_card_under_uio_has_its_memory_at_bus_address_zero_and_unmasks_in_config_space() {
    let tree = FakeSysfs::with_card(Some("uio_pci_generic"), true);
    let Claim { memory, interrupt, bus_master, .. } = tree.open("uio:uio0").claim.unwrap();
    assert_eq!((memory.window.offset, memory.window.len, memory.bus_address), (get_page_len(), 65536, 0));
    assert!(bus_master.is_none() && tree.read_command_register() == [0x42, 0x05]);
    interrupt.unwrap().unmask().unwrap();
    assert_eq!(tree.read_command_register(), [0x42, 0x01]);
}

#[test]
fn reader_gets_registers_without_opening_uio_node() {
    let tree = FakeSysfs::with_card(Some("uio_pci_generic"), true);
    let _owner = tree.open("uio:uio0");
    fs::remove_file(tree.path("dev/uio0")).unwrap();
    for device in ["uio:uio0", "pci:03:00.0"] {
        assert_eq!(tree.open(device).registers.len, 4096);
        tree.assert_open_fails(device, "in use by another process");
    }
}

#[test]
fn a_card_with_no_driver_is_enabled_and_mapped_through_sysfs() {
    let tree = FakeSysfs::with_card(None, true);
    let Claim { memory, interrupt, .. } = tree.open("pci:0000:03:00.0").claim.unwrap();
    assert_eq!((memory.window.len, memory.bus_address, memory.location), (65536, 0, MemoryLocation::Card));
    assert!(interrupt.is_none() && tree.read_command_register() == [0x42, 0x05]);
    assert_eq!(read_text(&tree.path(&format!("{CARD}/enable"))).unwrap(), "1");
    pci_function::PciFunction::at(tree.path(CARD)).config().unwrap().enable_bus_mastering().unwrap();
    assert_eq!(tree.read_command_register(), [0x46, 0x05]);
}

#[test]
fn dma_requires_memory_that_outlives_process() {
    for device in ["uio:uio0", "pci:03:00.0"] {
        let tree = FakeSysfs::with_card(Some("uio_pci_generic"), false);
        tree.assert_open_fails(device, "name a memory_file");
        let claim = tree.open_with(device, Some(tree.path("packets"))).unwrap().claim;
        assert!(claim.is_err_and(|Fault(text)| text.contains("not on hugetlbfs")) && !tree.path("packets").exists());
        tree.write(&format!("{CARD}/iommu_group/type"), "DMA-FQ\n");
        tree.assert_open_fails(device, "an IOMMU would block");
    }
}

#[test]
fn unused_memory_file_is_rejected() {
    let tree = FakeSysfs::with_card(None, true);
    let opened = tree.open_with("pci:03:00.0", Some(tree.path("packets")));
    assert!(opened.is_err_and(|Fault(text)| text.contains("remove the memory_file")));
}

#[test]
fn invalid_pci_device_is_rejected_unchanged() {
    let tree = FakeSysfs::with_card(Some("nvme"), true);
    tree.assert_open_fails("pci:04:00.0", "no such PCI device");
    tree.assert_open_fails("pci:03:00.0", "belongs to the driver nvme");
    assert_eq!(tree.read_command_register(), [0x40, 0x05]);

    let tree = FakeSysfs::with_card(Some("vfio-pci"), true);
    tree.assert_open_fails("pci:03:00.0", "no IOMMU group");
    tree.link(&format!("{CARD}/iommu_group"), "sys/kernel/iommu_groups/7");
    tree.write("dev/vfio/vfio", "");
    tree.assert_open_fails("pci:03:00.0", "dev/vfio/7");
}

#[test]
fn simulator_exit_is_detected_with_long_socket_path() {
    let (tree, directory) = (FakeSysfs::new(), "long".repeat(40));
    let listener = std::os::unix::net::UnixListener::bind(tree.path("board/interrupt")).unwrap();
    tree.write("board/registers", [0; 4096]);
    tree.write("board/memory", [0; 4096]);
    fs::rename(tree.path("board"), tree.path(&directory)).unwrap();
    let device = format!("sim:{}", tree.path(&directory).display());
    assert!(tree.open(&device).claim.is_ok());
    drop(listener);
    tree.assert_open_fails(&device, "start `sprat-sim");
}
