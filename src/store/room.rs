//! Keeps a full disk from trapping the state. Intake stops while there is still room to finish what is queued,
//! and a ballast file makes room for sled to open after something else has filled the disk.

use std::io;
use std::path::Path;

const BALLAST: &str = ".ballast";
const RESERVE_BYTES: u64 = 64 << 20;
const BALLAST_BYTES: u64 = 8 << 20;

/// Free bytes, and the reserve: on a small disk, a quarter of it.
fn space(folder: &Path) -> io::Result<(u64, u64)> {
    let disk = rustix::fs::statvfs(folder)?;
    Ok((
        disk.f_bavail.saturating_mul(disk.f_frsize),
        RESERVE_BYTES.min(disk.f_blocks.saturating_mul(disk.f_frsize) / 4),
    ))
}

/// Why nothing more should be taken in.
pub fn shortage(folder: &Path) -> Option<String> {
    let (free, reserve) = space(folder).ok()?;
    if free >= reserve {
        lay_ballast(folder, reserve);
    }
    (free < reserve).then(|| {
        format!(
            "the state's disk has {} MiB free, and changes are read again once it has {}",
            free >> 20,
            reserve >> 20
        )
    })
}

fn lay_ballast(folder: &Path, reserve: u64) {
    if let Ok(file) = std::fs::File::create_new(folder.join(BALLAST)) {
        let _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, BALLAST_BYTES.min(reserve / 2));
    }
}

/// After a write has failed.
pub fn drop_ballast(folder: &Path) {
    if space(folder).is_ok_and(|(free, _)| free < BALLAST_BYTES) {
        let _ = std::fs::remove_file(folder.join(BALLAST));
    }
}
