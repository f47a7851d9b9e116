//! Short versions of the copy and fill routines that the compiler calls.
//!
//! The library's are unrolled for speed and take 2.4 KiB. If you have that to spare, delete this file.

core::arch::global_asm!(
    r#"
    .section .text.memory_routines, "ax"
    .macro routine name
        .global \name
        .thumb_func
        \name:
    .endm

    routine __aeabi_memcpy8
    routine __aeabi_memcpy4
    0:  cmp r2, #4
        blo 1f
        ldmia r1!, {{r3}}
        stmia r0!, {{r3}}
        subs r2, #4
        b 0b
    routine __aeabi_memcpy
    1:  cbz r2, 2f
        subs r2, #1
        ldrb r3, [r1, r2]
        strb r3, [r0, r2]
        b 1b
    2:  bx lr

    routine __aeabi_memclr8
    routine __aeabi_memclr4
    routine __aeabi_memclr
        movs r2, #0
    routine __aeabi_memset8
    routine __aeabi_memset4
    routine __aeabi_memset
    3:  cbz r1, 4f
        subs r1, #1
        strb r2, [r0, r1]
        b 3b
    4:  bx lr
    "#
);
