// Each page is made once, and then refreshed with the cluster's status.

import { trainingPlots, usagePlots } from "./charts.js";
import { badge, facts, html, jobOf, link, number, panel, percent, size, table, time } from "./elements.js";
import { getJson, getText, jobRoute } from "./head.js";
import {
  actorsTable, callPanels, cpuOf, gpuOf, gpusTable, logPanel, memoryOf, stackPanel, workersTable,
} from "./panels.js";

const heading = (text, state) => html("h2", { id: "title" }, `${text} `, badge(state));
const labelsOf = (node) => Object.entries(node.labels).map((pair) => pair.join("=")).join(" ");
const took = (job) => job.end_time && time((job.end_time - job.start_time) / 1000);

function held(node, resource, format = number) {
  const total = node.capacity[resource];
  if (!node.alive || !total) return null;
  const taken = total - node.available[resource];
  return html("span", {}, html("progress", { max: total, value: taken }), `${format(taken)} of ${format(total)}`);
}

function autoscalerParts({ types, notes, decisions }) {
  return [
    table(["Type", "Serving", "Starting", "Draining", "Minimum", "Maximum"],
      types.map((type) => [type.name, type.serving, type.starting, type.draining, type.min, type.max])),
    ...notes.map((note) => html("p", {}, note)),
    ...decisions.map((decision) => html("p", { class: "faint" }, `${time(decision.age_s)} ago: ${decision.text}`))];
}

export function overview() {
  const nodes = panel("nodes", "Nodes", { scrolls: true });
  const gpus = panel("gpus", "GPUs", { scrolls: true });
  const pending = panel("pending", "Pending", { scrolls: true });
  const scaling = panel("autoscaler", "Autoscaler", { scrolls: true });
  const jobs = panel("jobs", "Jobs", { scrolls: true });
  const actors = panel("actors", "Actors", { scrolls: true });
  return {
    sections: [nodes, gpus, pending, scaling, jobs, actors].map((each) => each.section),
    async refresh(cluster) {
      const shown = cluster.nodes.filter((node) => node.alive || !("troupe.machine" in node.labels));
      nodes.fill(table(["Node", "State", "Host", "CPU", "CPUs held", "Memory", "Memory reserved", "GPUs held", "Labels"],
        shown.map((node) => [link("node", node.id), badge(node.state), node.host, percent(node.cpu_percent),
          held(node, "cpus"), size(node.rss_bytes), held(node, "memory", size), held(node, "gpus"), labelsOf(node)])));
      gpus.fill(gpusTable(cluster.nodes));
      pending.fill(cluster.pending.length > 0 && table(["What", "For", "Because"],
        cluster.pending.map((wait) => [wait.what, time(wait.waited_s), html("span", { class: "wraps" }, wait.why)])));
      scaling.fill(...(cluster.autoscaler ? autoscalerParts(cluster.autoscaler) : []));
      jobs.fill(table(["Job", "Status", "Priority", "Submitted", "Took", "Node", "Command"],
        (await getJson("api/jobs/")).reverse().map((job) => [
          link("job", job.submission_id), badge(job.status), job.priority, new Date(job.start_time).toLocaleString(),
          took(job), link("node", job.driver_node_id), html("code", { title: job.entrypoint }, job.entrypoint)])));
      const all = await getJson("api/cluster/actors", { all: 1 });
      const isDead = (actor) => actor.state === "dead";
      actors.fill(actorsTable([...all.filter((actor) => !isDead(actor)), ...all.filter(isDead).reverse().slice(0, 20)]));
    },
  };
}

/** What the pages of a job, an actor and a node have in common. `own` panels come after the plots. */
function detailPage(logTitle, own = []) {
  const parts = {
    about: panel("about"), usage: panel("usage", "Use over time"), calls: callPanels(), log: logPanel(logTitle), stacks: stackPanel(),
  };
  const sections = [parts.about, parts.usage, ...own].map((each) => each.section);
  return { ...parts, sections: [...sections, ...parts.calls.sections, parts.log.section, parts.stacks.section] };
}

export function jobPage(id) {
  const training = panel("plots", "Training");
  const workers = panel("workers", "Processes", { scrolls: true });
  const actors = panel("actors", "Actors", { scrolls: true });
  const page = detailPage("Log", [training, workers, actors]);
  return {
    sections: page.sections,
    async refresh() {
      const job = await getJson(jobRoute(id));
      page.about.fill(heading(`Job ${id}`, job.status), html("p", { class: "wraps" }, job.message), facts({
        Command: html("code", {}, job.entrypoint), Priority: job.priority, Submitted: new Date(job.start_time).toLocaleString(),
        Took: took(job), Node: link("node", job.driver_node_id) }));
      await page.log.follow(job);
      page.usage.fill(usagePlots(await getJson("api/usage/job", { id })));
      training.fill(trainingPlots(await getJson(`${jobRoute(id)}/metrics`)));
      page.stacks.workers = await getJson("api/cluster/workers", { job: id });
      workers.fill(page.stacks.workers.length > 0 && workersTable(page.stacks.workers));
      const own = (await getJson("api/cluster/actors", { all: 1, job: id })).filter((actor) => actor.namespace !== "troupe.jobs");
      actors.fill(own.length > 0 && actorsTable(own));
      await page.calls.refresh({ job: id });
    },
  };
}

export function actorPage(id) {
  const page = detailPage("Log");
  return {
    sections: page.sections,
    async refresh() {
      // An actor without a name leaves the listing when it ends, but its calls and its log stay.
      await page.calls.refresh({ actor: id });
      page.log.set(await getText("api/actors/log", { name: id }).catch(() => ""));
      const actor = await getJson("api/actors/find", { name: id });
      page.about.fill(heading(`Actor ${actor.name || id}`, actor.state), facts({
        Id: id, Type: actor.type, Namespace: actor.namespace, Job: jobOf(actor), Node: link("node", actor.node), Pid: actor.pid,
        CPU: actor.pid && cpuOf(actor), Memory: actor.pid && memoryOf(actor), GPU: gpuOf(actor), Running: actor.running,
        Queued: number(actor.queued), Restarts: actor.restarts,
        Kind: [actor.detached && "detached", actor.durable && "durable", actor.shares_worker && "shares its worker"]
          .filter(Boolean).join(", ") }), actor.cause && html("pre", {}, actor.cause));
      page.stacks.workers = actor.pid ? [actor] : [];
      page.usage.fill(usagePlots(await getJson("api/usage/process", { id: actor.process })));
    },
  };
}

export function nodePage(id) {
  const gpus = panel("gpus", "GPUs");
  const workers = panel("workers", "Processes", { scrolls: true });
  const page = detailPage("Its workers' output", [gpus, workers]);
  return {
    sections: page.sections,
    async refresh(cluster) {
      const node = cluster.nodes.find((each) => String(each.id) === id);
      if (!node) throw new Error(`There is no node ${id}.`);
      const part = (whole, taken, total) => whole && `${size(whole[taken])} of ${size(whole[total])}`;
      page.about.fill(heading(`Node ${id}`, node.state), facts({
        Host: node.host, CPU: percent(node.cpu_percent), "CPUs held": held(node, "cpus"), Memory: size(node.rss_bytes),
        "Memory reserved": held(node, "memory", size), "Machine's memory": part(node.machine_memory, "used_bytes", "limit_bytes"),
        Store: part(node.store, "used_bytes", "capacity_bytes"), Spilled: size(node.store?.spilled_bytes), Labels: labelsOf(node) }));
      gpus.fill(gpusTable([node]));
      page.usage.fill(usagePlots(await getJson("api/usage/node", { id })));
      page.stacks.workers = await getJson("api/cluster/workers", { node: id });
      workers.fill(workersTable(page.stacks.workers));
      await page.calls.refresh({ node: id });
      if (node.alive) page.log.set(await getText(`api/cluster/nodes/${id}/log`));
    },
  };
}
