// The token. The studio's tabs share it. It is never a cookie, which other ports would get.

import { $, onSubmit } from "./dom.js";

export const token = () => localStorage.getItem("token");

/** Never returns, as the page is loaded anew with the answer. */
export function askForToken() {
  $("login-refused").hidden = !token();
  $("login").showModal();
  return new Promise(() => {});
}

const printed = new URLSearchParams(location.search).get("token");
// Or it would go along with every link that is copied.
if (printed) history.replaceState(null, "", location.pathname + location.hash);
if (printed && /^[ -~]+$/.test(printed)) {
  // An outdated link must not sign the other tabs out.
  const headers = { Authorization: `Bearer ${printed}` };
  const refused = token() && (await fetch("api/tasks", { headers })).status === 401;
  if (!refused) localStorage.setItem("token", printed);
}

onSubmit($("login").querySelector("form"), (given) => {
  localStorage.setItem("token", given.token.trim());
  location.reload();
});
addEventListener("storage", () => $("login").open && location.reload());
