// The peer that a careful Node team would build. A job carries its devices, so the worker reads nothing else.

const { Logger, run } = require("graphile-worker");
const { Pool } = require("pg");
const webPush = require("web-push");
const { settings, post, apns, fcm } = require("./services.cjs");

const BATCH_DELAY_MS = 50;
const pool = new Pool({ connectionString: settings.databaseUrl, max: 6 });

const { subject, publicKey, privateKey } = settings.vapid;
const vapid = webPush.getVapidHeaders(settings.origin, subject, publicKey, privateKey, "aes128gcm").Authorization;

/** @type {(subscription: any, message: import("./services.cjs").Message) => Promise<import("./services.cjs").Result>} */
async function web({ endpoint, keys }, { title, body, url, data }) {
  const text = JSON.stringify({ title, body, url, data });
  const reply = await post(
    {
      ":path": endpoint.slice(settings.origin.length),
      authorization: vapid,
      ttl: "2419200",
      "content-encoding": "aes128gcm",
      "content-type": "application/octet-stream",
    },
    webPush.encrypt(keys.p256dh, keys.auth, text, "aes128gcm").cipherText,
  );
  return { status: reply.status, messageId: reply.headers.location };
}

/** @type {Record<string, typeof web>} */
const senders = { apns, fcm, "web-push": web };

/** @type {unknown[][]} */
let unsaved = [[], [], [], []];

function save() {
  const columns = unsaved;
  unsaved = [[], [], [], []];
  return pool.query({
    name: "save",
    text: "INSERT INTO result SELECT * FROM unnest($1::bigint[], $2::smallint[], $3::smallint[], $4::text[])",
    values: columns,
  });
}

/** @type {import("graphile-worker").Task} */
async function push(given, { job }) {
  const payload = /** @type {import("./services.cjs").Payload} */ (given);
  const results = await Promise.all(payload.devices.map(({ provider, token }) => senders[provider](token, payload)));
  for (const [device, { status, messageId }] of results.entries()) {
    if (unsaved[0].push(job.id) === 1) setTimeout(save, BATCH_DELAY_MS);
    unsaved[1].push(device);
    unsaved[2].push(status);
    unsaved[3].push(messageId);
  }
}

run({
  pgPool: pool,
  taskList: { push },
  // A line for each job would cost it a good part of its rate.
  logger: new Logger(() => (level, message) => level === "error" && console.error(message)),
  preset: {
    worker: {
      concurrentJobs: 100,
      localQueue: { size: 1000, refetchDelay: settings.delaysRefetch ? { durationMs: 10, threshold: 999 } : undefined },
      completeJobBatchDelay: BATCH_DELAY_MS,
      failJobBatchDelay: BATCH_DELAY_MS,
    },
  },
}).then(() => console.error("listening for commits"));
