// Whatever comes from the cluster reaches the page as a text node, never as markup.

const REFRESH_MS = 1000;
const MOST_ROWS = 500;
const LOG_CHARACTERS = 200000;
const TOKEN_KEY = "troupe-token";

const byId = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 4 });
const gibibytes = (bytes) => `${number(Math.round(bytes / 2 ** 30 * 10) / 10)} GiB`;
const jobRoute = (id) => `api/jobs/${encodeURIComponent(id)}`;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const badge = (state) => html("span", { class: state }, state);

/** Replaces an element's children only if they differ, so that a selection or the focus outlasts a refresh. */
function show(target, children) {
  const next = fill(target.cloneNode(false), {}, children);
  if (!next.isEqualNode(target)) target.replaceChildren(...next.childNodes);
}

function showTable(id, headings, rows) {
  const row = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell ?? "–")));
  const shown = rows.slice(0, MOST_ROWS).map((cells) => row("td", cells));
  if (rows.length > MOST_ROWS) shown.push(row("td", [`and ${rows.length - MOST_ROWS} more`]));
  show(byId(id), rows.length ? [row("th", headings), ...shown] : [row("th", ["None"])]);
}

function setToken(token) {
  if (token) localStorage.setItem(TOKEN_KEY, token);
  else localStorage.removeItem(TOKEN_KEY);
  byId("login").hidden = Boolean(token);
  byId("forget").hidden = document.querySelector("main").hidden = !token;
}

async function get(route) {
  const response = await fetch(route, { headers: { Authorization: `Bearer ${localStorage.getItem(TOKEN_KEY)}` } });
  if (response.status === 401) {
    setToken(null);
    throw new Error("The head refused that token.");
  }
  if (!response.ok) throw new Error(await response.text());
  return response;
}
const getJson = async (route) => (await get(route)).json();

function usage(node, resource, format = number) {
  const total = node.capacity[resource];
  if (!node.alive || !total) return null;
  const used = total - node.available[resource];
  return html("span", {}, html("progress", { max: total, value: used }), `${format(used)} of ${format(total)}`);
}

function showCluster({ nodes, pending, jobs }) {
  const alive = nodes.filter((node) => node.alive);
  byId("summary").textContent = `Nodes: ${alive.length} · Jobs: ${jobs.RUNNING} running, ${jobs.PENDING} pending`;
  showTable("nodes", ["Node", "State", "Host", "CPUs held", "GPUs held", "Memory reserved", "Labels"],
    nodes.map((node) => [node.id, badge(node.state), node.host, usage(node, "cpus"), usage(node, "gpus"),
      usage(node, "memory", gibibytes), Object.entries(node.labels).map((pair) => pair.join("=")).join(" ")]));
  const gpus = alive.flatMap((node) => node.gpus.map((gpu) => [node.id, gpu.uuid,
    gpu.holders.map((holder) => `${holder.what} (${number(holder.share * 100)}%)`).join(", ") || "free"]));
  showTable("gpus", ["Node", "GPU", "Held by"], gpus);
  showTable("pending", ["What", "For", "Because"],
    pending.map((wait) => [wait.what, `${Math.round(wait.waited_s)} s`, wait.why]));
  byId("gpus").parentElement.hidden = gpus.length === 0;
  byId("pending").parentElement.hidden = pending.length === 0;
}

function showJobs(jobs) {
  showTable("jobs", ["Job", "Status", "Submitted", "Took", "Node", "Command"], [...jobs].reverse().map((job) => [
    html("a", { href: `#${encodeURIComponent(job.submission_id)}` }, job.submission_id), badge(job.status),
    new Date(job.start_time).toLocaleString(), job.end_time && `${number((job.end_time - job.start_time) / 1000)} s`,
    job.driver_node_id, html("code", { title: job.entrypoint }, job.entrypoint)]));
}

function showActors(actors) {
  showTable("actors", ["Type", "Name", "Namespace", "State", "Node", "Restarts"], actors.map((actor) =>
    [actor.type, actor.name, actor.namespace, badge(actor.state), actor.node, actor.restarts]));
}

function plot(title, points, key) {
  const data = points.filter((point) => key in point);
  if (data.length === 0) return [];
  const [left, right, top, bottom] = [60, 545, 10, 130];
  const axis = (values, from, to) => {
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return { low, high, at: (value) => from + (high > low ? (value - low) / (high - low) : 0.5) * (to - from) };
  };
  const x = axis(data.map((point) => point.step), left, right);
  const y = axis(data.map((point) => point[key]), bottom, top);
  const grid = [y.low, (y.low + y.high) / 2, y.high].flatMap((value) => [
    svg("line", { x1: left, x2: right, y1: y.at(value), y2: y.at(value) }),
    svg("text", { x: left - 6, y: y.at(value) + 4, "text-anchor": "end" }, number(value))]);
  return [html("figure", {}, html("figcaption", {}, `${title}: ${number(data.at(-1)[key])}`),
    svg("svg", { viewBox: "0 0 550 150", role: "img", "aria-label": `${title} by step` }, ...grid,
      svg("text", { x: left, y: 146 }, `step ${x.low}`),
      svg("text", { x: right, y: 146, "text-anchor": "end" }, `step ${x.high}`),
      svg("polyline", { points: data.map((point) => `${x.at(point.step)},${y.at(point[key])}`).join(" ") })))];
}

/** The job whose log is on the page, and how far that has been read. */
let open = null;

async function showJob(jobs) {
  const job = jobs.find((each) => `#${encodeURIComponent(each.submission_id)}` === location.hash) ?? jobs.at(-1);
  byId("job").hidden = !job;
  if (!job) return;
  const log = byId("log");
  if (open?.id !== job.submission_id || open.start !== job.start_time) {
    open = { id: job.submission_id, start: job.start_time, offset: 0, decoder: new TextDecoder() };
    log.textContent = "";
  }
  show(byId("job-title"), [`${job.submission_id} `, badge(job.status)]);
  show(byId("job-message"), [job.message]);
  if (open.ended) return;

  const output = await get(`${jobRoute(open.id)}/output?offset=${open.offset}&last=${LOG_CHARACTERS}`);
  const text = open.decoder.decode(await output.arrayBuffer(), { stream: true });
  open.offset = output.headers.get("Troupe-Next-Offset");
  if (text) {
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
    log.textContent = (log.textContent + text).slice(-LOG_CHARACTERS);
    if (atEnd) log.scrollTop = log.scrollHeight;
  }
  const points = await getJson(`${jobRoute(open.id)}/metrics`);
  show(byId("plots"), [...plot("Loss", points, "loss"), ...plot("Tokens per second", points, "tokens_per_s")]);
  open.ended = output.headers.get("Troupe-Ended") === "1";
}

async function refresh() {
  const [cluster, jobs, actors] = await Promise.all(["api/cluster", "api/jobs/", "api/cluster/actors"].map(getJson));
  showCluster(cluster);
  showJobs(jobs);
  showActors(actors);
  await showJob(jobs);
}

const nextAction = () => new Promise((resolve) => {
  window.onhashchange = resolve;
  byId("login").onsubmit = (event) => {
    event.preventDefault();
    setToken(byId("token").value.replace(/[^!-~]/g, ""));
    byId("token").value = "";
    resolve();
  };
});

async function keepRefreshing() {
  for (;;) {
    const action = nextAction();
    if (localStorage.getItem(TOKEN_KEY)) {
      try {
        await refresh();
        byId("trouble").textContent = "";
      } catch (error) {
        byId("trouble").textContent = error instanceof TypeError ? "The head does not answer." : error.message;
      }
    }
    await Promise.race([action, pause(REFRESH_MS)]);
  }
}

byId("forget").onclick = () => setToken(null);
setToken(localStorage.getItem(TOKEN_KEY));
keepRefreshing();
