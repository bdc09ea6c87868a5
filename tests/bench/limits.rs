//! What a drain could reach if only one of its parts cost anything. Each runs on every core.

use std::thread;
use std::time::{Duration, Instant};

use bellpush_tests::database::Session;
use bellpush_tests::sandbox::new_p256_key;
use openssl::bn::BigNumContext;
use openssl::ec::{EcKey, EcPoint};
use serde_json::{Value, json};

use crate::rig::Store;
use crate::workload::Service;

/// How many things a second the workers get done together.
fn on_every_core(work: impl Fn() -> usize + Sync) -> (usize, f64) {
    let started_at = Instant::now();
    let done = thread::scope(|scope| {
        let workers: Vec<_> = (0..thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(&work)).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    (done, done as f64 / started_at.elapsed().as_secs_f64())
}

/// Claims, and reports each delivery as sent, with no network.
pub fn sql_alone(store: &Store, service: Service, pushes: usize) -> f64 {
    let url = store.url();
    let (done, rate) = on_every_core(|| {
        let (mut client, mut done, mut cursor) = (Session::open(&url).client.into_inner(), 0, Value::Null);
        loop {
            let options = json!({ "cursor": cursor, "credential": "settings" });
            let claim = "SELECT * FROM bellpush_private.claim_jobs($1, 500, NULL, $2)";
            let mut jobs = client.query(claim, &[&service.key(), &options]).unwrap();
            let mut summary: Value = jobs.pop().unwrap().get("summary");
            let mut ids: Vec<i64> = jobs.iter().flat_map(|job| job.get::<_, Vec<i64>>("delivery_ids")).collect();
            if ids.is_empty() {
                return done;
            }
            done += ids.len();
            let mut report = || {
                let all = |text: &str| vec![text.to_owned(); ids.len()];
                let claims = all(summary["claim"].as_str().unwrap());
                let sql = "SELECT bellpush_private.record_results(
                    $1, $2::text[]::uuid[], $3, $4, NULL, $5, $2, NULL, NULL, NULL)";
                ids = client
                    .query_one(sql, &[&ids, &claims, &all("settings"), &all("sent"), &all("200")])
                    .unwrap()
                    .get(0);
                ids.is_empty()
            };
            assert!((0..1000).any(|_| report()), "some results were handed back every time");
            cursor = summary["cursor"].take();
        }
    });
    assert_eq!(
        (done, store.run("SELECT count(*) FROM bp_delivery WHERE status = 'sent'")),
        (pushes, pushes.to_string())
    );
    rate
}

/// Makes a P-256 key and agrees on a secret with it, which no Web Push message can do without.
pub fn key_exchange_alone() -> f64 {
    let browser = new_p256_key().ec_key().unwrap();
    let deadline = Instant::now() + Duration::from_secs(1);
    let exchange = || {
        let (group, mut context) = (browser.group(), BigNumContext::new().unwrap());
        let ours = EcKey::generate(group).unwrap();
        EcPoint::new(group).unwrap().mul2(group, browser.public_key(), ours.private_key(), &mut context).unwrap();
    };
    on_every_core(|| std::iter::repeat_with(exchange).take_while(|()| Instant::now() < deadline).count()).1
}
