CREATE TABLE state (
  id INTEGER NOT NULL,      -- random, so that a cursor is not used on another database
  arrival INTEGER NOT NULL  -- the last one given
) STRICT;
INSERT INTO state VALUES (random() & 0xFFFFFFFF, 0);

CREATE TABLE sources (
  id INTEGER PRIMARY KEY,
  name TEXT NOT NULL UNIQUE,
  version INTEGER NOT NULL  -- the highest among its samples since its last reset
) STRICT;

CREATE TABLE points (
  id INTEGER PRIMARY KEY,
  source INTEGER NOT NULL,  -- sources.id
  name TEXT NOT NULL,
  UNIQUE (source, name)
) STRICT;

CREATE TABLE samples (
  point INTEGER NOT NULL,    -- points.id
  time INTEGER NOT NULL,     -- nanoseconds since 1970 UTC
  value ANY,                 -- NULL for NaN
  kind INTEGER NOT NULL,     -- 0 float, 1 integer, 2 boolean, 3 text
  bits INTEGER,              -- of a NaN or of -0, which SQL cannot tell from others
  quality INTEGER NOT NULL,  -- 0 is good
  version INTEGER NOT NULL,  -- orders the source's writes
  arrival INTEGER NOT NULL,  -- rises with each change to this table
  PRIMARY KEY (point, time)
) STRICT, WITHOUT ROWID;
CREATE INDEX samples_by_arrival ON samples (arrival);

CREATE TABLE undated (
  point INTEGER NOT NULL,
  boot INTEGER NOT NULL,
  uptime INTEGER NOT NULL,  -- nanoseconds
  value ANY,
  kind INTEGER NOT NULL,
  bits INTEGER,
  quality INTEGER NOT NULL,
  version INTEGER NOT NULL,
  PRIMARY KEY (point, boot, uptime)
) STRICT, WITHOUT ROWID;

CREATE TABLE boots (
  source INTEGER NOT NULL,
  boot INTEGER NOT NULL,
  time INTEGER NOT NULL,  -- when its uptime was zero
  PRIMARY KEY (source, boot)
) STRICT, WITHOUT ROWID;

CREATE TABLE gaps (
  source TEXT NOT NULL,  -- the node that did not forward
  destination TEXT NOT NULL,
  first INTEGER NOT NULL,
  last INTEGER NOT NULL,
  version INTEGER NOT NULL,
  cause TEXT NOT NULL,
  samples INTEGER NOT NULL,
  UNIQUE (source, destination, first, last, version)
) STRICT;

CREATE TABLE fills (
  source TEXT NOT NULL,
  destination TEXT NOT NULL,
  first INTEGER NOT NULL,
  last INTEGER NOT NULL,
  version INTEGER NOT NULL,  -- that of the gap which it settles
  UNIQUE (source, destination, first, last, version)
) STRICT;

-- Times of which samples may have been forwarded, or dropped, that are not here.
CREATE TABLE holes (
  id INTEGER PRIMARY KEY,   -- 0 for what retention deleted, -1 for the uptimes of undated samples
  first INTEGER NOT NULL,
  last INTEGER NOT NULL,
  version INTEGER NOT NULL  -- no later gap is settled there
) STRICT;

CREATE TABLE followed (
  written INTEGER NOT NULL,    -- how far it has got in the node's store
  arrived INTEGER NOT NULL,
  is_partial INTEGER NOT NULL  -- whether it has missed any of that
) STRICT;
INSERT INTO followed VALUES (0, 0, 0);

CREATE TABLE requests (
  id INTEGER PRIMARY KEY,
  destination TEXT NOT NULL,
  first INTEGER NOT NULL,
  last INTEGER NOT NULL
) STRICT;

CREATE TABLE rejected (
  sender TEXT NOT NULL,
  cause TEXT NOT NULL,
  body BLOB NOT NULL,
  UNIQUE (sender, body)
) STRICT;

CREATE VIEW history AS
SELECT sources.name AS source, points.name AS point, time,
  strftime('%Y-%m-%dT%H:%M:%fZ', time / 1e9, 'unixepoch') AS utc, value, quality
FROM samples
JOIN points ON points.id = samples.point
JOIN sources ON sources.id = points.source;
