//! The studio and the shop in a real Chromium. Each script plays a person, and asserts what they see.

use bellpush_tests::shop::Shop;

use crate::prelude::*;
use crate::studio::{PAGES, furnished};

const MARKUP: &str = r#""><img src=x onerror=window.hacked=1></title><script>window.hacked=1</script>"#;

/// With `BELLPUSH_TEST_SCREENSHOTS` set to a directory, the scripts leave pictures there.
fn play(world: &World, script: &str, mut given: Value) {
    given["databaseUrl"] = json!(world.db.url());
    given["screenshots"] = json!(std::env::var("BELLPUSH_TEST_SCREENSHOTS").ok());
    let mut command = node(world);
    command.arg(format!("{}/suite/chromium/{script}.cjs", env!("CARGO_MANIFEST_DIR"))).arg(given.to_string());
    let output = command.env("HOME", world.directory.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn an_operator_finds_a_dead_job_reads_its_error_redrives_it_and_sees_it_sent() {
    let (world, phone) = furnished("Your order shipped");
    world.set("studio.token", "the-operators-own-token");
    let (studio, _sender) = (world.serve("studio", "bellpush_admin"), world.sender());

    play(&world, "redrive", json!({ "url": studio.url, "token": "the-operators-own-token" }));

    let last = phone.requests().pop().unwrap();
    assert_eq!((notification_id(&last.payload), last.fate), ("1".to_owned(), Fate::Accepted));
}

#[test]
fn every_page_empty_or_full_of_markup_is_inert_accessible_and_fits_a_phone() {
    for (name, world) in [("empty", World::default()), ("full", furnished(MARKUP).0)] {
        let studio = world.serve("studio", "bellpush_admin");
        play(&world, "pages", json!({ "url": studio.url, "paths": PAGES, "name": name, "markup": MARKUP }));
    }
}

#[test]
fn a_customer_uses_the_bell_and_no_markup_or_javascript_url_runs_there_or_in_the_worker() {
    let world = World::default();
    let shop = Shop::usual(&world);
    play(&world, "bell", json!({ "url": shop.url, "markup": MARKUP }));
}
