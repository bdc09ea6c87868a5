//! Joins `sql/` into one script. The build scripts of the extension and of the sender share this file.
//!
//! The script is both install and upgrade: a ledger guards each migration, and all that follows the
//! migrations is `CREATE OR REPLACE`.

use std::path::Path;
use std::{fs, io};

/// The engine inside the frame `sql/install/FORM.sql`. What concerns the schema is left to fill in.
pub fn script(form: &str) -> io::Result<String> {
    let sql = Path::new("../sql");
    println!("cargo::rerun-if-changed={}", sql.display());

    let mut files = scripts_in(sql)?.into_iter().map(|(_, text)| text);
    let mut engine = files.next().expect("sql/ starts with the preamble");
    for (name, text) in scripts_in(&sql.join("migrations"))? {
        engine += &format!(
            "DO $migration$ BEGIN\n\
             IF EXISTS (SELECT FROM @extschema@._bp_migration WHERE name = '{name}') THEN RETURN; END IF;\n\
             {text}\
             INSERT INTO @extschema@._bp_migration (name) VALUES ('{name}');\n\
             END $migration$;\n"
        );
    }
    engine.extend(files);

    let frame = fs::read_to_string(sql.join(format!("install/{form}.sql")))?;
    Ok(frame.replace("@engine@", &engine).replace("@version@", env!("CARGO_PKG_VERSION")))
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
