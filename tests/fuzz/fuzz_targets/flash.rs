//! The target `flash`.

#![cfg_attr(fuzzing, no_main)]

postroad_fuzz::target!(flash);
