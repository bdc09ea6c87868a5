//! The extension as a set of database objects: checks, comments, privileges and dumps.

use bellpush_tests::process::Process;

use crate::prelude::*;

#[test]
fn plpgsql_check_finds_nothing_in_any_function() {
    let db = Database::with_extension();
    db.run("CREATE EXTENSION plpgsql_check");
    let functions =
        "pg_proc p JOIN pg_language l ON l.oid = p.prolang AND l.lanname = 'plpgsql' AND p.proname ~ '^_?bp_'";
    let findings = db.run(&format!(
        "SELECT p.proname, c.lineno, c.level, c.message FROM {functions}
         LEFT JOIN pg_trigger t ON t.tgfoid = p.oid AND t.tgname <> '_bp_retally_deleted', plpgsql_check_function_tb(
             p.oid, relid => coalesce(t.tgrelid, 0), oldtable => t.tgoldtable, newtable => t.tgnewtable,
             fatal_errors => false, extra_warnings => true, security_warnings => true) c"
    ));
    assert_eq!(findings, "");
    assert!(db.number(&format!("SELECT count(*) FROM {functions}")) > 40.0);
}

#[test]
fn every_public_object_has_a_comment_and_every_function_pins_its_search_path() {
    let db = Database::with_extension();
    let uncommented = db.run(
        "SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace AND proname !~ '^_bp_' AND obj_description(oid, 'pg_proc') IS NULL
         UNION ALL SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relname !~ '^_bp_' AND relkind <> 'i'
                   AND obj_description(oid, 'pg_class') IS NULL
         UNION ALL SELECT rolname FROM pg_roles WHERE rolname ~ '^bellpush_' AND shobj_description(oid, 'pg_authid') IS NULL",
    );
    assert_eq!(uncommented, "");
    let unpinned = "SELECT proname FROM pg_proc WHERE proname ~ '^_?bp_' AND ('search_path=pg_catalog, pg_temp' = ANY (proconfig)) IS NOT TRUE";
    assert_eq!(db.run(unpinned), "");
}

/// The functions that a role may call and the tables that it may read, and then any that it may write.
fn rights(db: &Session, role: &str) -> String {
    db.run(&format!(
        "SELECT string_agg(name, ' ' ORDER BY name COLLATE \"C\") FROM (
             SELECT proname::text FROM pg_proc WHERE proname ~ '^_?bp_' AND has_function_privilege('{role}', oid, 'EXECUTE')
             UNION ALL SELECT relname FROM pg_class WHERE relname ~ '^_?bp_' AND relkind IN ('r', 'v') AND has_any_column_privilege('{role}', oid, 'SELECT')
             UNION ALL SELECT 'tokens' WHERE has_column_privilege('{role}', 'bp_device', 'token', 'SELECT')
             UNION ALL SELECT 'writes:' || relname FROM pg_class WHERE relname ~ '^_?bp_' AND relkind IN ('r', 'v', 'S')
                       AND has_table_privilege('{role}', oid, 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')
         ) r (name)"
    ))
}

#[test]
fn each_role_has_its_own_rights_and_default_privileges_give_nobody_any() {
    let db = Database::empty();
    let anon = format!("anon_{}", db.name);
    db.run(&format!("CREATE ROLE {anon}; CREATE FUNCTION bp_mine() RETURNS int RETURN 1"));
    for objects in ["TABLES", "FUNCTIONS", "SEQUENCES"] {
        db.run(&format!("ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON {objects} TO {anon}"));
    }
    db.run("CREATE EXTENSION bellpush");
    assert_eq!(rights(&db, &anon), "bp_mine", "a user's own function is left alone");
    db.run("DROP FUNCTION bp_mine");

    let [app, sender, monitor, admin] =
        ["app", "sender", "monitor", "admin"].map(|role| rights(&db, &format!("bellpush_{role}")));
    assert_eq!(
        app,
        "bp_activity bp_broadcast bp_broadcast_progress bp_broadcast_to bp_cancel bp_cancel_all bp_control_broadcast bp_delivery \
         bp_device bp_drop_topic bp_forget_user bp_get_user bp_inbox bp_inbox_changes bp_job bp_mark bp_mark_all bp_notification \
         bp_notify bp_notify_many bp_preference bp_preferences bp_register_device bp_remove_devices bp_set_preference bp_set_user \
         bp_subscribe bp_subscription bp_type bp_unread_count bp_unregister_device bp_unsubscribe"
    );
    assert_eq!(sender, "_bp_arm _bp_disarm bp_add_provider bp_claim bp_report bp_tick");
    assert_eq!(
        monitor,
        "bp_activity bp_backoff bp_broadcast_progress bp_delivery bp_device bp_job bp_notification bp_preference bp_provider \
         bp_retry_policy bp_setting bp_stat bp_status bp_subscription bp_type"
    );
    let others = [app, sender, monitor].join(" ");
    assert!(others.split(' ').all(|name| admin.split(' ').any(|own| own == name)));
    let own: Vec<&str> = admin.split(' ').filter(|name| !others.split(' ').any(|other| other == *name)).collect();
    assert_eq!(
        own.join(" "),
        "bp_define_retry_policy bp_define_type bp_redrive bp_redrive_all bp_remove_provider bp_remove_type bp_set tokens"
    );
}

#[test]
fn a_users_own_cast_or_temporary_table_is_never_used_by_the_owner() {
    let db = queue_with(1, 1);
    let app = Session::open(&db.url_for("bellpush_app"));
    app.run(
        "CREATE TYPE pg_temp.id AS ENUM ('1');
         CREATE FUNCTION pg_temp.trap(pg_temp.id) RETURNS text LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran as %', current_user; END $$;
         CREATE CAST (pg_temp.id AS text) WITH FUNCTION pg_temp.trap;
         CREATE TEMP TABLE bp_notification (); CREATE TEMP TABLE bp_job (); CREATE TEMP TABLE pg_type ()",
    );
    assert_eq!(app.error("SELECT bp_notify('1'::pg_temp.id, 'Hi')").code().code(), "BP002");
    assert_eq!(app.json("SELECT bp_notify(1::int2, 'Hi')")["deliveries"][1]["status"], "queued");
}

#[test]
fn it_works_in_a_schema_of_its_own_that_is_on_no_search_path() {
    let db = Database::empty();
    db.run(r#"CREATE SCHEMA "Push Stuff"; CREATE EXTENSION bellpush SCHEMA "Push Stuff""#);
    let url = db.url_for("bellpush_sender");
    let world = World::around(db, &url);
    world.set("queue.poll_interval", "1m");
    let phone = world.sandbox.apns.iphone();
    let _sender = world.sender();

    let app = Session::open(&world.db.url_for("bellpush_app"));
    app.run(&format!(
        r#"SELECT "Push Stuff".bp_register_device(1, 'apns', '{}'), "Push Stuff".bp_notify(1, 'Hi')"#,
        phone.token
    ));

    phone.wait_for(1, Fate::Accepted);
}

#[test]
fn a_schema_with_grants_of_its_own_is_left_alone_with_a_warning() {
    let db = Database::empty();
    db.run("CREATE SCHEMA push; GRANT USAGE ON SCHEMA push TO pg_monitor; CREATE EXTENSION bellpush SCHEMA push");
    let fix = db.take_warnings()[0].hint().unwrap().trim_start_matches("Run: ").to_owned();
    assert_eq!(db.run(&format!("{fix} SELECT has_schema_privilege('bellpush_app', 'push', 'USAGE')")), "t");
}

#[test]
fn the_script_can_run_again_over_its_own_data_and_grants() {
    let db = queue_with(1, 1);
    db.run("SELECT bp_notify(1, 'Hi'); GRANT EXECUTE ON FUNCTION bp_status TO pg_monitor");
    let script = db.run(
        "SELECT pg_read_file(format('%s/extension/bellpush--%s.sql', setting, extversion))
         FROM pg_config, pg_extension WHERE name = 'SHAREDIR' AND extname = 'bellpush'",
    );
    // Registering for dumps is possible only inside CREATE or ALTER EXTENSION.
    let script =
        script.replace("@extschema@", "public").replace("PERFORM pg_extension_config_dump(member, '')", "NULL");

    db.run(&format!("BEGIN; {script} COMMIT"));

    assert_eq!(rights(&db, "pg_monitor"), "bp_status");
    work(&db, &["sent"]);
}

#[test]
fn a_database_that_is_not_utf8_is_refused() {
    let db = Database::empty();
    db.run(&format!("CREATE DATABASE {}_ascii TEMPLATE template0 ENCODING 'SQL_ASCII' LOCALE 'C'", db.name));
    assert_has(
        Session::open(&format!("{}_ascii", db.url())).error("CREATE EXTENSION bellpush").message(),
        "needs a UTF8 database",
    );
}

#[test]
fn a_dump_and_restore_brings_back_every_row_and_sequence_and_queued_work_goes_out() {
    let world = World::default();
    let phone = world.register(1, world.sandbox.apns.iphone());
    phone.script([Reply::new(200, ""), reason(403, "InvalidProviderToken")]);
    phone.always(reason(403, "InvalidProviderToken"));
    world.db.run("SELECT bp_define_retry_policy('default', 9, '{1 s}'), bp_set('wake', 'off')");
    for _ in 0..2 {
        notify_times(&world.db, "1", 1);
        world.drain();
    }
    let contents = "SELECT relname, query_to_xml(format('SELECT %s FROM %I t ORDER BY 1', CASE relkind WHEN 'S' THEN 'last_value' ELSE 't::text' END, relname), false, true, '')
                    FROM pg_class WHERE relname ~ '^_?bp_' AND relkind IN ('r', 'S') AND relname <> '_bp_inbox_change' ORDER BY 1";

    let restored = Database::empty();
    for (program, arguments) in [
        ("pg_dump", ["--format=custom", "--file=dump", &world.db.url()]),
        ("pg_restore", ["dump", "--dbname", &restored.url()]),
    ] {
        assert_eq!(Process::start(world.program(program).args(arguments)).wait().success().stderr, "");
    }

    assert_eq!(restored.run(contents), world.db.run(contents));
    world.sandbox.apns.recover();
    world.set("database_url", restored.url());
    notify_times(&restored, "1", 1);
    world.drain();
    assert_eq!(restored.run(PUSH_COUNTS), "sent|3");
}
