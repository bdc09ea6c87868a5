//! The hot functions do the same work whatever the tables hold. Work is counted in pages, not timed.

use crate::prelude::*;

fn pages(db: &Session, sql: &str) -> u64 {
    let plan = &db.json(&format!("EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {sql}"))[0]["Plan"];
    plan["Shared Hit Blocks"].as_u64().unwrap() + plan["Shared Read Blocks"].as_u64().unwrap()
}

/// So many jobs, each with its own user, device and notification.
fn load(db: &Session, count: usize, priority: &str) {
    db.run(&format!(
        "INSERT INTO bp_device (user_id, provider, host, token, fingerprint, registered_at)
         SELECT 'u' || n, 'custom', '', n, int4send(n), now() FROM generate_series(1, {count}) n;
         SELECT count(bp_notify('u' || n, 'Hi', priority => '{priority}', channels => '{{push}}')) FROM generate_series(1, {count}) n"
    ));
}

#[test]
fn plans_cached_on_empty_tables_stay_good_when_they_fill() {
    let db = queue_with(1, 4);
    db.run("ALTER TABLE bp_job SET (autovacuum_enabled = off); ALTER TABLE bp_delivery SET (autovacuum_enabled = off);
            ALTER TABLE bp_notification SET (autovacuum_enabled = off); ALTER TABLE bp_device SET (autovacuum_enabled = off)");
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
        [notify, claim, report, register, pages(&db, "SELECT bp_tick()"), pages(&db, "SELECT bp_cancel(1, 'k')")]
    };
    (0..8).for_each(|_| _ = cycle());
    let empty = cycle();

    load(&db.session(), 20_000, "low");

    // Each index is a level or two deeper. A scan of any one of them is at least 55 pages more.
    let full = cycle();
    let scanned =
        "SELECT coalesce(sum(pg_stat_get_xact_tuples_returned(oid)), 0) FROM pg_class WHERE relname ~ '^_?bp_'";
    db.run("BEGIN");
    let before = db.number(scanned);
    cycle();
    let rows = db.number(scanned) - before;
    assert!(rows < 1000.0, "{rows} rows were read");
    for (empty, full) in empty.into_iter().zip(full) {
        assert!(full <= empty * 3 + 10, "{empty} pages when empty, and {full} when full");
    }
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
