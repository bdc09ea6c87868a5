//! A real mail server: `smtp.py` says how it answers.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use toml::{Table, toml};

use super::KEYS;
use crate::process::Process;

pub struct MailServer {
    process: Process,
    tls: &'static str,
}

impl MailServer {
    /// In a directory that has the sandbox's `ca.pem`.
    pub fn start(directory: &Path, tls: &'static str) -> Self {
        std::fs::write(directory.join("smtp.key"), KEYS.tls.private_key_to_pem_pkcs8().unwrap()).unwrap();
        // Debian's own Python is the one that has Debian's aiosmtpd.
        let mut python = Command::new("/usr/bin/python3");
        python.current_dir(directory).args(["-c", include_str!("smtp.py"), tls, "ca.pem", "smtp.key"]);
        Self { process: Process::start(&mut python), tls }
    }

    pub fn config(&self) -> Table {
        let (port, tls): (u16, _) = (self.process.logged_after("port: ", 1).parse().unwrap(), self.tls);
        toml! {
            host = "127.0.0.1"
            port = port
            tls = tls
            username = "shop"
            password = "sandbox-password"
            from = "Shop <hello@shop.example>"
            ca_file = "ca.pem"
        }
    }

    /// Waits for the `count`th message whose data came in full.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Value {
        self.process.logged_after("mail: ", count).parse().unwrap()
    }
}
