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
            let options = json!({ "cursor": cursor });
            let claim = client.query_one("SELECT bp_claim($1, 500, options => $2)", &[&service.key(), &options]);
            let mut claim: Value = claim.unwrap().get(0);
            let results = claim["jobs"].as_array().unwrap().iter().map(|job| {
                format!(
                    r#"{{"deliveryId":{},"claim":{},"outcome":"sent","response":"200","messageId":{1}}}"#,
                    job["deliveries"][0]["id"], claim["claim"]
                )
            });
            let results: Vec<String> = results.collect();
            if results.is_empty() {
                return done;
            }
            let batch = format!("[{}]", results.join(","));
            let mut report =
                || client.query_one("SELECT bp_report($1::text::jsonb) -> 'again' = '[]'", &[&batch]).unwrap();
            assert!((0..1000).any(|_| report().get(0)), "some results were handed back every time");
            (done, cursor) = (done + results.len(), claim["cursor"].take());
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
