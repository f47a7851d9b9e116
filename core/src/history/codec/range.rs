//! A binary range coder whose probabilities adapt.
//!
//! Both directions are one trait: a call takes the value to write, and returns it, or else the one
//! that it read. So each model is written once, and the two sides cannot drift apart.

/// Below this the range is widened by a byte.
const RANGE_MIN: u32 = 1 << 24;
/// How many plain bits are coded at once. With more, rounding the range would waste space.
const PLAIN_BITS_MAX: u32 = 12;
/// A bit model follows about this many of the latest bits.
const MEMORY: usize = 48;
/// The share of the way that a probability moves after its nth bit, in 65,536ths.
const RATES: [u16; MEMORY] = {
    let mut rates = [0; MEMORY];
    let mut seen = 0;
    while seen < MEMORY {
        rates[seen] = (65_536 / (seen + 2)) as u16;
        seen += 1;
    }
    rates
};

/// The probability of one decision. It starts as the mean of what has been seen, since messages are
/// short.
#[derive(Clone, Copy)]
#[repr(align(4))]
pub(super) struct BitModel {
    /// The chance of a one, in 65,536ths. It never reaches either end.
    one: u16,
    seen: u16,
}

impl BitModel {
    pub const EVEN: Self = Self::leaning(50, 0);

    /// Odds that are held as firmly as if `seen` bits had shown them.
    pub const fn leaning(percent: u32, seen: u16) -> Self {
        Self { one: (percent * 65_536 / 100) as u16, seen }
    }

    #[inline]
    fn split(self, range: u32) -> u32 {
        ((u64::from(range) * u64::from(self.one)) >> 16) as u32
    }

    #[inline]
    pub fn learn(&mut self, bit: bool) {
        let seen = usize::from(self.seen).min(MEMORY - 1);
        let one = i32::from(self.one);
        let target = if bit { 65_472 } else { 64 };
        self.one = (one + (((target - one) * i32::from(RATES[seen])) >> 16)) as u16;
        self.seen = seen as u16 + 1;
    }
}

pub(super) trait Coder {
    /// Whether it writes. If not, the values that it is given are ignored.
    const WRITES: bool;

    fn bit(&mut self, model: &mut BitModel, bit: bool) -> bool;

    /// At most [`PLAIN_BITS_MAX`] bits, each as likely to be 0 as 1.
    fn few(&mut self, count: u32, value: u32) -> u32;

    /// The lowest `count` bits of `value`, each as likely to be 0 as 1.
    #[inline]
    fn plain(&mut self, mut count: u32, value: u64) -> u64 {
        let mut coded = 0;
        while count > 0 {
            let step = count.min(PLAIN_BITS_MAX);
            count -= step;
            let piece = self.few(step, (value >> count) as u32 & ((1 << step) - 1));
            coded = coded << step | u64::from(piece);
        }
        coded
    }

    /// Codes one of as many symbols as `tree` is long, which is a power of two.
    fn symbol(&mut self, tree: &mut [BitModel], symbol: u32) -> u32 {
        let mut node = 1;
        for shift in (0..tree.len().trailing_zeros()).rev() {
            node = 2 * node + usize::from(self.bit(&mut tree[node], symbol >> shift & 1 != 0));
        }
        (node - tree.len()) as u32
    }
}

/// Counts what does not fit, so that the caller learns how large the whole would be.
pub(super) struct Encoder<'b> {
    out: &'b mut [u8],
    pub length: usize,
    low: u32,
    range: u32,
}

impl<'b> Encoder<'b> {
    pub fn new(out: &'b mut [u8]) -> Self {
        Self { out, length: 0, low: 0, range: u32::MAX }
    }

    #[inline]
    fn narrow(&mut self, skipped: u32, range: u32) {
        let (low, carried) = self.low.overflowing_add(skipped);
        self.low = low;
        self.range = range;
        if carried {
            for byte in self.out.get_mut(..self.length).unwrap_or_default().iter_mut().rev() {
                *byte = byte.wrapping_add(1);
                if *byte != 0 {
                    break;
                }
            }
        }
        while self.range < RANGE_MIN {
            if let Some(byte) = self.out.get_mut(self.length) {
                *byte = (self.low >> 24) as u8;
            }
            self.length += 1;
            self.low <<= 8;
            self.range <<= 8;
        }
    }

    /// Returns the length. One byte is enough to end on, as the decoder reads zeros after it.
    pub fn finish(mut self) -> usize {
        self.narrow(self.low.wrapping_neg() % RANGE_MIN, RANGE_MIN - 1);
        self.length
    }
}

impl Coder for Encoder<'_> {
    const WRITES: bool = true;

    #[inline]
    fn bit(&mut self, model: &mut BitModel, bit: bool) -> bool {
        let split = model.split(self.range);
        let (skipped, range) = if bit { (0, split) } else { (split, self.range - split) };
        self.narrow(skipped, range);
        model.learn(bit);
        bit
    }

    #[inline]
    fn few(&mut self, count: u32, value: u32) -> u32 {
        let range = self.range >> count;
        self.narrow(value * range, range);
        value
    }
}

/// Any bytes decode to something, so what is read must be checked.
pub(super) struct Decoder<'b> {
    bytes: core::slice::Iter<'b, u8>,
    /// How far into the range the bytes point.
    offset: u32,
    range: u32,
}

impl<'b> Decoder<'b> {
    pub fn new(bytes: &'b [u8]) -> Self {
        let mut decoder = Self { bytes: bytes.iter(), offset: 0, range: u32::MAX };
        (0..4).for_each(|_| decoder.take_byte());
        decoder
    }

    pub fn unread(&self) -> &'b [u8] {
        self.bytes.as_slice()
    }

    #[inline]
    fn take_byte(&mut self) {
        self.offset = self.offset << 8 | u32::from(self.bytes.next().copied().unwrap_or(0));
    }

    #[inline]
    fn narrow(&mut self, skipped: u32, range: u32) {
        self.offset -= skipped;
        self.range = range;
        while self.range < RANGE_MIN {
            self.take_byte();
            self.range <<= 8;
        }
    }
}

impl Coder for Decoder<'_> {
    const WRITES: bool = false;

    #[inline]
    fn bit(&mut self, model: &mut BitModel, _: bool) -> bool {
        let split = model.split(self.range);
        let bit = self.offset < split;
        let (skipped, range) = if bit { (0, split) } else { (split, self.range - split) };
        self.narrow(skipped, range);
        model.learn(bit);
        bit
    }

    #[inline]
    fn few(&mut self, count: u32, _: u32) -> u32 {
        let range = self.range >> count;
        let value = (self.offset / range).min((1 << count) - 1);
        self.narrow(value * range, range);
        value
    }
}
