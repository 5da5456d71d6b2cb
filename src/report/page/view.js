// What the page shows. All of it is in the address, so Back, a reload and a shared link give the same view.

/**
 * @typedef {object} View
 * @property {number} func The position of the function.
 * @property {number} pass The position of the selected pass; past the last, the one that made the result.
 * @property {string} row The key of the picked row.
 * @property {string} name The name that is lit.
 * @property {string} tab The list that is open.
 * @property {string} wide The id of the panel that fills the window.
 */

/** @type {View} */
let view;
/** @type {(previous?: View) => void} */
let onViewChange;

function readAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  const number = (/** @type {string} */ key) => (/^\d+$/.test(address.get(key) ?? "") ? Number(address.get(key)) : undefined);
  // Without an address the page opens on what failed, or else on the last function, which is the one that a dump is of.
  const last = record.functions.length - 1;
  const failure = location.hash ? undefined : record.failure;
  return {
    func: Math.min(number("func") ?? failure?.func ?? last, last),
    pass: number("pass") ?? Infinity,
    row: address.get("row") ?? failure?.row ?? "",
    name: address.get("name") ?? "",
    tab: address.get("tab") ?? "allocation",
    wide: address.get("wide") ?? "",
  };
}

function followAddress() {
  const previous = view;
  view = readAddress();
  onViewChange(previous);
}

/**
 * Changes the view. A step of the keyboard takes the place of the view before it, so that Back undoes a whole walk.
 * @param {Partial<View>} changes
 * @param {"pushState" | "replaceState"} how
 */
function go(changes, how = "pushState") {
  const [previous, next] = [view, { ...view, ...changes }];
  if (JSON.stringify(next) === JSON.stringify(previous)) return;
  const stated = Object.entries(next).filter(([, value]) => value !== "" && value !== Infinity);
  history[how](null, "", `#${new URLSearchParams(stated.map(([key, value]) => [key, String(value)]))}`);
  view = next;
  onViewChange(previous);
}

/** @param {(previous?: View) => void} draw */
function startViews(draw) {
  onViewChange = draw;
  addEventListener("popstate", followAddress);
  followAddress();
}

/**
 * A link to an instruction or a block, which also brings a column that has it into view.
 * @param {Life} life
 * @param {Pass} [pass] The pass to see it at; by default the one that removed it, or the last.
 */
function link(life, pass) {
  const row = pass?.before.byKey.get(life.key) ?? pass?.after.byKey.get(life.key);
  const shown = (row && pass) || life.ended;
  const name = row?.inst || life.row.inst ? (operandsOf(row ?? life.row).results[0] ?? "") : "";
  const node = button("link", () => go({ row: life.key, name, pass: shown?.position ?? Infinity }), element("code", "", lastLine(row ?? life.row)));
  node.title = lastLine(row ?? life.row);
  return node;
}
