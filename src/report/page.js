// Shows the recorded columns. Whatever comes from the input is set as text, never as markup.
//
// A row is a block's head or an instruction, with the same key in every column. Rows are grouped in
// chunks that stay plain text until they come into view, which keeps large functions quick.

const CHUNK_ROWS = 100;
const LIST_STEP = 200;
const LINE_HEIGHT = 18;
// A quoted name is taken whole, so that nothing inside it is mistaken for a value.
const NAME = /([%$^]?"(?:[^"\\]|\\.)*"|[%$^]\p{XID_Continue}+)/u;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
let columns = [];

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function withNames(node, text) {
  text.split(NAME).forEach((piece, index) => {
    if (index % 2 === 0 || piece.startsWith('"')) return node.append(piece);
    const name = element("span", "", piece);
    name.dataset.name = piece;
    node.append(name);
  });
  return node;
}

// Gives each column its rows, marked against its neighbours. An idle pass shares the last `shown`.
function compare(recorded) {
  let shown;
  return recorded.map((source) => {
    const column = { name: source.name, remarks: source.remarks ?? [], blocks: source.blocks, shown };
    if (!source.blocks) return column;
    column.rows = new Map();
    for (const block of source.blocks) {
      if (block.head) column.rows.set(`b${block.id}`, { text: block.head, isHead: true });
      for (const inst of block.insts) column.rows.set(`i${inst.id}`, { ...inst, block: block.id });
    }
    let line = 0;
    for (const [key, row] of column.rows) {
      const old = shown?.rows.get(key);
      if (shown && !old) row.mark = "added";
      else if (old && (old.text !== row.text || old.block !== row.block)) row.mark = "changed";
      Object.assign(row, { key, line });
      line += row.text.split("\n").length;
    }
    for (const [key, row] of shown?.rows ?? []) {
      if (!column.rows.has(key)) row.removedBy = column.name;
    }
    column.size = source.blocks.reduce((size, block) => size + block.insts.length, 0);
    column.shown = shown = column;
    return column;
  });
}

function drawRow(row) {
  const marks = ["row", row.isHead && "head", row.mark, row.removedBy && "doomed"];
  const node = withNames(element("div", marks.filter(Boolean).join(" ")), row.text);
  node.dataset.row = row.key;
  // A column is too narrow for most frame states.
  node.title = row.text.trim() + (row.removedBy ? `\n(removed by ${row.removedBy})` : "");
  return node;
}

function drawColumn(column) {
  column.code = element("div", "code");
  const rows = [...column.rows.values()];
  const waiting = new Map();
  const watcher = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      target.replaceChildren(...waiting.get(target).map(drawRow));
    }
  }, { root: column.code, rootMargin: "400px" });
  for (let first = 0; first < rows.length; first += CHUNK_ROWS) {
    const part = rows.slice(first, first + CHUNK_ROWS);
    const chunk = element("div", "chunk");
    if (first === 0) {
      chunk.append(...part.map(drawRow));
    } else {
      chunk.append(element("div", "row", part.map((row) => row.text).join("\n")));
      waiting.set(chunk, part);
      watcher.observe(chunk);
    }
    column.code.append(chunk);
  }
  column.code.append(element("div", "row", "}"));
  const title = element("h2", "", column.name, element("small", "", count(column.size, "instruction")));
  title.addEventListener("click", () => select(column));
  return (column.section = element("section", "", title, column.code));
}

function light(attribute, value) {
  const selector = `[${attribute}="${CSS.escape(value)}"]`;
  byId("lit").textContent =
    `${selector}, ${selector} rect { background: #ffd84d !important; color: #000 !important; stroke: #e6a700; stroke-width: 3 }`;
}

function reveal(column, row) {
  const { code } = column;
  const top = row.line * LINE_HEIGHT;
  if (top < code.scrollTop || top > code.scrollTop + code.clientHeight - 2 * LINE_HEIGHT) {
    code.scrollTop = top - code.clientHeight / 3;
  }
}

function pickRow(key) {
  light("data-row", key);
  for (const column of columns.filter((column) => column.rows?.has(key))) reveal(column, column.rows.get(key));
}

// Lights a value, and brings its first mention into view in the other columns.
function pickName(target) {
  const { name } = target.dataset;
  light("data-name", name);
  for (const column of columns.filter((column) => column.rows && !column.code.contains(target))) {
    const row = [...column.rows.values()].find((row) => row.text.includes(name) && row.text.split(NAME).includes(name));
    if (row) reveal(column, row);
  }
}

const lastLine = (row) => row.text.split("\n").pop().trim();

function link(row, className = "", text = lastLine(row)) {
  const button = element("button", className, element("code", "", text));
  button.addEventListener("click", () => pickRow(row.key));
  return button;
}

// An instruction as it read when a column's pass began, or else as some other column has it.
function rowBefore(column, id) {
  const key = `i${id}`;
  const candidates = [columns[columns.indexOf(column) - 1] ?? column, ...columns];
  const row = candidates.map((candidate) => candidate.shown.rows.get(key)).find(Boolean);
  return row ?? { key, text: "an instruction that is in no column" };
}

function explain(remark, column) {
  const verdict = element("span", remark.outcome, `${column.name}/${remark.code}`);
  const words = remark.message.split("`").map((piece, index) => (index % 2 ? element("code", "", piece) : piece));
  const steps = remark.path.map((id) => link(rowBefore(column, id), "step"));
  return [element("div", "", verdict, ": ", ...words), ...steps];
}

// Fills a panel, a step at a time.
function list(id, title, note, items, draw) {
  const [heading, body] = byId(id).children;
  heading.replaceChildren(title, element("small", "", note));
  body.replaceChildren(...(items.length ? [] : [element("div", "entry empty", "None.")]));
  const extend = (first) => {
    body.append(...items.slice(first, first + LIST_STEP).map((item) => element("div", "entry", ...draw(item))));
    if (first + LIST_STEP >= items.length) return;
    const more = element("button", "more", `${items.length - first - LIST_STEP} more…`);
    more.addEventListener("click", () => (more.remove(), extend(first + LIST_STEP)));
    body.append(more);
  };
  extend(0);
}

function listAllocations() {
  const sites = new Map();
  for (const column of columns) {
    for (const row of column.rows?.values() ?? []) {
      if (row.allocates && !sites.has(row.id)) sites.set(row.id, { row, column, reasons: [] });
      if (sites.has(row.id)) sites.get(row.id).removedBy = row.removedBy;
    }
    for (const remark of column.remarks) sites.get(remark.subject)?.reasons.push([remark, column]);
  }
  const all = [...sites.values()];
  const before = all.filter((site) => site.column === columns[0]).length;
  const after = all.filter((site) => !site.removedBy).length;
  // Those that blame a use come first, since a host can act on them.
  const blames = (site) => site.reasons.some(([remark]) => remark.path.length > 0);
  all.sort((left, right) => blames(right) - blames(left));
  list("allocations", "Allocations", `${before} before, ${after} after`, all, (site) => {
    const made = site.column === columns[0] ? "" : `added by ${site.column.name}, `;
    // A pass that blames a use has moved the allocation there, not done away with it.
    const isMoved = site.reasons.some(([remark, column]) => remark.path.length > 0 && column.name === site.removedBy);
    const fate = site.removedBy ? `${isMoved ? "moved" : "removed"} by ${site.removedBy}` : "kept";
    // A pass that runs twice gives its reason twice.
    const reasons = new Map(site.reasons.map((reason) => [reason[1].name + reason[0].code, reason]));
    return [
      link(site.row),
      element("b", site.removedBy ? "done" : "missed", made + fate),
      ...[...reasons.values()].flatMap((reason) => explain(...reason)),
    ];
  });
}

function select(column) {
  const { shown } = column;
  for (const other of columns) {
    other.button.classList.toggle("selected", other === column);
    other.section?.classList.toggle("selected", other === shown);
  }
  shown.section.scrollIntoView({ inline: "nearest", block: "nearest" });
  const when = column === columns[0] ? "at the start" : `after ${column.name}`;
  const [heading, body] = byId("graph").children;
  heading.replaceChildren("Graph", element("small", "", when));
  body.replaceChildren(drawGraph(shown.blocks, pickRow));
  body.scrollLeft = (body.scrollWidth - body.clientWidth) / 2;
  const exits = [...shown.rows.values()].filter((row) => row.rebuilt !== undefined);
  list("exits", "Exits", `what each rebuilds ${when}`, exits, (row) => [
    // What it puts off is listed below.
    link(row, "", lastLine(row).split(/ (?:pending|where) \[/)[0]),
    row.rebuilt ? withNames(element("code"), row.rebuilt) : element("div", "empty", "Only its frames."),
  ]);
  list("remarks", "Remarks", column === columns[0] ? "" : `of ${column.name}`, column.remarks, (remark) => [
    ...(remark.subject === undefined ? [] : [link(rowBefore(column, remark.subject))]),
    ...explain(remark, column),
  ]);
}

function show(recorded) {
  document.title = `unheap: ${recorded.name}`;
  columns = compare(recorded.columns);
  byId("lit").textContent = "";
  byId("columns").replaceChildren(...columns.filter((column) => column.rows).map(drawColumn));
  byId("passes").replaceChildren(...columns.map((column) => {
    column.button = element("button", column.rows ? "" : "idle", column.name);
    if (!column.rows) column.button.title = "changed nothing";
    column.button.addEventListener("click", () => select(column));
    return column.button;
  }));
  const last = columns.at(-1).shown;
  byId("summary").textContent = `${columns[0].size} → ${count(last.size, "instruction")}`;
  listAllocations();
  select(last);
}

document.addEventListener("click", ({ target }) => target.dataset?.name && pickName(target));
document.addEventListener("keydown", ({ key }) => key === "Escape" && (byId("lit").textContent = ""));
byId("error").textContent = data.error ?? "";
byId("error").hidden = !data.error;
const chooser = byId("functions");
for (const recorded of data.functions) chooser.append(element("option", "", `@${recorded.name}`));
chooser.addEventListener("change", () => show(data.functions[chooser.selectedIndex]));
// The last function is the one that a dump is of.
chooser.selectedIndex = data.functions.length - 1;
if (data.functions.length) show(data.functions.at(-1));
