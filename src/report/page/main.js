// Keeps the panels in step with the view, and redraws only what a change of view touches.

const chooser = /** @type {HTMLSelectElement} */ (byId("functions"));
const graph = new Graph();
/** @type {FunctionHistory} */
let shownStory;
/** @type {CodeColumn[]} */
let shownColumns;

/** @param {View} of */
const selectedPass = (of) => shownStory.passes[of.pass] ?? shownStory.passes[shownStory.listings[shownStory.listings.length - 1].pass];

function drawFunction() {
  const recorded = record.functions[view.func];
  const story = (shownStory = new FunctionHistory(recorded));
  document.title = `unheap: ${recorded.name}`;
  chooser.selectedIndex = view.func;
  shownColumns = story.listings.map((listing) => new CodeColumn(listing, story.passes[listing.pass].name));
  byId("columns").replaceChildren(...shownColumns.map((column) => column.section));
  byId("passes").replaceChildren(...story.passes.map((pass) => {
    const isIdle = pass.after.pass !== pass.position;
    const node = button(isIdle ? "idle" : "", () => go({ pass: pass.position }), pass.name);
    node.title = isIdle ? `${pass.description}. Here it changed nothing.` : pass.description;
    return node;
  }));
  const [before, after] = [story.listings[0], story.listings[story.listings.length - 1]].map((it) => it.rows.length - it.blocks.length);
  byId("summary").textContent = `${before} → ${count(after, "instruction")}`;
  drawTabs(story);
}

/**
 * Puts the pass's column at the right edge, so that the one before it is in view too.
 * @param {Pass} pass
 */
function showPass(pass) {
  [...byId("passes").children].forEach((node, position) => (node.ariaPressed = String(position === pass.position)));
  for (const { listing, section } of shownColumns) {
    section.classList.toggle("selected", listing === pass.after);
    if (listing === pass.after) byId("columns").scrollLeft = listing.pass && section.offsetLeft + section.offsetWidth - byId("columns").clientWidth;
  }
  byId("graph-note").textContent = when(pass);
  graph.draw(pass.after);
}

/** Lights the name and marks the row by a style, which also reaches the rows that are not drawn yet. */
function light() {
  const [name, row, block] = [view.name, view.row, `b${graph.picked()?.block.id}`].map((value) => CSS.escape(value));
  byId("lit").textContent = `
    [data-name="${name}"] { background: var(--lit) !important; color: var(--on-lit) !important }
    [data-row="${row}"], [data-entry="${row}"] { box-shadow: inset 4px 0 var(--ink), inset 0 0 0 1px var(--ink) }
    [data-block="${block}"] rect { fill: var(--lit) !important } [data-block="${block}"] text { fill: var(--on-lit) }
    [data-from="${block}"], [data-to="${block}"] { stroke: var(--ink) !important; stroke-width: 2 }`;
}

/** @param {View} [previous] */
function drawView(previous) {
  const old = previous?.func === view.func ? previous : undefined;
  if (!old) drawFunction();
  const pass = selectedPass(view);
  const [isNewPass, isNewRow, isNewSize] = [!old || selectedPass(old) !== pass, old?.row !== view.row, old?.wide !== view.wide];
  const focused = document.activeElement;
  for (const panel of document.querySelectorAll("footer section")) {
    panel.classList.toggle("wide", panel.id === view.wide);
    panel.querySelector(".widen")?.setAttribute("aria-pressed", String(panel.id === view.wide));
  }
  if (isNewPass) showPass(pass);
  if (!old || old.tab !== view.tab || (isNewPass && ["exit", "remark"].includes(view.tab))) drawList(shownStory, pass);
  if (isNewPass || isNewRow) drawStory(shownStory, pass);
  if (isNewPass || isNewRow || isNewSize) {
    revealRow(shownColumns, view.row, pass);
    graph.reveal();
  }
  light();
  // A link that was followed by keyboard may have been redrawn. The reader goes on from what it led to.
  if (focused && !focused.isConnected) byId("story-body").focus();
}

function start() {
  for (const recorded of record.functions) chooser.append(element("option", "", `@${recorded.name}`));
  chooser.addEventListener("change", () => go({ func: chooser.selectedIndex, pass: Infinity, row: "", name: "" }));
  byId("filter").addEventListener("input", () => drawList(shownStory, selectedPass(view)));
  for (const panel of document.querySelectorAll("footer section")) {
    panel.querySelector(".widen")?.addEventListener("click", () => go({ wide: view.wide === panel.id ? "" : panel.id }));
  }
  byId("story-body").addEventListener("click", ({ target }) => {
    const { name } = /** @type {HTMLElement} */ (target).dataset;
    if (name) go({ name }, "replaceState");
  });
  addEventListener("keydown", ({ key }) => key === "Escape" && go(view.wide ? { wide: "" } : { row: "", name: "" }));
  startViews(drawView);
}

if (record.failure) Object.assign(byId("error"), { textContent: record.failure.message, hidden: false });
if (record.functions.length) start();
else document.body.classList.add("empty");
