//! Host memory in a hugetlbfs file. Its pages stay with the file when the process dies, so a card that is still writing
//! cannot corrupt memory that the kernel has reused.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use nix::sys::statfs::{HUGETLBFS_MAGIC, statfs};
use nix::unistd::{SysconfVar, sysconf};
use sprat_crypto::device::Fault;

use super::files::{MountPoints, make_io_error, take_lock};
use crate::geometry::Geometry;
use crate::mapping::{Mapping, Window};

/// The fields of an entry of `/proc/PID/pagemap`.
const PRESENT: u64 = 1 << 63;
const FRAME: u64 = (1 << 55) - 1;

pub struct HugePages {
    pub window: Window,
    mapping: Mapping,
    huge_page_len: usize,
}

impl HugePages {
    /// A missing or empty file is extended to one huge page.
    pub fn open(path: &Path) -> Result<Self, Fault> {
        let directory = path.parent().filter(|_| !path.exists()).unwrap_or(path);
        let system = statfs(directory).map_err(|error| make_io_error("find", directory)(error.into()))?;
        if system.filesystem_type() != HUGETLBFS_MAGIC {
            return Err(Fault(format!(
                "the memory_file {} is not on hugetlbfs, so its pages could move; put it in /dev/hugepages",
                path.display()
            )));
        }
        let file = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
        let mut window = Window::whole(file.map_err(make_io_error("open", path))?)?;
        take_lock(&window.file, path.display())?;

        let huge_page_len = system.block_size() as usize;
        if window.len == 0 {
            window.file.set_len(huge_page_len as u64).map_err(make_io_error("grow", path))?;
        }
        window.len = window.len.clamp(1, Geometry::MAX_SIZE).next_multiple_of(huge_page_len);
        let mapping = window.map("the memory_file");
        let mapping = mapping.map_err(|fault| Fault(format!("{fault}; reserve huge pages with vm.nr_hugepages")))?;
        // The kernel allocates a page to the file at the first access.
        for offset in (0..window.len).step_by(huge_page_len) {
            mapping.read_u32(offset);
        }
        Ok(Self { window, mapping, huge_page_len })
    }

    /// Returns the physical address of the first page, and the length of the physically contiguous range that starts
    /// there.
    pub(super) fn locate(&self, mount_points: &MountPoints) -> Result<(u64, usize), Fault> {
        let path = mount_points.proc.join("self/pagemap");
        let pagemap = File::open(&path).map_err(make_io_error("open", &path))?;
        let start = self.mapping.address();
        find_contiguous_range(&pagemap, start..start + self.window.len, self.huge_page_len).ok_or_else(|| {
            Fault(format!("{} hides physical addresses; run with CAP_SYS_ADMIN, or use vfio-pci", path.display()))
        })
    }
}

pub fn get_page_len() -> u64 {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("Linux has a page size") as u64
}

fn find_contiguous_range(pagemap: &File, range: std::ops::Range<usize>, step: usize) -> Option<(u64, usize)> {
    let physical = |address: usize| {
        let mut entry = [0; 8];
        pagemap.read_exact_at(&mut entry, address as u64 / get_page_len() * 8).ok()?;
        let entry = u64::from_ne_bytes(entry);
        // Without privilege, every frame number reads as zero.
        (entry & PRESENT != 0 && entry & FRAME != 0).then(|| (entry & FRAME) * get_page_len())
    };
    let first = physical(range.start)?;
    let is_contiguous = |&offset: &usize| physical(range.start + offset) == Some(first + offset as u64);
    Some((first, (0..range.len()).step_by(step).take_while(is_contiguous).count() * step))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds a page map of three huge pages of two base pages each, preceded by two unrelated base pages.
    fn find_range(entries: [u64; 3]) -> Option<(u64, usize)> {
        let (pagemap, step) = (tempfile::tempfile().unwrap(), 2 * get_page_len() as usize);
        for (index, entry) in (1..).zip(entries) {
            pagemap.write_all_at(&entry.to_ne_bytes(), index * 16).unwrap();
        }
        find_contiguous_range(&pagemap, step..4 * step, step).map(|(first, len)| (first / get_page_len(), len / step))
    }

    #[test]
    fn memory_ends_at_the_first_gap() {
        let flags = PRESENT | 1 << 61 | 1 << 55;
        assert_eq!(find_range([flags | 100, flags | 102, flags | 104]), Some((100, 3)));
        assert_eq!(find_range([flags | 100, flags | 98, flags | 104]), Some((100, 1)));
    }

    #[test]
    fn a_hidden_or_absent_page_has_no_address() {
        assert_eq!((find_range([PRESENT; 3]), find_range([100, 102, 104])), (None, None));
    }
}
