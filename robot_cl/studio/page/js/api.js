// Calls to the server. The token lives as long as the tab, and is never a cookie or in an address.

import { $, onSubmit } from "./dom.js";

/** Its message is for the user. */
export class Refusal extends Error {}

export const token = () => sessionStorage.getItem("token");

async function request(method, path, body) {
  const headers = { "Content-Type": "application/json" };
  if (token()) headers.Authorization = `Bearer ${token()}`;
  const response = await fetch(`api/${path}`, {
    method,
    headers,
    body: JSON.stringify(body),
  }).catch(() => Promise.reject(new Refusal("The studio does not answer. Is it still running?")));
  if (response.ok) return response;
  if (response.status === 401) return askForToken();
  const { error } = await response.json().catch(() => ({}));
  throw new Refusal(error ?? `The studio failed (${response.status}). Its terminal says why.`);
}

export const call = async (method, path, body) => (await request(method, path, body)).json();

export const download = async (path) => (await request("GET", path)).arrayBuffer();

export const episodePath = (id) => `episodes/${encodeURIComponent(id)}`;

/** Returns a function like `load` whose answer never comes if it has been called again since. */
export function newestOnly(load) {
  let calls = 0;
  return async (...values) => {
    const number = ++calls;
    const answer = load(...values);
    await Promise.allSettled([answer]);
    return number === calls ? answer : new Promise(() => {});
  };
}

function askForToken() {
  $("login-refused").hidden = !token();
  $("login").showModal();
  return new Promise(() => {});
}

onSubmit($("login").querySelector("form"), (given) => {
  sessionStorage.setItem("token", given.token.trim());
  location.reload();
});
