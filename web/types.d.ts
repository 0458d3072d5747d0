// What cli/web/public.c lets through of the types of io.capsched.varlink. Null members are absent.

type Amounts = Record<string, number | undefined>;
type Child = Node | string | false | null | undefined | Child[];

interface Health {
  started?: number;
  last_run?: number;
  problems: {name: string; node?: string; message?: string}[];
  operations: {name: string; total: number}[];
}

interface Claim {
  job: number;
  user: string;
  resources: Amounts;
  deadline: number;
  ground: string;
  missed: boolean;
}

interface Queue {
  path: string;
  leaf: boolean;
  state: string;
  percent: number;
  guaranteed: Amounts;
  used: Amounts;
  borrowed: Amounts;
  waiting: Amounts;
  outside: Amounts;
  running_tasks: number;
  waiting_tasks: number;
  open_claims: number;
  claims?: Claim[];
}

interface GpuTask {
  node: string;
  job: number;
  task?: number;
  name: string;
  user: string;
  state: string;
  amount: number;
  borrowed: boolean;
  started: number;
  time_limit?: number;
  suspended_seconds: number;
}

interface Machine {
  name: string;
  state: string;
  leader: boolean;
  short_of_memory: boolean;
  drain?: {at?: number; reason?: string};
  capacity: Amounts;
  used: Amounts;
  outside_booked: Amounts;
  outside_holders: {kind: string; name: string; used: Amounts}[];
}

interface Present {
  queues: Queue[];
  nodes: Machine[];
  gpu_tasks?: GpuTask[];
}

interface Ending {
  reason?: string;
  exit_code?: number;
  signal?: number;
}

interface Attempt extends Ending {
  attempt: number;
  node: string;
  borrowed: boolean;
  started: number;
  ended?: number;
  resources: Amounts;
  time_limit?: number;
  suspended_seconds: number;
  memory?: number;
  peak_memory?: number;
  peak_memory_without_cache?: number;
  cpu_seconds?: number;
}

interface Task {
  index: number;
  state: string;
  attempts: Attempt[];
}

interface JobEvent extends Ending {
  time: number;
  kind: string;
  task?: number;
  attempt?: number;
  by?: string;
  node?: string;
  borrowed?: boolean;
  deadline_margin?: number;
  detail?: string;
  for_queue?: string;
  for_job?: number;
}

interface Job {
  id: number;
  name: string;
  user: string;
  queue: string;
  state: string;
  submitted: number;
  started?: number;
  ended?: number;
  request: Amounts;
  time_limit?: number;
  array?: object;
  task_counts: Record<string, number>;
  reason?: string;
  tasks?: Task[];
  timeline?: JobEvent[];
  timeline_left_out?: number;
}

interface Why {
  reason: string;
  deadline?: number;
  estimate?: {start: number};
  sentences?: string[];
}

type Curves = Record<string, (number | null)[] | undefined>;

interface QueueHistory {
  path: string;
  recorded: number[];
  guaranteed: Curves;
  used: Curves;
  borrowed: Curves;
  outside: Curves;
  waiting: Curves;
  reclaims: number[];
  suspensions: number[];
  missed_deadlines: number[];
}

interface Shares {
  start: number;
  step: number;
  points: number;
  now: number;
  queues: QueueHistory[];
  queues_left_out: number;
}

interface Account {
  queue?: string;
  user?: string;
  unit?: string;
  attempts: number;
  booked_seconds: Amounts;
  outside_seconds: Amounts;
  cpu_seconds?: number;
  reclaimed_attempts: number;
  lost_cpu_seconds: number;
  deadlines_met: number;
  deadlines_missed: number;
  failures: Record<string, number>;
  waits: Record<string, number>;
  median_wait?: number;
  p95_wait?: number;
}

interface Usage {
  since: number;
  until: number;
  kept_since?: number;
  total: Account;
  queues: Account[];
  accounts: Account[];
}

// A view's address is #/PATH?QUERY, and holds all of its state.
interface Place {
  path: string;
  query: URLSearchParams;
}

interface Route {
  url: string;
  everySeconds: number;
  timeoutSeconds?: number;
}

// The answers to `routes` reach `render` under the same names, each as soon as it comes.
interface View {
  title(place: Place): string;
  routes(place: Place): Record<string, Route>;
  render(place: Place, answers: Record<string, Answer<any>>, health?: Health): Child;
}

interface Answer<T> {
  data?: T;
  error?: {status: number; message: string};
}

// Debian's libjs-chart.js comes without types.
declare class Chart {
  constructor(canvas: HTMLCanvasElement, config: object);
  data: object;
  options: object;
  scales: Record<string, {
    getValueForPixel(pixel: number): number;
    getPixelForValue(value: number): number;
  }>;
  update(): void;
  destroy(): void;
}
