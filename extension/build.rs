//! Joins `sql/` into one script, because pgrx does not keep separate files in order.
//!
//! The script can be run again over an older schema: a ledger guards each migration, and all that
//! follows the migrations is `CREATE OR REPLACE`.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let sql = Path::new("../sql");
    println!("cargo::rerun-if-changed={}", sql.display());

    let mut files = scripts_in(sql)?.into_iter().map(|(_, text)| text);
    let mut script = files.next().expect("sql/ starts with the preamble");
    for (name, text) in scripts_in(&sql.join("migrations"))? {
        script += &format!(
            "DO $migration$ BEGIN\n\
             IF EXISTS (SELECT FROM @extschema@._bp_migration WHERE name = '{name}') THEN RETURN; END IF;\n\
             {text}\
             INSERT INTO @extschema@._bp_migration (name) VALUES ('{name}');\n\
             END $migration$;\n"
        );
    }
    script.extend(files);

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let source = format!("pgrx::extension_sql!({script:?}, name = \"engine\");");
    fs::write(out.join("engine.rs"), source)
}

/// The name and text of each `.sql` file in `dir`, in name order.
fn scripts_in(dir: &Path) -> io::Result<Vec<(String, String)>> {
    let mut scripts = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".sql") {
            scripts.push((name.to_owned(), fs::read_to_string(entry.path())?));
        }
    }
    scripts.sort();
    Ok(scripts)
}
