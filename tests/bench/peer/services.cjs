// What both peers share: their settings, and APNs and FCM over HTTP/2, each with a cached token.

const crypto = require("node:crypto");
const http2 = require("node:http2");
const jws = require("jws");

/** @typedef {{ provider: string, token: any }} Device */
/** @typedef {{ title: string, body: string, url: string, data: Record<string, unknown> }} Message */
/** @typedef {Message & { pushId?: number, devices: Device[] }} Payload */
/** @typedef {{ status: number, messageId?: string }} Result */

/** @type {{ databaseUrl: string, origin: string, delaysRefetch: boolean, vapid: { subject: string, publicKey: string, privateKey: string } }} */
const settings = JSON.parse(process.env.PEER_SETTINGS ?? "");

const STREAMS_PER_CONNECTION = 100;
/** @type {{ session: http2.ClientHttp2Session, open: number }[]} */
const connections = [];

/**
 * @param {http2.OutgoingHttpHeaders} headers
 * @param {string | Buffer} body
 * @returns {Promise<{ headers: http2.IncomingHttpHeaders, status: number, body: string }>}
 */
function post(headers, body) {
  const connection =
    connections.find(({ open }) => open < STREAMS_PER_CONNECTION) ??
    connections[connections.push({ session: http2.connect(settings.origin), open: 0 }) - 1];
  connection.open++;
  headers[":method"] = "POST";
  return new Promise((resolve, reject) => {
    const reply = { headers: {}, status: 0, body: "" };
    connection.session
      .request(headers)
      .on("response", (received) => {
        reply.headers = received;
        reply.status = received[":status"] ?? 0;
      })
      .on("data", (chunk) => {
        reply.body += chunk;
      })
      .on("error", reject)
      .on("close", () => {
        connection.open--;
        resolve(reply);
      })
      .end(body);
  });
}

const apnsAuthorization = `bearer ${jws.sign({
  header: { alg: "ES256", kid: "ABC123DEFG" },
  payload: { iss: "DEF123GHIJ", iat: Math.floor(Date.now() / 1000) },
  privateKey: crypto.generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey,
})}`;

/** @type {(token: string, message: Message) => Promise<Result>} */
async function apns(token, { title, body, url, data }) {
  const reply = await post(
    {
      ":path": `/3/device/${token}`,
      authorization: apnsAuthorization,
      "apns-topic": "com.example.app",
      "apns-push-type": "alert",
    },
    JSON.stringify({ aps: { alert: { title, body } }, url, ...data }),
  );
  return { status: reply.status, messageId: String(reply.headers["apns-id"]) };
}

/** @type {Promise<string> | undefined} */
let fcmAuthorization;

/** @type {(token: string, message: Message) => Promise<Result>} */
async function fcm(token, { title, body, url, data }) {
  fcmAuthorization ??= post({ ":path": "/token" }, "").then((reply) => `Bearer ${JSON.parse(reply.body).access_token}`);
  const texts = Object.fromEntries(Object.entries(data).map(([key, value]) => [key, String(value)]));
  const reply = await post(
    {
      ":path": "/v1/projects/bench/messages:send",
      authorization: await fcmAuthorization,
      "content-type": "application/json",
    },
    JSON.stringify({ message: { token, notification: { title, body }, data: { url, ...texts } } }),
  );
  return { status: reply.status, messageId: JSON.parse(reply.body).name };
}

module.exports = { settings, post, apns, fcm };
