// Calls to the server.

import { askForToken, token } from "./token.js";

/** Its message is for the user. Its `cause` is the HTTP status, if there was an answer. */
export class Refusal extends Error {}

/** A newer call has made this one's answer useless. */
export class Superseded extends Error {}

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
  const cause = response.status;
  throw new Refusal(error ?? `The studio failed (${cause}). Its terminal says why.`, { cause });
}

export const call = async (method, path, body) => (await request(method, path, body)).json();

export const download = async (path) => (await request("GET", path)).arrayBuffer();

export const episodePath = (id) => `episodes/${encodeURIComponent(id)}`;

/** Returns a function like `load` that is `Superseded` if it has been called again since. */
export function newestOnly(load) {
  let calls = 0;
  return async (...values) => {
    const number = ++calls;
    const answer = load(...values);
    await Promise.allSettled([answer]);
    if (number !== calls) throw new Superseded();
    return answer;
  };
}
