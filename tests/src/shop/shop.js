import { Bellpush } from "http://localhost:8787/v1/kit/inbox.js";

const bellpush = new Bellpush({ token: async () => (await fetch("/bellpush-token")).text() });
document.querySelector("bellpush-inbox").client = bellpush;

const show = (text) => document.querySelector("[role=status]").replaceChildren(text);

document.querySelector("#subscribe").onclick = () =>
  bellpush.subscribe({ label: "Your browser" }).then(
    () => show("Push is on."),
    (error) => show(`Push is not on: ${error.message}`),
  );

for (const button of document.querySelectorAll("li button")) {
  button.onclick = async () => show(await (await fetch("/buy", { method: "POST", body: button.value })).text());
}
