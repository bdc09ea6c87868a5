//! `CREATE EXTENSION bellpush`: installs the engine in `sql/`, which calls no Rust.

pgrx::pg_module_magic!(name, version);

include!(concat!(env!("OUT_DIR"), "/engine.rs"));
