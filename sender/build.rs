//! Embeds the plain SQL form of the engine, for `bellpush install`.

#[path = "../sql/install/join.rs"]
mod join;

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("install.sql"), join::script("plain")?)
}
