//! All that depends on the board: here Arm's MPS2 AN386, as QEMU emulates it.
//!
//! The board has no NOR flash and no random number generator, so semihosting stands in for both: the flash
//! is the host's file `flash.bin`. To port the appliance, replace this file and `memory.x`.

use core::cell::{Cell, RefCell};
use core::convert::Infallible;
use core::ffi::CStr;

use cortex_m::peripheral::syst::SystClkSource;
use cortex_m_rt::exception;
use cortex_m_semihosting::{debug, nr, syscall};
use critical_section::{Mutex, with};
use defmt_semihosting as _;
use embedded_storage::nor_flash::{ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash};
use heapless::Deque;

const CLOCK_HZ: u32 = 25_000_000;
const UART_DATA: *mut u32 = 0x4000_4000 as _;
const UART_STATE: *mut u32 = 0x4000_4004 as _;
const UART_CONTROL: *mut u32 = 0x4000_4008 as _;
const UART_CLEAR_INTERRUPT: *mut u32 = 0x4000_400C as _;
const UART_BAUD_DIVIDER: *mut u32 = 0x4000_4010 as _;

static MILLISECONDS: Mutex<Cell<u64>> = Mutex::new(Cell::new(0));
/// More than the line's window, so nothing overruns while the node is erasing flash.
static RECEIVED: Mutex<RefCell<Deque<u8, 400>>> = Mutex::new(RefCell::new(Deque::new()));

/// Starts the clock and the UART.
pub fn init() -> (Flash, Uart) {
    let mut core = defmt::unwrap!(cortex_m::Peripherals::take());
    core.SYST.set_clock_source(SystClkSource::Core);
    core.SYST.set_reload(CLOCK_HZ / 1000 - 1);
    core.SYST.enable_interrupt();
    core.SYST.enable_counter();
    // SAFETY: these are UART0's registers, and interrupt 0 is its receiver's.
    unsafe {
        UART_BAUD_DIVIDER.write_volatile(CLOCK_HZ / 115_200);
        UART_CONTROL.write_volatile(0b1011);
        core.NVIC.iser[0].write(1);
    }
    let file = open(c"flash.bin", nr::open::RW_BINARY)
        .or_else(|| open(c"flash.bin", nr::open::RW_TRUNC_BINARY));
    (Flash(defmt::unwrap!(file)), Uart)
}

/// Milliseconds since the start.
pub fn milliseconds() -> u64 {
    with(|section| MILLISECONDS.borrow(section).get())
}

/// 64 random bits. A real board reads its hardware generator.
pub fn random() -> u64 {
    let mut bytes = [0; 8];
    read_file(c"/dev/urandom", &mut bytes);
    u64::from_le_bytes(bytes)
}

/// What the factory wrote: the device's private key, and its gateway's public key. A real board
/// keeps them in memory that is locked against reading from outside. Here it is `keys.bin`.
pub fn keys() -> [[u8; 32]; 2] {
    let mut keys = [[0; 32]; 2];
    read_file(c"keys.bin", keys.as_flattened_mut());
    keys
}

/// The pressure in kPa. This board has no sensor, so it is a sawtooth.
pub fn measure() -> u32 {
    38_000 + milliseconds() as u32 / 100 % 500
}

/// Connects or disconnects the modem. This board's UART is always connected.
pub fn power_modem(_on: bool) {}

/// Gives up. A real board resets, and mounts its store again.
pub fn reset() -> ! {
    loop {
        debug::exit(debug::EXIT_FAILURE);
    }
}

#[exception]
fn SysTick() {
    with(|section| MILLISECONDS.borrow(section).update(|now| now + 1));
    crate::interrupt::wake_tasks();
}

/// The vector table, as far as the only interrupt in use. A chip's own crate would provide it.
#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [extern "C" fn(); 1] = [uart_received];

extern "C" fn uart_received() {
    // SAFETY: these are UART0's registers, and nothing else reads its data.
    unsafe {
        UART_CLEAR_INTERRUPT.write_volatile(0b10);
        while UART_STATE.read_volatile() & 0b10 != 0 {
            let byte = UART_DATA.read_volatile() as u8;
            let _ = with(|section| RECEIVED.borrow_ref_mut(section).push_back(byte));
        }
    }
    crate::interrupt::wake_tasks();
}

/// The serial port to the gateway.
pub struct Uart;

impl embedded_io::ErrorType for Uart {
    type Error = Infallible;
}

impl embedded_io::ReadReady for Uart {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(with(|section| !RECEIVED.borrow_ref(section).is_empty()))
    }
}

impl embedded_io::Read for Uart {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        while !buffer.is_empty() && !embedded_io::ReadReady::read_ready(self)? {}
        let received =
            core::iter::from_fn(|| with(|section| RECEIVED.borrow_ref_mut(section).pop_front()));
        Ok(buffer.iter_mut().zip(received).map(|(slot, byte)| *slot = byte).count())
    }
}

impl embedded_io::WriteReady for Uart {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        // SAFETY: this is UART0's register, and reading it changes nothing.
        Ok(unsafe { UART_STATE.read_volatile() } & 1 == 0)
    }
}

impl embedded_io::Write for Uart {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        let mut written = 0;
        while written < bytes.len() {
            if embedded_io::WriteReady::write_ready(self)? {
                // SAFETY: this is UART0's register, and its transmitter has room.
                unsafe { UART_DATA.write_volatile(bytes[written].into()) };
                written += 1;
            } else if written > 0 {
                break;
            }
        }
        Ok(written)
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

fn open(name: &CStr, mode: usize) -> Option<usize> {
    // SAFETY: the host only reads `name`.
    let file = unsafe { syscall!(OPEN, name.as_ptr(), mode, name.count_bytes()) };
    if file == usize::MAX { None } else { Some(file) }
}

/// Fills `buffer` from the start of one of the host's files.
fn read_file(name: &CStr, buffer: &mut [u8]) {
    let file = defmt::unwrap!(open(name, nr::open::R_BINARY));
    // SAFETY: the host writes at most `buffer.len()` bytes into `buffer`.
    let failed =
        unsafe { syscall!(READ, file, buffer.as_mut_ptr(), buffer.len()) | syscall!(CLOSE, file) };
    defmt::assert!(failed == 0);
}

/// A piece of erased flash.
static ERASED: [u8; 64] = [0xFF; 64];

/// 1 MiB of NOR flash, with 4 KiB blocks and 4-byte writes.
pub struct Flash(usize);

impl ErrorType for Flash {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Flash {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, buffer: &mut [u8]) -> Result<(), NorFlashErrorKind> {
        // What lies past the end of the file reads as erased.
        for chunk in buffer.chunks_mut(ERASED.len()) {
            chunk.copy_from_slice(&ERASED[..chunk.len()]);
        }
        // SAFETY: the host writes at most `buffer.len()` bytes into `buffer`.
        unsafe {
            syscall!(SEEK, self.0, offset);
            syscall!(READ, self.0, buffer.as_mut_ptr(), buffer.len());
        }
        Ok(())
    }

    fn capacity(&self) -> usize {
        1 << 20
    }
}

impl NorFlash for Flash {
    const WRITE_SIZE: usize = 4;
    const ERASE_SIZE: usize = 4096;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), NorFlashErrorKind> {
        (from..to).step_by(ERASED.len()).try_for_each(|offset| self.write(offset, &ERASED))
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), NorFlashErrorKind> {
        // SAFETY: the host only reads `bytes`.
        let failed = unsafe {
            syscall!(SEEK, self.0, offset) | syscall!(WRITE, self.0, bytes.as_ptr(), bytes.len())
        };
        if failed == 0 { Ok(()) } else { Err(NorFlashErrorKind::Other) }
    }
}
