//! TLS and HTTP/2 towards the services, and connections to Postgres under the database's own settings.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use bellpush_tests::sandbox::Request;
use bellpush_tests::web::JWT_SECRET;
use nix::sys::signal::Signal;

use crate::doorbell::{start_pgbouncer, until_asleep};
use crate::prelude::*;

const FIRST_TRY: &str = "SELECT status, attempts, count(*) FROM bp_delivery WHERE channel = 'push' GROUP BY 1, 2";

fn distinct<T: Eq + std::hash::Hash>(requests: &[Request], key: impl Fn(&Request) -> T) -> usize {
    requests.iter().map(key).collect::<HashSet<_>>().len()
}

#[test]
fn more_sends_than_a_connection_has_streams_open_more_connections() {
    let world = World::default();
    world.set("providers.fcm.concurrency", 250);
    world.register(1, world.sandbox.fcm.android()).always(Reply::Stall);
    notify_times(&world.db, "1", 300);
    let _sender = world.sender();

    world.sandbox.fcm.wait_for(250, Fate::Stalled);
    assert_eq!(distinct(&world.sandbox.fcm.requests(), |request| request.connection), 3);
    world.sandbox.fcm.recover();
    world.db.until(FIRST_TRY, "sent|1|300");
}

#[test]
fn a_low_stream_limit_is_obeyed_and_a_refused_stream_is_sent_again_at_once() {
    let world = World::default();
    world.sandbox.apns.limit_streams(1);
    world.register(1, world.sandbox.apns.iphone()).script([Reply::RefuseStream]);
    notify_times(&world.db, "1", 100);
    world.drain();
    assert_eq!(world.db.run(FIRST_TRY), "sent|1|100");
}

#[test]
fn a_request_that_waits_for_a_stream_does_not_time_out_with_the_one_that_has_it() {
    let world = World::default();
    world.set("providers.apns.timeout", "3s");
    world.sandbox.apns.limit_streams(1);
    let phone = world.register(1, world.sandbox.apns.iphone());
    phone.script([Reply::new(200, ""), Reply::Stall]);
    notify_times(&world.db, "1", 20);

    world.drain();

    assert_eq!(world.db.run(&format!("{FIRST_TRY} ORDER BY 1")), "queued|1|1\nsent|1|19");
    assert_eq!(phone.requests().len(), 20);
}

#[test]
fn requests_that_waited_for_a_connections_first_answer_still_keep_to_the_rate_limit() {
    let world = World::default();
    world.set("providers.apns.rate_limit", 20);
    let phone = world.register(1, world.sandbox.apns.iphone());
    phone.script([Reply::Stall]);
    let _sender = world.sender();

    notify_times(&world.db, "1", 16);
    world.db.until("SELECT count(*) > 10 FROM bp_job WHERE claimed_at IS NOT NULL", "t");
    phone.wait_for(1, Fate::Stalled);
    let (released_at, earlier) = (Instant::now(), phone.requests().len());
    world.sandbox.apns.recover();

    world.db.until(PUSH_COUNTS, "sent|16");
    // A bound from below only, and with room for what was on its way: a slow machine cannot fail it.
    let took = phone.requests()[15].at.saturating_duration_since(released_at);
    assert!(took >= Duration::from_millis(50) * 13_u32.saturating_sub(earlier as u32), "{took:?} after {earlier}");
}

#[test]
fn an_http1_connection_is_not_used_again_once_its_server_may_be_about_to_close_it() {
    let world = World::default();
    world.sandbox.web_push.speak_only_http1();
    let (browser, _sender) = (world.register(1, world.sandbox.web_push.browser()), world.sender());
    notify_times(&world.db, "1", 1);
    world.db.until(PUSH_COUNTS, "sent|1");

    world.db.run("SELECT bp_notify(1, 'Later', send_at => now() + '1.2 s')");

    world.db.until(PUSH_COUNTS, "sent|2");
    assert_eq!(distinct(&browser.requests(), |request| request.connection), 2);
}

#[test]
fn an_acceptance_with_large_headers_is_still_one() {
    let world = World::default();
    let reply = Reply::new(200, "").header("set-cookie", "a".repeat(20_000));
    world.register(1, world.sandbox.apns.iphone()).script([reply]);
    notify_times(&world.db, "1", 1);
    world.drain();
    assert_eq!(world.db.run(FIRST_TRY), "sent|1|1");
}

#[test]
fn the_first_request_on_a_connection_goes_alone() {
    let world = World::default();
    let phone = world.register(1, world.sandbox.apns.iphone());
    phone.script([Reply::Stall]);
    notify_times(&world.db, "1", 10);
    let start = std::time::Instant::now();
    let _sender = world.sender();

    // The others wait out its head start, and no longer.
    phone.wait_for(9, Fate::Accepted);
    assert!((phone.requests()[1].at - start).as_secs() >= 1);
}

#[test]
fn all_sends_share_one_jwt_or_access_token() {
    let world = World::default();
    let sandbox = &world.sandbox;
    let devices =
        [sandbox.web_push.browser(), sandbox.other_web_push.browser(), sandbox.apns.iphone(), sandbox.fcm.android()]
            .map(|device| world.register(1, device));
    notify_times(&world.db, "1", 150);
    world.drain();

    assert_eq!(world.db.run(FIRST_TRY), "sent|1|600");
    for device in &devices {
        assert_eq!(distinct(&device.requests(), |request| request.header("authorization").to_owned()), 1);
    }
    assert_eq!(sandbox.fcm.oauth().requests().len(), 1);
    assert_eq!(
        distinct(&devices[0].requests(), |request| request.body[21..86].to_vec()),
        150,
        "each message has its own key"
    );
}

#[test]
fn goaway_costs_no_attempt() {
    let world = World::default();
    let phone = world.register(1, world.sandbox.apns.iphone());
    phone.script([Reply::Stall]);
    let _sender = world.sender();
    notify_times(&world.db, "1", 1);
    phone.wait_for(1, Fate::Stalled);

    world.sandbox.apns.go_away();
    world.sandbox.apns.recover();
    world.sandbox.apns.ledger.wait_until("the connection to close", |ledger| ledger.closed_connections == 1);
    notify_times(&world.db, "1", 20);

    world.db.until(FIRST_TRY, "sent|1|21");
}

#[test]
fn sends_that_outlive_their_connection_share_the_next_one() {
    let world = World::default();
    let phone = world.register(1, world.sandbox.apns.iphone());
    let _sender = world.sender();
    for closed in 1..=3 {
        notify_times(&world.db, "1", 60);
        world.db.until(FIRST_TRY, &format!("sent|1|{}", 60 * closed));
        world.sandbox.apns.go_away();
        world.sandbox.apns.ledger.wait_until("the connection to close", |ledger| ledger.closed_connections >= closed);
    }

    // Connections are numbered as they are accepted, used or not.
    assert_eq!(phone.requests().iter().map(|request| request.connection).max(), Some(2));
}

#[test]
fn a_ping_finds_an_idle_connection_dead_before_a_push_does() {
    let world = World::default();
    world.set("providers.apns.timeout", "700ms");
    world.set("queue.poll_interval", "100ms");
    let phone = world.register(1, world.sandbox.apns.iphone());
    world.db.run("SELECT bp_define_retry_policy('default', 9, '{0}')");
    let _sender = world.sender();
    notify_times(&world.db, "1", 1);
    world.db.until(PUSHES, "sent|");
    let connection = phone.requests().last().unwrap().connection;

    world.sandbox.apns.freeze_connections();
    world.sandbox.apns.ledger.wait_until("the sender to hang up", |ledger| ledger.closed_connections > connection);

    notify_times(&world.db, "1", 1);
    world.db.until(PUSH_COUNTS, "sent|2");
    assert!(phone.requests().last().unwrap().connection > connection);
}

#[test]
fn a_web_push_host_may_speak_only_http1() {
    let world = World::default();
    world.sandbox.web_push.speak_only_http1();
    let browser = world.register(1, world.sandbox.web_push.browser());
    notify_times(&world.db, "1", 20);
    world.drain();
    assert_eq!((world.db.run(FIRST_TRY), browser.requests()[0].is_http2), ("sent|1|20".into(), false));
}

#[test]
fn an_untrusted_certificate_gets_no_request_and_is_retried() {
    let world = World::default();
    world.unset("providers.apns.ca_file");
    world.register(1, world.sandbox.apns.iphone());
    notify_times(&world.db, "1", 1);
    world.drain();

    assert_eq!((world.db.run(PUSHES), world.sandbox.apns.requests().len()), ("queued|network_error".into(), 0));
    assert_has(&world.db.run("SELECT last_error FROM bp_job"), "certificate");
}

/// Gives each new connection to the database these settings.
pub fn set_defaults(db: &Database, settings: &[&str]) {
    settings.iter().for_each(|setting| drop(db.run(&format!("ALTER DATABASE {} SET {setting}", db.name))));
}

pub const ODD_FORMATS: [&str; 4] =
    ["DateStyle = 'SQL, DMY'", "IntervalStyle = sql_standard", "TimeZone = 'Pacific/Chatham'", "search_path = ''"];
const OUR_CONNECTIONS: &str = "FROM pg_stat_activity WHERE datname = current_database() AND usename LIKE 'user%'";

#[test]
fn every_command_works_at_read_committed_whatever_the_databases_defaults_and_also_through_a_pooler() {
    for route in ["direct", "pgbouncer"] {
        let world = World::default();
        let (db, phone) = (&world.db, world.register(1, world.sandbox.apns.iphone()));
        db.run(
            "CREATE TABLE levels (level text);
             CREATE FUNCTION note_level() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
                 INSERT INTO public.levels VALUES (current_setting('transaction_isolation'));
                 RETURN NULL;
             END $$;
             CREATE TRIGGER note AFTER INSERT OR UPDATE ON bellpush_private.bp_job EXECUTE FUNCTION note_level();
             CREATE TRIGGER note AFTER UPDATE ON bellpush_private.bp_delivery EXECUTE FUNCTION note_level();
             CREATE TRIGGER note AFTER DELETE ON bellpush_private.bp_device EXECUTE FUNCTION note_level()",
        );
        set_defaults(db, &ODD_FORMATS);
        set_defaults(db, &["default_transaction_isolation = serializable", "lock_timeout = '10ms'"]);
        set_defaults(db, &["statement_timeout = '5s'", "idle_in_transaction_session_timeout = '500ms'"]);
        let direct = db.url_for("bellpush_sender, bellpush_app, bellpush_admin");
        let pooler = (route == "pgbouncer").then(|| start_pgbouncer(&world, &direct));
        let url = pooler.as_ref().map_or(&direct, |(_, pooled)| pooled);
        world.set("database_url", &**url);
        world.set("listen_url", &*direct);
        world.set("gateway.jwt_secret", &**JWT_SECRET);
        let assert_read_committed = |command: &str| {
            let levels = db.run("WITH noted AS (DELETE FROM levels RETURNING level) SELECT DISTINCT level FROM noted");
            assert_eq!(levels, "read committed", "{command}, {route}");
        };
        let serve = |name: &str| {
            world.set(&format!("{name}.listen"), "127.0.0.1:0");
            Server::of(world.start(&[name]))
        };

        assert_eq!(world.bellpush(&["send", "1", "Hi"]).success().json()["status"], "sent");
        assert_read_committed("send");

        let studio = serve("studio");
        crate::studio::sign_in(&studio, "").act("test", "1");
        assert_read_committed("studio");

        notify_times(db, "1", 100);
        let sender = world.sender();
        db.until(PUSH_COUNTS, "sent|102");
        sender.terminate().success();
        assert_eq!(phone.requests().len(), 102);
        assert_read_committed("run");

        let gateway = serve("gateway");
        assert_eq!(gateway.ask(1, "DELETE /v1/devices/1", Value::Null)["removed"], true);
        assert_read_committed("gateway");
        let inbox = gateway.ask(1, "GET /v1/inbox", Value::Null);
        assert!(inbox["items"][0]["createdAt"].as_str().unwrap().ends_with("+00:00"), "{inbox}");

        // The pooler hands the same connections to the app, which must find them as they were.
        let mut app = postgres::Client::connect(url, postgres::NoTls).unwrap();
        let settings = "SELECT current_setting('transaction_isolation') || ' ' || current_setting('lock_timeout')";
        assert_eq!(app.query_typed(settings, &[]).unwrap()[0].get::<_, &str>(0), "serializable 10ms");
    }
}

#[test]
fn a_sender_whose_idle_connections_are_closed_misses_no_commit_and_logs_nothing() {
    let world = World::default();
    world.set("queue.poll_interval", "1m");
    let (db, phone) = (&world.db, world.register(1, world.sandbox.apns.iphone()));
    set_defaults(db, &["idle_session_timeout = '1s'"]);
    let only_the_listener_is_left = || db.until(&format!("SELECT count(*) {OUR_CONNECTIONS}"), "1");
    let sender = world.sender();
    until_asleep(&world);

    // It hears of the commit before it learns that its other connections are closed.
    sender.freeze();
    notify_times(db, "1", 1);
    only_the_listener_is_left();
    sender.signal(Signal::SIGCONT);
    phone.wait_for(1, Fate::Accepted);

    only_the_listener_is_left();
    notify_times(db, "1", 1);
    db.until(PUSH_COUNTS, "sent|2");
    let log = sender.terminate().success().stderr;
    assert!(!log.contains("WARN") && log.matches("listening for commits").count() == 1, "{log}");
}

#[test]
fn a_request_that_meets_a_connection_which_was_closed_as_idle_is_answered() {
    let world = World::default();
    set_defaults(&world.db, &["idle_session_timeout = '1s'"]);
    let (gateway, authorization) = (world.gateway(), format!("authorization: Bearer {}", token(1)));
    let all_are_closed = || world.db.until(&format!("SELECT count(*) {OUR_CONNECTIONS}"), "0");
    let mut client = gateway.connect();

    all_are_closed();
    client.send("GET /v1/inbox", &[&authorization], "");
    assert_eq!(client.status(), 200);

    // The request is there before the news that the connection is closed.
    gateway.process.freeze();
    client.send("GET /v1/inbox", &[&authorization], "");
    all_are_closed();
    gateway.process.signal(Signal::SIGCONT);
    assert_eq!(client.status(), 200);
}
