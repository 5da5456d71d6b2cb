// Compares the recorded columns of a function, and follows each instruction through them.

/**
 * A block's head or an instruction, as one column has it. Its key is the same in every column.
 * @typedef {object} Row
 * @property {string} key
 * @property {string} text
 * @property {BlockRecord} block
 * @property {InstRecord} [inst] It is missing for a head.
 * @property {number} position Among the rows of the column.
 * @property {number} line The first of its lines in the column.
 * @property {"added" | "changed"} [mark] Against the listing before.
 * @property {string} [removedBy] The pass of the next listing, if that lacks the row.
 */

/**
 * The function after a pass that changed it.
 * @typedef {object} Listing
 * @property {number} pass The position of that pass.
 * @property {BlockRecord[]} blocks
 * @property {Row[]} rows
 * @property {Map<string, Row>} byKey
 * @property {Map<string, Row>} [definitions] By the name of the value, once `definitionOf` has been called.
 */

/**
 * @typedef {object} Pass
 * @property {number} position
 * @property {string} name
 * @property {string} description
 * @property {Remark[]} remarks
 * @property {Listing} before
 * @property {Listing} after It is `before` if the pass changed nothing.
 */

/** @typedef {{ remark: Remark, pass: Pass }} Said */

/**
 * One instruction or block through all the passes.
 * @typedef {object} Life
 * @property {string} key
 * @property {Kind} [kind]
 * @property {Pass} born
 * @property {Pass} [ended] The pass that removed it, or made it an instruction of another kind.
 * @property {Row} row As it last was.
 * @property {Life} [madeFrom] What a pass made it from.
 * @property {Life[]} made All that passes made from it.
 * @property {Life[]} heirs Those that do its work: its copies, and what takes its place where it has moved to.
 * @property {Said[]} remarks Those whose subject it is.
 * @property {Said[]} blamed Those that name it as the cause.
 * @property {number} survivors How many of it and its heirs, and theirs, are in the result.
 */

const record = /** @type {PageRecord} */ (JSON.parse(byId("data").textContent));

/** @param {Row} row */
const lastLine = (row) => row.text.slice(row.text.lastIndexOf("\n") + 1).trim();

/**
 * The names of the values that a row defines, and of those that it takes.
 * @param {Row} row
 */
function operandsOf(row) {
  const pieces = lastLine(row).split(NAME);
  const equals = row.inst ? pieces.findIndex((piece, index) => index % 2 === 0 && !/^(, |: [^=]*)?$/.test(piece)) : pieces.length;
  const names = (/** @type {string[]} */ part) => part.filter((piece) => piece.startsWith("%"));
  return { results: names(pieces.slice(0, equals)), args: names(pieces.slice(equals)) };
}

/**
 * @param {Listing} listing
 * @param {string} name
 */
function definitionOf(listing, name) {
  listing.definitions ??= new Map(listing.rows.flatMap((row) => operandsOf(row).results.map((result) => [result, row])));
  return listing.definitions.get(name);
}

/**
 * The rows that use what a row defines, under any of its other names.
 * @param {Listing} listing
 * @param {Row} row
 * @returns {{ uses: Row[], names: Set<string> }}
 */
function usesOf(listing, row) {
  const names = new Set(operandsOf(row).results);
  const uses = [];
  // Blocks are in reverse postorder, so a name is known before its uses.
  for (let position = row.position + 1; names.size && position < listing.rows.length; position++) {
    const other = listing.rows[position];
    if (!namesIn(other.text).some((name) => names.has(name))) continue;
    uses.push(other);
    const { results, args } = operandsOf(other);
    if (other.inst?.renames && names.has(args[0])) names.add(results[0]);
  }
  return { uses, names };
}

/**
 * Every object that a row's exit builds and every slot that it stores, a line each.
 * @param {Row} row
 */
function exitEntries(row) {
  const lines = (row.inst?.exit ?? []).flatMap(([list, length]) => /** @type {Pooled[]} */ (record.pool[list]).slice(0, length));
  return lines.map((line) => /** @type {string} */ (record.pool[line]));
}

/**
 * @param {number} pass
 * @param {Pooled[]} pooled
 * @param {Listing} [before]
 * @returns {Listing}
 */
function readListing(pass, pooled, before) {
  const blocks = pooled.map((block) => /** @type {BlockRecord} */ (record.pool[block]));
  /** @type {Row[]} */
  const rows = [];
  let line = 0;
  /** @type {(key: string, text: string, block: BlockRecord, inst?: InstRecord) => void} */
  const add = (key, text, block, inst) => {
    const old = before?.byKey.get(key);
    const isSame = old?.text === text && old.block.id === block.id;
    const mark = !before || isSame ? undefined : old ? "changed" : "added";
    rows.push({ key, text, block, inst, position: rows.length, line, mark });
    line += text.split("\n").length;
  };
  for (const block of blocks) {
    add(`b${block.id}`, block.head, block);
    for (const inst of block.insts.map((inst) => /** @type {InstRecord} */ (record.pool[inst]))) {
      add(`i${inst.id}`, inst.text, block, inst);
    }
  }
  return { pass, blocks, rows, byKey: new Map(rows.map((row) => [row.key, row])) };
}

class FunctionHistory {
  /** @type {Pass[]} */
  passes = [];
  /** @type {Listing[]} */
  listings = [];
  /**
   * In the order of their making, so each comes before what is made from it.
   * @type {Map<string, Life>}
   */
  lives = new Map();
  /** @type {Map<number, number>} */
  #lineage = new Map();

  /** @param {FunctionRecord} recorded */
  constructor(recorded) {
    for (const { name, description = "", blocks, lineage = [], remarks = [] } of recorded.columns) {
      const [position, last] = [this.passes.length, this.listings.at(-1)];
      if (blocks) this.listings.push(readListing(position, blocks, last));
      const after = this.listings[this.listings.length - 1];
      const pass = { position, name, description, remarks, before: last ?? after, after };
      this.passes.push(pass);
      for (const [made, madeFrom] of lineage) this.#lineage.set(made, madeFrom);
      if (blocks) this.#follow(pass);
      for (const remark of remarks) {
        if (remark.subject !== undefined) this.lifeOf(remark.subject)?.remarks.push({ remark, pass });
        for (const cause of remark.path.slice(-1)) this.lifeOf(cause)?.blamed.push({ remark, pass });
      }
    }
    for (const life of [...this.lives.values()].reverse()) {
      life.survivors = life.heirs.reduce((sum, heir) => sum + heir.survivors, life.ended ? 0 : 1);
    }
  }

  /**
   * The life of an instruction. One that a single pass made and removed is in no column, and what it was made from stands for it.
   * @param {number} id
   */
  lifeOf(id) {
    return this.lives.get(`i${id}`) ?? this.lives.get(`i${this.#lineage.get(id)}`);
  }

  /** @param {Pass} pass */
  #follow(pass) {
    /** @type {Map<string, Life>} */
    const removedStores = new Map();
    for (const row of pass.before.rows) {
      const [life, now] = [this.lives.get(row.key), pass.after.byKey.get(row.key)];
      if (!now) row.removedBy = pass.name;
      if (!life || life.ended) continue;
      if (!now || (life.kind && now.inst?.kind !== life.kind)) life.ended = pass;
      else Object.assign(life, { row: now, kind: now.inst?.kind });
      if (life.ended && life.kind === "store") removedStores.set(row.text, life);
    }
    for (const row of pass.after.rows.filter((row) => !this.lives.has(row.key))) {
      const kind = row.inst?.kind;
      // A sunk store is made for the instruction that reads it, so its text must tell which one it was.
      const madeFrom = removedStores.get(row.text) ?? this.lives.get(`i${row.inst && this.#lineage.get(row.inst.id)}`);
      /** @type {Life} */
      const life = { key: row.key, kind, born: pass, row, madeFrom, made: [], heirs: [], remarks: [], blamed: [], survivors: 0 };
      this.lives.set(row.key, life);
      madeFrom?.made.push(life);
      if (madeFrom?.kind && (madeFrom.kind === kind || (madeFrom.kind === "guard" && kind === "exit"))) madeFrom.heirs.push(life);
    }
  }
}
