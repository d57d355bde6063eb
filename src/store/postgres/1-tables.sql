-- A tenant's lease. With the epoch in a unique key, a commit's FOR KEY SHARE holds off a takeover but no renewal.
CREATE TABLE tandem_tenants (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    holder text,
    epoch bigint NOT NULL DEFAULT 0,
    expires_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (id, epoch)
) WITH (fillfactor = 40);

-- Queue rows come and go at the speed of a load, so it is vacuumed early.
CREATE TABLE tandem_rows (
    tenant integer NOT NULL,
    key bytea NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (tenant, key)
) WITH (fillfactor = 90, autovacuum_vacuum_scale_factor = 0.02);

CREATE TABLE tandem_workers (
    name text PRIMARY KEY,
    expires_at timestamptz NOT NULL
);

-- Operations on their way to the worker that holds a tenant, and their replies.
CREATE TABLE tandem_letters (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    worker text NOT NULL,
    body text NOT NULL,
    is_taken boolean NOT NULL DEFAULT false,
    reply text,
    changed_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE tandem_users (users text NOT NULL);
INSERT INTO tandem_users VALUES ('[]');
