//! Pages of samples as CSV, for the command line and for HTTP.

use std::io::{self, Read, Seek, Write};

use postroad_core::history::{Sample, Value};
use postroad_formats::{CsvWriter, TimeStyle, WideCsv};
use postroad_protocol::{Exported, HistoryQuery};

/// The bit of a quality that OPC UA sets for bad.
const BAD: u32 = 1 << 31;
/// About how much of a wide table is made at a time.
const PIECE_BYTES: usize = 64 * 1024;

/// Which points are printed with their source. A point keeps its name to the end of the output.
#[derive(Default)]
struct Naming {
    /// The source that was the only one when its first sample was printed.
    plain: Option<String>,
    /// The first other source that came after that.
    latecomer: Option<String>,
    name: String,
}

impl Naming {
    fn name<'n>(&'n mut self, source: &str, point: &'n str, has_several_sources: bool) -> &'n str {
        if self.plain.is_none() && !has_several_sources {
            self.plain = Some(source.to_owned());
        }
        match &self.plain {
            Some(plain) if plain == source => return point,
            Some(_) => _ = self.latecomer.get_or_insert_with(|| source.to_owned()),
            None => {}
        }
        self.name.clear();
        self.name.extend([source, "/", point]);
        &self.name
    }
}

enum Shape<S: Write> {
    Long(CsvWriter<Vec<u8>>),
    /// With the source and the name of the last point.
    Wide(WideCsv<S>, Option<(String, String)>),
}

/// Turns the pages of one export into CSV, a piece at a time.
pub struct SampleCsv<S: Write> {
    shape: Shape<S>,
    /// How many samples in turn are of one point and time: one for each aggregate.
    width: usize,
    naming: Naming,
}

impl<S: Read + Write + Seek> SampleCsv<S> {
    /// With a `spool` for its cells to wait in, the CSV is wide.
    pub fn new(query: &HistoryQuery, style: TimeStyle, spool: Option<S>) -> Self {
        let names: Vec<_> = query.aggregates.iter().map(|aggregate| aggregate.as_str()).collect();
        let shape = match (spool, &names[..]) {
            (Some(spool), [] | [_]) => {
                Shape::Wide(WideCsv::new(spool, vec![String::new()], style), Default::default())
            }
            (Some(spool), names) => {
                let suffixes = names.iter().map(|name| format!(" {name}")).collect();
                Shape::Wide(WideCsv::new(spool, suffixes, style), Default::default())
            }
            (None, _) if query.undated => Shape::Long(CsvWriter::undated(Vec::new())),
            (None, [] | [_]) => Shape::Long(CsvWriter::new(Vec::new()).in_style(style)),
            (None, names) => {
                Shape::Long(CsvWriter::with_columns(Vec::new(), names).in_style(style))
            }
        };
        Self { shape, width: names.len().max(1), naming: Naming::default() }
    }

    /// Takes a page, and returns the text that is ready. Wide CSV has none until the end.
    pub fn add<'p>(
        &mut self,
        mut samples: impl Iterator<Item = Exported<'p>>,
        has_several_sources: bool,
    ) -> io::Result<Vec<u8>> {
        let mut more = Vec::new();
        while let Some(Exported { source, boot, sample, .. }) = samples.next() {
            more.clear();
            more.extend(samples.by_ref().take(self.width - 1).map(|next| next.sample));
            let point = self.naming.name(source, sample.point, has_several_sources);
            match (&mut self.shape, boot) {
                (Shape::Long(writer), Some(boot)) => {
                    writer.write_undated(&Sample { point, ..sample }, boot)?
                }
                (Shape::Long(writer), None) => {
                    // An aggregate that has no value does not make the others bad.
                    let quality =
                        more.iter().map(|next| next.quality).fold(sample.quality, u32::min);
                    let values: Vec<Value> = more.iter().map(|next| next.value).collect();
                    writer.write_several(&Sample { point, quality, ..sample }, &values)?;
                }
                (Shape::Wide(table, last), _) => {
                    if last
                        .as_ref()
                        .is_none_or(|last| (&*last.0, &*last.1) != (source, sample.point))
                    {
                        *last = Some((source.to_owned(), sample.point.to_owned()));
                        table.add_point(point.to_owned())?;
                    }
                    // There is no column for quality, so a bad value is left out.
                    let all = [&sample].into_iter().chain(&more);
                    table.add_cells(
                        sample.time,
                        all.map(|one| (one.quality & BAD == 0).then_some(one.value)),
                    )?;
                }
            }
        }
        match &mut self.shape {
            Shape::Long(writer) => writer.flush().map(|()| std::mem::take(writer.output())),
            Shape::Wide(..) => Ok(Vec::new()),
        }
    }

    /// After the last page: the next piece of the text, which is empty at the end.
    pub fn rest(&mut self) -> io::Result<Vec<u8>> {
        let mut piece = Vec::new();
        if let Shape::Wide(table, _) = &mut self.shape {
            while piece.len() < PIECE_BYTES && table.write_row(&mut piece)? {}
        }
        Ok(piece)
    }

    /// How much the spool holds.
    pub fn spooled_bytes(&self) -> u64 {
        if let Shape::Wide(table, _) = &self.shape { table.spooled_bytes() } else { 0 }
    }

    /// The source whose points have plain names, and a source that came later, if there are both.
    pub fn mixed_sources(&self) -> Option<(&str, &str)> {
        self.naming.plain.as_deref().zip(self.naming.latecomer.as_deref())
    }
}
