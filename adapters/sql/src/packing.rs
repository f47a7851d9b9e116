//! Packing one column of samples, or of integers, with the codec.

use postroad_core::history::{
    BATCH_TEXT_BYTES_MAX, Batch, MESSAGE_BYTES_MAX, Row, SAMPLES_MAX, Sample, Series, Value,
};

use crate::DatabaseError;

/// The name that the codec is given for the one point.
pub(crate) const NAMELESS: &str = "v";

/// The codec's memory, which is taken when it is first needed.
#[derive(Default)]
pub(crate) struct Packer {
    rows: Vec<Row>,
    series: [Series; 1],
    text: Vec<u8>,
    packed: Vec<u8>,
}

fn failed(error: postroad_core::Error) -> DatabaseError {
    DatabaseError::new(format!("the codec fails on a block of samples: {error}"))
}

impl Packer {
    /// An empty batch, and room for its bytes.
    fn lend(&mut self) -> (Batch<'_>, &mut [u8]) {
        if self.rows.is_empty() {
            self.rows = vec![Row::default(); SAMPLES_MAX];
            self.text = vec![0; BATCH_TEXT_BYTES_MAX];
            self.packed = vec![0; MESSAGE_BYTES_MAX];
        }
        (Batch::new(&mut self.rows, &mut self.series, &mut self.text), &mut self.packed)
    }

    /// Packs samples of the point [`NAMELESS`], which must fit in a batch.
    pub fn pack<'s>(
        &mut self,
        mut samples: impl Iterator<Item = Sample<'s>>,
    ) -> Result<Vec<u8>, DatabaseError> {
        let (mut batch, out) = self.lend();
        samples.try_for_each(|sample| batch.push(&sample)).map_err(failed)?;
        let bytes = batch.pack(out).map_err(failed)?.bytes;
        Ok(out[..bytes].to_vec())
    }

    pub fn pack_integers(
        &mut self,
        integers: impl Iterator<Item = i64>,
    ) -> Result<Vec<u8>, DatabaseError> {
        let numbered = (0..).zip(integers);
        self.pack(
            numbered.map(|(index, integer)| Sample::new(NAMELESS, index, Value::Integer(integer))),
        )
    }

    pub fn unpack<T>(
        &mut self,
        packed: &[u8],
        read: impl FnMut(Sample) -> T,
    ) -> Result<Vec<T>, DatabaseError> {
        let (mut batch, _) = self.lend();
        batch.unpack(packed).map_err(failed)?;
        let mut all = Vec::with_capacity(batch.len());
        all.extend(batch.points().flat_map(|(_, samples)| samples).map(read));
        Ok(all)
    }

    pub fn unpack_integers(&mut self, packed: &[u8]) -> Result<Vec<i64>, DatabaseError> {
        self.unpack(
            packed,
            |sample| if let Value::Integer(integer) = sample.value { integer } else { 0 },
        )
    }
}
