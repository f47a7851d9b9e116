//! The target `mqtt`.

#![cfg_attr(fuzzing, no_main)]

postroad_fuzz::target!(mqtt);
