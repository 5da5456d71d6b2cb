// Draws a column of code for each listing. Rows are grouped in chunks that stay plain text until they
// come into view, which keeps large functions quick.

const CHUNK_ROWS = 100;
const LINE_HEIGHT = 18;

/** @param {Row} row */
function drawRow(row) {
  const marks = ["row", !row.inst && "head", row.mark, row.removedBy && "doomed"];
  const node = withNames(element("div", marks.filter(Boolean).join(" ")), row.text);
  node.dataset.row = row.key;
  return node;
}

class CodeColumn {
  /**
   * @param {Listing} listing
   * @param {string} name
   */
  constructor(listing, name) {
    this.listing = listing;
    this.code = element("div", "code");
    this.code.tabIndex = 0;
    this.code.role = "group";
    this.code.ariaLabel = `The code after ${name}. The arrow keys pick its lines and values.`;
    this.code.addEventListener("click", (event) => this.#pickClicked(/** @type {HTMLElement} */ (event.target)));
    this.code.addEventListener("keydown", (event) => this.#step(event));
    this.#drawChunks();
    const size = element("small", "", count(listing.rows.length - listing.blocks.length, "instruction"));
    const title = button("", () => go({ pass: listing.pass }), name, size);
    // The passes above select the same, so this is no stop for the Tab key.
    title.tabIndex = -1;
    this.section = element("section", "", element("h2", "", title), this.code);
  }

  #drawChunks() {
    /** @type {Map<Element, Row[]>} */
    const waiting = new Map();
    const drawSeen = (/** @type {IntersectionObserverEntry[]} */ entries) => {
      for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
        watcher.unobserve(target);
        target.replaceChildren(...(waiting.get(target) ?? []).map(drawRow));
      }
    };
    const watcher = new IntersectionObserver(drawSeen, { root: this.code, rootMargin: "400px" });
    for (let first = 0; first < this.listing.rows.length; first += CHUNK_ROWS) {
      const rows = this.listing.rows.slice(first, first + CHUNK_ROWS);
      const chunk = element("div", "chunk");
      if (first === 0) {
        chunk.append(...rows.map(drawRow));
      } else {
        chunk.append(element("div", "row", rows.map((row) => row.text).join("\n")));
        waiting.set(chunk, rows);
        watcher.observe(chunk);
      }
      this.code.append(chunk);
    }
    this.code.append(element("div", "row", "}"));
  }

  /** @param {HTMLElement} target */
  #pickClicked(target) {
    const row = /** @type {HTMLElement | null} */ (target.closest("[data-row]"))?.dataset.row;
    // The end of a drag that selects text is a click too.
    if (row && getSelection()?.isCollapsed) go({ row, name: target.dataset.name ?? "" });
  }

  /** @param {KeyboardEvent} event */
  #step(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const { rows, byKey } = this.listing;
    const picked = byKey.get(view.row);
    const from = picked ?? rows.find((row) => row.line * LINE_HEIGHT >= this.code.scrollTop) ?? rows[0];
    const page = Math.floor(this.code.clientHeight / LINE_HEIGHT);
    const down = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: rows.length, Home: -rows.length }[event.key];
    const across = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (down) {
      const position = from.position + (picked || Math.abs(down) > 1 ? down : 0);
      go({ row: rows[Math.max(0, Math.min(position, rows.length - 1))].key, name: "" }, picked ? "replaceState" : "pushState");
    } else if (across) {
      const names = ["", ...new Set(namesIn(from.text))];
      go({ row: from.key, name: names.at((Math.max(0, names.indexOf(view.name)) + across) % names.length) }, "replaceState");
    } else if (event.key === "Enter" && view.name) {
      const definition = definitionOf(this.listing, view.name) ?? rows.find((row) => namesIn(row.text).includes(view.name));
      if (definition) go({ row: definition.key });
    } else {
      return;
    }
    event.preventDefault();
  }

  /**
   * How far below the top of the column a row's instruction is, or nothing if it is out of view.
   * @param {string} key
   */
  offsetOf(key) {
    const row = this.listing.byKey.get(key);
    const offset = row ? CodeColumn.#top(row) - this.code.scrollTop : -1;
    return offset >= 0 && offset <= this.code.clientHeight - LINE_HEIGHT ? offset : undefined;
  }

  /**
   * Scrolls a row to this far below the top. If the column lacks the row, the nearest one above it in `other` stands in.
   * @param {string} key
   * @param {Listing} other
   * @param {number} offset
   */
  align(key, other, offset) {
    const { byKey } = this.listing;
    const above = () => other.rows.slice(0, other.byKey.get(key)?.position).findLast((row) => byKey.has(row.key));
    const row = byKey.get(key) ?? byKey.get(above()?.key ?? "");
    if (row) this.code.scrollTop = CodeColumn.#top(row) - offset + (row.key === key ? 0 : LINE_HEIGHT);
  }

  /** @param {Row} row */
  static #top(row) {
    return (row.line + row.text.split("\n").length - 1) * LINE_HEIGHT;
  }
}

/**
 * Brings a row to one height in all the columns. The one that the reader is in keeps its place if it can.
 * @param {CodeColumn[]} columns
 * @param {string} key
 * @param {Pass} pass The selected one.
 */
function revealRow(columns, key, pass) {
  const having = columns.filter((column) => column.listing.byKey.has(key));
  const leader =
    having.find((column) => column.code === document.activeElement) ??
    having.findLast((column) => column.listing.pass <= pass.position) ??
    having.at(0);
  if (!leader) return;
  const offset = leader.offsetOf(key) ?? leader.code.clientHeight / 3;
  for (const column of columns) column.align(key, leader.listing, offset);
}
