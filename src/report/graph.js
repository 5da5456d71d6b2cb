// Draws a control-flow graph in layers. The blocks come in reverse postorder, so an edge to an
// earlier block closes a loop, and one pass finds each block's layer.

const NODE = { width: 72, height: 20, across: 88, down: 42, margin: 36, letters: 10 };

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function layOut(blocks) {
  const places = new Map(blocks.map((block, order) => [block.id, { order, layer: 0 }]));
  const widths = [];
  for (const block of blocks) {
    const place = places.get(block.id);
    place.rank = widths[place.layer] ?? 0;
    widths[place.layer] = place.rank + 1;
    for (const target of block.targets.map((id) => places.get(id))) {
      if (target.order > place.order) target.layer = Math.max(target.layer, place.layer + 1);
    }
  }
  const widest = widths.reduce((most, width) => Math.max(most, width), 1);
  for (const place of places.values()) {
    place.x = NODE.margin + (place.rank + (widest - widths[place.layer] + 1) / 2) * NODE.across;
    place.y = 8 + place.layer * NODE.down;
  }
  const width = widest * NODE.across + 2 * NODE.margin;
  return { places, width, height: widths.length * NODE.down };
}

// An edge to the next layer is straight. The others bow out: loops left, the rest right.
function drawEdge(from, to) {
  const attributes = { "marker-end": "url(#arrow)" };
  if (to.layer === from.layer + 1 && to.order > from.order) {
    return svg("path", { ...attributes, d: `M${from.x} ${from.y + NODE.height}L${to.x} ${to.y}` });
  }
  const side = to.order > from.order ? 1 : -1;
  const [fromX, toX] = [from.x, to.x].map((x) => x + (side * NODE.width) / 2);
  const [fromY, toY] = [from.y + NODE.height - 5, to.y + 5];
  const bow = (side > 0 ? Math.max(fromX, toX) : Math.min(fromX, toX)) + side * NODE.margin;
  const d = `M${fromX} ${fromY}C${bow} ${fromY} ${bow} ${toY} ${toX} ${toY}`;
  return svg("path", { ...attributes, d, class: side > 0 ? "forward" : "back" });
}

function drawGraph(blocks, onPick) {
  const { places, width, height } = layOut(blocks);
  const tip = { id: "arrow", refX: 6, refY: 3, markerWidth: 7, markerHeight: 7, orient: "auto" };
  const picture = svg("svg", { width, height }, svg("marker", tip, svg("path", { d: "M0 0L6 3L0 6z" })));
  for (const block of blocks) {
    for (const id of block.targets) picture.append(drawEdge(places.get(block.id), places.get(id)));
  }
  for (const block of blocks) {
    const { x, y } = places.get(block.id);
    const letters = [...block.label];
    const label = letters.length > NODE.letters ? letters.slice(0, NODE.letters - 1).join("") + "…" : block.label;
    const node = svg("g", { "data-row": `b${block.id}` },
      svg("title", {}, `${block.label}: ${block.insts.length} instructions`),
      svg("rect", { x: x - NODE.width / 2, y, width: NODE.width, height: NODE.height, rx: 4 }),
      svg("text", { x, y: y + 14 }, label));
    node.addEventListener("click", () => onPick(`b${block.id}`));
    picture.append(node);
  }
  return picture;
}
