-- Tells a deployment that never had users from one whose users were all removed.
ALTER TABLE tandem_users ADD COLUMN has_changed boolean NOT NULL DEFAULT false;
UPDATE tandem_users SET has_changed = users <> '[]';
