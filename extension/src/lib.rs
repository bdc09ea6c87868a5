//! `CREATE EXTENSION bellpush` installs the engine in `sql/`, which calls no Rust. Preloaded, this
//! library also runs the sender.

mod supervisor;

use pgrx::prelude::*;

pgrx::pg_module_magic!(name, version);

include!(concat!(env!("OUT_DIR"), "/engine.rs"));

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    // SAFETY: Postgres sets this before it loads a library, in the same thread.
    if unsafe { pg_sys::process_shared_preload_libraries_in_progress } {
        supervisor::register();
    }
}
