// Asks for the token, picks the page that the address names, and keeps it fresh.

import { getJson, hasToken, setToken } from "./head.js";
import { actorPage, jobPage, nodePage, overview } from "./pages.js";

const REFRESH_MS = 1000;
const PAGES = new Map([["job", jobPage], ["actor", actorPage], ["node", nodePage]]);

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** For #/job/ID, #/actor/ID and #/node/ID. A bare #ID is a job's. */
function pageAt(hash) {
  const [, kind, id] = hash.startsWith("#/") ? hash.split("/") : ["", "job", hash.slice(1)];
  return id && PAGES.has(kind) ? PAGES.get(kind)(decodeURIComponent(id)) : overview();
}

let open = {};

async function refresh() {
  if (open.hash !== location.hash) {
    open = { hash: location.hash, page: pageAt(location.hash) };
    main.replaceChildren(...open.page.sections);
  }
  const cluster = await getJson("api/cluster");
  const alive = cluster.nodes.filter((node) => node.alive).length;
  byId("summary").textContent = `Nodes: ${alive} · Jobs: ${cluster.jobs.RUNNING} running, ${cluster.jobs.PENDING} pending`;
  await open.page.refresh(cluster);
}

function showLogin() {
  byId("login").hidden = hasToken();
  byId("forget").hidden = main.hidden = !hasToken();
}

const nextAction = () => new Promise((resolve) => {
  window.onhashchange = resolve;
  byId("forget").onclick = () => resolve(setToken(null));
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
    showLogin();
    if (hasToken() && !document.hidden) {
      try {
        await refresh();
        byId("trouble").textContent = "";
      } catch (error) {
        byId("trouble").textContent = error instanceof TypeError ? "The head does not answer." : error.message;
        showLogin();
      }
    }
    await Promise.race([action, pause(REFRESH_MS)]);
  }
}

keepRefreshing();
