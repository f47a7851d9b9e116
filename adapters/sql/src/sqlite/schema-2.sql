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
