// Draws a control-flow graph in layers. The blocks come in reverse postorder, so an edge to an
// earlier block closes a loop, and one pass finds each block's layer.

const NODE = { height: 20, letter: 6.7, padding: 14, gap: 18, down: 44, margin: 12, letters: 48 };
/** The lanes beside the blocks, in which long edges run. An edge that finds none free shares the last. */
const LANES = { most: 24, gap: 6 };
const ZOOM = { step: 1.25, least: 0.02, most: 4 };

/**
 * @typedef {object} Place
 * @property {BlockRecord} block
 * @property {string} label
 * @property {number} order
 * @property {number} layer
 * @property {Place[]} sources Those above it.
 * @property {number} x The middle.
 * @property {number} width
 */

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...children);
  return node;
}

/**
 * Puts each block under the middle of its sources, as nearly as its neighbours in the layer allow.
 * @param {Place[]} layer
 */
function spread(layer) {
  for (const place of layer) place.x = place.sources.reduce((sum, source) => sum + source.x, 0) / (place.sources.length || 1);
  layer.sort((left, right) => left.x - right.x);
  let [edge, pushed] = [-Infinity, 0];
  for (const place of layer) {
    const x = Math.max(place.x, edge + place.width / 2);
    pushed += x - place.x;
    place.x = x;
    edge = x + place.width / 2 + NODE.gap;
  }
  for (const place of layer) place.x -= pushed / layer.length;
}

/** @param {BlockRecord[]} blocks */
function layOut(blocks) {
  /** @type {Map<number, Place>} */
  const places = new Map();
  blocks.forEach((block, order) => {
    const letters = [...block.label];
    const label = letters.length > NODE.letters ? `${letters.slice(0, NODE.letters - 1).join("")}…` : block.label;
    // A letter outside Latin's ranges may be twice as wide.
    const width = [...label].reduce((sum, letter) => sum + (letter > "\u10ff" ? 2 : 1), 0) * NODE.letter + NODE.padding;
    places.set(block.id, { block, label, order, layer: 0, sources: [], x: 0, width });
  });
  /** @type {Place[][]} */
  const layers = [];
  for (const place of places.values()) {
    (layers[place.layer] ??= []).push(place);
    for (const target of place.block.targets.flatMap((id) => places.get(id) ?? [])) {
      if (target.order <= place.order) continue;
      target.layer = Math.max(target.layer, place.layer + 1);
      target.sources.push(place);
    }
  }
  layers.forEach(spread);
  return { places, layers };
}

/** @param {Place} place */
const topOf = (place) => NODE.margin + place.layer * NODE.down;

/**
 * The route of each edge. One to the next layer is straight. The others go round the layers that they pass, in a
 * lane of their own: loops on the left, the rest on the right. Short edges get the inner lanes.
 * @param {ReturnType<typeof layOut>} layout
 */
function routeEdges({ places, layers }) {
  const edges = [...places.values()].flatMap((from) => from.block.targets.flatMap((id) => places.get(id) ?? []).map((to) => ({ from, to })));
  const span = (/** @type {{ from: Place, to: Place }} */ { from, to }) => Math.abs(to.layer - from.layer);
  // For each layer, how far out its blocks and lanes reach on the left and on the right, and how many lanes that is.
  const reaches = [-1, 1].map((side) => layers.map((layer) => {
    const outermost = layer[side < 0 ? 0 : layer.length - 1];
    return { distance: side * outermost.x + outermost.width / 2, lanes: 0 };
  }));
  return edges.sort((left, right) => span(left) - span(right)).map(({ from, to }) => {
    const [start, end, isBack] = [[from.x, topOf(from) + NODE.height], [to.x, topOf(to)], to.order <= from.order];
    if (!isBack && to.layer === from.layer + 1) return { from, to, isBack, points: [start, end] };
    const passed = isBack ? reaches[0].slice(to.layer, from.layer + 1) : reaches[1].slice(from.layer + 1, to.layer);
    const lanes = passed.reduce((most, reach) => Math.max(most, reach.lanes + 1), 0);
    const distance = passed.reduce((most, reach) => Math.max(most, reach.distance), -Infinity) + (lanes > LANES.most ? 0 : LANES.gap);
    for (const reach of passed) Object.assign(reach, { distance, lanes });
    const [x, below, above] = [isBack ? -distance : distance, start[1] + 8, end[1] - 10];
    return { from, to, isBack, points: [start, [from.x, below], [x, below], [x, above], [to.x, above], end] };
  });
}

class Graph {
  #body = byId("graph-body");
  #zoom = 1;
  #size = { left: 0, width: 0, height: 0 };
  /** @type {ReturnType<typeof layOut>} */
  #layout = { places: new Map(), layers: [] };
  /** @type {Listing | undefined} */
  #listing;

  constructor() {
    const search = inputById("graph-search");
    search.addEventListener("input", () => this.#find(search.value, 0));
    search.addEventListener("keydown", ({ key, shiftKey }) => key === "Enter" && this.#find(search.value, shiftKey ? -1 : 1));
    byId("zoom-in").addEventListener("click", () => this.#scale(this.#zoom * ZOOM.step));
    byId("zoom-out").addEventListener("click", () => this.#scale(this.#zoom / ZOOM.step));
    byId("zoom-fit").addEventListener("click", () => this.#fit());
    this.#body.addEventListener("keydown", (event) => this.#step(event));
    this.#body.addEventListener("wheel", (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.#scale(this.#zoom * ZOOM.step ** -Math.sign(event.deltaY));
    });
  }

  /** @param {Listing} listing */
  draw(listing) {
    if (listing === this.#listing) return;
    this.#listing = listing;
    const { places, layers } = (this.#layout = layOut(listing.blocks));
    const tip = { id: "arrow", refX: 6, refY: 3, markerWidth: 7, markerHeight: 7, markerUnits: "userSpaceOnUse", orient: "auto" };
    const picture = svg("svg", {}, svg("marker", tip, svg("path", { d: "M0 0L6 3L0 6z" })));
    let [left, right] = [0, 0];
    const include = (/** @type {number} */ x) => ([left, right] = [Math.min(left, x), Math.max(right, x)]);
    for (const { from, to, isBack, points } of routeEdges(this.#layout)) {
      points.forEach(([x]) => include(x));
      const ends = { "data-from": `b${from.block.id}`, "data-to": `b${to.block.id}` };
      picture.append(svg("path", { ...ends, d: `M${points.join("L")}`, class: isBack ? "back" : "", "marker-end": "url(#arrow)" }));
    }
    const allocating = new Set(listing.rows.filter((row) => row.inst?.kind === "allocation").map((row) => row.block));
    for (const place of places.values()) {
      const { block, label, x, width } = place;
      [x - width / 2, x + width / 2].forEach(include);
      const node = svg("g", { "data-block": `b${block.id}`, class: allocating.has(block) ? "allocates" : "" },
        svg("title", {}, `${block.label}: ${count(block.insts.length, "instruction")}${allocating.has(block) ? ", and it allocates" : ""}`),
        svg("rect", { x: x - width / 2, y: topOf(place), width, height: NODE.height, rx: 4 }),
        svg("text", { x, y: topOf(place) + 14 }, label));
      node.addEventListener("click", () => go({ row: `b${block.id}`, name: "" }));
      picture.append(node);
    }
    this.#size = { left: left - NODE.margin, width: right - left + 2 * NODE.margin, height: layers.length * NODE.down + NODE.margin };
    picture.setAttribute("viewBox", `${this.#size.left} 0 ${this.#size.width} ${this.#size.height}`);
    this.#body.replaceChildren(picture);
    this.#scale(this.#zoom);
    this.#centre(layers[0][0]);
  }

  /** The block that is picked, or that holds the picked instruction. */
  picked() {
    return this.#layout.places.get(this.#listing?.byKey.get(view.row)?.block.id ?? -1);
  }

  reveal() {
    const place = this.picked();
    if (place) this.#centre(place);
  }

  /** @param {Place} place */
  #centre(place) {
    const { clientWidth, clientHeight } = this.#body;
    this.#body.scrollTo((place.x - this.#size.left) * this.#zoom - clientWidth / 2, topOf(place) * this.#zoom - clientHeight / 2);
  }

  /**
   * Zooms about the middle of the panel.
   * @param {number} wanted
   */
  #scale(wanted) {
    const zoom = Math.max(ZOOM.least, Math.min(wanted, ZOOM.most));
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.#body;
    const picture = this.#body.firstElementChild;
    picture?.setAttribute("width", String(this.#size.width * zoom));
    picture?.setAttribute("height", String(this.#size.height * zoom));
    const growth = zoom / this.#zoom;
    this.#body.scrollTo((scrollLeft + clientWidth / 2) * growth - clientWidth / 2, (scrollTop + clientHeight / 2) * growth - clientHeight / 2);
    this.#zoom = zoom;
  }

  /** Shows the whole graph, or if it is already shrunk, goes back to full size. */
  #fit() {
    const whole = Math.min(1, this.#body.clientWidth / this.#size.width, this.#body.clientHeight / this.#size.height);
    this.#scale(this.#zoom === Math.max(whole, ZOOM.least) ? 1 : whole);
    this.reveal();
  }

  /**
   * Picks a block whose label has the text, or if none has, a line of code that does.
   * @param {string} text
   * @param {number} step How many matches to move on by.
   */
  #find(text, step) {
    const has = (/** @type {string} */ other) => text !== "" && other.toLowerCase().includes(text.toLowerCase());
    const rows = this.#listing?.rows ?? [];
    const labelled = rows.filter((row) => !row.inst && has(row.block.label));
    const matches = labelled.length ? labelled : rows.filter((row) => has(row.text));
    const exact = matches.findIndex((row) => !row.inst && row.block.label === text);
    const current = step ? matches.findIndex((row) => row.key === view.row) : -1;
    const position = current < 0 ? Math.max(0, exact) : (current + step + matches.length) % matches.length;
    byId("graph-found").textContent = matches.length ? `${position + 1} of ${matches.length}` : text && "no match";
    if (matches.length) go({ row: matches[position].key, name: "" }, "replaceState");
  }

  /** @param {KeyboardEvent} event */
  #step(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const { places, layers } = this.#layout;
    const from = this.picked();
    const move = (/** @type {(from: Place) => Place | undefined} */ next) => () =>
      go({ row: `b${(from ? (next(from) ?? from) : layers[0][0]).block.id}`, name: "" }, from ? "replaceState" : "pushState");
    const beside = (/** @type {number} */ step) => move((place) => layers[place.layer][layers[place.layer].indexOf(place) + step]);
    const action = {
      ArrowDown: move((place) => places.get(place.block.targets[0])),
      ArrowUp: move((place) => place.sources[0]),
      ArrowLeft: beside(-1),
      ArrowRight: beside(1),
      "+": () => this.#scale(this.#zoom * ZOOM.step),
      "-": () => this.#scale(this.#zoom / ZOOM.step),
      0: () => this.#fit(),
    }[event.key];
    if (!action) return;
    action();
    event.preventDefault();
  }
}
