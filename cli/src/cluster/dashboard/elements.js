// Makes the page's elements. Whatever comes from the cluster reaches it as a text node, never as markup.

const MOST_ROWS = 500;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Changes only the parts that differ, so that a selection, the focus and a click outlast a refresh. */
export function show(target, children) {
  const old = [...target.childNodes];
  const next = [...fill(target.cloneNode(false), {}, children).childNodes];
  next.forEach((node, i) => {
    if (!old[i]) target.append(node);
    else if (old[i].cloneNode(false).isEqualNode(node.cloneNode(false))) {
      if (!old[i].isEqualNode(node)) show(old[i], [...node.childNodes]);
    } else old[i].replaceWith(node);
  });
  for (const extra of old.slice(next.length)) extra.remove();
}

// Each of these gives null for a value that is not known.
const unlessNull = (format) => (value) => (value ?? null) === null ? null : format(value);
export const number = unlessNull((value) => value.toLocaleString("en", { maximumSignificantDigits: 4 }));
export const percent = unlessNull((value) => `${Math.round(value)}%`);
export const size = unlessNull((bytes) => {
  const unit = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  return `${number(Math.round(bytes / 1024 ** unit * 10) / 10)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][unit]}`;
});
export const time = unlessNull((seconds) => {
  if (seconds < 0.001) return `${Math.round(seconds * 1e6)} µs`;
  if (seconds < 1) return `${Math.round(seconds * 1e3)} ms`;
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
});
export const firstLine = unlessNull((text) => html("span", { class: "wraps", title: text }, text.split("\n")[0]));
export const badge = (state) => html("span", { class: state }, state);
export const link = (kind, id, text = id) =>
  (id ?? null) === null ? null : html("a", { href: `#/${kind}/${encodeURIComponent(id)}` }, text);
export const jobOf = (item) => link("job", item.job) ?? item.program;

export function table(headings, rows) {
  const row = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell ?? "–")));
  const shown = rows.slice(0, MOST_ROWS).map((cells) => row("td", cells));
  if (rows.length > MOST_ROWS) shown.push(row("td", [`and ${rows.length - MOST_ROWS} more`]));
  return html("table", {}, ...(rows.length ? [row("th", headings), ...shown] : [row("th", ["None"])]));
}

/** Names and values in a row. Those without a value are left out. */
export const facts = (values) => html("dl", {}, ...Object.entries(values)
  .filter(([, value]) => (value ?? "") !== "")
  .map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));

/** A card of the page. `fill` hides it if it is given nothing. */
export function panel(id, title, { scrolls = false } = {}) {
  const body = html("div", scrolls ? { id, class: "scroll" } : { id });
  const section = html("section", { hidden: "" }, ...(title ? [html("h2", {}, title)] : []), body);
  return {
    section,
    body,
    fill(...children) {
      const present = children.filter(Boolean);
      section.hidden = present.length === 0;
      show(body, present);
    },
  };
}
