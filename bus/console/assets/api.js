const tokenKey = `plugbus-token:${location.pathname}`;
const readTimeoutMs = 30_000;

export const hasToken = () => sessionStorage.getItem(tokenKey) !== null;

// A header holds bytes, so the token is kept as its UTF-8.
export function setToken(token) {
  sessionStorage.setItem(tokenKey, String.fromCharCode(...new TextEncoder().encode(token.trim())));
}

// Parameters that are undefined are left out.
export function get(route, parameters, signal) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== undefined));
  return request(`${route}?${query}`, { signal: AbortSignal.any([signal, AbortSignal.timeout(readTimeoutMs)]) });
}

// A change has no timeout, because ending the request would stop it half way.
export const post = (route, change) => request(route, { method: "POST", body: JSON.stringify(change) });

class Failure extends Error {
  constructor(message, { status = 0, answered = false, count = 0 } = {}) {
    super(message);
    this.status = status;
    this.count = count; // the events that a change had acted on before it failed
    // The same request would be refused again.
    this.permanent = status >= 400 && status < 500 && status !== 408 && status !== 429;
    // The console may have carried the request out.
    this.lost = !answered && !this.permanent;
  }
}

async function request(route, options) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(tokenKey)}`;
  let response, text;
  try {
    response = await fetch(`api/${route}`, { ...options, headers });
    text = await response.text();
  } catch {
    throw new Failure("the app does not answer");
  }
  const { ok, status } = response;
  const body = parse(text);
  if (ok && body) return body;
  if (typeof body?.error === "string") throw new Failure(body.error, { status, answered: true, count: body.count });
  throw new Failure(`the answer (status ${status}) did not come from the console`, { status });
}

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined; // as for a proxy's error page
  }
}
