//! What Windows does through calls that `std` does not have.
#![allow(unsafe_code)]

use std::io;
use std::os::windows::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::{
    ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1, SE_FILE_OBJECT,
    SetNamedSecurityInfoW,
};
use windows_sys::Win32::Security::{
    DACL_SECURITY_INFORMATION, GetSecurityDescriptorDacl, PROTECTED_DACL_SECURITY_INFORMATION,
};
use windows_sys::Win32::Storage::FileSystem::GetDiskFreeSpaceExW;
use windows_sys::core::{PCWSTR, w};

/// Full access for the owner, the system and administrators, which a folder's contents inherit.
const PRIVATE: PCWSTR = w!("D:P(A;OICI;FA;;;OW)(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)");

fn wide(path: &Path) -> Vec<u16> {
    path.as_os_str().encode_wide().chain([0]).collect()
}

/// Replaces the access list of `path`, and stops it from inheriting any.
pub fn make_private(path: &Path) -> io::Result<()> {
    let path = wide(path);
    let mut descriptor = null_mut();
    let mut list = null_mut();
    let what = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
    // SAFETY: both strings end in a NUL. `list` points into `descriptor`, which is freed last.
    unsafe {
        let parse = ConvertStringSecurityDescriptorToSecurityDescriptorW;
        if parse(PRIVATE, SDDL_REVISION_1, &mut descriptor, null_mut()) == 0 {
            return Err(io::Error::last_os_error());
        }
        let path = path.as_ptr();
        let none = null_mut();
        let result = match GetSecurityDescriptorDacl(descriptor, &mut 0, &mut list, &mut 0) {
            0 => Err(io::Error::last_os_error()),
            _ => {
                match SetNamedSecurityInfoW(path, SE_FILE_OBJECT, what, none, none, list, null()) {
                    0 => Ok(()),
                    code => Err(io::Error::from_raw_os_error(code.cast_signed())),
                }
            }
        };
        LocalFree(descriptor);
        result
    }
}

pub fn disk_space(folder: &Path) -> Option<(u64, u64)> {
    let folder = wide(folder);
    let mut free = 0;
    let mut size = 0;
    // SAFETY: the path ends in a NUL, and the call keeps no pointer.
    let done = unsafe { GetDiskFreeSpaceExW(folder.as_ptr(), &mut free, &mut size, null_mut()) };
    (done != 0).then_some((free, size))
}
