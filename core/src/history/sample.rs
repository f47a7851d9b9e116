//! A measurement.

/// The longest name of a point, in bytes.
pub const POINT_BYTES_MAX: usize = 1024;
/// The longest pattern of points, in bytes.
#[doc(hidden)]
pub const PATTERN_BYTES_MAX: usize = 2048;
/// The longest text value, in bytes. It is InfluxDB's limit too.
pub const TEXT_BYTES_MAX: usize = 65_535;

/// What was measured. Two floats are equal when their bits are.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub enum Value<'b> {
    Float(f64),
    Integer(i64),
    Boolean(bool),
    Text(&'b str),
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(one), Self::Float(other)) => one.to_bits() == other.to_bits(),
            (Self::Integer(one), Self::Integer(other)) => one == other,
            (Self::Boolean(one), Self::Boolean(other)) => one == other,
            (Self::Text(one), Self::Text(other)) => one == other,
            _ => false,
        }
    }
}

impl Eq for Value<'_> {}

/// One value of one point at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample<'b> {
    /// The point's name: 1 to [`POINT_BYTES_MAX`] bytes. Letter case counts.
    pub point: &'b str,
    /// Nanoseconds since 1970 UTC.
    pub time: i64,
    /// The value.
    pub value: Value<'b>,
    /// Zero is good. Other codes are the writer's own, and an OPC UA status code fits.
    pub quality: u32,
}

impl<'b> Sample<'b> {
    /// A sample of good quality.
    pub const fn new(point: &'b str, time: i64, value: Value<'b>) -> Self {
        Self { point, time, value, quality: 0 }
    }
}
