const tokenKey = `plugbus-token:${location.pathname}`;

export const hasToken = () => sessionStorage.getItem(tokenKey) !== null;

// A header holds bytes, so the token is kept as its UTF-8.
export function setToken(token) {
  sessionStorage.setItem(tokenKey, String.fromCharCode(...new TextEncoder().encode(token.trim())));
}

let reading = new AbortController();

// Gives up the reads under way, so that the store stops working on them too.
export function abandonReads() {
  reading.abort();
  reading = new AbortController();
}

export const get = (route, query = {}) => request(`${route}?${new URLSearchParams(query)}`, { signal: AbortSignal.any([reading.signal, AbortSignal.timeout(60_000)]) });

export const post = (route, change) => request(route, { method: "POST", body: JSON.stringify(change) });

async function request(route, options) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(tokenKey)}`;
  let response, body;
  try {
    response = await fetch(`api/${route}`, { ...options, headers });
    body = await response.json();
  } catch {
    throw new Error(response ? `the answer (status ${response.status}) did not come from the console` : "the app does not answer");
  }
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
  return body;
}
