//! The CPU and memory that Postgres, the workers and the sink use.

use bellpush_tests::process::Process;
use procfs::process::{Process as Entry, Stat, all_processes};

use crate::rig::Rig;

/// Seconds of CPU.
#[derive(Clone, Copy)]
pub struct Cpu {
    pub postgres: f64,
    pub workers: f64,
    /// This whole process, which does little else during a run.
    pub sink: f64,
}

impl Cpu {
    pub fn so_far(rig: &Rig, workers: &[Process]) -> Self {
        let stat = |pid: i32| Entry::new(pid).unwrap().stat().unwrap();
        let own = |stat: Stat| (stat.utime + stat.stime) as f64;
        let postmaster = stat(stat(rig.admin.number("SELECT pg_backend_pid()") as i32).ppid);
        let others = all_processes().unwrap().filter_map(|process| process.ok()?.stat().ok());
        let backends: f64 = others.filter(|stat| stat.ppid == postmaster.pid).map(own).sum();
        let second = procfs::ticks_per_second() as f64;
        Self {
            postgres: (backends + (postmaster.cutime + postmaster.cstime) as f64 + own(postmaster)) / second,
            workers: workers.iter().map(|worker| own(stat(worker.pid().as_raw()))).sum::<f64>() / second,
            sink: own(Entry::myself().unwrap().stat().unwrap()) / second,
        }
    }

    pub fn since(self, before: Self) -> Self {
        Self {
            postgres: self.postgres - before.postgres,
            workers: self.workers - before.workers,
            sink: self.sink - before.sink,
        }
    }
}

/// The most that a process has had resident so far, in MB.
pub fn peak_megabytes(process: &Process) -> f64 {
    Entry::new(process.pid().as_raw()).unwrap().status().unwrap().vmhwm.unwrap() as f64 * 1024.0 / 1e6
}
