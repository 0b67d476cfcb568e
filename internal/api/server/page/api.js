// Asking the pool. Paths are relative, so that the page also works behind a proxy's prefix.

const tokenKey = "shardkeeper.token";

export const requestTimeout = 10_000;
export const tooManyToSearch = 507;

export const token = {
  get: () => sessionStorage.getItem(tokenKey),
  set: (text) => sessionStorage.setItem(tokenKey, text),
  forget: () => sessionStorage.removeItem(tokenKey),
};

// Failure has the code 0 when there was no answer.
export class Failure extends Error {
  constructor(code, message, problems = []) {
    super(message);
    Object.assign(this, { code, problems });
  }

  // isRefusal is true if the pool has answered that the request is wrong, or that it cannot serve such a request.
  get isRefusal() {
    return [400, 404, 414, 431, tooManyToSearch].includes(this.code);
  }
}

// queryOf takes a value or a list for each name. It leaves out what is empty, except in a list of several.
export function queryOf(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, given]) => {
    const values = [given].flat();
    return values.length > 1 || values[0] ? values.map((value) => [name, value]) : [];
  });
  return pairs.length > 0 ? `?${new URLSearchParams(pairs)}` : "";
}

// ask gives up when nothing has arrived for the timeout, so a long answer on a slow link still gets through.
async function ask(path, parameters, signal, read) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const silence = new AbortController();
  let timer;
  const restartTimer = () => {
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(), requestTimeout);
  };
  const progress = new TransformStream({ transform: (chunk, out) => (restartTimer(), out.enqueue(chunk)) });
  try {
    restartTimer();
    const signals = AbortSignal.any([silence.signal, signal].filter(Boolean));
    const answer = await fetch(`api/v1/${path}${queryOf(parameters)}`, { headers, signal: signals });
    const response = new Response(answer.body.pipeThrough(progress), { headers: answer.headers });
    if (answer.ok) return await read(response);
    const body = await response.json().catch(() => ({}));
    throw new Failure(answer.status, body.error ?? `The answer was ${answer.status}.`, body.problems);
  } catch (error) {
    if (error instanceof Failure) throw error;
    throw new Failure(0, `Shardkeeper ${silence.signal.aborted ? `has not answered for ${requestTimeout / 1000} s` : "does not answer"}.`);
  } finally {
    clearTimeout(timer);
  }
}

export function get(path, parameters, signal) {
  return ask(path, parameters, signal, (response) => response.json());
}

export function getLines(path, parameters, signal) {
  return ask(path, parameters, signal, async (response) =>
    (await response.text()).split("\n").filter(Boolean).map((line) => JSON.parse(line)));
}

// download saves an answer under the name that the server gives it. A plain link could not carry the token.
export function download(path, parameters) {
  return ask(path, parameters, null, async (response) => {
    const link = document.createElement("a");
    link.download = /filename="(.*)"/.exec(response.headers.get("Content-Disposition"))[1];
    link.href = URL.createObjectURL(await response.blob());
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  });
}
