//! What a notification takes on disk: one with an inbox item and one push, which has been sent.

use crate::figures::{Goal, Report};
use crate::rig::{Contender, Rig};
use crate::workload::{Service, message};

const USERS: usize = 1000;
const TABLES: &str = "{bp_notification, bp_delivery, inbox_item, inbox_change}";

pub fn bytes_of_a_notification(rig: &Rig, report: &mut Report) {
    let (store, rounds) = (rig.store(Contender::Bellpush, &[Service::Apns], 1..=USERS), rig.size(100));
    for _ in 0..rounds {
        store.run(&format!("SELECT bp_notify_many(ARRAY(SELECT generate_series(1, {USERS})), {})", message()));
        store.send_without_network();
    }
    let sizes = format!(
        "FROM unnest('{TABLES}'::text[]) name, LATERAL (SELECT ('bellpush_private.' || name)::regclass AS id) t,
         LATERAL (SELECT pg_table_size(id) / {0} AS heap, pg_indexes_size(id) / {0} AS indexes) s",
        rounds * USERS
    );
    report.detail(
        &store.run(&format!("SELECT string_agg(format('%s %s + %s of indexes', name, heap, indexes), '; ') {sizes}")),
    );
    let bytes = store.number(&format!("SELECT sum(heap + indexes) {sizes}"));
    report.row("bytes on disk for a notification with one push", bytes, Goal::AtMost(750.0));
}
