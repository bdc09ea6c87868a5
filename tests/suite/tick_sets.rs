//! A tick takes scheduled sends, digests and runs a set at a time. That must give what one at a time would.

use crate::prelude::*;

/// All that users got, in the order of their inboxes, and how each step and job ended.
const RESULTS: &str = "
    SELECT (SELECT string_agg(concat_ws(' ', n.user_id, n.type, n.title, n.body, n.priority, n.ttl, d.channel, d.status, d.error),
                              E'\n' ORDER BY n.user_id, n.type, d.channel, n.title, n.body, d.status)
            FROM bp_notification n JOIN bp_delivery d ON d.notification_id = n.id),
           (SELECT string_agg(concat_ws(' ', n.user_id, n.title), E'\n' ORDER BY n.user_id, d.id)
            FROM bp_notification n JOIN bp_delivery d ON d.notification_id = n.id
            WHERE d.channel = 'inApp' AND n.type IN ('plain', 'other') AND n.priority = 'normal'),
           (SELECT string_agg(concat_ws(' ', s.user_id, n.data, s.step, s.status, s.reason), E'\n' ORDER BY n.data -> 'number', s.position)
            FROM bp_step s JOIN bp_notification n ON n.id = s.run_id),
           (SELECT string_agg(concat_ws(' ', kind, last_error), E'\n') FROM bp_job WHERE attempts > 0)";

fn define(db: &Session) {
    define_type(db, "limited", json!({ "throttle": { "limit": 2, "window": "1 day", "key": "group" } }));
    define_type(db, "digested", json!({ "digest": { "window": "1 h", "key": "group" } }));
    define_type(db, "titled", json!({ "digest": { "window": "1 h", "title": "{{count}} for {{user.id}}" } }));
    define_flow(
        db,
        json!([
            { "id": "limit", "throttle": { "limit": 2, "window": "1 day" } },
            { "id": "bell", "channel": "inApp", "title": "Run {{data.number}}" },
            { "id": "wait", "delay": "1 h", "if": "$.data.group == 1" },
            { "id": "push", "channel": "push", "title": "After", "if": "$.steps.bell.status == \"success\"" },
        ]),
    );
}

fn calls(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let call = |number: usize| {
        let (user, data) = (random.usize(1..=12), lit(json!({ "number": number, "group": random.u8(..2) })));
        let key = format!("cancel_key => 'k{}'", random.u8(..8));
        match random.choice(["plain", "other", "limited", "digested", "titled", "flow", "flow", "cancel"]).unwrap() {
            "flow" => format!("SELECT bp_trigger('flow', {user}, {data}, {key});"),
            "cancel" => format!("SELECT bp_cancel({user}, 'k{}');", random.u8(..8)),
            name => format!(
                "SELECT bp_notify({user}, 'Number {number}', data => {data}, type => '{name}', {key}, ttl => '{} days', send_at => {});",
                random.u8(1..9),
                if name.ends_with("ed") && name != "limited" { "NULL" } else { "now() + '1 h'" }
            ),
        }
    };
    (0..300).map(call).collect()
}

#[test]
fn sets_of_mixed_jobs_give_the_same_results_as_one_job_at_a_time() {
    for seed in 1..=3 {
        let [in_sets, alone] = [false, true].map(|alone| {
            let db = queue_with(10, 2);
            db.default_to_read_committed();
            define(&db);
            db.run("SELECT bp_set_preference(3, '*', 'push', false), bp_set_preference(4, 'flow', 'inApp', false)");
            if alone {
                db.run(
                    "CREATE OR REPLACE FUNCTION bellpush_private.max_jobs_in_set(kind text) RETURNS integer
                     LANGUAGE sql IMMUTABLE RETURN 1",
                );
            }
            db.run(&format!("SET LOCAL statement_timeout = '1 min'; {}", calls(seed)));
            tick(&db);
            (0..2).for_each(|_| time_passes(&db));
            db.run(RESULTS)
        });
        assert_eq!(in_sets, alone, "seed {seed}");
        for sign in
            ["flow After", "skipped condition", "skipped throttled", " for 1", "opted_out", "no_device", "canceled"]
        {
            assert_has(&in_sets, sign);
        }
    }
}

#[test]
fn a_job_that_fails_in_a_set_of_any_kind_is_the_only_one_to_spend_an_attempt() {
    for (kind, call) in [
        ("send", "bp_notify(u, 'Hi', send_at => now() + '1 h')"),
        ("digest", "bp_notify(u, 'Hi', type => 'digested')"),
        ("start", "bp_trigger('flow', u)"),
    ] {
        let db = Database::installed();
        define(&db);
        db.run(&format!("SELECT count({call}) FROM generate_series(1, 150) u"));
        db.run("ALTER TABLE bellpush_private.inbox_item ADD CHECK (user_id NOT IN ('37', '38', '150'))");

        time_passes(&db);

        assert_eq!(db.run("SELECT count(*) FROM bp_delivery WHERE status = 'delivered'"), "147");
        assert_eq!(db.run("SELECT kind, attempts, count(*) FROM bp_job GROUP BY 1, 2"), format!("{kind}|1|3"));
    }
}

#[test]
fn a_digest_that_does_not_fit_in_a_set_is_left_whole_for_the_next() {
    let db = Database::installed();
    db.default_to_read_committed();
    define(&db);
    // The events of many users are made quickly, and then given the keys of three digests, whose jobs alternate.
    db.run(
        "SET LOCAL statement_timeout = '1 min';
         SELECT bp_notify_many(ARRAY(SELECT generate_series(1, 12000)), 'Event', type => 'titled', channels => '{inApp}');
         UPDATE bp_job SET key = 'digest-' || id % 3",
    );

    time_passes(&db);

    assert_eq!(
        db.run("SELECT split_part(title, ' ', 1) FROM bp_notification WHERE title <> 'Event'"),
        "4000\n4000\n4000"
    );
}
