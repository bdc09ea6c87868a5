//! A real Firefox subscribes on the manual's pages, and shows what `bp_notify` sent.

mod browser;

use bellpush_tests::process::Process;
use bellpush_tests::shop::Shop;
use browser::Firefox;
use tiny_http::{Header, Response};

use crate::docs::block;
use crate::prelude::*;

#[test]
fn a_real_firefox_decrypts_and_shows_a_push_that_began_as_bp_notify() {
    let world = World::default();
    let database_url = world.unset("database_url");
    std::fs::remove_file(world.config_path()).unwrap();
    let public_key = world.bellpush(&["init"]).success().stdout;
    let config = std::fs::read_to_string(world.config_path()).unwrap();
    let trust = format!("allowed_hosts = [{:?}]\nca_file = \"ca.pem\"\n", world.sandbox.web_push.host());
    std::fs::write(world.config_path(), config + &trust).unwrap();
    let sender = Process::start(world.program(binary()).arg("run").env("DATABASE_URL", database_url.as_str().unwrap()));
    sender.wait_for_log("listening for commits");

    let mut firefox = Firefox::open(&world, &serve_first_push());
    firefox.run(&format!(
        "document.querySelector('input').value = {}; document.querySelector('button').click()",
        json!(format!(" {public_key} "))
    ));
    let subscription = firefox.grant(&world);
    let printed = firefox.run("return until(() => document.querySelector('pre').textContent)");
    world.db.run(printed.as_str().unwrap());

    world.db.run(
        r#"SELECT bp_notify('me', 'Bestellung versandt 📦', 'It arrives on Thursday.', url => 'https://shop.example/orders/7',
                            data => '{"orderId": 7}', collapse_key => 'order-7')"#,
    );

    assert_eq!(
        firefox.show(&subscription, "Bestellung versandt 📦"),
        json!({
            "body": "It arrives on Thursday.", "tag": "order-7",
            "data": { "orderId": 7, "urls": { "": "https://shop.example/orders/7" } },
        })
    );
    world.db.until(PUSHES, "sent|");
}

/// Returns its address.
fn serve_first_push() -> String {
    let site = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", site.server_addr());
    std::thread::spawn(move || {
        while let Ok(Some(request)) = site.recv_timeout(PATIENCE) {
            let (kind, text) = match request.url() {
                "/page.js" => ("javascript", include_str!("../../../docs/first-push/page.js")),
                "/worker.js" => ("javascript", include_str!("../../../docs/first-push/worker.js")),
                _ => ("html", include_str!("../../../docs/first-push/index.html")),
            };
            let content_type = Header::from_bytes("Content-Type", format!("text/{kind}")).unwrap();
            let _ = request.respond(Response::from_string(text).with_header(content_type));
        }
    });
    url
}

fn until_the_bell_shows(firefox: &mut Firefox, count: usize) {
    firefox.run(&format!(
        "await until(() => document.querySelector('bellpush-inbox').shadowRoot?.querySelector('.count').textContent === '{count}')"
    ));
}

#[test]
fn with_the_kit_a_page_gets_pushes_and_a_live_bell_and_its_worker_renews_the_subscription() {
    let world = World::default();
    let (db, sender) = (&world.db, world.sender());
    let mut shop = Shop::open(&world, &block("docs/browser.md", "html"), &block("docs/browser.md", "js worker"));
    let mut firefox = Firefox::open(&world, &shop.url);
    until_the_bell_shows(&mut firefox, 0);
    firefox.run("window.neverReloaded = true; document.querySelector('#subscribe').click()");
    let first = firefox.grant(&world);
    firefox.run("await until(() => caches.match('/bellpush-subscription'))");

    db.run("SELECT bp_notify('guest', 'Shipped', 'It arrives on Thursday.', 'https://shop.example/orders/7')");
    let shown = firefox.show(&first, "Shipped");
    assert_eq!(
        [&shown["body"], &shown["data"]["bellpush"]["urls"][""]],
        ["It arrives on Thursday.", "https://shop.example/orders/7"]
    );
    until_the_bell_shows(&mut firefox, 1);

    firefox.be_forgotten();
    let second = firefox.grant(&world);
    db.until("SELECT id, token::jsonb ->> 'endpoint' FROM bp_device", &format!("1|{}", second.endpoint.token));
    db.run("SELECT bp_notify('guest', 'Renewed')");
    firefox.show(&second, "Renewed");

    sender.terminate().success();
    notify_times(db, "guest", 1);
    until_the_bell_shows(&mut firefox, 3);
    shop.gateway.process.end(nix::sys::signal::Signal::SIGKILL);
    notify_times(db, "guest", 2);
    shop.gateway = world.gateway();
    until_the_bell_shows(&mut firefox, 5);

    firefox.run("window.client = document.querySelector('bellpush-inbox').client; window.done = client.unsubscribe()");
    firefox.release(&second);
    assert_eq!(firefox.run("await done; return [neverReloaded, await client.isSubscribed()]"), json!([true, false]));
    assert_eq!(db.run("SELECT count(*) FROM bp_device"), "0");
}
