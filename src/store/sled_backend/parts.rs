//! Rows as sled holds them. It spills large values into files that it never syncs, so those are stored in parts.

use sled::IVec;
use sled::transaction::{ConflictableTransactionError, TransactionalTree};

use crate::store::{Key, Op, StoreError};

const PART_BYTES: usize = 6000;
/// Parts sort after every table.
pub const PARTS: u8 = 0xff;
const WHOLE: u8 = 0;
const IN_PARTS: u8 = 1;

pub fn apply(tree: &TransactionalTree, op: &Op) -> Result<(), ConflictableTransactionError<StoreError>> {
    let updated;
    let (key, value) = match op {
        Op::Put(key, value) => (key, Some(value)),
        Op::Delete(key) => (key, None),
        Op::Update(key, change) => {
            let old = tree.get(key)?.map(|head| join(key, &head, |part| tree.get(part))).transpose();
            updated = old.and_then(|old| change(old.as_deref())).map_err(ConflictableTransactionError::Abort)?;
            (key, updated.as_ref())
        }
    };
    let mut parts = 0;
    let old_head = match value {
        None => tree.remove(key.as_slice())?,
        Some(value) if value.len() <= PART_BYTES => tree.insert(key.as_slice(), [&[WHOLE], &value[..]].concat())?,
        Some(value) => {
            for part in value.chunks(PART_BYTES) {
                tree.insert(part_key(key, parts), part)?;
                parts += 1;
            }
            tree.insert(key.as_slice(), [&[IN_PARTS], &parts.to_be_bytes()[..]].concat())?
        }
    };
    for stale in parts..old_head.and_then(|head| part_count(&head)).unwrap_or(0) {
        tree.remove(part_key(key, stale))?;
    }
    Ok(())
}

fn part_key(key: &[u8], index: u32) -> Key {
    [&[PARTS], key, &index.to_be_bytes()].concat()
}

fn part_count(head: &[u8]) -> Option<u32> {
    head.strip_prefix(&[IN_PARTS]).and_then(|count| count.try_into().ok()).map(u32::from_be_bytes)
}

pub fn join<E: std::fmt::Display>(
    key: &[u8],
    head: &[u8],
    get: impl Fn(Key) -> Result<Option<IVec>, E>,
) -> Result<Vec<u8>, StoreError> {
    let Some(count) = part_count(head) else { return Ok(head.get(1..).unwrap_or_default().to_vec()) };
    let mut value = Vec::new();
    for index in 0..count {
        let part = get(part_key(key, index)).map_err(StoreError::new)?;
        value.extend_from_slice(&part.ok_or_else(|| StoreError::new("part of a row is missing"))?);
    }
    Ok(value)
}
