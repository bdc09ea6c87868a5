//! A background worker that keeps `bellpush run` going for as long as this server takes writes.
//!
//! The sender is a child process, so that nothing it does can crash the server.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pgrx::bgworkers::{BackgroundWorker, BackgroundWorkerBuilder, BgWorkerStartTime, SignalWakeFlags};
use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting};
use pgrx::prelude::*;

static CONFIG: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(None);
static PROGRAM: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(Some(c"bellpush"));

const LOOK_EVERY: Duration = Duration::from_millis(500);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// More than a sender needs, by default, to finish its sends and try to save their results.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

pub fn register() {
    for (name, description, setting) in [
        (c"bellpush.sender_config", c"The config with which this server runs the Bellpush sender.", &CONFIG),
        (c"bellpush.sender_program", c"The path of the bellpush program.", &PROGRAM),
    ] {
        let (context, flags) = (GucContext::Postmaster, GucFlags::SUPERUSER_ONLY);
        GucRegistry::define_string_guc(name, description, c"", setting, context, flags);
    }
    if CONFIG.get().is_none_or(|path| path.is_empty()) {
        log!("bellpush: bellpush.sender_config is not set, so this server runs no sender");
    } else {
        BackgroundWorkerBuilder::new("bellpush supervisor")
            .set_library("bellpush")
            .set_function("bellpush_supervise")
            .enable_shmem_access(None)
            .set_start_time(BgWorkerStartTime::RecoveryFinished)
            .set_restart_time(Some(FIRST_PAUSE))
            .load();
    }
}

#[pg_guard]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn bellpush_supervise(_argument: pg_sys::Datum) {
    BackgroundWorker::attach_signal_handlers(SignalWakeFlags::SIGTERM);
    let mut pause = FIRST_PAUSE;
    while !is_shutting_down() {
        let started = Instant::now();
        let ending = match Sender::start() {
            Ok(mut sender) => {
                log!("bellpush: started the sender as process {}", sender.0.id());
                if !wait_until(|| !matches!(sender.0.try_wait(), Ok(None))) {
                    break;
                }
                match sender.0.wait() {
                    // Somebody has told it to stop, which is how its config is reloaded.
                    Ok(status) if status.success() && started.elapsed() > FIRST_PAUSE => continue,
                    Ok(status) => format!("the sender ended ({status})"),
                    Err(error) => format!("the sender is lost ({error})"),
                }
            }
            Err(error) => format!("cannot start the sender ({error}): check bellpush.sender_program"),
        };
        if started.elapsed() > LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        warning!("bellpush: {ending}; trying again in {} s", pause.as_secs());
        let next_start = Instant::now() + pause;
        if !wait_until(|| Instant::now() >= next_start) {
            break;
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    // A worker that exits with 0 is never started again, and a stray SIGTERM must not have that effect.
    // SAFETY: nothing is left on this stack that needs dropping.
    unsafe { pg_sys::proc_exit(1) }
}

/// False if this worker must stop first.
fn wait_until(mut holds: impl FnMut() -> bool) -> bool {
    while !holds() {
        if !BackgroundWorker::wait_latch(Some(LOOK_EVERY)) || is_shutting_down() {
            return false;
        }
    }
    true
}

/// A smart shutdown tells workers nothing until every client has left, and the sender is a client.
fn is_shutting_down() -> bool {
    std::fs::read_to_string("postmaster.pid").is_ok_and(|text| text.lines().any(|line| line == "stopping"))
}

/// Stopped and reaped when dropped.
struct Sender(Child);

impl Sender {
    fn start() -> io::Result<Self> {
        let [program, config] = [&PROGRAM, &CONFIG].map(|setting| setting.get().unwrap_or_default());
        let mut command = Command::new(OsStr::from_bytes(program.as_bytes()));
        command.args(["run", "--config"]).arg(OsStr::from_bytes(config.as_bytes()));
        // A database_url that names no server means this one.
        let sockets = setting(c"unix_socket_directories");
        let host = sockets.split(',').map(str::trim).find(|directory| !directory.is_empty()).unwrap_or("localhost");
        command.env("PGHOST", host).env("PGPORT", setting(c"port"));
        // In a group of its own it is spared the SIGQUIT of a crash, and can save its results afterwards.
        command.stdin(Stdio::null()).process_group(0);
        #[cfg(target_os = "linux")]
        // SAFETY: prctl is one system call, which is safe between fork and exec.
        unsafe {
            command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?));
        }
        command.spawn().map(Self)
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let (pid, deadline) = (Pid::from_raw(self.0.id().cast_signed()), Instant::now() + STOP_TIMEOUT);
        let mut is_running = || matches!(self.0.try_wait(), Ok(None));
        if is_running() {
            let _ = kill(pid, Signal::SIGTERM);
        }
        while is_running() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
        }
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn setting(name: &std::ffi::CStr) -> String {
    // SAFETY: for a setting that exists Postgres returns a string, which lasts until its next call.
    unsafe { std::ffi::CStr::from_ptr(pg_sys::GetConfigOption(name.as_ptr(), false, false)) }.to_string_lossy().into()
}
