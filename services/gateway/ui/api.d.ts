// The parts of the gateway's JSON that the dashboard reads. docs/protocol.md explains them.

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
  node: string;
  started: string | null;
  ended: string | null;
  requeued: string | null;
}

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
}

interface Overview {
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
