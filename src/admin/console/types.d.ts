// The parts of the API's replies that the console reads. /openapi.json has them whole.

type Child = Node | string | false | null | undefined;
type Sides<T> = { left: T; right: T };
type Page<T> = { items: T[]; next: string | null };
type User = { name: string; role: "admin" | "viewer" };
type Filter = Record<string, string>;
type Choice = { tenant?: string; ids?: string[]; filter?: Filter; all?: boolean };
type Outcome = {
  changed?: number;
  queued?: number;
  decisions_skipped: number;
  replay_pending?: number;
  already_pending?: number;
};

/** One visit to a page. `every` repeats its work until the visit ends. */
type Visit = {
  user: User;
  id: string;
  query: URLSearchParams;
  every: (millis: number, work: () => Promise<void>) => Promise<void>;
};

type Health = { name: string; state: string; reason: string | null };
type Status = { tenants: Tenant[]; profile_errors: { tenant: string; error: string }[] };
type Tenant = {
  name: string;
  worker: string | null;
  systems: (Health & { calls: number; allowance: { used: number; limit: number } | null })[];
  syncs: (Health & { pending: number; retrying: number; failed: number; lag_seconds: number; written: number })[];
};
type Sample = { at: string; written: number; failed: number };
type Fault = { tenant: string; about: string; code: string; message: string; count: number; last: string };
type Cause = {
  tenant: string;
  sync: string;
  direction: string;
  queue: string;
  code: string;
  count: number;
  advice: string;
};
type Failure = {
  id: string;
  tenant: string;
  sync: string;
  direction: string;
  record: string;
  code: string;
  message: string;
  http_status: number | null;
  queue: string | null;
  assignee: string | null;
  attempts: number;
  since: string;
  candidates: string[];
};
type Entry = {
  at: string;
  user: string | null;
  status: string;
  message: string;
  attempts: { at: string; message: string }[];
};
type Detail = Failure & {
  state: string;
  object: string;
  operation: string | null;
  fields: string[];
  replay_pending: boolean;
  not_replayable: string | null;
  advice: string;
  edits: Record<string, string>;
  history: Entry[];
};
type Conflict = {
  tenant: string;
  sync: string;
  record: string;
  field: string;
  kept: unknown;
  lost: unknown;
  winner: string;
  at: string;
};
type FieldView = Sides<unknown> & { field: string; names: Sides<string>; references: string | null; note: string };
type Explanation = {
  tenant: string;
  systems: Sides<string>;
  pairs: { linked: boolean; ids: Sides<string | null>; states: Sides<string | null>; fields: FieldView[] }[];
  next: string[];
  failures: Failure[];
  conflicts: Conflict[];
  unreadable: string | null;
};
