// Makes elements. Whatever comes from the input is set as text, never as markup.

/** @typedef {Node | string} Child */

// A quoted name is taken whole, so that nothing inside it is mistaken for a value.
const NAME = /([%$^]?"(?:[^"\\]|\\.)*"|[%$^]\p{XID_Continue}+)/u;
/** How many items of a long list are drawn at a time. */
const LIST_STEP = 100;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * @param {number} number
 * @param {string} noun
 */
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

/**
 * @param {string} tag
 * @param {string} className
 * @param {Child[]} children
 */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

/**
 * @param {string} className
 * @param {() => void} onClick
 * @param {Child[]} children
 */
function button(className, onClick, ...children) {
  const node = element("button", className, ...children);
  node.addEventListener("click", onClick);
  return node;
}

/**
 * The values, virtual objects and shared frames that a text mentions, in order.
 * @param {string} text
 */
const namesIn = (text) => text.split(NAME).filter((piece, index) => index % 2 && !piece.startsWith('"'));

/**
 * Appends IR text, with each name in an element that can be lit.
 * @param {HTMLElement} node
 * @param {string} text
 */
function withNames(node, text) {
  text.split(NAME).forEach((piece, index) => {
    if (index % 2 === 0 || piece.startsWith('"')) return node.append(piece);
    const name = element("span", "", piece);
    name.dataset.name = piece;
    node.append(name);
  });
  return node;
}

/**
 * A list that draws its first `least` items, and the others as they are asked for.
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => Node} draw
 */
function longList(items, draw, least = LIST_STEP) {
  const list = element("div", "");
  const extend = (/** @type {number} */ first, /** @type {number} */ end) => {
    for (const item of items.slice(first, end)) list.append(draw(item));
    if (end >= items.length) return;
    const showMore = () => {
      const last = more.previousElementSibling;
      more.remove();
      extend(end, end + LIST_STEP);
      last?.nextElementSibling?.querySelector("button")?.focus();
    };
    const more = button("more", showMore, `${items.length - end} more…`);
    list.append(more);
  };
  extend(0, least);
  return list;
}
