//! A real Firefox subscribes on the page in docs/first-push, and shows what `bp_notify` sent.
//!
//! The test stands in for Mozilla's push service: the sandbox checks the request and its VAPID
//! signature, and the body goes on to Firefox, still encrypted, over its WebSocket protocol.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use bellpush_tests::process::Process;
use bellpush_tests::sandbox::base64url;
use tiny_http::{Header, Response, Server};
use tungstenite::WebSocket;
use tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response as Upgrade};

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

    let (site, push_server) = (Server::http("127.0.0.1:0").unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let _firefox = start_firefox(&world, &format!("http://{}/", site.server_addr()), &push_server);
    let calls = serve_site(site);
    let next_call = |path: &str| {
        let mut request = calls.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("the page never called {path}"));
        assert_eq!(request.url(), path);
        (std::io::read_to_string(request.as_reader()).unwrap(), request)
    };

    let mut socket = accept(push_server);
    expect(&mut socket, "hello");
    say(&mut socket, &json!({ "messageType": "hello", "status": 200, "uaid": "0".repeat(32), "use_webpush": true }));
    next_call("/key").1.respond(Response::from_string(public_key.trim())).unwrap();

    let register = expect(&mut socket, "register");
    let endpoint = world.sandbox.web_push.endpoint_for(URL_SAFE.decode(register["key"].as_str().unwrap()).unwrap());
    let channel_id = &register["channelID"];
    say(
        &mut socket,
        &json!({ "messageType": "register", "status": 200, "channelID": channel_id, "pushEndpoint": endpoint.token }),
    );
    let printed_sql = next_call("/printed").0;
    world.db.run(&printed_sql);

    world.db.run(
        r#"SELECT bp_notify('me', 'Bestellung versandt 📦', 'It arrives on Thursday.', url => 'https://shop.example/orders/7',
                            data => '{"orderId": 7}', collapse_key => 'order-7')"#,
    );
    let body = base64url(endpoint.wait_for(1, Fate::Accepted).body);
    let headers = json!({ "encoding": "aes128gcm" });
    say(
        &mut socket,
        &json!({ "messageType": "notification", "channelID": channel_id, "version": "1", "data": body, "headers": headers }),
    );

    assert_eq!(expect(&mut socket, "ack")["updates"][0]["code"], 100, "101 means that Firefox could not decrypt it");
    assert_eq!(
        serde_json::from_str::<Value>(&next_call("/shown").0).unwrap(),
        json!({
            "title": "Bestellung versandt 📦", "body": "It arrives on Thursday.", "tag": "order-7",
            "data": { "orderId": 7, "urls": { "": "https://shop.example/orders/7" } },
        })
    );
    world.db.until(PUSHES, "sent|");
}

fn start_firefox(world: &World, page: &str, push_server: &TcpListener) -> Process {
    let preferences = json!({
        "dom.push.serverURL": format!("ws://{}/", push_server.local_addr().unwrap()),
        "dom.push.testing.allowInsecureServerURL": true,
        "permissions.default.desktop-notification": 1,
        "dom.webnotifications.requireuserinteraction": false,
        "alerts.useSystemBackend": false,
        "network.manage-offline-status": false,
        // All the rest keeps it off the network.
        "network.proxy.type": 1,
        "network.proxy.http": "127.0.0.1",
        "network.proxy.http_port": 1,
        "network.proxy.ssl": "127.0.0.1",
        "network.proxy.ssl_port": 1,
        "network.proxy.no_proxies_on": "127.0.0.1",
        "network.proxy.failover_direct": false,
        "network.proxy.allow_bypass": false,
        "network.dns.disabled": true,
        "network.trr.mode": 5,
        "network.captive-portal-service.enabled": false,
        "network.connectivity-service.enabled": false,
        "services.settings.server": "data:,#remote-settings-dummy/v1",
        "app.update.enabled": false,
        "app.normandy.enabled": false,
        "extensions.update.enabled": false,
        "datareporting.policy.dataSubmissionEnabled": false,
        "datareporting.healthreport.uploadEnabled": false,
        "toolkit.telemetry.enabled": false,
        "browser.safebrowsing.malware.enabled": false,
        "browser.safebrowsing.phishing.enabled": false,
        "browser.safebrowsing.downloads.enabled": false,
    });
    let profile = world.directory.path().join("profile");
    std::fs::create_dir(&profile).unwrap();
    let lines = preferences.as_object().unwrap().iter().map(|(name, value)| format!("user_pref({name:?}, {value});\n"));
    std::fs::write(profile.join("user.js"), lines.collect::<String>()).unwrap();

    let program = if Path::new("/usr/bin/firefox-esr").exists() { "firefox-esr" } else { "firefox" };
    let mut command = world.program(program);
    command.env("HOME", world.directory.path()).env("MOZ_DISABLE_NONLOCAL_CONNECTIONS", "1");
    Process::start(command.args(["--headless", "--no-remote", "--profile"]).arg(profile).arg(page))
}

/// Serves the files itself, and passes the driver's calls on.
fn serve_site(site: Server) -> Receiver<tiny_http::Request> {
    let (pass_on, calls) = channel();
    std::thread::spawn(move || {
        while let Ok(Some(request)) = site.recv_timeout(PATIENCE) {
            let (kind, text) = match request.url() {
                "/" => ("html", r#"<!doctype html><body><script type="module" src="/driver.js"></script>"#),
                "/driver.js" => ("javascript", include_str!("driver.js")),
                "/index.html" => ("html", include_str!("../../../docs/first-push/index.html")),
                "/page.js" => ("javascript", include_str!("../../../docs/first-push/page.js")),
                "/worker.js" => ("javascript", include_str!("../../../docs/first-push/worker.js")),
                "/favicon.ico" => ("plain", ""),
                _ => {
                    pass_on.send(request).unwrap();
                    continue;
                }
            };
            let content_type = Header::from_bytes("Content-Type", format!("text/{kind}")).unwrap();
            let _ = request.respond(Response::from_string(text).with_header(content_type));
        }
    });
    calls
}

struct EchoSubprotocol;

impl Callback for EchoSubprotocol {
    fn on_request(self, _: &Request, mut response: Upgrade) -> Result<Upgrade, ErrorResponse> {
        response.headers_mut().insert("sec-websocket-protocol", "push-notification".parse().unwrap());
        Ok(response)
    }
}

fn accept(listener: TcpListener) -> WebSocket<TcpStream> {
    let (accepted, streams) = channel();
    std::thread::spawn(move || accepted.send(listener.accept().unwrap().0));
    let stream = streams.recv_timeout(PATIENCE).expect("Firefox never connected to the push server");
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    tungstenite::accept_hdr(stream, EchoSubprotocol).ok().unwrap()
}

fn say(socket: &mut WebSocket<TcpStream>, message: &Value) {
    socket.send(message.to_string().into()).unwrap();
}

fn expect(socket: &mut WebSocket<TcpStream>, message_type: &str) -> Value {
    let mut messages =
        (0..20).map(|_| serde_json::from_slice::<Value>(&socket.read().unwrap().into_data()).unwrap_or_default());
    messages.find(|message| message["messageType"] == message_type).unwrap()
}
