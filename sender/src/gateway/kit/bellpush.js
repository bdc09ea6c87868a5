// Bellpush for a web page: push subscriptions, the inbox and preferences, through the gateway.

/**
 * @typedef {object} Options
 * @property {string | (() => string | Promise<string>)} token The user's JWT. A function is called again when that has expired.
 * @property {string} [gateway] The gateway's URL. By default, where this file was loaded from.
 * @property {string} [worker] The service worker's URL, on your own origin. By default "/bellpush-worker.js".
 * @property {string} [provider] The Web Push provider key. By default "web-push".
 */

/**
 * @typedef {object} Item
 * @property {string} id
 * @property {string} type
 * @property {string | null} title
 * @property {string | null} body
 * @property {string | null} url Check it with `safeUrl` before you link to it.
 * @property {Record<string, unknown>} data
 * @property {string | null} image
 * @property {string | null} icon
 * @property {{action: string, title: string, url?: string}[] | null} actions
 * @property {string} createdAt
 * @property {string | null} seenAt
 * @property {string | null} readAt
 * @property {string | null} archivedAt
 */

/** @typedef {{unread: number, items: Item[]}} Inbox */
/** @typedef {"seen" | "read" | "unread" | "archived" | "unarchived"} State */
/** @typedef {{filter?: "all" | "unseen" | "unread" | "read" | "archived", types?: string[], limit?: number}} View */
/** @typedef {{type: string, label: string, channel: string, enabled: boolean, critical: boolean}} Preference */

/** Where the page leaves what the worker needs to renew a subscription. */
const MEMO = "bellpush";
/** The gateway says something every 25 seconds. */
const SILENCE_MS = 60_000;
/** A browser that cannot reach its push service may never say so. */
const SUBSCRIBE_WITHIN_MS = 30_000;

export class BellpushError extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.name = "BellpushError";
    /** The gateway's code; "bad_token"; or from `subscribe`, "unsupported", "denied", "no_worker" or "no_push_service". */
    this.code = code;
  }
}

/**
 * The URL, made absolute, if it is http or https. Any other, such as `javascript:`, gives undefined.
 * @param {string | null | undefined} url
 */
export function safeUrl(url) {
  try {
    const parsed = new URL(url || "about:blank", location.href);
    return ["http:", "https:"].includes(parsed.protocol) ? parsed.href : undefined;
  } catch {
    return undefined;
  }
}

/** @param {View & {before?: string}} view */
function query(view) {
  return new URLSearchParams(Object.entries(view).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]])));
}

/** @param {ArrayBuffer | null} bytes */
function base64url(bytes) {
  return btoa(String.fromCharCode(...new Uint8Array(bytes ?? []))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

export class Bellpush {
  #options;
  #base;
  /** @type {Promise<string> | undefined} */
  #token;

  /** @param {Options} options */
  constructor(options) {
    this.#options = { worker: "/bellpush-worker.js", provider: "web-push", ...options };
    const { gateway } = options;
    this.#base = gateway ? new URL(`${gateway.replace(/\/$/, "")}/v1/`, location.href) : new URL("..", import.meta.url);
  }

  /** Whether this browser has Web Push. On an iPhone only a site on the Home Screen does. */
  get canPush() {
    return "serviceWorker" in navigator && "PushManager" in window;
  }

  /**
   * Asks for permission, and makes this browser one of the user's devices. The first time, call it from a click.
   * @param {{label?: string}} [options]
   * @returns {Promise<string>} The device's id.
   */
  async subscribe({ label } = {}) {
    if (!this.canPush) throw new BellpushError("unsupported", "This browser has no push notifications here.");
    // First of all, since Safari asks only in direct answer to a click.
    if ((await Notification.requestPermission()) !== "granted") {
      throw new BellpushError("denied", "Notifications are blocked for this site.");
    }
    const { worker, provider } = this.#options;
    const { key } = await this.#call("GET", `vapid-key?${new URLSearchParams({ provider })}`);
    const registration = await navigator.serviceWorker.register(worker).catch((error) => {
      throw new BellpushError("no_worker", `Serve the service worker at ${worker}. ${error.message}`);
    });
    const starting = registration.active ? null : (registration.installing ?? registration.waiting);
    await new Promise((resolve) => {
      if (!starting) resolve(undefined);
      starting?.addEventListener("statechange", () => ["activated", "redundant"].includes(starting.state) && resolve(undefined));
    });

    const earlier = await registration.pushManager.getSubscription();
    if (earlier && base64url(earlier.options.applicationServerKey) !== key) await earlier.unsubscribe();
    /** @type {PushSubscription} */
    const token = await new Promise((resolve, reject) => {
      const fail = () => reject(new BellpushError("no_push_service", "This browser cannot reach its push service."));
      registration.pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: key }).then(resolve, fail);
      setTimeout(fail, SUBSCRIBE_WITHIN_MS);
    });
    const { id } = await this.#call("POST", "devices", { provider, token, label });
    const memo = JSON.stringify({ renewAt: new URL("devices/renew", this.#base), key, subscription: token });
    await (await caches.open(MEMO)).put("/bellpush-subscription", new Response(memo));
    return id;
  }

  /** Stops pushes to this browser. Call it at sign-out, while the token is still good. */
  async unsubscribe() {
    const token = await this.#subscription();
    if (!token) return;
    await caches.delete(MEMO);
    // Either stops the pushes, so it fails only if neither the push service nor the gateway can be reached.
    const both = [token.unsubscribe(), this.#call("POST", "devices/unregister", { provider: this.#options.provider, token })];
    await Promise.allSettled(both);
    await Promise.any(both);
  }

  async isSubscribed() {
    return (await this.#subscription()) !== null;
  }

  /**
   * A page of the inbox, newest first.
   * @param {View & {before?: string}} [view]
   * @returns {Promise<Item[]>}
   */
  async inbox(view = {}) {
    return (await this.#call("GET", `inbox?${query(view)}`)).items;
  }

  /** @returns {Promise<number>} */
  async unreadCount() {
    return (await this.#call("GET", "inbox/count")).count;
  }

  /** @param {State} state @param {string[]} ids @returns {Promise<number>} How many changed. */
  async mark(state, ids) {
    return (await this.#call("POST", "inbox/mark", { state, ids })).changed;
  }

  /** @param {State} state @param {string[]} [types] @returns {Promise<number>} How many changed. */
  async markAll(state, types) {
    return (await this.#call("POST", "inbox/mark-all", { state, types })).changed;
  }

  /** @returns {Promise<Preference[]>} */
  async preferences() {
    return (await this.#call("GET", "preferences")).preferences;
  }

  /** @param {string} type @param {string} channel @param {boolean | null} enabled @returns {Promise<Preference[]>} */
  async setPreference(type, channel, enabled) {
    return (await this.#call("PUT", "preferences", { type, channel, enabled })).preferences;
  }

  /**
   * Calls `onInbox` with the unread count and the newest items, now and whenever they change. It reconnects by itself.
   * @param {(inbox: Inbox) => void} onInbox
   * @param {View & {onError?: (error: unknown) => void}} [options] `onError` hears why it cannot connect.
   * @returns {() => void} Stops it.
   */
  watch(onInbox, { onError = console.warn, ...view } = {}) {
    const stopping = new AbortController();
    (async () => {
      for (let failures = 0; !stopping.signal.aborted; failures++) {
        try {
          if (await this.#stream(view, onInbox, stopping.signal)) failures = 0;
          // A WebSocket is never told why it was refused. This is, and gets a new token if that was why.
          else if (!stopping.signal.aborted) await this.inbox({ ...view, limit: 1 });
        } catch (error) {
          onError(error);
        }
        await new Promise((resolve) => setTimeout(resolve, Math.min(500 * 2 ** failures, 15_000) * (0.5 + Math.random())));
      }
    })();
    return () => stopping.abort();
  }

  /**
   * @param {View} view @param {(inbox: Inbox) => void} onInbox @param {AbortSignal} stopped
   * @returns {Promise<boolean>} Once it has ended, whether it ever worked.
   */
  async #stream(view, onInbox, stopped) {
    const protocols = ["bellpush", `bearer.${await this.#bearer()}`];
    if (stopped.aborted) return false;
    const socket = new WebSocket(new URL(`stream?${query(view)}`, this.#base).href.replace(/^http/, "ws"), protocols);
    return new Promise((resolve) => {
      let worked = false;
      let silence = setTimeout(end, SILENCE_MS);
      function end() {
        clearTimeout(silence);
        stopped.removeEventListener("abort", end);
        socket.close();
        resolve(worked);
      }
      stopped.addEventListener("abort", end);
      socket.onmessage = ({ data }) => {
        worked = true;
        clearTimeout(silence);
        silence = setTimeout(end, SILENCE_MS);
        const { type, ...inbox } = JSON.parse(data);
        if (type === "inbox") onInbox(inbox);
      };
      socket.onclose = ({ code }) => {
        if (code === 4401) this.#token = undefined;
        end();
      };
    });
  }

  async #subscription() {
    const registration = this.canPush ? await navigator.serviceWorker.getRegistration(this.#options.worker) : undefined;
    return (await registration?.pushManager.getSubscription()) ?? null;
  }

  #bearer() {
    const { token } = this.#options;
    this.#token ??= (async () => {
      const jwt = String(typeof token === "function" ? await token() : token).trim().replace(/^Bearer /, "");
      // It may be an error page, or JSON with the token inside, so it is neither kept nor shown.
      if (!/^[\w-]+\.[\w-]+\.[\w-]+$/.test(jwt)) throw new BellpushError("bad_token", "token must give the JWT alone, as text.");
      return jwt;
    })();
    this.#token.catch(() => {
      this.#token = undefined;
    });
    return this.#token;
  }

  /** @param {string} method @param {string} path @param {unknown} [body] @returns {Promise<any>} */
  async #call(method, path, body, mayRenewToken = true) {
    const headers = { authorization: `Bearer ${await this.#bearer()}`, "content-type": "application/json" };
    const response = await fetch(new URL(path, this.#base), { method, headers, body: JSON.stringify(body) });
    if (response.ok) return response.json();
    if (response.status === 401) {
      this.#token = undefined;
      if (mayRenewToken) return this.#call(method, path, body, false);
    }
    const { error } = await response.json().catch(() => ({}));
    throw new BellpushError(error?.code ?? "unavailable", error?.message ?? `The gateway answered ${response.status}.`);
  }
}
