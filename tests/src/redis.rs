//! A real `redis-server`, which saves only when told to.

use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::process::Process;
use crate::sandbox::KEYS;
use crate::{free_port, random_bytes};

pub struct Redis {
    pub server: Process,
    pub password: String,
    /// Without TLS, and with.
    ports: [u16; 2],
    directory: TempDir,
}

impl Default for Redis {
    fn default() -> Self {
        let (directory, password) = (TempDir::new().unwrap(), hex::encode(random_bytes(12)));
        let ports = [free_port(), free_port()];
        let config = format!(
            "bind 127.0.0.1\nport {}\ntls-port {}\ntls-cert-file tls.pem\ntls-key-file tls.pem\ntls-auth-clients no\n\
             requirepass {password}\nsave \"\"\n",
            ports[0], ports[1]
        );
        let identity = [KEYS.certificate.to_pem().unwrap(), KEYS.tls.private_key_to_pem_pkcs8().unwrap()].concat();
        std::fs::write(directory.path().join("tls.pem"), identity).unwrap();
        std::fs::write(directory.path().join("redis.conf"), config).unwrap();
        Self { server: launch(&directory), password, ports, directory }
    }
}

fn launch(directory: &TempDir) -> Process {
    let mut command = Command::new("sh");
    command.args(["-c", "exec redis-server redis.conf >&2"]).current_dir(directory);
    let server = Process::start_with(&mut command, Stdio::null());
    server.wait_for_log("Ready to accept connections");
    server
}

impl Redis {
    pub fn url(&self) -> String {
        format!("redis://default:{}@127.0.0.1:{}", self.password, self.ports[0])
    }

    pub fn tls_url(&self) -> String {
        format!("rediss://default:{}@127.0.0.1:{}", self.password, self.ports[1])
    }

    /// What `redis-cli` prints for a command whose words have no spaces.
    #[track_caller]
    pub fn run(&self, command: &str) -> String {
        let mut cli = Command::new("redis-cli");
        Process::start(cli.args(["-e", "-u", &self.url()]).args(command.split(' ')))
            .wait()
            .success()
            .stdout
            .trim()
            .to_owned()
    }

    /// Waits for a command to give this.
    #[track_caller]
    pub fn until(&self, command: &str, expected: &str) {
        let deadline = std::time::Instant::now() + crate::PATIENCE;
        while self.run(command) != expected {
            assert!(
                std::time::Instant::now() < deadline,
                "{command} should come to {expected}, but stays at {}",
                self.run(command)
            );
        }
    }

    pub fn kill(&mut self) {
        self.server.end(Signal::SIGKILL);
    }

    /// After [`Self::kill`], with what it last saved.
    pub fn start(&mut self) {
        self.server = launch(&self.directory);
    }
}
