// Requests to the pool's API. Paths are relative, so that the page also works behind a proxy's prefix.

// Storage is shared by an origin, and a proxy may serve several pools on one, each under its own prefix.
const tokenKey = `shardkeeper.token ${location.pathname}`;

export const requestTimeout = 10_000;
export const tooManyToSearch = 507;

export const token = {
  get: () => sessionStorage.getItem(tokenKey),
  set: (text) => sessionStorage.setItem(tokenKey, text),
  forget: () => sessionStorage.removeItem(tokenKey),
};

// Failure is a failed request. Its code is the HTTP status, or 0 if there was no response.
export class Failure extends Error {
  constructor(code, message, problems = []) {
    super(message);
    Object.assign(this, { code, problems });
  }

  // isRefusal is true if the request is wrong or too large, so that repeating it would not help.
  get isRefusal() {
    return [400, 403, 404, 414, 431, tooManyToSearch].includes(this.code);
  }
}

// queryOf builds a query string from a value or a list for each name. It drops an empty value, unless that is one of several.
export function queryOf(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, given]) => {
    const values = [given].flat();
    return values.length > 1 || values[0] ? values.map((value) => [name, value]) : [];
  });
  return pairs.length > 0 ? `?${new URLSearchParams(pairs)}` : "";
}

// request times out only when no bytes have arrived for requestTimeout, so a long response on a slow link still succeeds.
async function request(path, parameters, signal, read) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const idle = new AbortController();
  let timer;
  const restartTimer = () => {
    clearTimeout(timer);
    timer = setTimeout(() => idle.abort(), requestTimeout);
  };
  const progress = new TransformStream({ transform: (chunk, out) => (restartTimer(), out.enqueue(chunk)) });
  try {
    restartTimer();
    const signals = AbortSignal.any([idle.signal, signal].filter(Boolean));
    const answer = await fetch(`api/v1/${path}${queryOf(parameters)}`, { headers, signal: signals });
    const response = new Response(answer.body.pipeThrough(progress), { headers: answer.headers });
    if (answer.ok) return await read(response);
    const body = await response.json().catch(() => ({}));
    throw new Failure(answer.status, body.error ?? `The answer was ${answer.status}.`, body.problems);
  } catch (error) {
    if (error instanceof Failure) throw error;
    throw new Failure(0, `Shardkeeper ${idle.signal.aborted ? `has not answered for ${requestTimeout / 1000} s` : "does not answer"}.`);
  } finally {
    clearTimeout(timer);
  }
}

export function get(path, parameters, signal) {
  return request(path, parameters, signal, (response) => response.json());
}

export function getLines(path, parameters, signal) {
  return request(path, parameters, signal, async (response) =>
    (await response.text()).split("\n").filter(Boolean).map((line) => JSON.parse(line)));
}

// download saves a response under the file name that the server gives. A plain link could not send the token.
export function download(path, parameters) {
  return request(path, parameters, null, async (response) => {
    const link = document.createElement("a");
    link.download = /filename="(.*)"/.exec(response.headers.get("Content-Disposition"))[1];
    link.href = URL.createObjectURL(await response.blob());
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  });
}
