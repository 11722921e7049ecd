// The parts of the gateway's JSON that the console reads. docs/protocol.md explains them.

type Capacity = { total: number; used: number };
type Watermarks = { mark: number; pause: number; overload: number };
type Gpu = { unit: string; model: string; memory: Capacity; busy: number };
type WorkerCounts = Record<"starting" | "busy" | "idle", number>;
type Output = { text?: string; base64?: string; bytes: number; truncated: boolean; from?: number };

interface Usage {
  wall_seconds: number;
  cpu_seconds: number;
  peak_memory: number;
  gpu_busy_seconds?: number;
  peak_gpu_memory?: number;
}

/** A node. The DOM has taken the name `Node`. */
interface Member extends Record<"cpus" | "memory" | "disk", Capacity> {
  name: string;
  state: string;
  jobs: number;
  labels: Record<string, string>;
  watermarks?: Watermarks;
  workers?: WorkerCounts & { idle_memory: number };
  resources?: Record<string, Capacity>;
  reserved?: string[];
  gpus?: Gpu[];
}

interface KindWorkers extends WorkerCounts {
  kind: string;
  nodes: number;
  memory: number;
  jobs: number;
}

interface QueuedKind {
  kind: string;
  running: number;
  queued: number;
  waiting: { jobs: number; waiting: string }[];
}

interface Kind {
  kind: string;
  finished: number;
  cpus: number;
  memory: number;
  memory_spread: number;
  disk: number;
  seconds: number;
}

/** An event of a job, which has an `id`, or else of a node. */
interface Happening {
  time: string;
  type: string;
  id?: string;
  node?: string | null;
  state?: string;
  reason?: string | null;
  message?: string;
  exit_code?: number | null;
  usage?: Usage;
  resource?: string;
  cpus?: number;
  memory?: number;
}

interface Attempt {
  attempt: number;
  node?: string;
  started: string | null;
  ended: string | null;
  requeued: string | null;
}

/** All of an input as `value`, or else its size and perhaps its start. */
type KeptInput = { value?: string; bytes?: number; start?: string | null; whole?: boolean };

interface Job {
  id: string;
  state: string;
  kind?: string;
  batch?: string;
  owner?: string;
  command?: string;
  submitted?: string;
  /** When it ended. */
  time?: string;
  attempt?: number;
  waiting?: string;
  message?: string;
  node?: string | null;
  exit_code?: number | null;
  signal?: number | null;
  usage?: Usage;
  history?: Attempt[];
  stdout?: Output | null;
  stderr?: Output | null;
  service?: string;
  version?: number | null;
  inputs?: Record<string, KeptInput>;
  /** The outputs that can be fetched. */
  results?: string[];
  may_cancel?: boolean;
  may_resubmit?: boolean;
  /** Why an operator cannot resubmit it. */
  no_resubmit?: string;
}

interface Overview {
  nodes: Member[] | null;
  status: Record<"nodes" | "running" | "queued", number> | null;
  counters: {
    finished: Record<"succeeded" | "failed" | "timed_out", number>;
    waiting_seconds: { count: number; sum: number };
  } | null;
  queue: { kinds: QueuedKind[] } | null;
  kinds: Kind[] | null;
  workers: KindWorkers[] | null;
  running: Job[] | null;
  job_events: Happening[] | null;
  node_events: Happening[] | null;
}

type Caller = { role: "operator" | "anyone" | "key"; owner?: string };
type Problem = { detail: string; input?: string; stderr?: string };

interface Page {
  /** Of its element. */
  id: string;
  tab: string;
  /** Milliseconds between refreshes. */
  every: number;
  /** Called whenever its address changes. */
  open(caller: Caller): void;
  /** May give a few words on what is wrong with the cluster. */
  refresh(isCurrent: () => boolean): Promise<string | void>;
}

/** A service's requests over some time. Latencies are in seconds. */
interface Figures {
  time: number;
  seconds: number;
  requests: number;
  errors: number;
  median: number | null;
  p95: number | null;
}

interface Service {
  name: string;
  description: string | null;
  version: string;
  warm: boolean;
  /** Null for one from the gateway's file. */
  live: number | null;
  traffic?: { whole: Figures; points: Figures[] } | null;
  versions?: { number: number; label: string | null; deployed: string; by?: string }[];
  workers?: ServiceWorkerRow[] | null;
}

interface ServiceWorkerRow extends Record<"memory" | "jobs" | "seconds", number> {
  node: string;
  state: string;
}

interface Schema extends Partial<Record<"minimum" | "maximum" | "maxLength", number>> {
  type?: string;
  items?: Schema;
  enum?: unknown[];
  default?: unknown;
  pattern?: string;
  contentEncoding?: string;
}

/** A service as `/processes/NAME` describes it. */
interface Process {
  id: string;
  inputs: Record<string, { description?: string; minOccurs: number; schema: Schema }>;
  outputs: Record<string, unknown>;
  returns?: string[];
}

/** A job as `/jobs/ID` describes it. */
type Status = { jobID: string; status: string; message?: string; progress?: number };
