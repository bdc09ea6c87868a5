//! What only the extension has, above all the background worker that runs the sender.

use bellpush_tests::cluster::Cluster;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::prelude::*;

const STARTED: &str = "bellpush: started the sender as process ";

/// A server that will run the sender when it is next started, with a config that names no host.
fn supervising() -> (Cluster, World, Device) {
    let mut cluster = Cluster::started();
    let db = cluster.install();
    let url = db.url_for("bellpush_sender");
    let world = World::around(db, &url.replace(&format!("127.0.0.1:{}", cluster.port), ""));
    let phone = world.register(1, world.sandbox.apns.iphone());
    cluster.stop(Signal::SIGINT);

    for file in std::fs::read_dir(world.directory.path()).unwrap().map(Result::unwrap) {
        cluster.write(file.file_name().to_str().unwrap(), std::fs::read(file.path()).unwrap());
    }
    let program = cluster.write("bellpush", std::fs::read(binary()).unwrap());
    cluster.configure(&format!(
        "shared_preload_libraries = 'bellpush'\nbellpush.sender_config = '{}/bellpush.toml'\nbellpush.sender_program = '{}'",
        cluster.path().display(),
        program.display()
    ));
    (cluster, world, phone)
}

/// The `count`th sender of this run of the server.
fn sender(cluster: &Cluster, count: usize) -> Pid {
    Pid::from_raw(cluster.server().logged_after(STARTED, count).parse().unwrap())
}

fn delivers(cluster: &Cluster, phone: &Device) {
    let sent = phone.requests().len() + 1;
    let session = cluster.session();
    session.run("SELECT bp_notify(1, 'Hi')");
    session.until(PUSH_COUNTS, &format!("sent|{sent}"));
}

/// A field of `/proc/PID/stat`, counted from the state.
fn stat(process: Pid, field: usize) -> Option<String> {
    let text = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    text.rsplit_once(") ")?.1.split(' ').nth(field).map(str::to_owned)
}

fn parent(process: Pid) -> Pid {
    Pid::from_raw(stat(process, 1).unwrap().parse().unwrap())
}

#[test]
fn the_sender_starts_with_the_server_and_comes_back_when_it_or_its_supervisor_is_killed() {
    let (mut cluster, _world, phone) = supervising();
    cluster.start();
    delivers(&cluster, &phone);

    kill(sender(&cluster, 1), Signal::SIGKILL).unwrap();
    cluster.server().wait_for_log("the sender ended (signal: 9");
    delivers(&cluster, &phone);
    assert_eq!(stat(sender(&cluster, 1), 0), None, "it is reaped");

    kill(parent(sender(&cluster, 2)), Signal::SIGTERM).unwrap();
    let third = sender(&cluster, 3);
    assert_eq!(stat(sender(&cluster, 2), 0), None);

    // Postgres takes this for a crash, and restarts.
    kill(parent(third), Signal::SIGKILL).unwrap();
    sender(&cluster, 4);
    cluster.server().logged_after("ready to accept", 2);
    delivers(&cluster, &phone);

    // How the manual says to reload its config.
    kill(sender(&cluster, 4), Signal::SIGTERM).unwrap();
    sender(&cluster, 5);
    delivers(&cluster, &phone);
    // Each sender has the server's log open, so this returns only once all five have ended.
    cluster.stop(Signal::SIGINT);
}

#[test]
fn no_way_of_stopping_the_server_hangs_or_leaves_the_sender_behind() {
    let (mut cluster, _world, phone) = supervising();
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGKILL] {
        cluster.start();
        delivers(&cluster, &phone);

        // This returns only once the sender, which has the server's log open, has ended.
        let log = cluster.stop(signal);

        assert_has(&log, "INFO stopping");
        assert_eq!(log.matches(STARTED).count(), 1, "{signal}: {log}");
    }
}

#[test]
fn a_standby_runs_no_sender_until_it_is_promoted() {
    let (mut primary, _world, phone) = supervising();
    primary.start();
    let mut standby = primary.standby();
    standby.start();
    delivers(&primary, &phone);
    standby.session().until(PUSH_COUNTS, "sent|1");
    primary.stop(Signal::SIGINT);
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", standby.server().pid())).unwrap();
    let titles: String = children
        .split_whitespace()
        .filter_map(|pid| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).ok())
        .collect();
    assert!(titles.contains("checkpointer") && !titles.contains("bellpush supervisor"), "{titles}");
    assert!(!standby.server().log().contains(STARTED));

    standby.promote();

    delivers(&standby, &phone);
    standby.stop(Signal::SIGINT);
}

#[test]
fn a_sender_that_cannot_run_is_explained_in_the_servers_log_and_harms_nothing() {
    let (mut cluster, _world, phone) = supervising();
    let [program, config] = ["bellpush", "bellpush.toml"].map(|name| cluster.path().join(name));
    std::fs::rename(&program, program.with_extension("away")).unwrap();
    std::fs::rename(&config, config.with_extension("later")).unwrap();
    cluster.start();
    cluster.server().wait_for_log("check bellpush.sender_program; trying again in 1 s");

    std::fs::rename(program.with_extension("away"), &program).unwrap();
    cluster.server().wait_for_log("create it with `bellpush init`");
    std::fs::rename(config.with_extension("later"), &config).unwrap();

    delivers(&cluster, &phone);
    cluster.stop(Signal::SIGINT);
}

#[test]
fn neither_form_goes_in_over_the_other() {
    let (extension, plain) = (Database::installed(), Database::empty());
    install(&plain.url(), &[]).wait().success();
    assert_has(plain.error("CREATE EXTENSION bellpush").message(), "already in the schema public, as plain SQL");
    assert_has(&install(&extension.url(), &[]).wait().stderr, "as an extension. Upgrade it with ALTER EXTENSION");
}

#[test]
fn dropping_it_deletes_every_object_and_keeps_the_roles() {
    let db = queue_with(1, 1);
    notify_times(&db, "1", 1);
    db.run("DROP EXTENSION bellpush");
    assert_eq!(catalog(&db), Vec::<String>::new());
    assert_eq!(db.run("SELECT count(*) FROM pg_roles WHERE rolname ~ '^bellpush_(app|sender|monitor|admin)$'"), "4");
}

#[test]
fn a_schema_with_grants_of_its_own_is_left_alone_with_a_warning() {
    let db = Database::empty();
    db.run("CREATE SCHEMA push; GRANT USAGE ON SCHEMA push TO pg_monitor; CREATE EXTENSION bellpush SCHEMA push");
    let fix = db.take_warnings()[0].hint().unwrap().trim_start_matches("Run: ").to_owned();
    assert_eq!(db.run(&format!("{fix} SELECT has_schema_privilege('bellpush_app', 'push', 'USAGE')")), "t");
}
