// Asking the pool. Paths are relative, so that the page also works behind a proxy's prefix.

const tokenKey = "shardkeeper.token";

export const token = {
  get: () => sessionStorage.getItem(tokenKey),
  set: (text) => sessionStorage.setItem(tokenKey, text),
  forget: () => sessionStorage.removeItem(tokenKey),
};

// Failure has the code 0 when there was no answer.
export class Failure extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

// queryOf leaves out what is empty.
export function queryOf(parameters) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return query && `?${query}`;
}

async function ask(path, parameters, signal, read) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  let response;
  try {
    response = await fetch(`api/v1/${path}${queryOf(parameters)}`, { headers, signal });
    if (response.ok) return await read(response);
  } catch {
    throw new Failure(0, "Shardkeeper does not answer.");
  }
  const body = await response.json().catch(() => ({}));
  throw new Failure(response.status, body.error ?? `The answer was ${response.status}.`);
}

export function get(path, parameters, signal) {
  return ask(path, parameters, signal, (response) => response.json());
}

export function getLines(path, parameters, signal) {
  return ask(path, parameters, signal, async (response) => (await response.text()).split("\n").filter(Boolean).map((line) => JSON.parse(line)));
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
