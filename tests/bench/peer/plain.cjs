// The recipe that most people run: default settings, sendNotification, and an UPDATE for each push.

const { run } = require("graphile-worker");
const webPush = require("web-push");
const { settings, apns, fcm } = require("./services.cjs");

webPush.setVapidDetails(settings.vapid.subject, settings.vapid.publicKey, settings.vapid.privateKey);

/** @type {(subscription: any, message: import("./services.cjs").Message) => Promise<import("./services.cjs").Result>} */
async function web(subscription, { title, body, url, data }) {
  const reply = await webPush.sendNotification(subscription, JSON.stringify({ title, body, url, data }));
  return { status: reply.statusCode, messageId: reply.headers.location };
}

/** @type {Record<string, typeof web>} */
const senders = { apns, fcm, "web-push": web };

/** @type {import("graphile-worker").Task} */
async function push(given, { query }) {
  const payload = /** @type {import("./services.cjs").Payload} */ (given);
  const [{ provider, token }] = payload.devices;
  const { status, messageId } = await senders[provider](token, payload);
  await query("UPDATE push SET status = $2, message_id = $3, sent_at = now() WHERE id = $1", [payload.pushId, status, messageId]);
}

run({ connectionString: settings.databaseUrl, taskList: { push } }).then(() => console.error("listening for commits"));
