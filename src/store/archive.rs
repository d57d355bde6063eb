//! The backup file: gzipped lines of JSON, whose last holds the count and the SHA-256 of all before it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::folder::FORMAT;
use super::{Key, UserRow};
use crate::record::Millis;

const ARCHIVE_FORMAT: u32 = 1;
/// Above any row: a queued one holds at most one reply's worth of text, in base64.
const LONGEST_LINE: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    TandemBackup {
        format: u32,
        state_format: String,
    },
    Users(Vec<UserRow>),
    Tenant {
        name: String,
        at: Millis,
    },
    /// A key and its value, in base64.
    Row(String, String),
    End {
        lines: u64,
        sha256: String,
    },
}

pub enum Entry {
    Users(Vec<UserRow>),
    /// The rows that follow are its own, as they were at that time.
    Tenant(String, Millis),
    Row(Key, Vec<u8>),
}

/// Nothing is at its path until it is finished.
pub struct ArchiveWriter {
    out: BufWriter<GzEncoder<NamedTempFile>>,
    hash: Sha256,
    lines: u64,
}

impl ArchiveWriter {
    /// The file is readable by its owner only.
    pub fn beside(path: &Path) -> io::Result<Self> {
        let draft = tempfile::Builder::new().prefix(".backup-").tempfile_in(path.with_file_name("."))?;
        let out = BufWriter::with_capacity(1 << 16, GzEncoder::new(draft, Compression::fast()));
        let mut writer = Self { out, hash: Sha256::new(), lines: 0 };
        writer.line(&Line::TandemBackup { format: ARCHIVE_FORMAT, state_format: FORMAT.into() })?;
        Ok(writer)
    }

    pub fn add(&mut self, entry: Entry) -> io::Result<()> {
        self.line(&match entry {
            Entry::Users(users) => Line::Users(users),
            Entry::Tenant(name, at) => Line::Tenant { name, at },
            Entry::Row(key, value) => Line::Row(BASE64_STANDARD.encode(key), BASE64_STANDARD.encode(value)),
        })
    }

    fn line(&mut self, line: &Line) -> io::Result<()> {
        let mut text = serde_json::to_vec(line)?;
        text.push(b'\n');
        self.hash.update(&text);
        self.lines += 1;
        self.out.write_all(&text)
    }

    pub fn finish(mut self, path: &Path) -> io::Result<()> {
        self.line(&Line::End { lines: self.lines, sha256: hex::encode(self.hash.clone().finalize()) })?;
        let draft = self.out.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(path.with_file_name("."))?.sync_all()
    }
}

pub struct ArchiveReader {
    input: BufReader<GzDecoder<BufReader<File>>>,
    hash: Sha256,
    lines: u64,
}

fn damaged(why: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("it is not a whole Tandem backup: {why}"))
}

impl ArchiveReader {
    pub fn open(path: &Path) -> io::Result<Self> {
        let input = BufReader::new(GzDecoder::new(BufReader::new(File::open(path)?)));
        let mut reader = Self { input, hash: Sha256::new(), lines: 0 };
        match reader.line()? {
            Line::TandemBackup { format: ARCHIVE_FORMAT, state_format } if state_format == FORMAT => Ok(reader),
            Line::TandemBackup { .. } => Err(io::Error::other("a later release wrote it; restore it with that one")),
            _ => Err(damaged("it has no header")),
        }
    }

    fn line(&mut self) -> io::Result<Line> {
        let mut text = Vec::new();
        self.input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut text).map_err(damaged)?;
        self.hash.update(&text);
        self.lines += 1;
        serde_json::from_slice(&text).map_err(|_| damaged(format_args!("line {} is cut or damaged", self.lines)))
    }

    /// None at the end, and only if all before it was sound.
    pub fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        let (before, hash, decode) =
            (self.lines, self.hash.clone(), |text| BASE64_STANDARD.decode(text).map_err(damaged));
        Ok(Some(match self.line()? {
            Line::Users(users) => Entry::Users(users),
            // The name becomes a folder's.
            Line::Tenant { name, at } => {
                crate::profile::check_name(&name).map(|()| Entry::Tenant(name, at)).map_err(damaged)?
            }
            Line::Row(key, value) => Entry::Row(decode(key)?, decode(value)?),
            // Reading on to the end makes gzip check its own sum.
            Line::End { lines, sha256 } if lines == before && sha256 == hex::encode(hash.finalize()) => {
                let is_last = self.input.fill_buf().map_err(damaged)?.is_empty()
                    && self.input.get_mut().get_mut().fill_buf()?.is_empty();
                return if is_last { Ok(None) } else { Err(damaged("there is more after its end")) };
            }
            _ => return Err(damaged("its checksum is wrong")),
        }))
    }
}
