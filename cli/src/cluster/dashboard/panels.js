// The parts that several pages have.

import { timeline } from "./charts.js";
import { badge, firstLine, html, jobOf, link, number, panel, percent, size, table, time } from "./elements.js";
import { get, getJson, jobRoute } from "./head.js";

const LOG_CHARACTERS = 200000;
const CALLS_OF_EACH_STATE = 400;

const used = (value, reserved) => value && (reserved ? `${value} (holds ${reserved})` : value);
export const cpuOf = (item) => used(percent(item.cpu_percent), item.held.cpus > 0 && number(item.held.cpus));
export const memoryOf = (item) => used(size(item.rss_bytes), item.held.memory > 0 && size(item.held.memory));
export const gpuOf = (item) => item.held.gpus > 0
  ? used(`${percent(item.gpu_percent) ?? "?"}, ${size(item.gpu_memory_bytes) ?? "?"}`, number(item.held.gpus)) : null;

/** A job's own command is an actor too, but has the job's page. */
export const actorsTable = (actors) => table(
  ["Actor", "Type", "State", "Job", "Node", "CPU", "Memory", "Queued", "Restarts", "Cause"],
  actors.filter((actor) => actor.namespace !== "troupe.jobs").map((actor) => [
    link("actor", actor.id, [actor.namespace, actor.name].filter(Boolean).join("/") || actor.id), actor.type,
    badge(actor.state), jobOf(actor), link("node", actor.node), actor.pid && cpuOf(actor), actor.pid && memoryOf(actor),
    number(actor.queued), actor.restarts, firstLine(actor.cause)]));

function roleOf(worker) {
  if (worker.role === "job") return "the job's command";
  return link("actor", worker.actor, `actor ${worker.name ?? worker.type}`) ?? worker.type ?? worker.role;
}

export const workersTable = (workers) => table(["What", "Job", "Node", "Pid", "CPU", "Memory", "GPU", "Running"],
  workers.map((worker) => [roleOf(worker), jobOf(worker), link("node", worker.node), worker.pid, cpuOf(worker),
    memoryOf(worker), gpuOf(worker), worker.running]));

export function gpusTable(nodes) {
  const rows = nodes.filter((node) => node.alive).flatMap((node) => node.gpus.map((gpu) => [
    link("node", node.id), gpu.uuid, percent(gpu.percent), gpu.total_bytes && `${size(gpu.used_bytes)} of ${size(gpu.total_bytes)}`,
    gpu.holders.map((holder) => `${holder.what} (${percent(holder.share * 100)})`).join(", ") || "free"]));
  return rows.length > 0 && table(["Node", "GPU", "Load", "Memory", "Held by"], rows);
}

/** The timeline and the list of calls. */
export function callPanels() {
  const [lanes, list] = [panel("timeline", "Timeline"), panel("calls", "Calls", { scrolls: true })];
  const order = ["running", "waiting", "failed", "queued", "cancelled", "succeeded"];
  return {
    sections: [lanes.section, list.section],
    async refresh(filter) {
      const calls = await getJson("api/cluster/tasks", { all: 1, limit: CALLS_OF_EACH_STATE, ...filter });
      lanes.fill(timeline(calls));
      calls.sort((a, b) => order.indexOf(a.state) - order.indexOf(b.state));
      list.fill(table(["Call", "Id", "State", "Node", "Age", "Ran", "Waits for, or failure"], calls.map((call) => [
        link("actor", call.actor, call.name) ?? call.name, call.id, badge(call.state), link("node", call.node),
        time(call.age_s), time(call.ran_s), firstLine(call.failure ?? call.waits_for)])));
    },
  };
}

export function logPanel(title) {
  const text = html("pre", { id: "log", tabindex: 0 });
  const section = html("section", {}, html("h2", {}, title), text);
  const set = (content) => {
    if (content.slice(-LOG_CHARACTERS) === text.textContent) return;
    const atEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 20;
    text.textContent = content.slice(-LOG_CHARACTERS);
    if (atEnd) text.scrollTop = text.scrollHeight;
  };
  let read = {};
  return {
    section,
    set,
    /** Goes on from where it has read that job's log. */
    async follow(job) {
      if (read.start !== job.start_time) {
        read = { start: job.start_time, offset: 0, decoder: new TextDecoder() };
        set("");
      }
      const output = await get(`${jobRoute(job.submission_id)}/output`, { offset: read.offset, last: LOG_CHARACTERS });
      set(text.textContent + read.decoder.decode(await output.arrayBuffer(), { stream: true }));
      read.offset = output.headers.get("Troupe-Next-Offset");
    },
  };
}

async function stacksOf(worker) {
  const processes = await getJson(`api/cluster/nodes/${worker.node}/stacks`, { pid: worker.pid });
  return processes.map((process) => [
    `== ${process.name}, pid ${process.pid} on node ${worker.node}`, ...(process.problem ? [`(${process.problem})`] : []),
    ...process.stacks.flatMap((stack) => [`${stack.title}:`, ...stack.frames.map((frame) => `    ${frame}`)]), "\n",
  ].join("\n")).join("");
}

/** Set `workers` to those whose stacks its button reads. */
export function stackPanel() {
  const button = html("button", { id: "read-stacks" }, "Read stacks");
  const text = html("pre", { id: "stacks", tabindex: 0, hidden: "" });
  const result = { section: html("section", {}, html("h2", {}, "Stacks"), button, text), workers: [] };
  button.onclick = async () => {
    button.disabled = true;
    text.hidden = false;
    text.textContent = result.workers.length > 0 ? "" : "There is no process to read.";
    for (const worker of result.workers) text.append(await stacksOf(worker).catch((error) => `${error.message}\n`));
    button.disabled = false;
  };
  return result;
}
