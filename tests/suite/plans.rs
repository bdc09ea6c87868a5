//! The hot functions do the same work whatever the tables hold. Work is counted in pages, not timed.

use crate::prelude::*;

/// The pages of our tables and indexes that a statement touches.
fn pages(db: &Session, sql: &str) -> u64 {
    let touched = "SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE relname ~ '^_?bp_'";
    let before = db.number(&format!("BEGIN; {touched}"));
    let after = db.number(&format!("{sql}; {touched}"));
    db.run("COMMIT");
    (after - before) as u64
}

/// So many jobs, each with its own user, device and notification.
fn load(db: &Session, count: usize, priority: &str) {
    db.run(&format!(
        "INSERT INTO bp_device (user_id, provider, host, token, fingerprint, registered_at)
         SELECT 'u' || n, 'custom', '', n, int4send(n), now() FROM generate_series(1, {count}) n;
         SELECT count(bp_notify('u' || n, 'Hi', priority => '{priority}')) FROM generate_series(1, {count}) n"
    ));
}

#[test]
fn plans_cached_on_empty_tables_stay_good_when_they_fill() {
    let db = queue_with(1, 4);
    db.run(&db.run("SELECT format('ALTER TABLE %I SET (autovacuum_enabled = off);', tablename) FROM pg_tables WHERE schemaname = 'public'"));
    define_type(
        &db,
        "limited",
        json!({ "digest": { "window": "1 h", "lookBack": "1 h" }, "throttle": { "limit": 99, "window": "1 h" } }),
    );
    db.run(
        "CREATE FUNCTION hurry() RETURNS void SET enable_seqscan = off AS
            $$ UPDATE bp_job SET run_at = now() WHERE provider IS NULL AND died_at IS NULL $$ LANGUAGE sql",
    );
    db.run("VACUUM ANALYZE");
    let cycle = || {
        let notify = pages(
            &db,
            r#"SELECT bp_notify(1, 'Hi', priority => 'high', idempotency_key => random()::text, cancel_key => 'k')"#,
        );
        let claim = pages(&db, "SELECT set_config('test.claim', bp_claim('custom', 1)::text, false)");
        let results =
            results(&db.json("SHOW test.claim"), &["sent", "rejected", "retry", "not_tried"].map(Value::from));
        let report = pages(&db, &format!("SELECT bp_report({})", lit(json!(results))));
        let register = pages(&db, "SELECT bp_register_device(1, 'custom', 'token-1-1')");
        let reads = pages(
            &db,
            "SELECT bp_unread_count(1), (SELECT count(*) FROM bp_inbox(1, '{\"limit\": 1}')), bp_mark_all(1, 'read')",
        );
        let later =
            "SELECT bp_notify(1, 'Hi', type => 'limited', channels => '{inApp}', send_at => clock_timestamp() + '1 h')";
        let later = pages(&db, later)
            + [(); 2].map(|()| pages(&db, "SELECT bp_tick() FROM (SELECT hurry()) h")).iter().sum::<u64>();
        [
            notify,
            claim,
            report,
            register,
            reads,
            later,
            pages(&db, "SELECT bp_tick()"),
            pages(&db, "SELECT bp_cancel(1, 'k')"),
        ]
    };
    (0..8).for_each(|_| _ = cycle());
    let empty = cycle();

    load(&db.session(), 20_000, "low");

    // Each index is a level or two deeper. To read one whole would be at least 55 pages more.
    let full = cycle();
    assert!(
        empty.iter().zip(full).all(|(empty, full)| full <= empty * 3 + 10),
        "{empty:?} pages when empty, and {full:?} when full"
    );
}

#[test]
fn under_an_old_snapshot_a_claim_with_a_cursor_steps_over_finished_jobs() {
    let db = queue_with(1, 1);
    let snapshot = db.session();
    snapshot.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    load(&db, 10_000, "normal");
    db.run("UPDATE bp_job SET run_at = run_at - interval '1 hour'; DELETE FROM bp_job");
    let cursor = claim(&db)["cursor"].clone();
    let with_cursor = format!("SELECT bp_claim('custom', options => {})", lit(json!({ "cursor": cursor })));

    let (with, without) = (pages(&db, &with_cursor), pages(&db, "SELECT bp_claim('custom')"));
    assert!(with * 5 < without, "{with} pages with the cursor, and {without} without");

    let cursor = lit(json!({ "cursor": claim(&db)["cursor"] }));
    db.run("SELECT bp_notify(1, 'Hi')");
    assert_eq!(db.run(&format!("SELECT jsonb_array_length(bp_claim('custom', options => {cursor}) -> 'jobs')")), "1");
}

#[test]
fn a_skipped_hosts_backlog_is_moved_aside_once_and_comes_back_in_order() {
    let db = queue_with(2, 1);
    db.run("UPDATE bp_device SET host = CASE user_id WHEN '1' THEN 'slow.example' ELSE 'quick.example' END");
    notify_times(&db, "1", 2000);
    let skipping = r#"bp_claim('custom', 500, options => '{"skipHosts": ["slow.example"]}')"#;
    let moves: Vec<String> =
        (0..5).map(|_| db.run(&format!("SELECT c -> 'jobs', c -> 'more' FROM {skipping} c"))).collect();
    assert_eq!(moves, ["[]|true", "[]|true", "[]|true", "[]|true", "[]|false"]);

    db.run("SELECT bp_notify(2, 'Quick')");
    assert_eq!(db.json(&format!("SELECT {skipping}"))["jobs"][0]["notification"]["title"], "Quick");

    let freed = db.json("SELECT bp_claim('custom', 1)");
    assert_eq!(
        (&freed["jobs"][0]["notification"]["title"], &freed["jobs"][0]["attempt"]),
        (&json!("Number 1"), &json!(1))
    );
}

#[test]
fn a_large_inbox_costs_no_more_than_a_small_one() {
    let db = Database::installed();
    db.run("SELECT bp_notify_many(ARRAY(SELECT generate_series(1, 5000)), 'Hi', channels => '{inApp}')");
    db.run(
        "SELECT bp_notify_many(ARRAY(SELECT generate_series(1, 10000)), 'Hi', type => 'moved', channels => '{inApp}')",
    );
    db.run("UPDATE _bp_inbox_item SET user_id = 'heavy' WHERE type = 'moved'");
    notify_times(&db, "light", 20);
    assert_eq!(db.run("SELECT bp_unread_count('heavy')"), "10000");
    tick(&db);
    db.run("VACUUM ANALYZE");

    for call in [
        "bp_unread_count('USER')",
        "count(*) FROM bp_inbox('USER')",
        "bp_notify('USER', 'Hi')",
        "bp_mark_all('USER', 'unread')",
    ] {
        let [light, heavy] = ["light", "heavy", "light", "heavy"]
            .map(|user| pages(&db, &format!("SELECT {}", call.replace("USER", user))))[2..]
        else {
            unreachable!()
        };
        assert!(heavy <= light + 15, "{call}: {heavy} pages against {light}");
    }
}
