-- What version 2 adds to schema.sql.

-- Retention's own clock, which a leap of the system's does not move. It has at most one row.
CREATE TABLE IF NOT EXISTS retention (
  id INTEGER PRIMARY KEY,
  time INTEGER NOT NULL,        -- nanoseconds since 1970 UTC
  trust INTEGER NOT NULL,       -- for how many nanoseconds it outweighs a system clock that is behind
  is_compared INTEGER NOT NULL  -- whether it has been compared with another node's clock
) STRICT;

-- A source's store may have been wiped or restored. Its samples above this version, up to this
-- arrival, give way to any that come later.
CREATE TABLE IF NOT EXISTS resets (
  source INTEGER NOT NULL,  -- sources.id
  id INTEGER NOT NULL,
  version INTEGER NOT NULL,
  arrival INTEGER NOT NULL,  -- 0 if it had none above the version
  PRIMARY KEY (source, id)
) STRICT, WITHOUT ROWID;

-- A source's samples of these points and times are not taken again, unless they are written later.
CREATE TABLE IF NOT EXISTS deletions (
  source INTEGER NOT NULL,  -- sources.id
  pattern TEXT NOT NULL,
  first INTEGER NOT NULL,
  last INTEGER NOT NULL,
  version INTEGER NOT NULL,  -- the highest that was deleted
  bound INTEGER NOT NULL,    -- the same, or that of a later reset if it is lower
  PRIMARY KEY (source, last, first, pattern, version)
) STRICT, WITHOUT ROWID;

-- How far a sink or a copy has read, in the order of arrival.
CREATE TABLE IF NOT EXISTS bookmarks (
  name TEXT PRIMARY KEY,
  place BLOB NOT NULL
) STRICT, WITHOUT ROWID;

-- Samples that have been compacted. The blocks of a point do not overlap, and no sample is both here
-- and in `samples`.
CREATE TABLE IF NOT EXISTS blocks (
  id INTEGER PRIMARY KEY,
  point INTEGER NOT NULL,
  first INTEGER NOT NULL,
  last INTEGER NOT NULL,
  samples INTEGER NOT NULL,
  arrival INTEGER NOT NULL,  -- the highest
  summary BLOB NOT NULL,
  body BLOB NOT NULL,
  UNIQUE (point, last)
) STRICT;

-- No block has a sample of a later arrival. It has at most one row.
CREATE TABLE IF NOT EXISTS compacted (
  id INTEGER PRIMARY KEY,
  arrival INTEGER NOT NULL
) STRICT;

-- Each arrival up to this one had come by this time.
CREATE TABLE IF NOT EXISTS arrival_times (
  arrival INTEGER PRIMARY KEY,
  time INTEGER NOT NULL
) STRICT;
