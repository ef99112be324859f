// Asking the server. The four scripts are served as one module, in the order of routes.py.
const token = new URLSearchParams(location.search).get("token");

async function request(path, query = {}, options = {}) {
  let reply;
  try {
    const headers = { Authorization: `Bearer ${token}` };
    reply = await fetch(`/api/${path}?${new URLSearchParams(query)}`, { headers, ...options });
  } catch {
    throw new Error("kneeoa review is not running. Start it again, and open its new link.");
  }
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({ error: "The server has failed." }));
  throw Object.assign(new Error(error), { status: reply.status });
}

const ask = async (path, query) => (await request(path, query)).json();
const send = (path, body, query) => request(path, query, { method: "POST", body });

async function greysOf(path) {
  const reply = await request(path);
  if (reply.status === 204) return null;
  const greys = new Uint16Array(await reply.arrayBuffer());
  const width = Number(reply.headers.get("X-Width"));
  return { greys, width, height: greys.length / width, box: JSON.parse(reply.headers.get("X-Box")) };
}

const KEPT_PICTURES = 16;
const pictures = new Map();

/** A knee's picture and its film's, fetched once. */
function picturesOf(id) {
  const both = pictures.get(id) ?? Promise.all(["picture", "film"].map((part) => greysOf(`knees/${id}/${part}`)));
  pictures.delete(id);
  pictures.set(id, both);
  if (pictures.size > KEPT_PICTURES) pictures.delete(pictures.keys().next().value);
  both.catch(() => pictures.delete(id));
  return both;
}
