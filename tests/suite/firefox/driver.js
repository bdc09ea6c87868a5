// Plays the reader of docs/first-push.md: fills in the page, then tells the test what it shows.

const tell = (path, body) => fetch(path, { method: "POST", body });

// The test answers once Firefox has reached the push server. Subscribing before that would hang.
const key = await (await fetch("/key")).text();
const frame = document.createElement("iframe");
await new Promise((resolve) => document.body.append(Object.assign(frame, { src: "/index.html", onload: resolve })));

const page = frame.contentDocument;
const output = page.querySelector("pre");
const printed = new Promise((resolve) => new MutationObserver(resolve).observe(output, { childList: true }));
page.querySelector("input").value = ` ${key} `;
page.querySelector("button").click();
await printed;
await tell("/printed", output.textContent);

// A page gets no event when its worker shows a notification.
const registration = await navigator.serviceWorker.ready;
const watching = setInterval(async () => {
  const [shown] = await registration.getNotifications();
  if (!shown) return;
  clearInterval(watching);
  await tell("/shown", JSON.stringify({ title: shown.title, body: shown.body, tag: shown.tag, data: shown.data }));
}, 20);
