// What cli/console answers. Keys are spelled as text; what the page sends back is text too,
// so that no revision or ID is rounded.

export interface Answers {
  status: Status;
  charts: Charts;
  backups: Backups | Missing;
  top: Sample | Missing;
  space: Space | Missing | { needsValues: true };
  keys: KeyPage;
  key: KeyHistory;
  lease: { ttl: number; grantedTtl: number };
  changers: Changers;
}

/** Why this cluster, or this user, cannot have the answer. */
export interface Missing {
  missing: string;
}

export interface Status {
  healthy: boolean;
  revision: number | null;
  members: Member[];
  problems: Problem[];
  notes: string[];
}

export interface Member {
  id: string;
  name: string;
  role: string;
  url: string | null;
  server: string | null;
  version: string | null;
  error: string | null;
  lagEntries: number | null;
  fsyncP99Seconds: number | null;
  dataBytes: number | null;
  quotaBytes: number | null;
  alarms: string[];
  certificateExpires: string | null;
  backupLagSeconds: number | null;
}

export interface Problem {
  severity: string;
  text: string;
  fix: string;
}

export interface Charts {
  members: { name: string; moments: Moment[] }[];
  notes: string[];
}

export interface Moment {
  time: number;
  requests: number;
  failures: number;
  revisions: number;
  receivedBytes: number;
  sentBytes: number;
  fsyncP99Seconds: number | null;
  dataBytes: number;
}

export interface Backups {
  url: string;
  spans: Span[];
}

export interface Span {
  timeline: string;
  fromRevision: string;
  toRevision: string;
  fromTime: string;
  toTime: string;
}

export interface Sample {
  seconds: number;
  total: Load;
  clients: Share[];
  methods: Share[];
  prefixes: Share[];
  keys: Share[];
  refusals: { client: string; reason: string; count: number }[];
  slowWatchers: {
    client: string;
    address: string;
    key: string;
    revisionsBehind: number;
    secondsBehind: number;
  }[];
  members: string[];
  etcdMembers: EtcdMember[];
  leases: { count: number };
  notes: string[];
}

export interface EtcdMember {
  name: string;
  methods: { name: string; perSecond: number }[];
}

export interface Load {
  requests: number;
  bytes: number;
  seconds: number;
}

export interface Share extends Load {
  name: string;
}

export interface Space {
  hasHistory: boolean;
  revision: string;
  compactRevision: string | null;
  total: Usage;
  prefixes: Usage[];
}

export interface Usage {
  prefix: string;
  keys: number;
  revisions: number;
  bytes: number;
  historyBytes: number;
}

export interface KeyPage {
  keys: { key: string; version: string; createRevision: string; modRevision: string }[];
  next: string | null;
  total: number;
  skipped: number;
}

export interface KeyHistory {
  wholeKey: string;
  changes: Change[];
  more: boolean;
  notes: string[];
  undo: Undo;
}

export interface Change {
  revision: string;
  readAt: string;
  deleted: boolean;
  version: string;
  lease: string | null;
  valueBytes: number | null;
}

export interface Undo {
  command: string | null;
  notes: string[];
}

export interface Changers {
  changes: AuditLine[];
  searched: { member: string; since: string }[];
  notes: string[];
}

export interface AuditLine {
  time: string;
  member: string;
  user?: string;
  certificate?: string;
  address?: string;
  claimedAddress?: string;
  operation: string;
  keys?: { action: string; key: string; rangeEnd?: string; deleted?: number }[];
  details?: { lease?: string };
  revision?: number;
  result: string;
  error?: string;
}
