//! How much memory records take, so that pages and batches can be bounded in bytes as well as in number.

use parking_lot::Mutex;

use super::{Record, Value};

/// The average is over about this many of the latest records.
const SAMPLE: usize = 500;
/// Values are copied about this often on their way to the wire. A record's original form is shared instead.
const COPIES: usize = 4;

impl Record {
    /// Roughly, in bytes.
    pub fn weight(&self) -> usize {
        let texts: usize = self.values.iter().flat_map(Value::items).map(|text| text.len()).sum();
        let original = self.original.as_ref().map_or(0, |json| json.len() / COPIES);
        size_of::<Self>() + size_of_val(&self.values[..]) + texts + original
    }
}

/// The running average of some records' weights.
#[derive(Default)]
pub struct Heft(Mutex<Sample>);

#[derive(Default)]
struct Sample {
    bytes: usize,
    records: usize,
}

impl Heft {
    pub fn note<'a>(&self, records: impl IntoIterator<Item = &'a Record>) {
        let sample = &mut *self.0.lock();
        for record in records.into_iter().filter(|record| !record.values.is_empty()) {
            (sample.bytes, sample.records) = (sample.bytes + record.weight(), sample.records + 1);
        }
        if sample.records > SAMPLE {
            *sample = Sample { bytes: sample.bytes / sample.records * SAMPLE, records: SAMPLE };
        }
    }

    /// None until a record has been noted.
    pub fn average(&self) -> Option<usize> {
        let sample = self.0.lock();
        sample.bytes.checked_div(sample.records)
    }
}

/// How many records of this weight fit in `bytes`, from one up to `most`.
pub fn fitting(weight: usize, bytes: usize, most: usize) -> usize {
    (bytes / weight.max(1)).min(most).max(1)
}
