// What `page.rs` records. A `Pooled` is a position in `PageRecord.pool`.

type Pooled = number;
type Kind = "allocation" | "store" | "guard" | "count" | "exit";

interface PageRecord {
  functions: FunctionRecord[];
  pool: unknown[];
  /** Why the passes stopped, with the position of the function and the key of the row at fault. */
  failure?: { message: string; func?: number; row?: string };
}

interface FunctionRecord {
  name: string;
  columns: ColumnRecord[];
}

interface ColumnRecord {
  name: string;
  description?: string;
  /** Each is a `BlockRecord`. They are missing if the pass changed nothing. */
  blocks?: Pooled[];
  /** Each instruction that the pass made, with the one that it was made from. */
  lineage?: [number, number][];
  remarks?: Remark[];
}

interface BlockRecord {
  id: number;
  label: string;
  head: string;
  targets: number[];
  /** Each is an `InstRecord`. */
  insts: Pooled[];
}

interface InstRecord {
  id: number;
  /** Its last line is the instruction. Those before name parts of its frame state. */
  text: string;
  kind?: Kind;
  /** Whether its result is another name for its argument. */
  renames?: boolean;
  /** What its exit builds, and what that stores: each a list of pooled lines, and how many of them count. */
  exit?: [Pooled, number][];
}

interface Remark {
  outcome: "done" | "missed" | "found";
  code: string;
  message: string;
  subject?: number;
  path: number[];
}
